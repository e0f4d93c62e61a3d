//! Why a backup, a restore or the archiver failed.

use std::io;

use crate::engine;

/// Its text reaches the status. So it holds no secret, and is the same for the same cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Store(String),
    #[error("the file {0} is missing from the store")]
    Missing(String),
    #[error("the file {file} is damaged: {cause}")]
    Damaged { file: String, cause: String },
    /// A changed byte in age's header looks exactly like another key, so the text names both causes.
    #[error(
        "the file {0} is encrypted, and no key fits it; put the identity that encrypted it into the Secret that \
         encryptionSecretRef names. If it is there already, the file is damaged"
    )]
    WrongKey(String),
    #[error("the store keeps {0} files locked")]
    Locked(usize),
    #[error("the backup claim is full; raise spec.backup.volume.size or lower spec.backup.retention")]
    ClaimFull,
    #[error("the data doesn't fit into its volume; raise spec.storageSize")]
    VolumeFull,
    /// What was asked for isn't in the store.
    #[error("{0}")]
    Refused(String),
    #[error("can't copy the database: {0}")]
    Copy(Box<Error>),
    #[error("the backup failed its verification, and was discarded: {0}")]
    Verification(Box<Error>),
    #[error("{0}")]
    Engine(engine::Error),
    #[error("{0}")]
    Io(io::Error),
    #[error("{0}")]
    Tls(#[from] crate::tls::Error),
    #[error("it was told to stop")]
    Interrupted,
    #[error("it hung, and moved no data for {0} s; check the members and the store")]
    Hung(u32),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Streams carry our own errors inside `io::Error`, and this takes them out again.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error: io::Error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::VolumeFull,
            _ => Self::Io(error),
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<engine::Error> for Error {
    fn from(error: engine::Error) -> Self {
        match error {
            engine::Error::Io(error) => error.into(),
            error if error.to_string().contains("No space left on device") => Self::VolumeFull,
            error => Self::Engine(error),
        }
    }
}

/// Runs work that uses the store's streams, which block.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}
