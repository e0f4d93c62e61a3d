//! PostgreSQL's statements for the metrics.

use tokio_postgres::Client;

use super::client;
use crate::engine::statistics::*;
use crate::engine::{Paths, Result};

pub struct Session(Client);

impl Source for Session {
    const QUERIES: &[Query] = &[
        (
            LAG,
            "SELECT '', greatest(0, extract(epoch FROM now() - at) - 1) FROM database_operator.marker \
             WHERE pg_is_in_recovery()",
        ),
        (
            CONNECTIONS,
            "SELECT kind, count(pid) FROM unnest(ARRAY['active', 'idle', 'idle_in_transaction']) kind \
             LEFT JOIN pg_stat_activity ON backend_type = 'client backend' AND usename NOT IN ('postgres', 'dbop_backup') \
             AND kind = CASE WHEN state = 'idle' THEN 'idle' WHEN state LIKE 'idle in%' THEN 'idle_in_transaction' \
             ELSE 'active' END GROUP BY kind",
        ),
        (MOST_CONNECTIONS, "SELECT '', current_setting('max_connections')"),
        (TRANSACTIONS, "SELECT '', sum(xact_commit + xact_rollback) FROM pg_stat_database"),
        (ROLLBACKS, "SELECT '', sum(xact_rollback) FROM pg_stat_database"),
        (
            LONGEST_TRANSACTION,
            "SELECT '', greatest(0, extract(epoch FROM now() - min(xact_start))) FROM pg_stat_activity \
             WHERE backend_type = 'client backend' AND usename NOT IN ('postgres', 'dbop_backup')",
        ),
        (LOCK_WAITS, "SELECT '', count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"),
        (DEADLOCKS, "SELECT '', sum(deadlocks) FROM pg_stat_database"),
        (CACHE_HITS, "SELECT '', sum(blks_hit) FROM pg_stat_database"),
        (CACHE_MISSES, "SELECT '', sum(blks_read) FROM pg_stat_database"),
        (TRANSACTION_ID_AGE, "SELECT '', max(age(datfrozenxid)) FROM pg_database"),
        (
            SIZE,
            "SELECT datname, pg_database_size(oid) FROM pg_database \
             WHERE datname NOT IN ('postgres', 'template0', 'template1')",
        ),
    ];

    async fn open(paths: &Paths) -> Result<Self> {
        let client = client::local(paths).await?;
        client.batch_execute("SET statement_timeout = '4s'").await?;
        Ok(Self(client))
    }

    async fn rows(&mut self, sql: &str) -> Result<Vec<(String, Option<f64>)>> {
        let typed = format!("SELECT label::text, value::float8 FROM ({sql}) found (label, value)");
        let rows = self.0.query_typed(&typed, &[]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    async fn close(self) -> Result<()> {
        Ok(())
    }
}
