//! The record and the members as one pass sees them, and the questions that every decision asks of them.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::api::names::Names;
use crate::api::{Durability, Engine};
use crate::protocol::{
    Capability, Change, ChangeKind, Configuration, Epoch, MemberId, MemberState, Ordinal, Origin, Record, Release,
    Role, ServerState, Settings, Site, Step,
};

/// All that a decision rests on.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub names: Names,
    pub uid: String,
    pub engine: Engine,
    pub now: DateTime<Utc>,
    pub replicas: u8,
    pub most_voters: u8,
    /// The spec asks for more members than may vote. `replicas` has them only once the servers have room.
    pub wants_readers: bool,
    pub durability: Durability,
    pub settings: Settings,
    pub record: Option<Record>,
    /// One for each claim and for each ordinal below `replicas`.
    pub members: BTreeMap<Ordinal, Member>,
    /// A random name, used if a new database is initialised.
    pub fresh_archive: String,
    pub beginning: Beginning,
    /// New data is to be filled by an import.
    pub imports: bool,
    /// What another Database's handover must name for this one to take over.
    pub site: Site,
    pub standby: Option<StandbyRequest>,
    pub switchover_to: Option<Request>,
    pub force_promote: Option<Request>,
    /// It is paused or hibernating. A change of primary that has begun is finished, and nothing else is recorded.
    pub suspended: bool,
    /// A pod that is deleted comes back as it is wanted.
    pub may_replace_pods: bool,
    /// `None` unless the spec asks for a later major version than the data is bound to.
    pub upgrade: Option<UpgradeRequest>,
    /// Each pod has been given the image that the record's upgrade names for it.
    pub has_recorded_images: bool,
}

#[derive(Clone, Debug)]
pub struct StandbyRequest {
    pub source: Site,
    /// What a Database that takes writes waits for before it stops doing so.
    pub obstacle: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct UpgradeRequest {
    pub image: String,
    /// It is not to pass its point of no return if it can rest before that.
    pub holds: bool,
    pub deadline_seconds: Option<u32>,
    /// Present once it may begin.
    pub rehearsed: Option<Permit>,
}

/// What a rehearsal has shown to work.
#[derive(Clone, Debug)]
pub struct Permit {
    pub from: Release,
    pub to: Release,
    pub seconds: u32,
    pub needs_bytes: u64,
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
    /// A gateway has a transaction that a handover would cut off, and that is still worth waiting for.
    pub awaits_transactions: bool,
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

impl Cluster {
    /// How many of the members are to vote.
    pub fn seats(&self) -> u8 {
        self.replicas.min(self.most_voters)
    }

    /// How many replicas a commit is to wait for.
    pub fn full_acks(&self) -> u8 {
        self.seats() / 2
    }

    /// The same without the members that are still being added.
    pub fn expected_acks(&self, record: &Record) -> u8 {
        if record.standby.is_some() { 0 } else { self.full_acks().min(record.size / 2) }
    }

    /// Whether every member's agent has said that it can do that.
    pub fn all_can(&self, capability: &Capability) -> bool {
        let can = |member: &Member| member.state.as_ref().is_some_and(|state| state.capabilities.contains(capability));
        self.members.values().all(can)
    }

    /// The replicas that a new member may copy: those that serve, on the image that it will run.
    pub fn donors(&self) -> Vec<Ordinal> {
        let Some(record) = self.trusted_record().filter(|record| record.upgrade.is_none()) else { return Vec::new() };
        let stays = |ordinal: &Ordinal| self.members.get(ordinal).is_some_and(|it| !it.outdated && !it.pod_going);
        let replicas = (0..self.replicas).filter(|ordinal| Some(*ordinal) != record.primary_ordinal());
        replicas.filter(|ordinal| stays(ordinal) && self.serves(record, *ordinal)).collect()
    }

    /// The record, unless it is another Database's or older than what a member has stored.
    pub fn trusted_record(&self) -> Option<&Record> {
        self.record.as_ref().filter(|record| {
            let mut on_volumes = self.members.values().filter_map(|member| member.state.as_ref()?.record.as_ref());
            record.uid == self.uid
                && !on_volumes.any(|stored| stored.history == record.history && stored.stamp() > record.stamp())
        })
    }

