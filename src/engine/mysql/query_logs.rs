//! Takes MySQL's slow and general logs, which it writes only to files, and gives them to the container's log.

use std::fs::OpenOptions;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::engine::Paths;

/// A line that is written at the very moment of emptying a file is lost, so that is done rarely.
const EMPTIED_AT: u64 = 1 << 20;
/// The rest is dropped, since it would fill the volume.
const MOST_A_ROUND: u64 = 4 << 20;

/// Each option, and its file.
pub fn files(paths: &Paths) -> [(&'static str, PathBuf); 2] {
    [("slow_query_log_file", paths.volume.join("slow.log")), ("general_log_file", paths.volume.join("general.log"))]
}

/// Runs until it is dropped.
pub async fn relay(paths: Paths) {
    let length = |file: &Path| file.metadata().map_or(0, |metadata| metadata.len());
    let mut files = files(&paths).map(|(_, file)| (length(&file), file));
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        for (offset, file) in files.iter_mut().filter(|(offset, file)| length(file) != *offset) {
            let (from, path) = (*offset, file.clone());
            let copied = tokio::task::spawn_blocking(move || copy(&path, from)).await;
            *offset = copied.ok().and_then(Result::ok).unwrap_or_default();
        }
    }
}

/// Gives where to go on. Each line is indented, so that none can pass for one of the server's own.
fn copy(path: &Path, from: u64) -> io::Result<u64> {
    let mut file = OpenOptions::new().read(true).write(true).open(path)?;
    let start = if file.metadata()?.len() < from { 0 } else { from };
    let mut offset = file.seek(SeekFrom::Start(start))?;
    let (mut lines, mut line) = (BufReader::new(io::Read::take(&file, MOST_A_ROUND)), vec![b'\t']);
    while let read @ 1.. = lines.read_until(b'\n', &mut line)? {
        line.extend(line.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
        io::stderr().write_all(&line)?;
        line.truncate(1);
        offset += read as u64;
    }
    if offset - start == MOST_A_ROUND {
        tracing::warn!("{} grows too fast to be passed on, so some of it is left out", path.display());
    }
    if offset < EMPTIED_AT { Ok(offset) } else { file.set_len(0).map(|()| 0) }
}
