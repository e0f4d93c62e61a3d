//! Takes how the backups stand, and gives the `BackupHealthy` condition.

use chrono::{DateTime, TimeDelta, Utc};
use kube::ResourceExt;

use super::conditions::ConditionValue;
use crate::api::{Reason, Truth};
use crate::plan::children::utc;
use crate::plan::facts::{backups, pod_trouble};
use crate::plan::{Facts, Snapshot};

/// How late a backup may start before it is overdue.
const LATENESS: TimeDelta = TimeDelta::minutes(10);

/// `None` when no backups are asked for, and on a standby, which takes none.
pub fn health(facts: &Facts) -> Option<ConditionValue> {
    let Snapshot { desired, children, now, .. } = facts.snapshot;
    if !desired.backup.is_given() || facts.cluster.is_standby() {
        return None;
    }
    let unfinished = facts.backups.runs.iter().filter(|run| backups::ending(run.job).is_none());
    let pod_trouble = unfinished.flat_map(|run| &run.pods).find_map(|pod| pod_trouble::of(pod, children, *now));
    let failure = facts.backups.problem.clone().filter(|problem| problem.reason == Reason::BackupFailed);
    if let Some(problem) = pod_trouble.or(failure) {
        return Some(ConditionValue::new(false, problem));
    }
    if let Some(due) = overdue(facts) {
        let cron_job = desired.names.backup();
        let message = format!("the backup that was due at {due} is missing; see the events of the CronJob {cron_job}");
        return Some(ConditionValue::new(false, (Reason::BackupOverdue, message)));
    }
    Some(match (facts.backups.problem.clone(), facts.backups.last()) {
        (Some(problem), _) => ConditionValue::new(false, problem),
        (None, Some(last)) => {
            ConditionValue::new(true, (Reason::BackupSucceeded, format!("the last backup ended at {last}")))
        }
        (None, None) => ConditionValue::new(Truth::Unknown, (Reason::NoBackupYet, "no backup has run yet")),
    })
}

fn overdue(facts: &Facts) -> Option<DateTime<Utc>> {
    let Snapshot { desired, children, now, .. } = facts.snapshot;
    let backup = desired.backup.get().filter(|backup| !backup.spec.suspend && !facts.is_asleep())?;
    let created = children.cron_jobs.get(&desired.names.backup())?.creation_timestamp().as_ref().map(utc);
    let due = backup.schedule.after(facts.backups.last().max(created)?)?;
    // A running backup has until the next is due.
    let deadline = if facts.backups.is_running() { backup.schedule.after(due)? } else { due };
    (*now > deadline + LATENESS).then_some(due)
}
