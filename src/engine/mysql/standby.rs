//! Applies archived logs to a read-only member. It logs them again, as a replica does, and so can be promoted.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use chrono::DateTime;

use super::binlog::Binlog;
use super::logs::piece_name;
use super::replay::Batch;
use super::{MySql, strays};
use crate::engine::Result;
use crate::engine::standby::{Applied, ApplyArchive};
use crate::protocol::{Epoch, GtidSet, Head, Position};
use crate::util::{remove_path, write_atomically};

/// How long a piece waits for clients' locks, as PostgreSQL's replay does by default.
const READER_PATIENCE: Duration = Duration::from_secs(30);

impl ApplyArchive for MySql {
    const NEEDS_LOG_TO_START: bool = false;

    fn prepare_copy(&self, data: &Path, strays: &GtidSet) -> Result<()> {
        Ok(write_atomically(&data.join(strays::INHERITED_FILE), strays.to_string())?)
    }

    async fn applied(&mut self, strays: &GtidSet) -> Result<Applied> {
        let (epoch, beat) = self.one("SELECT epoch, beat FROM database_operator.marker").await?;
        let position = strays::position(&self.executed().await?, &self.own_strays().await?.with(strays));
        let time = DateTime::from_timestamp_micros(beat).unwrap_or_default();
        Ok(Applied { head: Head { epoch: Epoch(epoch), position }, time })
    }

    async fn apply_piece(&mut self, directory: &Path, span: Range<Position>, _: bool) -> Result<()> {
        self.drop_batch().await?;
        let mut batch = Batch::begin(&self.paths.data(), self.executed().await?);
        batch.add(Binlog::open(File::open(directory.join(piece_name(span.start)))?)?, &span, None)?;
        // A large transaction is about to be on the volume in the relay log, the table, the cache and our own log. That
        // is as much room as a replica needs, and the volume may have no more.
        remove_path(directory)?;
        if batch.is_empty() {
            return Ok(());
        }
        self.start_batch(&batch).await?;
        let (began, mut last_at_work) = (Instant::now(), Instant::now());
        while !self.has_applied(&batch, &mut last_at_work).await? {
            if began.elapsed() > READER_PATIENCE {
                self.end_sessions_in_the_way(true).await?;
            }
            // A new number of workers stops the applier.
            match self.replica().await? {
                Some(status) if status.applying => self.fit_workers().await?,
                _ => self.execute("START REPLICA SQL_THREAD").await?,
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.drop_batch().await
    }
}
