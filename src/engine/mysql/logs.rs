//! Takes a primary's binary logs, and gives small logs of their own with its committed transactions.
//!
//! Each member has other files, but the history's transactions in the same order. So a piece is named by their number,
//! and holds no strays.

use std::fs::{self, File};
use std::io::{self, Read};

use mysql_async::Row;

use super::binlog::{Binlog, MAGIC, Transaction};
use super::client::literal;
use super::server::column;
use super::server::gtids;
use super::{MySql, strays};
use crate::engine::recovery::{Cut, LogFile, LogReader};
use crate::engine::{Error, Result};
use crate::protocol::{GtidSet, Position};

/// A piece ends with the transaction that makes it this large.
const PIECE_BYTES: u64 = 16 << 20;

pub struct BinlogReader {
    server: MySql,
    sealed: Position,
    strays: GtidSet,
    /// Where the history ends on a server that will add no more to it.
    last: Option<Position>,
    cursor: Option<Cursor>,
}

/// Where the transaction after `position` begins.
struct Cursor {
    position: Position,
    file: String,
    offset: u64,
}

pub fn piece_name(from: Position) -> String {
    format!("{:016x}.binlog", from.0)
}

impl BinlogReader {
    pub fn new(server: MySql) -> Self {
        Self { server, sealed: Position(0), strays: GtidSet::default(), last: None, cursor: None }
    }

    fn open(&self, file: &str) -> io::Result<Binlog<File>> {
        Binlog::open(File::open(self.server.paths.data().join(file))?)
    }

    /// The number of transactions before a file. Its own list leaves out those that came by a clone.
    async fn start_of(&mut self, file: &str) -> Result<Position> {
        let event: Row = self.server.one(&format!("SHOW BINLOG EVENTS IN {} LIMIT 1, 1", literal(file))).await?;
        let purged: String = self.server.one("SELECT @@global.gtid_purged").await?;
        Ok(strays::position(&gtids(&column::<String>(&event, "Info")?)?.with(&gtids(&purged)?), &self.strays))
    }

    async fn end(&mut self) -> Result<Position> {
        if let Some(last) = self.last {
            return Ok(last);
        }
        self.strays = self.server.published_strays().await?;
        Ok(strays::position(&self.server.executed().await?, &self.strays))
    }

    fn next_in_history(&self, log: &mut Binlog<File>) -> io::Result<Option<Transaction>> {
        loop {
            match log.next_transaction()? {
                Some(stray) if self.strays.contains(&stray.gtid) => {}
                next => return Ok(next),
            }
        }
    }

    async fn locate(&mut self, from: Position) -> Result<Cursor> {
        let mut found = None;
        for file in self.server.binary_logs()?.into_iter().rev() {
            let start = self.start_of(&file).await?;
            found = Some((start, file));
            if start <= from {
                break;
            }
        }
        let (start, file) = found.ok_or_else(|| Error::Unexpected("the server has no binary log".into()))?;
        // It can still be opened, so it wasn't among the purged ones just now.
        let mut log = self.open(&file)?;
        for _ in start.0..from.0 {
            self.next_in_history(&mut log)?.ok_or_else(|| lacks_transactions(&file))?;
        }
        Ok(Cursor { position: start.max(from), file, offset: log.offset })
    }
}

fn lacks_transactions(file: &str) -> Error {
    Error::Unexpected(format!("{file} lacks transactions that the server has executed"))
}

impl LogReader for BinlogReader {
    async fn seal(&mut self) -> Result<()> {
        self.sealed = self.end().await?;
        Ok(())
    }

    async fn seal_for_good(&mut self, strays: &GtidSet) -> Result<Position> {
        let executed = self.server.executed().await?;
        self.strays = self.server.own_strays().await?.with(strays);
        self.sealed = strays::position(&executed, &self.strays);
        Ok(*self.last.insert(self.sealed))
    }

    /// The files also hold commits that still wait for a replica, and may never happen. Those aren't executed yet.
    async fn cut(&mut self, from: Position) -> Result<Option<Cut>> {
        let executed = self.end().await?;
        if from >= executed {
            return Ok(None);
        }
        let files = self.server.binary_logs()?;
        let cursor = match self.cursor.take().filter(|cursor| cursor.position == from && files.contains(&cursor.file)) {
            Some(cursor) => cursor,
            None => self.locate(from).await?,
        };
        let waiting = fs::metadata(self.server.paths.data().join(&cursor.file))?.len().saturating_sub(cursor.offset);
        let is_last_file = files.last() == Some(&cursor.file);
        if cursor.position >= executed || (cursor.position >= self.sealed && waiting < PIECE_BYTES && is_last_file) {
            self.cursor = Some(cursor);
            return Ok(None);
        }
        let mut log = self.open(&cursor.file)?;
        log.jump_to(cursor.offset)?;
        let Some(mut taken) = self.next_in_history(&mut log)? else {
            let next = self.locate(from).await?;
            if next.file == cursor.file {
                return Err(lacks_transactions(&next.file));
            }
            self.cursor = Some(next);
            return Box::pin(self.cut(from)).await;
        };
        let mut to = Position(cursor.position.0 + 1);
        while to < executed
            && taken.bytes.end - taken.bytes.start < PIECE_BYTES
            && let Some(next) = log.next_transaction()?
            && !self.strays.contains(&next.gtid)
        {
            (taken.bytes.end, taken.time, to) = (next.bytes.end, next.time.max(taken.time), Position(to.0 + 1));
        }
        let head = [MAGIC, &log.description].concat();
        let file = LogFile {
            name: piece_name(cursor.position),
            size: head.len() as u64 + taken.bytes.end - taken.bytes.start,
            contents: Box::new(io::Cursor::new(head).chain(log.into_range(&taken.bytes)?)),
        };
        let cut = Cut { from: cursor.position, to, time: taken.time, files: vec![file] };
        self.cursor = Some(Cursor { position: to, offset: taken.bytes.end, ..cursor });
        Ok(Some(cut))
    }
}
