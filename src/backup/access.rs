//! How a pod reaches a store. The operator writes these as files of the Secret NAME-store, so that no credential is
//! in a pod's spec, and a change restarts nothing. They only ever gain fields, and have no `Debug`.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use age::{pq, x25519};
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::protocol::Parameters;

/// For backup Jobs: a `Destination`.
pub const BACKUP_FILE: &str = "backup.json";
/// For members: a `Destination` that can encrypt, and not decrypt.
pub const ARCHIVE_FILE: &str = "archive.json";
/// For members: a `RestoreSource`, which is also what a standby follows.
pub const RESTORE_FILE: &str = "restore.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StoreAddress {
    Directory(PathBuf),
    /// The pod that serves a claim.
    Served(IpAddr),
    S3(Bucket),
    /// Each cloud has a variant of its own, so that an agent which doesn't know it can't take it for S3.
    Gcs(Bucket),
    Azure(Bucket),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cloud {
    S3,
    Gcs,
    Azure,
}

impl Cloud {
    /// Its name in the spec.
    pub fn field(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Gcs => "gcs",
            Self::Azure => "azure",
        }
    }
}

impl StoreAddress {
    pub fn bucket(&self) -> Option<&Bucket> {
        match self {
            Self::S3(bucket) | Self::Gcs(bucket) | Self::Azure(bucket) => Some(bucket),
            Self::Directory(_) | Self::Served(_) => None,
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bucket {
    pub name: String,
    pub prefix: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// For S3: the key's id and its secret.
    pub credentials: Option<(String, String)>,
    /// In PEM form.
    pub ca: Option<String>,
    /// For Google, a service account's key file. For Azure, the account's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// For Azure, in place of the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sas_token: Option<String>,
    /// For Azure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// Whose cloud identity the pod has, for messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub omits_checksums: bool,
    /// A request that stands still for so long is tried again. Default: 120.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall_seconds: Option<u64>,
}

impl Bucket {
    /// Without any, the pod's cloud identity is used.
    pub fn has_credentials(&self) -> bool {
        self.credentials.is_some() || self.key.is_some() || self.sas_token.is_some()
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Keys {
    /// Without one, nothing is encrypted.
    pub recipient: Option<String>,
    pub identities: Vec<String>,
}

/// Where one Database writes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    pub place: StoreAddress,
    /// NAMESPACE/NAME.
    pub database: String,
    /// No other is written or pruned.
    pub archive: String,
    pub keys: Keys,
    /// The Database's, for the server that verifies a backup.
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
}

/// What a Database is restored from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoreSource {
    pub place: StoreAddress,
    /// NAMESPACE/NAME.
    pub database: String,
    /// Without one, the only one that has a backup.
    pub archive: Option<String>,
    pub keys: Keys,
    pub target: Target,
    /// The new Database's, for the server that replays the logs.
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    /// The newest backup and all the logs after it.
    End,
    LatestBackup,
    Backup(String),
    /// Just before this moment.
    Time(DateTime<Utc>),
}

impl Destination {
    /// Its archive's directory in the store.
    pub(super) fn root(&self) -> String {
        format!("{}/{}", self.database, self.archive)
    }

    /// Where its files are, for people.
    pub fn location(&self) -> String {
        let in_cloud = |Bucket { endpoint, name, prefix, .. }: &Bucket, own: &str| {
            format!("{}/{name}/{prefix}", endpoint.as_ref().map_or(own, |url| url.trim_end_matches('/')))
        };
        let store = match &self.place {
            StoreAddress::S3(bucket) => in_cloud(bucket, "s3:/"),
            StoreAddress::Gcs(bucket) => in_cloud(bucket, "gs:/"),
            StoreAddress::Azure(bucket) => in_cloud(
                bucket,
                &format!("https://{}.blob.core.windows.net", bucket.account.as_deref().unwrap_or_default()),
            ),
            StoreAddress::Directory(_) | StoreAddress::Served(_) => "claim:".into(),
        };
        format!("{}/{}", store.trim_end_matches('/'), self.root())
    }
}

impl Keys {
    /// Takes what `age-keygen` writes, with or without `-pq`.
    pub fn parse(text: &str) -> Option<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let identities: Vec<String> =
            lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect();
        let recipients = identities.iter().map(|line| Some(parse_identity(line)?.1)).collect::<Option<Vec<_>>>()?;
        Some(Self { recipient: Some(recipients.into_iter().next()?), identities })
    }

    pub(super) fn parsed_identities(&self) -> Vec<Box<dyn age::Identity>> {
        self.identities.iter().filter_map(|line| Some(parse_identity(line)?.0)).collect()
    }

    #[expect(deprecated, reason = "age-keygen makes X25519 keys unless told otherwise")]
    pub(super) fn parsed_recipient(&self) -> io::Result<Option<Box<dyn age::Recipient>>> {
        let Some(text) = &self.recipient else { return Ok(None) };
        Ok(Some(match text.parse::<pq::Recipient>() {
            Ok(recipient) => Box::new(recipient),
            Err(_) => Box::new(text.parse::<x25519::Recipient>().map_err(io::Error::other)?),
        }))
    }
}

/// Also gives its recipient.
fn parse_identity(line: &str) -> Option<(Box<dyn age::Identity>, String)> {
    if let Ok(identity) = line.parse::<pq::Identity>() {
        let recipient = identity.to_public().to_string();
        return Some((Box::new(identity), recipient));
    }
    let identity: x25519::Identity = line.parse().ok()?;
    let recipient = identity.to_public().to_string();
    Some((Box::new(identity), recipient))
}

/// A file that is empty, as one that isn't there, asks for nothing.
pub fn read<T: DeserializeOwned>(file: &Path) -> io::Result<Option<T>> {
    let json = match std::fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        json => json?,
    };
    // The parser's own message could quote a credential.
    let unreadable = |_| io::Error::other(format!("{} is not of a form that this version knows", file.display()));
    (!json.is_empty()).then(|| serde_json::from_slice(&json).map_err(unreadable)).transpose()
}

pub(super) fn require<T: DeserializeOwned>(file: &Path) -> io::Result<T> {
    read(file)?.ok_or_else(|| io::Error::other(format!("{} is empty; see the Database's conditions", file.display())))
}
