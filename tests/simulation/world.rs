//! The pods, the network and the clock. Takes an event, and gives the world after it or the check that failed.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use database_operator::agent::machine::DataFormat;
use database_operator::api::names::SWITCHOVER_ANNOTATION;
use database_operator::api::{DatabaseStatus, Durability, Engine};
use database_operator::plan::replication::Request;
use database_operator::protocol::{Assignment, Epoch, Gap, MemberId, Ordinal, Record};

use crate::agent::Agent;
use crate::check::Checked;
use crate::history::{History, Log};
use crate::kubernetes::{Api, BAD_IMAGE, FIRST_IMAGE};
use crate::operator::Operator;
use crate::rules::BrokenRule;
use crate::scenario::{Dice, Event, Fault, OPERATORS, PODS, Setup, Who};
use crate::server::Server;
use crate::strays::Strays;
use crate::upgrade::{NEW, OLD};

/// Adds a line to the trace, if one is kept.
macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        if $world.trace.is_some() {
            let line = format!("{:7.1}s  {}", $world.now.as_secs_f32(), format_args!($($text)*));
            $world.trace.get_or_insert_default().push(line);
        }
    };
}
pub(crate) use note;

#[derive(Clone)]
pub struct Volume {
    pub id: MemberId,
    pub data: Option<Log>,
    pub assignment: Option<Assignment>,
    pub is_deleted: bool,
    pub gaps: Vec<Gap>,
    pub set_aside: bool,
    pub strays: Strays,
    /// It was rolled back, so the member of this id is lost although it answers.
    pub is_old_copy: bool,
    pub format: DataFormat,
    /// What its log will be if it adopts its conversion.
    pub converted: Option<Log>,
    /// Its server was shut down for an upgrade, and hasn't started since.
    pub is_clean: bool,
}

#[derive(Clone, Default)]
pub struct Pod {
    pub volume: Option<Volume>,
    pub agent: Option<Agent>,
    pub server: Option<Server>,
    /// Counts the pods of this name, each of which has another address.
    pub generation: u8,
    pub told_to_stop: bool,
    /// Its container is to start again with another image.
    pub restarts: bool,
    /// `None` while there is no pod of this name.
    pub image: Option<String>,
    pub is_ready: bool,
    pub until: Troubles,
}

/// The round in which each of a pod's troubles ends.
#[derive(Clone, Default)]
pub struct Troubles {
    pub down: u32,
    pub agent_frozen: u32,
    pub server_frozen: u32,
    pub failing: u32,
    pub cordoned: u32,
    pub deaf: u32,
    pub applying_nothing: u32,
    pub stale: [u32; OPERATORS],
}

/// How often each thing happened.
#[derive(Clone, Debug, Default)]
pub struct Counts(pub BTreeMap<&'static str, u64>);

impl Counts {
    pub fn add(&mut self, what: &'static str, number: u64) {
        *self.0.entry(what).or_default() += number;
    }

    pub fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or_default()
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, number)| self.add(what, *number));
    }
}

#[derive(Clone)]
pub struct World {
    pub engine: Engine,
    pub broken_rule: Option<BrokenRule>,
    pub operator_dies_after_each_write: bool,
    pub now: Duration,
    pub round: u32,
    /// No turn is missed and nothing fails.
    pub is_calm: bool,
    pub dice: Dice,
    pub pods: [Pod; PODS],
    pub operators: [Operator; OPERATORS],
    pub api: Api,
    /// For each pair, with the operators numbered after the pods.
    cut_until: [[u32; PODS + OPERATORS]; PODS + OPERATORS],
    pub history: History,
    /// The log up to the last commit that a client saw succeed.
    pub acknowledged: Option<Log>,
    pub commits: u64,
    /// A person has accepted the loss of commits up to this epoch.
    pub given_up: Option<Epoch>,
    /// What each member that no longer exists held at its end.
    pub departed: Vec<(MemberId, Log)>,
    pub lost_volumes: usize,
    /// A log, a volume or the record has changed since the last check.
    pub is_unchecked: bool,
    last_id: u64,
    pub counts: Counts,
    pub trace: Option<Vec<String>>,
}

