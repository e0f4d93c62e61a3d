//! Takes a status that release 0.1.0 stored, and gives it with the typed values that the planner reads.
//!
//! That release kept them only in its phase and conditions. This is the one place where those are read back.

use super::{ConditionType, DatabaseStatus, Lifecycle, Operation, Phase, Problem, Reason};

pub fn migrate(mut status: DatabaseStatus) -> DatabaseStatus {
    if status.lifecycle.is_some() {
        return status;
    }
    let settled_generation = status.is(ConditionType::Ready).then_some(status.observed_generation);
    status.lifecycle = Some(Lifecycle { operation: operation(&status), settled_generation });
    status.backup_problem = status.condition(ConditionType::BackupHealthy).and_then(|condition| {
        let reason =
            condition.reason().filter(|reason| matches!(reason, Reason::BackupFailed | Reason::LogsDamaged))?;
        Some(Problem::new(reason, &condition.message))
    });
    status
}

fn operation(status: &DatabaseStatus) -> Operation {
    let reason = |kind| status.condition(kind)?.reason();
    match (status.phase, reason(ConditionType::Available), reason(ConditionType::Reconciling)) {
        (Phase::Terminating, ..) => Operation::Terminating,
        (_, Some(Reason::Hibernating), _) => Operation::Hibernating,
        (_, Some(Reason::Hibernated), _) => Operation::Hibernated,
        (_, Some(Reason::Waking), _) => Operation::Waking,
        (Phase::Pending | Phase::Initializing | Phase::Restoring, ..) => Operation::Pending,
        (Phase::Failed, ..) if !status.is_established() => Operation::Pending,
        (_, _, Some(Reason::Updating | Reason::RolloutStalled)) => Operation::RollingOut,
        _ => Operation::Idle,
    }
}
