//! PostgreSQL: streaming replication with quorum commit.

pub(super) mod accounts;
mod backup;
mod client;
mod collations;
mod config;
mod data;
mod libraries;
mod logs;
mod memory;
mod overrides;
mod parameters;
mod sender_session;
pub(super) mod statistics;
mod timelines;
mod waiting_commits;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use nix::sys::signal::Signal;
use tokio::process::Command;
use tokio::time::Instant;
use tokio_postgres::types::PgLsn;
use tokio_postgres::{Client, Row};

use super::accounts::{LOCKED, USER};
use super::process::{self, Meaning, Process};
use super::{
    Archiving, Delay, Error, Fence, Observation, Paths, Result, STATEMENT_TIMEOUT, Server, Tuned, Tuning, clock, poll,
    replica_name, within,
};
use crate::protocol::{Beat, Epoch, MemberId, Objection, Parameters, Position, Quorum, Record, Stamp};
use crate::util::{Task, remove_path};
use client::literal;
use config::{Config, Upstream};
use parameters::Floor;

/// A checkpoint writes all that is dirty, which can be most of the machine's memory.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(600);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// A replay that already waits for a query doesn't read the configuration that would end the wait.
const READERS_IN_THE_WAY: &str = "\
    backend_type = 'client backend' AND pid <> pg_backend_pid() AND xact_start IS NOT NULL \
    AND EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'startup' \
    AND (wait_event_type IN ('Lock', 'BufferPin', 'Buffer') OR starts_with(wait_event, 'RecoveryConflict')))";
/// Whether the marker waits for a lock; and if it waits for standbys, how much of the log the best of them has.
const MARKER_DELAY: &str = "\
    WITH marker AS (SELECT wait_event_type, wait_event FROM pg_stat_activity \
    WHERE client_addr IS NULL AND starts_with(query, 'UPDATE database_operator.marker ')) \
    SELECT EXISTS (SELECT FROM marker WHERE wait_event_type = 'Lock'), (SELECT max(flush_lsn) FROM pg_stat_replication \
    WHERE sync_priority > 0 AND EXISTS (SELECT FROM marker WHERE wait_event = 'SyncRep'))";
/// Only a primary has use for the members' slots. On a standby they never advance, and end up lost.
const MEMBERS_SLOTS: &str = "FROM pg_replication_slots WHERE starts_with(slot_name, 'dbop_m_')";

pub struct Postgres {
    paths: Paths,
    /// The directory of the server. On Debian the tools of the same names on the PATH are only wrappers.
    programs: PathBuf,
    version: String,
    config: Config,
    /// What the running server started with.
    booted: Parameters,
    client: Option<Client>,
    wait: Wait,
    /// Where replay was first seen to rest short of what was received, and when.
    resting: Option<(u64, Instant)>,
    /// How much the standbys had taken when a delay was last looked into.
    last_taken: Option<PgLsn>,
    sorting: Option<collations::Sorting>,
    commit_guard: Option<Task>,
    memory_guard: Option<Task>,
}

/// Whether commits wait for standbys. The checkpointer tells the other processes so, and `SHOW` doesn't prove it.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    SetAtBoot,
    InForce,
    Off,
}

impl Postgres {
    pub async fn find(paths: Paths, listen: Option<IpAddr>) -> Result<Self> {
        let (server, version) = process::find("postgres").await?;
        let programs = server.parent().map(Path::to_path_buf).unwrap_or_default();
        Ok(Self::new(paths, programs, version, listen))
    }

    fn new(paths: Paths, programs: PathBuf, version: String, listen: Option<IpAddr>) -> Self {
        let (config, booted) = (Config::new(listen), Parameters::new());
        Self {
            paths,
            programs,
            version,
            config,
            booted,
            client: None,
            wait: Wait::Off,
            resting: None,
            last_taken: None,
            sorting: None,
            commit_guard: None,
            memory_guard: None,
        }
    }

    fn program(&self, name: &str) -> Command {
        Command::new(self.programs.join(name))
    }

