//! How the machine takes in what was said, seen and done.

use std::time::Duration;

use super::freshness::Freshness;
use super::member::{FollowUp, MARK_EVERY, Stage};
use super::{Action, Ended, Failure, FailureKind, MemberMachine, Outcome, SideTask, Surroundings};
use crate::engine::{Delay, Observation};
use crate::protocol::{Assignment, Disk, Gap, Head, Quorum, Record, ServerState, Settings, UpgradeProgress};
use crate::util::backoff;

/// After a crash or during a handover, a successor is probably being promoted, and needs the processor more.
const RESTART_DELAY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// No marker is begun during a pause, so a longer one could have a primary that works again replaced as stalled.
const LONGEST_PAUSE_OF_A_PRIMARY: Duration = Duration::from_secs(1);
const FENCE_RETRY: Duration = Duration::from_millis(10);
/// How long a replica whose log says that it can't go on must be seen not to stream, before that is believed.
const COMPLAINT_PATIENCE: Duration = Duration::from_secs(3);
const COPY_RETRY: Duration = Duration::from_mins(5);
const GAPS_KEPT: usize = 8;

impl MemberMachine {
    /// Takes in what the others say. It is called before each decision, and while an action runs.
    pub fn hear(&mut self, around: &Surroundings) {
        let now = around.now;
        if around.told_to_stop {
            self.leaving.get_or_insert(now);
        }
        // The server is not looked at while an action runs, so there is nothing to compare with.
        if self.acting_since.is_some() {
            return;
        }
        let Some(bound) = self.settings().map(Settings::max_lag) else { return };
        let source = self.source(around).map(|(_, state)| state);
        let is_fenced = matches!(self.stage, Stage::Fenced(_));
        self.volume.set_aside |= is_fenced && self.lost_by_primary(around).is_some_and(|gap| gap.served);

        let replica = &mut self.replica;
        let committing = source.filter(|primary| !primary.is_stalled());
        match committing.and_then(|primary| Some((primary.marker?.epoch, primary.beat.unwrap_or_default()))) {
            Some(mark) => replica.freshness.primary_has(mark, now, bound),
            None if around.hears_operator && (around.lacks_primary || source.is_some()) => {
                replica.freshness.nothing_commits(now, bound);
            }
            None => {}
        }
        if let Some(mark) = self.last_mark {
            replica.freshness.replica_has(mark);
        }

        // Clients can get text into a log, so a complaint counts only while the replica is let in and doesn't stream.
        if !self.seen.streaming {
            replica.last_not_streaming = now;
        }
        let streams = now.saturating_sub(replica.last_not_streaming) >= MARK_EVERY;
        let is_trying = source.is_some_and(|primary| primary.server == ServerState::Running) && !is_fenced;
        replica.complaint.take_if(|_| streams || !is_trying);
        replica.broken |= replica.complaint.take_if(|since| now.saturating_sub(*since) >= COMPLAINT_PATIENCE).is_some();
    }

    /// The assignment that `to_store` gave is on the volume.
    pub fn stored(&mut self, assignment: Assignment, now: Duration) {
        // A server that keeps failing to start gets an early try only if it has other parameters to try with.
        let has_new_parameters =
            self.settings().is_none_or(|former| former.parameters != assignment.settings.parameters);
        if self.server != ServerState::Stopped || has_new_parameters {
            self.retries.pause_until = now;
        }
        // Under another record the data may be wanted after all.
        self.follow_up.take_if(|follow_up| *follow_up == FollowUp::Discard);
        if let Some(upgrade) = assignment.record.upgrade.as_ref().filter(|new| new.attempt != self.upgrade.attempt) {
            self.upgrade = UpgradeProgress { attempt: upgrade.attempt, ..UpgradeProgress::default() };
        }
        self.changed_collations.take_if(|_| assignment.settings.accepts_collation_change);
        self.volume.assignment = Some(assignment);
    }

    /// It is tried at every turn, so it counts as a failure only once for each pause. Gives whether it did.
    pub fn could_not_store(&mut self, error: &str, now: Duration) -> bool {
        let counts = now >= self.retries.pause_until;
        if counts {
            self.failed(format!("can't store the assignment: {error}"), now);
        }
        counts
    }

    pub fn saw_volume(&mut self, has_data: bool, disk: Option<Disk>) {
        // A server could go on acknowledging commits from its open files, which no restart would find again.
        if self.volume.has_data && !has_data {
            self.follow_up = Some(FollowUp::Disown);
        }
        self.saw_disk(disk);
    }

