//! The agents. Each has the real machine and its inbox, tells it what happens in the model, and carries out its actions.

use std::sync::Arc;
use std::time::Duration;

use database_operator::agent::machine::{
    Action, Conversion, Ended, Failure, FailureKind, Inbox, MemberMachine, Outcome, Remembered, Surroundings,
};
use database_operator::api::Engine;
use database_operator::protocol::{Epoch, MemberId, MemberState, Ordinal};
use database_operator::tls::Holder;

use crate::check::Checked;
use crate::rules::BrokenRule;
use crate::server::Server;
use crate::upgrade::version_of;
use crate::world::{World, note};

/// A connection that has been silent for this long is given up.
const DEAD_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Agent {
    machine: MemberMachine,
    pub inbox: Inbox,
    pub published: Arc<MemberState>,
    pub for_operator: Arc<MemberState>,
    pub started: Duration,
    /// Whom it listens to, and when it last heard them.
    watch: Option<(Epoch, MemberId, Ordinal)>,
    last_heard: Duration,
    has_process: bool,
    has_side_task: bool,
    /// It takes more than one turn.
    build: Option<Action>,
}

impl Agent {
    pub fn lose_listener(&mut self, pod: usize) {
        self.inbox.lost_listener(pod as u64);
    }

    pub fn is_building(&self) -> bool {
        self.build.is_some()
    }

    fn around(&self, now: Duration) -> Surroundings {
        self.inbox.surroundings(self.machine.settings(), now - self.started)
    }

    fn publish(&mut self, around: &Surroundings) {
        let state = self.machine.state(around);
        if *self.published != state {
            let for_operator = state.clone().for_operator();
            if *self.for_operator != for_operator {
                self.for_operator = Arc::new(for_operator);
            }
            self.published = Arc::new(state);
        }
    }
}

impl World {
    pub fn start_agent(&mut self, pod: usize) {
        let volume = self.volume(pod).clone();
        note!(self, "pod {pod} starts as {:?}", volume.id);
        let (id, has_data, set_aside) = (volume.id, volume.data.is_some(), volume.set_aside);
        let remembered = Remembered {
            id,
            ordinal: pod as Ordinal,
            format: volume.format,
            has_data,
            assignment: volume.assignment,
            gaps: volume.gaps,
            set_aside,
        };
        let machine =
            MemberMachine::new(self.engine, version_of(self.pods[pod].image.as_ref().unwrap()).into(), remembered);
        let published = Arc::new(machine.state(&Surroundings::default()));
        self.pods[pod].agent = Some(Agent {
            machine,
            inbox: Inbox::default(),
            for_operator: Arc::clone(&published),
            published,
            started: self.now,
            watch: None,
            last_heard: self.now,
            has_process: false,
            has_side_task: false,
            build: None,
        });
    }

    /// The pod's agent, unless it is stopped or frozen.
    pub fn awake(&self, pod: usize) -> Option<&Agent> {
        let pod = &self.pods[pod];
        if pod.until.agent_frozen <= self.round { pod.agent.as_ref() } else { None }
    }

    fn agent(&mut self, pod: usize) -> &mut Agent {
        self.pods[pod].agent.as_mut().expect("the agent runs")
    }

    /// The agent's turns, until it rests or is cut short.
    pub fn run_agent(&mut self, pod: usize) -> Checked {
        let Some(agent) = self.awake(pod) else { return Ok(()) };
        let (build, has_process, now) = (agent.build.clone(), agent.has_process, self.now);
        if self.pods[pod].told_to_stop || self.pods[pod].restarts {
            self.agent(pod).inbox.tell_to_stop();
        }
        if let Some(build) = build {
            self.watch_primary(pod);
            self.finish_build(pod, &build)?;
        } else if has_process {
            self.look_at_server(pod);
        }
        self.take_news(pod);
        self.watch_primary(pod);
        let around = self.agent(pod).around(now);
        for _ in 0..6 {
            self.hear_and_store(pod, &around);
            let machine = &self.agent(pod).machine;
            if machine.may_exit(&around) {
                return self.exit(pod);
            }
            let Some(action) = machine.next(&around) else { break };
            self.act(pod, &action)?;
            self.check()?;
            if self.agent(pod).is_building() || self.mishap(5) {
                break;
            }
        }
        self.hear_and_store(pod, &around);
        self.agent(pod).publish(&around);
        Ok(())
    }

    fn exit(&mut self, pod: usize) -> Checked {
        note!(self, "pod {pod} exits");
        if self.agent(pod).machine.may_be_writable() {
            self.step_down(pod, true)?;
        }
        self.end_container(pod);
        Ok(())
    }

    fn look_at_server(&mut self, pod: usize) {
        let (seen, delay, now) = (self.observe(pod), self.delay(pod), self.now);
        let (answers, Agent { machine, started, .. }) = (seen.is_some(), self.agent(pod));
        machine.observed(seen, now - *started);
        if answers && machine.is_delayed(now - *started) {
            machine.delayed(delay, now - *started);
        }
    }

