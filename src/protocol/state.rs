//! What an agent says about its member. Each change causes a pass, so its only positions are the archive's and a fenced head.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    ArchiveState, Beat, Capabilities, Configuration, DataState, Disk, Gap, GatewayReport, GtidSet, Head, ImportState,
    MemberId, Ordinal, Record, RestoreState, Stamp, StandbyState, StreamState, UpgradeProgress,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberState {
    pub id: MemberId,
    #[serde(default)]
    pub capabilities: Capabilities,
    pub has_data: bool,
    /// The record in the assignment on its volume. All else here holds under that record.
    #[serde(default)]
    pub record: Option<Record>,
    pub server: ServerState,
    pub role: Role,
    /// The marker in its data. On a primary, the latest that was acknowledged.
    #[serde(default)]
    pub marker: Option<Stamp>,
    /// It admits clients.
    #[serde(default)]
    pub open: bool,
    /// Its pod was told to stop.
    #[serde(default)]
    pub leaving: bool,
    /// The server's version.
    #[serde(default)]
    pub version: String,
    /// Why the last thing that it tried failed.
    #[serde(default)]
    pub problem: Option<String>,
    /// A replica has had no word from a working primary for the failover timeout.
    #[serde(default)]
    pub primary_silent: bool,
    /// On a primary that archives its log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreState>,
    /// On a replica: the record under which it began to follow. A later marker shows that it has caught up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joined: Option<Stamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub configuration: Option<Configuration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<Disk>,
    /// While it is fenced: the transactions that it logged by itself as a replica, which its head leaves out.
    #[serde(default, skip_serializing_if = "GtidSet::is_empty")]
    pub strays: GtidSet,
    /// The time of its marker. It changes every second, so the operator is told only while the member is fenced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub beat: Option<Beat>,
    /// One for each of its agent's latest starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// A replica admits no clients because its rows are too old.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
    #[serde(default)]
    pub data: DataState,
    /// The replica that it is copying.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub donor: Option<Ordinal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeProgress>,
    /// On a primary that imports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub import: Option<ImportState>,
    /// On a member that follows the source's archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<StandbyState>,
    /// By name, as of its last role.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub streams: BTreeMap<String, StreamState>,
    /// On a primary: the gateways that it hears, by their pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gateways: BTreeMap<String, GatewayReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServerState {
    Stopped,
    Starting,
    Running,
    /// It ran, and now doesn't answer.
    Unresponsive,
    /// Its data is being initialised, cloned or rewound.
    Building,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "camelCase")]
pub enum Role {
    /// Nothing is promised, except that it acknowledges no commit to a client.
    None,
    /// It receives nothing and has applied all that is on its disk.
    Fenced { head: Head },
    /// It follows the primary.
    Replica { streaming: bool },
    Primary {
        /// Who may stream from it.
        followers: BTreeSet<MemberId>,
        /// Its marker has not committed for the stall timeout.
        stalled: bool,
    },
}

impl MemberState {
    /// Without the time of a primary's marker, whose every change would cause a pass.
    pub fn for_operator(self) -> Self {
        Self { beat: self.beat.filter(|_| matches!(self.role, Role::Fenced { .. })), ..self }
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.record.as_ref().map(Record::stamp)
    }

    /// Whether it has stored an assignment of `record`'s epoch.
    pub fn in_epoch_of(&self, record: &Record) -> bool {
        self.record.as_ref().is_some_and(|stored| stored.epoch == record.epoch && stored.history == record.history)
    }

    /// Whether it is `record`'s primary, and has taken up that role.
    pub fn leads(&self, record: &Record) -> bool {
        record.primary == Some(self.id) && self.in_epoch_of(record) && matches!(self.role, Role::Primary { .. })
    }

    pub fn is_stalled(&self) -> bool {
        matches!(self.role, Role::Primary { stalled: true, .. })
    }

    /// Whether a change stream would be lost if it became the primary.
    pub fn lacks_stream(&self) -> bool {
        self.streams.values().any(|state| matches!(state, StreamState::Uncovered | StreamState::NeedsRestart))
    }

    pub fn is_streaming(&self) -> bool {
        self.server == ServerState::Running && self.role == Role::Replica { streaming: true }
    }
}
