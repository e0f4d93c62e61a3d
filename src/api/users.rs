//! The users of a server. The doc comments are the descriptions that `kubectl explain` shows.

use std::collections::BTreeSet;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Metadata, Rotation, SecretKey};

/// A user who logs in with a password.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// The user's name, used exactly as typed: letters, digits, _, - and dots. At most 32 of them on MySQL.
    #[schemars(length(max = 63))]
    pub name: String,
    /// readonly reads everything; runtime also changes rows; readwrite also migrates; admin also creates databases and ends sessions.
    #[serde(default)]
    pub privileges: Privileges,
    /// More rights: dump for a whole dump, with every row and trigger; createDatabases; and on PostgreSQL skipTriggers, for fixtures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub allow: Vec<Allowance>,
    /// The networks that the user may connect from, such as 10.0.0.0/8. Default: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 16), inner(length(max = 49)))]
    pub networks: Option<Vec<String>>,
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
    /// More labels and annotations for that Secret, over those of spec.secretMetadata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_metadata: Option<Metadata>,
    /// A Secret of your own that holds the password. It is watched and never written. Default: a random password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<SecretKey>,
    /// Replaces the password on a schedule, while the old one still works for a time. On PostgreSQL it needs spec.gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Privileges {
    #[default]
    Readonly,
    Runtime,
    Readwrite,
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
#[value(rename_all = "lower")]
pub enum Allowance {
    Dump,
    CreateDatabases,
    SkipTriggers,
}

impl User {
    /// Whether it is a change stream's account. No declared user can have such a name.
    pub fn is_consumer(&self) -> bool {
        self.name.starts_with(crate::protocol::STREAM_PREFIX)
    }

    /// A gateway would hide its address from the server, and carries no stream.
    pub fn connects_directly(&self) -> bool {
        self.networks.is_some() || self.is_consumer()
    }

    /// `None` if it may connect from anywhere. An entry that is no network admits nobody.
    pub fn parsed_networks(&self) -> Option<BTreeSet<IpNet>> {
        Some(self.networks.as_ref()?.iter().filter_map(|text| parse_network(text)).collect())
    }
}

/// 10.1.2.3/8 is 10.0.0.0/8.
pub(super) fn parse_network(text: &str) -> Option<IpNet> {
    text.parse::<IpNet>().ok().map(|network| network.trunc())
}
