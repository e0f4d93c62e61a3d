//! Starts a backup when the present can't be restored without one: the store has none, or its logs have a gap.

use chrono::{DateTime, TimeDelta, Utc};
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::replication::Cluster;
use super::{Kind, Snapshot, Step, backups, stores};
use crate::api::names::UNSCHEDULED_ANNOTATION;
use crate::manifests::cron_job;
use crate::protocol::Record;
use crate::util::{short_hash, truncate};

/// Between two attempts. Each may read the whole database, so the pause doubles each time.
const SHORTEST_PAUSE: TimeDelta = TimeDelta::minutes(1);
const LONGEST_PAUSE: TimeDelta = TimeDelta::hours(6);
const FORGOTTEN_AFTER: TimeDelta = TimeDelta::days(2);

#[derive(PartialEq)]
enum Need {
    FirstBackup,
    Gap,
}

/// The last attempt. It is noted on the CronJob, since Jobs get deleted.
#[derive(Serialize, Deserialize)]
struct Attempt {
    began: DateTime<Utc>,
    /// How many came before it in a row.
    retries: u8,
    /// A hash of the store and the Job.
    setup: String,
}

impl Attempt {
    fn pause(&self) -> TimeDelta {
        LONGEST_PAUSE.min(SHORTEST_PAUSE * (1 << self.retries.min(16)))
    }
}

/// `rendered` is the CronJob, which is in force.
pub fn steps(snapshot: &Snapshot, cluster: &Cluster, rendered: &Value) -> Vec<Step> {
    let live = snapshot.children.cron_jobs.get(&snapshot.names().backup());
    let (Some(live), Some(record)) = (live, cluster.trusted_record()) else { return Vec::new() };
    if rendered["spec"]["suspend"] == true || !is_settled(snapshot, cluster, record) {
        return Vec::new();
    }
    let last_end = backups::jobs(snapshot).filter_map(|job| backups::outcome(snapshot, job)?.0).max();
    let Some(need) = need(snapshot, cluster, record, last_end) else { return Vec::new() };
    // Whoever changes the store or the Job may have mended the cause of a failure, and needn't wait.
    let version = snapshot.children.secrets.get(&snapshot.names().store_secret()).map(|own| own.resource_version());
    let location = stores::in_force(snapshot).map(|destination| destination.location());
    let setup = short_hash(json!([rendered, version, location, need == Need::Gap]).to_string());
    let note = live.annotations().get(UNSCHEDULED_ANNOTATION);
    let last = note.and_then(|note| serde_json::from_str::<Attempt>(note).ok());
    let last = last.filter(|last| last.setup == setup && snapshot.now < last.began + FORGOTTEN_AFTER);
    if last.as_ref().is_some_and(|last| snapshot.now < last.began.max(last_end.unwrap_or(last.began)) + last.pause()) {
        return Vec::new();
    }

    // A pass that hasn't yet seen this one's writes arrives at the same name, and so can't start a second Job.
    let name =
        format!("{}-{}", live.name_any(), truncate(&short_hash(json!([live.uid(), note, setup]).to_string()), 8));
    let job = cron_job::job(&snapshot.desired, rendered, &name, need == Need::Gap);
    let attempt =
        Attempt { began: snapshot.now, retries: last.map_or(0, |last| last.retries.saturating_add(1)), setup };
    let patch = json!({"metadata": {"annotations": {UNSCHEDULED_ANNOTATION: json!(attempt).to_string()}}});
    // An ended Job keeps its scratch volume.
    let earlier = own_jobs(snapshot).filter(|job| job.name_any() != name);
    [Step::Create(Kind::Job, job), Step::Patch { kind: Kind::CronJob, name: live.name_any(), patch }]
        .into_iter()
        .chain(earlier.filter_map(|job| Step::delete(Kind::Job, &job.metadata)))
        .collect()
}

/// The backup Jobs that belong to the Database, and not to its CronJob.
pub fn own_jobs(snapshot: &Snapshot) -> impl Iterator<Item = &Job> {
    backups::jobs(snapshot).filter(|job| job.owner_references().iter().any(|owner| owner.uid == snapshot.desired.uid))
}

/// A change of primary would fail the backup, and one from before the users exist would be of little use.
fn is_settled(snapshot: &Snapshot, cluster: &Cluster, record: &Record) -> bool {
    record.size > 0
        && record.change.is_none()
        && cluster.leader(record).is_some_and(|leader| leader.open && !leader.is_stalled())
        && !cluster.members.values().any(|member| member.outdated)
        && snapshot.accounts.outcome.is_some()
}

/// `last_end` is when the latest backup Job ended.
fn need(snapshot: &Snapshot, cluster: &Cluster, record: &Record, last_end: Option<DateTime<Utc>>) -> Option<Need> {
    let backups = Some(backups::observe(snapshot, Some(record.archive_id()))).filter(|backups| !backups.running)?;
    if snapshot.desired.backup.as_ref()?.spec.s3.is_none() {
        return backups.latest.is_empty().then_some(Need::FirstBackup);
    }
    // A store that takes no logs takes no backup either.
    let archive = cluster.leader(record)?.archive.as_ref().filter(|archive| {
        Some(&archive.location) == backups.location.as_ref() && archive.caught_up.is_some() && archive.problem.is_none()
    })?;
    if backups.latest.is_empty() {
        return Some(Need::FirstBackup);
    }
    // The archiver goes on reporting a gap until it has noticed the backup that closed it.
    let closed = last_end.max(backups.latest.first().map(|backup| backup.time));
    (archive.has_gap && archive.caught_up > closed.map(|time| time + TimeDelta::seconds(10))).then_some(Need::Gap)
}
