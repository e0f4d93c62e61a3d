//! The backup CronJob. Its pods read a member over the network, and never mount a data claim.

use serde_json::{Value, json};

use super::{AgentImage, PodSettings, claims, labels, owned_metadata, pod};
use crate::api::names::{BACKUP, COMPONENT_LABEL, RESTORE};
use crate::api::{Desired, DesiredBackup};
use crate::backup::access::BACKUP_FILE;
use crate::backup::job::DEADLINE;
use crate::engine;

pub const CLAIM: &str = "/backups";
/// A finished pod keeps its scratch volume.
const KEPT_SECONDS: u32 = 3600;

/// Where a Job unpacks a copy of the data.
#[derive(Debug, PartialEq)]
pub enum Scratch {
    /// A volume of its own, of this storage class or else of the default one.
    Volume(Option<String>),
    NodeDisk,
}

/// A Job that no schedule has made, from what `render` gave.
pub fn job(desired: &Desired, cron_job: &Value, name: &str, is_after_gap: bool) -> Value {
    let mut spec = cron_job["spec"]["jobTemplate"]["spec"].clone();
    if let Some(flags) = spec["template"]["spec"]["containers"][0]["args"].as_array_mut() {
        flags.extend(is_after_gap.then(|| "--after-gap".into()));
    }
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": owned_metadata(desired, name, BACKUP),
        "spec": spec,
    })
}

pub fn render(
    desired: &Desired,
    backup: &DesiredBackup,
    members: &PodSettings,
    agent: &AgentImage,
    data_bytes: u64,
    scratch: &Scratch,
) -> Value {
    let names = &desired.names;
    let host = |ordinal| names.host(&format!("{}.{}", names.pod(ordinal), names.members_service()));
    let flags = [
        format!("--engine={}", desired.engine.profile().name),
        format!("--hosts={}", (0..desired.replicas).map(host).collect::<Vec<_>>().join(",")),
        format!("--access={}/{BACKUP_FILE}", pod::STORE),
        format!("--retention-days={}", backup.spec.retention),
        format!("--volume-bytes={data_bytes}"),
        "--report=/dev/termination-log".into(),
    ];
    let flags = flags.into_iter().chain((!backup.spec.verify).then(|| "--no-verify".into()));
    let container = json!({
        "name": BACKUP,
        "command": [pod::BINARY, "backup"],
        "args": flags.chain(pod::path_flags()).collect::<Value>(),
    });
    let scratch = match scratch {
        _ if !backup.spec.verify && !engine::backup_needs_scratch(desired.engine) => {
            json!({"name": "scratch", "emptyDir": {}})
        }
        Scratch::Volume(class) => {
            let spec = claims::spec(data_bytes, class.as_deref());
            json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}})
        }
        Scratch::NodeDisk => json!({"name": "scratch", "emptyDir": {"sizeLimit": claims::quantity(data_bytes)}}),
    };
    let (mount, store) = pod::store(names, &[BACKUP_FILE]);
    let (mut mounts, mut volumes) =
        (vec![mount, json!({"name": "scratch", "mountPath": pod::VOLUME})], vec![store, scratch]);
    if backup.spec.s3.is_none() {
        mounts.push(json!({"name": "claim", "mountPath": CLAIM}));
        volumes.push(json!({"name": "claim", "persistentVolumeClaim": {"claimName": names.backup()}}));
    }
    let settings = PodSettings { resources: backup.resources.clone(), ..members.clone() };
    let mut pod = pod::spec(&settings, agent, &names.backup_tls_secret(), container, mounts, volumes);
    // A restore may have the claim attached to its node.
    let term =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {COMPONENT_LABEL: RESTORE}}});
    let beside = json!([{"weight": 100, "podAffinityTerm": term}]);
    pod["affinity"] = json!({"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": beside}});
    pod["restartPolicy"] = json!("Never");
    json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": owned_metadata(desired, &names.backup(), BACKUP),
        "spec": {
            "schedule": backup.spec.schedule.trim(),
            "timeZone": backup.spec.time_zone.as_deref().unwrap_or("UTC"),
            "suspend": backup.spec.suspend,
            "concurrencyPolicy": "Forbid",
            "successfulJobsHistoryLimit": 1,
            "failedJobsHistoryLimit": 1,
            "jobTemplate": {
                "metadata": {"labels": labels(desired, BACKUP)},
                "spec": {
                    "backoffLimit": 1,
                    "activeDeadlineSeconds": DEADLINE.num_seconds(),
                    "ttlSecondsAfterFinished": KEPT_SECONDS,
                    "template": {"metadata": settings.metadata(labels(desired, BACKUP)), "spec": pod},
                },
            },
        },
    })
}
