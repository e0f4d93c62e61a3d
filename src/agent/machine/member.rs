//! All that the machine knows of its member. Times are since the agent started.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Surroundings;
use super::freshness::Freshness;
use crate::api::Engine;
use crate::engine::Observation;
use crate::protocol::{
    Assignment, Attempt, Beat, Disk, Epoch, Gap, GtidSet, Head, MemberId, MemberState, Ordinal, Quorum, Record,
    ServerState, Settings, Stamp, UpgradeProgress, lost_by,
};

/// How often a primary commits its marker.
pub(super) const MARK_EVERY: Duration = Duration::from_secs(1);

/// A server that has answered nothing for this long is restarted.
pub(super) const HUNG_AFTER: Duration = Duration::from_secs(120);

/// The part that is kept on the volume.
#[derive(Clone, Debug)]
pub struct Remembered {
    pub id: MemberId,
    pub ordinal: Ordinal,
    pub has_data: bool,
    pub format: DataFormat,
    /// Set only once it is on the volume, so that no restart takes back what the member has promised.
    pub assignment: Option<Assignment>,
    pub gaps: Vec<Gap>,
    /// Its data and the primary's each hold commits that the other lacks. It takes no part until a person decides.
    pub set_aside: bool,
}

/// Which major version can open the data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataFormat {
    /// Such as `17` or `8.4`.
    pub series: Option<String>,
    pub conversion: Option<Conversion>,
}

/// The data in a later version's format, beside the old.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Conversion {
    pub attempt: Attempt,
    pub is_whole: bool,
}

/// Work on a running server that may take long, during which a primary must go on committing its marker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SideTask {
    Prepare(Attempt),
    CheckRebuild,
    RebuildIndexes,
    Analyse,
}

/// How far the running server has been taken towards a role.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Stage {
    /// Read-only, and perhaps receiving.
    #[default]
    Unsettled,
    Fenced(Head),
    Following {
        epoch: Epoch,
        address: IpAddr,
        as_reader: bool,
    },
    /// It applies the archive of a standby's source.
    Replaying,
    /// Perhaps writable.
    Promoting(Epoch),
    Leading {
        epoch: Epoch,
        quorum: Option<Quorum>,
    },
}

/// Something that the last action or observation calls for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FollowUp {
    Disown,
    /// A statement is stuck, and might take effect after the member has reported the opposite.
    Kill,
    /// Replication stopped for want of space, and there is space again.
    Restart,
    RestartAsPrimary,
    /// The data is in the way of its own replacement.
    Discard,
}

#[derive(Clone, Debug, Default)]
pub(super) struct AsReplica {
    pub joined: Option<Stamp>,
    /// Until then a standby's member whose copy failed serves its old data, and could be promoted with it.
    pub next_copy: Duration,
    /// The replica that is being copied.
    pub donor: Option<Ordinal>,
    /// The server can't go on from its own data.
    pub broken: bool,
    /// Since when the server's log says so.
    pub complaint: Option<Duration>,
    pub last_not_streaming: Duration,
    pub last_received: Duration,
    pub last_backlog: Duration,
    pub strays: GtidSet,
    pub freshness: Freshness,
}