#[derive(Clone, Copy)]
enum Turn {
    Agent(usize),
    Stream(usize),
    Commit(usize),
    Listen(usize),
    Pass(usize),
    Send(usize),
    Kubernetes,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let api = Api::new(setup);
        Self {
            engine: setup.engine,
            broken_rule: None,
            operator_dies_after_each_write: false,
            now: Duration::ZERO,
            round: 0,
            is_calm: false,
            dice: Dice::new(0),
            pods: Default::default(),
            operators: [Operator::new(&api, u32::MAX), Operator::new(&api, 0)],
            api,
            cut_until: Default::default(),
            history: History::default(),
            acknowledged: None,
            commits: 0,
            given_up: None,
            departed: Vec::new(),
            lost_volumes: 0,
            is_unchecked: false,
            last_id: 0,
            counts: Counts::default(),
            trace: None,
        }
    }

    pub fn apply(&mut self, event: Event) -> Checked {
        match event {
            Event::Round(seed) => self.run_round(seed),
            Event::Until(step, seed) => self.run_until(step, seed),
            Event::Fault { fault, who, rounds } => {
                self.strike(fault, who, rounds);
                self.check()
            }
        }
    }

    pub fn end_faults(&mut self) {
        note!(self, "the faults end");
        (self.is_calm, self.operator_dies_after_each_write, self.cut_until) = (true, false, Default::default());
        self.pods.iter_mut().for_each(|pod| pod.until = Troubles::default());
        self.operators.iter_mut().for_each(|operator| (operator.down_until, operator.stale_until) = (0, 0));
        (self.operators[1].leads_until, self.api.refuses_until) = (0, 0);
        self.take_back_requests(u32::MAX);
        if self.api.database.spec.upgrade.is_some() {
            self.api.edit().spec.upgrade = None;
        }
        let is_bad = |image: &Option<String>| image.as_ref().is_some_and(|image| image.starts_with(BAD_IMAGE));
        if is_bad(&self.api.database.spec.image) {
            let stopped = self.pods.iter().filter(|pod| is_bad(&pod.image)).count();
            self.counts.add("pods that a bad change had stopped", stopped as u64);
            self.api.edit().spec.image = Some(FIRST_IMAGE.into());
        }
    }

    fn take_back_requests(&mut self, round: u32) {
        if self.api.hibernate_until.take_if(|until| *until <= round).is_some() {
            self.api.edit().spec.hibernate = false;
        }
        if self.api.paused_until.take_if(|until| *until <= round).is_some() {
            self.api.edit().spec.paused = false;
        }
    }

    fn run_round(&mut self, seed: u64) -> Checked {
        self.dice = Dice::new(seed);
        self.round += 1;
        self.take_back_requests(self.round);
        self.now += Duration::from_millis(if self.is_calm { 500 } else { self.dice.pick(&[20, 300, 1000, 1400]) });
        let mut turns = vec![Turn::Kubernetes];
        for pod in (0..PODS).filter(|pod| self.pods[*pod].agent.is_some()) {
            turns.extend_from_slice(&[Turn::Agent(pod), Turn::Stream(pod), Turn::Commit(pod)]);
        }
        for operator in (0..OPERATORS).filter(|operator| self.operators[*operator].is_running(self.round)) {
            turns.extend_from_slice(&[Turn::Listen(operator), Turn::Pass(operator), Turn::Send(operator)]);
        }
        while !turns.is_empty() {
            match turns.swap_remove(self.dice.below(turns.len())) {
                _ if self.mishap(12) => {}
                Turn::Agent(pod) => self.run_agent(pod)?,
                Turn::Stream(pod) => self.stream(pod)?,
                Turn::Commit(pod) => self.commit(pod)?,
                Turn::Listen(operator) => self.listen(operator),
                Turn::Pass(operator) => self.pass(operator)?,
                Turn::Send(operator) => self.send(operator),
                Turn::Kubernetes => self.run_kubernetes(),
            }
            self.check()?;
        }
        Ok(())
    }

    /// Whether something that goes wrong once in so many times does so now.
    pub fn mishap(&mut self, chances: usize) -> bool {
        !self.is_calm && self.dice.one_in(chances)
    }

    pub fn reaches(&self, from: usize, to: usize) -> bool {
        self.cut_until[from][to] <= self.round
    }

    pub fn address(&self, pod: usize) -> IpAddr {
        Ipv4Addr::new(10, 0, self.pods[pod].generation, pod as u8).into()
    }

    /// The pod at `address`, if `from` can reach it.
    pub fn dial(&self, from: usize, address: IpAddr) -> Option<usize> {
        let IpAddr::V4(address) = address else { return None };
        let [_, _, generation, pod] = address.octets();
        let pod = usize::from(pod);
        (self.pods[pod].generation == generation && self.reaches(from, pod)).then_some(pod)
    }

    pub fn data(&self, pod: usize) -> Option<Log> {
        self.pods[pod].volume.as_ref()?.data
    }

    pub fn volume(&mut self, pod: usize) -> &mut Volume {
        self.pods[pod].volume.as_mut().expect("a pod that runs has a volume")
    }

    pub fn set_data(&mut self, pod: usize, log: Log) {
        (self.volume(pod).data, self.is_unchecked) = (Some(log), true);
    }

    pub fn create_volume(&mut self, pod: usize) {
        self.last_id += 1;
        let id = MemberId(self.last_id);
        self.pods[pod].volume = Some(Volume {
            id,
            data: None,
            assignment: None,
            is_deleted: false,
            gaps: Vec::new(),
            set_aside: false,
            strays: Strays::default(),
            is_old_copy: false,
            format: DataFormat::default(),
            converted: None,
            is_clean: false,
        });
    }

    /// Gives up the data, and takes a new id.
    pub fn spoil(&mut self, pod: usize) {
        self.last_id += 1;
        let id = MemberId(self.last_id);
        let volume = self.volume(pod);
        let former = (std::mem::replace(&mut volume.id, id), volume.data.take());
        (volume.strays, volume.is_old_copy, volume.format.series) = (Strays::default(), false, None);
        self.departed.extend(former.1.map(|log| (former.0, log)));
        self.is_unchecked = true;
    }

    /// Puts back a copy of the primary's volume from before a marker that every other voter holds. Where one doesn't,
    /// a commit has lost both its copies for as long as the others are away, and nothing can be promised.
    fn roll_back(&mut self, pod: usize) {
        let Some(record) = self.api.latest().cloned().filter(|record| record.acks > 0 && self.lost_volumes == 0) else {
            return;
        };
        let logs: Option<Vec<_>> = record.voters.iter().map(|(id, ordinal)| self.log_of(*id, *ordinal)).collect();
        let Some(least) = logs.and_then(|logs| {
            logs.into_iter().min_by_key(|log| (self.history.marker(*log).epoch, self.history.beat(*log)))
        }) else {
            return;
        };
        let is_whole = record.size == self.api.replicas() && record.voters.len() == usize::from(record.size);
        let is_building = |other: &Pod| other.agent.as_ref().is_some_and(Agent::is_building);
        if !is_whole
            || self.pods.iter().any(is_building)
            || record.primary_ordinal() != Some(pod as Ordinal)
            || self.history.marker(least).epoch != record.epoch
        {
            return;
        }
        self.end_container(pod);
        // Replacing a volume takes longer than any connection to its pod lasts.
        self.pods.iter_mut().filter_map(|other| other.agent.as_mut()).for_each(|agent| agent.inbox.lost_primary());
        let (copy, volume) = (self.history.before_marker(least), self.volume(pod));
        let former = (volume.id, volume.data.replace(copy).expect("a voter has data"));
        volume.is_old_copy = true;
        // The copy is of a time when its server ran.
        (volume.converted, volume.format.conversion, volume.is_clean) = (None, None, false);
        self.departed.push(former);
        self.lost_volumes += 1;
        self.counts.add("volumes rolled back", 1);
    }

    /// An old copy that has got back every acknowledged commit is the member that it was.
    pub fn note_recovery_of_old_copy(&mut self, pod: usize, log: Log) {
        if self.volume(pod).is_old_copy && self.acknowledged.is_some_and(|all| self.history.holds(log, all)) {
            let id = self.volume(pod).id;
            self.departed.retain(|(own, _)| *own != id);
            self.volume(pod).is_old_copy = false;
        }
    }

    pub fn destroy_volume(&mut self, pod: usize) {
        self.spoil(pod);
        self.pods[pod].volume = None;
    }

    fn strike(&mut self, fault: Fault, who: Who, rounds: u32) {
        let pods = self.pods.iter().rposition(|pod| pod.volume.is_some()).map_or(1, |last| last + 1);
        let (number, operator) = match who {
            Who::Primary => {
                (self.api.written.iter().rev().find_map(|record| record.primary_ordinal()).map_or(0, usize::from), 0)
            }
            Who::Number(number) => (number % pods, number % OPERATORS),
        };
        note!(self, "FAULT {fault:?} (pod {number} or operator {operator}, {rounds} rounds)");
        let (pod, until) = (&mut self.pods[number], self.round + 1 + rounds);
        match fault {
            Fault::CrashServer => pod.server = None,
            Fault::FreezeServer => pod.until.server_frozen = until,
            Fault::CrashAgent => {
                pod.until.down = until;
                self.end_container(number);
            }
            Fault::FreezeAgent => pod.until.agent_frozen = until,
            Fault::FailActions => pod.until.failing = until,
            Fault::StopPod => {
                pod.until.down = until;
                self.stop_pod(number);
            }
            Fault::Cordon => pod.until.cordoned = until,
            Fault::LoseVolume if pod.volume.is_some() => {
                self.lost_volumes += 1;
                self.end_container(number);
                let is_deleted = self.volume(number).is_deleted;
                self.destroy_volume(number);
                self.create_volume(number);
                self.volume(number).is_deleted = is_deleted;
            }
            Fault::LoseVolume => {}
            Fault::DeleteClaim => self.delete_claim(number),
            Fault::RollBack => self.roll_back(number),
            Fault::LogStrays => self.log_strays(number, rounds),
            Fault::Lag => pod.until.applying_nothing = until,
            Fault::FallOffLog => pod.server.iter_mut().for_each(Server::fall_off_log),
            Fault::Cut(others) => {
                for other in (0..PODS + OPERATORS).filter(|other| others >> other & 1 == 1 && *other != number) {
                    (self.cut_until[number][other], self.cut_until[other][number]) = (until, until);
                }
            }
            Fault::DelayAssignments => pod.until.deaf = until,
            Fault::LateAssignment(age) => self.deliver_late(number, age),
            Fault::StaleMember(operator) => pod.until.stale[operator] = until,
            Fault::StaleRecord => self.operators[operator].stale_until = until,
            Fault::CrashOperator => self.crash_operator(operator, rounds),
            Fault::SecondOperator => self.operators[1].leads_until = until,
            Fault::RefuseWrites => self.api.refuses_until = until,
            Fault::LoseStatus => self.api.edit().status = None,
            Fault::RestoreStatus(age) => {
                let replication = self.api.written.iter().rev().nth(age).map(|record| Record::clone(record));
                let (uid, database) = (format!("uid-{}", self.api.version + 1), self.api.edit());
                database.metadata.uid = Some(uid);
                database.status = Some(DatabaseStatus { replication, ..database.status.take().unwrap_or_default() });
            }
            Fault::Scale(replicas) => self.api.edit().spec.replicas = replicas.into(),
            Fault::Roll { is_bad } => {
                let image = format!("{}:{}", if is_bad { BAD_IMAGE } else { "good" }, self.api.version);
                self.set_image(&image);
            }
            Fault::Upgrade { holds } => self.ask_for_version(NEW, holds),
            Fault::TakeBackUpgrade => self.ask_for_version(OLD, false),
            Fault::Hibernate => (self.api.hibernate_until, self.api.edit().spec.hibernate) = (Some(until), true),
            Fault::Pause => (self.api.paused_until, self.api.edit().spec.paused) = (Some(until), true),
            Fault::AskForSwitchover => {
                if let Some(epoch) = self.api.latest().map(|record| record.epoch) {
                    self.api.ask(SWITCHOVER_ANNOTATION, Request { ordinal: number as Ordinal, epoch });
                }
            }
            Fault::ToggleDurability => {
                let durability =
                    self.api.edit().spec.replication.as_mut().and_then(|given| given.durability.as_mut()).unwrap();
                *durability =
                    if *durability == Durability::Required { Durability::Preferred } else { Durability::Required };
            }
        }
    }
}
