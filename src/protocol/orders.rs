//! What the operator tells an agent.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ImportOrders, Networks, Ordinal, Parameters, Record, Stream, UnknownFields};

/// kube-proxy applies changes at most once a second, and deleting a pod is one. A primary that serves on for this
/// long before it hands over finds kube-proxy free to move the Service at once.
pub const ROUTING_PAUSE: Duration = Duration::from_millis(1200);

/// What an agent converges on. Every member gets the same one, and finds its own role in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub record: Record,
    pub settings: Settings,
}

/// The part of the spec that an agent needs. Safety rests on none of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// Bounds the logs that the server keeps.
    pub storage_bytes: u64,
    pub failover_timeout_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_lag_seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
    /// Those that the declared extensions need preloaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<String>,
    /// Empty on MySQL, whose accounts hold this.
    #[serde(default, skip_serializing_if = "Networks::is_empty")]
    pub networks: Networks,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requires_tls: bool,
    /// All pods are about to stop, so the primary closes and commits nothing more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hibernating: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepts_collation_change: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub import: Option<ImportOrders>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<Stream>,
    /// The server is to take as many replicas as there can be. PostgreSQL's replicas must match their primary in that,
    /// so it is set only once every agent knows it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub room_for_readers: bool,
    /// A standby is to be promoted as soon as its source hands over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_handover: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl Settings {
    pub fn failover_timeout(&self) -> Duration {
        Duration::from_millis(self.failover_timeout_ms)
    }

    /// A replica whose rows may be older than this admits no clients.
    pub fn max_lag(&self) -> Duration {
        Duration::from_secs(self.max_lag_seconds.unwrap_or(30).into())
    }

    /// How long a live primary may go without a commit. It is long so that load alone moves nothing.
    pub fn stall_timeout(&self) -> Duration {
        (self.failover_timeout() * 3).max(Duration::from_secs(10))
    }
}

/// A message from the operator to an agent. A member that listens to another sends the default, but for `from_reader`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Orders {
    pub assignment: Option<Assignment>,
    /// Where the pods are. Only a hint, which is quicker than DNS: an agent checks who answers there.
    pub addresses: BTreeMap<Ordinal, IpAddr>,
    /// Parameters that no server has run with yet. The agent gives its verdict on them.
    pub proposal: Option<Parameters>,
    /// The archive that this Database writes to. It is sent also while a pause holds the assignment back.
    pub archive_id: Option<String>,
    /// No member can commit, so a replica that hears from none isn't missing anything.
    pub lacks_primary: bool,
    /// The replicas that a new member may copy, to spare the primary. Only a hint: a copy is checked like any data.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub donors: Vec<Ordinal>,
    /// Its sender acknowledges no commit, so a primary isn't to count on it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_reader: bool,
}
