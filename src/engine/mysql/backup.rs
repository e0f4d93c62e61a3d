//! Copies a MySQL server, and recovers a copy. The images have no mysqlbinlog, so logs are applied as relay logs.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use nix::sys::signal::Signal;

use super::binlog::{Binlog, MAGIC};
use super::client::{self, BACKUP_USER, identifier};
use super::logs::{BinlogReader, piece_name};
use super::{MySql, config, gtid, meaning};
use crate::engine::process::Process;
use crate::engine::recovery::{LogReader, Probe, Recoverable, Replay, await_recovery, check_reached};
use crate::engine::{Error, Result, resolve};
use crate::protocol::{Epoch, Parameters, Position};
use crate::tls::Identity;
use crate::util::remove_path;

/// So much log is on the volume at a time.
const BATCH_BYTES: u64 = 64 << 20;
const RELAY_LOG: &str = "./relay.000001";
const NO_LIMIT: Duration = Duration::from_hours(24 * 365);

impl Recoverable for MySql {
    async fn probe(&self, host: &str) -> Result<Probe> {
        let identity = Identity::read(&self.paths.private_tls())?;
        let mut connection = client::remote(resolve(host).await?, BACKUP_USER, &identity).await?;
        let sql = "SELECT @@global.super_read_only, epoch, @@global.gtid_executed FROM database_operator.marker";
        let row: Option<(bool, u32, String)> = client::query(&mut connection, sql).await?.pop();
        connection.disconnect().await?;
        let (is_replica, epoch, executed) = row.ok_or_else(|| Error::Unexpected("there is no marker".into()))?;
        let applied = gtid::position(&executed)?;
        Ok(Probe { is_primary: !is_replica, epoch: Epoch(epoch), applied, received: applied })
    }

    async fn write_backup<W: Write + Send + 'static>(&self, host: &str, sink: W) -> Result<W> {
        let copy = self.paths.staging();
        remove_path(&copy)?;
        self.clone_as(BACKUP_USER, host, &copy).await?;
        let packing = tokio::task::spawn_blocking(move || {
            let mut archive = tar::Builder::new(sink);
            archive.sparse(false);
            archive.append_dir_all("", &copy)?;
            remove_path(&copy)?;
            archive.into_inner()
        });
        Ok(packing.await.map_err(io::Error::other)??)
    }

    async fn verify(&mut self, data: &Path, position: Position, parameters: &Parameters) -> Result<()> {
        let mut server = self.recover(data, parameters).await?;
        check_reached(self.executed().await?, position)?;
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
        let mut server = self.recover(data, parameters).await?;
        // A replica's backup knows its source.
        self.execute("RESET REPLICA ALL").await?;
        if let Some(replay) = replay {
            self.replay(data, replay).await?;
        }
        self.execute("UPDATE database_operator.marker SET epoch = 0, revision = 0").await?;
        if let Some(connection) = self.connection.take() {
            connection.disconnect().await?;
        }
        server.signal(Signal::SIGTERM);
        server.finish().await
    }

    fn into_log_reader(self) -> impl LogReader {
        BinlogReader::new(self)
    }
}

/// A relay log that is being put together, from pieces of one binary log. The next log counts its transactions and
/// XIDs anew. The applier refuses the first, and cuts a file off in silence at the second.
struct Batch {
    directory: PathBuf,
    /// That of the binary log, once there is a transaction.
    description: Option<Vec<u8>>,
    bytes: u64,
    /// Where the server will be after it.
    end: Position,
}

impl Batch {
    fn begin(data: &Path, at: Position) -> Self {
        Self { directory: data.into(), description: None, bytes: 0, end: at }
    }

    fn has_room_for(&self, piece: &Binlog<File>) -> bool {
        self.bytes < BATCH_BYTES && self.description.as_ref().is_none_or(|own| *own == piece.description)
    }

