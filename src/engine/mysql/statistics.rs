//! MySQL's statements for the metrics.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use super::client;
use super::server::socket;
use crate::engine::statistics::*;
use crate::engine::{Paths, Result};

pub struct Session(Conn);

impl Source for Session {
    const QUERIES: &[Query] = &[
        (
            LAG,
            "SELECT '', greatest(0, (timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) - beat) / 1e6 - 1) \
             FROM database_operator.marker WHERE @@global.super_read_only",
        ),
        (
            CONNECTIONS,
            "SELECT CASE WHEN processlist_command <> 'Sleep' THEN 'active' WHEN trx_id IS NULL THEN 'idle' \
             ELSE 'idle_in_transaction' END kind, count(*) FROM performance_schema.threads \
             LEFT JOIN information_schema.innodb_trx ON trx_mysql_thread_id = processlist_id \
             WHERE connection_type IN ('TCP/IP', 'SSL/TLS') AND processlist_user NOT LIKE 'dbop\\_%' GROUP BY kind \
             UNION ALL VALUES ROW('active', 0), ROW('idle', 0), ROW('idle_in_transaction', 0)",
        ),
        (MOST_CONNECTIONS, "SELECT '', @@global.max_connections"),
        (
            TRANSACTIONS,
            "SELECT '', count_star FROM performance_schema.events_transactions_summary_global_by_event_name",
        ),
        (ROLLBACKS, "SHOW GLOBAL STATUS LIKE 'Handler_rollback'"),
        (
            LONGEST_TRANSACTION,
            "SELECT '', coalesce(max(timestampdiff(SECOND, trx_started, now())), 0) FROM information_schema.innodb_trx \
             JOIN performance_schema.threads ON trx_mysql_thread_id = processlist_id \
             WHERE connection_type IN ('TCP/IP', 'SSL/TLS') AND processlist_user NOT LIKE 'dbop\\_%'",
        ),
        (LOCK_WAITS, "SELECT '', count(*) FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'"),
        (
            LOCK_WAITS,
            "SELECT '', count(*) FROM performance_schema.threads WHERE processlist_state LIKE 'Waiting for % lock'",
        ),
        (DEADLOCKS, "SELECT '', count FROM information_schema.innodb_metrics WHERE name = 'lock_deadlocks'"),
        (
            CACHE_HITS,
            "SELECT '', sum(if(name = 'buffer_pool_reads', -count, count)) FROM information_schema.innodb_metrics \
             WHERE name IN ('buffer_pool_read_requests', 'buffer_pool_reads')",
        ),
        (CACHE_MISSES, "SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_reads'"),
        // The sizes in `information_schema.tables` may be a day old.
        (
            SIZE,
            "SELECT substring_index(name, '/', 1) owner, sum(file_size) FROM information_schema.innodb_tablespaces \
             WHERE name LIKE '%/%' GROUP BY owner HAVING owner NOT IN ('mysql', 'sys', 'database_operator') \
             UNION ALL SELECT schema_name, 0 FROM information_schema.schemata \
             WHERE schema_name NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema', 'database_operator')",
        ),
    ];

    async fn open(paths: &Paths) -> Result<Self> {
        let mut connection = client::local(&socket(paths), false).await?;
        // InnoDB gives a transaction's start in the system's zone.
        connection.query_drop("SET max_execution_time = 4000, time_zone = 'SYSTEM'").await?;
        Ok(Self(connection))
    }

    async fn rows(&mut self, sql: &str) -> Result<Vec<(String, Option<f64>)>> {
        let rows: Vec<Row> = client::query(&mut self.0, sql).await?;
        Ok(rows.iter().filter_map(|row| Some((row.get_opt(0)?.ok()?, row.get_opt(1)?.ok()?))).collect())
    }

    async fn close(self) -> Result<()> {
        Ok(self.0.disconnect().await?)
    }
}
