//! The agent's decisions. Takes its assignment and what it has seen and done, and gives the next action.
//!
//! It does no I/O and reads no clock, so that the simulator runs the very same decisions.

use std::net::IpAddr;
use std::time::Duration;

use crate::engine::Observation;
use crate::protocol::{Assignment, Epoch, Head, MemberId, MemberState, Position, Quorum, Record, Role, Server, Stamp};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A server that has answered nothing for this long is restarted.
const HUNG_AFTER: Duration = Duration::from_secs(120);
/// How long a primary that was told to stop waits for its successor.
const LEAVING_PATIENCE: Duration = Duration::from_secs(20);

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
    /// As a primary: the marker that is being committed, and the last one that was.
    marking: Option<Stamp>,
    marked: Option<Stamp>,
    last_commit: Duration,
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
            marking: None,
            marked: None,
            last_commit: Duration::ZERO,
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
                let same_record = offered.record == own.record;
                offered.record.stamp() > own.record.stamp() || (same_record && offered.settings != own.settings)
            }
            _ => !self.has_data,
        }
    }

    /// Whether the server may be acknowledging commits, and so must step down before it stops.
    pub fn may_be_writable(&self) -> bool {
        matches!(self.stage, Stage::Promoting(_) | Stage::Leading { .. })
    }

    pub fn next(&self, around: &Surroundings) -> Option<Action> {
        let assignment = self.assignment.as_ref()?;
        let record = &assignment.record;
        let leads = record.primary == Some(self.id) && !record.handing_over();
        let source = around.primary.as_ref().filter(|(_, state)| state.leads(record) && !record.initialising);
        let rebuild = |rewind| source.map(|(address, _)| Action::Rebuild { from: *address, rewind });

        if !self.has_data {
            return if leads && record.initialising { Some(Action::Initialise) } else { rebuild(false) };
        }
        if let Stage::Promoting(epoch) | Stage::Leading { epoch, .. } = self.stage
            && !(leads && epoch == record.epoch)
        {
            return Some(Action::StepDown { gently: record.handing_over() && epoch == record.epoch });
        }
        if let Some(rebuild) = rebuild(false).filter(|_| self.broken) {
            return Some(rebuild);
        }
        match (self.server, &self.stage) {
            (Server::Stopped, _) => Some(Action::Start { as_primary: leads }),
            (Server::Unresponsive, _) => {
                let is_awaited = record.primary.is_none() && !matches!(self.stage, Stage::Fenced(_));
                let patience = if is_awaited { assignment.settings.stall_timeout() } else { HUNG_AFTER };
                (around.now.saturating_sub(self.last_seen) >= patience).then_some(Action::Kill)
            }
            (Server::Starting | Server::Building, _) => None,
            (_, Stage::Leading { quorum, .. }) => self.lead(assignment, quorum.as_ref(), around),
            (_, Stage::Promoting(_) | Stage::Fenced(_)) if leads => Some(Action::Promote(record.epoch)),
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
                if *epoch != record.epoch || moved || replaced || lost_touch || self.seen.gave_up {
                    Some(Action::Fence)
                } else {
                    (has_rejoined && !self.open).then_some(Action::Open { writable: false })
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
            return (may_have_waiters && keeps_out).then_some(Action::Kill);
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
            Action::Initialise | Action::Rebuild { .. } => (self.has_data, self.broken) = (true, false),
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
                (self.marking, self.marked, self.last_commit) = (None, None, now);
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
    pub fn fenced(&mut self, position: Position, seen: Observation, now: Duration) {
        self.stage = Stage::Fenced(Head { epoch: seen.marker.unwrap_or_default().epoch, position });
        self.observed(Some(seen), now);
    }

    /// The marker that was begun has been acknowledged, or has failed.
    pub fn mark_ended(&mut self, acknowledged: bool, now: Duration) {
        if let Some(stamp) = self.marking.take().filter(|_| acknowledged) {
            (self.marked, self.last_commit) = (Some(stamp), now);
        }
    }

    /// `None` if the server didn't answer.
    pub fn observed(&mut self, seen: Option<Observation>, now: Duration) {
        let timeout = self.assignment.as_ref().map(|assignment| assignment.settings.failover_timeout());
        match seen {
            Some(seen) => {
                self.broken |= seen.broken;
                if seen.received != self.seen.received {
                    self.last_received = now;
                }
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

    /// The server has said that it can't go on from its own data.
    pub fn broke(&mut self) {
        self.broken = true;
    }

    /// The server is gone, or the build has ended.
    pub fn stopped(&mut self) {
        (self.server, self.stage, self.open) = (Server::Stopped, Stage::Unsettled, false);
        (self.seen, self.marking, self.marked) = (Observation::default(), None, None);
    }

    pub fn state(&self, around: &Surroundings) -> MemberState {
        let settings = self.assignment.as_ref().map(|assignment| &assignment.settings);
        let in_epoch = |epoch: &Epoch| self.record().is_some_and(|record| record.epoch == *epoch);
        let quiet = around.now.saturating_sub(self.last_commit);
        let role = match &self.stage {
            Stage::Fenced(head) => Role::Fenced { head: *head },
            Stage::Following { epoch, .. } if in_epoch(epoch) => Role::Replica { streaming: self.seen.streaming },
            Stage::Leading { epoch, quorum } if in_epoch(epoch) => Role::Primary {
                followers: quorum.as_ref().map(|quorum| quorum.members.clone()).unwrap_or_default(),
                stalled: settings.is_some_and(|settings| quiet >= settings.stall_timeout()),
            },
            _ => Role::None,
        };
        let follows = self.record().is_some_and(|record| record.primary.is_some_and(|primary| primary != self.id));
        // A server that has just started has had no chance to reach the primary.
        let uptime = (self.server == Server::Running).then(|| around.now.saturating_sub(self.running_since));
        // A primary whose commits wait while it sends one large transaction is working.
        let is_stalled = around.primary.as_ref().is_some_and(|(_, primary)| primary.is_stalled());
        let lull = is_stalled.then(|| around.now.saturating_sub(self.last_received));
        let silence = [uptime, lull].into_iter().flatten().fold(around.primary_silence, Duration::min);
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
            problem: None,
            primary_silent: follows && settings.is_some_and(|settings| silence >= settings.failover_timeout()),
            archive: None,
            restore: None,
            joined: self.joined.filter(|_| matches!(self.stage, Stage::Following { .. })),
            configuration: None,
            disk: None,
        }
    }
}