    /// Adds what comes next in a piece that begins at `from`. Gives whether it met a commit of `before` or later.
    fn add(&mut self, mut piece: Binlog<File>, from: Position, before: Option<DateTime<Utc>>) -> io::Result<bool> {
        let (mut position, mut bytes, mut has_met) = (from, None::<std::ops::Range<u64>>, false);
        while let Some(transaction) = piece.next_transaction()? {
            if position == self.end {
                has_met = before.is_some_and(|before| transaction.time >= before);
                if has_met {
                    break;
                }
                bytes.get_or_insert(transaction.bytes.clone()).end = transaction.bytes.end;
                self.end.0 += 1;
            }
            position.0 += 1;
        }
        if let Some(bytes) = bytes {
            let path = self.directory.join(RELAY_LOG);
            if self.description.is_none() {
                fs::write(&path, [MAGIC, &piece.description].concat())?;
                self.description = Some(piece.description.clone());
            }
            self.bytes += io::copy(&mut piece.into_range(&bytes)?, &mut File::options().append(true).open(path)?)?;
        }
        Ok(has_met)
    }
}

impl MySql {
    /// Gives a server that only we can reach.
    async fn recover(&mut self, data: &Path, parameters: &Parameters) -> Result<Process> {
        remove_path(&self.socket().with_added_extension("lock"))?;
        let options = config::recovery(&self.paths, data, &self.socket(), parameters);
        let mut server = Process::spawn(&mut self.mysqld("recovery.cnf", &options)?, meaning)?;
        self.connection = None;
        await_recovery(&mut server, async || self.execute("DO 1").await.is_ok()).await?;
        Ok(server)
    }

    async fn replay(&mut self, data: &Path, replay: Replay<'_>) -> Result<()> {
        let mut batch = Batch::begin(data, self.executed().await?);
        for (index, span) in replay.spans.iter().enumerate() {
            if span.end <= batch.end {
                continue;
            }
            let piece = Binlog::open(File::open((replay.fetch)(index).await?.join(piece_name(span.start)))?)?;
            if !batch.has_room_for(&piece) {
                self.apply(&batch).await?;
                batch = Batch::begin(data, batch.end);
            }
            if batch.add(piece, span.start, replay.before)? {
                break;
            }
            check_reached(batch.end, span.end)?;
        }
        self.apply(&batch).await
    }

    /// The applier skips in silence what it takes for its own, and then waits for ever. So the count is the proof.
    async fn apply(&mut self, batch: &Batch) -> Result<()> {
        if batch.description.is_none() {
            return Ok(());
        }
        let end = batch.end;
        fs::write(batch.directory.join("relay.index"), format!("{RELAY_LOG}\n"))?;
        // No receiver is started, so the host is never dialled.
        let source = format!("SOURCE_HOST = 'archive.invalid', RELAY_LOG_FILE = '{RELAY_LOG}', RELAY_LOG_POS = 4");
        self.execute(&format!("CHANGE REPLICATION SOURCE TO {source}")).await?;
        self.execute("START REPLICA SQL_THREAD").await?;
        let working = "SELECT count(*) FROM performance_schema.processlist WHERE user = 'system user' \
                       AND state NOT LIKE '%has read all relay log%' AND state NOT LIKE '%event from Coordinator%'";
        let mut last_at_work = Instant::now();
        while self.executed().await? < end {
            if let Some(code) = self.replica().await?.map(|replica| replica.applier_error).filter(|code| *code != 0) {
                return Err(Error::Unexpected(format!("a log doesn't apply (error {code}); see the pod's log")));
            } else if self.one::<u32>(working).await? > 0 {
                last_at_work = Instant::now();
            } else if last_at_work.elapsed() > Duration::from_secs(15) {
                check_reached(self.executed().await?, end)?;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.query_within::<mysql_async::Row>(NO_LIMIT, "STOP REPLICA").await?;
        self.execute("RESET REPLICA ALL").await
    }
}
