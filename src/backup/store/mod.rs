//! Files by name, under one root: in a directory, in a bucket, or in a claim that another pod serves.

mod bucket;
mod directory;
pub mod served;
mod transfer;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use self::bucket::BucketStore;
pub use self::transfer::{Download, Listing, Upload};
use super::access::{Cloud, StoreAddress};
use super::{Error, Result, blocking};
use crate::tls::Identity;

const LONGEST_JSON: u64 = 1 << 20;

#[derive(Clone)]
pub struct Store {
    backend: Backend,
    root: String,
}

#[derive(Clone)]
enum Backend {
    Directory(directory::Directory),
    Served(served::Client),
    Bucket(BucketStore),
}

fn read_only() -> Error {
    Error::Store("a claim that is being restored from is only read".into())
}

impl Store {
    /// `tls_dir` has the certificate for a claim that is served.
    pub fn open(place: &StoreAddress, root: String, tls_dir: &Path) -> Result<Self> {
        let backend = match place {
            StoreAddress::Directory(path) => Backend::Directory(directory::Directory(path.clone())),
            StoreAddress::Served(address) => Backend::Served(served::Client::new(*address, &Identity::read(tls_dir)?)?),
            StoreAddress::S3(bucket) => Backend::Bucket(BucketStore::new(Cloud::S3, bucket)?),
            StoreAddress::Gcs(bucket) => Backend::Bucket(BucketStore::new(Cloud::Gcs, bucket)?),
            StoreAddress::Azure(bucket) => Backend::Bucket(BucketStore::new(Cloud::Azure, bucket)?),
        };
        Ok(Self { backend, root })
    }

    pub fn within(&self, directory: &str) -> Self {
        Self { backend: self.backend.clone(), root: self.path(directory) }
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.root).trim_end_matches('/').into()
    }

    /// Every file below `directory`, at any depth.
    pub async fn list(&self, directory: &str) -> Result<Listing> {
        self.list_after(directory, None).await
    }

    /// The same, but a bucket leaves out the names that sort before `after`, and so takes fewer requests.
    pub async fn list_after(&self, directory: &str, after: Option<&str>) -> Result<Listing> {
        let (path, after) = (self.path(directory), after.map(|name| self.path(name)));
        let found = match &self.backend {
            Backend::Directory(store) => store.list(&path)?,
            Backend::Served(store) => store.list(&path).await?,
            Backend::Bucket(store) => store.list(&path, after.as_deref()).await?,
        };
        let root = format!("{}/", self.root);
        Ok(found.into_iter().filter_map(|(name, size)| Some((name.strip_prefix(&root)?.into(), size))).collect())
    }

    pub async fn read(&self, name: &str) -> Result<Download> {
        let found = match &self.backend {
            Backend::Directory(store) => store.read(&self.path(name))?.map(|file| Box::new(file) as Download),
            Backend::Served(store) => store.read(&self.path(name)).await?,
            Backend::Bucket(store) => store.read(&self.path(name)).await?,
        };
        found.ok_or_else(|| Error::Missing(name.into()))
    }

    pub async fn read_json<T: DeserializeOwned + Send + 'static>(&self, name: &str) -> Result<T> {
        let (download, file) = (self.read(name).await?, name.to_owned());
        blocking(move || {
            let mut json = Vec::new();
            download.take(LONGEST_JSON).read_to_end(&mut json)?;
            serde_json::from_slice(&json).map_err(|error| Error::Damaged { file, cause: error.to_string() })
        })
        .await
    }

    /// `most_bytes` is an estimate, since a bucket takes only so many parts.
    pub fn create(&self, name: &str, most_bytes: u64) -> Result<Box<dyn Upload>> {
        match &self.backend {
            Backend::Directory(store) => store.create(&self.path(name)),
            Backend::Served(_) => Err(read_only()),
            Backend::Bucket(store) => store.create(&self.path(name), most_bytes),
        }
    }

    pub async fn put(&self, name: &str, contents: Vec<u8>) -> Result<()> {
        let mut upload = self.create(name, 0)?;
        blocking(move || {
            upload.write_all(&contents)?;
            upload.finish()
        })
        .await
    }

    /// In no particular order. That one is already gone is no error. `Error::Locked` comes after all others are gone.
    pub async fn remove(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let paths: Vec<_> = names.into_iter().map(|name| self.path(&name)).collect();
        match &self.backend {
            Backend::Directory(store) => paths.iter().try_for_each(|path| store.remove(path)),
            Backend::Served(_) => Err(read_only()),
            Backend::Bucket(store) => store.remove(&paths).await,
        }
    }

    /// Waits until no other backup uses the root, and keeps them out while the file is open. A bucket has no such lock.
    pub fn lock(&self) -> Result<Option<File>> {
        match &self.backend {
            Backend::Directory(store) => store.lock(&self.root).map(Some),
            Backend::Served(_) | Backend::Bucket(_) => Ok(None),
        }
    }

    /// Gives the uploads that were dropped a moment to take their parts back.
    pub async fn settle(&self) {
        if let Backend::Bucket(store) = &self.backend {
            store.settle().await;
        }
    }
}