    fn spawn(&mut self, standby: bool, upstream: Option<Upstream>, tuning: &Tuning) -> Result<Process> {
        let data = self.paths.data();
        // After a restart of the container, the number in it may be that of some other process.
        remove_path(&data.join("postmaster.pid"))?;
        remove_path(&self.paths.run_dir.join(".s.PGSQL.5432.lock"))?;
        timelines::drop_unused(&data)?;
        if standby {
            crate::util::write_atomically(&data.join("standby.signal"), "")?;
        }
        let floor = if data.join("standby.signal").try_exists()? { self.floor(&data)? } else { Floor::new() };
        let tuning = libraries::with_preloads(tuning, &self.programs);
        self.memory_guard = tuning.memory_bytes.map(|bytes| Task::spawn(memory::guard(data.clone(), bytes)));
        self.commit_guard = None;
        self.config = Config { upstream, floor, tuning, ..Config::new(self.config.listen) };
        let overridden = self.undo_overrides()?.kept;
        self.booted = self.config.parameters().into_iter().filter(|(name, _)| !overridden.contains(name)).collect();
        (self.client, self.wait, self.resting) = (None, Wait::SetAtBoot, None);
        let file = self.config.write(&self.paths)?;
        Process::spawn(
            self.program("postgres").arg("-D").arg(data).arg(format!("--config-file={}", file.display())),
            meaning,
        )
    }

    async fn query_within(&mut self, limit: Duration, sql: &str) -> Result<Vec<Row>> {
        // If this is cancelled, the connection goes with it.
        let client = match self.client.take().filter(|client| !client.is_closed()) {
            Some(client) => client,
            None => within(limit, client::local(&self.paths)).await?,
        };
        let rows = within(limit, client.query_typed(sql, &[])).await?;
        self.client = Some(client);
        Ok(rows)
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.query_within(STATEMENT_TIMEOUT, sql).await
    }

    async fn row(&mut self, sql: &str) -> Result<Row> {
        self.query(sql).await?.pop().ok_or_else(|| Error::Unexpected("a query that gives one row gave none".into()))
    }

    async fn holds(&mut self, condition: &str) -> Result<bool> {
        Ok(self.row(&format!("SELECT {condition}")).await?.try_get(0)?)
    }

    /// Changes the configuration, and returns once every process has been told to read it.
    async fn configure(&mut self, edit: impl FnOnce(&mut Config)) -> Result<()> {
        let mut config = self.config.clone();
        edit(&mut config);
        if config == self.config && config.is_loaded {
            return Ok(());
        }
        self.config = Config { is_loaded: false, ..config };
        self.config.write(&self.paths)?;
        self.query("SELECT pg_reload_conf()").await?;
        // The postmaster handles the signal before it accepts another connection.
        self.client = None;
        let loaded =
            format!("current_setting('database_operator.config') = {}", literal(&self.config.hash(&self.paths)));
        poll(STATEMENT_TIMEOUT, async || self.holds(&loaded).await).await?;
        self.config.is_loaded = true;
        Ok(())
    }

    async fn end_sessions(&mut self, condition: &str) -> Result<()> {
        self.query(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {condition}")).await.map(drop)
    }

    /// Ends the processes that match, and waits until they are gone.
    async fn terminate(&mut self, condition: &str) -> Result<()> {
        let none = format!("count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity WHERE {condition}");
        poll(STATEMENT_TIMEOUT, async || self.holds(&none).await).await
    }
}

/// Only the server's own processes are believed. A session can't forge their prefix, since the lines that continue
/// a message begin with a tab.
/// A standby that is ahead of its primary is not broken: it may hold the only copy of a commit.
fn meaning(line: &str) -> Meaning {
    const BROKEN: [&str; 6] = [
        "could not receive timeline history file",
        "has already been removed",
        "is not in this server's history",
        "forked off current database system timeline",
        "is not a child of",
        "can no longer",
    ];
    let Some((_, rest)) = line.split_once("] ").filter(|_| !line.starts_with('\t')) else {
        return if line.starts_with("postgres:") { Meaning::Failure } else { Meaning::Nothing };
    };
    let is_from = |process: &str| rest.starts_with(process);
    let is_fatal = rest.contains("FATAL:") || rest.contains("PANIC:");
    if (is_from("startup:") || is_from("walreceiver:")) && BROKEN.iter().any(|text| rest.contains(text)) {
        Meaning::Broken
    } else if is_from("startup:") && rest.contains("consistent recovery state reached") {
        Meaning::Recovered
    } else if is_fatal && (is_from("startup:") || is_from("postmaster:") || is_from("checkpointer:")) {
        Meaning::Failure
    } else {
        Meaning::Nothing
    }
}

impl Server for Postgres {
    const WAITING_COMMITS_BLOCK_REPLICAS: bool = false;
    const CAN_REWIND: bool = true;

