//! The agent's decisions. Takes its assignment and what it has seen and done, and gives the next action.
//!
//! It does no I/O and reads no clock, so that the simulator runs the very same decisions.

use std::net::IpAddr;
use std::time::Duration;

use super::freshness::Freshness;
use crate::engine::{Delay, Fence, Observation};
use crate::protocol::{
    Assignment, Beat, Epoch, Gap, GtidSet, Head, MemberId, MemberState, Quorum, Record, Role, Server, Stamp, lost_by,
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A server that has answered nothing for this long is restarted.
const HUNG_AFTER: Duration = Duration::from_secs(120);
/// How long a primary that was told to stop waits for its successor.
const LEAVING_PATIENCE: Duration = Duration::from_secs(20);
/// How long a replica whose log says that it can't go on must be seen not to stream, before that is believed.
const COMPLAINT_PATIENCE: Duration = Duration::from_secs(3);
const GAPS_KEPT: usize = 8;
const SET_ASIDE: &str = "it holds commits that the primary lost when its volume was rolled back, and the primary has \
                         served since; save what you need from this member, then delete its claim and pod";

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Initialise,
    /// Replaces the data by the primary's, and takes a new id. `rewind` is worth trying first.
    Rebuild {
        from: IpAddr,
        rewind: bool,
    },
    Start {
        as_primary: bool,
    },
    Fence,
    Follow {
        epoch: Epoch,
        address: IpAddr,
    },
    Promote(Epoch),
    Enforce(Quorum),
    Mark(Stamp),
    Open {
        writable: bool,
    },
    Close,
    StepDown {
        gently: bool,
    },
    Kill,
}

/// What the agent hears from others.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// The time since the agent started.
    pub now: Duration,
    /// What answers where the primary is supposed to be.
    pub primary: Option<(IpAddr, MemberState)>,
    /// The time since a working primary was last heard from.
    pub primary_silence: Duration,
    pub hears_operator: bool,
    /// The operator says that no member can commit.
    pub lacks_primary: bool,
    /// How many other members are listening to this one.
    pub listeners: u8,
}

/// How far the running server has been taken.
#[derive(Clone, Debug, PartialEq)]
enum Stage {
    /// Read-only, and perhaps receiving.
    Unsettled,
    Fenced(Head),
    Following {
        epoch: Epoch,
        address: IpAddr,
    },
    /// Perhaps writable.
    Promoting(Epoch),
    Leading {
        epoch: Epoch,
        quorum: Option<Quorum>,
    },
}

#[derive(Clone, Debug)]
pub struct Mind {
    pub id: MemberId,
    pub has_data: bool,
    /// Set only once it is on the volume.
    pub assignment: Option<Assignment>,
    /// When the pod was told to stop.
    pub leaving: Option<Duration>,
    /// Kept on the volume, as is the next.
    pub gaps: Vec<Gap>,
    /// Its data and the primary's each hold commits that the other lacks. It takes no part until a person decides.
    pub set_aside: bool,
    waiting_commits_block_replicas: bool,
    server: Server,
    stage: Stage,
    open: bool,
    /// Opening or closing failed, and may have taken effect all the same.
    open_in_doubt: bool,
    seen: Observation,
    last_seen: Duration,
    last_received: Duration,
    running_since: Duration,
    joined: Option<Stamp>,
    broken: bool,
    /// Since when the server's log says that it can't go on.
    complaint: Option<Duration>,
    last_not_streaming: Duration,
    /// The marker that was last seen in the data, also once the server has stopped.
    own_mark: Option<(Epoch, Beat)>,
    has_noted_gap: bool,
    strays: GtidSet,
    freshness: Freshness,
    /// As a primary: the marker that is being committed, and the last one that was.
    marking: Option<Stamp>,
    marked: Option<Stamp>,
    last_commit: Duration,
    /// When the marker was last held up by something that will pass.
    last_excused: Duration,
    keeps_replicas_out: bool,
}