#[derive(Clone, Debug, Default)]
pub(super) struct AsPrimary {
    /// The marker that is being committed, and the last one that was.
    pub marking: Option<Stamp>,
    pub marked: Option<Stamp>,
    pub last_commit: Duration,
    /// When the marker was last held up by something that will pass.
    pub last_excused: Duration,
    pub keeps_replicas_out: bool,
    /// When a reader was given a seat, if no marker has been acknowledged since.
    pub seated_reader: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Retries {
    /// In a row.
    pub failures: u32,
    pub problem: Option<String>,
    /// No action before this time, unless a new assignment comes.
    pub pause_until: Duration,
}

#[derive(Clone, Debug)]
pub struct MemberMachine {
    pub volume: Remembered,
    pub(super) engine: Engine,
    /// Of the server on this image.
    pub(super) version: String,
    /// When the pod was told to stop.
    pub(super) leaving: Option<Duration>,
    pub(super) server: ServerState,
    pub(super) stage: Stage,
    /// When the action that is running began.
    pub(super) acting_since: Option<Duration>,
    pub(super) follow_up: Option<FollowUp>,
    pub(super) open: bool,
    /// Opening or closing failed, and may have taken effect all the same.
    pub(super) open_in_doubt: bool,
    /// While it counts as open: its server keeps clients out all the same, for an import.
    pub(super) only_stands_ready: bool,
    pub(super) seen: Observation,
    pub(super) last_seen: Duration,
    pub(super) running_since: Duration,
    /// The marker that was last seen in the data, also once the server has stopped.
    pub(super) last_mark: Option<(Epoch, Beat)>,
    pub(super) has_noted_gap: bool,
    pub(super) disk: Option<Disk>,
    /// The volume has been full since the server started.
    pub(super) ran_out_of_space: bool,
    pub(super) replica: AsReplica,
    pub(super) primary: AsPrimary,
    pub(super) retries: Retries,
    pub(super) side_task: Option<SideTask>,
    /// What kept it from opening, and `Observation::index_rebuilds` when it last tried.
    pub(super) changed_collations: Option<String>,
    pub(super) rebuilds_at_opening: u32,
    pub(super) could_rebuild: bool,
    /// Of the record's upgrade. A restart forgets it.
    pub(super) upgrade: UpgradeProgress,
}

impl MemberMachine {
    pub fn new(engine: Engine, version: String, volume: Remembered) -> Self {
        let upgrade = volume.assignment.as_ref().and_then(|assignment| assignment.record.upgrade.as_ref());
        let attempt = upgrade.map(|upgrade| upgrade.attempt).unwrap_or_default();
        Self {
            volume,
            engine,
            version,
            leaving: None,
            server: ServerState::Stopped,
            stage: Stage::Unsettled,
            acting_since: None,
            follow_up: None,
            open: false,
            open_in_doubt: false,
            only_stands_ready: false,
            seen: Observation::default(),
            last_seen: Duration::ZERO,
            running_since: Duration::ZERO,
            last_mark: None,
            has_noted_gap: false,
            disk: None,
            ran_out_of_space: false,
            replica: AsReplica::default(),
            primary: AsPrimary::default(),
            retries: Retries::default(),
            side_task: None,
            changed_collations: None,
            rebuilds_at_opening: 0,
            could_rebuild: false,
            upgrade: UpgradeProgress { attempt, ..UpgradeProgress::default() },
        }
    }

    pub fn record(&self) -> Option<&Record> {
        self.volume.assignment.as_ref().map(|assignment| &assignment.record)
    }

    pub fn settings(&self) -> Option<&Settings> {
        self.volume.assignment.as_ref().map(|assignment| &assignment.settings)
    }

    pub fn is_starting(&self) -> bool {
        self.server == ServerState::Starting
    }

    /// Whether the server may be acknowledging commits, and so must step down before it stops.
    pub fn may_be_writable(&self) -> bool {
        matches!(self.stage, Stage::Promoting(_) | Stage::Leading { .. })
    }

    /// What the server enforces, if it is the primary of the record's epoch and that is known.
    pub fn enforced(&self) -> Option<&Quorum> {
        match &self.stage {
            Stage::Leading { epoch, quorum } if self.is_in_epoch(*epoch) => quorum.as_ref(),
            _ => None,
        }
    }

    /// Whether it is the primary, and admits clients.
    pub fn serves_writes(&self) -> bool {
        self.open && self.leads()
    }

    pub(super) fn leads(&self) -> bool {
        matches!(self.stage, Stage::Leading { epoch, .. } if self.is_in_epoch(epoch))
    }

    /// The primary, if it is in sight and has taken up its role.
    pub fn source<'a>(&self, around: &'a Surroundings) -> Option<(IpAddr, &'a MemberState)> {
        let record = self.record().filter(|record| !record.is_creating())?;
        around.primary.as_ref().map(|(address, state)| (*address, &**state)).filter(|(_, state)| state.leads(record))
    }

    pub fn is_reader(&self) -> bool {
        self.record().is_some_and(|record| record.is_reader(self.volume.id))
    }

    pub(super) fn is_in_epoch(&self, epoch: Epoch) -> bool {
        self.record().is_some_and(|record| record.epoch == epoch)
    }

    pub(super) fn is_hibernating(&self) -> bool {
        self.settings().is_some_and(|settings| settings.hibernating)
    }

    pub(super) fn is_full(&self) -> bool {
        self.disk.is_some_and(Disk::is_full)
    }

    /// Shows that the primary has lost commits which this member holds.
    pub(super) fn lost_by_primary(&self, around: &Surroundings) -> Option<Gap> {
        let ((epoch, beat), (_, primary)) = (self.last_mark?, around.primary.as_ref()?);
        lost_by(primary, self.record()?, epoch, beat)
    }

    /// A person who forces its promotion has decided.
    pub(super) fn is_set_aside(&self) -> bool {
        self.volume.set_aside && !self.record().is_some_and(|record| record.voters.keys().eq([&self.volume.id]))
    }
}
