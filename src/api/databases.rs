//! The databases in a server. The doc comments are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ConfigMapKey, SecretKey};

/// A database in the server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogicalDatabase {
    /// The database's name, used exactly as typed: letters, digits, _ and -.
    #[schemars(length(max = 63))]
    pub name: String,
    /// PostgreSQL extensions to create in it. The image must have them. Removing an entry drops nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 63)))]
    pub extensions: Vec<String>,
    /// Options for some of those extensions, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub extension_options: BTreeMap<String, ExtensionOptions>,
    /// PostgreSQL schemas whose objects keep their owners, and aren't shared with the users.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 63)))]
    pub private_schemas: Vec<String>,
    /// The encoding or character set, used at creation. Default: UTF8, or utf8mb4 on MySQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub encoding: Option<String>,
    /// The locale, or on MySQL the collation, used at creation. Default: C.UTF-8, or the character set's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub locale: Option<String>,
    /// Whose locale that is on PostgreSQL, used at creation: libc, icu from version 15, or builtin from 17. Default: libc.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locale_provider: Option<LocaleProvider>,
    /// SQL that runs once, as database_owner, when this database is created.
    #[serde(default, rename = "initSQL", skip_serializing_if = "Option::is_none")]
    pub init_sql: Option<ScriptSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LocaleProvider {
    Libc,
    Icu,
    Builtin,
}

/// Where an extension goes, and its version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExtensionOptions {
    /// Its schema, which is created if it is missing. Default: public.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub schema: Option<String>,
    /// Its version, in quotes. Default: the image's, once every member has that image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub version: Option<String>,
}

/// Where a script is: exactly one of configMapKeyRef and secretKeyRef.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScriptSource {
    /// A key of a ConfigMap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_key_ref: Option<ConfigMapKey>,
    /// A key of a Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<SecretKey>,
}
