//! What a backup Job tells the operator, through its container's termination message.

use chrono::{DateTime, Utc};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use serde::{Deserialize, Serialize};

use crate::api::BackupStatus;
use crate::api::names::BACKUP;

/// Kubernetes keeps 4 KiB of a termination message.
pub const BACKUPS_LISTED: usize = 5;
pub const LONGEST_ERROR: usize = 1000;

/// It sums up the catalog, so that the next run makes up for a report that was lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub location: String,
    /// When `backups` was read from the store, if it was.
    pub listed: Option<DateTime<Utc>>,
    /// The latest good backups, newest first.
    pub backups: Vec<BackupStatus>,
    /// Why this run failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Why the logs between the previous backup and this run's couldn't be replayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsound_logs: Option<String>,
}

impl Report {
    /// That of a backup pod whose container has ended.
    pub fn of_pod(pod: &Pod) -> Option<Self> {
        serde_json::from_str(Self::end_of(pod)?.message.as_ref()?).ok()
    }

    pub fn end_of(pod: &Pod) -> Option<&ContainerStateTerminated> {
        end_of_container(pod, BACKUP)
    }
}

/// The container is found by its name, since others may have been injected before it.
pub fn end_of_container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStateTerminated> {
    let status = pod.status.as_ref()?;
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.find(|container| container.name == name)?.state.as_ref()?.terminated.as_ref()
}

/// What a backup Job is doing. It is a line of JSON on the standard output, which `kubectl db backup` shows.
#[derive(Serialize, Deserialize)]
pub struct Stage {
    pub doing: String,
}
