//! Gives the backup CronJob and its claim, and reads from the Jobs how the backups are doing.

use chrono::{DateTime, TimeDelta, Utc};
use k8s_openapi::api::batch::v1::{Job, JobCondition};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use kube::ResourceExt;

use super::conditions::{BACKUP_HEALTHY, Verdict};
use super::drift::converge;
use super::replication::Cluster;
use super::snapshot::utc;
use super::{Kind, Snapshot, Step, diagnosis, hibernation, scratch, storage, stores, template, unscheduled_backup};
use crate::api::names::{BACKUP, COMPONENT_LABEL};
use crate::api::{BackupStatus, Refusal, Truth};
use crate::backup::report::Report;
use crate::manifests::{claims, cron_job};

/// How late a backup may start before it is overdue.
const LATENESS: TimeDelta = TimeDelta::minutes(10);

const LOGS_DAMAGED: &str = "LogsDamaged";

/// In seconds: how long a pod may run on after its backup before its Job counts as ended.
const LINGERING: i64 = 10;

pub fn steps(snapshot: &Snapshot, cluster: &Cluster, refusals: &mut Vec<Refusal>) -> Vec<Step> {
    let spent = jobs(snapshot).filter(|job| is_spent(snapshot, job));
    spent
        .filter_map(|job| Step::delete(Kind::Job, &job.metadata))
        .chain(schedule(snapshot, cluster, refusals))
        .collect()
}

/// The end of the backup in a Job that an injected sidecar keeps running.
fn lingering<'a>(snapshot: &'a Snapshot, job: &'a Job) -> Option<&'a ContainerStateTerminated> {
    let has_ended =
        |pod: &&Pod| matches!(pod.status.as_ref().and_then(|own| own.phase.as_deref()), Some("Succeeded" | "Failed"));
    // One that is being deleted gets a successor.
    let mut alive = pods_of(snapshot, job).filter(|pod| !has_ended(pod) && pod.metadata.deletion_timestamp.is_none());
    let end = Report::end_of(alive.next()?).filter(|_| alive.next().is_none())?;
    (ending(job).is_none() && snapshot.is_older(end.finished_at.as_ref(), LINGERING)).then_some(end)
}

/// Such a Job would keep the next from starting, so it goes once the status has its result.
fn is_spent(snapshot: &Snapshot, job: &Job) -> bool {
    let (Some(end), Some(status)) = (lingering(snapshot, job), snapshot.status()) else { return false };
    let now = observe(snapshot, status.archive_id.as_deref());
    let said = status.condition(BACKUP_HEALTHY).map(|own| &own.message);
    let is_noted = end.exit_code == 0
        || now.health.is_none_or(|verdict| said.is_some_and(|said| verdict.message.starts_with(said)));
    is_noted && now.latest == status.backups
}

/// When the Job ended, and whether it failed.
pub(super) fn outcome(snapshot: &Snapshot, job: &Job) -> Option<(Option<DateTime<Utc>>, bool)> {
    let own = ending(job).map(|ending| (ending.last_transition_time.as_ref().map(utc), ending.type_ == "Failed"));
    own.or_else(|| lingering(snapshot, job).map(|end| (end.finished_at.as_ref().map(utc), end.exit_code != 0)))
}

