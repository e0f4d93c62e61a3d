//! Takes the record and what the members say, and gives the next record, or the reason to wait.
//!
//! Every decision here is one write of the record. Nothing else happens until that write has succeeded.

mod bootstrap;
mod failover;
mod quorum;
mod rollback;
pub mod rollout;
mod switchover;

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::api::Durability;
use crate::api::names::Names;
use crate::protocol::{Change, ChangeKind, Epoch, MemberId, MemberState, Ordinal, Record, Role, Server, Settings};

/// All that a decision rests on.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub names: Names,
    pub uid: String,
    pub now: DateTime<Utc>,
    pub replicas: u8,
    pub durability: Durability,
    pub settings: Settings,
    pub record: Option<Record>,
    /// One for each claim and for each ordinal below `replicas`.
    pub members: BTreeMap<Ordinal, Member>,
    /// A random name, used if a new database is initialised.
    pub fresh_archive: String,
    pub beginning: Beginning,
    pub switchover_to: Option<Request>,
    pub force_promote: Option<Request>,
    /// It is paused or hibernating. A change of primary that has begun is finished, and nothing else is recorded.
    pub suspended: bool,
    /// A pod that is deleted comes back as it is wanted.
    pub may_replace_pods: bool,
}

/// What the data is to begin as, if there is none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Beginning {
    Empty,
    /// Data that is there already is refused.
    Restore,
    /// A restore was asked for earlier. Data that is there is adopted, but an empty database is never made.
    FormerRestore,
}

/// One pod, as the operator sees it.
#[derive(Clone, Debug, Default)]
pub struct Member {
    /// The last thing that its agent said.
    pub state: Option<MemberState>,
    pub connected: bool,
    pub silence: Duration,
    pub pod_ready: bool,
    /// It became ready a moment ago.
    pub just_ready: bool,
    /// There is no pod, or it was told to stop.
    pub pod_going: bool,
    /// The pod can't be scheduled or started.
    pub pod_stuck: bool,
    pub claim_deleted: bool,
    /// Only a new pod brings the spec into force.
    pub outdated: bool,
    /// Its server has yet to take up the settings.
    pub configuring: bool,
    /// Why it shouldn't be the primary, if another can be.
    pub unfit: Option<&'static str>,
}

/// A person's request. It names an epoch, so that it can't be carried out twice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub ordinal: Ordinal,
    pub epoch: Epoch,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "each pass makes one, and none is kept")]
pub enum Decision {
    Write(Record),
    /// The record stands, and its primary leads.
    Keep,
    Wait(Blocked),
}

impl Decision {
    /// Whether it is certain that no member commits. A primary that the operator merely doesn't hear may.
    pub fn lacks_primary(&self) -> bool {
        matches!(self, Self::Wait(blocked) if !matches!(blocked, Blocked::PrimaryStarting(_) | Blocked::HandingOver(_)))
    }
}

/// Why there is no working primary yet. Shown to the user in the `Available` and `Ready` conditions.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocked {
    /// Without a record, nothing is initialised or adopted until every volume has been seen.
    Unseen(Vec<Ordinal>),
    /// The volumes hold data of different databases, or data of unknown origin.
    MixedData(Vec<Ordinal>),
    /// A restore is asked for, and the volumes hold an earlier Database's data.
    DataExists(Vec<Ordinal>),
    /// Without a record, a member that the newest stored assignment names has lost its data.
    LostMembers {
        pods: Vec<Ordinal>,
        epoch: Epoch,
    },
    PrimaryStarting(Ordinal),
    HandingOver(Ordinal),
    /// A commit may exist only on the voters that don't answer.
    TooFewVoters {
        answering: usize,
        needed: usize,
        epoch: Epoch,
    },
    /// The record doesn't promise a second copy of every commit.
    NoSynchronousCopy {
        primary: Ordinal,
        epoch: Epoch,
    },
    /// So many voters have lost their data that no election can be safe.
    VotersLost {
        epoch: Epoch,
    },
    /// Enough voters answer, and they are applying what they have received.
    Fencing,
    /// These keep failing to, and the stall timeout has passed.
    CannotFence {
        pods: Vec<Ordinal>,
        epoch: Epoch,
    },
    Suspended,
    /// The first server starts with its parameters, so they are checked before there is a record.
    CheckingParameters,
}

