//! The gateway. The doc comments are the descriptions that `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Resources;
use crate::protocol::Move;

/// Pods that carry clients' sessions across a change of primary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gateway {
    /// The number of pods. Default: 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 16))]
    pub replicas: Option<i32>,
    /// How long running transactions get to end before their server stops. New ones wait meanwhile. Default: 5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 15))]
    pub drain_seconds: Option<i32>,
    /// Sessions share so many connections, for each user and database in each pod. Default: each has its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub pool_size: Option<i32>,
    /// The most clients that each pod takes. Default: 10000.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000000))]
    pub max_clients: Option<i32>,
    /// Each pod's requests and limits. Default: modest requests and no limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
}

impl Gateway {
    pub fn pods(&self) -> i32 {
        self.replicas.unwrap_or(2)
    }
}

/// How the gateway is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GatewayStatus {
    /// The Service that leads through it to the primary.
    pub host: String,
    /// The Service that leads through it to the replicas.
    pub read_host: String,
    /// The number of pods that are asked for.
    pub replicas: i32,
    /// The number that take clients.
    pub ready_replicas: i32,
    /// What became of the sessions in the latest switchover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_move: Option<Move>,
}
