//! What a user asks for. The doc comments are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity::Amount;
use super::{
    Backup, ChangeStream, DatabaseStatus, Engine, Gateway, Import, LogicalDatabase, Maintenance, Metadata,
    ParameterValue, PodOptions, Resources, Restore, SecretName, Services, StandbyOptions, Tls, UpgradeOptions, User,
};

/// The database that you want.
#[expect(clippy::duplicated_attributes, reason = "several columns have the same type")]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "db.example.com",
    version = "v1",
    kind = "Database",
    shortname = "db",
    namespaced,
    status = "DatabaseStatus",
    derive = "PartialEq",
    doc = "A replicated PostgreSQL or MySQL database, with its users and backups.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.readSelector"
    ),
    printcolumn(name = "Engine", type_ = "string", json_path = ".spec.engine"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Primary", type_ = "string", json_path = ".status.primaryInstance"),
    printcolumn(name = "Last Backup", type_ = "date", json_path = ".status.lastBackup"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseSpec {
    /// postgresql or mysql. It can't be changed.
    pub engine: Engine,
    /// The tag of the engine's Docker Official image, in quotes: PostgreSQL 13 to 18, MySQL 8.0.26 and later.
    /// A higher major version starts an upgrade.
    #[schemars(length(max = 128))]
    pub version: String,
    /// Another image of that version, such as a mirror, PostGIS or pgvector. Begin its name with its registry.
    /// Default: docker.io/library/postgres:VERSION or docker.io/library/mysql:VERSION.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub image: Option<String>,
    /// Where a major upgrade holds, and when it gives up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeOptions>,
    /// Secrets for pulling the database's image and the operator's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub image_pull_secrets: Vec<SecretName>,
    /// The size of each member's volume, such as 10Gi. It can grow if the storage class can, and never shrinks.
    pub storage_size: Amount,
    /// The storage class of the members' volumes. It can't be changed. Default: the cluster's default class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub storage_class_name: Option<String>,
    /// Grows the volumes before they fill. It never changes storageSize. Default: off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_auto_grow: Option<AutoGrow>,
    /// The number of members, the primary included: 1 to 16. At most five vote, and the others only serve reads.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 16))]
    pub replicas: i32,
    /// The databases to create. The database app always exists. Removing an entry drops nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200))]
    pub databases: Vec<LogicalDatabase>,
    /// The users to create, each with a Secret. A user who leaves the list can't log in, and their tables stay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub users: Vec<User>,
    /// The server's settings, such as work_mem: 16MB. The server checks them before they are used.
    /// Default: derived from resources and storageSize.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 200))]
    pub parameters: BTreeMap<String, ParameterValue>,
    /// The requests and limits of the server's container. Default: modest requests and no limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// How commits are copied, and when a primary is replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication: Option<Replication>,
    /// Scheduled physical backups. Removing this stops them and keeps the backups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    /// Begin with the data of a backup. It is set at creation, and may be removed once it is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// Begin with the data of a running server: that of spec.databases, or of app if there are none. It is set at
    /// creation, and may be removed once it is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub import: Option<Import>,
    /// Serve only reads, and follow another Database's archive. Adding it to a Database that takes writes hands over
    /// to the source. Removing it takes over, once the source has handed over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<StandbyOptions>,
    /// The changes to rows, for consumers such as Debezium. Removing an entry ends its stream for good.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub change_streams: Vec<ChangeStream>,
    /// Leads the Secrets' URIs through pods that keep sessions across switchovers, and can pool them. {} is enough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Gateway>,
    /// When rollouts and upgrades may begin. Default: at any time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Maintenance>,
    /// Whether clients must use TLS, and the certificate that they see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// How the Services are reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub services: Option<Services>,
    /// Settings for the pods of the members and of the Jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodOptions>,
    /// More labels and annotations for the claims of the members and of the backups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_metadata: Option<Metadata>,
    /// More labels and annotations for NAME-credentials and the users' Secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_metadata: Option<Metadata>,
    /// Stops all members and keeps the data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hibernate: bool,
    /// The operator only reports: it changes nothing, and doesn't even fail over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Whether deleting the Database keeps (Retain) or deletes (Delete) the data claims and the generated Secrets.
    /// Backups and your own Secrets are always kept.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// When and how far the volumes grow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoGrow {
    /// When one member's volume is this full, all grow by half. Default: 80.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10, max = 95))]
    pub threshold_percent: Option<i32>,
    /// The size beyond which they don't grow, such as 100Gi.
    pub limit: Amount,
}

/// Replication settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replication {
    /// With too few replicas, Required makes commits wait and Preferred goes on with fewer copies.
    /// Default: Preferred for 2 members, otherwise Required.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub durability: Option<Durability>,
    /// The seconds of silence after which a primary is replaced. Default: 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 3600))]
    pub failover_timeout_seconds: Option<i32>,
    /// A replica whose rows may be older than so many seconds serves no reads until it has caught up. Default: 30.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 5, max = 86400))]
    pub max_lag_seconds: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
pub enum Durability {
    Required,
    Preferred,
}
