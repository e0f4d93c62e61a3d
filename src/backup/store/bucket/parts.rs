//! Uploads one object to a bucket, holding only a few of its parts in memory.

use std::io::{self, Write};
use std::sync::Arc;

use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::BucketStore;
use crate::backup::Result;
use crate::backup::store::Upload;

const SMALLEST_PART: u64 = 8 << 20;
/// S3 takes 10,000, and data that doesn't compress grows a little.
const MOST_PARTS: u64 = 9000;
/// The bytes of the parts on their way, unless one part is larger.
const IN_FLIGHT: usize = 24 << 20;

/// One object: a single request if it is small, and otherwise parts of one size.
pub struct Parts {
    store: BucketStore,
    runtime: Handle,
    path: Path,
    part_size: usize,
    buffer: Vec<u8>,
    upload: Option<Box<dyn MultipartUpload>>,
    sending: JoinSet<object_store::Result<()>>,
}

impl Parts {
    pub fn new(store: BucketStore, path: Path, most_bytes: u64) -> Result<Self> {
        Ok(Self {
            store,
            runtime: Handle::current(),
            path,
            part_size: (most_bytes / MOST_PARTS).max(SMALLEST_PART).try_into().map_err(io::Error::other)?,
            buffer: Vec::new(),
            upload: None,
            sending: JoinSet::new(),
        })
    }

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
