//! What a major upgrade needs of an engine: on a member, and on the copy on which it is rehearsed.

use std::collections::BTreeMap;
use std::future::ready;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Result, Tuning};
use crate::protocol::Position;

/// The defaults are those of an engine whose new server converts the data by itself when it starts.
pub(crate) trait Convert {
    /// On the old image, while the server runs: refuses what would be lost, and keeps what the new image lacks.
    fn prepare_conversion(&self) -> BoxFuture<'static, Result<()>> {
        ready(Ok(())).boxed()
    }
    /// On the old image: where the log of the stopped server ends. It fails unless that was shut down cleanly.
    async fn checkpoint(&self) -> Result<Position>;
    /// On the new image: builds `Paths::converted` and `Paths::parcel`, if the log ends at `checkpoint`. The old data
    /// stays whole for as long as no member's server starts on the new.
    async fn convert(&mut self, _checkpoint: Position, _tuning: &Tuning) -> Result<()> {
        Ok(())
    }
    /// The same on a replica, from the primary's parcel.
    async fn convert_from_parcel(&mut self, _checkpoint: Position) -> Result<()> {
        Ok(())
    }
    /// On either image: lets the old server start again after a conversion, however far that got.
    fn undo_conversion(&self) -> Result<()> {
        Ok(())
    }
    /// Removes what `prepare_conversion` has kept.
    fn forget_old_image(&self) -> Result<()> {
        Ok(())
    }
    /// On the new primary: gathers the statistics that the conversion has left behind.
    fn analyse(&self) -> BoxFuture<'static, Result<()>> {
        ready(Ok(())).boxed()
    }
}

/// The built-in value of each parameter that has a number or a switch for one.
pub type Defaults = BTreeMap<String, String>;

/// Upgrades a verified backup that lies in `Paths::data`. No client can reach it.
pub(crate) trait Rehearse {
    /// On the old image: leaves the copy as a member's data is when it is converted.
    async fn prepare_rehearsal(&mut self, tuning: &Tuning) -> Result<Defaults>;
    /// On the new image. An error says why the Database can't be upgraded, and the cure.
    async fn rehearse(&mut self, tuning: &Tuning) -> Result<Findings>;
}

#[derive(Default)]
pub struct Findings {
    /// What the conversion wrote beside the data.
    pub written_bytes: u64,
    pub attention: Vec<String>,
    pub defaults: Defaults,
}