    fn hear_and_store(&mut self, number: usize, around: &Surroundings) {
        let pod = &mut self.pods[number];
        let (Some(Agent { machine, .. }), Some(volume)) = (&mut pod.agent, &mut pod.volume) else { return };
        machine.hear(around);
        if self.broken_rule == Some(BrokenRule::TrustEveryVolume) {
            machine.volume.gaps.clear();
        }
        volume.gaps.clone_from(&machine.volume.gaps);
        volume.set_aside = machine.volume.set_aside;
    }

    fn take_news(&mut self, number: usize) {
        let pod = &mut self.pods[number];
        let (Some(agent), Some(volume)) = (&mut pod.agent, &mut pod.volume) else { return };
        let around = agent.around(self.now);
        let stored = agent.machine.to_store(&around).cloned();
        if let Some(assignment) = &stored {
            volume.assignment = Some(assignment.clone());
            agent.machine.stored(assignment.clone(), around.now);
        }
        if pod.server.as_mut().is_some_and(|server| std::mem::take(&mut server.mark_ended)) {
            agent.machine.mark_ended(Ok(()), around.now);
        }
        if std::mem::take(&mut agent.has_side_task) {
            let result = if pod.until.failing > self.round { Err("it fails".into()) } else { Ok(()) };
            agent.machine.side_task_ended(result, around.now);
        }
        if agent.has_process && pod.server.is_none() {
            agent.has_process = false;
            agent.machine.server_exited("it crashed", around.now);
        }
        if let Some(record) = stored.map(|assignment| assignment.record) {
            note!(self, "pod {number} stores {}.{}", record.epoch, record.revision);
        }
    }

    /// The connection to the primary's agent, at both of its ends.
    fn watch_primary(&mut self, pod: usize) {
        let (now, agent) = (self.now, self.agent(pod));
        let (aim, uptime) = (agent.machine.primary_to_watch(), now - agent.started);
        if std::mem::replace(&mut agent.watch, aim) != aim {
            agent.inbox.restart_primary_watch(uptime);
            self.pods.iter_mut().filter_map(|other| other.agent.as_mut()).for_each(|other| other.lose_listener(pod));
        }
        let Some((_, primary, ordinal)) = aim else { return };
        let (target, address) = (usize::from(ordinal), self.address(ordinal.into()));
        if self.awake(target).is_some() && self.reaches(pod, target) {
            let is_reader = self.agent(pod).machine.is_reader();
            let Agent { inbox, published, started, .. } = self.agent(target);
            match is_reader {
                true => inbox.lost_listener(pod as u64),
                false => inbox.heard_listener(pod as u64, Holder::Member, false, now - *started),
            }
            let (news, agent) = (Some((address, Arc::clone(published))), self.agent(pod));
            agent.inbox.heard_primary(primary, news, uptime);
            agent.last_heard = now;
        } else if now - self.agent(pod).last_heard >= DEAD_AFTER {
            self.agent(pod).inbox.lost_primary();
        }
    }

    fn act(&mut self, pod: usize, action: &Action) -> Checked {
        if !matches!(action, Action::Mark(_)) {
            note!(self, "pod {pod}: {action:?}");
        }
        let (now, agent) = (self.now, self.agent(pod));
        agent.machine.begin(action, now - agent.started);
        if action.replaces_data() {
            self.begin_build(pod, action);
            return Ok(());
        }
        if let Action::Convert { attempt, .. } = *action {
            self.volume(pod).format.conversion = Some(Conversion { attempt, is_whole: false });
            self.agent(pod).build = Some(action.clone());
            return Ok(());
        }
        let fails = self.pods[pod].until.failing > self.round && self.dice.one_in(2);
        let failure = || Err(Failure::other("it fails"));
        let result = match action {
            Action::Start { .. } if fails || !self.can_open_data(pod) => failure(),
            Action::StopForUpgrade { as_primary } => self.stop_for_upgrade(pod, *as_primary)?,
            Action::AdoptConverted | Action::DropConverted | Action::AllowConversion => {
                self.change_format(pod, action).map(|()| Ok(Outcome::Done))?
            }
            Action::Begin(_) => {
                self.agent(pod).has_side_task = true;
                Ok(Outcome::Done)
            }
            Action::Start { .. } | Action::RestartAsPrimary => {
                self.volume(pod).is_clean = false;
                (self.pods[pod].server, self.pods[pod].until.server_frozen) = (Some(Server::default()), 0);
                Ok(Outcome::Done)
            }
            Action::StepDown { gently } => self.step_down(pod, *gently).map(|()| Ok(Outcome::Done))?,
            Action::Stop | Action::Kill => {
                self.pods[pod].server = None;
                Ok(Outcome::Done)
            }
            _ if self.running(pod).is_none() => {
                Err(Failure { kind: FailureKind::Stuck, message: "it is stuck".into() })
            }
            Action::Mark(_) if fails => Ok(Outcome::Done),
            // A call that fails may have taken effect all the same.
            _ if fails && self.dice.one_in(2) => failure(),
            _ => {
                self.call_server(pod, action)?;
                if fails { failure() } else { Ok(self.outcome(pod, action)) }
            }
        };
        let mark_fails = fails && matches!(action, Action::Mark(_)) && result.is_ok();
        self.end_action(pod, action, result);
        if mark_fails {
            let (now, agent) = (self.now, self.agent(pod));
            agent.machine.mark_ended(Err("it fails".into()), now - agent.started);
        }
        Ok(())
    }

