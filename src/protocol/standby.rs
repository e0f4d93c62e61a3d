//! What the operator and the agents share about a Database that follows another's archive. See docs/protocol.md.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Epoch, GtidSet, Head, MemberId};

/// In the record of a Database that has no primary, and is to have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standby {
    /// The record's epoch when it became one. What a member noted as a standby before then no longer holds.
    pub since: Epoch,
    /// The members whose data was part of this Database's own history until then.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former: BTreeSet<MemberId>,
    /// When it last stopped taking writes. A handover from before then is left over from an earlier swap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_at: Option<DateTime<Utc>>,
    /// Whose data the members hold, once any does. A new member copies nothing that is unrelated to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds: Option<Lineage>,
    /// Present until the end of its own log is in its archive. No member follows the source meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closing: Option<Closing>,
}

/// The member that archives the end of the log, and then publishes the handover.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closing {
    pub member: MemberId,
    pub handover: Handover,
}

/// Says that an archive is complete, and that its Database takes no more writes. It is stored beside the archive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub head: Head,
    pub at: DateTime<Utc>,
    /// No other standby may take over by it.
    pub successor: Site,
}

/// Names a Database across clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// NAMESPACE/NAME.
    pub database: String,
    /// BUCKET/PREFIX of its backups. The endpoint is left out, since each cluster may reach it by another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<String>,
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.database)?;
        self.bucket.iter().try_for_each(|bucket| write!(f, " with its backups in {bucket}"))
    }
}

/// An archive, and those whose data it goes on from. Each promotion begins a new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub archive: String,
    #[serde(default)]
    pub ancestors: Vec<Ancestor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ancestor {
    pub archive: String,
    /// The first epoch of its successor. If it has that epoch too, the two are different ones.
    pub left_at: Epoch,
}

impl Lineage {
    pub fn ancestor(&self, archive: &str) -> Option<&Ancestor> {
        self.ancestors.iter().find(|ancestor| ancestor.archive == archive)
    }

    /// Whether it is that archive, or goes on from it.
    pub fn includes(&self, archive: &str) -> bool {
        self.archive == archive || self.ancestor(archive).is_some()
    }

    pub fn is_related_to(&self, other: &Self) -> bool {
        self.includes(&other.archive)
            || other.includes(&self.archive)
            || other.ancestors.iter().any(|ancestor| self.includes(&ancestor.archive))
    }
}

/// What an agent tells the programs that copy and follow the source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StandbyOrders {
    pub since: Epoch,
    /// That of this Database's own archive.
    pub own: Lineage,
    /// The member is among `Standby::former`.
    pub is_former: bool,
    /// As in `Standby`.
    pub closed_at: Option<DateTime<Utc>>,
    pub holds: Option<Lineage>,
    pub strays: GtidSet,
    /// A handover is expected, so the source is looked at more often.
    pub hurries: bool,
}

/// What a member of a standby says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StandbyState {
    pub step: StandbyStep,
    /// Why it waits or fails.
    pub message: Option<String>,
    /// `None` while it isn't known whose data the member holds.
    pub holding: Option<Holding>,
    /// The version of the server that made the source's newest backup.
    pub source_version: Option<String>,
    /// Whom the source has handed over to, once this member has all of its log.
    pub successor: Option<Site>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub lineage: Lineage,
    /// How far it has applied.
    pub head: Head,
    /// It has been given no log of a later epoch.
    pub newest_epoch: Epoch,
    /// It has every commit up to this time on the source's clock.
    pub until: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StandbyStep {
    /// It has yet to reach the end of the archive for the first time, and admits no clients.
    #[default]
    CatchingUp,
    Following,
    /// For something that the source is expected to do by itself.
    Waiting,
    Failing,
    /// The source's log doesn't go on from its data, and the source has a backup that could replace it.
    NeedsCopy,
}
