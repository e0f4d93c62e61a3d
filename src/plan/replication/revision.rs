//! Makes the next revision of a record.

use crate::protocol::Record;

/// A member that slept through more elections than this is rebuilt.
pub const FORKS_KEPT: usize = 16;

pub fn revise(record: &Record, edit: impl FnOnce(&mut Record)) -> Record {
    let mut next = Record { revision: record.revision + 1, ..record.clone() };
    edit(&mut next);
    if let Some(primary) = record.primary.filter(|_| next.epoch != record.epoch) {
        next.former_primaries.push((record.epoch, primary));
        next.former_primaries.drain(..next.former_primaries.len().saturating_sub(FORKS_KEPT));
    }
    next
}
