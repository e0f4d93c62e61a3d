//! The agent's command line.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::api::Engine;
use crate::engine::Paths;
use crate::protocol::Ordinal;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The engine on this image
    #[arg(long)]
    pub engine: Engine,
    /// This pod's name, which ends in its number
    #[arg(long, env = "POD_NAME")]
    pub pod: String,
    /// The host name of the headless Service, under which each member's pod has its own
    #[arg(long)]
    pub members_host: String,
    /// Listen on this address only
    #[arg(long)]
    pub listen: Option<IpAddr>,
    /// The memory that the server is tuned for [default: the engine's own settings]
    #[arg(long)]
    pub memory_bytes: Option<u64>,
    /// The directory with the files that say where logs go, and what to restore
    #[arg(long)]
    pub store_dir: PathBuf,
    #[command(flatten)]
    pub paths: Paths,
}

impl Options {
    pub(super) fn pod_parts(&self) -> Option<(&str, Ordinal)> {
        self.pod.rsplit_once('-').and_then(|(database, ordinal)| Some((database, ordinal.parse().ok()?)))
    }

    pub(super) fn host_of(&self, ordinal: Ordinal) -> String {
        format!("{}-{ordinal}.{}", self.pod_parts().unwrap_or_default().0, self.members_host)
    }
}
