//! What an agent says about archiving its logs and about restoring a backup.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Position;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ArchiveState {
    /// Which store all this is about.
    pub location: String,
    /// The log up to here is in the store, and members need no longer keep it.
    pub position: Option<Position>,
    /// All that was committed by this time is in the store.
    pub caught_up: Option<DateTime<Utc>>,
    pub window: Option<Window>,
    /// Logs after the newest backup are missing.
    pub has_gap: bool,
    /// Why archiving fails.
    pub problem: Option<String>,
    /// The archive is complete, and its handover is in the store.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_handed_over: bool,
}

/// The moments that can be restored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    /// The earliest.
    pub from: DateTime<Utc>,
    /// The latest.
    pub to: DateTime<Utc>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RestoreState {
    /// The name of the backup that was chosen.
    pub backup: Option<String>,
    /// The version of the server that it is a copy of, and that server's image if the backup names it.
    pub version: Option<String>,
    pub image: Option<String>,
    /// What was asked for, in words. A correction of the spec can come too late.
    pub target: Option<String>,
    /// Of the bytes to read, the backup's and the logs'.
    pub percent: u8,
    /// Why the last attempt failed.
    pub problem: Option<String>,
}
