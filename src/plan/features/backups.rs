//! Keeps the backup CronJob and its claim, and clears away Jobs that would block it.

use super::{scratch, unscheduled_backup};
use crate::api::{DesiredBackup, Field, Problem};
use crate::manifests::claims;
use crate::manifests::cron_job::{self, BackupPod};
use crate::plan::drift::converge;
use crate::plan::facts::backups::Run;
use crate::plan::facts::claims::{grow, other_class, refuse_shrinking};
use crate::plan::step::Contribution;
use crate::plan::{Children, Facts, Snapshot, Step};

pub fn plan(facts: &Facts) -> Contribution {
    let spent = facts.backups.runs.iter().filter(|run| is_spent(run, facts)).map(|run| Step::delete(run.job));
    let schedule = match &facts.snapshot.desired.backup {
        Field::Set(backup) => schedule(facts, backup),
        Field::Unset => unschedule(facts),
        Field::Refused => Contribution::default(),
    };
    let mut contribution: Contribution = [Contribution::of_steps(spent), schedule].into_iter().collect();
    let Snapshot { desired, children, .. } = facts.snapshot;
    contribution.problems.extend(desired.backup.get().and_then(|backup| refuse_other_class(children, backup)));
    contribution
}

fn refuse_other_class(children: &Children, backup: &DesiredBackup) -> Option<Problem> {
    let volume = backup.spec.volume.as_ref().filter(|_| backup.spec.s3.is_none())?;
    let problem = other_class(children, &children.names.backup(), volume.storage_class_name.as_ref()?)?;
    let cure = "set it back, or copy the backups away and delete that claim";
    Some(Problem::invalid("backup.volume.storageClassName", format!("{problem}; {cure}")))
}

/// A Job that a sidecar keeps running would keep the next from starting, so it goes once the status has its result.
fn is_spent(run: &Run, facts: &Facts) -> bool {
    let (backups, stored) = (&facts.backups, &facts.stored);
    run.end.is_some_and(|end| end.lingers)
        && backups.latest == stored.backups
        && backups.problem == stored.backup_problem
}

fn unschedule(facts: &Facts) -> Contribution {
    let Snapshot { desired, children, .. } = facts.snapshot;
    let cron_job = children.cron_jobs.get(&desired.names.backup()).and_then(|cron_job| Step::delete(&**cron_job));
    Contribution::of_steps(unscheduled_backup::jobs(&facts.backups, &desired.uid).map(Step::delete).chain([cron_job]))
}

fn schedule(facts: &Facts, backup: &DesiredBackup) -> Contribution {
    let Snapshot { desired, children, storage_classes, agent_image, .. } = facts.snapshot;
    let has_data = facts.cluster.trusted_record().is_some_and(|record| !record.is_creating());
    // A Job must find in the Secret what the spec asks for, and above all its key.
    let is_store_ready = facts.stores.wanted.is_some() && facts.stores.in_force == facts.stores.wanted;
    let Some(template) = facts.template.as_ref().filter(|_| has_data && is_store_ready) else {
        return Contribution::default();
    };
    let data_bytes = facts.cluster.settings.storage_bytes;
    let mut contribution = Contribution::default();
    match (children.claims.get(&desired.names.backup()), backup.size) {
        _ if backup.spec.s3.is_some() => {}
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
    let scratch = scratch::choose(desired.storage_class.as_deref(), storage_classes);
    let pod = BackupPod { desired, backup, members: &template.settings, agent: agent_image, data_bytes, scratch };
    let is_suspended = backup.spec.suspend || facts.is_asleep();
    match converge(cron_job::render(&pod, is_suspended), &children.cron_jobs) {
        Some(write) => contribution.steps.push(write),
        None if is_suspended => {}
        None => contribution.steps.extend(unscheduled_backup::steps(facts, &pod)),
    }
    contribution
}
