//! Starts, watches and stops a PostgreSQL server.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::config::{Config, Upstream};
use super::log_lines::meaning;
use super::parameters::Floor;
use super::server::{STOP_TIMEOUT, Wait};
use super::sorting::NOTE_KEY;
use super::{Postgres, libraries, memory, streams, timelines};
use crate::engine::process::Process;
use crate::engine::{Error, Observation, Result, Supervise, Tuning, clock};
use crate::protocol::{Beat, Epoch, MemberId, Stamp};
use crate::util::{Task, remove_path};

impl Supervise for Postgres {
    fn version(&self) -> &str {
        &self.version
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
        let sql = format!(
            "SELECT epoch, revision, EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'), at, coalesce((\
             SELECT (note::json ->> 'rebuilds')::bigint FROM database_operator.managed WHERE (kind, name) = ({NOTE_KEY})), 0) \
             FROM database_operator.marker"
        );
        let row = self.row(&sql).await?;
        let in_main_loop = "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'CheckpointerMain')";
        if self.wait == Wait::SetAtBoot && self.holds(in_main_loop).await? {
            self.wait = Wait::InForce;
        }
        let number = |column| Ok::<_, Error>(u32::try_from(row.try_get::<_, i64>(column)?).unwrap_or_default());
        let marker = Some(Stamp { epoch: Epoch(number(0)?), revision: number(1)? });
        let beat =
            Beat(chrono::DateTime::<chrono::Utc>::from(row.try_get::<_, std::time::SystemTime>(3)?).timestamp_micros());
        let (streaming, index_rebuilds) = (row.try_get(2)?, number(4)?);
        Ok(Observation { marker, beat, clock: clock(), streaming, index_rebuilds, ..Observation::default() })
    }

    /// The checkpoint of the shutdown then has little left to do.
    async fn prepare_to_step_down(&mut self) {
        if let Err(error) = self.query_within(Duration::from_secs(45), "CHECKPOINT").await {
            tracing::warn!("no checkpoint before stepping down: {error}");
        }
    }

    async fn step_down(&mut self, process: &mut Process, gently: bool) {
        // A fast shutdown drops the waiting clients, and waits until the standbys have everything.
        process.stop(Signal::SIGINT, Duration::from_secs(if gently { 15 } else { 1 })).await;
    }

    async fn stop(&mut self, process: &mut Process) {
        process.stop(Signal::SIGINT, STOP_TIMEOUT).await;
    }
}

impl Postgres {
    pub(super) fn spawn(&mut self, standby: bool, upstream: Option<Upstream>, tuning: &Tuning) -> Result<Process> {
        let data = self.paths.data();
        // After a restart of the container, the number in it may be that of some other process.
        remove_path(&data.join("postmaster.pid"))?;
        remove_path(&self.paths.run_dir.join(".s.PGSQL.5432.lock"))?;
        timelines::drop_unused(&data)?;
        if !tuning.has_streams {
            streams::remove_all(&data)?;
        }
        if standby {
            crate::util::write_atomically(&data.join("standby.signal"), "")?;
        }
        let control = self.control(&data)?;
        // Also for a primary, which may be told to step down before its recovery ends.
        control.clear_stale_recovery_point()?;
        let is_standby = data.join("standby.signal").try_exists()?;
        let floor = if is_standby && !control.is_damaged() { control.floor() } else { Floor::new() };
        let tuning = libraries::with_preloads(tuning, &self.programs);
        self.memory_guard = tuning.memory_bytes.map(|bytes| Task::spawn(memory::guard(data.clone(), bytes)));
        self.commit_guard = None;
        let has_logical_slot = !tuning.has_streams && streams::has_logical_slot(&data)?;
        self.config = Config { upstream, floor, tuning, has_logical_slot, ..Config::new(self.config.listen) };
        let overridden = self.undo_overrides()?.kept;
        self.booted = self.config.parameters().into_iter().filter(|(name, _)| !overridden.contains(name)).collect();
        (self.client, self.wait, self.resting) = (None, Wait::SetAtBoot, None);
        let file = self.config.write(&self.paths)?;
        Process::spawn(
            self.program("postgres").arg("-D").arg(data).arg(format!("--config-file={}", file.display())),
            meaning,
        )
    }
}