    pub fn saw_disk(&mut self, disk: Option<Disk>) {
        self.disk = disk;
        self.ran_out_of_space |= self.is_full();
    }

    /// Called before an action, so that a failure in the middle of it leaves nothing promised.
    pub fn begin(&mut self, action: &Action, now: Duration) {
        self.acting_since = Some(now);
        self.replica.donor = if let Action::Clone { donor, .. } = action { *donor } else { None };
        // `end` needs to know that a kill was for a stuck server.
        self.follow_up.take_if(|follow_up| *follow_up != FollowUp::Kill);
        match action {
            _ if action.replaces_data() => {
                self.server_stopped();
                self.server = ServerState::Building;
            }
            Action::Fence | Action::Follow { .. } => self.stage = Stage::Unsettled,
            Action::Promote(epoch) => (self.stage, self.open) = (Stage::Promoting(*epoch), false),
            Action::Enforce(new) => {
                if self.enforced().is_some_and(|old| old.readers.keys().any(|id| new.members.contains(id))) {
                    self.primary.seated_reader = Some(now);
                }
                self.set_quorum(None);
            }
            Action::Mark(stamp) => self.primary.marking = Some(*stamp),
            Action::Open { .. } | Action::StandReady => {
                self.only_stands_ready = *action == Action::StandReady;
                (self.open, self.open_in_doubt, self.rebuilds_at_opening) = (false, true, self.seen.index_rebuilds);
            }
            Action::RestartAsPrimary => self.side_task = None,
            Action::Close => self.open_in_doubt = true,
            _ => {}
        }
    }

    pub fn end(&mut self, action: &Action, ended: Ended, around: &Surroundings) {
        let now = around.now;
        let was_stuck = self.follow_up.take() == Some(FollowUp::Kill);
        (self.acting_since, self.replica.donor) = (None, None);
        // Until now it has been reported as open, since a hibernation stops the replicas once the primary is closed.
        self.open &= *action != Action::Close;
        if action.replaces_data() || *action == Action::Disown {
            (self.volume.id, self.volume.has_data) = (ended.id, ended.has_data);
        }
        self.volume.format = ended.format;
        match ended.result {
            Ok(Outcome::Done) => self.succeeded(action, now),
            Ok(Outcome::Fenced { fence, seen }) => {
                self.stage =
                    Stage::Fenced(Head { epoch: seen.marker.unwrap_or_default().epoch, position: fence.position });
                self.replica.strays = fence.strays;
                self.observed(Some(seen), now);
            }
            Ok(Outcome::StillApplying) => self.retries.pause_until = now + FENCE_RETRY,
            Ok(Outcome::HeldBack) => self.follow_up = Some(FollowUp::RestartAsPrimary),
            Ok(Outcome::NoRoom) => self.follow_up = Some(FollowUp::Discard),
            Ok(Outcome::SortsDifferently(changes)) => {
                (self.changed_collations, self.open_in_doubt) = (Some(changes), false)
            }
            Ok(Outcome::StoppedAt(_)) if self.may_be_behind_replicas() => {
                self.upgrade.failure = Some("the primary restarted while the members were being stopped".into());
            }
            Ok(Outcome::StoppedAt(position)) => self.upgrade.checkpoint = Some(position),
            Err(failure) => self.action_failed(action, &failure, around),
        }
        if ended.has_server {
            return;
        }
        self.server_stopped();
        // With two members, the successor's commits wait for this one, so it starts again at once. So does one
        // that was stuck, for which an election may be waiting.
        let can_wait = self.leaving.is_some() || self.record().is_some_and(|record| record.voters.len() > 2);
        if matches!(action, Action::StepDown { .. } | Action::Kill) && can_wait && !was_stuck {
            self.retries.pause_until = self.retries.pause_until.max(now + RESTART_DELAY);
        }
    }

