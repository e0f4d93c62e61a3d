//! Takes what the primary says of its archive, and gives the recovery window and the `ArchivingHealthy` condition.

use chrono::TimeDelta;

use super::conditions::ConditionValue;
use crate::api::{Reason, Truth};
use crate::plan::{Facts, Snapshot};
use crate::protocol::{ArchiveState, Window};

const MOST_DELAY: TimeDelta = TimeDelta::seconds(60);
/// The window's end moves all the time, and each move would be a write.
const REFRESH: TimeDelta = TimeDelta::minutes(5);

/// Neither, unless logs are to be archived.
pub fn observe(facts: &Facts, location: Option<&String>) -> (Option<Window>, Option<ConditionValue>) {
    let (snapshot, cluster) = (facts.snapshot, &facts.cluster);
    if snapshot.database.spec.backup.as_ref().is_none_or(|backup| backup.bucket().is_none()) {
        return (None, None);
    }
    let known = facts.stored.recovery_window.filter(|_| facts.stored.backup_location.as_ref() == location);
    if cluster.is_standby() {
        return (known, None);
    }
    if cluster.settings.hibernating {
        return (
            known,
            Some(ConditionValue::new(
                Truth::Unknown,
                (Reason::Hibernated, "nothing is written, so nothing is archived"),
            )),
        );
    }
    let state = cluster.trusted_record().and_then(|record| cluster.acting_primary(record)?.archive.as_ref());
    let Some(state) = state
        .filter(|state| state.caught_up.is_some() || state.problem.is_some())
        .filter(|state| Some(&state.location) == location)
    else {
        return (
            known,
            Some(ConditionValue::new(Truth::Unknown, (Reason::ArchivingStarting, "no primary has begun to archive"))),
        );
    };
    let health = health(snapshot, state);
    let stands = |known: &Window| {
        let is_recent = |now: Window| now.from == known.from && (known.to..known.to + REFRESH).contains(&now.to);
        // One that has failed from its start knows nothing of the store.
        state.caught_up.is_none() || (health.status == Truth::True && state.window.is_some_and(is_recent))
    };
    (known.filter(stands).or(state.window), Some(health))
}

fn health(snapshot: &Snapshot, state: &ArchiveState) -> ConditionValue {
    if let Some(problem) = &state.problem {
        ConditionValue::new(false, (Reason::ArchivingFailed, problem))
    } else if state.caught_up.is_none_or(|time| snapshot.now - time > MOST_DELAY) {
        ConditionValue::new(
            false,
            (Reason::ArchivingBehind, "the archive is over a minute behind; the store is slow or doesn't answer"),
        )
    } else if state.has_gap {
        let cure = match snapshot.database.spec.backup.as_ref().is_some_and(|backup| backup.suspend) {
            true => {
                format!("take a backup: kubectl create job NAME --from cronjob/{}", snapshot.desired.names.backup())
            }
            false => "a new backup starts by itself".into(),
        };
        ConditionValue::new(
            false,
            (
                Reason::ArchiveGap,
                format!("logs after the last backup are lost, so later moments can't be restored; {cure}"),
            ),
        )
    } else {
        ConditionValue::new(true, (Reason::Archiving, "the archive is at most a minute behind"))
    }
}
