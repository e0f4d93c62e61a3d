//! Takes a wish for a major upgrade and its Jobs, and gives how it stands before any member is touched.

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use serde_json::json;

use super::backups::{ending, pods_of};
use super::pod_trouble;
use crate::api::UpgradeStep::{Failed, Rehearsed, Rehearsing, Reverted, Waiting};
use crate::api::names::{PURPOSE_ANNOTATION, RETRY_UPGRADE_ANNOTATION, SERVER_CONTAINER};
use crate::api::{Desired, Hold, Problem, Reason, UpgradeStatus};
use crate::backup::rehearsal::Verdict;
use crate::backup::report::{Report, end_of_container};
use crate::plan::replication::{Cluster, Permit, UpgradeRequest};
use crate::plan::{Children, Snapshot};
use crate::protocol::{Ordinal, Release};
use crate::util::short_hash;

/// After this, its backup is too old to fall back on, and the schema may have changed.
const FRESH_FOR: TimeDelta = TimeDelta::hours(1);
const WINDOW: &str = "the next maintenance window";

#[derive(Default)]
pub struct RehearsalFacts {
    pub status: Option<UpgradeStatus>,
    /// For the decision about the record. `None` if the spec asks for no upgrade.
    pub request: Option<UpgradeRequest>,
    /// The purpose of the rehearsal's Job, while that should exist.
    pub job: Option<String>,
    pub pulls: Vec<Pull>,
    pub problems: Vec<Problem>,
}

/// The new image is brought to each member's node beforehand, since a kubelet stops a container before it pulls.
pub struct Pull {
    pub ordinal: Ordinal,
    pub node: String,
    pub purpose: String,
}

/// The upgrade that the spec asks for.
pub struct Wish {
    pub from: Release,
    /// What must pass first.
    pub obstacle: Option<&'static str>,
    /// For a maintenance window, to begin the rehearsal and to touch the members.
    pub rehearsal_waits: bool,
    pub upgrade_waits: bool,
}

pub fn of(
    snapshot: &Snapshot,
    cluster: &Cluster,
    stored: Option<&UpgradeStatus>,
    wish: Option<Wish>,
) -> RehearsalFacts {
    let (desired, now) = (&snapshot.desired, snapshot.now);
    let Some(wish) = wish else {
        return RehearsalFacts { status: stored.map(|stored| withdrawn(stored, now)), ..RehearsalFacts::default() };
    };
    let mut request = UpgradeRequest {
        image: desired.image.clone(),
        holds: desired.upgrade.hold_at.is_some(),
        deadline_seconds: desired.upgrade.deadline_seconds.map(i32::unsigned_abs),
        rehearsed: None,
    };
    if cluster.trusted_record().is_some_and(|record| record.upgrade.is_some()) {
        return RehearsalFacts { status: stored.cloned(), request: Some(request), ..RehearsalFacts::default() };
    }

    let refusal = refusal(desired, &wish);
    let obstacle = refusal.as_ref().map(|_| "the spec to be corrected").or(wish.obstacle);
    let fingerprint = fingerprint(desired);
    let known = stored.filter(|stored| stored.request.as_ref() == Some(&fingerprint));
    let is_held = desired.upgrade.hold_at == Some(Hold::Rehearsed);
    let mut status =
        next(snapshot, cluster, known, &wish, obstacle.or((wish.rehearsal_waits && !is_held).then_some(WINDOW)));
    status.request = Some(fingerprint);

    let pulls =
        if matches!(status.step, Rehearsing | Rehearsed) { pulls(desired, &snapshot.children) } else { Vec::new() };
    let has_pulled = pulls.iter().all(|pull| has_pulled(desired, &snapshot.children, pull));
    if status.step == Rehearsed {
        let wait = obstacle
            .or(wish.upgrade_waits.then_some(WINDOW))
            .or((!has_pulled).then_some("the members' nodes to pull the new image"));
        status.message = match wait {
            _ if is_held => "the rehearsal has passed; remove spec.upgrade.holdAt to go on".into(),
            Some(wait) => format!("the rehearsal has passed; waiting for {wait}"),
            None => "the rehearsal has passed".into(),
        };
        // Only what the status holds already is acted on, so that each step shows.
        let is_stored = known.is_some_and(|known| known.step == Rehearsed);
        request.rehearsed = permit(desired, &status, wish.from).filter(|_| is_stored && !is_held && wait.is_none());
    }
    let job = known.filter(|known| (known.step, status.step) == (Rehearsing, Rehearsing)).map(purpose);
    let failure = (status.step == Failed).then(|| Problem::new(Reason::UpgradeFailed, &status.message));
    let problems = refusal.into_iter().chain(failure).chain(trouble(snapshot, &pulls, job.is_some())).collect();
    RehearsalFacts { status: Some(status), request: Some(request), job, pulls, problems }
}

fn withdrawn(stored: &UpgradeStatus, now: DateTime<Utc>) -> UpgradeStatus {
    let status = UpgradeStatus { request: None, ..stored.clone() };
    match status.step {
        Waiting | Rehearsing | Rehearsed | Failed => {
            status.entering(Reverted, "the spec no longer asks for it".into(), now)
        }
        _ => status,
    }
}

fn refusal(desired: &Desired, wish: &Wish) -> Option<Problem> {
    if wish.from.image == desired.image {
        let problem = format!(
            "it holds {}; set it to an image of {}, or set spec.version back",
            wish.from.version, desired.version
        );
        return Some(Problem::invalid("image", problem));
    }
    let problem = "Switched needs a second member to keep the old version; raise spec.replicas";
    (desired.upgrade.hold_at == Some(Hold::Switched) && desired.replicas == 1)
        .then(|| Problem::invalid("upgrade.holdAt", problem))
}

