//! A MySQL replica: follows a primary, keeps its applier going, and stops at a fence.

use std::time::{Duration, Instant};

use mysql_async::Row;

use super::client::{self, CLONE_USER, literal};
use super::replica_memory::Following;
use super::server::{BLOCKED, column, gtids, reader_account, replica_account};
use super::{MySql, admin_port, strays};
use crate::engine::{Error, Fence, Observation, Result, poll, resolve};
use crate::protocol::{ChangeKind, GtidSet, MemberId, Record};
use crate::tls::{CERTIFICATE_FILE, Identity, KEY_FILE, SERVER_CA_FILE};

/// The source has purged the logs that the replica needs, or lacks transactions that the replica has.
const SOURCE_CANT_SERVE: [u32; 2] = [1236, 13114];
/// The server's notes on its replication don't fit its relay logs, as after a kill in the middle of changing them.
const STATE_UNUSABLE: [u16; 5] = [1201, 1380, 1794, 1871, 1872];
/// One setting is the receiver's timeout both for connecting and for reading, and it is read at each connection.
/// A receiver can't be stopped while it dials a dead primary, so the setting is lowered once it has connected.
const READ_TIMEOUT_SECONDS: u8 = 10;
const RECONNECT_TIMEOUT_SECONDS: u8 = 1;
const SOURCE_TIMEOUT: Duration = Duration::from_secs(2);
const LAST_EVENTS_PATIENCE: Duration = Duration::from_secs(1);

/// A transaction that fails so often, and not for a lock, doesn't apply to this data.
const ATTEMPTS: u8 = 3;
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Whether a worker stopped for a lock wait timeout, a deadlock or a kill. None says anything about the data.
const FAILED_FOR_A_LOCK: &str = "\
    SELECT count(*) > 0 FROM performance_schema.replication_applier_status_by_worker \
    WHERE last_error_number IN (1205, 1213, 1317)";

/// The source of a server that applies archived log. No receiver is started, so it is never dialled.
pub(super) const ARCHIVE_HOST: &str = "archive.invalid";
const WORKERS: &str = "replica_parallel_workers";

/// The sessions that hold a lock for which the applier waits.
const IN_THE_WAY: &str = "\
    user <> 'system user' AND id IN (SELECT holder.processlist_id FROM (\
    SELECT requesting_thread_id waiter_id, blocking_thread_id holder_id FROM performance_schema.data_lock_waits UNION \
    SELECT wanted.owner_thread_id, held.owner_thread_id FROM performance_schema.metadata_locks wanted \
    JOIN performance_schema.metadata_locks held ON held.object_type = wanted.object_type \
    AND held.object_schema <=> wanted.object_schema AND held.object_name <=> wanted.object_name \
    WHERE wanted.lock_status = 'PENDING' AND held.lock_status = 'GRANTED') waits \
    JOIN performance_schema.threads waiter ON waiter.thread_id = waiter_id AND waiter.name LIKE 'thread/sql/replica\\_%' \
    JOIN performance_schema.threads holder ON holder.thread_id = holder_id)";

/// What we use of `SHOW REPLICA STATUS`.
pub struct Status {
    receiver: String,
    /// The receiver has written all that has arrived.
    awaits_source: bool,
    /// The receiver waits for the applier to be done with a relay log.
    pub awaits_space: bool,
    pub applying: bool,
    is_from_archive: bool,
    receiver_error: u32,
    port: u16,
    pub applier_error: u32,
    retrieved: GtidSet,
    pub executed: GtidSet,
    offset: u64,
}

impl Status {
    pub fn has_backlog(&self) -> bool {
        !self.retrieved.is_subset_of(&self.executed)
    }
}

/// What a primary has.
pub struct Source {
    pub executed: GtidSet,
    purged: GtidSet,
}

