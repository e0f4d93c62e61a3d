//! One turn after another: take the news, report, and then act or rest.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use tokio::time::{sleep, timeout};

use super::executor::Executor;
use super::maintenance::Maintenance;
use super::reporter::Reporter;
use crate::agent::machine::{Action, Failure, MemberMachine};
use crate::agent::volume::{self, Volume};
use crate::agent::{Error, Options, Shared, primary_watch};
use crate::engine::process::Process;
use crate::engine::{self, Server};
use crate::protocol::{Epoch, MemberId, Ordinal};
use crate::util::{Task, lock};

const OBSERVE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often the state is published while an action runs. Most end sooner, and show nothing of their middle.
const REPORT_EVERY: Duration = Duration::from_millis(250);

pub struct Driver<S> {
    machine: MemberMachine,
    executor: Executor<S>,
    maintenance: Maintenance,
    reporter: Reporter,
    shared: Arc<Shared>,
    primary_watch: Option<((Epoch, MemberId, Ordinal), Task)>,
}

impl<S: Server> Driver<S> {
    pub fn new(
        server: S,
        volume: Volume,
        machine: MemberMachine,
        shared: Arc<Shared>,
        options: Options,
    ) -> Result<Self, Error> {
        let executor = Executor::new(server, volume, options, Arc::clone(&shared))?;
        let maintenance = Maintenance::new(machine.settings(), executor.identity.digest());
        Ok(Self {
            machine,
            executor,
            maintenance,
            reporter: Reporter::new(Arc::clone(&shared)),
            shared,
            primary_watch: None,
        })
    }

    pub async fn run(mut self) {
        loop {
            self.take_news().await;
            self.maintenance.keep_follower(&self.executor, &self.machine).await;
            let around = self.shared.surroundings(&self.machine);
            self.machine.hear(&around);
            self.executor.store_findings(&self.machine.volume);
            self.maintenance.keep_tasks(&self.executor, &self.machine, &around);
            self.reporter.publish(&self.machine, &self.maintenance);
            self.shared.drain.send_if_modified(|drain| drain.take().is_some());
            *lock(&self.shared.last_responsive) = around.now;
            if self.machine.may_exit(&around) {
                self.maintenance.stop_tasks();
                self.maintenance.stop_following(&self.shared).await;
                self.maintenance.archive_the_rest(&mut self.executor.server).await;
                if self.machine.may_let_reads_finish() {
                    self.executor.let_reads_finish().await;
                }
                return self.executor.shut_down(self.machine.may_be_writable()).await;
            }
            match self.machine.next(&around) {
                Some(action) => self.act(action).await,
                None => self.rest().await,
            }
        }
    }

    async fn take_news(&mut self) {
        self.store_assignment();
        self.aim_primary_watch();
        let (now, tuning) = (self.shared.now(), self.executor.tuning(self.machine.settings()));
        self.maintenance.tuner.judge(&self.executor.server, lock(&self.shared.proposal).clone(), &tuning);
        self.machine.saw_volume(self.executor.volume.has_data(), volume::disk(&self.shared.paths));
        if let Some(ended) = self.executor.marking.as_mut().and_then(|task| task.outcome().now_or_never()) {
            self.mark_ended(ended);
        }
        if let Some(ended) = self.executor.side_task.as_mut().and_then(|task| task.outcome().now_or_never()) {
            self.side_task_ended(ended);
        }
        if self.executor.process.as_ref().is_some_and(Process::take_broken) {
            self.machine.complained(now);
        }
        if let Some(mut process) = self.executor.process.take_if(Process::has_exited) {
            self.executor.server_gone();
            self.maintenance.server_gone();
            let error = process.finish().await.err().unwrap_or(engine::Error::Unexpected("it was shut down".into()));
            tracing::warn!("the server stopped: {error}");
            if process.is_broken() {
                self.machine.complained(now);
            }
            if self.machine.server_exited(&error.to_string(), now) {
                self.maintenance.tuner.start_failed(&tuning.parameters, &error);
            }
        }
    }

    fn store_assignment(&mut self) {
        let around = self.shared.surroundings(&self.machine);
        let Some(assignment) = self.machine.to_store(&around) else { return };
        match self.executor.volume.save(|stored| stored.assignment = Some(assignment.clone())) {
            Ok(()) => {
                tracing::info!(epoch = %assignment.record.epoch, revision = assignment.record.revision, "assigned");
                self.machine.stored(assignment.clone(), around.now);
            }
            Err(error) => {
                if self.machine.could_not_store(&error.to_string(), around.now) {
                    tracing::warn!("can't store the assignment: {error}");
                }
            }
        }
    }

    fn aim_primary_watch(&mut self) {
        let wanted = self.machine.primary_to_watch();
        if wanted == self.primary_watch.as_ref().map(|(aim, _)| *aim) {
            return;
        }
        lock(&self.shared.inbox).restart_primary_watch(self.shared.now());
        self.primary_watch = wanted.map(|aim @ (_, primary, ordinal)| {
            let host = self.executor.options.host_of(ordinal);
            (aim, Task::spawn(primary_watch::watch(Arc::clone(&self.shared), primary, ordinal, host)))
        });
    }

