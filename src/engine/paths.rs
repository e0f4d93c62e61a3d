//! Where an engine keeps its files.

use std::path::PathBuf;

pub(super) const PRIVATE_TLS: &str = "tls";

/// The directories of an agent or a backup.
#[derive(Clone, Debug, clap::Args)]
pub struct Paths {
    /// The volume: a member's data, or a backup's scratch space
    #[arg(long)]
    pub volume: PathBuf,
    /// A private directory for sockets and generated configuration
    #[arg(long)]
    pub run_dir: PathBuf,
    /// The directory with ca.crt, tls.crt and tls.key
    #[arg(long)]
    pub tls_dir: PathBuf,
}

impl Paths {
    pub fn data(&self) -> PathBuf {
        self.volume.join("data")
    }

    /// Where new data is built. It becomes `data` by one rename, so `data` is never half made.
    pub fn staging(&self) -> PathBuf {
        self.volume.join("staging")
    }

    pub fn scratch(&self) -> PathBuf {
        self.volume.join("scratch")
    }

    /// All that a major upgrade builds beside `data`.
    pub fn upgrade(&self) -> PathBuf {
        self.volume.join("upgrade")
    }

    /// The data in the new version's format. It takes the place of `data` after the point of no return.
    pub fn converted(&self) -> PathBuf {
        self.upgrade().join("data")
    }

    /// What a replica needs from the primary to build `converted`.
    pub fn parcel(&self) -> PathBuf {
        self.upgrade().join("parcel.tar")
    }

    /// The private copy of `tls_dir` that the engines' programs read.
    pub fn private_tls(&self) -> PathBuf {
        self.run_dir.join(PRIVATE_TLS)
    }
}
