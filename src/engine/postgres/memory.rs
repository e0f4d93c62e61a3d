//! Ends the largest sessions when the container is about to run out of memory.
//!
//! PostgreSQL can't cap what its sessions take. At the limit the kernel would kill the whole server, which is a failover.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::engine::cgroup::Cgroup;
use crate::engine::process::working_in;
use crate::engine::tuning::MIB;

/// The fastest that sessions are expected to take memory, in bytes for each millisecond.
const FASTEST_GROWTH: u64 = 4 * MIB;
const SCAN_EVERY: Duration = Duration::from_millis(250);
/// An idle session takes less, and ending it would gain nothing.
const SMALLEST_ENDED: u64 = 4 * MIB;

/// Runs beside the server on `data` until it is dropped. It ends at once unless `memory_bytes` is the container's limit.
pub async fn guard(data: PathBuf, memory_bytes: u64) {
    let Some(cgroup) = Cgroup::limited_to(memory_bytes) else { return };
    let margin = (memory_bytes / 5).min(128 * MIB);
    let threshold = memory_bytes - margin;
    let (mut ending, mut last_scan) = (Vec::new(), Instant::now());
    loop {
        let used = cgroup.used();
        // Near the limit the kernel drops code that hasn't run lately, and ours would be read back too late.
        if used > threshold || (used + 2 * margin > threshold && last_scan.elapsed() > SCAN_EVERY) {
            let excess = (used + margin / 4).saturating_sub(threshold);
            ending = end_largest(sessions(&data), if used > threshold { excess } else { 0 }, &ending);
            last_scan = Instant::now();
        }
        let pause = threshold.saturating_sub(used) / FASTEST_GROWTH;
        tokio::time::sleep(Duration::from_millis(pause.clamp(5, 250))).await;
    }
}

/// Ends sessions until that frees `excess` bytes. Those that are `ending` already count. Gives all that are ending now.
fn end_largest(mut sessions: Vec<(u64, Pid)>, excess: u64, ending: &[Pid]) -> Vec<Pid> {
    sessions.sort_by_key(|(bytes, pid)| Reverse((ending.contains(pid), *bytes)));
    let (mut freed, mut chosen) = (0, Vec::new());
    for (bytes, pid) in sessions {
        if ending.contains(&pid) || (freed < excess && bytes >= SMALLEST_ENDED) {
            // It may have ended meanwhile.
            let _ = kill(pid, Signal::SIGTERM);
            freed += bytes;
            chosen.push((bytes, pid));
        }
    }
    for (bytes, pid) in chosen.iter().filter(|(_, pid)| !ending.contains(pid)) {
        tracing::warn!(
            "ended the session with pid {pid}, which took {} MiB, since memory is running out; raise \
             spec.resources.limits.memory, or run fewer large queries at once",
            bytes / MIB
        );
    }
    chosen.into_iter().map(|(_, pid)| pid).collect()
}

/// Each session's own bytes, and its process.
fn sessions(data: &Path) -> Vec<(u64, Pid)> {
    let own_memory = |pid: Pid| {
        // A client's process shows its address and port. The end of any other could take the server down.
        let title = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).ok()?).into_owned();
        let is_session = title.split(['\0', ' ']).any(|word| word.ends_with(')')) || title.contains("parallel worker");
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok().filter(|_| is_session)?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next())?;
        Some((kilobytes.parse::<u64>().ok()? << 10, pid))
    };
    working_in(data).into_iter().filter_map(own_memory).collect()
}
