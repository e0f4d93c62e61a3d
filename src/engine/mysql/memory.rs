//! Has MySQL close the sessions that would take it past its container's memory limit.
//!
//! At the limit the kernel would kill the whole server, which is a failover. Our own accounts are exempt.

use super::MySql;
use crate::api::{is_older, size_in_bytes};
use crate::engine::cgroup::Cgroup;
use crate::engine::tuning::MIB;
use crate::engine::{Result, Tuning};
use crate::protocol::Parameters;

const LIMIT: &str = "global_connection_memory_limit";
/// In MiB: the server's own structures and code, the agent and the archiver. And what the full statistics add.
const FIXED: u64 = 320;
const FULL_STATISTICS: u64 = 150;

/// The parameters for the cap, given all `others`. There are none without a limit.
pub fn cap(tuning: &Tuning, others: &Parameters, version: &str) -> Vec<(&'static str, String)> {
    let limit = tuning.memory_bytes.filter(|bytes| Cgroup::limited_to(*bytes).is_some());
    let Some(memory) = limit.filter(|_| !is_older(version, "8.0.31")).map(|bytes| bytes / MIB) else {
        return Vec::new();
    };
    let number = |name| others.get(name).and_then(|text| size_in_bytes(text, 1)).unwrap_or_default();
    let (cache, threads) = (number("innodb_buffer_pool_size") / MIB * 11 / 10, number("max_connections") / 2);
    let statistics = if others.contains_key("performance_schema_error_size") { 0 } else { FULL_STATISTICS };
    // Parameters that leave nothing would otherwise have every session closed.
    let left = memory.saturating_sub(FIXED + statistics + cache + threads).max(memory / 8);
    vec![
        ("global_connection_memory_tracking", "ON".into()),
        (LIMIT, format!("{left}M")),
        // Sessions take a lock for each step in which they add to the sum.
        ("connection_memory_chunk_size", "256K".into()),
    ]
}

impl MySql {
    /// The server leaves large values out of the sum, and no option changes that.
    pub(super) async fn count_large_values(&mut self) -> Result<()> {
        if !self.in_force.contains_key(LIMIT) || is_older(&self.version, "8.0.31") {
            return Ok(());
        }
        self.execute(
            "UPDATE performance_schema.setup_instruments SET flags = 'controlled' WHERE flags = '' AND name IN \
             ('memory/sql/String::value', 'memory/sql/user_var_entry::value', 'memory/sql/NET::buff', 'memory/sql/JSON')",
        )
        .await
    }
}
