//! `backup` and `backups`.

use chrono::Utc;
use database_operator::api::ConditionType;
use database_operator::api::Reason;
use database_operator::api::names::BACKUP;
use database_operator::backup::report::Stage;
use database_operator::backup::report::{BACKUPS_LISTED, Report};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use crate::kubectl::{Found, Kubectl};
use crate::screen::{self, Output, ago, bytes, moment};
use crate::waiting::{Progress, STALL_GRACE};
use crate::{Change, Failure, Result};

#[derive(clap::Args)]
pub struct Options {
    /// The Database
    name: String,
    #[command(flatten)]
    output: Output,
}

pub fn check_wanted(found: &Found) -> Result {
    let missing = || {
        Failure::new(
            format!("{} has no backups configured", found.names.name),
            "add spec.backup with a schedule, such as \"0 2 * * *\"",
        )
    };
    found.database.spec.backup.as_ref().map(drop).ok_or_else(missing)
}

pub fn take(kubectl: &Kubectl, change: &Change) -> Result {
    let before = kubectl.database(&change.name)?;
    check_wanted(&before)?;
    if before.database.spec.hibernate {
        before.check_awake()?;
    }
    // A Job's name has room for 63 characters.
    let job = format!("{}-{}", before.names.backup(), Utc::now().timestamp());
    let created = kubectl.text(&["create", "job", &job, &format!("--from=cronjob/{}", before.names.backup())]);
    created.map_err(|failure| Failure { hint: failure.hint.or(Some(before.command("status", ""))), ..failure })?;
    let mut made = None;
    let after = change.ending.wait(kubectl, &change.name, STALL_GRACE * 6, |found| {
        let pods: Vec<Pod> = kubectl.list("pods", &format!("job-name={job}"))?;
        let Some(job) = kubectl.get::<Job>("jobs", &job)? else {
            // The operator deletes a Job that a sidecar keeps running.
            if made.as_ref().is_some_and(|made| found.status.backups.contains(made)) {
                return Ok(Progress::Done);
            }
            // A later Job that has ended replaces it in the CronJob's history.
            let gone = Failure::new(format!("the Job {job} is gone"), found.command("backups", ""));
            return Ok(Progress::Failed(gone));
        };
        let newest = pods.iter().max_by_key(|pod| pod.creation_timestamp());
        let report = newest.and_then(Report::of_pod);
        let is = |kind: &str| {
            job.status
                .iter()
                .flat_map(|status| status.conditions.iter().flatten())
                .find(|condition| condition.type_ == kind && condition.status == "True")
        };
        made =
            report.as_ref().filter(|report| report.error.is_none()).and_then(|report| report.backups.first().cloned());
        Ok(if let Some(failed) = is("Failed") {
            let cause = report.and_then(|report| report.error).or(failed.message.clone()).unwrap_or_default();
            Progress::Failed(Failure::new(format!("the backup failed: {cause}"), found.command("logs", "--backups")))
        } else if is("Complete").is_none() {
            running(kubectl, found, newest)
        } else if made.as_ref().is_some_and(|made| !found.status.backups.contains(made)) {
            Progress::Stalled("the backup is stored, and the operator hasn't listed it yet".into())
        } else {
            Progress::Done
        })
    })?;
    match made {
        Some(made) => change.ending.output.print(&made, || {
            let verified = if made.verified { "verified" } else { "not verified" };
            format!("the backup {} holds {}, and is {verified}", made.name, bytes(made.size as f64))
        }),
        None => change.ending.conclude(&after, "the backup has ended"),
    }
}

/// Why a backup's pod may never start.
const POD_TROUBLES: [Reason; 4] =
    [Reason::ClaimUnbound, Reason::Unschedulable, Reason::ImageUnavailable, Reason::ContainerFailing];

fn running(kubectl: &Kubectl, found: &Found, pod: Option<&Pod>) -> Progress {
    let Some(pod) = pod.map(|pod| (pod.name_any(), pod.status.as_ref().and_then(|status| status.phase.as_deref())))
    else {
        return Progress::Stalled("the Job has no pod yet".into());
    };
    let (name, Some("Running" | "Succeeded" | "Failed")) = pod else {
        let trouble = found
            .status
            .condition(ConditionType::BackupHealthy)
            .filter(|condition| condition.reason().is_some_and(|reason| POD_TROUBLES.contains(&reason)));
        return trouble.map_or(Progress::Doing("its pod is starting".into()), |condition| {
            Progress::Stalled(condition.message.clone())
        });
    };
    let log = kubectl.text(&["logs", &name, "--container", BACKUP, "--tail=200"]).unwrap_or_default();
    let step = log.lines().rev().find_map(|line| serde_json::from_str::<Stage>(line).ok());
    Progress::Doing(step.map_or("its pod runs".into(), |step| step.doing))
}

pub fn list(kubectl: &Kubectl, Options { name, output }: &Options) -> Result {
    let found = kubectl.database(name)?;
    let status = &found.status;
    if status.backups.is_empty() {
        check_wanted(&found)?;
    }
    let listing = json!({"location": status.backup_location, "recoveryWindow": status.recovery_window, "backups": status.backups});
    output.print(&listing, || {
        if status.backups.is_empty() {
            return format!("{name} has no backup yet; take one with {}", found.command("backup", ""));
        }
        let rows = status.backups.iter().map(|backup| {
            let verified = if backup.verified { "yes" } else { "no" };
            vec![backup.name.clone(), moment(backup.time), ago(backup.time), bytes(backup.size as f64), verified.into()]
        });
        let mut lines = vec![screen::table(&["NAME", "ENDED", "AGE", "SIZE", "VERIFIED"], rows), String::new()];
        let more = if status.backups.len() >= BACKUPS_LISTED { ", with any older ones" } else { "" };
        lines.extend(status.backup_location.iter().map(|location| format!("They are in {location}{more}.")));
        let window = status.recovery_window.iter();
        lines.extend(window.map(|window| {
            format!("Any moment from {} to {} can be restored.", moment(window.from), moment(window.to))
        }));
        lines.join("\n")
    })
}
