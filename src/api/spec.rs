//! What a user asks for. The doc comments are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, PodSecurityContext, Toleration, TopologySpreadConstraint};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity::Amount;
use super::{Backup, DatabaseStatus, Engine, ParameterValue, Resources, Restore, SecretKey, SecretName, Services, Tls};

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
        label_selector_path = ".status.selector"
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
    #[schemars(length(max = 128))]
    pub version: String,
    /// Another image of that version, such as a mirror, PostGIS or pgvector. Begin its name with its registry.
    /// Default: docker.io/library/postgres:VERSION or docker.io/library/mysql:VERSION.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub image: Option<String>,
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
    /// The number of members, the primary included: 1 to 5.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 5))]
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
    /// Whether clients must use TLS, and the certificate that they see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// How the Services are reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub services: Option<Services>,
    /// Settings for the pods of the members and of the Jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodOptions>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// A database in the server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogicalDatabase {
    /// The database's name, used exactly as typed: letters, digits, _ and -.
    #[schemars(length(max = 63))]
    pub name: String,
    /// PostgreSQL extensions to create in it. The image must have them. Removing an entry drops nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 63)))]
    pub extensions: Vec<String>,
    /// The encoding or character set, used at creation. Default: UTF8, or utf8mb4 on MySQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub encoding: Option<String>,
    /// The locale, or on MySQL the collation, used at creation. Default: C.UTF-8, or the character set's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub locale: Option<String>,
}

/// A user who logs in with a password.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// The user's name, used exactly as typed: letters, digits, _, - and dots. At most 32 of them on MySQL.
    #[schemars(length(max = 63))]
    pub name: String,
    /// readonly reads everything; readwrite also writes and migrates; admin also creates databases and ends sessions.
    #[serde(default)]
    pub privileges: Privileges,
    /// The databases that the user may use. The first goes into the user's Secret. An empty list gives none. Default: all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 200), inner(length(max = 63)))]
    pub databases: Option<Vec<String>>,
    /// The most sessions that the user may have at once on one member. Default: no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub connection_limit: Option<i32>,
    /// The name of the Secret that the operator writes for this user. Default: NAME-user-USER.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub secret_name: Option<String>,
    /// A Secret of your own that holds the password. It is watched and never written. Default: a random password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<SecretKey>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Privileges {
    #[default]
    Readonly,
    Readwrite,
    Admin,
}

/// Pod settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodOptions {
    /// The ServiceAccount that gives the pods their cloud identity. They get no token for the API server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub service_account_name: Option<String>,
    /// More labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub labels: BTreeMap<String, String>,
    /// More annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub annotations: BTreeMap<String, String>,
    /// The labels that a node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// The taints that the pods tolerate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The members' affinity. Without a podAntiAffinity in it, they prefer different nodes and zones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// How the members are spread. One without a labelSelector selects this Database's members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    /// The pods' PriorityClass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub priority_class_name: Option<String>,
    /// Each field replaces the default's, which passes the restricted level as user 999. The groups follow runAsUser.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub security_context: Option<PodSecurityContext>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Durability {
    Required,
    Preferred,
}
