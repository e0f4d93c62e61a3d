//! A store in a directory.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{Listing, Upload};
use crate::backup::{Error, Result};
use crate::util::{remove_path, rename_durably};

#[derive(Clone)]
pub struct Directory(pub PathBuf);

fn explain(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::ClaimFull,
        _ => Error::Store(format!("can't use the backup claim: {error}")),
    }
}

fn if_there<T>(result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(explain),
    }
}

impl Directory {
    pub fn list(&self, directory: &str) -> Result<Listing> {
        let mut found = Listing::new();
        for entry in if_there(fs::read_dir(self.0.join(directory)))?.into_iter().flatten() {
            let entry = entry.map_err(explain)?;
            let name = format!("{directory}/{}", entry.file_name().display());
            match if_there(entry.metadata())? {
                Some(metadata) if metadata.is_dir() => found.extend(self.list(&name)?),
                metadata => found.extend(metadata.map(|metadata| (name, metadata.len()))),
            }
        }
        Ok(found)
    }

    pub fn read(&self, name: &str) -> Result<Option<File>> {
        if_there(File::open(self.0.join(name)))
    }

    pub fn create(&self, name: &str) -> Result<Box<dyn Upload>> {
        let path = self.0.join(name);
        self.make_parent(&path).map_err(explain)?;
        Ok(Box::new(Draft {
            file: File::create(path.with_added_extension("tmp")).map_err(explain)?,
            path,
            unsynced: 0,
        }))
    }

    fn make_parent(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut made = path.ancestors().skip(2).take_while(|directory| directory.starts_with(&self.0));
        made.try_for_each(|directory| File::open(directory)?.sync_all())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.0.join(name);
        remove_path(&path).map_err(explain)?;
        // It fails unless that was the last file.
        let _ = path.parent().map(fs::remove_dir);
        Ok(())
    }

    pub fn lock(&self, directory: &str) -> Result<File> {
        let path = self.0.join(directory).join("lock");
        let lock = self.make_parent(&path).and_then(|()| File::create(path)).map_err(explain)?;
        lock.lock().map_err(explain)?;
        Ok(lock)
    }
}

struct Draft {
    file: File,
    path: PathBuf,
    unsynced: usize,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes).map_err(explain)?;
        self.unsynced += written;
        // This starts the writing, so that little is left for the end, and keeps the backup out of the page cache.
        if self.unsynced >= 16 << 20 {
            let _ = nix::fcntl::posix_fadvise(&self.file, 0, 0, nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED);
            self.unsynced = 0;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Draft {
    fn finish(self: Box<Self>) -> Result<()> {
        let draft = self.path.with_added_extension("tmp");
        self.file.sync_all().and_then(|()| rename_durably(&draft, &self.path)).map_err(explain)
    }
}