    /// Of a call that has succeeded.
    fn outcome(&mut self, pod: usize, action: &Action) -> Outcome {
        match action {
            Action::Fence if self.backlog_from(pod).is_some() || self.mishap(4) => Outcome::StillApplying,
            Action::Fence => {
                let record = self.pods[pod].agent.as_ref().and_then(|agent| agent.machine.record()).unwrap();
                Outcome::Fenced { fence: self.fence(pod, record).unwrap(), seen: self.observe(pod).unwrap() }
            }
            Action::Promote(_) if self.engine == Engine::Postgresql && self.mishap(8) => Outcome::HeldBack,
            _ => Outcome::Done,
        }
    }

    fn end_action(&mut self, pod: usize, action: &Action, result: Result<Outcome, Failure>) {
        let (id, has_data, has_server) =
            (self.volume(pod).id, self.data(pod).is_some(), self.pods[pod].server.is_some());
        let (format, now, agent) = (self.volume(pod).format.clone(), self.now, self.agent(pod));
        agent.has_process = has_server;
        agent.machine.end(action, Ended { result, id, format, has_data, has_server }, &agent.around(now));
    }

    fn begin_build(&mut self, pod: usize, action: &Action) {
        self.pods[pod].server = None;
        if let (Action::Clone { from, .. } | Action::Rewind { from }, Some(held)) = (action, self.data(pod)) {
            let source = self.dial(pod, *from).and_then(|source| self.data(source));
            self.counts.add(
                "rebuilds of diverged members",
                u64::from(source.is_some_and(|all| !self.history.holds(all, held))),
            );
        }
        match action {
            Action::Clone { .. } if self.data(pod).is_some() && self.dice.one_in(2) => {
                return self.end_action(pod, action, Ok(Outcome::NoRoom));
            }
            Action::Discard => {
                self.spoil(pod);
                return self.end_action(pod, action, Ok(Outcome::Done));
            }
            Action::Rewind { .. } => self.spoil(pod),
            _ => {}
        }
        self.agent(pod).build = Some(action.clone());
    }

    fn finish_build(&mut self, pod: usize, action: &Action) -> Checked {
        let (now, agent) = (self.now, self.agent(pod));
        let cancelled = agent.machine.reason_to_cancel(action, &agent.around(now));
        agent.build = None;
        if matches!(action, Action::Convert { .. }) {
            let result = match cancelled {
                Some(reason) => Err(Failure::other(reason)),
                None => self.finish_conversion(pod, action)?,
            };
            self.end_action(pod, action, result);
            return Ok(());
        }
        let origin = match *action {
            Action::Clone { from, donor: Some(donor) } if self.may_donate(donor.into(), self.dial(pod, from)) => {
                self.counts.add("clones of a replica", 1);
                Some(self.address(donor.into()))
            }
            Action::Clone { from, .. } | Action::Rewind { from } => Some(from),
            _ => None,
        };
        let made = match (cancelled, action) {
            (Some(reason), _) => Err(reason),
            (None, Action::Clone { .. } | Action::Rewind { .. }) => {
                origin.and_then(|origin| self.copy_from(pod, origin)).ok_or("it has no source")
            }
            (None, _) => Ok(self.history.initialise()),
        };
        if let Ok(log) = made {
            self.counts.add(if *action == Action::Initialise { "initialisations" } else { "clones" }, 1);
            if self.data(pod).is_some() {
                self.spoil(pod);
            }
            self.set_data(pod, log);
            self.volume(pod).format.series = Some(self.running_version(pod));
            if let (Action::Clone { .. }, Some(origin)) = (action, origin) {
                self.pass_on_strays(self.dial(pod, origin).unwrap(), pod);
            }
        }
        let (id, data) = (self.volume(pod).id, self.data(pod));
        note!(self, "pod {pod} ends its build as {id:?}, with {:?}", data.map(|log| self.history.head(log)));
        self.end_action(pod, action, made.map(|_| Outcome::Done).map_err(Failure::other));
        Ok(())
    }
}
