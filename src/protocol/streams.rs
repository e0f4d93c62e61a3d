//! The change streams that members keep, and what each says of them.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// The port on which an agent passes consumers on to its server.
pub const STREAM_PORT: u16 = 7433;
/// The address from which it does so. A stream's account may log in from no other.
pub const GATE_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
pub const STREAM_PREFIX: &str = "dbop_stream_";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub name: String,
    pub database: String,
}

impl Stream {
    /// The name of its account, its slot and its publication.
    pub fn server_name(&self) -> String {
        format!("{STREAM_PREFIX}{}", self.name.replace('-', "_"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamState {
    /// The primary doesn't have it.
    Absent,
    /// On the primary: no consumer reads it.
    Idle,
    Active,
    /// On the primary: changes that its consumer hasn't had are gone.
    Lost,
    /// On a replica: it could go on with the stream as the primary.
    Covered,
    Uncovered,
    /// On a replica: uncovered until its server starts again.
    NeedsRestart,
}