impl MySql {
    pub(super) async fn replica(&mut self) -> Result<Option<Status>> {
        let Some(row) = self.query::<Row>("SHOW REPLICA STATUS").await?.pop() else { return Ok(None) };
        let receiver_state: String = column(&row, "Replica_IO_State")?;
        Ok(Some(Status {
            receiver: column(&row, "Replica_IO_Running")?,
            awaits_source: receiver_state.ends_with("to send event"),
            awaits_space: receiver_state.ends_with("relay log space"),
            applying: column::<String>(&row, "Replica_SQL_Running")? == "Yes",
            is_from_archive: column::<String>(&row, "Source_Host")? == ARCHIVE_HOST,
            receiver_error: column(&row, "Last_IO_Errno")?,
            port: column(&row, "Source_Port")?,
            applier_error: column(&row, "Last_SQL_Errno")?,
            retrieved: gtids(&column::<String>(&row, "Retrieved_Gtid_Set")?)?,
            executed: gtids(&column::<String>(&row, "Executed_Gtid_Set")?)?,
            offset: column(&row, "Read_Source_Log_Pos")?,
        }))
    }

    pub(super) async fn ask_source(&self, host: &str) -> Result<Source> {
        let asking = async {
            let identity = Identity::read(&self.paths.private_tls())?;
            let mut connection = client::remote(resolve(host).await?, CLONE_USER, &identity).await?;
            let sql = "SELECT @@global.gtid_executed, @@global.gtid_purged";
            let (executed, purged): (String, String) = client::one(&mut connection, sql).await?;
            connection.disconnect().await?;
            Ok(Source { executed: gtids(&executed)?, purged: gtids(&purged)? })
        };
        let silent = |_| Error::Unexpected("the primary's server doesn't answer".into());
        tokio::time::timeout(SOURCE_TIMEOUT, asking).await.map_err(silent)?
    }

    pub(super) async fn observe_replica(&mut self, status: &Status, seen: &mut Observation) -> Result<()> {
        if status.is_from_archive {
            return Ok(());
        }
        if self.as_replica.following.is_some() && !status.applying {
            self.restart_applier(status, "").await?;
        }
        seen.broken = self.as_replica.broken;
        seen.streaming = status.receiver == "Yes" && !seen.broken;
        let is_turned_away = admin_port::is_turned_away(status.port, status.receiver_error);
        // The fence that follows frees the applier, and following anew drops the half from the relay log.
        let is_stalled = self.applier_is_stalled(status).await?;
        seen.gave_up = status.receiver == "No" || (status.receiver != "Yes" && is_turned_away) || is_stalled;
        seen.received = status.offset;
        seen.has_backlog = status.has_backlog() && !seen.broken;
        if seen.has_backlog && status.applying {
            self.fit_workers().await?;
        }
        if seen.streaming && self.as_replica.following.as_ref().is_some_and(|following| !following.has_connected) {
            self.execute(&format!("SET GLOBAL replica_net_timeout = {RECONNECT_TIMEOUT_SECONDS}")).await?;
            self.as_replica.following.iter_mut().for_each(|following| following.has_connected = true);
        }
        Ok(())
    }

    /// A number of workers that the spec names is left alone.
    pub(super) async fn fit_workers(&mut self) -> Result<()> {
        if self.in_force.contains_key(WORKERS) {
            return Ok(());
        }
        let retries =
            self.one("SELECT count_transactions_retries FROM performance_schema.replication_applier_status").await?;
        let Some(count) = self.workers.judge(retries, Instant::now()) else { return Ok(()) };
        tracing::info!("setting {WORKERS} to {count}; workers deadlock over tables that have no primary key");
        self.execute(&format!("SET GLOBAL {WORKERS} = {count}")).await?;
        // The number counts from the applier's next start. STOP REPLICA would wait for whatever is being applied.
        self.interrupt_applier().await
    }

