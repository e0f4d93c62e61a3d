//! Notices a volume that hangs.
//!
//! The driver then blocks, and what the agent last said of its member goes on looking well. So the agent falls silent
//! instead, and is replaced like any member that isn't heard from.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use crate::protocol::Assignment;
use crate::util::lock;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A driver that is quiet for so long may only be waiting for its server, so the volume itself is tried.
const QUIET: Duration = Duration::from_secs(1);

/// Runs until it is dropped.
pub async fn watch(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if shared.now().saturating_sub(*lock(&shared.last_responsive)) < QUIET {
            continue;
        }
        let probe = shared.paths.volume.join("probe");
        // An error is an answer too. A full or read-only volume is reported in other ways.
        let _ = tokio::task::spawn_blocking(move || {
            let mut file = File::create(probe)?;
            file.write_all(b"\n").and_then(|()| file.sync_data())
        })
        .await;
        *lock(&shared.last_responsive) = shared.now();
    }
}

/// The silence that follows takes the failover timeout to count, and the two together make the stall timeout.
pub fn hangs(shared: &Shared) -> bool {
    let patience = lock(&shared.inbox)
        .offered()
        .map(|Assignment { settings, .. }| settings.stall_timeout() - settings.failover_timeout());
    patience.is_some_and(|patience| shared.now().saturating_sub(*lock(&shared.last_responsive)) >= patience)
}
