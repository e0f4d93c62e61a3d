//! What a backup Job tells the operator, through its container's termination message.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::api::BackupStatus;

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
}
