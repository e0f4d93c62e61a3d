//! The command line of the archiver and the restore.

use std::path::PathBuf;

use crate::api::Engine;
use crate::engine::Paths;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The engine on this image
    #[arg(long)]
    pub engine: Engine,
    /// The file that says where the store is and what to use of it, with the credentials and keys
    #[arg(long)]
    pub access: PathBuf,
    #[command(flatten)]
    pub paths: Paths,
}