fn schedule(snapshot: &Snapshot, cluster: &Cluster, refusals: &mut Vec<Refusal>) -> Vec<Step> {
    let (desired, children, name) = (&snapshot.desired, &snapshot.children, snapshot.names().backup());
    if !desired.wants_backups {
        let live = children.cron_jobs.get(&name);
        let jobs = unscheduled_backup::own_jobs(snapshot).filter_map(|job| Step::delete(Kind::Job, &job.metadata));
        return jobs.chain(live.and_then(|cron_job| Step::delete(Kind::CronJob, &cron_job.metadata))).collect();
    }
    let (Some(backup), Some(record), Some(settings)) =
        (&desired.backup, cluster.trusted_record(), template::pod_settings(snapshot))
    else {
        return Vec::new();
    };
    // A Job must find what the spec asks for, and above all its key.
    let wanted = stores::destination(snapshot, cluster, &backup.spec).ok().flatten();
    if record.initialising || wanted.is_none() || stores::in_force(snapshot) != wanted {
        return Vec::new();
    }
    let data_size = cluster.settings.storage_bytes;
    let claim = match children.claims.get(&name) {
        _ if backup.spec.s3.is_some() => None,
        Some(claim) => backup.size.and_then(|size| {
            refusals.extend(storage::refuse_shrinking([&**claim], size, "backup.volume.size"));
            storage::grow(claim, size, size)
        }),
        None => {
            let size = backup.size.unwrap_or(data_size.saturating_mul(2));
            // The CronJob waits, since it would write to a claim of that name that isn't ours.
            return vec![Step::Create(Kind::PersistentVolumeClaim, claims::backups(desired, &backup.spec, size))];
        }
    };
    let scratch = scratch::choose(desired.storage_class.as_deref(), &snapshot.storage_classes);
    let mut rendered = cron_job::render(desired, backup, &settings, &snapshot.agent_image, data_size, &scratch);
    if hibernation::stage(snapshot).is_some() {
        rendered["spec"]["suspend"] = true.into();
    }
    let rest = match converge(Kind::CronJob, rendered.clone(), &children.cron_jobs) {
        Some(write) => vec![write],
        None => unscheduled_backup::steps(snapshot, cluster, &rendered),
    };
    claim.into_iter().chain(rest).collect()
}

/// What the status says about backups.
pub struct Backups {
    pub running: bool,
    pub location: Option<String>,
    /// Newest first.
    pub latest: Vec<BackupStatus>,
    /// `None` when no backups are asked for.
    pub health: Option<Verdict>,
}

pub fn observe(snapshot: &Snapshot, archive: Option<&str>) -> Backups {
    let status = snapshot.status().filter(|status| status.archive_id.as_deref() == archive);
    let in_force = stores::in_force(snapshot).filter(|destination| Some(destination.archive.as_str()) == archive);
    let location = in_force.map(|destination| destination.location()).or_else(|| status?.backup_location.clone());
    let known = status.filter(|status| status.backup_location == location).map(|status| status.backups.clone());
    let known = known.unwrap_or_default();
    // Each report sums up the whole catalog, so the newest one makes up for any that was missed.
    let reports = snapshot.children.pods.values().filter_map(|pod| Report::of_pod(pod));
    let is_news = |report: &Report| {
        Some(&report.location) == location.as_ref() && report.listed > known.first().map(|backup| backup.time)
    };
    let newest = reports.filter(is_news).max_by_key(|report| report.listed);
    let latest = newest.map_or(known, |report| report.backups);

    let running = jobs(snapshot).any(|job| outcome(snapshot, job).is_none());
    let last = latest.first().map(|backup| backup.time);
    let health = snapshot.desired.wants_backups.then(|| health(snapshot, last, running));
    Backups { running, location, latest, health }
}

pub(super) fn jobs(snapshot: &Snapshot) -> impl Iterator<Item = &Job> {
    let all = snapshot.children.jobs.values().map(|job| &**job);
    all.filter(|job| job.labels().get(COMPONENT_LABEL).is_some_and(|own| own == BACKUP))
}

pub fn ending(job: &Job) -> Option<&JobCondition> {
    let mut conditions = job.status.as_ref()?.conditions.as_ref()?.iter();
    conditions.find(|c| c.status == "True" && (c.type_ == "Complete" || c.type_ == "Failed"))
}

