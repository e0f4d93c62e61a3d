//! The gateway's command line.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::api::Engine;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The engine that the members run
    #[arg(long)]
    pub engine: Engine,
    /// This pod's name
    #[arg(long, env = "POD_NAME")]
    pub pod: String,
    /// This pod's address, at which the other gateways reach it [default: that of --listen]
    #[arg(long, env = "POD_IP")]
    pub pod_address: Option<IpAddr>,
    /// A host name that leads to one or more of the members, which then tell of the others
    #[arg(long)]
    pub members_host: String,
    /// Listen on this address only
    #[arg(long)]
    pub listen: Option<IpAddr>,
    /// The directory with the certificate and the settings
    #[arg(long)]
    pub secret_dir: PathBuf,
}

impl Options {
    pub(super) fn address(&self) -> Option<IpAddr> {
        self.pod_address.or(self.listen)
    }
}
