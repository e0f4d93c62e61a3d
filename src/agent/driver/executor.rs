//! Carries out one action on the server and the volume, and says how it ended.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::agent::machine::{Action, Ended, Failure, MemberMachine, Outcome, Remembered, SideTask, Surroundings};
use crate::agent::volume::Volume;
use crate::agent::{Error, Options, Shared, gateways};
use crate::engine::process::{Process, kill_strays};
use crate::engine::{self, Server, Tuning};
use crate::protocol::{Assignment, ROUTING_PAUSE, Record, Settings, StandbyOrders};
use crate::tls::Identity;
use crate::util::{Task, lock, truncate};

/// How long a primary that restarts for its parameters is waited for, before it counts as one that has stopped.
const RESTART_PATIENCE: Duration = Duration::from_secs(10);

/// How long a member that is scaled away waits for the reads that have begun. Its pod has 90 s to stop.
const READ_PATIENCE: Duration = Duration::from_secs(60);

pub struct Executor<S> {
    pub server: S,
    pub volume: Volume,
    pub options: Options,
    pub shared: Arc<Shared>,
    pub process: Option<Process>,
    pub marking: Option<Task<engine::Result<()>>>,
    pub side_task: Option<Task<engine::Result<()>>>,
    /// The certificate that the server has loaded.
    pub identity: Identity,
}

/// What an action needs to know of the machine, which goes on changing while the action runs.
pub struct Context {
    pub assignment: Option<Assignment>,
    pub tuning: Tuning,
    /// Of the primary's server.
    pub source_version: Option<String>,
    pub standby: Option<StandbyOrders>,
}

impl<S: Server> Executor<S> {
    pub fn new(server: S, volume: Volume, options: Options, shared: Arc<Shared>) -> Result<Self, Error> {
        let identity = Identity::read(&options.paths.tls_dir)?;
        identity.write(&options.paths.private_tls())?;
        Ok(Self { server, volume, options, shared, process: None, marking: None, side_task: None, identity })
    }

    pub fn tuning(&self, settings: Option<&Settings>) -> Tuning {
        let Settings {
            storage_bytes, parameters, libraries, networks, requires_tls, streams, room_for_readers, ..
        } = settings.cloned().unwrap_or_default();
        Tuning {
            storage_bytes,
            memory_bytes: self.options.memory_bytes,
            parameters,
            libraries,
            networks,
            requires_tls,
            has_streams: !streams.is_empty(),
            room_for_readers,
        }
    }

    pub fn context(&self, machine: &MemberMachine, around: &Surroundings) -> Context {
        Context {
            assignment: machine.volume.assignment.clone(),
            tuning: self.tuning(machine.settings()),
            source_version: machine.source(around).map(|(_, primary)| primary.version.clone()),
            standby: machine.standby_orders(),
        }
    }

    /// A full volume must hold up nothing, so this is tried again and again, and not waited for.
    pub fn store_findings(&mut self, Remembered { gaps, set_aside, .. }: &Remembered) {
        if (&self.volume.stored.gaps, &self.volume.stored.set_aside) != (gaps, set_aside)
            && let Err(error) = self.volume.save(|stored| (stored.gaps, stored.set_aside) = (gaps.clone(), *set_aside))
        {
            tracing::debug!("can't store what this member knows of its markers: {error}");
        }
    }

