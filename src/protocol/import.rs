//! What the operator asks of an import, and what the primary's agent says of it.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ImportOrders {
    /// Names all that is made at the source.
    pub name: String,
    /// With another value, the copy is thrown away and made again.
    pub attempt: String,
    pub databases: Vec<ImportedDatabase>,
    pub is_offline: bool,
    pub allows_unbounded_slot: bool,
    pub goal: ImportGoal,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ImportedDatabase {
    pub name: String,
    /// The spec says how its text is to be sorted, so that may differ from the source.
    pub has_own_locale: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportGoal {
    #[default]
    Follow,
    CutOver,
    /// Clients may have written here. Nothing is left to do but to clear up.
    Finish,
    /// The Database is being deleted.
    Abandon,
}

/// An import.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImportState {
    /// How far it has got. Refused and Failed need a person. From Opened on, clients enter.
    pub step: ImportStep,
    /// What is going on, or what is wrong and its cure.
    pub message: String,
    /// How many tables the source has.
    #[serde(default)]
    pub tables: i64,
    /// How many of them are copied.
    #[serde(default)]
    pub tables_copied: i64,
    /// Their size at the source.
    #[serde(default)]
    pub bytes: i64,
    /// How much of that is copied.
    #[serde(default)]
    pub bytes_copied: i64,
    /// An estimate for the rest of the rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<i64>,
    /// All that the source had committed this long ago is here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<i64>,
    /// When every table was found equal to the source's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven_at: Option<DateTime<Utc>>,
    /// What isn't copied, or is different here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attention: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ImportStep {
    #[default]
    Waiting,
    Checking,
    Refused,
    Copying,
    CatchingUp,
    Proving,
    Following,
    CuttingOver,
    Opened,
    Completed,
    Failed,
    Abandoned,
}

impl ImportStep {
    /// Whether the point of no return is behind it.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Opened | Self::Completed)
    }

    /// Whether nothing of ours is left at the source, and nothing more will be done.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Completed | Self::Abandoned)
    }
}
