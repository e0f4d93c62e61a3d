//! Takes a primary's pg_wal, and gives its finished segments.

use std::collections::VecDeque;
use std::fs;
use std::io::ErrorKind;

use chrono::{DateTime, Utc};
use tokio_postgres::types::PgLsn;

use super::{Postgres, timelines};
use crate::engine::recovery::{Cut, LogFile, LogReader};
use crate::engine::{Error, Result};
use crate::protocol::{GtidSet, Position};

/// A WAL file's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub timeline: u32,
    high: u32,
    low: u32,
}

impl Segment {
    pub fn parse(name: &str) -> Option<Self> {
        let part = |index: usize| u32::from_str_radix(name.get(index * 8..index * 8 + 8)?, 16).ok();
        Some(Self { timeline: part(0)?, high: part(1)?, low: part(2)? }).filter(|_| name.len() == 24)
    }

    pub fn start(self, segment_size: u64) -> Position {
        Position((u64::from(self.high) << 32).saturating_add(u64::from(self.low).saturating_mul(segment_size)))
    }
}

pub struct WalReader {
    server: Postgres,
    /// The marker of each time was committed before that position. A segment says nothing of its times unless parsed.
    sightings: VecDeque<(Position, DateTime<Utc>)>,
    time: DateTime<Utc>,
    /// Where the log of a server ends that will write no more.
    end: Option<Position>,
}

impl WalReader {
    pub fn new(server: Postgres) -> Self {
        Self { server, sightings: VecDeque::new(), time: DateTime::UNIX_EPOCH, end: None }
    }

    /// Gives how far the log is on disk, and the size of a segment.
    async fn look(&mut self) -> Result<(Position, u64)> {
        let sql = "SELECT CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END, at, \
                   pg_size_bytes(current_setting('wal_segment_size')) FROM database_operator.marker";
        let row = self.server.row(sql).await?;
        let size = row.try_get::<_, i64>(2)?.unsigned_abs().max(1);
        // The last segment goes as it is. What follows its last record doesn't read as one.
        let flushed = match self.end {
            Some(end) => Position(end.0.next_multiple_of(size)),
            None => Position(row.try_get::<_, PgLsn>(0)?.into()),
        };
        // Only the latest in each segment is of use.
        self.sightings.pop_back_if(|(earlier, _)| earlier.0.div_ceil(size) == flushed.0.div_ceil(size));
        self.sightings.push_back((flushed, row.try_get::<_, std::time::SystemTime>(1)?.into()));
        Ok((flushed, size))
    }
}

impl LogReader for WalReader {
    async fn seal(&mut self) -> Result<()> {
        self.look().await?;
        self.server.query("SELECT pg_switch_wal()::text").await.map(drop)
    }

    async fn seal_for_good(&mut self, _: &GtidSet) -> Result<Position> {
        let replayed: PgLsn = self.server.row("SELECT pg_last_wal_replay_lsn()").await?.try_get(0)?;
        Ok(*self.end.insert(Position(replayed.into())))
    }

    async fn cut(&mut self, from: Position) -> Result<Option<Cut>> {
        let (flushed, size) = self.look().await?;
        let (directory, wanted) = (self.server.paths.data().join("pg_wal"), Position(from.0 - from.0 % size));
        if wanted.0 + size > flushed.0 {
            return Ok(None);
        }
        let names = fs::read_dir(&directory)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let segments = names.filter_map(|name| Some((Segment::parse(&name)?, name)));
        // The segment in which a timeline begins exists under the old one too.
        let first = segments
            .filter(|(segment, _)| segment.start(size) >= wanted)
            .min_by_key(|(segment, _)| (segment.start(size), std::cmp::Reverse(segment.timeline)));
        let Some((segment, name)) = first.filter(|(segment, _)| segment.start(size).0 + size <= flushed.0) else {
            return Ok(None);
        };
        let (from, path) = (segment.start(size), directory.join(&name));
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        // The server renames a segment before it writes into it again. Each page begins with its own position.
        if !path.try_exists()? || bytes.len() as u64 != size || bytes.get(8..16) != Some(&from.0.to_ne_bytes()) {
            return Err(Error::Unexpected(format!("the WAL file {name} was reused while it was being read")));
        }
        let to = Position(from.0 + size);
        while let Some((_, time)) = self.sightings.pop_front_if(|(position, _)| *position <= to) {
            self.time = self.time.max(time);
        }
        let mut files = vec![LogFile::of(name, bytes)];
        if let Some((number, path)) = timelines::in_directory(&directory)?.pop() {
            files.push(LogFile::of(timelines::file_name(number), fs::read(path)?));
        }
        Ok(Some(Cut { from, to, time: self.time, files }))
    }
}
