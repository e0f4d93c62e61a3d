//! Ends the largest session when the container is about to run out of memory.
//!
//! PostgreSQL can't cap what its sessions take. At the limit the kernel would kill the whole server, which is a failover.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::engine::cgroup::Cgroup;
use crate::engine::process::working_in;
use crate::engine::tuning::MIB;

/// The fastest that sessions are expected to take memory, in bytes for each millisecond.
const FASTEST_GROWTH: u64 = 4 * MIB;
/// An idle session takes less, and ending it would gain nothing.
const SMALLEST_ENDED: u64 = 4 * MIB;

/// Runs beside the server on `data` until it is dropped. It ends at once unless `memory_bytes` is the container's limit.
pub async fn guard(data: PathBuf, memory_bytes: u64) {
    let Some(cgroup) = Cgroup::limited_to(memory_bytes) else { return };
    let margin = (memory_bytes / 6).min(128 * MIB);
    let (mut ended, mut most) = (Vec::new(), memory_bytes - margin);
    loop {
        let used = cgroup.used();
        most = most.min(used + margin / 16);
        if used < memory_bytes - margin {
            (ended, most) = (Vec::new(), memory_bytes - margin);
        } else if used >= most
            && let Some((bytes, pid)) = largest_session(&data, &ended)
        {
            tracing::warn!(
                "ending the session with pid {pid}, which takes {} MiB, since memory is running out; raise \
                 spec.resources.limits.memory, or run fewer large queries at once",
                bytes / MIB
            );
            // It may have ended meanwhile.
            let _ = kill(pid, Signal::SIGTERM);
            ended.push(pid);
            // It needs a moment to end, and the next goes only if the others keep growing.
            most = used + margin / 16;
        }
        tokio::time::sleep(Duration::from_millis((most.saturating_sub(used) / FASTEST_GROWTH).clamp(5, 250))).await;
    }
}

fn largest_session(data: &Path, except: &[Pid]) -> Option<(u64, Pid)> {
    let own_memory = |pid: Pid| {
        // A client's process shows its address and port. The end of any other could take the server down.
        let title = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).ok()?).into_owned();
        let is_session = title.split(['\0', ' ']).any(|word| word.ends_with(')')) || title.contains("parallel worker");
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok().filter(|_| is_session)?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next())?;
        Some((kilobytes.parse::<u64>().ok()? << 10, pid))
    };
    let sessions = working_in(data).into_iter().filter(|pid| !except.contains(pid)).filter_map(own_memory);
    sessions.max().filter(|(bytes, _)| *bytes >= SMALLEST_ENDED)
}
