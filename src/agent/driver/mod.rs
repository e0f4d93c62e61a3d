//! Carries out the mind's actions on the server and the volume, and tells it what happened. It makes no choices.

mod build;
mod chores;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use tokio::time::{sleep, timeout};

use super::drift::Drift;
use super::errands::Archiver;
use super::mind::{Action, Mind};
use super::tuner::Tuner;
use super::volume::Volume;
use super::{Error, Options, Shared, lookout};
use crate::engine::process::{Process, kill_strays};
use crate::engine::{self, Observation, Server, Tuning};
use crate::protocol::{self, Disk, Epoch, MemberId, MemberState, Role};
use crate::tls::Identity;
use crate::util::{Task, backoff, lock, truncate};

const OBSERVE_TIMEOUT: Duration = Duration::from_secs(1);
const TEND_EVERY: Duration = Duration::from_secs(2);
/// After a crash or during a handover, a successor is probably being promoted, and needs the processor more.
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// How long a primary that restarts for its parameters is waited for, before it counts as one that has stopped.
const RESTART_PATIENCE: Duration = Duration::from_secs(10);
/// One failure may be chance. This many in a row are reported.
const FAILURES_REPORTED: u32 = 3;

pub struct Driver<S> {
    server: S,
    volume: Volume,
    mind: Mind,
    shared: Arc<Shared>,
    options: Options,
    process: Option<Process>,
    marking: Option<Task<engine::Result<()>>>,
    lookout: Option<((Epoch, MemberId), Task)>,
    archiver: Option<Archiver>,
    /// The certificate that the server has loaded.
    identity: Identity,
    tuner: Tuner,
    drift: Drift,
    /// The volume has been full since the server started.
    ran_out_of_space: bool,
    failures: u32,
    problem: Option<String>,
    /// No action before this time, unless a new assignment comes.
    pause_until: Duration,
    last_change: Duration,
    last_tended: Duration,
}

impl<S: Server> Driver<S> {
    pub fn new(server: S, volume: Volume, mind: Mind, shared: Arc<Shared>, options: Options) -> Result<Self, Error> {
        let identity = Identity::read(&options.paths.tls_dir)?;
        identity.write(&options.paths.private_tls())?;
        let stored = mind.assignment.as_ref().map(|assignment| &assignment.settings.parameters);
        Ok(Self {
            tuner: Tuner::new(stored, identity.digest()),
            drift: Drift::default(),
            ran_out_of_space: false,
            server,
            volume,
            mind,
            shared,
            options,
            process: None,
            marking: None,
            lookout: None,
            archiver: None,
            identity,
            failures: 0,
            problem: None,
            pause_until: Duration::ZERO,
            last_change: Duration::ZERO,
            last_tended: Duration::ZERO,
        })
    }

    pub async fn run(mut self) {
        loop {
            self.take_news().await;
            let around = self.shared.surroundings(&self.mind);
            self.mind.hear(&around);
            self.store_findings();
            self.publish();
            if self.mind.may_exit(&around) {
                self.archive_the_rest().await;
                return self.stop_server().await;
            }
            match self.mind.next(&around).filter(|_| around.now >= self.pause_until) {
                Some(action) => self.act(action).await,
                None => self.rest().await,
            }
        }
    }

    fn tuning(&self) -> Tuning {
        let settings = self.mind.assignment.as_ref().map(|assignment| assignment.settings.clone()).unwrap_or_default();
        Tuning {
            storage_bytes: settings.storage_bytes,
            memory_bytes: self.options.memory_bytes,
            parameters: settings.parameters,
            libraries: settings.libraries,
            requires_tls: settings.requires_tls,
        }
    }

    fn is_full(&self) -> bool {
        self.shared.state.borrow().disk.is_some_and(Disk::is_full)
    }

    /// The primary's address and state, if it is in sight.
    fn source(&self) -> Option<(IpAddr, MemberState)> {
        self.shared.source(self.mind.record()?)
    }

    /// A full volume must hold up nothing, so this is tried again and again, and not waited for.
    fn store_findings(&mut self) {
        let (gaps, set_aside) = (&self.mind.gaps, self.mind.set_aside);
        if (&self.volume.stored.gaps, self.volume.stored.set_aside) != (gaps, set_aside)
            && let Err(error) = self.volume.save(|stored| (stored.gaps, stored.set_aside) = (gaps.clone(), set_aside))
        {
            tracing::debug!("can't store what this member knows of its markers: {error}");
        }
    }

