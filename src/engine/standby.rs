//! What a standby needs of an engine: to apply archived log to a member's server while that serves reads.

use std::ops::Range;
use std::path::Path;

use chrono::{DateTime, Utc};

use super::Result;
use crate::protocol::{GtidSet, Head, Position};

/// How far a server has applied the log.
#[derive(Clone, Copy, Debug)]
pub struct Applied {
    pub head: Head,
    /// That of its marker.
    pub time: DateTime<Utc>,
}

pub(crate) trait ApplyArchive {
    /// A server on a backup may answer only once it has had more log.
    const NEEDS_LOG_TO_START: bool;

    /// Readies an unpacked backup, which has these `strays`, for a member's first start.
    fn prepare_copy(&self, data: &Path, strays: &GtidSet) -> Result<()>;
    /// `strays` are the record's.
    async fn applied(&mut self, strays: &GtidSet) -> Result<Applied>;
    /// Hands the server a piece, and uses up its files, which are in a `directory` on the volume. Returns when it is
    /// ready for the next, or after the last when it has applied all that it can.
    async fn apply_piece(&mut self, directory: &Path, span: Range<Position>, is_last: bool) -> Result<()>;
}
