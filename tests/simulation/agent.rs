//! Stands in for the agent's driver and lookout. Takes the real mind's actions, and gives it their outcomes.

use std::rc::Rc;
use std::time::Duration;

use database_operator::agent::mind::{Action, Mind, Surroundings};
use database_operator::protocol::{self, Assignment, Epoch, MemberId, MemberState};

use crate::check::Checked;
use crate::operator::FAILOVER_TIMEOUT;
use crate::rules::BrokenRule;
use crate::scenario::{Flavour, PODS};
use crate::server::Server;
use crate::world::{World, note};

const RESTART_DELAY: Duration = Duration::from_millis(700);
const FAILURES_REPORTED: u32 = 3;

#[derive(Clone)]
pub struct Agent {
    mind: Mind,
    pub published: Rc<MemberState>,
    offered: Option<Rc<Assignment>>,
    is_offer_new: bool,
    pub around: Surroundings,
    started: Duration,
    pub operator_heard: Option<Duration>,
    lookout: Option<Lookout>,
    has_process: bool,
    /// It takes more than one turn, and the driver does nothing else meanwhile.
    build: Option<Action>,
    failures: u32,
    pause_until: Duration,
}

#[derive(Clone)]
struct Lookout {
    aim: (Epoch, MemberId),
    pod: usize,
    seen: Option<Rc<MemberState>>,
    last_heard: Option<Duration>,
    last_working: Duration,
}

impl Agent {
    pub fn receive(&mut self, new: &Rc<Assignment>) {
        let is_newer = self.offered.as_ref().is_none_or(|old| {
            !Rc::ptr_eq(old, new)
                && (old.record.archive != new.record.archive || old.record.stamp() <= new.record.stamp())
        });
        if is_newer {
            (self.offered, self.is_offer_new) = (Some(Rc::clone(new)), true);
        }
    }

    pub fn lose_sight_of_primary(&mut self) {
        self.around.primary = None;
        self.lookout.iter_mut().for_each(|lookout| lookout.seen = None);
    }

    pub fn is_building(&self) -> bool {
        self.build.is_some()
    }

    fn publish(&mut self) {
        let mut state = self.mind.state(&self.around);
        state.problem = state.problem.or((self.failures >= FAILURES_REPORTED).then(|| "it keeps failing".into()));
        if *self.published != state {
            self.published = Rc::new(state);
        }
    }

    fn failed(&mut self) {
        self.failures += 1;
        self.pause_until = self.around.now + RESTART_DELAY * self.failures.min(14);
    }

    fn server_gone(&mut self) {
        self.has_process = false;
        self.mind.stopped();
    }
}

