//! The backup CronJob. Its pods read a member over the network, and never mount a data claim.

use k8s_openapi::api::batch::v1::{CronJob, CronJobSpec, Job, JobSpec, JobTemplateSpec};
use k8s_openapi::api::core::v1::{Affinity, PodAffinity, PodSpec, PodTemplateSpec, Volume};
use kube::api::ObjectMeta;

use super::volumes::{self, mount};
use super::{AgentImage, PodSettings, claims, metadata, pod};
use crate::api::names::{BACKUP, COMPONENT_LABEL, RESTORE};
use crate::api::{Desired, DesiredBackup};
use crate::backup::access::BACKUP_FILE;
use crate::backup::job::DEADLINE;
use crate::engine;

pub const CLAIM: &str = "/backups";
/// A finished pod keeps its scratch volume.
const KEPT_SECONDS: i32 = 3600;

/// Where a Job unpacks a copy of the data.
#[derive(Debug, PartialEq)]
pub enum Scratch {
    /// A volume of its own, of this storage class or else of the default one.
    Volume(Option<String>),
    NodeDisk,
}

/// All that a backup's pod is made from.
pub struct BackupPod<'a> {
    pub desired: &'a Desired,
    pub backup: &'a DesiredBackup,
    pub members: &'a PodSettings,
    pub agent: &'a AgentImage,
    pub data_bytes: u64,
    pub scratch: Scratch,
}

pub fn render(pod: &BackupPod, is_suspended: bool) -> CronJob {
    let (desired, spec) = (pod.desired, &pod.backup.spec);
    let job_metadata = ObjectMeta { labels: Some(metadata::labels(desired, BACKUP)), ..Default::default() };
    CronJob {
        metadata: metadata::owned(desired, &desired.names.backup(), BACKUP),
        spec: Some(CronJobSpec {
            schedule: spec.schedule.trim().into(),
            time_zone: Some(spec.time_zone.as_deref().unwrap_or("UTC").into()),
            suspend: Some(is_suspended),
            concurrency_policy: Some("Forbid".into()),
            successful_jobs_history_limit: Some(1),
            failed_jobs_history_limit: Some(1),
            job_template: JobTemplateSpec { metadata: Some(job_metadata), spec: Some(pod.job_spec(false)) },
            ..Default::default()
        }),
        status: None,
    }
}

/// A Job that no schedule has made.
pub fn job(pod: &BackupPod, name: &str, is_after_gap: bool) -> Job {
    Job { metadata: metadata::owned(pod.desired, name, BACKUP), spec: Some(pod.job_spec(is_after_gap)), status: None }
}

impl BackupPod<'_> {
    fn job_spec(&self, is_after_gap: bool) -> JobSpec {
        let metadata = pod::metadata(self.members, metadata::labels(self.desired, BACKUP));
        JobSpec {
            backoff_limit: Some(1),
            active_deadline_seconds: Some(DEADLINE.num_seconds()),
            ttl_seconds_after_finished: Some(KEPT_SECONDS),
            template: PodTemplateSpec { metadata: Some(metadata), spec: Some(self.pod_spec(is_after_gap)) },
            ..Default::default()
        }
    }

    fn pod_spec(&self, is_after_gap: bool) -> PodSpec {
        let names = &self.desired.names;
        let (store_mount, store) = pod::store(names, &[BACKUP_FILE]);
        let mut mounts = vec![store_mount, mount("scratch", pod::VOLUME)];
        let mut volumes = vec![store, self.scratch_volume()];
        if self.backup.spec.bucket().is_none() {
            mounts.push(mount("claim", CLAIM));
            volumes.push(volumes::claim("claim", &names.backup(), false));
        }
        // A restore may have the claim attached to its node.
        let restores = metadata::matching([(COMPONENT_LABEL.into(), RESTORE.into())].into());
        let beside = vec![pod::affinity_term(100, pod::NODE_TOPOLOGY, restores)];
        let beside =
            PodAffinity { preferred_during_scheduling_ignored_during_execution: Some(beside), ..Default::default() };
        let settings = PodSettings { resources: self.backup.resources.clone(), ..self.members.clone() };
        let container = pod::container(BACKUP, "backup", self.flags(is_after_gap));
        PodSpec {
            affinity: Some(Affinity { pod_affinity: Some(beside), ..Default::default() }),
            restart_policy: Some("Never".into()),
            ..pod::spec(&settings, self.agent, &names.backup_tls_secret(), container, mounts, volumes)
        }
    }

    fn flags(&self, is_after_gap: bool) -> Vec<String> {
        let mut flags = backup_flags(self.desired, &self.members.image, self.backup.spec.retention, self.data_bytes);
        flags.extend((!self.backup.spec.verify).then(|| "--no-verify".into()));
        flags.extend(is_after_gap.then(|| "--after-gap".into()));
        flags
    }

    fn scratch_volume(&self) -> Volume {
        let needs_room = self.backup.spec.verify || engine::backup_needs_scratch(self.desired.engine);
        if needs_room { self.scratch.volume(self.data_bytes) } else { volumes::on_node_disk("scratch", None) }
    }
}

/// Those that every backup needs.
pub(super) fn backup_flags(desired: &Desired, image: &str, retention_days: i32, data_bytes: u64) -> Vec<String> {
    let names = &desired.names;
    let host = |ordinal| names.host(&format!("{}.{}", names.pod(ordinal), names.members_service()));
    let own = [
        format!("--engine={}", desired.engine.profile().name),
        format!("--image={image}"),
        format!("--hosts={}", (0..desired.replicas).map(host).collect::<Vec<_>>().join(",")),
        format!("--access={}/{BACKUP_FILE}", pod::STORE),
        format!("--retention-days={retention_days}"),
        format!("--volume-bytes={data_bytes}"),
        format!("--report={}", pod::TERMINATION_LOG),
    ];
    own.into_iter().chain(pod::path_flags()).collect()
}

impl Scratch {
    pub(super) fn volume(&self, bytes: u64) -> Volume {
        match self {
            Self::Volume(class) => volumes::ephemeral("scratch", claims::spec(bytes, class.as_deref())),
            Self::NodeDisk => volumes::on_node_disk("scratch", Some(claims::quantity(bytes))),
        }
    }
}
