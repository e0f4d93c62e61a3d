//! The record: who holds the data, and whose acknowledgements a commit needs. See docs/protocol.md.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{
    Ancestor, Attempt, Beat, Capabilities, Closing, Epoch, GtidSet, Head, HistoryId, Lineage, MemberId, Ordinal,
    Position, Stamp, Standby, Step, UnknownFields, Upgrade,
};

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
    /// Those that may follow the primary and acknowledge nothing, each with its pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub readers: BTreeMap<MemberId, Ordinal>,
}

impl Quorum {
    /// All that may follow the primary.
    pub fn followers(&self) -> BTreeSet<MemberId> {
        self.members.iter().chain(self.readers.keys()).copied().collect()
    }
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
    /// The primary steps down as in a switchover, and none is elected: the Database becomes a standby.
    Demotion,
    /// A standby takes over from its source.
    Promotion,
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
    /// The name under which backups and logs are stored, once another Database has adopted the data, or a standby is
    /// promoted. The earlier one may live on elsewhere, and go on writing under its own.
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
    /// Members whose volumes turned out to be older copies, or weren't accounted for at a promotion. They count as lost, and are cloned.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub rolled_back: BTreeSet<MemberId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,
    /// The data's major version, from the first upgrade on. Data of another is a leftover, and is replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<String>,
    /// The last upgrade that passed its point of no return. What a member has converted in any other is dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgraded_in: Option<Attempt>,
    /// The data is a copy of a server that may still take writes, so no client enters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub importing: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<Standby>,
    /// The latest of the archives that the data came through, if it was once a standby's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ancestors: Vec<Ancestor>,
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

    pub fn is_reader(&self, id: MemberId) -> bool {
        self.enforce.readers.contains_key(&id)
    }

    /// The voters and the readers, each with its pod. One that is losing its vote is both for a moment.
    pub fn members(&self) -> BTreeMap<MemberId, Ordinal> {
        self.voters.iter().chain(&self.enforce.readers).map(|(id, ordinal)| (*id, *ordinal)).collect()
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.epoch, revision: self.revision }
    }

    /// The directory of its backups and logs, which is `status.archiveID`.
    pub fn archive_id(&self) -> &str {
        self.adopted_as.as_ref().unwrap_or(&self.history.0)
    }

    pub fn lineage(&self) -> Lineage {
        Lineage { archive: self.archive_id().into(), ancestors: self.ancestors.clone() }
    }

    /// Present while a Database that is becoming a standby archives the end of its log.
    pub fn closing(&self) -> Option<&Closing> {
        self.standby.as_ref()?.closing.as_ref()
    }

    /// Whether its members replay the source's archive.
    pub fn follows_source(&self) -> bool {
        self.standby.is_some() && self.closing().is_none()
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

    /// Whether something has begun that may keep clients out, and so is finished even while the Database is paused.
    pub fn is_in_transition(&self) -> bool {
        let stops_all =
            |upgrade: &Upgrade| upgrade.step.is_offline() || matches!(upgrade.step, Step::Starting | Step::Reverting);
        self.change.is_some() || self.closing().is_some() || self.upgrade.as_ref().is_some_and(stops_all)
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