    /// Most errors pass, such as a wait for a reader's lock. Only one that keeps coming back calls for a clone.
    async fn restart_applier(&mut self, status: &Status, until: &str) -> Result<()> {
        if status.applier_error != 0 {
            if self.as_replica.broken || self.as_replica.restarted_applier.is_some_and(|at| at.elapsed() < RETRY_EVERY)
            {
                return Ok(());
            }
            if !self.one::<bool>(FAILED_FOR_A_LOCK).await? {
                let ((at, earlier), now_at) = (self.as_replica.failures, status.executed.len());
                self.as_replica.failures = (now_at, if at == now_at { earlier + 1 } else { 1 });
                self.as_replica.broken = self.as_replica.failures.1 >= ATTEMPTS;
            }
            tracing::warn!("the applier stopped with error {}", status.applier_error);
        }
        self.as_replica.restarted_applier = Some(Instant::now());
        match self.execute(&format!("START REPLICA SQL_THREAD {until}")).await {
            // The server does answer. If it can't even read its relay log, that counts as the applier's failure.
            Err(error) if client::server_code(&error).is_some() => tracing::warn!("can't start the applier: {error}"),
            result => result?,
        }
        Ok(())
    }

    /// The superuser and backups are spared, unless an election waits.
    pub(super) async fn end_sessions_in_the_way(&mut self, spares_ours: bool) -> Result<()> {
        let spared = if spares_ours { "user <> 'root' AND user NOT LIKE 'dbop\\_%' AND " } else { "" };
        self.kill(&format!("id <> connection_id() AND {spared}{IN_THE_WAY}")).await.map(drop)
    }

    pub(super) async fn stop_following(&mut self, record: &Record) -> Result<Option<Fence>> {
        self.as_replica.following = None;
        // Nobody was promised what is left of a standby's piece.
        if self.replica().await?.is_some_and(|status| status.is_from_archive) {
            self.end_sessions_in_the_way(false).await?;
            self.execute("STOP REPLICA").await?;
            self.execute("RESET REPLICA ALL").await?;
        }
        if self.replica().await?.is_some_and(|status| status.receiver != "No") {
            if record
                .change
                .as_ref()
                .is_some_and(|change| matches!(change.kind, ChangeKind::Switchover | ChangeKind::Demotion))
            {
                self.receive_the_rest().await;
            }
            self.execute("STOP REPLICA IO_THREAD").await?;
        }
        // The next CHANGE REPLICATION SOURCE drops the relay log, with whatever it has acknowledged.
        if let Some(status) = self.replica().await? {
            // A person who forces a promotion gives up what doesn't apply.
            let is_forced = record.change.as_ref().is_some_and(|change| change.kind == ChangeKind::ForcedPromotion);
            let gives_up_the_rest = self.as_replica.broken && is_forced;
            if status.has_backlog() && !gives_up_the_rest {
                if self.as_replica.broken {
                    let error = status.applier_error;
                    return Err(Error::Unexpected(format!(
                        "a transaction doesn't apply (error {error}); see the pod's log"
                    )));
                } else if !status.applying {
                    let until = format!("UNTIL SQL_AFTER_GTIDS = {}", literal(&status.retrieved.to_string()));
                    self.restart_applier(&status, &until).await?;
                } else if self.applier_is_stalled(&status).await? {
                    self.interrupt_applier().await?;
                }
                return self.end_sessions_in_the_way(false).await.map(|()| None);
            }
            if status.applying && self.applier_holds_a_half().await? {
                self.interrupt_applier().await?;
                return self.end_sessions_in_the_way(false).await.map(|()| None);
            }
            if status.applying {
                self.query_within::<Row>(BLOCKED * 2, "STOP REPLICA SQL_THREAD").await?;
            }
        }
        // In this order, a stray that is logged between the two is in neither.
        let (executed, strays) = (self.executed().await?, self.own_strays().await?);
        Ok(Some(Fence { position: strays::position(&executed, &strays.with(&record.strays)), strays }))
    }

    /// A primary that hands over has sent all that it has, but the receiver may not have read it yet. Without it the
    /// chosen successor would lose the election to another replica, which is all that giving up here can cost.
    async fn receive_the_rest(&mut self) {
        let mut last_offset = None;
        let is_at_rest = async || {
            let Some(status) = self.replica().await?.filter(|status| status.receiver == "Yes") else { return Ok(true) };
            Ok(last_offset.replace(status.offset) == Some(status.offset) && status.awaits_source)
        };
        let _ = poll(LAST_EVENTS_PATIENCE, is_at_rest).await;
    }