pub fn decide(cluster: &Cluster) -> Decision {
    let (decision, record) = (decide_freely(cluster), cluster.trusted_record());
    let is_held = cluster.suspended && record.is_none_or(|record| record.change.is_none());
    if !is_held || !matches!(decision, Decision::Write(_)) {
        return decision;
    }
    let works = |leader: &MemberState| leader.server == Server::Running && !leader.is_stalled();
    let has_primary = record.and_then(|record| cluster.leader(record)).is_some_and(works);
    if has_primary { Decision::Keep } else { Decision::Wait(Blocked::Suspended) }
}

fn decide_freely(cluster: &Cluster) -> Decision {
    let Some(record) = cluster.trusted_record() else {
        return bootstrap::without_record(cluster);
    };
    if let Some(distrusting) = rollback::give_up_member(cluster, record) {
        return Decision::Write(distrusting);
    }
    let decision = match record.primary {
        None => failover::elect(cluster, record),
        Some(primary) if record.initialising => bootstrap::initialise(cluster, record, primary),
        Some(primary) if record.handing_over() => switchover::finish(cluster, record, primary),
        Some(primary) => with_primary(cluster, record, primary),
    };
    match decision {
        Decision::Wait(
            Blocked::TooFewVoters { .. }
            | Blocked::NoSynchronousCopy { .. }
            | Blocked::VotersLost { .. }
            | Blocked::CannotFence { .. },
        ) => failover::force(cluster, record).map_or(decision, Decision::Write),
        decision => decision,
    }
}

fn with_primary(cluster: &Cluster, record: &Record, primary: MemberId) -> Decision {
    let leader = cluster.leader(record);
    // Only a primary that answers can be told. Lowering `acks` for a dead one would give up its failover.
    if let Some(adjusted) = leader.and_then(|leader| quorum::adjust(cluster, record, leader)) {
        return Decision::Write(adjusted);
    }
    if let Some(cause) = failover::suspicion(cluster, record, primary) {
        return failover::begin(cluster, record, primary, cause);
    }
    let Some(leader) = leader else {
        return Decision::Wait(Blocked::PrimaryStarting(record.primary_ordinal().unwrap_or_default()));
    };
    if record.change.is_some() && leader.open {
        return Decision::Write(revise(record, |next| next.change = None));
    }
    if let Some(next) = switchover::advance(cluster, record, leader) {
        return Decision::Write(next);
    }
    if record.size != cluster.replicas && quorum::is_complete(cluster, record) {
        return Decision::Write(revise(record, |next| next.size = cluster.replicas));
    }
    if needs_marker(cluster, record) {
        return Decision::Write(revise(record, |_| {}));
    }
    Decision::Keep
}

/// Whether a rollout or a higher `acks` waits for a new revision, whose marker shows when a replica has caught up.
fn needs_marker(cluster: &Cluster, record: &Record) -> bool {
    let is_rolling = cluster.members.values().any(|member| member.outdated || member.claim_deleted);
    let is_unproven = |state: &MemberState| follows(state, record) && state.joined >= Some(record.stamp());
    (is_rolling || record.enforce.acks < cluster.replicas / 2) && cluster.answering_replicas(record).any(is_unproven)
}

fn revise(record: &Record, edit: impl FnOnce(&mut Record)) -> Record {
    let mut next = Record { revision: record.revision + 1, ..record.clone() };
    edit(&mut next);
    if let Some(primary) = record.primary.filter(|_| next.epoch != record.epoch) {
        next.former_primaries.push((record.epoch, primary));
        next.former_primaries.drain(..next.former_primaries.len().saturating_sub(failover::FORKS_KEPT));
    }
    next
}

impl Cluster {
    /// The record, unless it is another Database's or older than what a member has stored.
    pub fn trusted_record(&self) -> Option<&Record> {
        self.record.as_ref().filter(|record| {
            let mut stored = self.members.values().filter_map(|member| member.state.as_ref()?.record.as_ref());
            record.uid == self.uid && !stored.any(|own| own.archive == record.archive && own.stamp() > record.stamp())
        })
    }

    /// What the pod's agent says, if it is still talking.
    pub fn answering(&self, ordinal: Ordinal) -> Option<&MemberState> {
        let member = self.members.get(&ordinal)?;
        member.state.as_ref().filter(|_| member.connected && member.silence < self.settings.failover_timeout())
    }

    /// The primary, if it answers and has taken up its role.
    pub fn leader(&self, record: &Record) -> Option<&MemberState> {
        self.answering_voter(record, record.primary?).filter(|state| state.leads(record))
    }

