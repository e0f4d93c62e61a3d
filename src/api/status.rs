//! What the operator reports. The doc comments are the descriptions that `kubectl explain` shows.

use chrono::{DateTime, Utc};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{
    ChangeStreamStatus, GatewayStatus, Lifecycle, MaintenanceStatus, Problem, Reason, StandbyStatus, UpgradeStatus,
};
use crate::protocol::{ImportState, Parameters, Record, Window};

/// The database as it was last observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseStatus {
    /// What is going on, in one word. Scripts should use the conditions.
    #[serde(default)]
    pub phase: Phase,
    /// The generation of the spec that this status describes; -1 until the operator has seen it.
    #[serde(default)]
    pub observed_generation: i64,
    /// The version that the primary's server reports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The pod that is the primary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub primary_instance: Option<String>,
    /// A number that grows with every change of primary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<i64>,
    /// The number of member pods.
    #[serde(default)]
    pub replicas: i32,
    /// The number of members that serve in their role.
    #[serde(default)]
    pub ready_replicas: i32,
    /// The label selector of the member pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The label selector of the pods whose load comes from reads, over which an autoscaler averages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_selector: Option<String>,
    /// The size of the largest member's volume. After storageAutoGrow it is more than spec.storageSize.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_size: Option<String>,
    /// Where and how to connect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection_info: Option<ConnectionInfo>,
    /// When the last good backup ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<DateTime<Utc>>,
    /// The latest few backups, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backups: Vec<BackupStatus>,
    /// Names this data's history, and the directory of its backups. It is new at each initialisation, restore, adoption or promotion of a standby.
    #[serde(default, rename = "archiveID", skip_serializing_if = "Option::is_none")]
    pub archive_id: Option<String>,
    /// Where the backups are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup_location: Option<String>,
    /// The moments that can be restored. While archiving is healthy, its end is refreshed every five minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery_window: Option<Window>,
    /// How the restore is doing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreStatus>,
    /// How the import is doing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub import: Option<ImportState>,
    /// How far a standby has followed its source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<StandbyStatus>,
    /// The change streams and their Secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub change_streams: Vec<ChangeStreamStatus>,
    /// How the latest major upgrade is doing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeStatus>,
    /// How the gateway is doing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayStatus>,
    /// What waits for a maintenance window, and until when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<MaintenanceStatus>,
    /// The members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,
    /// The declared users and their Secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<UserStatus>,
    /// The latest change of primary, or the latest request for one that was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_action: Option<LastAction>,
    /// Available, Ready, Reconciling, Stalled, Degraded and, with backups, BackupHealthy and ArchivingHealthy.
    /// SpecUnused is there while a field has no effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// Present while there is no working primary, and `kubectl db promote --force` could make one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<BlockedStatus>,
    /// The operator's own note of the operation in progress. No part of the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "opaque")]
    pub lifecycle: Option<Lifecycle>,
    /// The operator's own note of what went wrong in the last backup, which outlasts its Job. No part of the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "opaque")]
    pub backup_problem: Option<Problem>,
    /// The operator's own record of who holds the data. No part of the API; never edit it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "opaque")]
    pub replication: Option<Record>,
    /// The operator's own note of which users and databases are in force. No part of the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_accounts: Option<String>,
    /// The last parameters that a server ran with. They stay in force while those of the spec are refused.
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub applied_parameters: Parameters,
}

fn opaque(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

impl DatabaseStatus {
    pub fn condition(&self, kind: impl AsRef<str>) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind.as_ref())
    }

    /// Whether all its members have once been in place, so that clients may depend on it.
    pub fn is_established(&self) -> bool {
        self.replication.as_ref().is_some_and(Record::was_complete)
    }

    pub fn is_restored(&self) -> bool {
        self.restore.as_ref().is_some_and(|restore| restore.state == RestoreProgress::Completed)
    }

    pub fn is(&self, kind: impl AsRef<str>) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == Truth::True)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Initializing,
    Restoring,
    Importing,
    Running,
    Standby,
    BackingUp,
    Updating,
    Scaling,
    FailingOver,
    Degraded,
    Failed,
    Hibernated,
    Terminating,
}

/// An election that can't go on safely.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BlockedStatus {
    /// Why it can't.
    pub message: String,
    /// The epoch that a forced promotion must name.
    pub epoch: i64,
}

/// The addresses, and the account that always exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionInfo {
    /// The Service that leads to the primary.
    pub host: String,
    /// The Service that leads to the replicas, or to the primary when there is none.
    pub read_host: String,
    /// The port of both Services.
    pub port: i32,
    /// The Secret of an account that may read and write every database.
    pub secret_name: String,
}

/// One backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackupStatus {
    /// The name of its directory.
    pub name: String,
    /// When it ended.
    pub time: DateTime<Utc>,
    /// Its compressed size in bytes.
    pub size: i64,
    /// Whether a server was started on it to check it.
    pub verified: bool,
}

/// A restore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestoreStatus {
    /// Waiting, Running, Failed or Completed. One that failed is tried again.
    pub state: RestoreProgress,
    /// The backup that was chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<String>,
    /// The image that opens it, if it is of an earlier major version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// How much of the backup and the logs has been read.
    pub percent: i32,
    /// What is going on, or why it failed.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RestoreProgress {
    Waiting,
    Running,
    Failed,
    Completed,
}

/// One member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberStatus {
    /// Its pod.
    pub name: String,
    /// primary or replica.
    pub role: String,
    /// It is a replica that acknowledges no commit, and can't be elected.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reader: bool,
    /// Whether it serves in that role.
    pub ready: bool,
    /// Why it doesn't.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// One declared user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserStatus {
    /// The user's name.
    pub name: String,
    /// The Secret with the user's password and URIs.
    pub secret_name: String,
    /// When the password is next replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_rotation: Option<DateTime<Utc>>,
}

/// A change of primary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastAction {
    /// Failover, Switchover, ForcedPromotion or Recovery.
    #[serde(rename = "type")]
    pub kind: String,
    /// Succeeded or Refused.
    pub result: String,
    /// Why it happened, who won and how long it took; or why it was refused.
    pub message: String,
    /// When it ended.
    pub time: DateTime<Utc>,
}

/// One aspect of the database's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: Truth,
    /// The cause, as one stable word.
    pub reason: String,
    /// The cause and, where a person is needed, the cure.
    pub message: String,
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    /// When the status last changed.
    pub last_transition_time: DateTime<Utc>,
}

impl Condition {
    pub fn reason(&self) -> Option<Reason> {
        Reason::parse(&self.reason)
    }
}

/// The conditions that the operator sets. Other controllers may add theirs, so `Condition` holds text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Available,
    Ready,
    Reconciling,
    Stalled,
    Degraded,
    BackupHealthy,
    ArchivingHealthy,
    SpecUnused,
}

impl AsRef<str> for ConditionType {
    fn as_ref(&self) -> &str {
        match self {
            Self::Available => "Available",
            Self::Ready => "Ready",
            Self::Reconciling => "Reconciling",
            Self::Stalled => "Stalled",
            Self::Degraded => "Degraded",
            Self::BackupHealthy => "BackupHealthy",
            Self::ArchivingHealthy => "ArchivingHealthy",
            Self::SpecUnused => "SpecUnused",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl From<bool> for Truth {
    fn from(value: bool) -> Self {
        if value { Self::True } else { Self::False }
    }
}
