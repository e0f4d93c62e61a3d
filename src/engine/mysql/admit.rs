//! Lets clients into a MySQL server, and keeps them out.

use std::time::{Duration, Instant};

use super::{MySql, accounts};
use crate::engine::accounts::{LOCKED, USER};
use crate::engine::{Admit, Result};

/// mysqldump holds it for a moment, to begin its snapshot. Meanwhile nobody can write, in any database.
const LONGEST_GLOBAL_LOCK: Duration = Duration::from_secs(5);

impl MySql {
    /// Ends the managed users' sessions that keep FLUSH TABLES WITH READ LOCK, or keep waiting for it.
    async fn end_long_global_locks(&mut self) -> Result<()> {
        let holders = format!(
            "SELECT DISTINCT processlist_id FROM performance_schema.metadata_locks JOIN performance_schema.threads \
             ON thread_id = owner_thread_id WHERE object_type = 'GLOBAL' AND lock_type = 'SHARED' AND CAST(processlist_user AS BINARY) \
             IN (SELECT CAST(name AS BINARY) FROM database_operator.managed WHERE kind = '{USER}')"
        );
        let holders: Vec<u64> = self.query(&holders).await?;
        self.global_lock_holders.retain(|id, _| holders.contains(id));
        for id in holders {
            if self.global_lock_holders.entry(id).or_insert_with(Instant::now).elapsed() >= LONGEST_GLOBAL_LOCK {
                tracing::warn!("ending the session {id}, since its global read lock stops all writes");
                self.kill(&format!("id = {id}")).await?;
            }
        }
        Ok(())
    }
}

impl Admit for MySql {
    async fn open(&mut self, writable: bool) -> Result<()> {
        if writable {
            self.execute("SET GLOBAL read_only = OFF").await?;
        }
        self.set_scheduler(writable).await?;
        self.execute("SET GLOBAL offline_mode = OFF").await
    }

    async fn close(&mut self) -> Result<()> {
        self.execute("SET GLOBAL offline_mode = ON").await?;
        self.set_scheduler(false).await
    }

    async fn end_idle_sessions(&mut self) -> Result<u32> {
        let of_users = "user NOT IN ('root', 'system user', 'event_scheduler') AND user NOT LIKE 'dbop\\_%'";
        let count = self.one(&format!("SELECT count(*) FROM performance_schema.processlist WHERE {of_users}")).await?;
        let in_transaction = "SELECT processlist_id FROM performance_schema.threads JOIN \
                              performance_schema.events_transactions_current USING (thread_id) \
                              WHERE state = 'ACTIVE' AND processlist_id IS NOT NULL";
        self.kill(&format!("{of_users} AND command = 'Sleep' AND id NOT IN ({in_transaction})")).await?;
        Ok(count)
    }

    async fn police_sessions(&mut self) -> Result<()> {
        self.end_long_global_locks().await?;
        self.kill(&format!(
            "CAST(user AS BINARY) IN (SELECT CAST(name AS BINARY) FROM database_operator.managed JOIN mysql.user u \
             ON CAST(u.user AS BINARY) = CAST(name AS BINARY) WHERE kind = '{USER}' AND note = '{LOCKED}' AND account_locked = 'Y')"
        ))
        .await.map(drop)
    }

    async fn accounts_digest(&mut self) -> Result<String> {
        self.one(&accounts::digest_query()).await
    }
}
