//! MySQL: lossless semi-synchronous replication with GTIDs, and a timeout that never expires.

pub(super) mod accounts;
pub(super) mod admin_port;
mod backup;
mod binlog;
mod client;
mod config;
mod data;
mod event_statements;
mod events;
mod logs;
mod memory;
mod overrides;
mod parameters;
mod primary;
mod query_logs;
mod replay;
mod replica;
pub(super) mod statistics;
mod strays;
mod workers;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use mysql_async::prelude::{FromRow, FromValue, Queryable};
use mysql_async::{Conn, Row};
use nix::sys::signal::Signal;
use tokio::process::Command;

use super::accounts::{LOCKED, USER};
use super::process::{self, Meaning, Process};
use super::{
    Delay, Error, Fence, Observation, Paths, Result, STATEMENT_TIMEOUT, Server, Tuned, Tuning, clock, poll,
    replica_name, within,
};
use crate::protocol::{Beat, Epoch, GtidSet, MalformedGtidSet, MemberId, Objection, Parameters, Quorum, Record, Stamp};
use crate::tls::Holder;
use crate::util::{Task, lock, remove_path, write_atomically};
use client::{account, literal};
use workers::Workers;

/// How long a statement may block behind a commit that waits, or behind half a transaction, before the server is
/// killed instead.
const BLOCKED: Duration = Duration::from_secs(2);

/// The senders that have just kept a log from being purged. Only the server's log says which they are.
const SENDERS_IN_THE_WAY: &str = "\
    command LIKE 'Binlog Dump%' AND id IN (SELECT substring_index(data, ' ', -1) FROM performance_schema.error_log \
    WHERE error_code = 'MY-010809' AND logged > now() - INTERVAL 2 SECOND)";

pub struct MySql {
    paths: Paths,
    server: PathBuf,
    version: String,
    listen: Option<IpAddr>,
    connection: Option<Conn>,
    /// It lasts, since clients can take every connection that the server has left.
    marker_connection: Arc<Mutex<Option<Conn>>>,
    as_replica: replica::Memory,
    workers: Workers,
    /// The size of the current binary log when a delay was last looked into.
    last_log_bytes: u64,
    /// The one in which it was last promoted.
    epoch: Epoch,
    in_force: Parameters,
    /// The parameters that the running server turned out not to take.
    fixed: BTreeSet<String>,
    /// How the server showed the user's parameters after we last set any.
    shown: overrides::Shown,
    /// How many replicas a commit waits for. None unless it is a primary.
    acks: u8,
    /// The most bytes that the binary logs may take.
    log_budget: u64,
    relay: Option<Task>,
}

fn socket(paths: &Paths) -> PathBuf {
    paths.run_dir.join("mysql.sock")
}

fn column<T: FromValue>(row: &Row, name: &str) -> Result<T> {
    row.get_opt(name)
        .and_then(|value| value.ok())
        .ok_or_else(|| Error::Unexpected(format!("the server gave no {name}")))
}

fn gtids(text: &str) -> Result<GtidSet> {
    text.parse().map_err(|error: MalformedGtidSet| Error::Unexpected(error.to_string()))
}

impl MySql {
    pub async fn find(paths: Paths, listen: Option<IpAddr>) -> Result<Self> {
        let (server, version) = process::find("mysqld").await?;
        Ok(Self {
            paths,
            server,
            version,
            listen,
            connection: None,
            marker_connection: Arc::default(),
            as_replica: replica::Memory::default(),
            workers: Workers::default(),
            last_log_bytes: 0,
            epoch: Epoch::default(),
            in_force: Parameters::new(),
            fixed: BTreeSet::new(),
            shown: overrides::Shown::new(),
            acks: 0,
            log_budget: u64::MAX,
            relay: None,
        })
    }

    fn socket(&self) -> PathBuf {
        socket(&self.paths)
    }

