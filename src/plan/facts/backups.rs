//! Takes the backup Jobs and their pods' reports, and gives how the backups stand.

use chrono::{DateTime, Utc};
use k8s_openapi::api::batch::v1::{Job, JobCondition};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::stores::StoreFacts;
use crate::api::names::BACKUP;
use crate::api::{BackupStatus, DatabaseStatus, Problem, Reason};
use crate::backup::report::Report;
use crate::plan::Children;
use crate::plan::children::{is_component, is_deleted, is_older, utc};
use crate::plan::replication::Cluster;
use crate::protocol::Record;

/// In seconds: how long a pod may run on after its backup before its Job counts as ended.
const LINGERING: i64 = 10;

pub struct BackupFacts<'a> {
    pub runs: Vec<Run<'a>>,
    pub location: Option<String>,
    /// Newest first.
    pub latest: Vec<BackupStatus>,
    /// The last run failed, or found the logs before it damaged.
    pub problem: Option<Problem>,
    /// The stored status has all of this, so no Job is needed to remember it.
    pub is_recorded: bool,
}

/// One backup Job.
pub struct Run<'a> {
    pub job: &'a Job,
    pub pods: Vec<&'a Pod>,
    pub end: Option<End>,
}

#[derive(Clone, Copy)]
pub struct End {
    pub time: Option<DateTime<Utc>>,
    pub has_failed: bool,
    /// The backup has ended, but an injected sidecar keeps its Job running.
    pub lingers: bool,
}

impl BackupFacts<'_> {
    pub fn is_running(&self) -> bool {
        self.runs.iter().any(|run| run.end.is_none())
    }

    /// When the last good backup ended.
    pub fn last(&self) -> Option<DateTime<Utc>> {
        self.latest.first().map(|backup| backup.time)
    }

    /// When the latest Job ended, well or not.
    pub fn last_end(&self) -> Option<DateTime<Utc>> {
        self.runs.iter().filter_map(|run| run.end?.time).max()
    }
}

pub fn of<'a>(
    children: &'a Children,
    stored: &DatabaseStatus,
    cluster: &Cluster,
    stores: &StoreFacts,
) -> BackupFacts<'a> {
    let archive = cluster.trusted_record().map(Record::archive_id);
    let status = Some(stored).filter(|status| status.archive_id.as_deref() == archive);
    let in_force = stores.in_force.as_ref().filter(|destination| Some(destination.archive.as_str()) == archive);
    let location = in_force.map(|destination| destination.location()).or_else(|| status?.backup_location.clone());
    let known = status.filter(|status| status.backup_location == location).map(|status| status.backups.clone());
    let known = known.unwrap_or_default();

    // Each report sums up the whole catalog, so the newest one makes up for any that was missed.
    let reports: Vec<_> = children.pods.values().filter_map(|pod| Report::of_pod(pod)).collect();
    let is_news = |report: &&Report| {
        Some(&report.location) == location.as_ref() && report.listed > known.first().map(|backup| backup.time)
    };
    let newest = reports.iter().filter(is_news).max_by_key(|report| report.listed);
    let latest = newest.map_or(known, |report| report.backups.clone());

    let jobs = children.jobs.values().map(|job| &**job).filter(|job| is_component(*job, BACKUP));
    let runs = jobs.map(|job| run(job, children, cluster.now)).collect();
    let mut facts = BackupFacts { runs, location, latest, problem: None, is_recorded: false };
    // A report goes with its Job, and deleting that mends nothing. So the status keeps it until the next good backup.
    let noted = stored.backup_problem.clone().filter(|_| stored.last_backup == facts.last());
    facts.problem = failure(&facts).or(noted).or_else(|| unsound_logs(&reports, facts.last()));
    facts.is_recorded = facts.latest == stored.backups && facts.problem == stored.backup_problem;
    facts
}

/// The condition by which Kubernetes says that the Job is over.
pub fn ending(job: &Job) -> Option<&JobCondition> {
    let mut conditions = job.status.as_ref()?.conditions.as_ref()?.iter();
    conditions.find(|condition| condition.status == "True" && matches!(&*condition.type_, "Complete" | "Failed"))
}

pub fn pods_of<'a>(job: &Job, children: &'a Children) -> Vec<&'a Pod> {
    let is_owned =
        |pod: &&Pod| pod.owner_references().iter().any(|owner| Some(&owner.uid) == job.metadata.uid.as_ref());
    children.pods.values().map(|pod| &**pod).filter(is_owned).collect()
}

fn run<'a>(job: &'a Job, children: &'a Children, now: DateTime<Utc>) -> Run<'a> {
    let pods = pods_of(job, children);
    let end = ending(job).map(|ending| End {
        time: ending.last_transition_time.as_ref().map(utc),
        has_failed: ending.type_ == "Failed",
        lingers: false,
    });
    Run { job, end: end.or_else(|| lingering(&pods, now)), pods }
}

fn lingering(pods: &[&Pod], now: DateTime<Utc>) -> Option<End> {
    let has_ended = |pod: &Pod| {
        matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
    };
    // One that is being deleted gets a successor.
    let mut alive = pods.iter().copied().filter(|pod| !has_ended(pod) && !is_deleted(*pod));
    let end = Report::end_of(alive.next()?).filter(|_| alive.next().is_none())?;
    let time = end.finished_at.as_ref();
    is_older(time, LINGERING, now).then(|| End { time: time.map(utc), has_failed: end.exit_code != 0, lingers: true })
}

/// Why the last run failed, if no backup has succeeded since.
fn failure(facts: &BackupFacts) -> Option<Problem> {
    let ended = facts.runs.iter().filter_map(|run| Some((run, run.end?)));
    let (run, _) =
        ended.max_by_key(|(_, end)| end.time).filter(|(_, end)| end.has_failed && end.time >= facts.last())?;
    let reported = run.pods.iter().find_map(|pod| Report::of_pod(pod)?.error);
    let cause = reported.or_else(|| ending(run.job)?.message.clone()).unwrap_or("it was killed".into());
    Some(Problem::new(Reason::BackupFailed, format!("the Job {} failed: {cause}", run.job.name_any())))
}

/// What the run that made the last backup found wrong with the logs before it.
fn unsound_logs(reports: &[Report], last: Option<DateTime<Utc>>) -> Option<Problem> {
    let mut of_last = reports.iter().filter(|report| report.backups.first().map(|backup| backup.time) == last);
    let cause = of_last.find_map(|report| report.unsound_logs.as_ref())?;
    let message = format!(
        "the last backup is good, but the moments between it and the one before may not be restorable: {cause}"
    );
    Some(Problem::new(Reason::LogsDamaged, message))
}
