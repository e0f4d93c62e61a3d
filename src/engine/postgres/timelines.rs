//! Ties a data directory's timelines to the epochs.
//!
//! A server takes the first number for which it has no history file. Two primaries that never met would take the
//! same, and neither streaming nor pg_rewind can tell two such histories apart.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::protocol::Epoch;
use crate::util::write_atomically;

const SKIPPED: &str = "# no primary used this timeline\n";
/// In restored data, whose epochs begin anew: the number that is added to them. Clones and rewinds copy it.
const OFFSET_FILE: &str = "database_operator.timeline";

pub fn file_name(timeline: u32) -> String {
    format!("{timeline:08X}.history")
}

/// The timelines that have a history file there, in order.
pub fn in_directory(directory: &Path) -> io::Result<Vec<(u32, PathBuf)>> {
    let number = |path: &Path| u32::from_str_radix(path.file_name()?.to_str()?.strip_suffix(".history")?, 16).ok();
    let paths =
        fs::read_dir(directory)?.map(|entry| entry.map(|entry| entry.path())).collect::<io::Result<Vec<_>>>()?;
    let mut timelines: Vec<_> = paths.into_iter().filter_map(|path| Some((number(&path)?, path))).collect();
    timelines.sort();
    Ok(timelines)
}

/// Makes the next promotion take the epoch's own timeline.
pub fn skip_to(data: &Path, epoch: Epoch) -> io::Result<()> {
    let offset: u32 = match fs::read_to_string(data.join(OFFSET_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
        text => text?.trim().parse().map_err(io::Error::other)?,
    };
    let directory = data.join("pg_wal");
    let newest = in_directory(&directory)?.last().map_or(1, |(number, _)| *number);
    (newest + 1..offset + epoch.0).try_for_each(|n| write_atomically(&directory.join(file_name(n)), SKIPPED))
}

/// Gives a standby the history of a later timeline. The server looks for one number after another, so the files that
/// lead up to it come last: it never takes one of those for the newest.
pub fn add(data: &Path, timeline: u32, history: &[u8]) -> io::Result<()> {
    let path = |number| data.join("pg_wal").join(file_name(number));
    if !fs::read(path(timeline)).is_ok_and(|known| known == history) {
        write_atomically(&path(timeline), history)?;
    }
    (2..timeline).rev().map(path).filter(|path| !path.exists()).try_for_each(|path| write_atomically(&path, SKIPPED))
}

/// Undoes `skip_to` if no promotion followed, since a standby starts on the highest timeline that it finds.
pub fn drop_unused(data: &Path) -> io::Result<()> {
    for (_, path) in in_directory(&data.join("pg_wal"))?.iter().rev() {
        if fs::read(path)? != SKIPPED.as_bytes() {
            break;
        }
        fs::remove_file(path)?;
    }
    Ok(())
}

/// Has the epochs of restored data follow the timeline that it is on.
pub fn count_from(data: &Path, timeline: u32) -> io::Result<()> {
    let later = in_directory(&data.join("pg_wal"))?.into_iter().filter(|(number, _)| *number > timeline);
    later.into_iter().try_for_each(|(_, path)| fs::remove_file(path))?;
    write_atomically(&data.join(OFFSET_FILE), format!("{timeline}\n"))
}
