//! What the agent remembers of a MySQL replica between two looks.

use std::time::Instant;

use crate::protocol::GtidSet;

#[derive(Default)]
pub struct ReplicaMemory {
    pub following: Option<Following>,
    pub restarted_applier: Option<Instant>,
    /// How many transactions were executed when the applier last failed, and how often it has failed there.
    pub failures: (u64, u8),
    /// Since when the workers have been idle though there is work, and how many transactions were executed then.
    pub idle: Option<(Instant, u64)>,
    /// It can't go on from its own data.
    pub broken: bool,
}

impl ReplicaMemory {
    pub fn is_following(&self) -> bool {
        self.following.is_some()
    }
}

pub struct Following {
    pub host: String,
    pub is_reader: bool,
    pub has_connected: bool,
    pub has_corrected_commits: bool,
    /// When `super_read_only` was last set, and the server's strays, while it was seen to be on.
    pub read_only: Option<(Option<String>, GtidSet)>,
}