    /// The server, with these options and none of the image's own.
    fn mysqld(&self, name: &str, options: &str) -> Result<Command> {
        let file = self.paths.run_dir.join(name);
        write_atomically(&file, options)?;
        let mut command = Command::new(&self.server);
        command.arg(format!("--defaults-file={}", file.display())).envs([memory::ALLOCATOR]);
        Ok(command)
    }

    /// If the call fails or is cancelled, the connection goes with it.
    async fn with_connection<T>(
        &mut self,
        limit: Duration,
        call: impl AsyncFnOnce(&mut Conn) -> Result<T>,
    ) -> Result<T> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => within(limit, client::local(&self.socket(), false)).await?,
        };
        let outcome = within(limit, call(&mut connection)).await?;
        self.connection = Some(connection);
        Ok(outcome)
    }

    async fn query_within<T: FromRow + Send + 'static>(&mut self, limit: Duration, sql: &str) -> Result<Vec<T>> {
        self.with_connection(limit, async |connection| client::query(connection, sql).await).await
    }

    async fn query<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>> {
        self.query_within(STATEMENT_TIMEOUT, sql).await
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.query::<Row>(sql).await.map(drop)
    }

    async fn one<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<T> {
        self.with_connection(STATEMENT_TIMEOUT, async |connection| client::one(connection, sql).await).await
    }

    async fn executed(&mut self) -> Result<GtidSet> {
        gtids(&self.one::<String>("SELECT @@global.gtid_executed").await?)
    }

    /// Ends the sessions that match. Gives whether there was none.
    async fn kill(&mut self, condition: &str) -> Result<bool> {
        Ok(self
            .with_connection(STATEMENT_TIMEOUT, async |connection| client::kill(connection, condition).await)
            .await?
            == 0)
    }

    /// Ends the sessions of users who were removed, and purges the logs that are over the budget.
    async fn bound_logs_and_sessions(&mut self) -> Result<()> {
        self.kill(&format!(
            "CAST(user AS BINARY) IN (SELECT CAST(name AS BINARY) FROM database_operator.managed JOIN mysql.user u \
             ON CAST(u.user AS BINARY) = CAST(name AS BINARY) WHERE kind = '{USER}' AND note = '{LOCKED}' AND account_locked = 'Y')"
        ))
        .await?;
        let logs: Vec<(String, u64, String)> = self.query("SHOW BINARY LOGS").await?;
        let mut kept = 0;
        let oldest_kept = logs.iter().rev().position(|(_, size, _)| {
            kept += size;
            kept > self.log_budget
        });
        let Some((name, ..)) = oldest_kept.and_then(|newer| logs.iter().rev().nth(newer.saturating_sub(1))) else {
            return Ok(());
        };
        let purge = format!("PURGE BINARY LOGS TO {}", literal(name));
        self.execute(&purge).await?;
        // A replica that has stopped reading would otherwise fill the volume.
        if self.kill(SENDERS_IN_THE_WAY).await? { Ok(()) } else { self.execute(&purge).await }
    }

    async fn become_read_only(&mut self, gently: bool) -> Result<()> {
        self.acks = 0;
        self.query_within::<Row>(BLOCKED, "SET GLOBAL offline_mode = ON").await?;
        // This blocks while a commit waits. Ending the wait in any other way would let it commit on no replica.
        let patience = if gently { BLOCKED * 5 } else { BLOCKED / 4 };
        self.query_within::<Row>(patience, "SET GLOBAL super_read_only = ON").await?;
        self.execute("SET GLOBAL rpl_semi_sync_source_enabled = OFF").await?;
        if gently {
            let sending = "SELECT count(*) FROM performance_schema.processlist \
                           WHERE command LIKE 'Binlog Dump%' AND state NOT LIKE '%has sent all binlog%'";
            // A replica that is still behind after this only loses the election.
            let _ = poll(BLOCKED, async || Ok(self.one::<u32>(sending).await? == 0)).await;
        }
        Ok(())
    }
}

/// It names the epoch, so that a replica which slept through an election can follow nobody until it is checked for
/// divergence, whoever has its old primary's address by then.
fn replica_account(id: MemberId, epoch: Epoch) -> String {
    format!("{}_{:x}", replica_name(id), epoch.0)
}

