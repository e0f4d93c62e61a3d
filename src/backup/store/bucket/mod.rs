//! A store in a bucket of S3, Google Cloud Storage or Azure Blob Storage.

mod client;
mod explain;
mod handle;
mod parts;
mod transport;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, GetResult, ObjectStore, ObjectStoreExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

pub use self::handle::BucketStore;
use self::parts::Parts;
use super::{Download, Listing, Upload};
use crate::backup::access::Cloud;
use crate::backup::watchdog::STORE_BYTES;
use crate::backup::{Error, Result};

/// Their names are held in memory. A year of archived logs has half as many.
const MOST_FILES: usize = 2_000_000;

impl BucketStore {
    pub async fn list(&self, directory: &str, after: Option<&str>) -> Result<Listing> {
        // Unless a listing names a start, SeaweedFS 4.09 takes its second page from another directory, in silence.
        let before_all = (self.cloud == Cloud::S3).then(|| format!("{directory}/!"));
        let objects = match after.or(before_all.as_deref()) {
            Some(after) => self.client.list_with_offset(Some(&self.path(directory)?), &self.path(after)?),
            None => self.client.list(Some(&self.path(directory)?)),
        };
        let objects = objects.map_err(|error| self.explain(&error));
        let name = |path: &Path| path.as_ref()[self.bucket.prefix.len()..].trim_start_matches('/').to_owned();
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
        let bytes =
            resuming(Arc::clone(&self.client), object).map_err(move |error| io::Error::from(store.explain(&error)));
        Ok(Some(Box::new(SyncIoBridge::new(StreamReader::new(Box::pin(bytes))))))
    }

    pub fn create(&self, name: &str, most_bytes: u64) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Parts::new(self.clone(), self.path(name)?, most_bytes)?))
    }

    /// A locked file holds up no other.
    pub async fn remove(&self, names: &[String]) -> Result<()> {
        let remove = async |name: &String| match self.client.delete(&self.path(name)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(0),
            Err(error) if explain::is_locked(&error) => Ok(1),
            Err(error) => Err(self.explain(&error)),
        };
        let removals = futures::stream::iter(names).map(remove).buffer_unordered(16);
        match removals.try_fold(0, async |count, more| Ok(count + more)).await? {
            0 => Ok(()),
            count => Err(Error::Locked(count)),
        }
    }

    pub async fn settle(&self) {
        let started = std::time::Instant::now();
        while Arc::strong_count(&self.uploads) > 1 && started.elapsed() < Duration::from_secs(10) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// The client gives a download ten retries in all. This asks for the rest anew, for as long as each try brings more.
fn resuming(client: Arc<dyn ObjectStore>, object: GetResult) -> impl Stream<Item = object_store::Result<Bytes>> {
    let meta = Arc::new(object.meta.clone());
    futures::stream::try_unfold((object.into_stream(), 0, 0), move |(mut bytes, mut began_at, offset)| {
        let (client, meta) = (Arc::clone(&client), Arc::clone(&meta));
        async move {
            loop {
                match bytes.next().await {
                    Some(Ok(more)) => {
                        let length = more.len() as u64;
                        STORE_BYTES.fetch_add(length, Ordering::Relaxed);
                        return Ok(Some((more, (bytes, began_at, offset + length))));
                    }
                    Some(Err(_)) if (began_at + 1..meta.size).contains(&offset) => {
                        let range = Some(GetRange::Offset(offset));
                        let rest = GetOptions { range, if_match: meta.e_tag.clone(), ..GetOptions::default() };
                        (bytes, began_at) = (client.get_opts(&meta.location, rest).await?.into_stream(), offset);
                    }
                    Some(Err(error)) => return Err(error),
                    None => return Ok(None),
                }
            }
        }
    })
}
