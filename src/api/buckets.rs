//! The object stores that hold backups. The doc comments are the descriptions that `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SecretKey, SecretName};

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
    /// Whether uploads carry a checksum, which Object Lock needs. Turn it off for a store that refuses them. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksums: Option<bool>,
}

/// A bucket in Google Cloud Storage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gcs {
    /// The bucket's name. It must exist.
    #[schemars(length(max = 255))]
    pub bucket: String,
    /// The path in the bucket under which NAMESPACE/NAME/ARCHIVE/ goes. Default: none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub prefix: Option<String>,
    /// The store's URL, without the bucket. Default: Google's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub endpoint: Option<String>,
    /// A service account's key, as the JSON file that Google gives. Default: the pod's cloud identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretKey>,
    /// The certificate of the store's CA, in PEM form. Default: the public CAs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<SecretKey>,
}

/// A container in Azure Blob Storage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Azure {
    /// The storage account's name.
    #[schemars(length(max = 24))]
    pub account: String,
    /// The container's name. It must exist.
    #[schemars(length(max = 63))]
    pub container: String,
    /// The path in the container under which NAMESPACE/NAME/ARCHIVE/ goes. Default: none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub prefix: Option<String>,
    /// The account's URL, without the container. Default: that in Azure's public cloud.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub endpoint: Option<String>,
    /// A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Default: the pod's cloud identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretName>,
    /// The certificate of the store's CA, in PEM form. Default: the public CAs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<SecretKey>,
}

/// The one object store that `backup`, `restore` or `standby` names.
#[derive(Clone, Copy, Debug)]
pub enum BucketSpec<'a> {
    S3(&'a S3),
    Gcs(&'a Gcs),
    Azure(&'a Azure),
}

impl<'a> BucketSpec<'a> {
    pub(super) fn of(s3: Option<&'a S3>, gcs: Option<&'a Gcs>, azure: Option<&'a Azure>) -> Option<Self> {
        s3.map(Self::S3).or(gcs.map(Self::Gcs)).or(azure.map(Self::Azure))
    }

    /// Its name in the spec.
    pub fn field(self) -> &'static str {
        match self {
            Self::S3(_) => "s3",
            Self::Gcs(_) => "gcs",
            Self::Azure(_) => "azure",
        }
    }

    /// BUCKET/PREFIX, however the prefix's slashes are written.
    pub fn path(self) -> String {
        let (bucket, prefix) = match self {
            Self::S3(S3 { bucket, prefix, .. }) | Self::Gcs(Gcs { bucket, prefix, .. }) => (bucket.clone(), prefix),
            Self::Azure(Azure { account, container, prefix, .. }) => (format!("{account}/{container}"), prefix),
        };
        let parts = prefix.iter().flat_map(|prefix| prefix.split('/')).filter(|part| !part.is_empty());
        parts.fold(bucket, |path, part| format!("{path}/{part}"))
    }

    pub fn credentials_secret(self) -> Option<&'a String> {
        match self {
            Self::S3(S3 { credentials_secret_ref, .. }) | Self::Azure(Azure { credentials_secret_ref, .. }) => {
                Some(&credentials_secret_ref.as_ref()?.name)
            }
            Self::Gcs(gcs) => Some(&gcs.credentials_secret_ref.as_ref()?.name),
        }
    }

    pub fn ca(self) -> Option<&'a SecretKey> {
        let (Self::S3(S3 { ca_secret_ref, .. })
        | Self::Gcs(Gcs { ca_secret_ref, .. })
        | Self::Azure(Azure { ca_secret_ref, .. })) = self;
        ca_secret_ref.as_ref()
    }
}
