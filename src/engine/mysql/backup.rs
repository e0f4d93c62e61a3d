//! Copies a MySQL server, and recovers a copy.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::client::{self, BACKUP_USER, identifier};
use super::logs::BinlogReader;
use super::server::gtids;
use super::supervise::meaning;
use super::{MySql, config, strays};
use crate::api::Engine;
use crate::engine::process::Process;
use crate::engine::recovery::{LogReader, Probe, Recoverable, Replay, await_recovery, check_reached};
use crate::engine::{Error, Result, resolve};
use crate::protocol::{Epoch, GtidSet, Parameters, Position};
use crate::tls::Identity;
use crate::util::remove_path;

pub(super) const NO_LIMIT: Duration = Duration::from_hours(24 * 365);

impl Recoverable for MySql {
    async fn probe(&self, host: &str, primary: Option<&str>) -> Result<Probe> {
        let mut member = self.holdings(host).await?;
        let mut own_strays = GtidSet::default();
        // What the replica has and its primary, a moment later, lacks, it has logged by itself.
        if let Some(primary) = primary {
            let primary = self.holdings(primary).await?;
            if !primary.is_primary || primary.epoch != member.epoch {
                return Err(Error::Unexpected("the primary changed meanwhile".into()));
            }
            // It may also have applied a commit that the primary has yet to end.
            own_strays = member.executed.without(&primary.executed).without(&member.executed.logged_by(&primary.uuid));
            (member.executed, member.strays) = (member.executed.shared_with(&primary.executed), primary.strays);
        }
        let applied = strays::position(&member.executed, &member.strays);
        let is_of_our_series = Engine::Mysql.series(&member.version) == Engine::Mysql.series(&self.version);
        let strays = Some(member.strays.with(&own_strays));
        Ok(Probe {
            is_of_our_series,
            is_primary: member.is_primary,
            epoch: member.epoch,
            applied,
            received: applied,
            strays,
        })
    }

    async fn write_backup<W: Write + Send + 'static>(&self, host: &str, sink: W) -> Result<W> {
        let copy = self.paths.staging();
        remove_path(&copy)?;
        self.clone_as(BACKUP_USER, host, &copy).await?;
        let packing = tokio::task::spawn_blocking(move || {
            let mut archive = tar::Builder::new(io::BufWriter::with_capacity(1 << 18, sink));
            archive.sparse(false);
            archive.append_dir_all("", &copy)?;
            remove_path(&copy)?;
            archive.into_inner()?.into_inner().map_err(io::Error::from)
        });
        Ok(packing.await.map_err(io::Error::other)??)
    }

    async fn verify(&mut self, data: &Path, position: Position, parameters: &Parameters) -> Result<()> {
        let mut server = self.recover(data, parameters).await?;
        check_reached(Position(self.executed().await?.len()), position)?;
        let tables = "SELECT table_schema, table_name FROM information_schema.tables WHERE engine = 'InnoDB'";
        for (database, table) in self.query::<(String, String)>(tables).await? {
            let name = format!("{}.{}", identifier(&database), identifier(&table));
            // It reads every page of every index, and a wrong checksum ends the server.
            let rows =
                self.query_within::<(String, String, String, String)>(NO_LIMIT, &format!("CHECK TABLE {name}")).await;
            let is_sound =
                |rows: Vec<(_, _, String, String)>| rows.last().is_some_and(|row| row.2 == "status" && row.3 == "OK");
            if !rows.is_ok_and(is_sound) {
                return Err(Error::Unexpected(format!("the table {name} is damaged")));
            }
        }
        server.kill().await;
        Ok(())
    }

    async fn restore(&mut self, data: &Path, replay: Option<Replay<'_>>, parameters: &Parameters) -> Result<()> {
        let server = self.recover(data, parameters).await?;
        // A replica's backup knows its source.
        self.execute("RESET REPLICA ALL").await?;
        let replayed = match replay {
            Some(replay) => self.replay(data, replay).await?,
            None => Vec::new(),
        };
        self.restore_events(async || Ok(replayed)).await?;
        self.execute("UPDATE database_operator.marker SET epoch = 0, revision = 0").await?;
        self.shut_down(server).await
    }

    fn into_log_reader(self) -> impl LogReader {
        BinlogReader::new(self)
    }
}

struct Holdings {
    version: String,
    uuid: String,
    is_primary: bool,
    epoch: Epoch,
    executed: GtidSet,
    strays: GtidSet,
}

impl MySql {
    async fn holdings(&self, host: &str) -> Result<Holdings> {
        let identity = Identity::read(&self.paths.private_tls())?;
        let mut connection = client::remote(resolve(host).await?, BACKUP_USER, &identity).await?;
        let sql = "SELECT version(), @@server_uuid, @@global.super_read_only, epoch, @@global.gtid_executed \
                   FROM database_operator.marker";
        let (version, uuid, is_replica, epoch, executed): (String, String, bool, u32, String) =
            client::one(&mut connection, sql).await?;
        let strays = strays::published(&mut connection).await?;
        connection.disconnect().await?;
        Ok(Holdings {
            version,
            uuid,
            is_primary: !is_replica,
            epoch: Epoch(epoch),
            executed: gtids(&executed)?,
            strays,
        })
    }

    pub(super) async fn shut_down(&mut self, mut server: Process) -> Result<()> {
        if let Some(connection) = self.connection.take() {
            connection.disconnect().await?;
        }
        server.signal(Signal::SIGTERM);
        server.finish().await
    }

    /// Gives a server that only we can reach.
    pub(super) async fn recover(&mut self, data: &Path, parameters: &Parameters) -> Result<Process> {
        remove_path(&self.socket().with_added_extension("lock"))?;
        let options = config::recovery(&self.paths, data, &self.socket(), parameters);
        let mut server = Process::spawn(&mut self.mysqld("recovery.cnf", &options)?, meaning)?;
        self.connection = None;
        await_recovery(&mut server, async || self.execute("DO 1").await.is_ok()).await?;
        Ok(server)
    }
}
