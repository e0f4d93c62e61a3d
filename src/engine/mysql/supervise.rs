//! Starts, watches and stops a MySQL server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mysql_async::Row;
use nix::sys::signal::Signal;

use super::server::{BLOCKED, Shown};
use super::{MySql, admin_port, config, parameters, query_logs};
use crate::engine::process::{Meaning, Process};
use crate::engine::{Observation, Result, Supervise, Tuning, clock, poll, within};
use crate::protocol::{Beat, Epoch, MemberId, Stamp};
use crate::util::{Task, lock, remove_path};

impl Supervise for MySql {
    fn version(&self) -> &str {
        &self.version
    }

    fn start(&mut self, id: MemberId, _: bool, tuning: &Tuning) -> Result<Process> {
        (self.connection, self.marker_connection, self.as_replica) = (None, Arc::default(), Default::default());
        self.workers = Default::default();
        // After a restart of the container, the number in it may be that of some other process.
        remove_path(&self.socket().with_added_extension("lock"))?;
        (self.in_force, self.fixed) = (parameters::wanted(tuning, &self.version), BTreeSet::new());
        (self.shown, self.acks) = (Shown::new(), 0);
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
}

impl MySql {
    async fn become_read_only(&mut self, gently: bool) -> Result<()> {
        self.acks = 0;
        self.query_within::<Row>(BLOCKED, "SET GLOBAL offline_mode = ON").await?;
        // This blocks while a commit waits. Ending the wait in any other way would let it commit on no replica.
        let patience = if gently { BLOCKED * 5 } else { BLOCKED / 4 };
        self.query_within::<Row>(patience, "SET GLOBAL super_read_only = ON").await?;
        if gently {
            let sending = "SELECT count(*) FROM performance_schema.processlist \
                           WHERE command LIKE 'Binlog Dump%' AND state NOT LIKE '%has sent all binlog%'";
            // A replica that is still behind after this only loses the election.
            let _ = poll(BLOCKED, async || Ok(self.one::<u32>(sending).await? == 0)).await;
        }
        Ok(())
    }
}

pub(super) fn meaning(line: &str) -> Meaning {
    // These end any start that InnoDB fails, and would crowd out its cause.
    const SEQUELS: [&str; 3] = ["[MY-010334]", "[MY-010020]", "[MY-010119]"];
    let is_sequel = SEQUELS.iter().any(|code| line.contains(code));
    // Errors of replication quote users' statements.
    if line.contains("[ERROR]") && !line.contains("[Repl]") && !is_sequel { Meaning::Failure } else { Meaning::Nothing }
}
