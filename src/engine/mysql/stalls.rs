//! Frees a MySQL applier that waits for what will never come.
//!
//! A worker applies a transaction while it arrives. If the connection is lost in the middle, it holds the half until
//! the transaction begins anew. `STOP REPLICA` waits a minute for the rest. And a receiver that needs space makes the
//! coordinator wait for that worker before it reads on, so that all three wait for good and report no error.

use std::time::{Duration, Instant};

use super::MySql;
use super::replica::Status;
use crate::engine::Result;

/// Longer than the coordinator takes to read the largest event.
const PATIENCE: Duration = Duration::from_secs(10);

const COORDINATOR: &str =
    "id IN (SELECT processlist_id FROM performance_schema.threads WHERE name = 'thread/sql/replica_sql')";
const WORKERS_ARE_IDLE: &str = "\
    SELECT coalesce(min(processlist_state <=> 'Waiting for an event from Coordinator'), 0) \
    FROM performance_schema.threads WHERE name = 'thread/sql/replica_worker'";
const A_TRANSACTION_IS_BEGUN: &str = "\
    SELECT count(*) > 0 FROM (\
    SELECT processing_transaction gtid FROM performance_schema.replication_applier_status_by_coordinator UNION \
    SELECT applying_transaction FROM performance_schema.replication_applier_status_by_worker) begun \
    WHERE gtid <> ''";

impl MySql {
    /// Whether there has long been something to apply, and every look found the workers idle and nothing committed.
    pub(super) async fn applier_is_stalled(&mut self, status: &Status) -> Result<bool> {
        let has_work = status.applying && (status.awaits_space || status.has_backlog());
        if !has_work || !self.one::<bool>(WORKERS_ARE_IDLE).await? {
            self.as_replica.idle = None;
            return Ok(false);
        }
        let executed = status.executed.len();
        let earlier = self.as_replica.idle.filter(|(_, at)| *at == executed);
        let (since, _) = self.as_replica.idle.insert(earlier.unwrap_or((Instant::now(), executed)));
        Ok(since.elapsed() >= PATIENCE)
    }

    /// For an applier that has committed all that arrived whole. Nobody was promised the half.
    pub(super) async fn applier_holds_a_half(&mut self) -> Result<bool> {
        self.one(A_TRANSACTION_IS_BEGUN).await
    }

    /// The workers roll back, and the relay log stays. The error that this leaves says nothing about the data.
    pub(super) async fn interrupt_applier(&mut self) -> Result<()> {
        (self.as_replica.failures, self.as_replica.idle) = Default::default();
        self.kill(COORDINATOR).await.map(drop)
    }
}
