//! What a user asks of backups and restores. The doc comments are the descriptions that `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity::Amount;
use super::{Resources, SecretKey, SecretName};

/// Backup settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// When to back up, as in a CronJob: five fields such as "0 2 * * *", or a name such as @daily.
    #[schemars(length(max = 256))]
    pub schedule: String,
    /// The schedule's time zone, such as Europe/Berlin. Default: UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    /// Skips scheduled backups, and those that the operator starts, while true. Backups on demand and the archiving of logs go on.
    #[serde(default)]
    pub suspend: bool,
    /// The days that stay restorable. The newest backup before those days is kept too.
    #[serde(default = "a_week")]
    #[schemars(range(min = 1, max = 36500))]
    pub retention: i32,
    /// The claim that holds the backups, unless s3 is set. The operator never deletes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<BackupVolume>,
    /// A bucket for the backups. With one, the log is archived too, and any moment can be restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3>,
    /// Whether each backup is read back and checked by a server before it counts, and the logs before it are replayed.
    #[serde(default = "yes")]
    pub verify: bool,
    /// age identities, as age-keygen writes them. The first encrypts backups and logs, and all decrypt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption_secret_ref: Option<SecretKey>,
    /// The requests and limits of the backup's container. Default: modest requests and no limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
}

fn a_week() -> i32 {
    7
}

fn yes() -> bool {
    true
}

/// The backup claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupVolume {
    /// Its size. Default: twice storageSize, at the time when the claim is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Amount>,
    /// Its storage class, used at creation. Default: that of the members' volumes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub storage_class_name: Option<String>,
}

/// A bucket in S3, or in a store that speaks its protocol.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3 {
    /// The bucket's name. It must exist.
    #[schemars(length(max = 255))]
    pub bucket: String,
    /// The path in the bucket under which NAMESPACE/NAME/ARCHIVE/ goes. Default: none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub prefix: Option<String>,
    /// The store's URL, without the bucket. Default: that of AWS for the region.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub endpoint: Option<String>,
    /// The bucket's region. Default: that of the pod's cloud identity, else us-east-1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub region: Option<String>,
    /// A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Default: the pod's cloud identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretName>,
    /// The certificate of the store's CA, in PEM form. Default: the public CAs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<SecretKey>,
}

/// Where the data comes from: exactly one of database, s3 and claimName.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// A Database in this namespace, whose backups to use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 45))]
    pub database: Option<String>,
    /// The bucket that holds the backups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3>,
    /// A claim in this namespace that holds the backups. It is only read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub claim_name: Option<String>,
    /// With s3 or claimName: the Database that made the backups. It need not exist any more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<RestoreSource>,
    /// The age identities that decrypt the backups. Default: with database, that Database's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption_secret_ref: Option<SecretKey>,
    /// A backup's name, or latest: stop at that backup's end. Default: replay all the archived logs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub backup: Option<String>,
    /// Stop just before this moment, such as "2026-05-01T12:00:00Z". See the source's status.recoveryWindow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time: Option<String>,
}

/// Names a directory of backups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestoreSource {
    /// Its namespace. Default: this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub namespace: Option<String>,
    /// Its name.
    #[schemars(length(max = 45))]
    pub name: String,
    /// Its status.archiveID. Needed only if a Database of that name was created more than once.
    #[serde(default, rename = "archiveID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub archive_id: Option<String>,
}
