//! What a user asks of backups and restores. The doc comments are the descriptions that `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity::Amount;
use super::{Azure, BucketSpec, Gcs, Resources, S3, SecretKey};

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
    /// The claim that holds the backups, unless there is a bucket. The operator never deletes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<BackupVolume>,
    /// An S3 bucket for the backups. With one, the log is archived too, and any moment can be restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3>,
    /// The same in Google Cloud Storage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gcs: Option<Gcs>,
    /// The same in Azure Blob Storage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub azure: Option<Azure>,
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

/// Where the data comes from: exactly one of database, s3, gcs, azure and claimName.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// A Database in this namespace, whose backups to use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 45))]
    pub database: Option<String>,
    /// The S3 bucket that holds the backups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3>,
    /// The same in Google Cloud Storage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gcs: Option<Gcs>,
    /// The same in Azure Blob Storage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub azure: Option<Azure>,
    /// A claim in this namespace that holds the backups. It is only read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub claim_name: Option<String>,
    /// With a bucket or claimName: the Database that made the backups. It need not exist any more.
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
    /// The image that opens a backup of an earlier major version, which is then upgraded.
    /// Default: the image that made the backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub image: Option<String>,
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

impl Backup {
    pub fn bucket(&self) -> Option<BucketSpec<'_>> {
        BucketSpec::of(self.s3.as_ref(), self.gcs.as_ref(), self.azure.as_ref())
    }
}

impl Restore {
    pub fn bucket(&self) -> Option<BucketSpec<'_>> {
        BucketSpec::of(self.s3.as_ref(), self.gcs.as_ref(), self.azure.as_ref())
    }
}