    /// What the pod's agent says, if it is still talking.
    pub fn answering(&self, ordinal: Ordinal) -> Option<&MemberState> {
        let member = self.members.get(&ordinal)?;
        member.state.as_ref().filter(|_| member.connected && member.silence < self.settings.failover_timeout())
    }

    /// The primary, if it answers and has taken up its role.
    pub fn acting_primary(&self, record: &Record) -> Option<&MemberState> {
        self.answering_voter(record, record.primary?).filter(|state| state.leads(record))
    }

    /// The acting primary of the trusted record, if it admits clients.
    pub fn open_primary(&self) -> Option<&MemberState> {
        self.acting_primary(self.trusted_record()?).filter(|primary| primary.open)
    }

    pub fn is_standby(&self) -> bool {
        self.trusted_record().is_some_and(|record| record.standby.is_some())
    }

    /// Whether the pod's member is a voter, a reader or a standby's, and serves in its role.
    pub fn serves(&self, record: &Record, ordinal: Ordinal) -> bool {
        self.answering(ordinal).is_some_and(|state| {
            if record.standby.is_some() {
                return state.standby.is_some() && state.server == ServerState::Running && state.open && !state.leaving;
            }
            let works = if state.leads(record) {
                state.server == ServerState::Running && !state.is_stalled()
            } else {
                follows(state, record)
            };
            works
                && state.open
                && !state.leaving
                && (record.voters.contains_key(&state.id) || record.is_reader(state.id))
        })
    }

    /// Whether the pod's volume holds data that isn't this Database's.
    pub fn is_foreign(&self, record: &Record, ordinal: Ordinal) -> bool {
        let state = self.members.get(&ordinal).and_then(|member| member.state.as_ref());
        state.is_some_and(|state| state.has_data && !belongs(state, record))
    }

    /// Whether the pod is scaled away, and the others hold every commit on claims that will stay.
    pub fn is_spare(&self, ordinal: Ordinal) -> bool {
        let is_losing_claim = |voting| self.members.get(voting).is_some_and(|member| member.claim_deleted);
        self.trusted_record().is_some_and(|record| {
            ordinal >= self.replicas
                && record.size == self.replicas
                && (self.acting_primary(record).is_some() || record.follows_source())
                && !record.votes_from(ordinal)
                && !record.voters.values().any(is_losing_claim)
                && !self.is_foreign(record, ordinal)
        })
    }

    /// What the servers whose agents answer run with.
    pub fn configurations(&self) -> impl Iterator<Item = &Configuration> {
        self.members.keys().filter_map(|ordinal| self.answering(*ordinal)?.configuration.as_ref())
    }

    /// How many members should serve. Those that are being added don't count until they have.
    pub fn expected_members(&self, record: &Record) -> u8 {
        self.replicas.min(record.size)
    }

    /// Whether it has fewer members, or fewer copies of each commit, than it should.
    pub fn is_degraded(&self) -> bool {
        self.trusted_record().is_some_and(|record| {
            record.acks < self.expected_acks(record)
                || !(0..self.expected_members(record)).all(|ordinal| self.serves(record, ordinal))
        })
    }

    /// During an election the Services and the labels stay with the previous primary. Then it takes one write to move
    /// them, and kube-proxy isn't busy with an earlier change.
    pub fn routed_primary(&self) -> Option<Ordinal> {
        let record = self.trusted_record()?;
        record.voters.get(&record.primary.or(record.previous)?).copied()
    }

    /// Whether the restored server runs, and is still closed to clients.
    pub fn is_restore_staged(&self) -> bool {
        let record = self.trusted_record().filter(|record| record.is_creating() && record.origin == Origin::Restore);
        record.and_then(|record| self.acting_primary(record)).is_some_and(|primary| primary.marker.is_some())
    }

    /// For a hibernation. The primary closes first, so that no commit is left waiting for a replica that has stopped.
    pub fn may_stop_all(&self) -> bool {
        self.settings.hibernating && self.open_primary().is_none()
    }

    pub(super) fn answering_voter(&self, record: &Record, id: MemberId) -> Option<&MemberState> {
        self.answering(*record.voters.get(&id)?).filter(|state| state.id == id && !record.rolled_back.contains(&id))
    }

