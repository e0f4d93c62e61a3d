//! The machine's choices while its Database is a standby. No member is the primary, and each follows the source alone.

use super::member::{FollowUp, HUNG_AFTER, Stage};
use super::{Action, MemberMachine, Surroundings};
use crate::protocol::{Record, ServerState, StandbyOrders, StandbyStep};

impl MemberMachine {
    pub(super) fn stand_by(&self, record: &Record, around: &Surroundings) -> Option<Action> {
        if self.may_be_writable() {
            return Some(Action::StepDown { gently: false });
        }
        if self.is_set_aside() {
            return None;
        }
        // The operator changes the image only once the source has a backup of that version.
        let is_of_other_series = self.volume.format.series.as_ref().is_some_and(|data| *data != self.image_series());
        let is_copy_due = around.standby_step == StandbyStep::NeedsCopy && around.now >= self.replica.next_copy;
        let is_in_the_way = self.follow_up == Some(FollowUp::Discard);
        if !self.volume.has_data || is_of_other_series || is_in_the_way || is_copy_due {
            return record.follows_source().then_some(if is_in_the_way { Action::Discard } else { Action::CopySource });
        }
        match (self.server, &self.stage) {
            (ServerState::Stopped, _) => Some(Action::Start { as_primary: false }),
            (ServerState::Starting | ServerState::Building, _) => None,
            (ServerState::Unresponsive, _) => {
                (around.now.saturating_sub(self.last_seen) >= HUNG_AFTER).then_some(Action::Kill)
            }
            (ServerState::Running, Stage::Fenced(_)) => record.follows_source().then_some(Action::AwaitArchive),
            (ServerState::Running, Stage::Replaying) if record.follows_source() => self.admit_readers(around),
            (ServerState::Running, _) => Some(Action::Fence),
        }
    }

    /// It serves however far behind it is: when the source is lost, these are the newest rows that there are.
    fn admit_readers(&self, around: &Surroundings) -> Option<Action> {
        if self.open_in_doubt || (self.open && self.seen.index_rebuilds != self.rebuilds_at_opening) {
            return Some(Action::Close);
        }
        let may_open = around.standby_step != StandbyStep::CatchingUp && self.changed_collations.is_none();
        (may_open && !self.open).then_some(Action::Open { writable: false })
    }

    /// Whether the source's log is to be applied. A new copy may need some before its server answers.
    pub fn should_follow_source(&self) -> bool {
        let is_new_copy = self.is_starting() && self.standby_orders().is_some_and(|orders| !orders.is_former);
        self.record().is_some_and(Record::follows_source) && (self.stage == Stage::Replaying || is_new_copy)
    }

    /// Whether it is to archive the end of its Database's own log.
    pub(super) fn closes_archive(&self) -> bool {
        let closing = self.record().and_then(Record::closing);
        matches!(self.stage, Stage::Fenced(_)) && closing.is_some_and(|closing| closing.member == self.volume.id)
    }

    pub fn standby_orders(&self) -> Option<StandbyOrders> {
        let (record, standby) = (self.record()?, self.record()?.standby.as_ref()?);
        Some(StandbyOrders {
            since: standby.since,
            own: record.lineage(),
            is_former: standby.former.contains(&self.volume.id),
            closed_at: standby.closed_at,
            holds: standby.holds.clone(),
            strays: record.strays.clone(),
            hurries: self.settings()?.awaits_handover,
        })
    }
}
