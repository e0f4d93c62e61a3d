//! What backups need of an engine: to copy a server, to read its log, and to bring a copy back to life.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures::future::LocalBoxFuture;

use super::process::Process;
use super::{Error, Result, Server};
use crate::protocol::{Epoch, GtidSet, Parameters, Position};

/// Where a member's data ends.
#[derive(Clone, Debug)]
pub struct Probe {
    /// Whether its server is of this image's major version. No other can be copied.
    pub is_of_our_series: bool,
    pub is_primary: bool,
    /// The marker's.
    pub epoch: Epoch,
    pub applied: Position,
    /// A copy of it holds nothing beyond this.
    pub received: Position,
    /// What a copy of it may hold that is no part of the history. `None` if the engine has no such thing.
    pub strays: Option<GtidSet>,
}

/// The log to apply after a backup.
pub struct Replay<'a> {
    /// Its pieces, in order and without a gap. They may overlap each other and the backup.
    pub spans: Vec<Range<Position>>,
    /// Those before this index end before `from`. They are needed only if the backup holds less than it says.
    pub first: usize,
    /// The index of the piece by whose end the target is reached. Damage beyond it must not fail the restore.
    pub last: usize,
    /// How much the backup says that it holds.
    pub from: Position,
    /// Stop before the first commit of this time or later.
    pub before: Option<DateTime<Utc>>,
    /// Gives a directory with the files of one piece, in place of those of the last.
    pub fetch: &'a dyn Fn(usize) -> LocalBoxFuture<'a, io::Result<PathBuf>>,
}

/// A piece of the log, as the files that `Replay` needs.
pub struct Cut {
    pub from: Position,
    pub to: Position,
    /// The log up to its end holds a commit of this time or later.
    pub time: DateTime<Utc>,
    pub files: Vec<LogFile>,
}

pub struct LogFile {
    pub name: String,
    pub size: u64,
    pub contents: Box<dyn Read + Send>,
}

impl LogFile {
    pub(super) fn of(name: String, bytes: Vec<u8>) -> Self {
        Self { name, size: bytes.len() as u64, contents: Box::new(io::Cursor::new(bytes)) }
    }
}

/// Reads the log of the primary in this pod.
pub(crate) trait LogReader {
    /// Makes all that is committed ready to be cut.
    async fn seal(&mut self) -> Result<()>;
    /// For a fenced member in the primary's place: makes all of its log ready to be cut, for good. Gives its end.
    async fn seal_for_good(&mut self, strays: &GtidSet) -> Result<Position>;
    /// The piece that holds `from`, if it is ready. If the server no longer has it, the first piece that it has.
    async fn cut(&mut self, from: Position) -> Result<Option<Cut>>;
}

pub(crate) trait Recoverable: Server {
    /// A replica's position is exact only if its `primary` is named.
    async fn probe(&self, host: &str, primary: Option<&str>) -> Result<Probe>;
    /// Writes a tar archive of a consistent data directory of the server at `host`. The sink may block.
    async fn write_backup<W: Write + Send + 'static>(&self, host: &str, sink: W) -> Result<W>;
    /// Starts a server on an unpacked backup, and checks that it reaches `position` and that all its pages are sound.
    async fn verify(&mut self, data: &Path, position: Position, parameters: &Parameters) -> Result<()>;
    /// Makes an unpacked backup the data of a new database. It syncs nothing. Of the Database's `parameters`, both
    /// use those on which the outcome of a recovery may depend.
    async fn restore(&mut self, data: &Path, replay: Option<Replay<'_>>, parameters: &Parameters) -> Result<()>;
    fn into_log_reader(self) -> impl LogReader;
}

/// Waits until a server that was started on a backup answers. That may take hours, so only its exit is a failure.
pub(super) async fn await_recovery(process: &mut Process, mut answers: impl AsyncFnMut() -> bool) -> Result<()> {
    let started = std::time::Instant::now();
    let waiting = async {
        while !answers().await {
            let pause = (started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(5));
            tokio::time::sleep(pause).await;
        }
    };
    tokio::select! {
        () = waiting => Ok(()),
        ended = process.finish() => ended.and(Err(Error::Unexpected("the server stopped".into()))),
    }
}

pub(super) fn check_reached(position: Position, wanted: Position) -> Result<()> {
    if position >= wanted {
        return Ok(());
    }
    Err(Error::Unexpected(format!("the server's data ends at {:x}, before {:x}", position.0, wanted.0)))
}
