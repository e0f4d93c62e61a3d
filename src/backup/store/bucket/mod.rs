//! A store in an S3 bucket.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{
    BackoffConfig, Certificate, ClientOptions, MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig,
};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{Download, Listing, Upload};
use crate::backup::access::Bucket;
use crate::backup::{Error, Result};
use crate::util::{describe, truncate};

const SMALLEST_PART: u64 = 8 << 20;
/// S3 takes 10,000, and data that doesn't compress grows a little.
const MOST_PARTS: u64 = 9000;
/// Their names are held in memory. A year of archived logs has half as many.
const MOST_FILES: usize = 2_000_000;
/// The bytes of the parts on their way, unless one part is larger.
const IN_FLIGHT: usize = 24 << 20;

#[derive(Clone)]
pub struct S3 {
    client: AmazonS3,
    bucket: String,
    prefix: String,
    /// Each upload holds one until it is finished or taken back.
    uploads: Arc<()>,
}

impl S3 {
    pub fn new(bucket: &Bucket) -> Result<Self> {
        let invalid = |error: object_store::Error| Error::Store(format!("the s3 settings are unusable: {error}"));
        let roots = match &bucket.ca {
            Some(pem) => Certificate::from_pem_bundle(pem.as_bytes()),
            // The PostgreSQL images have no certificates of their own.
            None => webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|der| Certificate::from_der(der)).collect(),
        };
        let options = ClientOptions::new()
            .with_allow_http(bucket.endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://")))
            .with_timeout_disabled()
            .with_read_timeout(Duration::from_secs(120));
        let options = roots.map_err(invalid)?.into_iter().fold(options, ClientOptions::with_root_certificate);
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(5), ..BackoffConfig::default() };
        let mut builder = match &bucket.credentials {
            Some((id, secret)) => AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret),
            None => AmazonS3Builder::from_env(),
        }
        .with_bucket_name(&bucket.name)
        .with_client_options(options)
        // Every S3 lookalike has the plain deletion.
        .with_disable_bulk_delete(true)
        // A download goes on after a broken connection only within this time of its start.
        .with_retry(RetryConfig { backoff, max_retries: 10, retry_timeout: Duration::from_hours(24) });
        if let Some(endpoint) = &bucket.endpoint {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
        }
        if let Some(region) = &bucket.region {
            builder = builder.with_region(region);
        }
        let (name, prefix) = (bucket.name.clone(), bucket.prefix.clone());
        Ok(Self { client: builder.build().map_err(invalid)?, bucket: name, prefix, uploads: Arc::default() })
    }

    fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.prefix)).map_err(|error| Error::Store(error.to_string()))
    }

    /// The store's own answer can quote a session token, and differs at each request. So only its code is kept.
    fn explain(&self, error: &object_store::Error) -> Error {
        let (text, bucket) = (describe(error), &self.bucket);
        let between = |start: &str, end: &str| Some(truncate(text.split_once(start)?.1.split_once(end)?.0, 60));
        Error::Store(match between("<Code>", "</Code>").or_else(|| between("status code: ", ":")) {
            Some("NoSuchBucket") => format!("the bucket {bucket} doesn't exist; create it, or correct s3.bucket"),
            Some(code @ ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "AccessDenied" | "403 Forbidden")) => {
                format!(
                    "the store refuses the credentials for the bucket {bucket} ({code}); check s3.credentialsSecretRef"
                )
            }
            Some(code) => format!("the store answers {code} for the bucket {bucket}; check the s3 settings"),
            None => {
                let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                let fields = "s3.endpoint, s3.region and s3.caSecretRef";
                format!("can't reach the bucket {bucket} ({}); check the store, {fields}", truncate(&cause, 200))
            }
        })
    }

    pub async fn list(&self, directory: &str) -> Result<Listing> {
        let objects = self.client.list(Some(&self.path(directory)?)).map_err(|error| self.explain(&error));
        let name = |path: &Path| path.as_ref()[self.prefix.len()..].trim_start_matches('/').to_owned();
        let files = objects.map_ok(|object| (name(&object.location), object.size));
        let listing: Listing = futures::StreamExt::take(files, MOST_FILES + 1).try_collect().await?;
        if listing.len() > MOST_FILES {
            return Err(Error::Store(format!(
                "{directory} has over {MOST_FILES} files; remove the oldest logs from it"
            )));
        }
        Ok(listing)
    }

    pub async fn read(&self, name: &str) -> Result<Option<Download>> {
        let object = match self.client.get(&self.path(name)?).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            object => object.map_err(|error| self.explain(&error))?,
        };
        let store = self.clone();
        let bytes = object.into_stream().map_err(move |error| io::Error::from(store.explain(&error)));
        Ok(Some(Box::new(SyncIoBridge::new(StreamReader::new(bytes)))))
    }

    pub fn create(&self, name: &str, most_bytes: u64) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Parts {
            store: self.clone(),
            runtime: Handle::current(),
            path: self.path(name)?,
            part_size: (most_bytes / MOST_PARTS).max(SMALLEST_PART).try_into().map_err(io::Error::other)?,
            buffer: Vec::new(),
            upload: None,
            sending: JoinSet::new(),
        }))
    }

    pub async fn remove(&self, names: &[String]) -> Result<()> {
        let remove = async |name: &String| match self.client.delete(&self.path(name)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.explain(&error)),
        };
        futures::stream::iter(names).map(remove).buffer_unordered(16).try_collect().await
    }

    pub async fn settle(&self) {
        let started = std::time::Instant::now();
        while Arc::strong_count(&self.uploads) > 1 && started.elapsed() < Duration::from_secs(10) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// One object: a single request if it is small, and otherwise parts of one size.
struct Parts {
    store: S3,
    runtime: Handle,
    path: Path,
    part_size: usize,
    buffer: Vec<u8>,
    upload: Option<Box<dyn MultipartUpload>>,
    sending: JoinSet<object_store::Result<()>>,
}

impl Parts {
    async fn wait_until_at_most(&mut self, parts: usize) -> object_store::Result<()> {
        while self.sending.len() > parts {
            self.sending.join_next().await.transpose()?.transpose()?;
        }
        Ok(())
    }

    async fn send_part(&mut self) -> object_store::Result<()> {
        self.wait_until_at_most((IN_FLIGHT / self.part_size).saturating_sub(1)).await?;
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(self.store.client.put_multipart(&self.path).await?),
        };
        self.sending.spawn(upload.put_part(std::mem::take(&mut self.buffer).into()));
        Ok(())
    }

    async fn complete(&mut self) -> object_store::Result<()> {
        if self.upload.is_none() {
            return self.store.client.put(&self.path, std::mem::take(&mut self.buffer).into()).await.map(drop);
        }
        if !self.buffer.is_empty() {
            self.send_part().await?;
        }
        self.wait_until_at_most(0).await?;
        if let Some(upload) = &mut self.upload {
            upload.complete().await?;
        }
        self.upload = None;
        Ok(())
    }
}

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_size {
            self.runtime.clone().block_on(self.send_part()).map_err(|error| self.store.explain(&error))?;
        }
        let room = self.part_size - self.buffer.len();
        self.buffer.reserve_exact(room);
        self.buffer.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Parts {
    fn finish(mut self: Box<Self>) -> Result<()> {
        self.runtime.clone().block_on(self.complete()).map_err(|error| self.store.explain(&error))
    }
}

/// The parts of an unfinished upload are invisible, and paid for.
impl Drop for Parts {
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            let pending = Arc::clone(&self.store.uploads);
            self.runtime.spawn(async move {
                if upload.abort().await.is_err() {
                    tracing::warn!("can't take back the parts of an unfinished upload");
                }
                drop(pending);
            });
        }
    }
}