    /// Whether the pod's member is a voter that serves in its role.
    pub fn serves(&self, record: &Record, ordinal: Ordinal) -> bool {
        self.answering(ordinal).is_some_and(|state| {
            let works = if state.leads(record) {
                state.server == Server::Running && !state.is_stalled()
            } else {
                follows(state, record)
            };
            works && state.open && !state.leaving && record.voters.contains_key(&state.id)
        })
    }

    /// Whether the pod's volume holds data that isn't this Database's.
    pub fn is_foreign(&self, record: &Record, ordinal: Ordinal) -> bool {
        let state = self.members.get(&ordinal).and_then(|member| member.state.as_ref());
        state.is_some_and(|state| state.has_data && !belongs(state, record))
    }

    /// Whether the pod is scaled away, and the others hold every commit without its claim.
    pub fn is_spare(&self, ordinal: Ordinal) -> bool {
        self.trusted_record().is_some_and(|record| {
            ordinal >= self.replicas
                && record.size == self.replicas
                && self.leader(record).is_some()
                && !record.voters.values().any(|voting| *voting == ordinal)
                && !self.is_foreign(record, ordinal)
        })
    }

    /// Whether a switchover is due, and waits because the replicas haven't applied a marker in time.
    pub fn switchover_waits(&self) -> bool {
        self.trusted_record().is_some_and(|record| switchover::is_overdue(self, record))
    }

    /// For a hibernation. The primary closes first, so that no commit is left waiting for a replica that has stopped.
    pub fn may_stop_all(&self) -> bool {
        let leader = self.trusted_record().and_then(|record| self.leader(record));
        self.settings.hibernating && leader.is_none_or(|leader| !leader.open)
    }

    fn answering_voter(&self, record: &Record, id: MemberId) -> Option<&MemberState> {
        self.answering(*record.voters.get(&id)?).filter(|state| state.id == id && !record.rolled_back.contains(&id))
    }

    /// The voters other than the primary, or the previous one, that answer.
    fn answering_replicas<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a MemberState> {
        let others = record.voters.keys().filter(|id| Some(**id) != record.primary.or(record.previous));
        others.filter_map(|id| self.answering_voter(record, *id))
    }

    /// Whether a voter's pod now holds another member, or an old copy of it, so that the voter will never answer again.
    fn is_gone(&self, record: &Record, id: MemberId) -> bool {
        let in_its_pod = record.voters.get(&id).and_then(|ordinal| self.answering(*ordinal));
        in_its_pod.is_some_and(|state| state.id != id) || record.rolled_back.contains(&id)
    }

    fn is_scaled_away(&self, record: &Record, id: MemberId) -> bool {
        record.voters.get(&id).is_some_and(|ordinal| *ordinal >= self.replicas)
    }

    /// Why a voter shouldn't be the primary, if another can be.
    fn unfit(&self, record: &Record, state: &MemberState) -> Option<&'static str> {
        if state.leaving {
            Some("its pod was told to stop")
        } else if state.problem.is_some() && !state.open && record.primary != Some(state.id) {
            Some("it keeps failing")
        } else if self.is_scaled_away(record, state.id) {
            Some("it is scaled away")
        } else {
            self.members.get(record.voters.get(&state.id)?)?.unfit
        }
    }

    fn change(&self, kind: ChangeKind, cause: String, target: Option<MemberId>) -> Change {
        Change { kind, cause, since: self.now, target }
    }

    /// How long the change of primary has been under way.
    fn elapsed(&self, record: &Record) -> Duration {
        record.change.as_ref().and_then(|change| (self.now - change.since).to_std().ok()).unwrap_or_default()
    }
}

fn belongs(state: &MemberState, record: &Record) -> bool {
    state.record.as_ref().is_some_and(|own| own.archive == record.archive)
}

/// Whether a member is known to follow no primary from before `epoch`. One that does goes on dialling that address,
/// and MySQL would stream from a new member there on top of diverged data.
fn has_moved_on(state: &MemberState, epoch: Epoch) -> bool {
    let has_acted = state.role != Role::None || matches!(state.server, Server::Stopped | Server::Starting);
    state.marker.is_some_and(|marker| marker.epoch >= epoch)
        || (has_acted && state.record.as_ref().is_some_and(|own| own.epoch >= epoch))
}

/// Whether a replica streams from the record's primary and has its first marker.
fn follows(state: &MemberState, record: &Record) -> bool {
    state.is_streaming() && !state.primary_silent && state.marker.is_some_and(|marker| marker.epoch == record.epoch)
}

/// Whether a member holds the record's marker, and that was committed after it began to follow.
fn has_caught_up(state: &MemberState, record: &Record) -> bool {
    state.marker >= Some(record.stamp()) && state.marker > state.joined
}
