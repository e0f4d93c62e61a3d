//! Takes a stored file and gives its contents in a directory. Nothing is written outside that directory.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{Receiver, sync_channel};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::access::Keys;
use super::catalog::Manifest;
use super::store::Store;
use super::{Error, Result, blocking, codec};
use crate::util::is_plain_path;

/// More than a piece of log usually has, since that is deleted before it needs to reach the disk.
const WRITE_OUT_EVERY: i64 = 32 << 20;

/// Reads stored files of one archive.
#[derive(Clone)]
pub struct Unpacker {
    pub store: Store,
    pub keys: Keys,
    /// The stored bytes that were read so far.
    pub progress: Arc<AtomicU64>,
}

impl Unpacker {
    pub async fn backup(&self, manifest: &Manifest, into: &Path) -> Result<()> {
        let file = manifest.data_file();
        if self.file(&file, into).await? == manifest.sha256 {
            Ok(())
        } else {
            Err(Error::Damaged { file, cause: "its checksum is not the recorded one".into() })
        }
    }

    /// Gives the stored file's SHA-256.
    pub async fn file(&self, name: &str, into: &Path) -> Result<String> {
        let download = self.store.read(name).await?;
        let (sender, chunks) = sync_channel(8);
        let (file, keys, progress) = (name.to_owned(), self.keys.clone(), Arc::clone(&self.progress));
        let decoding =
            blocking(move || codec::decode(&file, download, &keys, progress, |chunk| sender.send(chunk).is_ok()));
        let (file, into) = (name.to_owned(), into.to_owned());
        let writing = blocking(move || extract(&file, Chunks { chunks, current: io::Cursor::default() }, &into));
        // If decoding fails, the archive only ends too early.
        let (sha256, written) = tokio::join!(decoding, writing);
        sha256.and_then(|sha256| written.map(|()| sha256))
    }
}

struct Chunks {
    chunks: Receiver<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl Read for Chunks {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = io::Cursor::new(self.chunks.recv().unwrap_or_default());
        }
        self.current.read(bytes)
    }
}

/// A data directory holds only files and directories, so links are refused, and with them every way out.
fn extract(name: &str, source: impl Read, into: &Path) -> Result<()> {
    let damaged = |cause: String| Error::Damaged { file: name.into(), cause };
    let make_directory = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
    make_directory(into)?;
    let (mut archive, mut buffer) = (tar::Archive::new(source), vec![0; 1 << 18]);
    for entry in archive.entries()? {
        let mut entry = entry.map_err(|error| damaged(error.to_string()))?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        if !is_plain_path(&path) || !(kind.is_dir() || kind.is_file()) {
            return Err(damaged(format!("{} is no file or directory within it", path.display())));
        }
        let path = into.join(path);
        if kind.is_dir() {
            make_directory(&path)?;
            continue;
        }
        path.parent().map_or(Ok(()), make_directory)?;
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        fill(file, &mut entry, &mut buffer)?;
    }
    // The checksums come after the last entry.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(())
}

/// The disk gets a large file while the rest is decoded, which leaves little for the sync at the end of a restore.
fn fill(mut file: File, contents: &mut impl Read, buffer: &mut [u8]) -> io::Result<()> {
    let (mut handed_over, mut waiting) = (0, 0);
    while let read @ 1.. = contents.read(buffer)? {
        file.write_all(&buffer[..read])?;
        waiting += i64::try_from(read).map_err(io::Error::other)?;
        if waiting >= WRITE_OUT_EVERY {
            // Linux takes this as the sign to begin writing. It is only quicker, so it may fail.
            let _ = posix_fadvise(&file, handed_over, waiting, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
            (handed_over, waiting) = (handed_over + waiting, 0);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_written_outside_the_directory() {
        let outside = tempfile::tempdir().unwrap();
        let absolute = outside.path().join("escaped").display().to_string();
        for (path, kind, is_allowed) in [
            ("./base/1", tar::EntryType::Regular, true),
            ("../escaped", tar::EntryType::Regular, false),
            ("base/../../escaped", tar::EntryType::Directory, false),
            (&absolute, tar::EntryType::Regular, false),
            ("link", tar::EntryType::Symlink, false),
            ("link", tar::EntryType::Link, false),
        ] {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_entry_type(kind);
            header.set_size(0);
            header.set_cksum();
            let result = extract("file", &header.as_bytes()[..], &outside.path().join("into"));
            assert_eq!(result.is_ok(), is_allowed, "{path}");
            assert_eq!(std::fs::read_dir(outside.path()).unwrap().count(), 1, "{path}");
        }
    }
}
