//! One bucket and its client.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::path::Path;

use super::{client, explain};
use crate::backup::access::{Bucket, Cloud};
use crate::backup::{Error, Result};

#[derive(Clone)]
pub struct BucketStore {
    pub(super) client: Arc<dyn ObjectStore>,
    pub(super) cloud: Cloud,
    pub(super) bucket: Arc<Bucket>,
    /// Each upload holds one until it is finished or taken back.
    pub(super) uploads: Arc<()>,
}

impl BucketStore {
    pub fn new(cloud: Cloud, bucket: &Bucket) -> Result<Self> {
        // The client's own message could quote a key that it can't parse.
        let invalid = |error: object_store::Error| {
            let (field, said) = (cloud.field(), error.to_string());
            let has_key = bucket.key.is_some() || bucket.sas_token.is_some();
            let cause = if has_key { format!("check the key in {field}.credentialsSecretRef") } else { said };
            Error::Store(format!("the {field} settings are unusable: {cause}"))
        };
        let client = client::build(cloud, bucket).map_err(invalid)?;
        Ok(Self { client, cloud, bucket: Arc::new(bucket.clone()), uploads: Arc::default() })
    }

    pub(super) fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.bucket.prefix)).map_err(|error| Error::Store(error.to_string()))
    }

    pub(super) fn explain(&self, error: &object_store::Error) -> Error {
        explain::explain(error, self.cloud, &self.bucket)
    }
}