    fn mark_ended(&mut self, result: Result<(), String>) {
        self.executor.marking = None;
        if let Err(error) = &result {
            tracing::warn!("can't commit the marker: {error}");
        }
        self.machine.mark_ended(result, self.shared.now());
    }

    fn side_task_ended(&mut self, result: Result<(), String>) {
        self.executor.side_task = None;
        if let Err(error) = &result {
            tracing::warn!("the work on the server failed: {error}");
        }
        self.machine.side_task_ended(result, self.shared.now());
    }

    /// No assignment is stored meanwhile, so an action begins and ends under one record.
    async fn act(&mut self, action: Action) {
        if !matches!(action, Action::Mark(_) | Action::Fence) {
            tracing::info!("{action:?}");
        }
        let Self { machine, executor, maintenance, reporter, shared, .. } = self;
        let context = executor.context(machine, &shared.surroundings(machine));
        machine.begin(&action, shared.now());
        if matches!(action, Action::StepDown { .. }) {
            maintenance.stop_archiving();
        }
        if !matches!(action, Action::Mark(_) | Action::Enforce(_) | Action::Begin(_) | Action::Open { .. }) {
            maintenance.stop_tasks();
        }
        if action == (Action::StopForUpgrade { as_primary: true }) {
            maintenance.archive_the_rest(&mut executor.server).await;
        }
        if action.replaces_data() {
            maintenance.stop_following(shared).await;
            reporter.publish(machine, maintenance);
        }
        let result = {
            let mut running = pin!(executor.run(&action, &context));
            loop {
                if let Ok(result) = timeout(REPORT_EVERY, &mut running).await {
                    break result.map_err(Failure::from);
                }
                // This gives the watchdog no sign of life, since the action may be waiting for a volume that hangs.
                let around = shared.surroundings(machine);
                machine.hear(&around);
                machine.saw_disk(volume::disk(&shared.paths));
                reporter.publish(machine, maintenance);
                if let Some(reason) = machine.reason_to_cancel(&action, &around) {
                    break Err(Failure::other(reason));
                }
            }
        };
        let ended = executor.conclude(&action, result);
        if let Err(failure) = &ended.result {
            tracing::warn!("{action:?} failed: {}", failure.message);
        }
        if !ended.has_server || action == Action::RestartAsPrimary {
            maintenance.server_gone();
        }
        if matches!(action, Action::Start { .. } | Action::RestartAsPrimary) || action.replaces_data() {
            maintenance.tuner.configuration.certificates = executor.identity.digest();
        }
        machine.end(&action, ended, &shared.surroundings(machine));
    }

    /// Waits for news, and then looks at the server.
    async fn rest(&mut self) {
        let tick = self.tick();
        let Executor { process, marking, side_task, .. } = &mut self.executor;
        tokio::select! {
            () = self.shared.wake.notified() => return,
            Some(()) = OptionFuture::from(process.as_mut().map(Process::exit)) => return,
            Some(ended) = OptionFuture::from(marking.as_mut().map(Task::outcome)) => return self.mark_ended(ended),
            Some(ended) = OptionFuture::from(side_task.as_mut().map(Task::outcome)) => return self.side_task_ended(ended),
            () = sleep(tick) => {}
        }
        if self.executor.process.is_some() {
            self.look_at_server().await;
        }
    }

    fn tick(&self) -> Duration {
        let is_hurried = self.machine.is_busy() && self.reporter.has_changed_lately();
        let is_tuning = self.executor.process.is_some() && self.is_behind_settings();
        // Each look at a starting server is a connection that it must turn away.
        Duration::from_millis(match (is_hurried, self.machine.is_starting()) {
            (true, false) => 15,
            (true, true) => 80,
            (false, is_starting) if self.maintenance.tuner.is_checking() || (is_tuning && !is_starting) => 50,
            (false, _) => 250,
        })
    }

    fn is_behind_settings(&self) -> bool {
        self.maintenance.tuner.is_behind(&self.executor.tuning(self.machine.settings()))
    }

    async fn look_at_server(&mut self) {
        let seen = timeout(OBSERVE_TIMEOUT, self.executor.server.observe()).await.ok();
        let seen =
            seen.and_then(|seen| seen.inspect_err(|error| tracing::debug!("the server doesn't answer: {error}")).ok());
        let (answers, around) = (seen.is_some(), self.shared.surroundings(&self.machine));
        self.machine.observed(seen, around.now);
        if !answers {
            if let Some((address, _)) = self.machine.source(&around).filter(|_| self.machine.is_starting()) {
                self.executor.feed_start(address);
            }
            return;
        }
        if self.machine.is_delayed(around.now)
            && let Ok(Ok(delay)) = timeout(OBSERVE_TIMEOUT, self.executor.server.delay()).await
        {
            self.machine.delayed(delay, self.shared.now());
        }
        if self.maintenance.is_due(around.now, self.is_behind_settings() && !self.machine.is_busy())
            && let Ok(Err(error)) =
                timeout(OBSERVE_TIMEOUT, self.maintenance.run(&mut self.executor, &self.machine, &around)).await
        {
            tracing::warn!("regular maintenance failed: {error}");
        }
    }
}
