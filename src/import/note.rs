//! What the importer keeps in the server. It is stored, and so only ever gains fields.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Note {
    /// That of the orders which all the rest is about.
    pub attempt: String,
    pub stage: Stage,
    /// Written before the source is closed, and taken back only once that is undone: the databases that were open.
    pub fence: Option<Vec<String>>,
    /// The hosts and ports at which a copy was begun, the latest last.
    pub sources: Vec<String>,
    /// How many were begun.
    pub copies: u32,
    pub cutovers: u32,
    /// Why the last of them didn't finish.
    pub failure: String,
    pub tables: i64,
    pub bytes: i64,
    pub proven_at: Option<DateTime<Utc>>,
    pub attention: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// The databases hold nothing of use, and the source may have leftovers of ours.
    #[default]
    Uncopied,
    Copied,
    Failed,
    /// The point of no return.
    Opened,
    Completed,
}