fn meaning(line: &str) -> Meaning {
    // Errors of replication quote users' statements.
    if line.contains("[ERROR]") && !line.contains("[Repl]") { Meaning::Failure } else { Meaning::Nothing }
}

impl Server for MySql {
    // A clone waits for prepared transactions, and a waiting account change holds the lock that logins need.
    const WAITING_COMMITS_BLOCK_REPLICAS: bool = true;
    const CAN_REWIND: bool = false;

    fn version(&self) -> &str {
        &self.version
    }

    async fn initialise(&mut self, into: &Path) -> Result<()> {
        self.initialise_with_accounts(into).await
    }

    async fn clone_from(&mut self, host: &str, into: &Path) -> Result<()> {
        self.clone_as(client::CLONE_USER, host, into).await
    }

    async fn rewind(&mut self, _: &str, _: &Tuning) -> Result<()> {
        Err(Error::Unexpected("MySQL can't rewind".into()))
    }

    fn start(&mut self, id: MemberId, _: bool, tuning: &Tuning) -> Result<Process> {
        (self.connection, self.marker_connection, self.as_replica) = (None, Arc::default(), Default::default());
        self.workers = Default::default();
        // After a restart of the container, the number in it may be that of some other process.
        remove_path(&self.socket().with_added_extension("lock"))?;
        (self.in_force, self.fixed) = (parameters::wanted(tuning, &self.version), BTreeSet::new());
        (self.shown, self.acks) = (overrides::Shown::new(), 0);
        self.relay.get_or_insert_with(|| Task::spawn(query_logs::relay(self.paths.clone())));
        let options = config::member(&self.paths, &self.socket(), id, self.listen, tuning, &self.in_force)
            + &admin_port::prepare(&self.socket(), self.listen)?;
        Process::spawn(self.mysqld("my.cnf", &options)?.args(self.scheduler_flag()), meaning)
    }

    async fn observe(&mut self) -> Result<Observation> {
        let (epoch, revision, beat) = self.one("SELECT epoch, revision, beat FROM database_operator.marker").await?;
        let marker = Some(Stamp { epoch: Epoch(epoch), revision });
        let mut seen = Observation { marker, beat: Beat(beat), clock: clock(), ..Observation::default() };
        match self.replica().await? {
            Some(status) => self.observe_replica(&status, &mut seen).await?,
            None => seen.acknowledgers = self.acknowledgers().await?,
        }
        Ok(seen)
    }

    async fn fence(&mut self, record: &Record) -> Result<Option<Fence>> {
        self.stop_following(record).await
    }

    async fn follow(&mut self, host: &str, id: MemberId, record: &Record) -> Result<()> {
        self.start_following(host, id, record).await
    }

    async fn end_readers_in_the_way(&mut self) -> Result<()> {
        self.end_sessions_in_the_way(true).await
    }

    async fn delay(&mut self) -> Result<Delay> {
        self.find_delay().await
    }

    async fn promote(&mut self, record: &Record) -> Result<()> {
        (self.epoch, self.as_replica) = (record.epoch, Default::default());
        self.close().await?;
        if self.replica().await?.is_some() {
            self.execute("RESET REPLICA ALL").await?;
        }
        // `read_only` stays on.
        self.execute("SET GLOBAL super_read_only = OFF").await?;
        self.take_over_events().await?;
        self.take_over_history(&record.strays).await
    }