    /// It may be dropped before it ends. Either way, `conclude` must follow.
    pub async fn run(&mut self, action: &Action, context: &Context) -> Result<Outcome, Error> {
        let assignment = || context.assignment.as_ref().ok_or(Error::Unassigned);
        if action.replaces_data() {
            self.stop().await;
            self.volume.tidy()?;
            self.refresh_certificate()?;
        }
        match action {
            Action::Initialise => self.initialise(context).await?,
            Action::Restore => self.restore().await?,
            Action::CopySource => return self.copy_source(context).await,
            Action::AwaitArchive => self.server.await_archive().await?,
            Action::Clone { from, donor } => return self.clone_member(*from, *donor, context).await,
            Action::Rewind { from } => self.rewind(*from, context).await?,
            Action::Discard => self.volume.spoil()?,
            Action::Disown => {
                self.kill().await;
                self.volume.disown()?;
            }
            Action::Start { as_primary } => {
                self.prepare_streams(assignment()?).await?;
                self.start(*as_primary, &context.tuning)?;
            }
            Action::RestartAsPrimary => self.restart_as_primary(&context.tuning).await?,
            Action::Fence => return self.fence(&assignment()?.record).await,
            Action::Follow { address, .. } => {
                self.server.follow(&address.to_string(), self.volume.stored.id, &assignment()?.record).await?;
            }
            Action::Promote(_) => {
                self.server.promote(&assignment()?.record).await?;
                return Ok(if self.server.is_held_back() { Outcome::HeldBack } else { Outcome::Done });
            }
            Action::Enforce(quorum) => self.server.enforce(quorum).await?,
            Action::Mark(stamp) => self.marking = Some(Task::spawn(self.server.mark(*stamp))),
            Action::Open { writable } => return self.open(Some(*writable), &assignment()?.settings).await,
            Action::StandReady => return self.open(None, &assignment()?.settings).await,
            Action::Close => self.server.close().await?,
            Action::StepDown { gently } => self.step_down(*gently).await,
            Action::Stop => self.shut_down(false).await,
            Action::Kill => self.kill().await,
            Action::Begin(task) => {
                self.side_task = Some(Task::spawn(match task {
                    SideTask::Prepare(_) => self.prepare_upgrade(context)?,
                    SideTask::CheckRebuild => self.server.check_rebuild(self.volume.stored.collator.clone()),
                    SideTask::RebuildIndexes => self.server.rebuild_indexes(self.volume.stored.collator.clone()),
                    SideTask::Analyse => self.server.analyse(),
                }));
            }
            Action::StopForUpgrade { as_primary } => return self.stop_for_upgrade(*as_primary).await,
            Action::Convert { attempt, checkpoint, like } => {
                self.convert(*attempt, *checkpoint, *like, context).await?
            }
            Action::AdoptConverted => self.adopt_converted()?,
            Action::DropConverted => self.drop_converted()?,
            Action::AllowConversion => self.allow_conversion()?,
        }
        Ok(Outcome::Done)
    }

    /// Clears away what the action has left half done.
    pub fn conclude(&mut self, action: &Action, mut result: Result<Outcome, Failure>) -> Ended {
        if action.replaces_data() {
            // A build that is cancelled early finds the old server still stopping.
            self.server_gone();
            let tidied = self.volume.tidy().map_err(|error| Failure::other(error.to_string()));
            result = result.and_then(|outcome| tidied.map(|()| outcome));
        }
        let has_server = self.process.is_some();
        Ended {
            result,
            id: self.volume.stored.id,
            has_data: self.volume.has_data(),
            format: self.volume.format(),
            has_server,
        }
    }

    async fn fence(&mut self, record: &Record) -> Result<Outcome, Error> {
        let Some(fence) = self.server.fence(record).await? else { return Ok(Outcome::StillApplying) };
        let seen = self.server.observe().await?;
        tracing::info!(position = fence.position.0, "fenced");
        Ok(Outcome::Fenced { fence, seen })
    }

    /// Under another order of text, an index would hide rows and let duplicates in.
    async fn open(&mut self, writable: Option<bool>, settings: &Settings) -> Result<Outcome, Error> {
        if !settings.accepts_collation_change {
            let changes = self.server.changed_collations(self.volume.stored.collator.as_deref()).await?;
            if !changes.is_empty() {
                return Ok(Outcome::SortsDifferently(truncate(&changes.join("; "), 600).into()));
            }
        }
        let collator = self.server.keep_collations().await?;
        if collator != self.volume.stored.collator {
            self.volume.save(|stored| stored.collator = collator)?;
        }
        if let Some(writable) = writable {
            self.server.open(writable).await?;
        }
        Ok(Outcome::Done)
    }

    pub(super) fn series_of(&self, version: &str) -> String {
        format!("{} {}", self.options.engine.profile().name, self.options.engine.series(version))
    }

    /// MySQL would upgrade the data unasked, and there is no way back.
    pub(super) fn check_series(&self, data: String) -> Result<(), Error> {
        let image = self.series_of(self.server.version());
        if data == image { Ok(()) } else { Err(Error::OtherSeries { data, image }) }
    }