    /// The same error stands for a replica that has too little and for one that has too much. Only the first may be
    /// cloned: the second may hold the only copy of a commit.
    async fn judge_refusal(&mut self, host: &str, record: &Record) -> Result<()> {
        let (source, executed) = (self.ask_source(host).await?, self.executed().await?);
        let extra = executed.without(&self.own_strays().await?).without(&record.strays).without(&source.executed);
        if !extra.is_empty() {
            let count = extra.len();
            return Err(Error::Unexpected(format!("this member holds {count} transactions that the primary lacks")));
        }
        self.as_replica.broken |= !source.purged.is_subset_of(&executed);
        Ok(())
    }

    pub(super) async fn start_following(&mut self, host: &str, id: MemberId, record: &Record) -> Result<()> {
        self.skip_strays(&record.strays).await?;
        let last_error = self.replica().await?.map(|status| status.receiver_error);
        let port = admin_port::after(last_error);
        if last_error.is_some_and(|error| SOURCE_CANT_SERVE.contains(&error)) {
            self.judge_refusal(host, record).await?;
        }
        self.execute(&format!("SET GLOBAL replica_net_timeout = {READ_TIMEOUT_SECONDS}")).await?;
        let is_reader = record.is_reader(id);
        self.execute(&format!("SET GLOBAL rpl_semi_sync_replica_enabled = {}", u8::from(!is_reader))).await?;
        let account = if is_reader { reader_account(id, record.epoch) } else { replica_account(id, record.epoch) };
        let file = |name: &str| literal(&self.paths.private_tls().join(name).to_string_lossy());
        let change = format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = {}, SOURCE_PORT = {port}, SOURCE_USER = {}, SOURCE_PASSWORD = '', \
             SOURCE_AUTO_POSITION = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 1000000000, \
             SOURCE_HEARTBEAT_PERIOD = 0.25, SOURCE_SSL = 1, SOURCE_SSL_CA = {}, SOURCE_SSL_CERT = {}, SOURCE_SSL_KEY = {}",
            literal(host),
            literal(&account),
            file(SERVER_CA_FILE),
            file(CERTIFICATE_FILE),
            file(KEY_FILE),
        );
        match self.start_replica(&change).await {
            // This drops no more than the change itself would.
            Err(error) if client::server_code(&error).is_some_and(|code| STATE_UNUSABLE.contains(&code)) => {
                tracing::warn!("resetting the state of replication: {error}");
                self.execute("RESET REPLICA ALL").await?;
                self.start_replica(&change).await?;
            }
            result => result?,
        }
        self.as_replica.following = Some(Following {
            host: host.into(),
            is_reader,
            has_connected: false,
            has_corrected_commits: false,
            read_only: None,
        });
        // Later looks compare with this one.
        self.notice_local_writes().await
    }

    async fn start_replica(&mut self, change: &str) -> Result<()> {
        self.execute(change).await?;
        self.execute("START REPLICA").await
    }

    pub(super) async fn converge_replica(&mut self) -> Result<()> {
        let Some(following) = &self.as_replica.following else { return Ok(()) };
        if following.has_connected && !following.has_corrected_commits {
            let host = following.host.clone();
            self.correct_own_commits(&host).await?;
            self.as_replica.following.iter_mut().for_each(|following| following.has_corrected_commits = true);
        }
        self.notice_local_writes().await
    }

    /// Strays change no rows, unless the superuser has made the replica writable. Then it has diverged.
    async fn notice_local_writes(&mut self) -> Result<()> {
        let strays = self.own_strays().await?;
        let sql = "SELECT @@global.super_read_only, CAST(set_time AS CHAR) FROM performance_schema.variables_info \
                   WHERE variable_name = 'super_read_only'";
        let (is_read_only, set_at): (bool, Option<String>) = self.one(sql).await?;
        let Some(following) = &mut self.as_replica.following else { return Ok(()) };
        if let Some((last_set_at, last_strays)) = &following.read_only
            && *last_set_at != set_at
            && *last_strays != strays
        {
            tracing::warn!("this replica was made writable and written to, so it no longer is a copy of the primary");
            self.as_replica.broken = true;
        } else if is_read_only {
            following.read_only = Some((set_at, strays));
        }
        Ok(())
    }
}