    fn publish(&mut self) {
        let own = self.mind.state(&self.shared.surroundings(&self.mind));
        let beat = own.beat;
        let state = MemberState {
            beat: beat.filter(|_| matches!(own.role, Role::Fenced { .. })),
            version: self.server.version().into(),
            problem: own.problem.clone().or(self.problem.clone().filter(|_| self.failures >= FAILURES_REPORTED)),
            configuration: Some(self.tuner.configuration.clone()),
            disk: self.volume.disk(),
            ..own
        };
        // The errands write their own parts.
        let has_changed = self.shared.state.send_if_modified(|shown| {
            let archive = shown.archive.clone().filter(|_| self.archiver.is_some());
            let state = MemberState { archive, restore: shown.restore.clone(), ..state };
            std::mem::replace(shown, state) != *shown
        });
        let for_members = MemberState { beat, ..self.shared.state.borrow().clone() };
        self.shared.state_for_members.send_if_modified(|shown| std::mem::replace(shown, for_members) != *shown);
        *lock(&self.shared.last_responsive) = self.shared.now();
        if has_changed {
            self.last_change = self.shared.now();
        }
        self.ran_out_of_space |= self.is_full();
    }

    fn failed(&mut self, what: &str, error: &dyn std::error::Error) {
        tracing::warn!("{what}: {error}");
        self.failures += 1;
        self.problem = Some(format!("{what}: {error}"));
        self.pause_until = self.shared.now() + backoff(self.failures, Duration::from_secs(10));
    }

    async fn take_news(&mut self) {
        let now = self.shared.now();
        if *self.shared.told_to_stop.borrow() && self.mind.leaving.is_none() {
            tracing::info!("told to stop");
            self.mind.leaving = Some(now);
        }
        let offered = self.shared.offered.borrow().clone().filter(|offered| self.mind.accepts(offered));
        if let Some(assignment) = offered {
            match self.volume.save(|stored| stored.assignment = Some(assignment.clone())) {
                Ok(()) => {
                    tracing::info!(epoch = %assignment.record.epoch, revision = assignment.record.revision, "assigned");
                    let former = self.tuning().parameters;
                    self.mind.assignment = Some(assignment);
                    if self.process.is_some() || self.tuning().parameters != former {
                        self.pause_until = now;
                    }
                }
                Err(error) if now >= self.pause_until => self.failed("can't store the assignment", &error),
                Err(_) => {}
            }
        }
        self.aim_lookout();
        let (proposal, tuning) = (lock(&self.shared.proposal).clone(), self.tuning());
        self.tuner.judge(&self.server, proposal, |parameters| Tuning { parameters, ..tuning.clone() });
        if self.mind.has_data && !self.volume.has_data() {
            self.lose_data().await;
        }
        if let Some(ended) = self.marking.as_mut().and_then(|task| (&mut task.0).now_or_never()) {
            self.mark_ended(ended);
        }
        if self.process.as_ref().is_some_and(Process::take_broken) {
            self.mind.complained(now);
        }
        if let Some(mut process) = self.process.take_if(Process::has_exited) {
            let was_starting = self.shared.state.borrow().server == protocol::Server::Starting;
            self.server_gone();
            self.publish();
            let error = process.finish().await.err().unwrap_or(engine::Error::Unexpected("it was shut down".into()));
            if process.is_broken() || self.mind.has_complained() {
                self.mind.complained(now);
            } else if was_starting && !self.is_full() {
                self.tuner.start_failed(&tuning.parameters, &error);
            }
            self.failed("the server stopped", &error);
            self.pause_until = self.pause_until.max(now + RESTART_DELAY);
        }
    }

    /// The data directory is gone. A server could go on acknowledging commits from its open files.
    async fn lose_data(&mut self) {
        tracing::warn!("the data directory is gone");
        self.kill_server().await;
        if let Err(error) = self.volume.disown() {
            self.failed("can't write to the volume", &error);
        }
        (self.mind.id, self.mind.has_data) = (self.volume.stored.id, false);
    }

