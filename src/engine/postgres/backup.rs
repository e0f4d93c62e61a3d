//! Copies a PostgreSQL server, and recovers a copy.

use std::fs;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Stdio;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal;
use tokio::sync::oneshot;
use tokio_postgres::types::PgLsn;

use super::client::{self, BACKUP_USER};
use super::log_lines::meaning;
use super::logs::{Segment, WalReader};
use super::wal_supplier::{RESTORE_COMMAND, Supplier};
use super::{Postgres, config, overrides, timelines};
use crate::api::Engine;
use crate::engine::process::{self, Meaning, Process};
use crate::engine::recovery::{LogReader, Probe, Recoverable, Replay, await_recovery, check_reached};
use crate::engine::{Error, Result};
use crate::protocol::{Epoch, Parameters, Position};
use crate::util::{random_id, remove_path};

/// The parameters that a recovery needs, beside those of libraries. A library may have written log that only it can
/// replay, commit times are erased by a server that doesn't track them, and the rest make room for what the data holds.
const FOR_RECOVERY: [&str; 5] = [
    "shared_preload_libraries",
    "dynamic_library_path",
    "track_commit_timestamp",
    "max_locks_per_transaction",
    "max_active_replication_origins",
];

pub(super) fn is_for_recovery(parameter: &str) -> bool {
    parameter.contains('.') || FOR_RECOVERY.contains(&parameter)
}

impl Recoverable for Postgres {
    async fn probe(&self, host: &str, _: Option<&str>) -> Result<Probe> {
        let sql = "SELECT current_setting('server_version_num')::int / 10000, NOT pg_is_in_recovery(), epoch, pg_last_wal_receive_lsn(), \
                   CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END \
                   FROM database_operator.marker";
        let answer = self.ask_as_backup(host, sql).await?;
        let position = |text: &str| text.parse::<PgLsn>().ok().map(|lsn| Position(lsn.into()));
        let read = || {
            let [series, is_primary, epoch, received, applied] = answer.columns.as_slice() else { return None };
            let (epoch, applied) = (Epoch(epoch.parse().ok()?), position(applied)?);
            let received = applied.max(position(received).unwrap_or_default());
            let is_of_our_series = *series == Engine::Postgresql.series(&self.version);
            Some(Probe { is_of_our_series, is_primary: is_primary == "t", epoch, applied, received, strays: None })
        };
        read().ok_or_else(|| Error::Unexpected("the server gave a row of another shape".into()))
    }

    async fn write_backup<W: Write + Send + 'static>(&self, host: &str, mut sink: W) -> Result<W> {
        // One archive can take its WAL only at the end. This slot keeps that WAL until then, and ends with us.
        let slot = client::literal(&format!("dbop_backup_{}", random_id()));
        let create = format!("SELECT pg_create_physical_replication_slot({slot}, true, true)");
        let _keeper = self.ask_as_backup(host, &create).await?;

        let mut command = self.pg_basebackup(host, BACKUP_USER);
        command.args(["--format=tar", "--wal-method=fetch", "--pgdata=-"]).stdout(Stdio::piped());
        let mut backup = Process::spawn(&mut command, |_| Meaning::Failure)?;
        let output = backup.take_output()?;
        // Only quicker, so it may fail.
        let _ = fcntl(output.as_fd(), FcntlArg::F_SETPIPE_SZ(1 << 20));
        let mut archive = io::BufReader::with_capacity(1 << 18, output);
        let copying = tokio::task::spawn_blocking(move || io::copy(&mut archive, &mut sink).map(|_| sink));
        let sink = copying.await.map_err(io::Error::other)??;
        match backup.finish().await {
            Err(error) if error.to_string().contains("has already been removed") => {
                let cure = "raise storageSize, or back up at a quieter time";
                Err(Error::Unexpected(format!("the WAL outgrew a quarter of the volume meanwhile; {cure}")))
            }
            outcome => outcome.map(|()| sink),
        }
    }

    async fn verify(&mut self, data: &Path, position: Position, parameters: &Parameters) -> Result<()> {
        let server = self.recover(data, None, parameters).await?;
        check_reached(self.end_of_log().await?, position)?;
        for row in self.query("SELECT datname::text FROM pg_database WHERE datallowconn AND datconnlimit <> -2").await?
        {
            let database = client::local_to(&self.paths, row.try_get(0)?).await?;
            database.batch_execute("SELECT count(*) FROM pg_class").await?;
        }
        self.shut_down(server).await?;
        process::run(self.program("pg_checksums").args(["--check", "--pgdata"]).arg(data)).await
    }

    async fn restore(&mut self, data: &Path, replay: Option<Replay<'_>>, parameters: &Parameters) -> Result<()> {
        let last = replay.as_ref().filter(|replay| replay.before.is_none()).and_then(|all| all.spans.last().cloned());
        let is_timed = replay.as_ref().is_some_and(|replay| replay.before.is_some());
        let server = self.recover(data, replay, parameters).await?;
        // Recovery stops only at a commit, and DROP DATABASE does its work before its own.
        let half_dropped = "SELECT datname::text FROM pg_database WHERE datconnlimit = -2 \
                            OR (pg_stat_file('base/' || oid || '/PG_VERSION', true)).size IS NULL";
        if let Some(row) = self.query(half_dropped).await?.first().filter(|_| is_timed) {
            let cure = "set restore.time to two seconds before that began, or to after it";
            return Err(Error::Unexpected(format!(
                "the database {} was being dropped; {cure}",
                row.try_get::<_, &str>(0)?
            )));
        }
        // To the server, a record that it can't read is the end of the log.
        check_reached(self.end_of_log().await?, last.map_or(Position(0), |span| span.start))?;
        self.query("UPDATE database_operator.marker SET epoch = 0, revision = 0").await?;
        let file: String = self.row("SELECT pg_walfile_name(pg_current_wal_lsn())").await?.try_get(0)?;
        let segment = Segment::parse(&file).ok_or_else(|| Error::Unexpected(format!("{file} is no WAL file")))?;
        self.shut_down(server).await?;
        for leftover in ["backup_manifest", "backup_label.old"] {
            remove_path(&data.join(leftover))?;
        }
        Ok(timelines::count_from(data, segment.timeline)?)
    }

    fn into_log_reader(self) -> impl LogReader {
        WalReader::new(self)
    }
}

