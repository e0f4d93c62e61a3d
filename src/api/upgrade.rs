//! Major upgrades: what a user can ask of one, and what the status says of it.

use chrono::{DateTime, SubsecRound, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a change of the major version is carried out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeOptions {
    /// Rehearsed stops before any member is touched. On MySQL, Switched stops while the old version can still be
    /// gone back to without loss. Remove it to go on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_at: Option<Hold>,
    /// It goes back to the old version if all members are stopped for this long, or one of several MySQL members
    /// takes this long. Default: three times the rehearsal's time, plus 120 in the first case and 600 in the second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 604800))]
    pub deadline_seconds: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
pub enum Hold {
    Rehearsed,
    Switched,
}

/// The latest major upgrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeStatus {
    /// The version that it began with.
    pub from: String,
    /// The version that it goes to. Until the rehearsal has ended, this is spec.version.
    pub to: String,
    /// How far it has got. Completed, Reverted and Failed are its ends.
    pub step: UpgradeStep,
    /// When that step began.
    pub since: DateTime<Utc>,
    /// What is going on, or why it failed.
    pub message: String,
    /// When it passed its point of no return.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_at: Option<DateTime<Utc>>,
    /// What the rehearsal found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Rehearsal>,
    /// The operator's own note of what was asked for. No part of the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

impl UpgradeStatus {
    /// It keeps its time while its step stays.
    pub fn entering(self, step: UpgradeStep, message: String, now: DateTime<Utc>) -> Self {
        let since = if step == self.step { self.since } else { now.trunc_subsecs(0) };
        Self { step, since, message, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UpgradeStep {
    Waiting,
    Rehearsing,
    Rehearsed,
    Preparing,
    Stopping,
    Converting,
    Committed,
    Starting,
    Rolling,
    Switching,
    Switched,
    Finishing,
    Reverting,
    Completed,
    Reverted,
    Failed,
}

/// An upgrade of a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rehearsal {
    /// How long the copy took to convert, with its indexes. PostgreSQL takes no writes for about so long, plus a
    /// restart of its containers.
    pub seconds: i32,
    /// The free space that each member needs.
    pub needs_bytes: i64,
    /// What to know about extensions, collations, parameters and accounts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attention: Vec<String>,
}
