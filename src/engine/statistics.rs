//! The figures that a server is asked for at a scrape. Each has the same name and meaning on both engines.

use std::time::Duration;

use super::{Paths, Result, mysql, postgres, within};
use crate::api::Engine;
use crate::metrics::{Metric, Samples};

/// Prometheus waits for ten seconds by default.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) const LAG: Metric =
    Metric("replication_lag_seconds", "How far a replica's data is behind, beyond the second between two markers");
pub(super) const CONNECTIONS: Metric = Metric("connections", "Users' sessions, by state");
pub(super) const MOST_CONNECTIONS: Metric = Metric("max_connections", "The server's limit on sessions");
pub(super) const TRANSACTIONS: Metric = Metric("transactions_total", "Transactions that ended, the agent's included");
pub(super) const ROLLBACKS: Metric = Metric("rollbacks_total", "Transactions that were rolled back");
pub(super) const LONGEST_TRANSACTION: Metric =
    Metric("longest_transaction_seconds", "The age of the oldest open transaction of a user");
pub(super) const LOCK_WAITS: Metric = Metric("lock_waits", "Sessions that wait for a lock");
pub(super) const DEADLOCKS: Metric = Metric("deadlocks_total", "Deadlocks that the server broke");
pub(super) const CACHE_HITS: Metric = Metric("cache_hits_total", "Pages that were found in the server's cache");
pub(super) const CACHE_MISSES: Metric = Metric("cache_misses_total", "Pages that had to be read from a file");
const RETAINED_LOG: Metric = Metric("retained_log_bytes", "The WAL or binary logs on the volume");
pub(super) const TRANSACTION_ID_AGE: Metric =
    Metric("transaction_id_age", "The age of the oldest unfrozen transaction id. PostgreSQL stops near 2.1 billion");
pub(super) const SIZE: Metric = Metric("size_bytes", "The size of each database in the server");
const UP: Metric = Metric("up", "1 if the server answers queries");

/// A statement whose rows are a label's value and a number.
pub(super) type Query = (Metric, &'static str);

/// A connection for one scrape.
pub(super) trait Source: Sized {
    /// The slowest come last, since those that don't end in time are left out.
    const QUERIES: &[Query];

    async fn open(paths: &Paths) -> Result<Self>;
    async fn rows(&mut self, sql: &str) -> Result<Vec<(String, Option<f64>)>>;
    async fn close(self) -> Result<()>;
}

/// Adds what the server says, if it `is_started`.
pub async fn read(engine: Engine, paths: &Paths, is_started: bool, samples: &mut Samples) {
    let mut is_up = false;
    let reading = async {
        match engine {
            _ if !is_started => Ok(()),
            Engine::Postgresql => ask::<postgres::statistics::Session>(paths, samples, &mut is_up).await,
            Engine::Mysql => ask::<mysql::statistics::Session>(paths, samples, &mut is_up).await,
        }
    };
    if let Err(error) = within(PATIENCE, reading).await {
        tracing::debug!("some metrics are left out: {error}");
    }
    samples.add(UP, &[], is_up);
    if let Ok(bytes) = retained_log(engine, paths) {
        samples.add(RETAINED_LOG, &[], bytes as f64);
    }
}

/// From the files, since MySQL's own list of them waits behind a commit that waits for a replica.
fn retained_log(engine: Engine, paths: &Paths) -> std::io::Result<u64> {
    let (directory, prefix) = match engine {
        Engine::Postgresql => (paths.data().join("pg_wal"), "0"),
        Engine::Mysql => (paths.data(), "binlog.0"),
    };
    let logs = directory.read_dir()?.flatten().filter(|file| file.file_name().to_string_lossy().starts_with(prefix));
    Ok(logs.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum())
}

async fn ask<S: Source>(paths: &Paths, samples: &mut Samples, is_up: &mut bool) -> Result<()> {
    let mut session = S::open(paths).await?;
    *is_up = true;
    for (metric, sql) in S::QUERIES {
        let rows = session.rows(sql).await.inspect_err(|error| tracing::debug!("can't read {}: {error}", metric.0));
        for (label, value) in rows.unwrap_or_default() {
            let labels: &[_] = match *metric {
                CONNECTIONS => &[("state", label.as_str())],
                SIZE => &[("name", label.as_str())],
                _ => &[],
            };
            value.into_iter().for_each(|value| samples.add(*metric, labels, value));
        }
    }
    session.close().await
}