impl Postgres {
    async fn end_of_log(&mut self) -> Result<Position> {
        Ok(Position(self.row("SELECT pg_current_wal_lsn()").await?.try_get::<_, PgLsn>(0)?.into()))
    }

    pub(super) async fn shut_down(&mut self, mut server: Process) -> Result<()> {
        self.client = None;
        server.signal(Signal::SIGINT);
        server.finish().await
    }

    /// Gives a server that has ended its recovery, and that only we can reach.
    pub(super) async fn recover(
        &mut self,
        data: &Path,
        replay: Option<Replay<'_>>,
        parameters: &Parameters,
    ) -> Result<Process> {
        // A replica's backup has the signal.
        remove_path(&data.join("standby.signal"))?;
        remove_path(&self.paths.run_dir.join(".s.PGSQL.5432.lock"))?;
        timelines::drop_unused(data)?;
        overrides::undo(data, |name| parameters.contains_key(name))?;
        // There must be room for the source's prepared transactions, also if it allowed more after the backup.
        let prepared =
            self.control(data)?.floor().remove("max_prepared_transactions").max(replay.as_ref().map(|_| 1000));
        let kept = parameters.iter().filter(|(name, _)| is_for_recovery(name));
        let mut settings: Vec<_> = kept.map(|(name, value)| (name.as_str(), value.clone())).collect();
        settings.push(("max_prepared_transactions", prepared.unwrap_or_default().to_string()));
        // A library's worker would run its scheduled jobs, and a subscription's would take the source's changes.
        settings.extend([("max_worker_processes", "0".into()), ("max_logical_replication_workers", "0".into())]);
        let mut supplier = None;
        if let Some(replay) = replay {
            if let Some(time) = replay.before {
                settings.push(("recovery_target_time", time.format("%F %T%.6f+00").to_string()));
                settings.push(("recovery_target_inclusive", "off".into()));
                settings.push(("recovery_target_action", "promote".into()));
            }
            let opened = Supplier::open(replay, data, &self.paths.run_dir).await?;
            // The server would look for the latest only up to the first number that no primary used.
            settings.push(("recovery_target_timeline", opened.timeline.map_or("current".into(), |n| n.to_string())));
            settings.push(("restore_command", RESTORE_COMMAND.into()));
            fs::write(data.join("recovery.signal"), "")?;
            supplier = Some(opened);
        }
        let file = config::write_private(&self.paths, "recovery.conf", &settings)?;
        let mut command = self.program("postgres");
        command.arg("-D").arg(data).arg(format!("--config-file={}", file.display())).env("PIPES", &self.paths.run_dir);
        let mut server = Process::spawn(&mut command, meaning)?;
        self.client = None;
        let (recovered, when_recovered) = oneshot::channel();
        let recovering = async {
            await_recovery(&mut server, async || self.holds("NOT pg_is_in_recovery()").await.unwrap_or(false)).await?;
            Ok(recovered.send(()))
        };
        let supplying = async {
            match &mut supplier {
                Some(supplier) => supplier.serve(when_recovered).await,
                None => Ok(()),
            }
        };
        // A piece that can't be fetched ends it all here, so the server never takes that for the end of the log.
        let outcome = tokio::try_join!(recovering, supplying);
        if outcome.is_err() {
            // Its `RESTORE_COMMAND` would wait for our answer for ever.
            server.kill().await;
            process::kill_strays(data);
        }
        outcome.map(|_| server)
    }
}
