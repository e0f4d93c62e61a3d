//! The machine's choices. None of them changes it.

use std::net::IpAddr;
use std::ops::ControlFlow::Break;
use std::time::Duration;

use super::member::{FollowUp, HUNG_AFTER, MARK_EVERY, Stage};
use super::{Action, MemberMachine, SideTask, Surroundings};
use crate::protocol::{
    Assignment, Capability, Epoch, Head, MemberId, MemberState, Ordinal, Origin, Quorum, Record, Role, ServerState,
    Settings, Step,
};

/// How long a primary that was told to stop waits for its successor.
const LEAVING_PATIENCE: Duration = Duration::from_secs(20);
/// How long before the failover timeout a replica begins a fence that may have to wait for its receiver.
const FENCE_HEAD_START: Duration = Duration::from_millis(1500);

impl MemberMachine {
    /// The assignment to put on the volume: never an older one, one that is about other data than this member's, or
    /// one that this agent would misread.
    pub fn to_store<'a>(&self, around: &'a Surroundings) -> Option<&'a Assignment> {
        let offered = around.offered.as_deref()?;
        let is_wanted = match &self.volume.assignment {
            Some(stored) if stored.record.history == offered.record.history => {
                offered.record.stamp() > stored.record.stamp()
                    || (offered.record.is_same_write_as(&stored.record) && offered != stored)
            }
            _ => !self.volume.has_data,
        };
        (is_wanted && offered.record.requires.is_subset(&Capability::all())).then_some(offered)
    }

    /// The member whose agent this one should listen to, with its epoch and its pod.
    pub fn primary_to_watch(&self) -> Option<(Epoch, MemberId, Ordinal)> {
        let record = self.record()?;
        Some((record.epoch, record.primary.filter(|primary| *primary != self.volume.id)?, record.primary_ordinal()?))
    }

    pub fn next(&self, around: &Surroundings) -> Option<Action> {
        self.choose(around).filter(|action| !(action.replaces_data() && self.awaits_image_to_copy(around)))
    }

    fn choose(&self, around: &Surroundings) -> Option<Action> {
        match self.follow_up {
            Some(FollowUp::Disown) => return Some(Action::Disown),
            Some(FollowUp::Kill) => return Some(Action::Kill),
            _ if around.now < self.retries.pause_until => return None,
            _ => {}
        }
        let assignment = self.volume.assignment.as_ref()?;
        let record = &assignment.record;
        let leads = record.primary == Some(self.volume.id) && !record.handing_over();
        let source = self.trusted_source(around).map(|(address, _)| address);
        let clone = source.map(|from| Action::Clone { from, donor: self.donor(around) });

        if let Break(action) = self.settle_conversion(record) {
            return action;
        }
        if record.standby.is_some() {
            return self.stand_by(record, around);
        }
        if !self.volume.has_data {
            return match record.origin {
                _ if !(leads && record.is_creating()) => clone,
                Origin::Empty => Some(Action::Initialise),
                Origin::Restore => Some(Action::Restore),
            };
        }
        if let Stage::Promoting(epoch) | Stage::Leading { epoch, .. } = self.stage
            && !(leads && epoch == record.epoch)
        {
            return Some(Action::StepDown { gently: record.handing_over() && epoch == record.epoch });
        }
        if let Break(action) = self.take_part_in_upgrade(record, around) {
            return action;
        }
        match (self.follow_up, source) {
            (Some(FollowUp::Discard), Some(_)) => return Some(Action::Discard),
            (Some(FollowUp::Restart), _) if !self.may_be_writable() => return Some(Action::Stop),
            // What a rolled-back primary wrote since can't be told from the history by its position, so it isn't rewound.
            (_, Some(_)) if self.cannot_go_on(record) => return clone,
            _ => {}
        }
        match self.server {
            ServerState::Stopped => Some(Action::Start { as_primary: leads }),
            ServerState::Starting | ServerState::Building => None,
            ServerState::Unresponsive => self.is_hung(assignment, around.now).then_some(Action::Kill),
            ServerState::Running => {
                self.take_up_role(assignment, leads, around).or_else(|| self.begin_side_task(record))
            }
        }
    }

    /// Members that are added together take different ones. After any failure the primary is copied.
    fn donor(&self, around: &Surroundings) -> Option<Ordinal> {
        let others: Vec<_> = around.donors.iter().filter(|donor| **donor != self.volume.ordinal).collect();
        let turn = usize::from(self.volume.ordinal).checked_rem(others.len())?;
        (self.retries.failures == 0).then(|| *others[turn])
    }

    /// Whether only a copy of the primary lets it serve again, whatever its head is.
    pub(super) fn cannot_go_on(&self, record: &Record) -> bool {
        self.replica.broken || self.is_rolled_back() || self.is_leftover(record)
    }

    fn begin_side_task(&self, record: &Record) -> Option<Action> {
        let for_collations = match self.stage {
            _ if self.changed_collations.is_none() => None,
            Stage::Leading { .. } => self.primary.marked.map(|_| SideTask::RebuildIndexes),
            Stage::Following { .. } if !self.could_rebuild => Some(SideTask::CheckRebuild),
            _ => None,
        };
        let task = for_collations.or_else(|| self.task_for_upgrade(record));
        task.filter(|_| self.side_task.is_none()).map(Action::Begin)
    }

    /// Whether a replica's indexes may be in another order than when it last tried to open, or are about to be.
    fn may_sort_anew(&self, around: &Surroundings) -> bool {
        self.seen.index_rebuilds != self.rebuilds_at_opening || self.primary_rebuilds_indexes(around)
    }

    fn primary_rebuilds_indexes(&self, around: &Surroundings) -> bool {
        self.source(around).is_some_and(|(_, primary)| primary.data.changed_collations.is_some())
    }

    fn is_hung(&self, Assignment { record, settings }: &Assignment, now: Duration) -> bool {
        let holds_up_election = record.primary.is_none() && !matches!(self.stage, Stage::Fenced(_));
        now.saturating_sub(self.last_seen) >= if holds_up_election { settings.stall_timeout() } else { HUNG_AFTER }
    }

    fn take_up_role(&self, assignment: &Assignment, leads: bool, around: &Surroundings) -> Option<Action> {
        let is_too_old = self.replica.freshness.age(around.now) > assignment.settings.max_lag();
        let serves_wrong_rows =
            !leads && (is_too_old || self.may_sort_anew(around)) && (self.open || self.open_in_doubt);
        match &self.stage {
            // Until the gap is noted, nobody could tell whether this volume is an older copy of itself.
            Stage::Leading { .. } if !self.has_noted_gap => None,
            Stage::Leading { quorum, .. } => self.lead(assignment, quorum.as_ref(), around),
            // It is still closed, so this only makes the promotion longer. A later restart would be a second outage.
            Stage::Promoting(_) if self.follow_up == Some(FollowUp::RestartAsPrimary) => Some(Action::RestartAsPrimary),
            Stage::Promoting(_) | Stage::Fenced(_) if leads => Some(Action::Promote(assignment.record.epoch)),
            Stage::Unsettled | Stage::Fenced(_) | Stage::Following { .. } if serves_wrong_rows => Some(Action::Close),
            Stage::Unsettled | Stage::Replaying | Stage::Promoting(_) => Some(Action::Fence),
            Stage::Fenced(head) => self.rejoin(&assignment.record, *head, around),
            // Only the primary decides who acknowledges, and it knows a reader by another account.
            Stage::Following { as_reader, .. } if *as_reader != self.is_reader() => Some(Action::Fence),
            Stage::Following { epoch, address, .. } => self.follow(assignment, *epoch, *address, around),
        }
    }

    fn rejoin(&self, record: &Record, head: Head, around: &Surroundings) -> Option<Action> {
        let (address, primary) = self.trusted_source(around)?;
        // Data that isn't a beginning of the primary's would follow it without any error on MySQL.
        if !record.continues(head) {
            let can_rewind = self.engine.profile().can_rewind;
            let clone = Action::Clone { from: address, donor: self.donor(around) };
            return Some(if can_rewind { Action::Rewind { from: address } } else { clone });
        }
        let is_let_in = matches!(&primary.role, Role::Primary { followers, .. } if followers.contains(&self.volume.id));
        let agrees = primary.record.as_ref().is_some_and(|its| its.is_reader(self.volume.id) == self.is_reader());
        (is_let_in && agrees).then_some(Action::Follow { epoch: record.epoch, address, as_reader: self.is_reader() })
    }

    fn follow(&self, assignment: &Assignment, epoch: Epoch, address: IpAddr, around: &Surroundings) -> Option<Action> {
        let Assignment { record, settings } = assignment;
        let has_moved = self.trusted_source(around).is_some_and(|(now_at, _)| now_at != address);
        let is_replaced =
            around.primary.as_ref().is_some_and(|(at, state)| *at == address && Some(state.id) != record.primary);
        // By the time it gets through again, another member with another history may be at that address.
        let lost_touch =
            !self.seen.streaming && around.primary.is_none() && around.primary_silence >= self.dialling_time(settings);
        let has_more = self.lost_by_primary(around).is_some();
        if epoch != record.epoch || has_moved || is_replaced || lost_touch || has_more || self.seen.gave_up {
            return Some(Action::Fence);
        }
        let has_rejoined = self.seen.streaming && self.seen.marker.is_some_and(|marker| marker.epoch == record.epoch);
        // It opens at half the lag at which it closes, so that it doesn't flap.
        let is_fresh = self.replica.freshness.age(around.now) <= settings.max_lag() / 2;
        let sorts_alike = self.changed_collations.is_none() && !self.primary_rebuilds_indexes(around);
        (has_rejoined && is_fresh && sorts_alike && (!self.open || self.may_let_in(around)))
            .then(|| self.opening(false, around))
    }

    /// During an import the source takes the writes. A member does all else as if it were open.
    fn opening(&self, writable: bool, around: &Surroundings) -> Action {
        let is_importing = self.record().is_some_and(|record| record.importing) && !around.has_cut_over;
        if is_importing { Action::StandReady } else { Action::Open { writable } }
    }

    fn may_let_in(&self, around: &Surroundings) -> bool {
        self.open && self.only_stands_ready && self.opening(false, around) != Action::StandReady
    }

    /// How long a replica goes on dialling a silent primary. A fence that may be slow begins early, so that the election
    /// needn't wait for it. With a backlog it doesn't: a primary that came back would wait until all that was applied.
    fn dialling_time(&self, settings: &Settings) -> Duration {
        let fences_early = self.engine.profile().dialling_blocks_fence && !self.seen.has_backlog;
        let head_start = if fences_early { FENCE_HEAD_START } else { Duration::ZERO };
        settings.failover_timeout().saturating_sub(head_start).max(settings.failover_timeout() / 2)
    }

    fn lead(&self, assignment: &Assignment, enforced: Option<&Quorum>, around: &Surroundings) -> Option<Action> {
        let (Assignment { record, settings }, primary) = (assignment, &self.primary);
        if enforced != Some(&record.enforce) {
            return Some(Action::Enforce(record.enforce.clone()));
        }
        let (quiet, acks) = (around.now.saturating_sub(primary.last_commit), record.enforce.acks);
        // Its clients can't commit, and what they read may be stale. Let them look for the new primary.
        let is_isolated =
            !around.hears_operator && around.listeners < acks && quiet >= settings.failover_timeout() + MARK_EVERY;
        // Recovery shows commits that no replica has, so clients wait until a marker after them is acknowledged.
        let may_open = primary.marked.is_some()
            && !record.is_creating()
            && !is_isolated
            && !settings.hibernating
            && self.changed_collations.is_none();
        if self.open != may_open || self.open_in_doubt {
            return Some(if may_open { self.opening(true, around) } else { Action::Close });
        }
        if self.may_let_in(around) {
            return Some(Action::Open { writable: true });
        }
        if settings.hibernating {
            return None;
        }
        if self.engine.profile().waiting_commits_block_replicas && self.seen.acknowledgers < acks {
            // No marker is begun that could only wait. If commits already keep willing replicas out, a restart
            // ends them.
            let may_have_waiters = primary.marked.is_some() || primary.marking.is_some();
            let keeps_out = around.listeners > self.seen.acknowledgers && quiet >= settings.stall_timeout();
            return (may_have_waiters && keeps_out && primary.keeps_replicas_out).then_some(Action::Kill);
        }
        if self.waits_in_vain(settings, around.now) {
            return Some(Action::Kill);
        }
        let is_due = primary.marked != Some(record.stamp()) || quiet >= MARK_EVERY;
        (primary.marking.is_none() && is_due).then_some(Action::Mark(record.stamp()))
    }

    /// MySQL never acknowledges the commits that a member received as a reader, and later ones may be stuck behind them.
    fn waits_in_vain(&self, settings: &Settings, now: Duration) -> bool {
        let since = self.primary.seated_reader.map(|seated| seated.max(self.primary.last_excused));
        self.engine.profile().waiting_commits_block_replicas
            && self.primary.marking.is_some()
            && since.is_some_and(|since| now.saturating_sub(since) >= settings.stall_timeout())
    }

    /// The primary, if this member's data may be followed on from, or given up, for the primary's. If our server never
    /// showed what it holds, the primary must have had a commit acknowledged since its agent started.
    pub(super) fn trusted_source<'a>(&self, around: &'a Surroundings) -> Option<(IpAddr, &'a MemberState)> {
        let is_known = !self.volume.has_data || self.last_mark.is_some() || self.is_rolled_back();
        self.source(around).filter(|(_, primary)| {
            self.lost_by_primary(around).is_none()
                && (is_known || self.was_converted_into(primary) || primary.gaps.iter().all(|gap| gap.served))
                && !self.is_set_aside()
        })
    }

    fn is_rolled_back(&self) -> bool {
        self.record().is_some_and(|record| record.rolled_back.contains(&self.volume.id))
    }

    /// Why an action that is under way should be given up. Only those that build data can be: they may take hours, and
    /// what they leave half done is thrown away.
    pub fn reason_to_cancel(&self, action: &Action, around: &Surroundings) -> Option<&'static str> {
        let offered_epoch = around.offered.as_ref().map(|offered| offered.record.epoch);
        let offered_step =
            around.offered.as_ref().map(|offered| offered.record.upgrade.as_ref().map(|upgrade| upgrade.step));
        match (action, self.source(around)) {
            _ if !action.replaces_data() && !matches!(action, Action::Convert { .. }) => None,
            _ if around.told_to_stop => Some("the pod was told to stop"),
            (Action::Convert { .. }, _)
                if offered_step.is_some_and(|step| matches!(step, None | Some(Step::Reverting))) =>
            {
                Some("the upgrade was given up")
            }
            _ if offered_epoch > self.record().map(|record| record.epoch) => Some("the primary changed"),
            (Action::Clone { from, .. } | Action::Rewind { from }, Some((now_at, _))) if now_at != *from => {
                Some("the primary moved")
            }
            _ => None,
        }
    }

    /// Whether an agent that was told to stop should now do so.
    pub fn may_exit(&self, around: &Surroundings) -> bool {
        // Stopping a server that is stuck, or has lost its files, would take far longer than killing it.
        if matches!(self.follow_up, Some(FollowUp::Kill | FollowUp::Disown)) {
            return false;
        }
        let (Some(since), id) = (self.leaving, Some(self.volume.id)) else { return false };
        let is_needed = self.record().is_some_and(|record| {
            let hands_over = record.primary == id && (around.listeners > 0 || record.handing_over());
            // It is stopped for another image, on which it goes on as the primary.
            let awaits_image = record.upgrade.is_some() && self.server == ServerState::Stopped;
            (hands_over || record.previous == id) && !awaits_image
        });
        !is_needed
            || self.is_hibernating()
            || !around.hears_operator
            || around.now.saturating_sub(since) >= LEAVING_PATIENCE
    }

    /// Whether it serves reads and has been scaled away, so that nothing waits for it to stop.
    pub fn may_let_reads_finish(&self) -> bool {
        let is_scaled_away = |record: &Record| {
            (1..=self.volume.ordinal).contains(&record.size) && !record.voters.contains_key(&self.volume.id)
        };
        self.open && !self.may_be_writable() && !self.is_hibernating() && self.record().is_some_and(is_scaled_away)
    }

    /// Whether a replica should end the queries that hold up its replay: before it has to end all sessions, and as
    /// soon as they hold up a switchover, for which a pod that is stopping can't wait long. A stalled
    /// primary commits no marker that would show the lag, and isn't replaced while there is a backlog.
    pub fn should_end_readers(&self, around: &Surroundings) -> bool {
        let Some(Assignment { record, settings }) = &self.volume.assignment else { return false };
        let patience = if record.trial.is_some() { MARK_EVERY / 2 } else { settings.max_lag() * 2 / 3 };
        let is_stalled = self.source(around).is_some_and(|(_, primary)| primary.is_stalled());
        let is_held_up = self.replica.freshness.age(around.now) > patience || (is_stalled && self.seen.has_backlog);
        matches!(self.stage, Stage::Following { .. }) && is_held_up
    }

    /// Only a primary that has had a commit acknowledged archives: until then, its epoch may lead nowhere. One that
    /// closes for a hibernation goes on, so that its last commits are archived when the agent stops.
    pub fn should_archive(&self, is_archiving: bool) -> bool {
        self.serves_writes() || self.closes_archive() || (is_archiving && self.is_hibernating() && self.leads())
    }

    /// `Some(None)` on an open primary, and its address on a replica that streams from it.
    pub fn role_for_streams(&self, around: &Surroundings) -> Option<Option<IpAddr>> {
        match self.stage {
            _ if self.serves_writes() => Some(None),
            Stage::Following { address, .. } if self.seen.streaming && self.source(around).is_some() => {
                Some(Some(address))
            }
            _ => None,
        }
    }

    /// Whether a primary's marker is so late that it is worth asking the server why.
    pub fn is_delayed(&self, now: Duration) -> bool {
        matches!(self.stage, Stage::Leading { .. }) && now.saturating_sub(self.primary.last_commit) >= MARK_EVERY * 2
    }

    /// Whether anything is in motion, so that it pays to look again soon.
    pub fn is_busy(&self) -> bool {
        if self.stage == Stage::Replaying && self.record().is_some_and(Record::follows_source) {
            return !self.open;
        }
        let in_role = matches!(self.stage, Stage::Following { .. } | Stage::Leading { .. });
        let marker = if self.may_be_writable() { self.primary.marked } else { self.seen.marker };
        self.volume.has_data && !(in_role && self.open && marker >= self.record().map(Record::stamp))
    }
}