impl Mind {
    pub fn new(
        id: MemberId,
        has_data: bool,
        assignment: Option<Assignment>,
        waiting_commits_block_replicas: bool,
    ) -> Self {
        Self {
            id,
            has_data,
            assignment,
            leaving: None,
            gaps: Vec::new(),
            set_aside: false,
            waiting_commits_block_replicas,
            server: Server::Stopped,
            stage: Stage::Unsettled,
            open: false,
            open_in_doubt: false,
            seen: Observation::default(),
            last_seen: Duration::ZERO,
            last_received: Duration::ZERO,
            running_since: Duration::ZERO,
            joined: None,
            broken: false,
            complaint: None,
            last_not_streaming: Duration::ZERO,
            own_mark: None,
            has_noted_gap: false,
            strays: GtidSet::default(),
            freshness: Freshness::default(),
            marking: None,
            marked: None,
            last_commit: Duration::ZERO,
            last_excused: Duration::ZERO,
            keeps_replicas_out: false,
        }
    }

    pub fn record(&self) -> Option<&Record> {
        self.assignment.as_ref().map(|assignment| &assignment.record)
    }

    pub fn is_hibernating(&self) -> bool {
        self.assignment.as_ref().is_some_and(|assignment| assignment.settings.hibernating)
    }

    /// Whether to store `offered`: never an older one, and never one that is about other data than its own.
    pub fn accepts(&self, offered: &Assignment) -> bool {
        match &self.assignment {
            Some(own) if own.record.archive == offered.record.archive => {
                let is_same_write = offered.record.is_same_write_as(&own.record);
                offered.record.stamp() > own.record.stamp() || (is_same_write && offered != own)
            }
            _ => !self.has_data,
        }
    }

    /// Whether the server may be acknowledging commits, and so must step down before it stops.
    pub fn may_be_writable(&self) -> bool {
        matches!(self.stage, Stage::Promoting(_) | Stage::Leading { .. })
    }

