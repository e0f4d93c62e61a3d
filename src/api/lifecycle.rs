//! The stored state of the phase state machine. `plan::lifecycle` has its transitions.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    pub operation: Operation,
    /// The generation of the spec, while all of it is in force and the primary serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_generation: Option<i64>,
}

/// What the Database as a whole is going through. A change of primary can happen during most of these, and is stored
/// in the record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// Nothing has been created yet.
    #[default]
    Pending,
    /// The members and the users are being put in place for the first time.
    Initializing,
    /// The first member's data is being made from a backup.
    Restoring,
    Idle,
    /// It has served, and its record is being rebuilt from the volumes.
    Recovering,
    Scaling,
    /// Pods are being replaced. It lasts until the last new one serves.
    RollingOut,
    /// The record has a major upgrade, and the steps of that are stored there.
    Upgrading,
    Hibernating,
    Hibernated,
    Waking,
    Terminating,
}
