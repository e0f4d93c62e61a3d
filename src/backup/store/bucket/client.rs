//! Takes a bucket's settings, and gives its cloud's client.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, Checksum};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, Certificate, ClientOptions, ObjectStore, Result, RetryConfig};

use super::transport::Transport;
use crate::backup::access::{Bucket, Cloud};

pub fn build(cloud: Cloud, bucket: &Bucket) -> Result<Arc<dyn ObjectStore>> {
    let roots = match &bucket.ca {
        Some(pem) => Certificate::from_pem_bundle(pem.as_bytes())?,
        // The PostgreSQL images have no certificates of their own.
        None => webpki_root_certs::TLS_SERVER_ROOT_CERTS
            .iter()
            .map(|der| Certificate::from_der(der))
            .collect::<Result<_>>()?,
    };
    let transport =
        Transport { ca: bucket.ca.clone(), patience: Duration::from_secs(bucket.stall_seconds.unwrap_or(120)) };
    let options = ClientOptions::new()
        .with_allow_http(bucket.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://")))
        .with_timeout_disabled()
        .with_read_timeout(transport.patience);
    let options = roots.into_iter().fold(options, ClientOptions::with_root_certificate);
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(5), ..BackoffConfig::default() };
    // That time counts from the start of a transfer, which may be long.
    let retry = RetryConfig { backoff, max_retries: 10, retry_timeout: Duration::MAX };
    Ok(match cloud {
        Cloud::S3 => {
            Arc::new(s3(bucket).with_client_options(options).with_retry(retry).with_http_connector(transport).build()?)
        }
        Cloud::Gcs => {
            Arc::new(gcs(bucket).with_client_options(options).with_retry(retry).with_http_connector(transport).build()?)
        }
        Cloud::Azure => Arc::new(
            azure(bucket).with_client_options(options).with_retry(retry).with_http_connector(transport).build()?,
        ),
    })
}

fn endpoint(bucket: &Bucket) -> Option<&str> {
    Some(bucket.endpoint.as_ref()?.trim_end_matches('/'))
}

fn s3(bucket: &Bucket) -> AmazonS3Builder {
    let mut builder = match &bucket.credentials {
        Some((id, secret)) => AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret),
        None => AmazonS3Builder::from_env(),
    };
    if let Some(endpoint) = endpoint(bucket) {
        builder = builder.with_endpoint(endpoint);
    }
    if let Some(region) = &bucket.region {
        builder = builder.with_region(region);
    }
    if !bucket.omits_checksums {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    // Every S3 lookalike has the plain deletion.
    builder.with_bucket_name(&bucket.name).with_disable_bulk_delete(true)
}

fn gcs(bucket: &Bucket) -> GoogleCloudStorageBuilder {
    let mut builder = match &bucket.key {
        Some(key) => GoogleCloudStorageBuilder::new().with_service_account_key(key),
        None => GoogleCloudStorageBuilder::from_env(),
    };
    if let Some(endpoint) = endpoint(bucket) {
        builder = builder.with_base_url(endpoint);
    }
    builder.with_bucket_name(&bucket.name)
}

fn azure(bucket: &Bucket) -> MicrosoftAzureBuilder {
    let mut builder = match (&bucket.key, &bucket.sas_token) {
        (Some(key), _) => MicrosoftAzureBuilder::new().with_access_key(key),
        (None, Some(token)) => MicrosoftAzureBuilder::new().with_config(AzureConfigKey::SasKey, token),
        (None, None) => MicrosoftAzureBuilder::from_env(),
    };
    if let Some(endpoint) = endpoint(bucket) {
        builder = builder.with_endpoint(endpoint.into());
    }
    builder.with_account(bucket.account.as_deref().unwrap_or_default()).with_container_name(&bucket.name)
}