fn pods_of<'a>(snapshot: &'a Snapshot, job: &'a Job) -> impl Iterator<Item = &'a Pod> {
    let owned = |pod: &&Pod| pod.owner_references().iter().any(|owner| Some(&owner.uid) == job.metadata.uid.as_ref());
    snapshot.children.pods.values().map(|pod| &**pod).filter(owned)
}

fn health(snapshot: &Snapshot, last: Option<DateTime<Utc>>, running: bool) -> Verdict {
    let mut unfinished_pods = jobs(snapshot).filter(|job| ending(job).is_none()).flat_map(|job| pods_of(snapshot, job));
    if let Some(trouble) = unfinished_pods.find_map(|pod| diagnosis::of_pod(snapshot, pod)) {
        return Verdict::new(false, trouble.reason, trouble.message);
    }
    if let Some(failure) = failure(snapshot, last) {
        return Verdict::new(false, "BackupFailed", failure);
    }
    if let Some(due) = overdue(snapshot, last, running) {
        let cron_job = snapshot.names().backup();
        let message = format!("the backup that was due at {due} is missing; see the events of the CronJob {cron_job}");
        return Verdict::new(false, "BackupOverdue", message);
    }
    if let Some(message) = unsound_logs(snapshot, last) {
        return Verdict::new(false, LOGS_DAMAGED, message);
    }
    match last {
        Some(last) => Verdict::new(true, "BackupSucceeded", format!("the last backup ended at {last}")),
        None => Verdict::new(Truth::Unknown, "NoBackupYet", "no backup has run yet"),
    }
}

/// What the run that made the last backup found wrong with the logs before it.
fn unsound_logs(snapshot: &Snapshot, last: Option<DateTime<Utc>>) -> Option<String> {
    let is_of_last = |report: &Report| report.backups.first().map(|backup| backup.time) == last;
    let reports = snapshot.children.pods.values().filter_map(|pod| Report::of_pod(pod));
    let reported = reports.filter(is_of_last).find_map(|report| report.unsound_logs).map(|cause| {
        format!("the last backup is good, but the moments between it and the one before may not be restorable: {cause}")
    });
    // The report goes with its Job.
    let known =
        snapshot.status().filter(|status| status.last_backup == last).and_then(|own| own.condition(BACKUP_HEALTHY));
    reported.or_else(|| known.filter(|known| known.reason == LOGS_DAMAGED).map(|known| known.message.clone()))
}

/// Why the last run failed, if no backup has succeeded since.
fn failure(snapshot: &Snapshot, last: Option<DateTime<Utc>>) -> Option<String> {
    let ended = jobs(snapshot).filter_map(|job| Some((job, outcome(snapshot, job)?)));
    if let Some((job, (time, true))) = ended.max_by_key(|(_, (time, _))| *time) {
        let reported = pods_of(snapshot, job).find_map(|pod| Report::of_pod(pod)?.error);
        let cause = reported.or_else(|| ending(job)?.message.clone()).unwrap_or("it was killed".into());
        return (time >= last).then(|| format!("the Job {} failed: {cause}", job.name_any()));
    }
    // Deleting the failed Job doesn't mend the backup.
    let status = snapshot.status().filter(|status| status.last_backup == last)?;
    status.condition(BACKUP_HEALTHY).filter(|known| known.reason == "BackupFailed").map(|known| known.message.clone())
}

fn overdue(snapshot: &Snapshot, last: Option<DateTime<Utc>>, running: bool) -> Option<DateTime<Utc>> {
    let backup = snapshot
        .desired
        .backup
        .as_ref()
        .filter(|backup| !backup.spec.suspend && hibernation::stage(snapshot).is_none())?;
    let created = snapshot.children.cron_jobs.get(&snapshot.names().backup())?.creation_timestamp().as_ref().map(utc);
    let due = backup.schedule.after(last.max(created)?)?;
    // A running backup has until the next is due.
    let deadline = if running { backup.schedule.after(due)? } else { due };
    (snapshot.now > deadline + LATENESS).then_some(due)
}
