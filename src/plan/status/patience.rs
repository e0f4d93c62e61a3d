//! Takes the status that a pass has written, and gives how long the next may wait for news.

use std::time::Duration;

use crate::api::{ConditionType, DatabaseStatus, Phase};

/// Grace periods and retries end without any event, so a Database that isn't at rest is looked at often.
pub fn patience(status: &DatabaseStatus) -> Duration {
    match status.phase {
        phase if phase == Phase::FailingOver || status.is(ConditionType::Reconciling) => Duration::from_secs(1),
        // An archiver that hangs says nothing.
        Phase::Running if status.is(ConditionType::Ready) && status.is(ConditionType::ArchivingHealthy) => {
            Duration::from_secs(35)
        }
        // Nor does a source that is lost, while the lag grows.
        Phase::Standby if status.is(ConditionType::Ready) => Duration::from_secs(35),
        Phase::Running | Phase::Hibernated if status.is(ConditionType::Ready) => Duration::MAX,
        _ => Duration::from_secs(5),
    }
}