    fn version(&self) -> &str {
        &self.version
    }

    async fn initialise(&mut self, into: &Path) -> Result<()> {
        self.initdb(into).await
    }

    async fn clone_from(&mut self, host: &str, into: &Path) -> Result<()> {
        self.base_backup(host, into).await
    }

    async fn rewind(&mut self, host: &str, tuning: &Tuning) -> Result<()> {
        self.rewind_and_recover(host, tuning).await
    }

    fn start(&mut self, _: MemberId, as_primary: bool, tuning: &Tuning) -> Result<Process> {
        self.spawn(!as_primary, None, tuning)
    }

    /// A standby takes no connection until it has replayed the end of any transaction with many subtransactions.
    fn feed_start(&mut self, process: &Process, host: &str) -> Result<()> {
        let upstream = Some(Upstream { host: host.into(), name: None });
        if process.time_since_recovery() >= Some(Duration::from_secs(2)) && self.config.upstream != upstream {
            self.config = Config { upstream, is_loaded: false, ..self.config.clone() };
            self.config.write(&self.paths)?;
            process.signal(Signal::SIGHUP);
        }
        Ok(())
    }

    async fn observe(&mut self) -> Result<Observation> {
        let row = self
            .row(
                "SELECT epoch, revision, EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'), at \
                 FROM database_operator.marker",
            )
            .await?;
        let in_main_loop = "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'CheckpointerMain')";
        if self.wait == Wait::SetAtBoot && self.holds(in_main_loop).await? {
            self.wait = Wait::InForce;
        }
        let number = |column| Ok::<_, Error>(u32::try_from(row.try_get::<_, i64>(column)?).unwrap_or_default());
        let marker = Some(Stamp { epoch: Epoch(number(0)?), revision: number(1)? });
        let beat =
            Beat(chrono::DateTime::<chrono::Utc>::from(row.try_get::<_, std::time::SystemTime>(3)?).timestamp_micros());
        Ok(Observation { marker, beat, clock: clock(), streaming: row.try_get(2)?, ..Observation::default() })
    }

    async fn fence(&mut self, _: &Record) -> Result<Option<Fence>> {
        self.configure(|config| config.upstream = None).await?;
        // A paused replay would keep the receiver running.
        self.query("SELECT pg_wal_replay_resume()").await?;
        // The startup process sleeps so only when it has run out of WAL.
        let at_rest = "NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walreceiver') AND EXISTS (\
                       SELECT FROM pg_stat_activity WHERE wait_event = 'RecoveryRetrieveRetryInterval')";
        if !self.holds(at_rest).await? {
            return self.end_sessions(READERS_IN_THE_WAY).await.map(|()| None);
        }
        let row = self.row("SELECT pg_last_wal_replay_lsn(), pg_last_wal_receive_lsn()").await?;
        let replayed = u64::from(row.try_get::<_, PgLsn>(0)?);
        let received = row.try_get::<_, Option<PgLsn>>(1)?.map_or(0, u64::from);
        // What is left is half a record, unless the process sleeps before one more look at the disk.
        let since = self.resting.filter(|(at, _)| *at == replayed).map_or_else(Instant::now, |(_, since)| since);
        self.resting = Some((replayed, since));
        let is_done = replayed >= received || since.elapsed() > config::FENCED_RETRY * 4;
        Ok(is_done.then(|| Fence { position: Position(replayed.max(received)), ..Fence::default() }))
    }

    async fn follow(&mut self, host: &str, id: MemberId, _: &Record) -> Result<()> {
        self.resting = None;
        let upstream = Upstream { host: host.into(), name: Some(replica_name(id)) };
        self.configure(|config| config.upstream = Some(upstream)).await
    }