    async fn kill_server(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill().await;
        }
        self.server_gone();
    }

    fn mark_ended(&mut self, ended: Result<engine::Result<()>, tokio::task::JoinError>) {
        self.marking = None;
        self.mind.mark_ended(matches!(ended, Ok(Ok(()))), self.shared.now());
        if let Ok(Err(error)) = ended {
            self.failed("can't commit the marker", &error);
        }
    }

    fn aim_lookout(&mut self) {
        let record = self.mind.record();
        let wanted =
            record.and_then(|record| Some((record.epoch, record.primary?))).filter(|(_, id)| *id != self.mind.id);
        if wanted == self.lookout.as_ref().map(|(aim, _)| *aim) {
            return;
        }
        *lock(&self.shared.sighting) = lookout::Sighting { answer: None, last_working: self.shared.now() };
        self.lookout = wanted.zip(record.and_then(|record| record.primary_ordinal())).map(|(aim, ordinal)| {
            let host = self.options.host_of(ordinal);
            (aim, Task::spawn(lookout::watch_primary(Arc::clone(&self.shared), aim.1, ordinal, host)))
        });
    }

    fn server_gone(&mut self) {
        (self.process, self.marking, self.archiver) = (None, None, None);
        kill_strays(&self.options.paths.data());
        self.tuner.server_gone();
        self.mind.stopped();
    }

    /// Waits for news, and then looks at the server.
    async fn rest(&mut self) {
        let is_hurried = self.mind.is_busy() && self.shared.now() < self.last_change + Duration::from_secs(5);
        let is_behind = self.tuner.is_behind(&self.tuning()) && self.tuner.configuration.problem.is_none();
        // Each look at a starting server is a connection that it must turn away.
        let is_starting = self.shared.state.borrow().server == protocol::Server::Starting;
        let tick = Duration::from_millis(match (is_hurried, is_starting) {
            (true, false) => 15,
            (true, true) => 80,
            (false, _) if self.tuner.is_checking() || (is_behind && self.process.is_some() && !is_starting) => 50,
            (false, _) => 250,
        });
        let (process, marking) = (&mut self.process, &mut self.marking);
        tokio::select! {
            () = self.shared.wake.notified() => return,
            Some(()) = OptionFuture::from(process.as_mut().map(Process::exit)) => return,
            Some(ended) = OptionFuture::from(marking.as_mut().map(|task| &mut task.0)) => return self.mark_ended(ended),
            () = sleep(tick) => {}
        }
        if self.process.is_none() {
            return;
        }
        let seen = timeout(OBSERVE_TIMEOUT, self.server.observe()).await.ok().and_then(Result::ok);
        let answers = seen.is_some();
        // What stopped for want of space is sound, and goes on after a restart. A rebuild would drop a copy.
        let is_starved = self.ran_out_of_space && seen.as_ref().is_some_and(|seen| seen.broken);
        if is_starved && !self.is_full() {
            return self.stop_server().await;
        }
        self.mind
            .observed(seen.map(|seen| Observation { broken: seen.broken && !is_starved, ..seen }), self.shared.now());
        if is_starting
            && let (false, Some(process), Some((address, _))) = (answers, &self.process, self.source())
            && let Err(error) = self.server.feed_start(process, &address.to_string())
        {
            self.failed("can't start the server", &error);
        }
        if answers
            && self.mind.is_delayed(self.shared.now())
            && let Ok(Ok(delay)) = timeout(OBSERVE_TIMEOUT, self.server.delay()).await
        {
            self.mind.delayed(delay, self.shared.now());
        }
        if answers && !self.mind.is_busy() {
            (self.failures, self.problem) = (0, None);
        }
        let pause = if is_behind && !self.mind.is_busy() { TEND_EVERY / 20 } else { TEND_EVERY };
        if answers && self.shared.now() >= self.last_tended + pause {
            self.last_tended = self.shared.now();
            if let Ok(Err(error)) = timeout(OBSERVE_TIMEOUT, self.tend()).await {
                tracing::warn!("a regular chore failed: {error}");
            }
        }
    }

    async fn act(&mut self, action: Action) {
        if !matches!(action, Action::Mark(_) | Action::Fence) {
            tracing::info!("{action:?}");
        }
        let builds = matches!(action, Action::Initialise | Action::Rebuild { .. });
        if builds {
            self.stop_server().await;
        }
        self.mind.begin(&action);
        let result = if builds { self.build(&action).await } else { self.change_server(&action).await };
        match result {
            Ok(()) => self.mind.finish(&action, self.shared.now()),
            Err(error) => {
                let stuck = matches!(error, Error::Engine(engine::Error::Stuck));
                self.failed(&format!("can't {}", verb(&action)), &error);
                if stuck {
                    self.kill_server().await;
                }
            }
        }
        if matches!(action, Action::StepDown { .. } | Action::Kill)
            && self.process.as_mut().is_none_or(Process::has_exited)
        {
            self.server_gone();
            // With two members, the successor's commits wait for this one.
            if self.mind.leaving.is_some() || self.mind.record().is_some_and(|record| record.voters.len() > 2) {
                self.pause_until = self.shared.now() + RESTART_DELAY;
            }
        }
    }

    async fn change_server(&mut self, action: &Action) -> Result<(), Error> {
        let Some(record) = &self.mind.record().cloned() else { return Ok(()) };
        match action {
            Action::Start { as_primary } => self.start(*as_primary)?,
            Action::Fence => match self.server.fence(record).await? {
                Some(fence) => {
                    let seen = self.server.observe().await?;
                    tracing::info!(position = fence.position.0, "fenced");
                    self.mind.fenced(fence, seen, self.shared.now());
                }
                None => self.pause_until = self.shared.now() + Duration::from_millis(10),
            },
            Action::Follow { address, .. } => self.server.follow(&address.to_string(), self.mind.id, record).await?,
            Action::Promote(_) => {
                self.server.promote(record).await?;
                if self.server.is_held_back() {
                    self.restart_as_primary().await?;
                }
            }
            Action::Enforce(quorum) => self.server.enforce(quorum).await?,
            Action::Mark(stamp) => self.marking = Some(Task::spawn(self.server.mark(*stamp))),
            Action::Open { writable } => self.open(*writable).await?,
            Action::Close => self.server.close().await?,
            Action::StepDown { gently } => self.step_down(*gently).await,
            Action::Kill => self.kill_server().await,
            Action::Initialise | Action::Rebuild { .. } => {}
        }
        Ok(())
    }

    /// Under another order of text, an index would hide rows and let duplicates in.
    async fn open(&mut self, writable: bool) -> Result<(), Error> {
        if !self.mind.assignment.as_ref().is_some_and(|own| own.settings.accepts_collation_change) {
            let changes = self.server.changed_collations(self.volume.stored.collator.as_deref()).await?;
            if !changes.is_empty() {
                return Err(Error::Collation(truncate(&changes.join("; "), 600).into()));
            }
        }
        let collator = self.server.keep_collations().await?;
        if collator != self.volume.stored.collator {
            self.volume.save(|stored| stored.collator = collator)?;
        }
        Ok(self.server.open(writable).await?)
    }

    fn series_of(&self, version: &str) -> String {
        format!("{} {}", self.options.engine.profile().name, self.options.engine.series(version))
    }

    /// MySQL would upgrade the data unasked, and there is no way back.
    fn check_series(&self, data: String) -> Result<(), Error> {
        let image = self.series_of(self.server.version());
        if data == image { Ok(()) } else { Err(Error::OtherSeries { data, image }) }
    }

    fn start(&mut self, as_primary: bool) -> Result<(), Error> {
        self.volume.stored.series.clone().map_or(Ok(()), |series| self.check_series(series))?;
        let image = self.server.version().to_owned();
        if let Some(data) =
            self.volume.stored.version.clone().filter(|data| !self.options.engine.can_open(&image, data))
        {
            // An upgrade was reverted. A replica copies the primary, which it hadn't reached yet.
            if self.source().is_some_and(|(_, primary)| self.options.engine.can_open(&image, &primary.version)) {
                self.mind.broke();
            }
            return Err(Error::Downgrade { data, image });
        }
        self.volume.save(|stored| stored.version = Some(image))?;
        self.refresh_certificate()?;
        self.volume.prepare_start()?;
        self.process = Some(self.server.start(self.mind.id, as_primary, &self.tuning())?);
        self.ran_out_of_space = false;
        Ok(())
    }

    /// It is still closed, so this only makes the promotion longer. A later restart would be a second outage.
    async fn restart_as_primary(&mut self) -> Result<(), Error> {
        if let Some(process) = &mut self.process {
            self.server.stop(process).await;
        }
        self.tuner.server_gone();
        self.start(true)?;
        let deadline = self.shared.now() + RESTART_PATIENCE;
        while let Err(error) = self.server.observe().await {
            if self.shared.now() > deadline || self.process.as_mut().is_none_or(Process::has_exited) {
                return Err(error.into());
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    fn refresh_certificate(&mut self) -> Result<(), Error> {
        self.identity = Identity::read(&self.options.paths.tls_dir)?;
        self.tuner.configuration.certificates = self.identity.digest();
        Ok(self.identity.write(&self.options.paths.private_tls())?)
    }

    async fn step_down(&mut self, gently: bool) {
        self.archiver = None;
        if let Some(process) = &mut self.process {
            self.server.step_down(process, gently).await;
        }
        self.marking = None;
    }

    async fn stop_server(&mut self) {
        if self.mind.may_be_writable() {
            self.step_down(true).await;
        }
        if let Some(process) = &mut self.process {
            self.server.stop(process).await;
        }
        self.server_gone();
    }
}

fn verb(action: &Action) -> &'static str {
    match action {
        Action::Initialise => "initialise the database",
        Action::Rebuild { .. } => "copy the primary",
        Action::Start { .. } => "start the server",
        Action::Fence => "stop receiving",
        Action::Follow { .. } => "follow the primary",
        Action::Promote(_) => "become the primary",
        Action::Enforce(_) => "set who acknowledges",
        Action::Mark(_) => "commit the marker",
        Action::Open { .. } => "admit clients",
        Action::Close => "end the clients' sessions",
        Action::StepDown { .. } | Action::Kill => "stop the server",
    }
}