    /// The primary, if it is in sight and has taken up its role.
    fn source<'a>(&self, around: &'a Surroundings) -> Option<&'a (IpAddr, MemberState)> {
        let record = self.record().filter(|record| !record.initialising)?;
        around.primary.as_ref().filter(|(_, state)| state.leads(record))
    }

    /// Shows that the primary has lost commits which this member holds.
    fn lost_by_primary(&self, around: &Surroundings) -> Option<Gap> {
        let ((epoch, beat), (_, primary)) = (self.own_mark?, around.primary.as_ref()?);
        lost_by(primary, self.record()?, epoch, beat)
    }

    /// Whether the data may be followed on from, or given up, for that of `primary`. If our server never showed what
    /// it holds, the primary must have had a commit acknowledged since its agent started.
    fn can_trust(&self, primary: &MemberState, around: &Surroundings) -> bool {
        let is_known = !self.has_data || self.own_mark.is_some() || self.is_rolled_back();
        self.lost_by_primary(around).is_none() && (is_known || primary.gaps.iter().all(|gap| gap.served))
    }

    fn is_rolled_back(&self) -> bool {
        self.record().is_some_and(|record| record.rolled_back.contains(&self.id))
    }

    /// A person who forces its promotion has decided.
    fn is_set_aside(&self) -> bool {
        self.set_aside && !self.record().is_some_and(|record| record.voters.keys().eq([&self.id]))
    }

    /// Takes in what the others say. It is called before each decision.
    pub fn hear(&mut self, around: &Surroundings) {
        let Some(bound) = self.assignment.as_ref().map(|assignment| assignment.settings.max_lag()) else { return };
        let (now, source) = (around.now, self.source(around).map(|(_, state)| state));
        let is_fenced = matches!(self.stage, Stage::Fenced(_));
        self.set_aside |= is_fenced && self.lost_by_primary(around).is_some_and(|gap| gap.served);

        let newest = source.and_then(|primary| Some((primary.marker?.epoch, primary.beat.unwrap_or_default())));
        match newest.filter(|_| source.is_some_and(|primary| !primary.is_stalled())) {
            Some(mark) => self.freshness.primary_has(mark, now, bound),
            None if around.hears_operator && (around.lacks_primary || source.is_some()) => {
                self.freshness.nothing_commits(now, bound);
            }
            None => {}
        }
        self.own_mark.into_iter().for_each(|mark| self.freshness.replica_has(mark));

        // Clients can get text into a log, so a complaint counts only while the replica is let in and doesn't stream.
        if !self.seen.streaming {
            self.last_not_streaming = now;
        }
        let streams = now.saturating_sub(self.last_not_streaming) >= HEARTBEAT;
        let is_trying = source.is_some_and(|primary| primary.server == Server::Running) && !is_fenced;
        self.complaint.take_if(|_| streams || !is_trying);
        self.broken |= self.complaint.take_if(|since| now.saturating_sub(*since) >= COMPLAINT_PATIENCE).is_some();
    }

    /// Whether a replica should end the queries that hold up its replay: before it has to end all sessions, and as
    /// soon as they hold up a switchover, for which a pod that is stopping can't wait long.
    pub fn should_end_readers(&self, now: Duration) -> bool {
        let Some(Assignment { record, settings }) = &self.assignment else { return false };
        let patience = if record.trial.is_some() { HEARTBEAT / 2 } else { settings.max_lag() * 2 / 3 };
        matches!(self.stage, Stage::Following { .. }) && self.freshness.age(now) > patience
    }

    /// Whether a primary's marker is so late that it is worth asking the server why.
    pub fn is_delayed(&self, now: Duration) -> bool {
        matches!(self.stage, Stage::Leading { .. }) && now.saturating_sub(self.last_commit) >= HEARTBEAT * 2
    }

    pub fn next(&self, around: &Surroundings) -> Option<Action> {
        let assignment = self.assignment.as_ref()?;
        let record = &assignment.record;
        let leads = record.primary == Some(self.id) && !record.handing_over();
        let source = self.source(around).filter(|(_, primary)| self.can_trust(primary, around) && !self.is_set_aside());
        let rebuild = |rewind| source.map(|(address, _)| Action::Rebuild { from: *address, rewind });

        if !self.has_data {
            return if leads && record.initialising { Some(Action::Initialise) } else { rebuild(false) };
        }
        if let Stage::Promoting(epoch) | Stage::Leading { epoch, .. } = self.stage
            && !(leads && epoch == record.epoch)
        {
            return Some(Action::StepDown { gently: record.handing_over() && epoch == record.epoch });
        }
        // What a rolled-back primary wrote since can't be told from the history by its position, so it isn't rewound.
        if let Some(rebuild) = rebuild(false).filter(|_| self.broken || self.is_rolled_back()) {
            return Some(rebuild);
        }
        let (age, max_lag) = (self.freshness.age(around.now), assignment.settings.max_lag());
        let is_too_old = !leads && age > max_lag && (self.open || self.open_in_doubt);
        match (self.server, &self.stage) {
            (Server::Stopped, _) => Some(Action::Start { as_primary: leads }),
            (Server::Unresponsive, _) => {
                let is_awaited = record.primary.is_none() && !matches!(self.stage, Stage::Fenced(_));
                let patience = if is_awaited { assignment.settings.stall_timeout() } else { HUNG_AFTER };
                (around.now.saturating_sub(self.last_seen) >= patience).then_some(Action::Kill)
            }
            (Server::Starting | Server::Building, _) => None,
            (_, Stage::Leading { .. }) if !self.has_noted_gap => None,
            (_, Stage::Leading { quorum, .. }) => self.lead(assignment, quorum.as_ref(), around),
            (_, Stage::Promoting(_) | Stage::Fenced(_)) if leads => Some(Action::Promote(record.epoch)),
            (_, Stage::Unsettled | Stage::Fenced(_) | Stage::Following { .. }) if is_too_old => Some(Action::Close),
            (_, Stage::Unsettled | Stage::Promoting(_)) => Some(Action::Fence),
            // Data that isn't a beginning of the primary's would follow it without any error on MySQL.
            (_, Stage::Fenced(head)) if !record.continues(*head) => rebuild(true),
            (_, Stage::Fenced(_)) => source
                .filter(
                    |(_, state)| matches!(&state.role, Role::Primary { followers, .. } if followers.contains(&self.id)),
                )
                .map(|(address, _)| Action::Follow { epoch: record.epoch, address: *address }),
            (_, Stage::Following { epoch, address }) => {
                let moved = source.is_some_and(|(now_at, _)| now_at != address);
                let replaced = around
                    .primary
                    .as_ref()
                    .is_some_and(|(at, state)| at == address && Some(state.id) != record.primary);
                let has_rejoined =
                    self.seen.streaming && self.seen.marker.is_some_and(|marker| marker.epoch == record.epoch);
                // By the time it gets through again, another member with another history may be at that address.
                let lost_touch = !self.seen.streaming
                    && around.primary.is_none()
                    && around.primary_silence >= assignment.settings.failover_timeout();
                let has_more = self.lost_by_primary(around).is_some();
                if *epoch != record.epoch || moved || replaced || lost_touch || has_more || self.seen.gave_up {
                    Some(Action::Fence)
                } else {
                    (has_rejoined && age <= max_lag / 2 && !self.open).then_some(Action::Open { writable: false })
                }
            }
        }
    }

    fn lead(&self, assignment: &Assignment, enforced: Option<&Quorum>, around: &Surroundings) -> Option<Action> {
        let (record, settings) = (&assignment.record, &assignment.settings);
        if enforced != Some(&record.enforce) {
            return Some(Action::Enforce(record.enforce.clone()));
        }
        let (quiet, acks) = (around.now.saturating_sub(self.last_commit), record.enforce.acks);
        // Its clients can't commit, and what they read may be stale. Let them look for the new primary.
        let isolated =
            !around.hears_operator && around.listeners < acks && quiet >= settings.failover_timeout() + HEARTBEAT;
        // Recovery shows commits that no replica has, so clients wait until a marker after them is acknowledged.
        let may_open = self.marked.is_some() && !record.initialising && !isolated && !settings.hibernating;
        if self.open != may_open || self.open_in_doubt {
            return Some(if may_open { Action::Open { writable: true } } else { Action::Close });
        }
        if settings.hibernating {
            return None;
        }
        if self.waiting_commits_block_replicas && self.seen.acknowledgers < acks {
            // No marker is begun that could only wait. If commits already keep willing replicas out, a restart
            // ends them.
            let may_have_waiters = self.marked.is_some() || self.marking.is_some();
            let keeps_out = around.listeners > self.seen.acknowledgers && quiet >= settings.stall_timeout();
            return (may_have_waiters && keeps_out && self.keeps_replicas_out).then_some(Action::Kill);
        }
        let is_due = self.marked != Some(record.stamp()) || quiet >= HEARTBEAT;
        (self.marking.is_none() && is_due).then_some(Action::Mark(record.stamp()))
    }

    /// Whether an agent that was told to stop should now do so.
    pub fn may_exit(&self, around: &Surroundings) -> bool {
        let Some(since) = self.leaving else { return false };
        let is_needed = self.record().is_some_and(|record| {
            let hands_over = record.primary == Some(self.id) && (around.listeners > 0 || record.handing_over());
            hands_over || record.previous == Some(self.id)
        });
        !is_needed
            || self.is_hibernating()
            || !around.hears_operator
            || around.now.saturating_sub(since) >= LEAVING_PATIENCE
    }

    /// Whether anything is in motion, so that it pays to look again soon.
    pub fn is_busy(&self) -> bool {
        let in_role = matches!(self.stage, Stage::Following { .. } | Stage::Leading { .. });
        let marker = if self.may_be_writable() { self.marked } else { self.seen.marker };
        self.has_data && !(in_role && self.open && marker >= self.record().map(Record::stamp))
    }

    /// Called before an action, so that a failure in the middle of it leaves nothing promised.
    pub fn begin(&mut self, action: &Action) {
        match action {
            Action::Initialise | Action::Rebuild { .. } => {
                self.stopped();
                self.server = Server::Building;
            }
            Action::Fence | Action::Follow { .. } => self.stage = Stage::Unsettled,
            Action::Promote(epoch) => (self.stage, self.open) = (Stage::Promoting(*epoch), false),
            Action::Enforce(_) => self.set_quorum(None),
            Action::Mark(stamp) => self.marking = Some(*stamp),
            Action::Open { .. } | Action::Close => (self.open, self.open_in_doubt) = (false, true),
            Action::Start { .. } | Action::StepDown { .. } | Action::Kill => {}
        }
    }

    /// Called after an action has succeeded.
    pub fn finish(&mut self, action: &Action, now: Duration) {
        match action {
            Action::Initialise | Action::Rebuild { .. } => {
                (self.has_data, self.broken, self.complaint, self.set_aside) = (true, false, None, false);
                (self.own_mark, self.gaps, self.freshness) = (None, Vec::new(), Freshness::default());
            }
            Action::Start { as_primary } => {
                (self.server, self.broken) = (Server::Starting, false);
                let epoch = self.record().map(|record| record.epoch).filter(|_| *as_primary);
                self.stage = epoch.map_or(Stage::Unsettled, Stage::Promoting);
            }
            Action::Follow { epoch, address } => {
                self.stage = Stage::Following { epoch: *epoch, address: *address };
                (self.seen.streaming, self.seen.gave_up) = (false, false);
                self.joined = self.record().map(Record::stamp);
            }
            Action::Promote(epoch) => {
                self.stage = Stage::Leading { epoch: *epoch, quorum: None };
                (self.marking, self.marked, self.last_commit, self.set_aside) = (None, None, now, false);
            }
            Action::Enforce(quorum) => {
                self.set_quorum(Some(quorum.clone()));
                // No marker could be begun while this ran.
                self.last_commit = now.saturating_sub(HEARTBEAT).max(self.last_commit);
            }
            Action::Open { .. } => (self.open, self.open_in_doubt) = (true, false),
            Action::Close => self.open_in_doubt = false,
            Action::StepDown { .. } => (self.stage, self.open, self.marking) = (Stage::Unsettled, false, None),
            Action::Fence | Action::Mark(_) | Action::Kill => {}
        }
    }

    fn set_quorum(&mut self, enforced: Option<Quorum>) {
        if let Stage::Leading { quorum, .. } = &mut self.stage {
            *quorum = enforced;
        }
    }

    /// The fence holds. `seen` was observed after it.
    pub fn fenced(&mut self, Fence { position, strays }: Fence, seen: Observation, now: Duration) {
        self.stage = Stage::Fenced(Head { epoch: seen.marker.unwrap_or_default().epoch, position });
        self.strays = strays;
        self.observed(Some(seen), now);
    }

    /// The marker that was begun has been acknowledged, or has failed.
    pub fn mark_ended(&mut self, acknowledged: bool, now: Duration) {
        if let Some(stamp) = self.marking.take().filter(|_| acknowledged) {
            (self.marked, self.last_commit) = (Some(stamp), now);
            self.gaps.iter_mut().for_each(|gap| gap.served = true);
        }
    }

    /// The server has said why its marker is late.
    pub fn delayed(&mut self, delay: Delay, now: Duration) {
        self.keeps_replicas_out = delay.keeps_replicas_out;
        if delay.will_pass {
            self.last_excused = now;
        }
    }

    /// `None` if the server didn't answer.
    pub fn observed(&mut self, seen: Option<Observation>, now: Duration) {
        let timeout = self.assignment.as_ref().map(|assignment| assignment.settings.failover_timeout());
        match seen {
            Some(seen) => {
                self.broken |= seen.broken;
                if seen.received != self.seen.received || seen.has_backlog {
                    self.last_received = now;
                }
                self.own_mark = seen.marker.map(|marker| (marker.epoch, seen.beat));
                self.note_gap(&seen);
                if self.server == Server::Starting {
                    self.running_since = now;
                }
                (self.server, self.seen, self.last_seen) = (Server::Running, seen, now);
            }
            None if self.server == Server::Running && Some(now.saturating_sub(self.last_seen)) >= timeout => {
                self.server = Server::Unresponsive;
            }
            None => {}
        }
    }

    fn note_gap(&mut self, seen: &Observation) {
        // If the clock is set back, new markers would fall into old gaps.
        self.gaps.retain(|gap| gap.before <= seen.clock);
        // What a replica may have lacked, it gets from its primary.
        if matches!(self.stage, Stage::Following { .. }) {
            self.gaps.retain(|gap| gap.before > seen.beat);
        }
        // Only in these stages has the server applied all that is on its disk.
        if self.has_noted_gap || !matches!(self.stage, Stage::Fenced(_) | Stage::Leading { .. }) {
            return;
        }
        self.has_noted_gap = true;
        self.gaps.push(Gap { after: seen.beat, before: seen.clock, served: false });
        if self.gaps.len() > GAPS_KEPT {
            // The oldest that is unserved stays, however often a rolled-back primary restarts.
            self.gaps.remove(self.gaps.iter().position(|gap| gap.served).unwrap_or(GAPS_KEPT / 2));
        }
    }

    /// The server can't go on from its own data.
    pub fn broke(&mut self) {
        self.broken = true;
    }

    /// The server's log says so.
    pub fn complained(&mut self, now: Duration) {
        self.complaint.get_or_insert(now);
    }

    pub fn has_complained(&self) -> bool {
        self.complaint.is_some()
    }

    /// The server is gone, or the build has ended.
    pub fn stopped(&mut self) {
        (self.server, self.stage, self.open) = (Server::Stopped, Stage::Unsettled, false);
        (self.seen, self.marking, self.marked) = (Observation::default(), None, None);
        self.keeps_replicas_out = false;
    }

    pub fn state(&self, around: &Surroundings) -> MemberState {
        let settings = self.assignment.as_ref().map(|assignment| &assignment.settings);
        let in_epoch = |epoch: &Epoch| self.record().is_some_and(|record| record.epoch == *epoch);
        let quiet = around.now.saturating_sub(self.last_commit.max(self.last_excused));
        let role = match &self.stage {
            _ if self.is_set_aside() => Role::None,
            Stage::Fenced(head) => Role::Fenced { head: *head },
            Stage::Following { epoch, .. } if in_epoch(epoch) => Role::Replica { streaming: self.seen.streaming },
            Stage::Leading { epoch, quorum } if in_epoch(epoch) && self.has_noted_gap => Role::Primary {
                followers: quorum.as_ref().map(|quorum| quorum.members.clone()).unwrap_or_default(),
                stalled: settings.is_some_and(|settings| quiet >= settings.stall_timeout()),
            },
            _ => Role::None,
        };
        let follows = self.record().is_some_and(|record| record.primary.is_some_and(|primary| primary != self.id));
        // A server that has just started has had no chance to reach the primary.
        let uptime = (self.server == Server::Running).then(|| around.now.saturating_sub(self.running_since));
        // A primary is working if its commits wait while it sends one large transaction, or while we apply others.
        let is_stalled = around.primary.as_ref().is_some_and(|(_, primary)| primary.is_stalled());
        let lull = is_stalled.then(|| around.now.saturating_sub(self.last_received));
        let silence = [uptime, lull].into_iter().flatten().fold(around.primary_silence, Duration::min);
        let is_fenced = matches!(role, Role::Fenced { .. });
        let is_old = |age: Duration| age != Duration::MAX && settings.is_some_and(|own| age > own.max_lag() / 2);
        MemberState {
            id: self.id,
            has_data: self.has_data,
            record: self.record().cloned(),
            server: self.server,
            role,
            marker: if self.may_be_writable() { self.marked } else { self.seen.marker },
            open: self.open,
            leaving: self.leaving.is_some(),
            version: String::new(),
            problem: self.is_set_aside().then(|| SET_ASIDE.into()),
            primary_silent: follows && settings.is_some_and(|settings| silence >= settings.failover_timeout()),
            archive: None,
            restore: None,
            joined: self.joined.filter(|_| matches!(self.stage, Stage::Following { .. })),
            configuration: None,
            disk: None,
            strays: if is_fenced { self.strays.clone() } else { GtidSet::default() },
            beat: self.own_mark.map(|(_, beat)| beat).filter(|_| is_fenced || self.may_be_writable()),
            gaps: self.gaps.clone(),
            stale: follows && !self.open && is_old(self.freshness.age(around.now)),
        }
    }
}
