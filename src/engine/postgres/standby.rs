//! Applies archived WAL to a hot standby, by putting the segments where it looks for its own.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use tokio_postgres::types::PgLsn;

use super::logs::Segment;
use super::replicate::OUT_OF_LOG;
use super::{Postgres, timelines};
use crate::engine::standby::{Applied, ApplyArchive};
use crate::engine::{Error, Result};
use crate::protocol::{Epoch, GtidSet, Head, Position};
use crate::util::{remove_path, rename_durably};

/// A server that is still asleep so long after it was woken has looked, and has found no further whole record.
const WAKING: Duration = Duration::from_millis(300);
const LONGEST_RECORD: u64 = 1 << 30;

impl ApplyArchive for Postgres {
    const NEEDS_LOG_TO_START: bool = true;

    fn prepare_copy(&self, data: &Path, _: &GtidSet) -> Result<()> {
        Ok(remove_path(&data.join("backup_manifest"))?)
    }

    async fn applied(&mut self, _: &GtidSet) -> Result<Applied> {
        let row = self.row("SELECT pg_last_wal_replay_lsn(), epoch, at FROM database_operator.marker").await?;
        let position = Position(row.try_get::<_, PgLsn>(0)?.into());
        let epoch = Epoch(row.try_get::<_, i64>(1)?.try_into().unwrap_or_default());
        Ok(Applied { head: Head { epoch, position }, time: row.try_get::<_, SystemTime>(2)?.into() })
    }

    async fn apply_piece(&mut self, directory: &Path, span: Range<Position>, is_last: bool) -> Result<()> {
        self.place(directory)?;
        // Any reload wakes the startup process.
        self.query("SELECT pg_reload_conf()").await?;
        // A record may go on in the next segment, so that is given as soon as the server is busy with this one.
        let replayed = self.await_replay(if is_last { span.end } else { span.start }).await?;
        if span.start.0.saturating_sub(replayed.0) > LONGEST_RECORD {
            return Err(Error::Unexpected(format!(
                "the server reads no WAL after {:x}; see the pod's log",
                replayed.0
            )));
        }
        Ok(())
    }
}

impl Postgres {
    /// Pages that the server changes must not outlast the log for them, so each file is on disk before it can be read.
    fn place(&self, directory: &Path) -> Result<()> {
        let data = self.paths.data();
        for (timeline, file) in timelines::in_directory(directory)? {
            timelines::add(&data, timeline, &fs::read(file)?)?;
        }
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.file_name().to_str().and_then(Segment::parse).is_some() {
                File::open(entry.path())?.sync_all()?;
                rename_durably(&entry.path(), &data.join("pg_wal").join(entry.file_name()))?;
            }
        }
        Ok(())
    }

    /// Gives how far the server has replayed, once that is `wanted` or it has run out of log.
    async fn await_replay(&mut self, wanted: Position) -> Result<Position> {
        let (mut last, mut last_at_work) = (Position(0), Instant::now());
        loop {
            let row = self.row(&format!("SELECT pg_last_wal_replay_lsn(), {OUT_OF_LOG}")).await?;
            let replayed = Position(row.try_get::<_, PgLsn>(0)?.into());
            if std::mem::replace(&mut last, replayed) != replayed || !row.try_get::<_, bool>(1)? {
                last_at_work = Instant::now();
            }
            if replayed >= wanted || last_at_work.elapsed() >= WAKING {
                return Ok(replayed);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