    /// Each member has its own account on the primary alone, so only the primary decides who may acknowledge.
    async fn enforce(&mut self, quorum: &Quorum) -> Result<()> {
        self.check_unlocked().await?;
        let wanted: Vec<_> = quorum.members.iter().map(|id| replica_account(*id, self.epoch)).collect();
        let existing: Vec<String> = self.query("SELECT user FROM mysql.user WHERE user LIKE 'dbop\\_m\\_%'").await?;
        let list = |names: Vec<&String>, each: fn(&str) -> String| {
            names.iter().map(|name| each(name)).collect::<Vec<_>>().join(", ")
        };
        let former = list(existing.iter().filter(|name| !wanted.contains(*name)).collect(), account);
        if !former.is_empty() {
            self.execute(&format!("DROP USER {former}")).await?;
        }
        let listed = wanted.iter().map(|name| format!(", {}", literal(name))).collect::<String>();
        let unlisted = format!("user LIKE 'dbop\\_m\\_%' AND user NOT IN (''{listed})");
        poll(STATEMENT_TIMEOUT, async || self.kill(&unlisted).await).await?;

        let accounts = list(wanted.iter().collect(), account);
        if !accounts.is_empty() {
            let subject = client::subject(Holder::Member);
            self.execute(&format!("CREATE USER IF NOT EXISTS {accounts} REQUIRE SUBJECT {subject}")).await?;
            // CONNECTION_ADMIN lets them in while the server is closed to clients.
            let rights = "REPLICATION SLAVE, CONNECTION_ADMIN, SERVICE_CONNECTION_ADMIN, SYSTEM_USER";
            self.execute(&format!("GRANT {rights} ON *.* TO {accounts}")).await?;
        }
        self.execute(&format!(
            "SET GLOBAL rpl_semi_sync_source_wait_for_replica_count = {}, GLOBAL rpl_semi_sync_source_enabled = {}",
            quorum.acks.max(1),
            u8::from(quorum.acks > 0)
        ))
        .await?;
        self.acks = quorum.acks;
        Ok(())
    }

    fn mark(&self, Stamp { epoch, revision }: Stamp) -> BoxFuture<'static, Result<()>> {
        let (socket, slot) = (self.socket(), Arc::clone(&self.marker_connection));
        async move {
            let kept = lock(&slot).take();
            let mut connection = match kept {
                Some(connection) => connection,
                None => client::local(&socket, true).await?,
            };
            // The time gives replicas their lag. The row must change even if the clock doesn't, or nothing is logged.
            let Beat(now) = clock();
            let update = format!(
                "UPDATE database_operator.marker SET epoch = {epoch}, revision = {revision}, beat = {now} + (beat = {now})"
            );
            connection.query_drop(update).await?;
            if let Err(error) = events::note(&mut connection).await {
                tracing::warn!("can't note which events are enabled: {error}");
            }
            *lock(&slot) = Some(connection);
            Ok(())
        }
        .boxed()
    }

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

    async fn step_down(&mut self, process: &mut Process, gently: bool) {
        if let Err(error) = self.become_read_only(gently).await {
            // SIGTERM would tell the waiting clients that they succeeded.
            tracing::warn!("killing the server, since it doesn't become read-only: {error}");
            process.kill().await;
        }
    }

    async fn stop(&mut self, process: &mut Process) {
        // The server would wait two seconds for an open connection.
        let open = [self.connection.take(), lock(&self.marker_connection).take()];
        for connection in open.into_iter().flatten() {
            let _ = within(BLOCKED, connection.disconnect()).await;
        }
        process.stop(Signal::SIGTERM, Duration::from_secs(60)).await;
    }

    fn check(&self, tuning: Tuning) -> BoxFuture<'static, Result<Option<Objection>>> {
        let (server, version, paths) = (self.server.clone(), self.version.clone(), self.paths.clone());
        parameters::Checker { server, version, paths }.check(tuning).boxed()
    }

    async fn tune(&mut self, tuning: &Tuning) -> Result<Tuned> {
        self.set_parameters(tuning).await
    }

    async fn accounts_digest(&mut self) -> Result<String> {
        self.one(&accounts::digest_query()).await
    }

    async fn tend(&mut self) -> Result<()> {
        if self.acks > 0 {
            self.shut_out_foreign_acknowledgers().await?;
        }
        self.bound_logs_and_sessions().await?;
        self.tend_replica().await
    }

    async fn reload_certificate(&mut self) -> Result<()> {
        self.execute("ALTER INSTANCE RELOAD TLS").await
    }
}
