//! Finds the settings that were changed by `SET GLOBAL` or `SET PERSIST`, against the spec or against durability.
//!
//! The server reads no persisted settings when it starts, so both statements last only while it runs.

use super::MySql;
use super::client::literal;
use super::server::Shown;
use crate::engine::Result;

/// What a running server lets a superuser change, and we rest on. With the values as the server shows them.
const RESTED_ON: [(&str, &str); 14] = [
    ("sync_binlog", "1"),
    ("sync_relay_log", "1"),
    ("innodb_flush_log_at_trx_commit", "1"),
    ("innodb_doublewrite", "ON"),
    ("binlog_format", "ROW"),
    ("binlog_error_action", "ABORT_SERVER"),
    ("binlog_checksum", "CRC32"),
    ("binlog_encryption", "OFF"),
    ("binlog_transaction_compression", "OFF"),
    ("replica_exec_mode", "STRICT"),
    ("default_password_lifetime", "0"),
    ("rpl_semi_sync_source_timeout", "4294967295"),
    ("rpl_semi_sync_source_wait_no_replica", "ON"),
    ("rpl_semi_sync_source_wait_point", "AFTER_SYNC"),
];

impl MySql {
    /// The settings that anyone has set since the server started, and one that `read_only` turns off with itself.
    pub(super) async fn set_since_start(&mut self) -> Result<Shown> {
        let sql = "SELECT variable_name, coalesce(variable_value, '') FROM performance_schema.global_variables \
                   JOIN performance_schema.variables_info USING (variable_name) \
                   WHERE variable_source = 'DYNAMIC' OR variable_name = 'super_read_only'";
        Ok(self.query::<(String, String)>(sql).await?.into_iter().collect())
    }

    /// Sets back those of `shown` that differ from what durability needs in this member's role.
    pub(super) async fn restore_durability(&mut self, shown: &Shown) -> Result<()> {
        let acks = self.acks.to_string();
        let mut needed = RESTED_ON.to_vec();
        if self.acks > 0 {
            needed.push(("rpl_semi_sync_source_wait_for_replica_count", &acks));
            needed.push(("rpl_semi_sync_source_enabled", "ON"));
        }
        let is_reader = self.as_replica.following.as_ref().is_some_and(|following| following.is_reader);
        needed.push(("rpl_semi_sync_replica_enabled", if is_reader { "OFF" } else { "ON" }));
        if self.as_replica.is_following() {
            needed.push(("super_read_only", "ON"));
        }
        for (name, value) in needed {
            if shown.get(name).is_some_and(|shown| shown != value) {
                tracing::warn!("setting {name} back to {value}, since the operator depends on it");
                let value = if value.parse::<u64>().is_ok() { value.into() } else { literal(value) };
                self.execute(&format!("SET GLOBAL {name} = {value}")).await?;
            }
        }
        Ok(())
    }
}