    fn succeeded(&mut self, action: &Action, now: Duration) {
        match action {
            Action::AwaitArchive => self.stage = Stage::Replaying,
            Action::Initialise
            | Action::Restore
            | Action::CopySource
            | Action::Clone { .. }
            | Action::Rewind { .. } => {
                (self.replica.broken, self.replica.complaint, self.replica.freshness) =
                    (false, None, Freshness::default());
                (self.last_mark, self.volume.gaps, self.volume.set_aside) = (None, Vec::new(), false);
            }
            Action::Start { as_primary } => {
                (self.server, self.replica.broken, self.ran_out_of_space) = (ServerState::Starting, false, false);
                let epoch = self.record().map(|record| record.epoch).filter(|_| *as_primary);
                self.stage = epoch.map_or(Stage::Unsettled, Stage::Promoting);
            }
            Action::Follow { epoch, address, as_reader } => {
                self.stage = Stage::Following { epoch: *epoch, address: *address, as_reader: *as_reader };
                (self.seen.streaming, self.seen.gave_up) = (false, false);
                self.replica.joined = self.record().map(Record::stamp);
            }
            Action::Promote(epoch) => {
                self.stage = Stage::Leading { epoch: *epoch, quorum: None };
                (self.primary.marking, self.primary.marked, self.primary.last_commit) = (None, None, now);
                (self.volume.set_aside, self.primary.seated_reader) = (false, None);
            }
            Action::Enforce(quorum) => {
                self.set_quorum(Some(quorum.clone()));
                // No marker could be begun while this ran.
                self.primary.last_commit = now.saturating_sub(MARK_EVERY).max(self.primary.last_commit);
            }
            Action::Open { .. } | Action::StandReady => (self.open, self.open_in_doubt) = (true, false),
            Action::Close => self.open_in_doubt = false,
            Action::StepDown { .. } => (self.stage, self.open, self.primary.marking) = (Stage::Unsettled, false, None),
            Action::Begin(task) => self.side_task = Some(*task),
            Action::StopForUpgrade { .. }
            | Action::Convert { .. }
            | Action::AdoptConverted
            | Action::DropConverted
            | Action::AllowConversion
            | Action::Discard
            | Action::Disown
            | Action::RestartAsPrimary
            | Action::Fence
            | Action::Mark(_)
            | Action::Stop
            | Action::Kill => {}
        }
    }

    fn action_failed(&mut self, action: &Action, failure: &Failure, around: &Surroundings) {
        if *action == Action::CopySource {
            self.replica.next_copy = around.now + COPY_RETRY;
        }
        match failure.kind {
            // The data is gone, so a clone is next, and needn't wait.
            _ if matches!(action, Action::Rewind { .. }) && !self.volume.has_data => return,
            // All members are stopped, so the operator takes the upgrade back rather than wait for another try.
            _ if matches!(action, Action::StopForUpgrade { .. } | Action::Convert { .. }) => {
                return self.upgrade.failure = Some(failure.message.clone());
            }
            FailureKind::Stuck if self.server != ServerState::Building => self.follow_up = Some(FollowUp::Kill),
            // An upgrade was reverted. A replica copies the primary, if the upgrade hadn't reached that yet.
            FailureKind::Downgrade => {
                let source = self.source(around);
                self.replica.broken |=
                    source.is_some_and(|(_, primary)| self.engine.can_open(&self.version, &primary.version));
            }
            FailureKind::Stuck | FailureKind::Other => {}
        }
        self.failed(format!("can't {}: {}", action.verb(), failure.message), around.now);
    }

    fn failed(&mut self, problem: String, now: Duration) {
        self.retries.failures += 1;
        self.retries.problem = Some(problem);
        let longest =
            if matches!(self.stage, Stage::Leading { .. }) { LONGEST_PAUSE_OF_A_PRIMARY } else { LONGEST_PAUSE };
        self.retries.pause_until = now + backoff(self.retries.failures, longest);
    }

    fn set_quorum(&mut self, enforced: Option<Quorum>) {
        if let Stage::Leading { quorum, .. } = &mut self.stage {
            *quorum = enforced;
        }
    }

    /// The marker that was begun has been acknowledged, or has failed.
    pub fn mark_ended(&mut self, result: Result<(), String>, now: Duration) {
        match (self.primary.marking.take(), result) {
            (Some(stamp), Ok(())) => {
                (self.primary.marked, self.primary.last_commit, self.primary.seated_reader) = (Some(stamp), now, None);
                self.volume.gaps.iter_mut().for_each(|gap| gap.served = true);
            }
            (None, Ok(())) => {}
            (_, Err(error)) => self.failed(format!("can't commit the marker: {error}"), now),
        }
    }

