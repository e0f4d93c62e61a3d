//! A major upgrade, as the record holds it and as the agents answer it. See docs/protocol.md.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Ordinal, Position, Stamp};

/// Names one attempt at an upgrade, by the write of the record that it followed.
pub type Attempt = Stamp;

/// A server, and an image that has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub version: String,
    pub image: String,
}

/// An upgrade that has passed its rehearsal, and has begun.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    pub attempt: Attempt,
    pub from: Release,
    pub to: Release,
    /// All members stop, as PostgreSQL's must and a lone one does. Otherwise they take turns.
    pub stops_all: bool,
    pub step: Step,
    /// When the deadline began to run.
    pub since: DateTime<Utc>,
    pub deadline_seconds: u32,
    /// The free space that each member needs.
    pub needs_bytes: u64,
    /// The pods that are to run the new image. All others run the old one.
    pub pods: BTreeSet<Ordinal>,
    /// Where the log of every stopped member ends. Data that ends elsewhere is not converted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Position>,
    /// Why it is being taken back, unless the spec has asked for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Each member checks that it can, while it serves.
    Preparing,

    // If all members stop.
    /// The primary stops, and then the replicas, at the same position.
    Stopping,
    /// Each member builds its new data beside the old, which stays whole.
    Converting,
    /// The point of no return. No member acts on it until one has stored it, so it outlasts a loss of the record.
    Committed,
    /// Each member takes its new data, and starts.
    Starting,

    // If they take turns.
    /// The replicas are converted one at a time.
    Rolling,
    /// The primary is to hand over to one of them.
    Switching,
    /// A new server is the primary, and an old one still has every commit.
    Switched,

    /// It serves on the new version, with no way back.
    Finishing,
    /// It is going back to the old version.
    Reverting,
}

impl Step {
    pub fn is_past_return(self) -> bool {
        matches!(self, Self::Committed | Self::Starting | Self::Finishing)
    }

    /// Whether no primary may run.
    pub fn is_offline(self) -> bool {
        matches!(self, Self::Stopping | Self::Converting | Self::Committed)
    }
}

impl Upgrade {
    /// What the pod is to run.
    pub fn release_for(&self, ordinal: Ordinal) -> &Release {
        if self.step.is_past_return() || self.pods.contains(&ordinal) { &self.to } else { &self.from }
    }

    /// What it would end on if it were given up now.
    pub fn release_in_force(&self) -> &Release {
        if self.step.is_past_return() { &self.to } else { &self.from }
    }
}

/// How far one member has got in one attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UpgradeProgress {
    pub attempt: Attempt,
    pub is_prepared: bool,
    /// Its server was shut down cleanly, with its log ending here.
    pub checkpoint: Option<Position>,
    /// Its new data is whole, and on disk.
    pub is_converted: bool,
    /// On the new primary: the planner's statistics are there.
    pub is_analysed: bool,
    /// Why it can't go on.
    pub failure: Option<String>,
}

/// The major version of a member's data, and what keeps it from serving with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DataState {
    /// Such as `17` or `8.4`. `None` without data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<String>,
    /// It can go on only from a new copy of the primary.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_copy: bool,
    /// The collations by which its image sorts differently than the indexes are sorted. It admits no client
    /// meanwhile. A primary that says so rebuilds those indexes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_collations: Option<String>,
    /// A replica with such collations has found that a rebuild would be enough.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub could_rebuild: bool,
}