    /// A replica starts all the same, since commits may be waiting for it.
    async fn prepare_streams(&mut self, Assignment { record, settings }: &Assignment) -> Result<(), Error> {
        let Some(ordinal) = record.primary_ordinal().filter(|_| record.primary != Some(self.volume.stored.id)) else {
            return Ok(());
        };
        self.refresh_certificate()?;
        let (shared, options) = (&self.shared, &self.options);
        // A new pod has yet to hear from the operator, whose addresses are fresher than DNS.
        let host = async {
            for _ in 0..20 {
                if let Some(address) = lock(&shared.addresses).get(&ordinal) {
                    return address.to_string();
                }
                sleep(Duration::from_millis(50)).await;
            }
            options.host_of(ordinal)
        };
        if let Err(error) = engine::prepare_streams(options.engine, &options.paths, &settings.streams, host).await {
            tracing::warn!("starting without the change streams: {error}");
            *lock(&shared.failed_stream_fetch) = Some(shared.now());
        }
        Ok(())
    }

    fn start(&mut self, as_primary: bool, tuning: &Tuning) -> Result<(), Error> {
        self.volume.stored.series.clone().map_or(Ok(()), |series| self.check_series(series))?;
        let image = self.server.version().to_owned();
        if let Some(data) =
            self.volume.stored.version.clone().filter(|data| !self.options.engine.can_open(&image, data))
        {
            return Err(Error::Downgrade { data, image });
        }
        self.volume.save(|stored| stored.version = Some(image))?;
        self.refresh_certificate()?;
        self.volume.prepare_start()?;
        self.process = Some(self.server.start(self.volume.stored.id, as_primary, tuning)?);
        Ok(())
    }

    pub fn feed_start(&mut self, primary: IpAddr) {
        if let Some(Err(error)) =
            self.process.as_ref().map(|process| self.server.feed_start(process, &primary.to_string()))
        {
            tracing::warn!("can't give the starting server more of the primary's log: {error}");
        }
    }

    async fn restart_as_primary(&mut self, tuning: &Tuning) -> Result<(), Error> {
        self.stop().await;
        self.start(true, tuning)?;
        let began = Instant::now();
        while let Err(error) = self.server.observe().await {
            if began.elapsed() > RESTART_PATIENCE || self.process.as_mut().is_none_or(Process::has_exited) {
                return Err(error.into());
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    pub(super) fn refresh_certificate(&mut self) -> Result<(), Error> {
        self.identity = Identity::read(&self.options.paths.tls_dir)?;
        Ok(self.identity.write(&self.options.paths.private_tls())?)
    }

    async fn step_down(&mut self, gently: bool) {
        if let Some(process) = &mut self.process {
            if gently {
                self.server.prepare_to_step_down().await;
                gateways::drain(&self.shared).await;
            }
            self.server.step_down(process, gently).await;
        }
        self.marking = None;
        if self.process.as_mut().is_some_and(Process::has_exited) {
            self.server_gone();
        }
    }

    async fn stop(&mut self) {
        if let Some(process) = &mut self.process {
            self.server.stop(process).await;
        }
        self.server_gone();
    }

    async fn kill(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill().await;
        }
        self.server_gone();
    }

    /// Merely stopping a primary could tell its waiting clients that they succeeded.
    pub async fn shut_down(&mut self, may_be_writable: bool) {
        if may_be_writable {
            self.step_down(true).await;
        } else {
            gateways::drain(&self.shared).await;
        }
        self.stop().await;
    }

    /// Each session is ended between two transactions, and its client then finds another replica.
    pub async fn let_reads_finish(&mut self) {
        let began = Instant::now();
        sleep(ROUTING_PAUSE).await;
        gateways::drain(&self.shared).await;
        while began.elapsed() < READ_PATIENCE && self.server.end_idle_sessions().await.is_ok_and(|left| left > 0) {
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn server_gone(&mut self) {
        (self.process, self.marking, self.side_task) = (None, None, None);
        kill_strays(&self.options.paths.data());
    }
}
