//! Starts a backup when the present can't be restored without one: the store has none of this major version, or its
//! logs have a gap.

use chrono::{DateTime, TimeDelta, Utc};
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::names::{RENDERED_ANNOTATION, UNSCHEDULED_ANNOTATION};
use crate::manifests::cron_job::{self, BackupPod};
use crate::plan::facts::backups::BackupFacts;
use crate::plan::replication::Cluster;
use crate::plan::{Children, Step};
use crate::protocol::{self, MemberState};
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

/// The CronJob must be in force, and not suspended.
pub fn steps(
    children: &Children,
    cluster: &Cluster,
    backups: &BackupFacts,
    pod: &BackupPod,
    upgraded_at: Option<DateTime<Utc>>,
) -> Vec<Step> {
    let (desired, now) = (pod.desired, cluster.now);
    let need = settled_primary(cluster)
        .and_then(|primary| need(backups, primary, pod.backup.spec.bucket().is_some(), upgraded_at));
    let (Some(need), Some(live)) = (need, children.cron_jobs.get(&desired.names.backup())) else { return Vec::new() };
    // Whoever changes the store or the Job may have mended the cause of a failure, and needn't wait.
    let store = (children.store_secret().map(|secret| secret.resource_version()), &backups.location, upgraded_at);
    let setup = short_hash(json!([live.annotations().get(RENDERED_ANNOTATION), store, need == Need::Gap]).to_string());
    let last_end = backups.last_end();
    let note = live.annotations().get(UNSCHEDULED_ANNOTATION);
    let last = note.and_then(|note| serde_json::from_str::<Attempt>(note).ok());
    let last = last.filter(|last| last.setup == setup && now < last.began + FORGOTTEN_AFTER);
    if last.as_ref().is_some_and(|last| now < last.began.max(last_end.unwrap_or(last.began)) + last.pause()) {
        return Vec::new();
    }

    // A pass that hasn't yet seen this one's writes arrives at the same name, and so can't start a second Job.
    let name =
        format!("{}-{}", live.name_any(), truncate(&short_hash(json!([live.uid(), note, setup]).to_string()), 8));
    let job = cron_job::job(pod, &name, need == Need::Gap);
    let attempt = Attempt { began: now, retries: last.map_or(0, |last| last.retries.saturating_add(1)), setup };
    let patch = json!({"metadata": {"annotations": {UNSCHEDULED_ANNOTATION: json!(attempt).to_string()}}});
    // An ended Job keeps its scratch volume.
    let earlier = jobs(backups, &desired.uid).filter(|job| job.name_any() != name);
    [Step::create(&job), Step::patch(&**live, patch)].into_iter().chain(earlier.filter_map(Step::delete)).collect()
}

/// The backup Jobs that belong to the Database with that `uid`, and not to its CronJob.
pub fn jobs<'a>(backups: &'a BackupFacts, uid: &'a str) -> impl Iterator<Item = &'a Job> {
    backups
        .runs
        .iter()
        .map(|run| run.job)
        .filter(move |job| job.owner_references().iter().any(|owner| owner.uid == uid))
}

/// A change of primary would fail the backup.
fn settled_primary(cluster: &Cluster) -> Option<&MemberState> {
    let is_settled = cluster.trusted_record().is_some_and(|record| {
        let is_upgrading = record.upgrade.as_ref().is_some_and(|upgrade| upgrade.step != protocol::Step::Finishing);
        record.was_complete() && record.change.is_none() && !is_upgrading
    }) && !cluster.members.values().any(|member| member.outdated);
    cluster.open_primary().filter(|primary| is_settled && !primary.is_stalled() && !primary.leaving)
}

fn need(
    backups: &BackupFacts,
    primary: &MemberState,
    archives_logs: bool,
    upgraded_at: Option<DateTime<Utc>>,
) -> Option<Need> {
    if backups.is_running() {
        return None;
    }
    let has_none = backups.last().is_none_or(|last| Some(last) < upgraded_at);
    if !archives_logs {
        return has_none.then_some(Need::FirstBackup);
    }
    // A store that takes no logs takes no backup either.
    let archive = primary.archive.as_ref().filter(|archive| {
        Some(&archive.location) == backups.location.as_ref() && archive.caught_up.is_some() && archive.problem.is_none()
    })?;
    if has_none {
        return Some(Need::FirstBackup);
    }
    // The archiver goes on reporting a gap until it has noticed the backup that closed it.
    let closed = backups.last_end().max(backups.last());
    (archive.has_gap && archive.caught_up > closed.map(|time| time + TimeDelta::seconds(10))).then_some(Need::Gap)
}
