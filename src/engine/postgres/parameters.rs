//! PostgreSQL's parameters: those that follow from the resources, and those that a standby must match.

use std::collections::BTreeMap;

use crate::engine::Tuning;
use crate::engine::tuning::MIB;
use crate::protocol::Parameters;

/// In MiB: for the server's own processes, the agent and the archiver.
const BASE_MEMORY: u64 = 96;

/// Senders and slots: for the other members, the change streams, and two for each clone or backup.
const SENDERS: u32 = 16;
pub(super) const SENDERS_WITH_READERS: u32 = 48;

/// A standby needs these at least as high as its primary has them. With their labels in pg_controldata, and defaults.
pub(super) const MATCHED: [(&str, &str, u32); 5] = [
    ("max_connections", "max_connections setting:", 100),
    ("max_wal_senders", "max_wal_senders setting:", SENDERS),
    ("max_worker_processes", "max_worker_processes setting:", 8),
    ("max_prepared_transactions", "max_prepared_xacts setting:", 0),
    ("max_locks_per_transaction", "max_locks_per_xact setting:", 64),
];

/// What the primary had of each, as far as the data has replayed its log.
pub type Floor = BTreeMap<&'static str, u32>;

/// The user's parameters, over our defaults.
pub fn wanted(tuning: &Tuning) -> Parameters {
    let share = |divisor, most| format!("{}MB", tuning.share(divisor, 32, most));
    let senders = if tuning.room_for_readers { SENDERS_WITH_READERS } else { SENDERS };
    let mut derived = vec![
        ("max_wal_senders", senders.to_string()),
        ("max_replication_slots", senders.to_string()),
        ("max_wal_size", share(6, 4096)),
        ("min_wal_size", share(64, 80)),
        // Covers a member from its clone or a failover until its slot exists.
        ("wal_keep_size", share(16, 1024)),
        ("max_slot_wal_keep_size", share(4, 1 << 20)),
    ];
    if let Some(memory) = tuning.memory_bytes.map(|bytes| bytes / MIB) {
        // A quarter is for the cache. A session that groups and sorts on disk takes 16 MiB even at the least work_mem.
        let spare = (memory / 4 * 3).saturating_sub(BASE_MEMORY);
        let connections = (spare / 16).min(100).max(spare / 24).clamp(20, 500);
        let given = tuning.parameters.get("max_connections").and_then(|text| text.parse().ok());
        derived.extend([
            ("shared_buffers", format!("{}MB", memory / 4)),
            ("effective_cache_size", format!("{}MB", memory / 4 * 3)),
            ("max_connections", connections.to_string()),
            ("work_mem", format!("{}kB", (spare * 128 / given.unwrap_or(connections).max(1)).clamp(1024, 256 << 10))),
            ("maintenance_work_mem", format!("{}MB", (memory / 16).min(2047))),
        ]);
    }
    tuning.over(derived)
}

/// The parts of `floor` that are above what is wanted.
pub fn raised(wanted: &Parameters, floor: &Floor) -> Parameters {
    let above = |(name, _, default): (&str, _, u32)| {
        let value = wanted.get(name).map_or(Some(default), |text| text.trim().parse().ok())?;
        floor.get(name).filter(|floor| **floor > value).map(|floor| (name.into(), floor.to_string()))
    };
    MATCHED.into_iter().filter_map(above).collect()
}
