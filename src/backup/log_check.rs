//! Takes a new backup, and restores the one before it with the archived logs up to the new one.
//!
//! That is what a restore to a moment between the two would do, so damage shows before the logs are needed.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::access::Target;
use super::catalog::{Catalog, Manifest};
use super::history::History;
use super::output::tell;
use super::report::Stage;
use super::unpack::Unpacker;
use super::{Error, Result, restore};
use crate::engine::Paths;
use crate::engine::recovery::Recoverable;
use crate::protocol::Parameters;

const LOOK_EVERY: Duration = Duration::from_secs(5);

pub struct LogCheck<'a> {
    pub unpacker: Unpacker,
    pub parameters: &'a Parameters,
    pub paths: &'a Paths,
    /// How long the archive may take to reach the new backup. No later run looks at the logs before that one.
    pub patience: Duration,
}

impl LogCheck<'_> {
    /// There is nothing to do without archived logs, or without an earlier backup that they follow.
    pub async fn run(&self, server: &mut impl Recoverable, new: &Manifest) -> Result<()> {
        let mut catalog = Catalog::load(&self.unpacker.store).await?;
        let series = |backup: &Manifest| backup.engine.series(&backup.version);
        catalog.backups.retain(|backup| backup.ended < new.ended && series(backup) == series(new));
        catalog.unusable.clear();
        if catalog.pieces.is_empty() {
            return Ok(());
        }
        let history = History::of(&catalog);
        if !catalog.backups.iter().any(|backup| history.includes(backup)) {
            return Ok(());
        }
        let deadline = Instant::now() + self.patience;
        while History::of(&catalog).resume_at() < new.from && Instant::now() < deadline {
            sleep(LOOK_EVERY).await;
            catalog.load_logs(&self.unpacker.store).await?;
        }
        catalog.pieces.retain(|piece| piece.from <= new.to);
        let missing = |_| Error::Refused("some of the logs are missing from the store".into());
        let run = History::of(&catalog).choose(&Target::End).map_err(missing)?;
        if run.pieces.is_empty() {
            return Ok(());
        }
        tell(&Stage { doing: format!("verifying the logs since the backup {}", run.backup.name) });
        restore::build(server, &self.unpacker, &run, None, self.parameters, self.paths).await
    }
}

/// Whether the stored files are to blame, and not the circumstances of this run.
pub fn is_damage(error: &Error) -> bool {
    matches!(error, Error::Damaged { .. } | Error::Missing(_) | Error::Refused(_) | Error::Engine(_))
}
