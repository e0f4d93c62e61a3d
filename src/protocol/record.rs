//! The record: who holds the data, and whose acknowledgements a commit needs. See docs/protocol.md.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Beat, Capabilities, GtidSet, UnknownFields};

/// A member pod's number in the StatefulSet.
pub type Ordinal = u8;

/// Names one line of data, from its initialisation or restore on. Members of different histories never mix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryId(pub String);

/// Names a data directory, not a pod. It is new whenever the directory is emptied, cloned or rewound.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MemberId(pub u64);

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:x}", self.0)
    }
}

impl From<MemberId> for String {
    fn from(id: MemberId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for MemberId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

/// Counts primaries: no two share an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u32);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one write of the record. The marker row carries the one that the primary enforced when it committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub epoch: Epoch,
    pub revision: u32,
}

/// How much of one primary's log a member has: PostgreSQL's LSN, or the number of MySQL's GTIDs that aren't strays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u64);

/// Where a member's data ends. The order is that of elections: the marker's epoch first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Head {
    pub epoch: Epoch,
    pub position: Position,
}

/// An epoch whose primary was elected with its data ending at `from`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fork {
    pub epoch: Epoch,
    pub from: Head,
    /// The time of the marker there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub beat: Option<Beat>,
}

/// What the primary is to enforce: a commit waits for `acks` of `members`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quorum {
    pub members: BTreeSet<MemberId>,
    pub acks: u8,
}

/// A change of primary that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub kind: ChangeKind,
    /// For people.
    pub cause: String,
    pub since: DateTime<Utc>,
    /// Who wins a tie. While the record also has a primary, that primary is to hand over to this member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<MemberId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeKind {
    Failover,
    Switchover,
    ForcedPromotion,
    /// The record was lost, and the primary is found again from what the volumes hold.
    Recovery,
    /// A newer release's. An agent does the same for every kind.
    #[serde(untagged)]
    Unknown(String),
}

/// Where the data first came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum Origin {
    #[default]
    Empty,
    /// If the restore fails, an empty database is never made in its place.
    Restore,
}

/// What the primary does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum Mode {
    /// It may create the data from its `Origin`. It admits no client, and no replica copies it.
    Creating,
    #[default]
    Serving,
}

impl From<bool> for Origin {
    fn from(from_backup: bool) -> Self {
        if from_backup { Self::Restore } else { Self::Empty }
    }
}

impl From<Origin> for bool {
    fn from(origin: Origin) -> Self {
        origin == Origin::Restore
    }
}

impl From<bool> for Mode {
    fn from(initialising: bool) -> Self {
        if initialising { Self::Creating } else { Self::Serving }
    }
}

impl From<Mode> for bool {
    fn from(mode: Mode) -> Self {
        mode == Mode::Creating
    }
}

/// Invariant: every acknowledged commit is on at least `acks + 1` of `voters`.
///
/// Some fields are stored under the names and in the form of format 1, which every running agent reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The Database's. A record that names another was copied here, and may be old.
    pub uid: String,
    #[serde(rename = "archive")]
    pub history: HistoryId,
    /// The name under which backups and logs are stored, once another Database has adopted the data. The earlier
    /// one may live on elsewhere, and go on writing under its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_as: Option<String>,
    pub epoch: Epoch,
    pub revision: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub primary: Option<MemberId>,
    /// While there is no primary: the last one, which holds every acknowledged commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<MemberId>,
    /// The members that may hold an acknowledged commit, each with its pod.
    pub voters: BTreeMap<MemberId, Ordinal>,
    /// The fewest replicas that the primary can be waiting for. Elections rely on this.
    pub acks: u8,
    /// What the primary is told to wait for, which may not be in force yet.
    pub enforce: Quorum,
    #[serde(default, rename = "fromBackup")]
    pub origin: Origin,
    #[serde(default, rename = "initialising")]
    pub mode: Mode,
    /// The number of members when all were last in place; 0 before the first time.
    #[serde(default)]
    pub size: u8,
    /// The latest elections.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forks: Vec<Fork>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// Since when a switchover waits for a replica to apply this revision's marker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<DateTime<Utc>>,
    /// What MySQL members had logged by themselves as replicas when they were elected. It is no part of the history.
    #[serde(default, skip_serializing_if = "GtidSet::is_empty")]
    pub strays: GtidSet,
    /// The primaries of the latest epochs before this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_primaries: Vec<(Epoch, MemberId)>,
    /// Members whose volumes turned out to be older copies. They count as lost, and are cloned.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub rolled_back: BTreeSet<MemberId>,
    /// An agent that lacks one of these would misread the rest.
    #[serde(default, skip_serializing_if = "Capabilities::is_empty")]
    pub requires: Capabilities,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl Record {
    pub fn is_creating(&self) -> bool {
        self.mode == Mode::Creating
    }

    /// Whether all members have once been in place under this Database.
    pub fn was_complete(&self) -> bool {
        self.size > 0
    }

    /// Whether a voter is, or was, on that pod.
    pub fn votes_from(&self, ordinal: Ordinal) -> bool {
        self.voters.values().any(|voting| *voting == ordinal)
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.epoch, revision: self.revision }
    }

    /// The directory of its backups and logs, which is `status.archiveID`.
    pub fn archive_id(&self) -> &str {
        self.adopted_as.as_ref().unwrap_or(&self.history.0)
    }

    /// Two copies of one write can differ, since an agent of release 0.1.0 stores only the fields that it knows.
    pub fn is_same_write_as(&self, other: &Self) -> bool {
        (self.stamp(), &self.uid, &self.voters, &self.change)
            == (other.stamp(), &other.uid, &other.voters, &other.change)
    }

    pub fn primary_of(&self, epoch: Epoch) -> Option<MemberId> {
        let current = self.primary.map(|primary| (self.epoch, primary));
        self.former_primaries
            .iter()
            .copied()
            .chain(current)
            .find(|(known, _)| *known == epoch)
            .map(|(_, primary)| primary)
    }

    pub fn primary_ordinal(&self) -> Option<Ordinal> {
        self.voters.get(&self.primary?).copied()
    }

    /// Whether the primary is to step down for a switchover that has no epoch yet.
    pub fn handing_over(&self) -> bool {
        self.primary.is_some() && self.change.as_ref().is_some_and(|change| change.target.is_some())
    }

    /// Whether data that ends at `head` is a beginning of the primary's. If not, or not known, it has diverged.
    pub fn continues(&self, head: Head) -> bool {
        let mut end = Head { epoch: self.epoch, position: Position(u64::MAX) };
        for fork in self.forks.iter().rev() {
            if head.epoch < end.epoch && fork.epoch == end.epoch {
                end = fork.from;
            }
        }
        head.epoch == end.epoch && head.position <= end.position
    }
}