/// All in the spec that could change the outcome. An upgrade that failed is not tried again until this changes.
fn fingerprint(desired: &Desired) -> String {
    let backup = desired.backup.get().map(|backup| &backup.spec);
    let (sizes, options) = ((desired.storage_size.get(), desired.resources.get()), desired.upgrade.deadline_seconds);
    let server = (&desired.version, &desired.image, desired.parameters.get(), &desired.databases);
    short_hash(json!([server, sizes, backup, options, desired.upgrade_retry]).to_string())
}

fn next(
    snapshot: &Snapshot,
    cluster: &Cluster,
    known: Option<&UpgradeStatus>,
    wish: &Wish,
    obstacle: Option<&str>,
) -> UpgradeStatus {
    let (desired, now) = (&snapshot.desired, snapshot.now);
    let is_wanted_now = desired.upgrade.hold_at != Some(Hold::Rehearsed);
    match known {
        Some(known) if known.step == Failed => known.clone(),
        Some(known) if known.step == Rehearsed && !(is_wanted_now && now - known.since > FRESH_FOR) => known.clone(),
        Some(known) if known.step == Rehearsing && !cluster.settings.hibernating => after_job(snapshot, known),
        _ => {
            let (step, message) = match obstacle {
                Some(obstacle) => (Waiting, format!("waiting for {obstacle}")),
                None => (Rehearsing, format!("the Job {} upgrades a fresh backup", desired.names.rehearsal_job())),
            };
            let since = known.filter(|known| known.step == step).map_or(now.trunc_subsecs(0), |known| known.since);
            let (from, to) = (wish.from.version.clone(), desired.version.clone());
            UpgradeStatus { from, to, step, since, message, committed_at: None, rehearsal: None, request: None }
        }
    }
}

fn purpose(status: &UpgradeStatus) -> String {
    short_hash(json!([status.request, status.since]).to_string())
}

fn job_for<'a>(children: &'a Children, name: &str, purpose: &str) -> Option<&'a Job> {
    let job = children.jobs.get(name)?;
    job.annotations().get(PURPOSE_ANNOTATION).is_some_and(|noted| noted == purpose).then_some(job)
}

fn after_job(snapshot: &Snapshot, known: &UpgradeStatus) -> UpgradeStatus {
    let Snapshot { desired, children, now, .. } = snapshot;
    let Some(job) = job_for(children, &desired.names.rehearsal_job(), &purpose(known)) else { return known.clone() };
    let pods = pods_of(job, children);
    let ends = || pods.iter().filter_map(|pod| end_of_container(pod, SERVER_CONTAINER));
    let cause = match (ends().find_map(|end| serde_json::from_str(end.message.as_ref()?).ok()), ending(job)) {
        (Some(Verdict::Passed { version, rehearsal }), _) => {
            let passed = UpgradeStatus { to: version, rehearsal: Some(rehearsal), ..known.clone() };
            return passed.entering(Rehearsed, String::new(), *now);
        }
        (Some(Verdict::Refused(cause)), _) => cause,
        (None, Some(ending)) if ending.type_ == "Failed" => {
            let of_backup = pods.iter().find_map(|pod| Report::of_pod(pod)?.error);
            let said = ends().find_map(|end| end.reason.clone()).or(ending.message.clone()).unwrap_or_default();
            of_backup.unwrap_or(format!("see the logs of the Job {}: {said}", job.name_any()))
        }
        (None, _) => return known.clone(),
    };
    known.clone().entering(Failed, failure_message("the rehearsal failed, and no member was touched", &cause), *now)
}

pub fn failure_message(what: &str, cause: &str) -> String {
    format!(
        "{what}: {cause}. To try again with the same spec, give the annotation {RETRY_UPGRADE_ANNOTATION} a new value"
    )
}

fn permit(desired: &Desired, status: &UpgradeStatus, from: Release) -> Option<Permit> {
    let (rehearsal, to) =
        (status.rehearsal.as_ref()?, Release { version: status.to.clone(), image: desired.image.clone() });
    Some(Permit {
        from,
        to,
        seconds: rehearsal.seconds.unsigned_abs(),
        needs_bytes: rehearsal.needs_bytes.unsigned_abs(),
    })
}

fn pulls(desired: &Desired, children: &Children) -> Vec<Pull> {
    let nodes =
        children.member_pods().filter_map(|(ordinal, pod)| Some((ordinal, pod.spec.as_ref()?.node_name.clone()?)));
    nodes
        .map(|(ordinal, node)| Pull { ordinal, purpose: short_hash(format!("{} {node}", desired.image)), node })
        .collect()
}

/// One that failed, as on a node without room for it, only costs time later.
fn has_pulled(desired: &Desired, children: &Children, pull: &Pull) -> bool {
    job_for(children, &desired.names.pull_job(pull.ordinal), &pull.purpose).is_some_and(|job| {
        ending(job).is_some()
            || pods_of(job, children).iter().any(|pod| end_of_container(pod, SERVER_CONTAINER).is_some())
    })
}

fn trouble(snapshot: &Snapshot, pulls: &[Pull], is_rehearsing: bool) -> Option<Problem> {
    let Snapshot { desired, children, now, .. } = snapshot;
    let names = pulls.iter().map(|pull| desired.names.pull_job(pull.ordinal));
    let jobs =
        names.chain(is_rehearsing.then(|| desired.names.rehearsal_job())).filter_map(|name| children.jobs.get(&name));
    let pods = jobs.filter(|job| ending(job).is_none()).flat_map(|job| pods_of(job, children));
    pods.filter_map(|pod| pod_trouble::of(pod, children, *now)).next()
}