    async fn end_readers_in_the_way(&mut self) -> Result<()> {
        self.end_sessions(&format!("client_addr IS NOT NULL AND {READERS_IN_THE_WAY}")).await
    }

    async fn delay(&mut self) -> Result<Delay> {
        let row = self.row(MARKER_DELAY).await?;
        let taken: Option<PgLsn> = row.try_get(1)?;
        let is_sending = std::mem::replace(&mut self.last_taken, taken).is_some_and(|last| Some(last) < taken);
        Ok(Delay { will_pass: row.try_get(0)? || is_sending, keeps_replicas_out: false })
    }

    async fn promote(&mut self, record: &Record) -> Result<()> {
        self.close().await?;
        if self.holds("pg_is_in_recovery()").await? {
            timelines::skip_to(&self.paths.data(), record.epoch)?;
            self.query("SELECT pg_promote(false)").await?;
            poll(STOP_TIMEOUT, async || self.holds("NOT pg_is_in_recovery()").await).await?;
        }
        Ok(())
    }

    async fn enforce(&mut self, quorum: &Quorum) -> Result<()> {
        let names: Vec<_> = quorum.members.iter().copied().map(replica_name).collect();
        let listed = format!("ARRAY[{}]::name[]", names.iter().map(|name| literal(name)).collect::<Vec<_>>().join(","));
        if quorum.acks == 0 {
            self.wait = Wait::Off;
        } else {
            self.commit_guard.get_or_insert_with(|| Task::spawn(waiting_commits::guard(self.paths.clone())));
        }
        self.configure(|config| config.quorum = quorum.clone()).await?;
        if quorum.acks > 0 && self.wait != Wait::InForce {
            self.query_within(CHECKPOINT_TIMEOUT, "CHECKPOINT").await?;
            self.wait = Wait::InForce;
        }
        let former =
            format!("{MEMBERS_SLOTS} AND (slot_name <> ALL({listed}) OR restart_lsn IS NULL OR wal_status = 'lost')");
        self.terminate(&format!("pid IN (SELECT active_pid {former})")).await?;
        self.query(&format!("SELECT pg_drop_replication_slot(slot_name) {former}")).await?;
        self.query(&format!(
            "SELECT pg_create_physical_replication_slot(name, true)::text FROM unnest({listed}) name \
             WHERE name NOT IN (SELECT slot_name FROM pg_replication_slots)"
        ))
        .await?;
        Ok(())
    }

    fn mark(&self, Stamp { epoch, revision }: Stamp) -> BoxFuture<'static, Result<()>> {
        let paths = self.paths.clone();
        // A new connection each time shows a postmaster that has stopped accepting them.
        async move {
            let update =
                format!("UPDATE database_operator.marker SET epoch = {epoch}, revision = {revision}, at = now()");
            Ok(client::local(&paths).await?.batch_execute(&update).await?)
        }
        .boxed()
    }

    async fn changed_collations(&mut self, collator: Option<&str>) -> Result<Vec<String>> {
        self.compare_sorting(collator).await
    }

    async fn keep_collations(&mut self) -> Result<Option<String>> {
        self.store_sorting().await.map(Some)
    }

    async fn open(&mut self, _: bool) -> Result<()> {
        self.configure(|config| config.open = true).await
    }

    async fn close(&mut self) -> Result<()> {
        self.configure(|config| config.open = false).await?;
        self.terminate("backend_type = 'client backend' AND client_addr IS NOT NULL").await
    }

    async fn step_down(&mut self, process: &mut Process, gently: bool) {
        // Clients still write meanwhile, and the checkpoint of the shutdown has little left to do.
        if gently && let Err(error) = self.query_within(Duration::from_secs(45), "CHECKPOINT").await {
            tracing::warn!("no checkpoint before stepping down: {error}");
        }
        // A fast shutdown drops the waiting clients, and waits until the standbys have everything.
        process.stop(Signal::SIGINT, Duration::from_secs(if gently { 15 } else { 1 })).await;
    }

    async fn stop(&mut self, process: &mut Process) {
        process.stop(Signal::SIGINT, STOP_TIMEOUT).await;
    }

