//! Takes a tar archive and gives a stored file, by zstd and then age; and the reverse.

use std::io::{self, BufReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use age::DecryptError;
use age::stream::StreamWriter;
use aws_lc_rs::digest::{Context, SHA256};
use zstd::zstd_safe::CParameter;

use super::access::Keys;
use super::store::{Download, Upload};
use super::{Error, Result};

const ENCRYPTED: &str = ".age";
const CHUNK: usize = 1 << 18;

/// How the name of a file that is written with these keys ends.
pub fn extension(keys: &Keys) -> String {
    format!("tar.zst{}", if keys.recipient.is_some() { ENCRYPTED } else { "" })
}

/// Counts and hashes the stored bytes as they pass.
struct Summed<T> {
    inner: T,
    size: Arc<AtomicU64>,
    digest: Context,
}

impl<T> Summed<T> {
    fn new(inner: T, size: Arc<AtomicU64>) -> Self {
        Self { inner, size, digest: Context::new(&SHA256) }
    }

    fn add(&mut self, bytes: &[u8]) -> usize {
        self.digest.update(bytes);
        self.size.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        bytes.len()
    }
}

impl<T: Write> Write for Summed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).map(|written| self.add(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Read> Read for Summed<T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.inner.read(bytes).map(|read| self.add(&bytes[..read]))
    }
}

enum Sink {
    Plain(Summed<Box<dyn Upload>>),
    Encrypted(StreamWriter<Summed<Box<dyn Upload>>>),
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(sink) => sink.write(bytes),
            Self::Encrypted(sink) => sink.write(bytes),
        }
    }

    /// Nothing counts before `Encoder::finish`.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It blocks, as its upload does.
pub struct Encoder(zstd::Encoder<'static, Sink>);

impl Encoder {
    /// With no `workers`, the caller's thread compresses.
    pub fn new(upload: Box<dyn Upload>, keys: &Keys, workers: u32) -> Result<Self> {
        let summed = Summed::new(upload, Arc::default());
        let sink = match keys.parsed_recipient()? {
            Some(recipient) => {
                let encryptor = age::Encryptor::with_recipients([&*recipient].into_iter());
                Sink::Encrypted(encryptor.map_err(io::Error::other)?.wrap_output(summed)?)
            }
            None => Sink::Plain(summed),
        };
        let mut compressor = zstd::Encoder::new(sink, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        compressor.multithread(workers)?;
        compressor.set_parameter(CParameter::JobSize(4 << 20))?;
        Ok(Self(compressor))
    }

    /// Gives the stored file's size and SHA-256, once it is in the store.
    pub fn finish(self) -> Result<(u64, String)> {
        let summed = match self.0.finish()? {
            Sink::Plain(summed) => summed,
            Sink::Encrypted(encryptor) => encryptor.finish()?,
        };
        summed.inner.finish()?;
        Ok((summed.size.load(Ordering::Relaxed), hex::encode(summed.digest.finish())))
    }
}

impl Write for Encoder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives `consume` the archive in the stored file `name`, chunk by chunk, until it returns false. Adds the stored
/// bytes to `progress`, and gives their SHA-256.
pub fn decode(
    name: &str,
    download: Download,
    keys: &Keys,
    progress: Arc<AtomicU64>,
    mut consume: impl FnMut(Vec<u8>) -> bool,
) -> Result<String> {
    // An error of the store passes through the decoders. Any other is their own.
    let damaged = |error: io::Error| {
        error.downcast().unwrap_or_else(|error| Error::Damaged { file: name.into(), cause: error.to_string() })
    };
    let mut stored = BufReader::with_capacity(CHUNK, Summed::new(download, progress));
    let compressed: Box<dyn Read> = if name.ends_with(ENCRYPTED) {
        let identities = keys.parsed_identities();
        let identities = identities.iter().map(|identity| &**identity);
        Box::new(age::Decryptor::new_buffered(&mut stored).and_then(|file| file.decrypt(identities)).map_err(
            |error| match error {
                DecryptError::NoMatchingKeys => Error::WrongKey(name.into()),
                DecryptError::Io(error) => damaged(error),
                _ => damaged(io::Error::other("its header is not age's")),
            },
        )?)
    } else {
        Box::new(&mut stored)
    };
    let mut archive = zstd::Decoder::new(compressed)?;
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        if (&mut archive).take(CHUNK as u64).read_to_end(&mut chunk).map_err(damaged)? == 0 || !consume(chunk) {
            break;
        }
    }
    drop(archive);
    Ok(hex::encode(stored.into_inner().digest.finish()))
}
