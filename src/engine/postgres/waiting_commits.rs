//! Keeps a commit that waits for replicas from being reported as a success when it is cancelled.
//!
//! The server answers such a cancel with success and a warning, and no setting changes that. But a cancel is a signal,
//! and a process that is suspended acts on none. So we suspend each session whose commit waits for long, and let it go
//! on once the replicas have the commit. If it is cancelled before that, we end it, and its client loses the connection.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio_postgres::Client;
use tokio_postgres::types::PgLsn;

use super::client;
use crate::engine::{Paths, Result, within};

/// Replicas that are this late count as stalled. A cancel that comes before we see that is still answered with success.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// While any session is suspended, others are about to wait too.
const LOOK_WHILE_STALLED: Duration = Duration::from_millis(10);
const LOOK_AFTER_FAILURE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(2);

/// The sessions that wait, and the end of the log, which is at or after each one's commit. Nobody cancels the marker.
/// `SyncRep` also names a lock, and a session suspended in the queue for that would hold up the senders of the log.
const WAITING: &str = "\
    SELECT pid, pg_current_wal_flush_lsn() FROM pg_stat_get_activity(NULL) \
    WHERE wait_event_type = 'IPC' AND wait_event = 'SyncRep' \
    AND NOT (application_name = 'database-operator' AND client_addr IS NULL)";
/// How far enough replicas have the log. With no replica required, all of it counts.
pub(super) const ACKNOWLEDGED: &str = "\
    SELECT CASE WHEN acks IS NULL THEN pg_current_wal_flush_lsn() ELSE \
      (SELECT flush_lsn FROM pg_stat_get_wal_senders() WHERE sync_priority > 0 AND flush_lsn IS NOT NULL \
       ORDER BY flush_lsn DESC OFFSET acks - 1 LIMIT 1) END \
    FROM (SELECT substring(current_setting('synchronous_standby_names') FROM '^ANY ([0-9]+)')::int) quorum (acks)";

/// A session that we have suspended. It goes on when this is dropped.
struct Suspended {
    pid: Pid,
    /// While this is set, its commit is on too few replicas, and it may go on only in order to end.
    awaits: Option<u64>,
}

impl Suspended {
    fn new(pid: i32) -> Self {
        let pid = Pid::from_raw(pid);
        // It may have ended meanwhile.
        let _ = kill(pid, Signal::SIGSTOP);
        Self { pid, awaits: None }
    }

    /// Whether it was cancelled or told to end. `None` if it is gone.
    fn is_interrupted(&self) -> Option<bool> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        let pending = pending.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or_default();
        let is_pending = |signal: Signal| pending & (1 << (signal as i32 - 1)) != 0;
        Some([Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT].into_iter().any(is_pending))
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        // With both signals at hand, the server ends the session without an answer.
        if self.awaits.is_some() {
            let _ = kill(self.pid, Signal::SIGTERM);
        }
        let _ = kill(self.pid, Signal::SIGCONT);
    }
}

#[derive(Default)]
struct Guard {
    connection: Option<Client>,
    suspended: Vec<Suspended>,
    /// While commits wait: a place in the log that the replicas have yet to reach, and when it was its end.
    outstanding: Option<(u64, Instant)>,
}

/// Runs beside a primary until it is dropped.
pub async fn guard(paths: Paths) {
    let mut guard = Guard::default();
    loop {
        let looked = within(PATIENCE, guard.look(&paths)).await;
        // This needs no connection, since a shutdown ends ours and then waits for these sessions.
        guard.suspended.retain(|session| session.is_interrupted() == Some(false));
        let pause = match looked {
            Ok(()) if !guard.suspended.is_empty() => LOOK_WHILE_STALLED,
            Ok(()) => LOOK_EVERY,
            Err(error) => {
                tracing::debug!("can't look for waiting commits: {error}");
                if guard.suspended.is_empty() { LOOK_AFTER_FAILURE } else { LOOK_EVERY }
            }
        };
        tokio::time::sleep(pause).await;
    }
}

impl Guard {
    async fn look(&mut self, paths: &Paths) -> Result<()> {
        // If this is cancelled or fails, the connection goes with it.
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => client::local(paths).await?,
        };
        let waiters = waiting(&connection).await?;
        let end = waiters.first().map(|(_, end)| (*end, Instant::now()));
        if end.is_none() && self.suspended.is_empty() {
            self.outstanding = None;
        } else {
            let row = connection.query_typed_one(ACKNOWLEDGED, &[]).await?;
            let acknowledged = row.try_get::<_, Option<PgLsn>>(0)?.map_or(0, u64::from);
            self.suspended.retain_mut(|session| session.awaits.take_if(|end| *end <= acknowledged).is_none());
            self.outstanding = self.outstanding.filter(|(end, _)| *end > acknowledged).or(end);
            if self.outstanding.is_some_and(|(_, since)| since.elapsed() >= LOOK_EVERY) {
                self.suspend(&connection, waiters).await?;
            }
        }
        self.connection = Some(connection);
        Ok(())
    }

    async fn suspend(&mut self, connection: &Client, waiters: Vec<(i32, u64)>) -> Result<()> {
        let is_new = |pid: &i32| !self.suspended.iter().any(|session| session.pid.as_raw() == *pid);
        let new: Vec<_> = waiters.into_iter().map(|(pid, _)| pid).filter(is_new).map(Suspended::new).collect();
        if new.is_empty() {
            return Ok(());
        }
        // One that has left its wait meanwhile may hold a lock that the whole server needs, so it goes on at once.
        let still = waiting(connection).await?;
        for mut session in new {
            session.awaits = still.iter().find(|(pid, _)| *pid == session.pid.as_raw()).map(|(_, end)| *end);
            if session.awaits.is_some() {
                self.suspended.push(session);
            }
        }
        Ok(())
    }
}

async fn waiting(connection: &Client) -> Result<Vec<(i32, u64)>> {
    let rows = connection.query_typed(WAITING, &[]).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<_, PgLsn>(1)?.into()))).collect()
}