impl World {
    pub fn start_agent(&mut self, pod: usize) {
        let volume = self.volume(pod).clone();
        note!(self, "pod {pod} starts as {:?}", volume.id);
        let mut mind = Mind::new(volume.id, volume.data.is_some(), volume.assignment, self.flavour == Flavour::MySql);
        (mind.gaps, mind.set_aside) = (volume.gaps, volume.set_aside);
        self.pods[pod].agent = Some(Agent {
            published: Rc::new(mind.state(&Surroundings::default())),
            mind,
            offered: None,
            is_offer_new: false,
            around: Surroundings::default(),
            started: self.now,
            operator_heard: None,
            lookout: None,
            has_process: false,
            build: None,
            failures: 0,
            pause_until: Duration::ZERO,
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

    /// The driver's loop, until it rests or its turn is cut short.
    pub fn run_agent(&mut self, pod: usize) -> Checked {
        let Some(agent) = self.awake(pod) else { return Ok(()) };
        if let Some(build) = agent.build.clone() {
            self.look_around(pod);
            self.finish_build(pod, &build);
        } else if agent.has_process {
            let (seen, now) = (self.observe(pod), self.now - agent.started);
            let delay = agent.mind.is_delayed(now).then(|| self.delay(pod));
            let agent = self.agent(pod);
            let answers = seen.is_some();
            agent.mind.observed(seen, now);
            delay.into_iter().for_each(|delay| agent.mind.delayed(delay, now));
            if answers && agent.failures > 0 && !agent.mind.is_busy() {
                agent.failures = 0;
            }
        }
        self.take_news(pod);
        self.look_around(pod);
        for _ in 0..6 {
            self.hear_and_store(pod);
            let agent = self.agent(pod);
            if agent.mind.may_exit(&agent.around) {
                note!(self, "pod {pod} exits");
                self.stop_server(pod)?;
                self.end_container(pod);
                return Ok(());
            }
            let action = agent.mind.next(&agent.around).filter(|_| agent.around.now >= agent.pause_until);
            let Some(action) = action else { break };
            self.act(pod, &action)?;
            self.check()?;
            if self.agent(pod).build.is_some() || self.mishap(5) {
                break;
            }
        }
        self.hear_and_store(pod);
        self.agent(pod).publish();
        Ok(())
    }

    fn hear_and_store(&mut self, number: usize) {
        let pod = &mut self.pods[number];
        let (Some(agent), Some(volume)) = (&mut pod.agent, &mut pod.volume) else { return };
        agent.mind.hear(&agent.around);
        if self.broken_rule == Some(BrokenRule::TrustEveryVolume) {
            agent.mind.gaps.clear();
        }
        volume.gaps.clone_from(&agent.mind.gaps);
        volume.set_aside = agent.mind.set_aside;
    }

    fn take_news(&mut self, number: usize) {
        let pod = &mut self.pods[number];
        let (Some(agent), Some(volume)) = (&mut pod.agent, &mut pod.volume) else { return };
        let now = self.now - agent.started;
        if pod.told_to_stop {
            agent.mind.leaving.get_or_insert(now);
        }
        if pod.server.as_mut().is_some_and(|server| std::mem::take(&mut server.mark_ended)) {
            agent.mind.mark_ended(true, now);
        }
        if agent.has_process && pod.server.is_none() {
            agent.server_gone();
            agent.failed();
        }
        if std::mem::take(&mut agent.is_offer_new)
            && let Some(offered) = agent.offered.clone().filter(|offered| agent.mind.accepts(offered))
        {
            volume.assignment = Some(Assignment::clone(&offered));
            agent.mind.assignment = volume.assignment.clone();
            if agent.has_process {
                agent.pause_until = now;
            }
            note!(self, "pod {number} stores {}.{}", offered.record.epoch, offered.record.revision);
        }
    }

    fn look_around(&mut self, pod: usize) {
        let now = self.now;
        let is_recent = |heard: Option<Duration>| heard.is_some_and(|at| now - at < FAILOVER_TIMEOUT);
        let listens = |other: &usize| {
            let lookout = self.pods[*other].agent.as_ref().and_then(|agent| agent.lookout.as_ref());
            lookout.is_some_and(|lookout| lookout.pod == pod && is_recent(lookout.last_heard))
        };
        let listeners = (0..PODS).filter(listens).count() as u8;
        let agent = self.agent(pod);
        agent.around.now = now - agent.started;
        (agent.around.hears_operator, agent.around.listeners) = (is_recent(agent.operator_heard), listeners);

        let record = agent.mind.record();
        let aim = record.and_then(|record| Some((record.epoch, record.primary?))).filter(|aim| aim.1 != agent.mind.id);
        if aim != agent.lookout.as_ref().map(|lookout| lookout.aim) {
            agent.around.primary = None;
            agent.lookout = aim.zip(record.and_then(|record| record.primary_ordinal())).map(|(aim, ordinal)| Lookout {
                aim,
                pod: ordinal.into(),
                seen: None,
                last_heard: None,
                last_working: now,
            });
        }
        if let Some(target) = agent.lookout.as_ref().map(|lookout| lookout.pod) {
            self.watch_primary(pod, target);
        }
    }

    fn watch_primary(&mut self, pod: usize, target: usize) {
        let (now, address) = (self.now, self.address(target));
        let heard = self.awake(target).filter(|_| self.reaches(pod, target)).map(|agent| Rc::clone(&agent.published));
        let Agent { lookout: Some(lookout), around, .. } = self.agent(pod) else { return };
        match heard {
            Some(state) => {
                let works = state.server == protocol::Server::Running && !state.is_stalled();
                if state.id == lookout.aim.1 && works {
                    lookout.last_working = now;
                }
                if !lookout.seen.as_ref().is_some_and(|seen| Rc::ptr_eq(seen, &state)) {
                    around.primary = Some((address, MemberState::clone(&state)));
                }
                (lookout.seen, lookout.last_heard) = (Some(state), Some(now));
            }
            None if lookout.last_heard.is_some_and(|at| now - at < Duration::from_secs(5)) => {}
            None => (lookout.seen, around.primary) = (None, None),
        }
        around.primary_silence = now - lookout.last_working;
    }

    fn stop_server(&mut self, pod: usize) -> Checked {
        if self.agent(pod).mind.may_be_writable() {
            self.step_down(pod, true)?;
        }
        self.pods[pod].server = None;
        self.agent(pod).server_gone();
        Ok(())
    }

    fn act(&mut self, pod: usize, action: &Action) -> Checked {
        if !matches!(action, Action::Mark(_)) {
            note!(self, "pod {pod}: {action:?}");
        }
        if matches!(action, Action::Initialise | Action::Rebuild { .. }) {
            return self.begin_build(pod, action);
        }
        self.agent(pod).mind.begin(action);
        let fails = self.pods[pod].until.failing > self.round && self.dice.one_in(2);
        let succeeded = match action {
            Action::Start { .. } if fails => false,
            Action::Start { .. } => {
                (self.pods[pod].server, self.pods[pod].until.server_frozen) = (Some(Server::default()), 0);
                self.agent(pod).has_process = true;
                true
            }
            Action::StepDown { gently } => {
                self.step_down(pod, *gently)?;
                true
            }
            // A server that is stuck is killed.
            _ if *action == Action::Kill || self.running(pod).is_none() => {
                self.pods[pod].server = None;
                *action == Action::Kill
            }
            Action::Mark(_) if fails => {
                self.agent(pod).mind.mark_ended(false, Duration::ZERO);
                false
            }
            // A call that fails may have taken effect all the same.
            _ if fails && self.dice.one_in(2) => false,
            _ => {
                self.call_server(pod, action)?;
                !fails
            }
        };
        // A fence gives no position while there is more to apply.
        let is_fenced = succeeded && *action == Action::Fence && !self.mishap(4) && self.backlog_from(pod).is_none();
        let record = self.pods[pod].agent.as_ref().and_then(|agent| agent.mind.record()).filter(|_| is_fenced);
        let fence = record.and_then(|record| self.fence(pod, record).zip(self.observe(pod)));
        let is_gone = self.pods[pod].server.is_none();
        let agent = self.agent(pod);
        if let Some((fence, seen)) = fence {
            agent.mind.fenced(fence, seen, agent.around.now);
        }
        if succeeded {
            agent.mind.finish(action, agent.around.now);
        } else {
            agent.failed();
        }
        if is_gone {
            agent.server_gone();
        }
        Ok(())
    }

    fn begin_build(&mut self, pod: usize, action: &Action) -> Checked {
        self.stop_server(pod)?;
        let agent = self.agent(pod);
        agent.mind.begin(action);
        agent.build = Some(action.clone());
        let rewinds = matches!(action, Action::Rebuild { rewind: true, .. }) && self.flavour == Flavour::Postgres;
        // A clone keeps the old data to its end, if there is room for both.
        if rewinds || (self.data(pod).is_some() && self.dice.one_in(2)) {
            self.spoil(pod);
        }
        Ok(())
    }

    fn finish_build(&mut self, pod: usize, action: &Action) {
        let agent = self.agent(pod);
        let superseded =
            agent.offered.as_ref().map(|offered| offered.record.epoch) > agent.mind.record().map(|record| record.epoch);
        let made = match action {
            _ if superseded || self.pods[pod].told_to_stop => None,
            Action::Rebuild { from, .. } => self.copy_from(pod, *from),
            _ => Some(self.history.initialise()),
        };
        if let Some(log) = made {
            let what = match action {
                Action::Rebuild { rewind: true, .. } => "rebuilds of diverged members",
                Action::Rebuild { .. } => "clones",
                _ => "initialisations",
            };
            self.counts.add(what, 1);
            if self.data(pod).is_some() {
                self.spoil(pod);
            }
            self.set_data(pod, log);
            if let Some(source) = if let Action::Rebuild { from, .. } = action { self.dial(pod, *from) } else { None } {
                self.pass_on_strays(source, pod);
            }
        }
        let (id, data) = (self.volume(pod).id, self.data(pod));
        note!(self, "pod {pod} ends its build as {id:?}, with {:?}", data.map(|log| self.history.head(log)));
        let agent = self.agent(pod);
        (agent.build, agent.mind.id, agent.mind.has_data, agent.is_offer_new) = (None, id, data.is_some(), true);
        agent.mind.stopped();
        if made.is_some() {
            agent.mind.finish(action, agent.around.now);
        } else {
            agent.failed();
        }
    }
}
