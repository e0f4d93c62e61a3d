//! Applies archived logs to a recovered backup. The images have no mysqlbinlog, so they are applied as relay logs.
//!
//! What to apply is decided by each transaction's id, since a backup may hold strays that its position doesn't show.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use super::backup::NO_LIMIT;
use super::binlog::{Binlog, MAGIC};
use super::event_statements::Statement;
use super::logs::piece_name;
use super::replica::ARCHIVE_HOST;
use super::{MySql, events};
use crate::engine::recovery::{Replay, check_reached};
use crate::engine::{Error, Result};
use crate::protocol::{Gtid, GtidSet, Position};

/// So much log is on the volume at a time.
const BATCH_BYTES: u64 = 64 << 20;
const RELAY_LOG: &str = "./relay.000001";

/// A relay log that is being put together, from pieces of one binary log. The next log counts its transactions and
/// XIDs anew. The applier refuses the first, and cuts a file off in silence at the second.
pub(super) struct Batch {
    directory: PathBuf,
    /// That of the binary log, once there is a transaction.
    description: Option<Vec<u8>>,
    bytes: u64,
    /// What the server will have executed after it.
    pub executed: GtidSet,
}

impl Batch {
    pub fn begin(data: &Path, executed: GtidSet) -> Self {
        Self { directory: data.into(), description: None, bytes: 0, executed }
    }

    pub fn is_empty(&self) -> bool {
        self.description.is_none()
    }

    fn has_room_for(&self, piece: &Binlog<File>) -> bool {
        self.bytes < BATCH_BYTES
            && self.description.as_ref().is_none_or(|description| *description == piece.description)
    }

    /// Adds what the server lacks of a piece. Gives whether it met a commit of `before` or later.
    pub fn add(
        &mut self,
        mut piece: Binlog<File>,
        span: &Range<Position>,
        before: Option<DateTime<Utc>>,
    ) -> Result<bool> {
        let (mut position, mut bytes, mut has_met) = (span.start, None::<Range<u64>>, false);
        while let Some(transaction) = piece.next_transaction()? {
            if !self.executed.contains(&transaction.gtid) {
                has_met = before.is_some_and(|before| transaction.time >= before);
                if has_met {
                    break;
                }
                bytes.get_or_insert(transaction.bytes.clone()).end = transaction.bytes.end;
                self.executed.insert(&transaction.gtid);
            }
            position.0 += 1;
        }
        if !has_met {
            check_reached(position, span.end)?;
        }
        if let Some(bytes) = bytes {
            let path = self.directory.join(RELAY_LOG);
            if self.description.is_none() {
                fs::write(&path, [MAGIC, &piece.description].concat())?;
                self.description = Some(piece.description.clone());
            }
            self.bytes += io::copy(&mut piece.into_range(&bytes)?, &mut File::options().append(true).open(path)?)?;
        }
        Ok(has_met)
    }
}

async fn open(replay: &Replay<'_>, index: usize) -> io::Result<Binlog<File>> {
    Binlog::open(File::open((replay.fetch)(index).await?.join(piece_name(replay.spans[index].start)))?)
}

/// The piece to begin with. A stored backup's position may count strays, and is then too far on.
async fn first_needed(replay: &Replay<'_>, executed: &GtidSet) -> Result<usize> {
    for index in (0..=replay.first).rev() {
        let Some(first) = open(replay, index).await?.next_transaction()? else { continue };
        let previous = Gtid { number: first.gtid.number.saturating_sub(1), ..first.gtid.clone() };
        if executed.contains(&first.gtid) || executed.contains(&previous) {
            return Ok(index);
        }
    }
    // A primary's first transaction has no predecessor to look for, and the backup may end just before it.
    if replay.spans[0].start < replay.from {
        return Err(Error::Unexpected("the backup ends before the logs begin; set restore.backup".into()));
    }
    Ok(0)
}

impl MySql {
    /// Gives what the logs did to scheduled events, which the server doesn't keep in full.
    pub(super) async fn replay(&mut self, data: &Path, replay: Replay<'_>) -> Result<Vec<Statement>> {
        let mut of_events = Vec::new();
        let mut batch = Batch::begin(data, self.executed().await?);
        for index in first_needed(&replay, &batch.executed).await?..replay.spans.len() {
            let piece = open(&replay, index).await?;
            if !batch.has_room_for(&piece) {
                of_events.extend(self.apply(&batch).await?);
                batch = Batch::begin(data, batch.executed);
            }
            if batch.add(piece, &replay.spans[index], replay.before)? {
                break;
            }
        }
        of_events.extend(self.apply(&batch).await?);
        Ok(of_events)
    }

    async fn apply(&mut self, batch: &Batch) -> Result<Vec<Statement>> {
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let of_events = events::statements_in(vec![batch.directory.join(RELAY_LOG)]).await?;
        self.start_batch(batch).await?;
        let mut last_at_work = Instant::now();
        while !self.has_applied(batch, &mut last_at_work).await? {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.drop_batch().await?;
        Ok(of_events)
    }

    pub(super) async fn start_batch(&mut self, batch: &Batch) -> Result<()> {
        fs::write(batch.directory.join("relay.index"), format!("{RELAY_LOG}\n"))?;
        let source = format!("SOURCE_HOST = '{ARCHIVE_HOST}', RELAY_LOG_FILE = '{RELAY_LOG}', RELAY_LOG_POS = 4");
        self.execute(&format!("CHANGE REPLICATION SOURCE TO {source}")).await?;
        self.execute("START REPLICA SQL_THREAD").await
    }

    /// The applier skips in silence what it takes for its own, and then waits for ever. So its set is the proof.
    pub(super) async fn has_applied(&mut self, batch: &Batch, last_at_work: &mut Instant) -> Result<bool> {
        let working = "SELECT count(*) FROM performance_schema.processlist WHERE user = 'system user' \
                       AND state NOT LIKE '%has read all relay log%' AND state NOT LIKE '%event from Coordinator%'";
        if self.one::<u32>(working).await? > 0 {
            *last_at_work = Instant::now();
        }
        let lacking = batch.executed.without(&self.executed().await?);
        match self.replica().await?.map(|replica| replica.applier_error).filter(|code| *code != 0) {
            _ if lacking.is_empty() => Ok(true),
            Some(code) => Err(Error::Unexpected(format!("a log doesn't apply (error {code}); see the pod's log"))),
            None if last_at_work.elapsed() > Duration::from_secs(15) => {
                Err(Error::Unexpected(format!("the server didn't apply the transactions {lacking}")))
            }
            None => Ok(false),
        }
    }

    /// Also removes its file.
    pub(super) async fn drop_batch(&mut self) -> Result<()> {
        self.query_within::<mysql_async::Row>(NO_LIMIT, "STOP REPLICA").await?;
        self.execute("RESET REPLICA ALL").await
    }
}
