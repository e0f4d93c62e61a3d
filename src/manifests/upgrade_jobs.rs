//! The Jobs of a major upgrade. None mounts a data claim.

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{Container, PodSpec, PodTemplateSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::cron_job::{self, Scratch};
use super::metadata::{self, annotate};
use super::volumes::{self, mount};
use super::{AgentImage, PodSettings, pod};
use crate::api::names::{BACKUP, PURPOSE_ANNOTATION, REHEARSAL_ANNOTATION, SERVER_CONTAINER, UPGRADE};
use crate::api::{Desired, PodAdditions};
use crate::backup::access::BACKUP_FILE;
use crate::backup::job::DEADLINE;
use crate::backup::rehearsal::{SCRIPT_VARIABLE, Script};
use crate::protocol::Ordinal;

const PULL_SECONDS: i64 = 900;

pub struct UpgradePods<'a> {
    pub desired: &'a Desired,
    /// With the old image.
    pub members: &'a PodSettings,
    pub agent: &'a AgentImage,
}

impl UpgradePods<'_> {
    /// Its last init container takes a backup on the old image, and its container upgrades that on the new one.
    pub fn rehearsal(&self, purpose: &str, script: &Script, scratch: &Scratch) -> Job {
        let (desired, names, backup) = (self.desired, &self.desired.names, self.desired.backup.get());
        let (store_mount, store) = pod::store(names, &[BACKUP_FILE]);
        let mut mounts = vec![store_mount, mount("scratch", pod::VOLUME)];
        // The copy stays while the backup before it is checked.
        let mut volumes = vec![store, scratch.volume(script.storage_bytes.saturating_mul(2))];
        if backup.is_some_and(|backup| backup.spec.bucket().is_none()) {
            mounts.push(mount("claim", cron_job::CLAIM));
            volumes.push(volumes::claim("claim", &names.backup(), false));
        }
        let resources = backup
            .map_or_else(|| self.modest(desired.engine.profile().memory_request), |backup| backup.resources.clone());
        let spec_with = |image: &str, container: Container| {
            let env =
                Some(vec![pod::variable(SCRIPT_VARIABLE, &format!("metadata.annotations['{REHEARSAL_ANNOTATION}']"))]);
            let settings = PodSettings { image: image.into(), resources: resources.clone(), ..self.members.clone() };
            let container = Container { env, ..container };
            pod::spec(&settings, self.agent, &names.backup_tls_secret(), container, mounts.clone(), volumes.clone())
        };

        let retention = backup.map_or(1, |backup| backup.spec.retention);
        let mut copying = cron_job::backup_flags(desired, &self.members.image, retention, script.storage_bytes);
        copying.extend(backup.is_none().then(|| "--no-store".into()));
        let old = spec_with(&self.members.image, pod::container(BACKUP, "prepare-rehearsal", copying));
        let own = [format!("--engine={}", desired.engine.profile().name), format!("--report={}", pod::TERMINATION_LOG)];
        let mut spec = spec_with(
            &desired.image,
            pod::container(SERVER_CONTAINER, "rehearse", own.into_iter().chain(pod::path_flags())),
        );
        spec.init_containers.get_or_insert_default().extend(old.containers);

        let mut template = self.template(spec);
        annotate(
            template.metadata.get_or_insert_default(),
            REHEARSAL_ANNOTATION,
            serde_json::json!(script).to_string(),
        );
        // A failover fails the backup, and is no reason to give up.
        let (backoff_limit, active_deadline_seconds) = (Some(2), Some(DEADLINE.num_seconds() * 2));
        self.job(
            &names.rehearsal_job(),
            purpose,
            JobSpec { backoff_limit, active_deadline_seconds, template, ..Default::default() },
        )
    }

    /// It ends as soon as it has started.
    pub fn pull(&self, ordinal: Ordinal, node: &str, purpose: &str) -> Job {
        let (names, image) = (&self.desired.names, self.desired.image.clone());
        let settings = PodSettings {
            image,
            resources: self.modest("32Mi"),
            additions: PodAdditions::default(),
            ..self.members.clone()
        };
        let container = pod::container(SERVER_CONTAINER, "--version", []);
        let spec = pod::spec(&settings, self.agent, &names.backup_tls_secret(), container, Vec::new(), Vec::new());
        let template = self.template(PodSpec { node_name: Some(node.into()), ..spec });
        let spec = JobSpec {
            backoff_limit: Some(0),
            active_deadline_seconds: Some(PULL_SECONDS),
            template,
            ..Default::default()
        };
        self.job(&names.pull_job(ordinal), purpose, spec)
    }

    /// It must fit beside the members, and a quota may demand the limits.
    fn modest(&self, memory: &str) -> ResourceRequirements {
        let requests =
            [("cpu", "10m"), ("memory", memory)].map(|(name, amount)| (name.to_owned(), Quantity(amount.into())));
        let mut limits = self.members.resources.limits.clone().unwrap_or_default();
        limits.retain(|name, _| requests.iter().any(|(requested, _)| requested == name));
        ResourceRequirements { requests: Some(requests.into()), limits: Some(limits), claims: None }
    }

    fn template(&self, spec: PodSpec) -> PodTemplateSpec {
        let metadata = pod::metadata(self.members, metadata::labels(self.desired, UPGRADE));
        PodTemplateSpec {
            metadata: Some(metadata),
            spec: Some(PodSpec { restart_policy: Some("Never".into()), ..spec }),
        }
    }

    fn job(&self, name: &str, purpose: &str, spec: JobSpec) -> Job {
        let mut metadata = metadata::owned(self.desired, name, UPGRADE);
        annotate(&mut metadata, PURPOSE_ANNOTATION, purpose);
        Job { metadata, spec: Some(spec), status: None }
    }
}