    /// The voters other than the primary, or the previous one, that answer.
    pub(super) fn answering_replicas<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a MemberState> {
        let others = record.voters.keys().filter(|id| Some(**id) != record.primary.or(record.previous));
        others.filter_map(|id| self.answering_voter(record, *id))
    }

    pub(super) fn answering_readers<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a MemberState> {
        let readers = record.enforce.readers.iter();
        readers.filter_map(|(id, ordinal)| self.answering(*ordinal).filter(|state| state.id == *id))
    }

    /// Whether a member's pod now holds another member, or an old copy of it, so that it will never answer again.
    pub(super) fn is_gone(&self, record: &Record, id: MemberId) -> bool {
        let in_its_pod =
            record.voters.get(&id).or(record.enforce.readers.get(&id)).and_then(|ordinal| self.answering(*ordinal));
        in_its_pod.is_some_and(|state| state.id != id) || record.rolled_back.contains(&id)
    }

    pub(super) fn is_scaled_away(&self, record: &Record, id: MemberId) -> bool {
        record.voters.get(&id).is_some_and(|ordinal| *ordinal >= self.replicas)
    }

    /// Why a voter shouldn't be the primary, if another can be.
    pub(super) fn unfit(&self, record: &Record, state: &MemberState) -> Option<&'static str> {
        if state.leaving {
            Some("its pod was told to stop")
        } else if state.problem.is_some() && !state.open && record.primary != Some(state.id) {
            Some("it keeps failing")
        } else if self.is_scaled_away(record, state.id) {
            Some("it is scaled away")
        } else if self.has_other_version(record, state) {
            Some("it runs the other major version")
        } else if self.would_rebuild_unasked(record, state) {
            Some("its image sorts text differently")
        } else {
            self.members.get(record.voters.get(&state.id)?)?.unfit
        }
    }

    fn has_other_version(&self, record: &Record, state: &MemberState) -> bool {
        record.upgrade.as_ref().filter(|upgrade| !upgrade.stops_all).is_some_and(|upgrade| {
            let has_switched = matches!(upgrade.step, Step::Switching | Step::Switched);
            let wanted = if has_switched { &upgrade.to } else { upgrade.release_in_force() };
            self.engine.series(&state.version) != self.engine.series(&wanted.version)
        })
    }

    /// As the primary it would keep clients out while it rebuilt indexes. Only a change of the image calls for that.
    fn would_rebuild_unasked(&self, record: &Record, state: &MemberState) -> bool {
        state.data.changed_collations.is_some()
            && record.primary != Some(state.id)
            && !self.members.values().any(|member| member.outdated)
    }

    pub(super) fn change(&self, kind: ChangeKind, cause: String, target: Option<MemberId>) -> Change {
        Change { kind, cause, since: self.now, target }
    }

    /// How long the change of primary has been under way.
    pub(super) fn elapsed(&self, record: &Record) -> Duration {
        record.change.as_ref().and_then(|change| (self.now - change.since).to_std().ok()).unwrap_or_default()
    }
}

pub(super) fn belongs(state: &MemberState, record: &Record) -> bool {
    state.record.as_ref().is_some_and(|stored| stored.history == record.history)
}

/// Whether a member is known to follow no primary from before `epoch`. One that does goes on dialling that address,
/// and MySQL would stream from a new member there on top of diverged data.
pub(super) fn has_moved_on(state: &MemberState, epoch: Epoch) -> bool {
    let has_acted = state.role != Role::None || matches!(state.server, ServerState::Stopped | ServerState::Starting);
    state.marker.is_some_and(|marker| marker.epoch >= epoch)
        || (has_acted && state.record.as_ref().is_some_and(|stored| stored.epoch >= epoch))
}

/// Whether a replica streams from the record's primary and has its first marker.
pub(super) fn follows(state: &MemberState, record: &Record) -> bool {
    state.is_streaming() && !state.primary_silent && state.marker.is_some_and(|marker| marker.epoch == record.epoch)
}

/// Whether a member holds the record's marker, and that was committed after it began to follow.
pub(super) fn has_caught_up(state: &MemberState, record: &Record) -> bool {
    state.marker >= Some(record.stamp()) && state.marker > state.joined
}
