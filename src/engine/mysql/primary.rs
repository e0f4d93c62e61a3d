//! A MySQL primary: why its marker is late, and who may not acknowledge.

use super::MySql;
use super::client::{CLONE_USER, literal};
use crate::engine::{Delay, Error, Result};

/// `FLUSH TABLES WITH READ LOCK`, as backup and capture tools take it, or are waiting to.
const GLOBAL_LOCK: &str =
    "EXISTS (SELECT 1 FROM performance_schema.metadata_locks WHERE object_type = 'GLOBAL' AND lock_type = 'SHARED')";
const MARKER_WAITS_FOR_A_LOCK: &str = "\
    EXISTS (SELECT 1 FROM performance_schema.threads WHERE processlist_user IN ('root', 'dbop_agent') \
    AND processlist_info LIKE 'UPDATE database_operator.marker %' AND (processlist_state LIKE 'Waiting for % lock' \
    OR thread_id IN (SELECT requesting_thread_id FROM performance_schema.data_lock_waits)))";
const LOGINS_WAIT: &str = "\
    EXISTS (SELECT 1 FROM performance_schema.metadata_locks WHERE object_type = 'ACL CACHE' AND lock_status = 'PENDING')";

/// The senders whose replica is none of ours, and asks to acknowledge.
const FOREIGN_ACKNOWLEDGERS: &str = "\
    command LIKE 'Binlog Dump%' AND user NOT LIKE 'dbop\\_m\\_%' AND id IN (SELECT processlist_id \
    FROM performance_schema.threads JOIN performance_schema.user_variables_by_thread USING (thread_id) \
    WHERE variable_name IN ('rpl_semi_sync_replica', 'rpl_semi_sync_slave') AND variable_value <> '0')";

fn status(name: &str) -> String {
    format!("(SELECT variable_value FROM performance_schema.global_status WHERE variable_name = '{name}')")
}

impl MySql {
    pub(super) async fn acknowledgers(&mut self) -> Result<u8> {
        self.one(&format!("SELECT {}", status("Rpl_semi_sync_source_clients"))).await
    }

    /// The applier of a former primary would otherwise wait for replicas of its own. A primary that steps down leaves
    /// this until it follows, since the statement takes up to a second while replicas are still connected.
    pub(super) async fn stop_awaiting_acknowledgements(&mut self) -> Result<()> {
        self.execute("SET GLOBAL rpl_semi_sync_source_enabled = OFF").await
    }

    /// Our own statements would wait for that lock until the server was taken for stuck, and killed.
    pub(super) async fn check_unlocked(&mut self) -> Result<()> {
        if self.one(&format!("SELECT {GLOBAL_LOCK}")).await? {
            return Err(Error::Unexpected("a client holds the global read lock".into()));
        }
        Ok(())
    }

    fn log_bytes(&self) -> Result<u64> {
        let current = self.binary_logs()?.pop().unwrap_or_default();
        Ok(std::fs::metadata(self.paths.data().join(current))?.len())
    }

    pub(super) async fn find_delay(&mut self) -> Result<Delay> {
        let sql = format!(
            "SELECT {} > 0, {GLOBAL_LOCK} OR {MARKER_WAITS_FOR_A_LOCK}, {LOGINS_WAIT} \
             OR EXISTS (SELECT 1 FROM performance_schema.processlist WHERE user = '{CLONE_USER}')",
            status("Rpl_semi_sync_source_wait_sessions"),
        );
        let (awaits_replicas, is_locked, keeps_replicas_out): (bool, bool, bool) = self.one(&sql).await?;
        // While one large transaction is copied into the log, no other can commit.
        let bytes = self.log_bytes()?;
        let is_logging = std::mem::replace(&mut self.last_log_bytes, bytes) != bytes;
        Ok(Delay { will_pass: (is_locked || is_logging) && !awaits_replicas, keeps_replicas_out })
    }

    /// The server takes an acknowledgement from any replica that offers one, so a commit might be on no voter.
    /// Such a replica would connect again at once, and only a lock on its account keeps it out.
    pub(super) async fn shut_out_foreign_acknowledgers(&mut self) -> Result<()> {
        let sql = format!("SELECT DISTINCT user FROM performance_schema.processlist WHERE {FOREIGN_ACKNOWLEDGERS}");
        let users: Vec<String> = self.query(&sql).await?;
        if users.is_empty() {
            return Ok(());
        }
        self.kill(FOREIGN_ACKNOWLEDGERS).await?;
        for user in users.iter().map(|user| literal(user)) {
            tracing::warn!("locking the account {user}: its replica must have rpl_semi_sync_replica_enabled = OFF");
            let hosts = format!(
                "SELECT host FROM mysql.user WHERE user = {user} AND host <> 'localhost' AND user NOT LIKE 'dbop\\_%'"
            );
            for host in self.query::<String>(&hosts).await? {
                self.execute(&format!("ALTER USER {user}@{} ACCOUNT LOCK", literal(&host))).await?;
            }
        }
        self.kill(FOREIGN_ACKNOWLEDGERS).await.map(drop)
    }
}
