//! Keeps the backup CronJob and its claim, and clears away Jobs that would block it.

use super::prerequisites::Prerequisites;
use super::{scratch, unscheduled_backup};
use crate::api::{Desired, DesiredBackup, Field, Problem};
use crate::manifests::claims;
use crate::manifests::cron_job::{self, BackupPod};
use crate::plan::drift::converge;
use crate::plan::facts::backups::BackupFacts;
use crate::plan::facts::claims::{grow, other_class, refuse_shrinking};
use crate::plan::replication::Cluster;
use crate::plan::step::Contribution;
use crate::plan::{Children, Step};

pub fn plan(
    desired: &Desired,
    children: &Children,
    cluster: &Cluster,
    backups: &BackupFacts,
    given: &Prerequisites,
) -> Contribution {
    // A Job that a sidecar keeps running would keep the next from starting, so it goes once the status has its result.
    let spent = backups.runs.iter().filter(|run| backups.is_recorded && run.end.is_some_and(|end| end.lingers));
    let schedule = match &desired.backup {
        Field::Set(backup) => schedule(desired, backup, children, cluster, backups, given),
        Field::Unset => unschedule(desired, children, backups),
        Field::Refused => Contribution::default(),
    };
    let deletions = Contribution::of_steps(spent.map(|run| Step::delete(run.job)));
    let mut contribution: Contribution = [deletions, schedule].into_iter().collect();
    contribution.problems.extend(desired.backup.get().and_then(|backup| refuse_other_class(children, backup)));
    contribution
}

fn refuse_other_class(children: &Children, backup: &DesiredBackup) -> Option<Problem> {
    let volume = backup.spec.volume.as_ref().filter(|_| backup.spec.bucket().is_none())?;
    let problem = other_class(children, &children.names.backup(), volume.storage_class_name.as_ref()?)?;
    let cure = "set it back, or copy the backups away and delete that claim";
    Some(Problem::invalid("backup.volume.storageClassName", format!("{problem}; {cure}")))
}

fn unschedule(desired: &Desired, children: &Children, backups: &BackupFacts) -> Contribution {
    let cron_job = children.cron_jobs.get(&desired.names.backup()).and_then(|cron_job| Step::delete(&**cron_job));
    Contribution::of_steps(unscheduled_backup::jobs(backups, &desired.uid).map(Step::delete).chain([cron_job]))
}

fn schedule(
    desired: &Desired,
    backup: &DesiredBackup,
    children: &Children,
    cluster: &Cluster,
    backups: &BackupFacts,
    given: &Prerequisites,
) -> Contribution {
    let has_data = cluster.trusted_record().is_some_and(|record| !record.is_creating() && !record.importing);
    let Some(template) = given.template.filter(|_| has_data && given.is_store_ready) else {
        return Contribution::default();
    };
    let data_bytes = cluster.settings.storage_bytes;
    let mut contribution = Contribution::default();
    match (children.claims.get(&desired.names.backup()), backup.size) {
        _ if backup.spec.bucket().is_some() => {}
        (Some(claim), Some(size)) => {
            contribution.problems.extend(refuse_shrinking([&**claim], size, "backup.volume.size"));
            contribution.steps.extend(grow(claim, size, size));
        }
        (Some(_), None) => {}
        // The CronJob waits, since it would write to a claim of that name that isn't ours.
        (None, size) => {
            let claim = claims::backups(desired, &backup.spec, size.unwrap_or(data_bytes.saturating_mul(2)));
            return Contribution::of_steps([Some(Step::create(&claim))]);
        }
    }
    let scratch = scratch::choose(desired.storage_class.as_deref(), given.storage_classes);
    let pod = BackupPod { desired, backup, members: &template.settings, agent: given.agent_image, data_bytes, scratch };
    let is_suspended = backup.spec.suspend || given.is_asleep || cluster.is_standby();
    match converge(cron_job::render(&pod, is_suspended), &children.cron_jobs) {
        Some(write) => contribution.steps.push(write),
        // A backup from before the users exist would be of little use.
        None if is_suspended || !given.has_tried_accounts => {}
        None => {
            contribution.steps.extend(unscheduled_backup::steps(children, cluster, backups, &pod, given.upgraded_at))
        }
    }
    contribution
}