    pub fn side_task_ended(&mut self, result: Result<(), String>, now: Duration) {
        match (self.side_task.take(), result) {
            (Some(SideTask::Prepare(attempt)), result) if attempt == self.upgrade.attempt => {
                (self.upgrade.is_prepared, self.upgrade.failure) = (result.is_ok(), result.err());
            }
            (Some(SideTask::CheckRebuild), Ok(())) => (self.could_rebuild, self.retries.failures) = (true, 0),
            (Some(SideTask::CheckRebuild), Err(error)) => self.failed(error, now),
            (Some(SideTask::RebuildIndexes), Ok(())) => self.changed_collations = None,
            (Some(SideTask::RebuildIndexes), Err(error)) => {
                self.failed(format!("can't rebuild the indexes: {error}"), now)
            }
            (Some(SideTask::Analyse), Ok(())) => self.upgrade.is_analysed = true,
            (Some(SideTask::Analyse), Err(error)) => self.failed(format!("can't gather statistics: {error}"), now),
            (Some(SideTask::Prepare(_)) | None, _) => {}
        }
    }

    /// The server has said why its marker is late.
    pub fn delayed(&mut self, delay: Delay, now: Duration) {
        self.primary.keeps_replicas_out = delay.keeps_replicas_out;
        if delay.will_pass {
            self.primary.last_excused = now;
        }
    }

    /// `None` if the server didn't answer.
    pub fn observed(&mut self, seen: Option<Observation>, now: Duration) {
        let Some(seen) = seen else {
            let timeout = self.settings().map(Settings::failover_timeout);
            if self.server == ServerState::Running && Some(now.saturating_sub(self.last_seen)) >= timeout {
                self.server = ServerState::Unresponsive;
            }
            return;
        };
        // What stopped for want of space is sound, and goes on after a restart. A clone would drop a copy of the data.
        if seen.broken && !self.ran_out_of_space {
            self.replica.broken = true;
        } else if seen.broken && !self.is_full() {
            self.follow_up.get_or_insert(FollowUp::Restart);
        }
        if seen.received != self.seen.received {
            self.replica.last_received = now;
        }
        if seen.has_backlog {
            self.replica.last_backlog = now;
        }
        self.last_mark = seen.marker.map(|marker| (marker.epoch, seen.beat));
        self.note_gap(&seen);
        if seen.index_rebuilds != self.rebuilds_at_opening && !self.may_be_writable() {
            self.changed_collations = None;
        }
        if self.server == ServerState::Starting {
            self.running_since = now;
        }
        (self.server, self.seen, self.last_seen) = (ServerState::Running, seen, now);
        if !self.is_busy() {
            (self.retries.failures, self.retries.problem) = (0, None);
        }
    }

    fn note_gap(&mut self, seen: &Observation) {
        let gaps = &mut self.volume.gaps;
        // If the clock is set back, new markers would fall into old gaps.
        gaps.retain(|gap| gap.before <= seen.clock);
        // What a replica may have lacked, it gets from its primary.
        if matches!(self.stage, Stage::Following { .. }) {
            gaps.retain(|gap| gap.before > seen.beat);
        }
        // Only in these stages has the server applied all that is on its disk.
        if self.has_noted_gap || !matches!(self.stage, Stage::Fenced(_) | Stage::Leading { .. }) {
            return;
        }
        self.has_noted_gap = true;
        gaps.push(Gap { after: seen.beat, before: seen.clock, served: false });
        if gaps.len() > GAPS_KEPT {
            // The oldest that is unserved stays, however often a rolled-back primary restarts.
            gaps.remove(gaps.iter().position(|gap| gap.served).unwrap_or(GAPS_KEPT / 2));
        }
    }

    /// The server's log says that it can't go on from its own data.
    pub fn complained(&mut self, now: Duration) {
        self.replica.complaint.get_or_insert(now);
    }

    /// The server has ended unasked. Gives whether its parameters may be to blame: it never answered, and neither its
    /// data nor a full volume explains that.
    pub fn server_exited(&mut self, error: &str, now: Duration) -> bool {
        let is_unexplained = self.is_starting() && self.replica.complaint.is_none() && !self.is_full();
        self.server_stopped();
        self.failed(format!("the server stopped: {error}"), now);
        self.retries.pause_until = self.retries.pause_until.max(now + RESTART_DELAY);
        is_unexplained
    }

    fn server_stopped(&mut self) {
        (self.server, self.stage, self.open, self.seen) =
            (ServerState::Stopped, Stage::Unsettled, false, Observation::default());
        (self.primary.marking, self.primary.marked, self.primary.keeps_replicas_out) = (None, None, false);
        (self.side_task, self.changed_collations) = (None, None);
        self.follow_up
            .take_if(|follow_up| matches!(follow_up, FollowUp::Kill | FollowUp::Restart | FollowUp::RestartAsPrimary));
    }
}
