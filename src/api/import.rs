//! Imports and change streams. The doc comments are the descriptions that `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::DEFAULT_DATABASE;
use super::{Allowance, SecretName, User};
use crate::protocol::{GATE_ADDRESS, Stream};

/// Where the data comes from, and when to leave there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Import {
    /// A Secret with the source's URI under the key uri. With ca.crt too, the source's certificate is checked.
    pub secret_ref: SecretName,
    /// Online follows the source until the cutover. Offline copies a source that nobody writes to, and then opens.
    #[serde(default)]
    pub mode: ImportMode,
    /// Once the copy is proven, this stops all writes at the source for good, takes the rest, and opens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cutover: bool,
    /// Goes on although a PostgreSQL source has no max_slot_wal_keep_size. Its disk then fills while this Database is down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_unbounded_slot: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
pub enum ImportMode {
    #[default]
    Online,
    Offline,
}

/// The changes of one database, for one consumer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeStream {
    /// Lower-case letters, digits and -. Its Secret is NAME-stream-STREAM.
    #[schemars(length(max = 20))]
    pub name: String,
    /// The database whose changes it has. It can't be changed.
    #[serde(default = "default_database")]
    #[schemars(length(max = 63))]
    pub database: String,
}

fn default_database() -> String {
    DEFAULT_DATABASE.into()
}

impl ChangeStream {
    pub(super) fn for_agents(&self) -> Stream {
        Stream { name: self.name.clone(), database: self.database.clone() }
    }

    /// A consumer begins with a snapshot, which must have every row.
    pub(super) fn user(&self) -> User {
        User {
            name: self.for_agents().server_name(),
            allow: vec![Allowance::Dump],
            networks: Some(vec![format!("{GATE_ADDRESS}/32")]),
            databases: Some(vec![self.database.clone()]),
            ..User::default()
        }
    }
}

/// One change stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChangeStreamStatus {
    /// Its name.
    pub name: String,
    /// The Secret with its consumer's account.
    pub secret_name: String,
    /// Pending until it is made, Active while a consumer reads it and otherwise Idle, or Lost.
    pub state: StreamProgress,
    /// Whether every replica that serves could go on with it after a failover.
    pub protected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StreamProgress {
    Pending,
    Idle,
    Active,
    Lost,
}