    fn check(&self, tuning: Tuning) -> BoxFuture<'static, Result<Option<Objection>>> {
        Self::new(self.paths.clone(), self.programs.clone(), self.version.clone(), None)
            .check_parameters(tuning)
            .boxed()
    }

    async fn tune(&mut self, tuning: &Tuning) -> Result<Tuned> {
        let tuning = &libraries::with_preloads(tuning, &self.programs);
        let paused = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END";
        let paused: Option<bool> = self.row(paused).await?.try_get(0)?;
        let floor = match paused {
            None => Floor::new(),
            Some(false) if *tuning == self.config.tuning && !self.is_held_back() => self.config.floor.clone(),
            Some(_) => self.floor(&self.paths.data())?,
        };
        // Replay pauses where the primary raised a setting above ours. Going on ends the server, which starts higher.
        if paused == Some(true) && !parameters::raised(&self.booted, &floor).is_empty() {
            self.query("SELECT pg_wal_replay_resume()").await?;
        }
        self.configure(|config| (config.tuning, config.floor) = (tuning.clone(), floor)).await?;
        if self.undo_overrides()?.any_removed {
            self.config.is_loaded = false;
            self.configure(|_| {}).await?;
        }
        // The server's flag stays set when a parameter is added and removed again.
        let wanted = self.config.parameters();
        let changed =
            wanted.keys().chain(self.booted.keys()).filter(|name| wanted.get(*name) != self.booted.get(*name));
        let changed = changed.map(|name| literal(name)).collect::<Vec<_>>().join(", ");
        let pending = format!("EXISTS (SELECT FROM pg_settings WHERE pending_restart AND lower(name) IN ({changed}))");
        if !changed.is_empty() && self.holds(&pending).await? {
            return Ok(Tuned::NeedsRestart);
        }
        Ok(if self.is_held_back() { Tuned::AwaitsPrimary } else { Tuned::InForce })
    }

    fn is_held_back(&self) -> bool {
        !parameters::raised(&parameters::wanted(&self.config.tuning), &self.config.floor).is_empty()
    }

    async fn accounts_digest(&mut self) -> Result<String> {
        Ok(self.row(accounts::watch::DIGEST).await?.try_get(0)?)
    }

    async fn tend(&mut self) -> Result<()> {
        self.query(&format!("SELECT pg_drop_replication_slot(slot_name) {MEMBERS_SLOTS} AND pg_is_in_recovery()"))
            .await?;
        if self.config.open {
            self.query(accounts::watch::CLOSE_NEW_DATABASES).await?;
        }
        self.query(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN database_operator.managed ON usename = name \
             JOIN pg_roles ON rolname = name WHERE kind = '{USER}' AND note = '{LOCKED}' AND NOT rolcanlogin"
        ))
        .await
        .map(drop)
    }

    /// Every member has the slot, since any may be the next to archive. It holds no more than a replica's may.
    async fn keep_log(&mut self, archiving: Archiving) -> Result<()> {
        const SLOT: &str = "FROM pg_replication_slots WHERE slot_name = 'dbop_archive'";
        let Archiving::On(position) = archiving else {
            return self.query(&format!("SELECT pg_drop_replication_slot(slot_name) {SLOT}")).await.map(drop);
        };
        self.query(&format!("SELECT pg_drop_replication_slot(slot_name) {SLOT} AND restart_lsn IS NULL")).await?;
        let create = "SELECT pg_create_physical_replication_slot('dbop_archive', true)::text";
        self.query(&format!("{create} WHERE NOT EXISTS (SELECT {SLOT})")).await?;
        // A successor archives the segment before its fork again.
        let lsn = format!("'{}'::pg_lsn", PgLsn::from(position.unwrap_or_default().0.saturating_sub(1)));
        let advance =
            format!("SELECT pg_replication_slot_advance(slot_name, {lsn})::text {SLOT} AND restart_lsn < {lsn}");
        self.query(&advance).await.map(drop)
    }

    async fn reload_certificate(&mut self) -> Result<()> {
        self.query("SELECT pg_reload_conf()").await.map(drop)
    }
}
