//! What is done regularly for a server that answers: its configuration, its certificate, its logs and its archive.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::executor::Executor;
use crate::agent::children::{self, Archiver, Follower, Importer};
use crate::agent::drift::Drift;
use crate::agent::machine::{MemberMachine, Surroundings};
use crate::agent::streams::{Duty, Tending};
use crate::agent::tuner::Tuner;
use crate::agent::{Error, Shared};
use crate::engine::{Archiving, Server};
use crate::protocol::{Assignment, Settings, StandbyStep};
use crate::tls::Identity;
use crate::util::lock;

const EVERY: Duration = Duration::from_secs(2);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Maintenance {
    pub tuner: Tuner,
    drift: Drift,
    archiver: Option<Archiver>,
    importer: Option<Importer>,
    follower: Option<Follower>,
    streams: Option<Tending>,
    last_run: Duration,
}

impl Maintenance {
    pub fn new(stored: Option<&Settings>, certificates: String) -> Self {
        let tuner = Tuner::new(stored.map(|settings| &settings.parameters), certificates);
        Self {
            tuner,
            drift: Drift::default(),
            archiver: None,
            importer: None,
            follower: None,
            streams: None,
            last_run: Duration::ZERO,
        }
    }

    pub fn is_due(&self, now: Duration, has_new_settings: bool) -> bool {
        now >= self.last_run + if has_new_settings { EVERY / 20 } else { EVERY }
    }

    /// A configuration that isn't taken up holds up none of the rest.
    pub async fn run<S: Server>(
        &mut self,
        executor: &mut Executor<S>,
        machine: &MemberMachine,
        around: &Surroundings,
    ) -> Result<(), Error> {
        self.last_run = around.now;
        if machine.should_end_readers(around) {
            executor.server.end_readers_in_the_way().await?;
        }
        let tuning = executor.tuning(machine.settings());
        self.tuner.configuration.creation_parameters = executor.server.creation_parameters();
        let tuned = executor.server.tune(&tuning).await.map(|outcome| self.tuner.tuned(tuning, outcome));
        let configured = self.reload_certificate(executor).await.and(tuned.map_err(Error::from));
        self.tuner.configuration.problem = configured.as_ref().err().map(Error::to_string);
        let archiving = self.keep_archiver(executor, machine, around);
        executor.server.converge_replication(machine.enforced(), archiving).await?;
        executor.server.police_sessions().await?;
        self.look_for_drift(&mut executor.server, machine.serves_writes(), around.now).await?;
        configured
    }

    async fn look_for_drift(
        &mut self,
        server: &mut impl Server,
        serves_writes: bool,
        now: Duration,
    ) -> Result<(), Error> {
        if !serves_writes {
            self.tuner.configuration.accounts = None;
        } else if self.drift.is_due(now)
            && let Some(digest) = self.drift.saw(server.accounts_digest().await?, now)
        {
            self.tuner.configuration.accounts = Some(digest);
        }
        Ok(())
    }

    async fn reload_certificate<S: Server>(&mut self, executor: &mut Executor<S>) -> Result<(), Error> {
        let identity = Identity::read(&executor.options.paths.tls_dir)?;
        if identity != executor.identity {
            identity.write(&executor.options.paths.private_tls())?;
            executor.server.reload_certificate().await?;
            self.tuner.configuration.certificates = identity.digest();
            executor.identity = identity;
            tracing::info!("loaded a new certificate");
        }
        Ok(())
    }

    /// Starts, feeds or stops the archiver. Gives how much of its log this member must keep for the archive.
    fn keep_archiver<S>(
        &mut self,
        executor: &Executor<S>,
        machine: &MemberMachine,
        around: &Surroundings,
    ) -> Archiving {
        let (Some(record), Executor { options, shared, .. }) = (machine.record(), executor) else {
            return Archiving::Off;
        };
        let destination = children::destination(options, record).filter(|_| !record.follows_source());
        let is_ours = children::is_confirmed(&options.paths, record.archive_id());
        let wanted = destination.clone().filter(|_| is_ours && machine.should_archive(self.is_archiving()));
        self.archiver.take_if(|archiver| Some(&archiver.destination) != wanted.as_ref());
        if let Some(wanted) = wanted {
            let start = || Archiver::start(Arc::clone(shared), options.clone(), wanted, record.clone());
            let sent = &self.archiver.get_or_insert_with(start).record;
            sent.send_if_modified(|sent| std::mem::replace(sent, record.clone()) != *sent);
        }
        let archive = machine
            .source(around)
            .map_or(shared.state.borrow().archive.clone(), |(_, primary)| primary.archive.clone());
        destination.map_or(Archiving::Off, |_| Archiving::On(archive.and_then(|archive| archive.position)))
    }

    /// Starts, feeds or stops the importer and the care of the streams. It waits for nothing, so each turn calls it.
    pub fn keep_tasks<S>(
        &mut self,
        Executor { options, shared, .. }: &Executor<S>,
        machine: &MemberMachine,
        around: &Surroundings,
    ) {
        match machine.settings().and_then(|settings| settings.import.as_ref()).filter(|_| machine.serves_writes()) {
            Some(orders) => self
                .importer
                .get_or_insert_with(|| Importer::start(Arc::clone(shared), options.clone(), orders.clone()))
                .order(orders),
            None => self.importer = None,
        }
        let role = machine.role_for_streams(around);
        let duty = machine.volume.assignment.as_ref().zip(role).map(|(Assignment { record, settings }, primary)| {
            Duty { streams: settings.streams.clone(), history: record.history.0.clone(), epoch: record.epoch, primary }
        });
        if self.streams.as_ref().map(|tending| &tending.duty) != duty.as_ref() {
            self.streams = duty.map(|duty| Tending::start(Arc::clone(shared), options.clone(), duty));
        }
    }

    /// Starts, feeds or stops the program that follows a standby's source.
    pub async fn keep_follower<S>(&mut self, Executor { options, shared, .. }: &Executor<S>, machine: &MemberMachine) {
        match (machine.standby_orders().filter(|_| machine.should_follow_source()), &self.follower) {
            (Some(orders), Some(follower)) => follower.order(orders),
            (Some(orders), None) => self.follower = Some(Follower::start(Arc::clone(shared), options.clone(), orders)),
            (None, _) => self.stop_following(shared).await,
        }
    }

    /// What it said is forgotten, since it may have been about data that is about to be replaced.
    pub async fn stop_following(&mut self, shared: &Shared) {
        if let Some(follower) = self.follower.take() {
            follower.stop().await;
            lock(&shared.inbox).hear_of_source(StandbyStep::default());
        }
    }

    pub fn is_following(&self) -> bool {
        self.follower.is_some()
    }

    /// A server that shuts down waits for its consumers, and one that steps down must send them nothing more.
    pub fn stop_tasks(&mut self) {
        (self.importer, self.streams) = (None, None);
    }

    pub fn is_importing(&self) -> bool {
        self.importer.is_some()
    }

    pub fn is_archiving(&self) -> bool {
        self.archiver.is_some()
    }

    pub fn stop_archiving(&mut self) {
        self.archiver = None;
    }

    pub fn server_gone(&mut self) {
        self.stop_archiving();
        self.tuner.server_gone();
    }

    pub async fn archive_the_rest(&mut self, server: &mut impl Server) {
        let Some(archiver) = self.archiver.take() else { return };
        if !matches!(timeout(CLOSE_TIMEOUT, server.close()).await, Ok(Ok(()))) {
            tracing::warn!("clients may commit after the last of the log is archived");
        }
        archiver.finish().await;
    }
}
