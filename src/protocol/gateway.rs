//! What a gateway is told by the operator and by the agents, and what it tells them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Epoch;
use crate::tls::Identity;
use crate::util::short_hash;

/// In the gateways' Secret, beside their certificate.
pub const GATEWAY_FILE: &str = "gateway.json";

/// The part of the spec that a running gateway takes up.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GatewaySettings {
    /// Each managed user's password, and during a rotation the other one after it.
    pub passwords: BTreeMap<String, Vec<String>>,
    /// The users whom a server admits by their address, which a gateway would hide.
    pub direct_only: BTreeSet<String>,
    pub requires_tls: bool,
    pub drain_seconds: u32,
    pub pool_size: Option<u32>,
    pub max_clients: u32,
}

/// Shows which Secret a gateway has loaded. With the key in it, no password can be guessed from it.
pub fn gateway_digest(file: &str, identity: &Identity) -> String {
    short_hash(format!("{}{}{file}", identity.key, identity.digest()))
}

/// What an agent tells a gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MemberRoute {
    pub epoch: Epoch,
    pub is_primary: bool,
    pub is_open: bool,
    /// While its server is about to stop or to step down: a number that names this occasion.
    pub drain: Option<u64>,
    pub version: String,
    pub members: BTreeSet<IpAddr>,
    pub gateways: BTreeSet<IpAddr>,
}

/// What a gateway tells an agent. The primary's passes it on to the operator, so each change causes a pass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GatewayReport {
    pub pod: String,
    /// Where the others reach it. Under a service mesh, its connections come from another.
    pub address: Option<IpAddr>,
    /// The `gateway_digest` of what it runs with.
    pub digest: String,
    pub drain_seconds: u32,
    /// The `MemberRoute::drain` for which it has no session left.
    pub drained: Option<u64>,
    /// A transaction has been open for longer than a drain would wait.
    pub has_long_transaction: bool,
    pub last_move: Option<Move>,
}

impl GatewayReport {
    pub fn drain_time(&self) -> Duration {
        Duration::from_secs(self.drain_seconds.into())
    }
}

/// What became of the sessions when a primary stepped down.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Move {
    /// The epoch of the primary that stepped down.
    pub epoch: i64,
    /// The sessions that were kept.
    pub moved: i32,
    /// The sessions that were closed, by reason.
    pub closed: BTreeMap<String, i32>,
}
