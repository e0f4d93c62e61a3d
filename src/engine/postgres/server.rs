//! A PostgreSQL server on this image, and the agent's connection to it.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::process::Command;
use tokio::time::Instant;
use tokio_postgres::types::PgLsn;
use tokio_postgres::{Client, Row};

use super::client::{self, literal};
use super::config::Config;
use super::sorting::Sorting;
use crate::engine::{Error, Paths, Result, STATEMENT_TIMEOUT, poll, process, within};
use crate::protocol::Parameters;
use crate::util::Task;

/// A checkpoint writes all that is dirty, which can be most of the machine's memory.
pub(super) const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(600);
pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Postgres {
    pub(super) paths: Paths,
    /// The directory of the server. On Debian the tools of the same names on the PATH are only wrappers.
    pub(super) programs: PathBuf,
    pub(super) version: String,
    pub(super) config: Config,
    /// What the running server started with.
    pub(super) booted: Parameters,
    pub(super) client: Option<Client>,
    pub(super) wait: Wait,
    /// Where replay was first seen to rest short of what was received, and when.
    pub(super) resting: Option<(u64, Instant)>,
    /// How much the standbys had taken when a delay was last looked into.
    pub(super) last_taken: Option<PgLsn>,
    pub(super) sorting: Option<Sorting>,
    pub(super) commit_guard: Option<Task>,
    pub(super) memory_guard: Option<Task>,
}

/// Whether commits wait for standbys. The checkpointer tells the other processes so, and `SHOW` doesn't prove it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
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

    pub(super) fn new(paths: Paths, programs: PathBuf, version: String, listen: Option<IpAddr>) -> Self {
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

    /// For work that runs beside the agent's other calls.
    pub(super) fn another_connection(&self) -> Self {
        Self::new(self.paths.clone(), self.programs.clone(), self.version.clone(), None)
    }

    /// Those that can hold users' tables. One that was left half dropped has a limit of -2.
    pub(super) async fn databases(&mut self) -> Result<Vec<String>> {
        let sql = "SELECT datname::text FROM pg_database \
                   WHERE datallowconn AND datconnlimit <> -2 AND datname NOT IN ('postgres', 'template1')";
        self.query(sql).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    pub(super) fn program(&self, name: &str) -> Command {
        Command::new(self.programs.join(name))
    }

    pub(super) async fn query_within(&mut self, limit: Duration, sql: &str) -> Result<Vec<Row>> {
        // If this is cancelled, the connection goes with it.
        let client = match self.client.take().filter(|client| !client.is_closed()) {
            Some(client) => client,
            None => within(limit, client::local(&self.paths)).await?,
        };
        let rows = within(limit, client.query_typed(sql, &[])).await?;
        self.client = Some(client);
        Ok(rows)
    }

    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.query_within(STATEMENT_TIMEOUT, sql).await
    }

    pub(super) async fn row(&mut self, sql: &str) -> Result<Row> {
        self.query(sql).await?.pop().ok_or_else(|| Error::Unexpected("a query that gives one row gave none".into()))
    }

    pub(super) async fn holds(&mut self, condition: &str) -> Result<bool> {
        Ok(self.row(&format!("SELECT {condition}")).await?.try_get(0)?)
    }

    /// Changes the configuration, and returns once every process has been told to read it.
    pub(super) async fn configure(&mut self, edit: impl FnOnce(&mut Config)) -> Result<()> {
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

    pub(super) async fn end_sessions(&mut self, condition: &str) -> Result<()> {
        self.query(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {condition}")).await.map(drop)
    }

    /// Ends the processes that match, and waits until they are gone.
    pub(super) async fn terminate(&mut self, condition: &str) -> Result<()> {
        let none = format!("count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity WHERE {condition}");
        poll(STATEMENT_TIMEOUT, async || self.holds(&none).await).await
    }
}
