//! Notices a backup that hangs, by what the container's processes read and write.
//!
//! The engines' programs report no progress, and a sound backup may take any time.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// To and from buckets. The kernel's counts leave out sockets, and over a slow link nothing else moves for long.
pub(super) static STORE_BYTES: AtomicU64 = AtomicU64::new(0);

/// An idle server, and this watch itself, move less.
const LEAST_BYTES: u64 = 1 << 20;

/// Returns once next to nothing has moved for a whole `period`. Where the kernel doesn't count, it never does.
pub async fn stalled(period: Duration) {
    let total = || Some(moved("self")? + STORE_BYTES.load(Ordering::Relaxed));
    let mut before = total();
    loop {
        tokio::time::sleep(period).await;
        let now = total();
        if before.zip(now).is_some_and(|(before, now)| now.abs_diff(before) < LEAST_BYTES) {
            return;
        }
        before = now;
    }
}

/// By a process and all below it. Those that have ended are in their parent's count.
fn moved(process: &str) -> Option<u64> {
    let counts = fs::read_to_string(format!("/proc/{process}/io")).ok()?;
    // Asynchronous reads are only in the disk's counts, and pipes only in the others.
    let of_process = counts
        .lines()
        .filter(|line| !line.starts_with("sysc"))
        .filter_map(|line| line.split_once(": ")?.1.parse::<u64>().ok());
    let mut total = of_process.sum();
    for thread in fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten() {
        match fs::read_to_string(thread.path().join("children")) {
            Ok(children) => total += children.split_whitespace().filter_map(moved).sum::<u64>(),
            Err(_) if thread.path().exists() => return None,
            Err(_) => {}
        }
    }
    Some(total)
}
