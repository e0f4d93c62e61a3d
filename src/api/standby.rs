//! What a user asks of a standby, and is told of it. The doc comments are the descriptions that `kubectl explain` shows.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Azure, BucketSpec, Gcs, RestoreSource, S3, SecretKey};

/// Where the source archives: exactly one of s3, gcs and azure. It is only read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StandbyOptions {
    /// The S3 bucket, as in the source's spec.backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3>,
    /// The same in Google Cloud Storage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gcs: Option<Gcs>,
    /// The same in Azure Blob Storage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub azure: Option<Azure>,
    /// The Database to follow, in any cluster. In a swap, it alone may take over from this one.
    pub source: RestoreSource,
    /// The age identities that decrypt its backups and logs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption_secret_ref: Option<SecretKey>,
}

impl StandbyOptions {
    pub fn bucket(&self) -> Option<BucketSpec<'_>> {
        BucketSpec::of(self.s3.as_ref(), self.gcs.as_ref(), self.azure.as_ref())
    }
}

/// A standby.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StandbyStatus {
    /// HandingOver, Copying, Following, Waiting or Failing.
    pub state: StandbyProgress,
    /// What it is doing, or why it can't.
    pub message: String,
    /// It has every commit of the source up to this moment. A forced promotion loses none before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_until: Option<DateTime<Utc>>,
    /// How long ago that moment is, to within about half a minute. The metric is exact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<i64>,
    /// The version of the server that made the source's newest backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StandbyProgress {
    HandingOver,
    Copying,
    Following,
    Waiting,
    Failing,
}
