//! A MySQL server on this image, and the agent's connection to it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mysql_async::prelude::{FromRow, FromValue};
use mysql_async::{Conn, Row};
use tokio::process::Command;

use super::client;
use super::replica_memory::ReplicaMemory;
use super::workers::Workers;
use crate::engine::{Error, Paths, Result, STATEMENT_TIMEOUT, process, replica_name, within};
use crate::protocol::{Epoch, GtidSet, MalformedGtidSet, MemberId, Parameters};
use crate::util::{Task, write_atomically};

/// How long a statement may block behind a commit that waits, or behind half a transaction, before the server is
/// killed instead.
pub(super) const BLOCKED: Duration = Duration::from_secs(2);

/// By default the C library keeps large blocks that a session has freed, and the server no longer counts those.
pub const ALLOCATOR: (&str, &str) = ("MALLOC_MMAP_THRESHOLD_", "1048576");

/// Values by name, as the server shows them.
pub type Shown = BTreeMap<String, String>;

pub struct MySql {
    pub(super) paths: Paths,
    pub(super) server: PathBuf,
    pub(super) version: String,
    pub(super) listen: Option<IpAddr>,
    pub(super) connection: Option<Conn>,
    /// It lasts, since clients can take every connection that the server has left.
    pub(super) marker_connection: Arc<Mutex<Option<Conn>>>,
    pub(super) as_replica: ReplicaMemory,
    pub(super) workers: Workers,
    /// The size of the current binary log when a delay was last looked into.
    pub(super) last_log_bytes: u64,
    /// The one in which it was last promoted.
    pub(super) epoch: Epoch,
    pub(super) in_force: Parameters,
    /// The parameters that the running server turned out not to take.
    pub(super) fixed: BTreeSet<String>,
    /// How the server showed the user's parameters after we last set any.
    pub(super) shown: Shown,
    /// How many replicas a commit waits for. None unless it is a primary.
    pub(super) acks: u8,
    /// The most bytes that the binary logs may take.
    pub(super) log_budget: u64,
    /// Each session's id, and when it was first seen with the lock.
    pub(super) global_lock_holders: BTreeMap<u64, Instant>,
    pub(super) relay: Option<Task>,
}

pub(super) fn socket(paths: &Paths) -> PathBuf {
    paths.run_dir.join("mysql.sock")
}

pub(super) fn column<T: FromValue>(row: &Row, name: &str) -> Result<T> {
    row.get_opt(name)
        .and_then(|value| value.ok())
        .ok_or_else(|| Error::Unexpected(format!("the server gave no {name}")))
}

pub(super) fn gtids(text: &str) -> Result<GtidSet> {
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
            as_replica: ReplicaMemory::default(),
            workers: Workers::default(),
            last_log_bytes: 0,
            epoch: Epoch::default(),
            in_force: Parameters::new(),
            fixed: BTreeSet::new(),
            shown: Shown::new(),
            acks: 0,
            log_budget: u64::MAX,
            global_lock_holders: BTreeMap::new(),
            relay: None,
        })
    }

    pub(super) fn socket(&self) -> PathBuf {
        socket(&self.paths)
    }

    /// The server, with these options and none of the image's own.
    pub(super) fn mysqld(&self, name: &str, options: &str) -> Result<Command> {
        let file = self.paths.run_dir.join(name);
        write_atomically(&file, options)?;
        let mut command = Command::new(&self.server);
        command.arg(format!("--defaults-file={}", file.display())).envs([ALLOCATOR]);
        Ok(command)
    }

    /// The names of the binary logs in the data directory, oldest first.
    pub(super) fn binary_logs(&self) -> std::io::Result<Vec<String>> {
        let index = std::fs::read_to_string(self.paths.data().join("binlog.index"))?;
        Ok(index.lines().map(|path| path.trim_start_matches("./").into()).collect())
    }

    /// If the call fails or is cancelled, the connection goes with it.
    pub(super) async fn with_connection<T>(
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

    pub(super) async fn query_within<T: FromRow + Send + 'static>(
        &mut self,
        limit: Duration,
        sql: &str,
    ) -> Result<Vec<T>> {
        self.with_connection(limit, async |connection| client::query(connection, sql).await).await
    }

    pub(super) async fn query<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>> {
        self.query_within(STATEMENT_TIMEOUT, sql).await
    }

    pub(super) async fn execute(&mut self, sql: &str) -> Result<()> {
        self.query::<Row>(sql).await.map(drop)
    }

    pub(super) async fn one<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<T> {
        self.with_connection(STATEMENT_TIMEOUT, async |connection| client::one(connection, sql).await).await
    }

    pub(super) async fn executed(&mut self) -> Result<GtidSet> {
        gtids(&self.one::<String>("SELECT @@global.gtid_executed").await?)
    }

    /// Ends the sessions that match. Gives whether there was none.
    pub(super) async fn kill(&mut self, condition: &str) -> Result<bool> {
        Ok(self
            .with_connection(STATEMENT_TIMEOUT, async |connection| client::kill(connection, condition).await)
            .await?
            == 0)
    }
}

/// It names the epoch, so that a replica which slept through an election can follow nobody until it is checked for
/// divergence, whoever has its old primary's address by then.
pub(super) fn replica_account(id: MemberId, epoch: Epoch) -> String {
    format!("{}_{:x}", replica_name(id), epoch.0)
}

/// A replica itself says whether it acknowledges, when it connects. It uses this account only when it says no, so
/// dropping the other takes its vote away.
pub(super) fn reader_account(id: MemberId, epoch: Epoch) -> String {
    format!("dbop_r_{id}_{:x}", epoch.0)
}
