//! The API server and the operators. Takes what the agents say, and gives the real planner's writes and orders.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use chrono::DateTime;
use database_operator::api::Durability;
use database_operator::api::names::Names;
use database_operator::plan::replication::{Beginning, Cluster, Decision, Request, rollout};
use database_operator::protocol::{Assignment, ChangeKind, MemberState, Ordinal, Record, Server, Settings};

use crate::rules::{self, BrokenRule};
use crate::scenario::{PODS, Setup};
use crate::world::{World, note};

pub const FAILOVER_TIMEOUT: Duration = Duration::from_secs(3);

/// Stands for all that a pod is made from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Template {
    pub number: u64,
    pub is_bad: bool,
}

#[derive(Clone)]
pub struct Database {
    /// Its resourceVersion.
    pub version: u64,
    pub uid: String,
    pub replicas: u8,
    pub durability: Durability,
    pub record: Option<Record>,
    pub switchover_to: Option<Request>,
    pub force_promote: Option<Request>,
    pub template: Template,
    /// Each with the round in which it is taken back.
    pub hibernate: Option<u32>,
    pub paused: Option<u32>,
}

#[derive(Clone)]
pub struct Api {
    pub database: Database,
    pub refuses_until: u32,
    /// The StatefulSet's template, and whether it is scaled to nothing.
    pub template: Template,
    pub stops_all: bool,
    /// Every record, including those that were lost since.
    pub written: Vec<Rc<Record>>,
    /// Every assignment that an operator has sent, any of which may still arrive.
    sent: Vec<Rc<Assignment>>,
}

impl Api {
    pub fn new(Setup { replicas, durability, .. }: Setup) -> Self {
        let uid = "uid-1".into();
        let database = Database {
            version: 1,
            uid,
            replicas,
            durability,
            record: None,
            switchover_to: None,
            force_promote: None,
            template: Template::default(),
            hibernate: None,
            paused: None,
        };
        Self {
            database,
            refuses_until: 0,
            template: Template::default(),
            stops_all: false,
            written: Vec::new(),
            sent: Vec::new(),
        }
    }

    pub fn edit(&mut self) -> &mut Database {
        self.database.version += 1;
        &mut self.database
    }

    pub fn latest(&self) -> Option<&Rc<Record>> {
        self.written.last()
    }
}

#[derive(Clone)]
pub struct Operator {
    /// Its view, which is of the Database at `version`.
    pub cluster: Cluster,
    version: u64,
    template: Template,
    is_paused: bool,
    /// `None` until it has tried every agent once.
    links: Option<[Link; PODS]>,
    orders: Option<Rc<Assignment>>,
    pub decision: Option<Decision>,
    pub leads_until: u32,
    pub down_until: u32,
    pub stale_until: u32,
}

#[derive(Clone)]
struct Link {
    state: Option<Rc<MemberState>>,
    is_news: bool,
    connected: bool,
    at: Duration,
}

impl Operator {
    pub fn new(api: &Api, leads_until: u32) -> Self {
        let cluster = Cluster {
            names: Names { namespace: "simulation".into(), name: "db".into() },
            uid: String::new(),
            now: DateTime::UNIX_EPOCH,
            replicas: api.database.replicas,
            durability: api.database.durability,
            settings: Settings { failover_timeout_ms: FAILOVER_TIMEOUT.as_millis() as u64, ..Settings::default() },
            record: None,
            members: BTreeMap::new(),
            fresh_archive: String::new(),
            beginning: Beginning::Empty,
            switchover_to: None,
            force_promote: None,
            suspended: false,
            may_replace_pods: false,
        };
        let (down_until, stale_until) = (0, 0);
        Self {
            cluster,
            version: 0,
            template: Template::default(),
            is_paused: false,
            links: None,
            orders: None,
            decision: None,
            leads_until,
            down_until,
            stale_until,
        }
    }

    pub fn is_running(&self, round: u32) -> bool {
        self.down_until <= round && round < self.leads_until
    }

    fn read(&mut self, database: &Database) {
        let cluster = &mut self.cluster;
        (cluster.uid, cluster.record) = (database.uid.clone(), database.record.clone());
        (cluster.replicas, cluster.durability) = (database.replicas, database.durability);
        (cluster.switchover_to, cluster.force_promote) = (database.switchover_to, database.force_promote);
        cluster.fresh_archive = format!("archive-{}", database.version);
        (self.version, self.template, self.is_paused) =
            (database.version, database.template, database.paused.is_some());
        cluster.settings.hibernating = database.hibernate.is_some();
        cluster.suspended = self.is_paused || cluster.settings.hibernating;
    }
}

impl World {
    pub fn crash_operator(&mut self, number: usize, rounds: u32) {
        let restarted = Operator::new(&self.api, self.operators[number].leads_until);
        self.operators[number] = Operator { down_until: self.round + rounds, ..restarted };
    }

    pub fn listen(&mut self, number: usize) {
        let now = self.now;
        let untried = || std::array::from_fn(|_| Link { state: None, is_news: true, connected: false, at: now });
        let mut links = self.operators[number].links.take().unwrap_or_else(untried);
        for (pod, link) in links.iter_mut().enumerate() {
            if self.pods[pod].volume.is_none() {
                *link = Link { state: None, is_news: true, connected: false, at: now };
            } else if self.reaches(pod, PODS + number) && !self.mishap(12) {
                link.connected &= self.pods[pod].agent.is_some();
                let Some(agent) = self.awake(pod) else { continue };
                let is_held_up = link.connected && self.pods[pod].until.stale[number] > self.round;
                if !is_held_up && !link.state.as_ref().is_some_and(|known| Rc::ptr_eq(known, &agent.published)) {
                    (link.state, link.is_news) = (Some(Rc::clone(&agent.published)), true);
                }
                (link.connected, link.at) = (true, now);
            }
        }
        self.operators[number].links = Some(links);
    }

    pub fn send(&mut self, number: usize) {
        if !self.operators[number].is_running(self.round) {
            return;
        }
        for pod in 0..PODS {
            if self.awake(pod).is_none() || !self.reaches(pod, PODS + number) || self.mishap(12) {
                continue;
            }
            let is_deaf = self.pods[pod].until.deaf > self.round;
            let Some(agent) = &mut self.pods[pod].agent else { continue };
            agent.around.lacks_primary = self.operators[number].decision.as_ref().is_some_and(Decision::lacks_primary);
            agent.operator_heard = Some(self.now);
            if let Some(orders) = self.operators[number].orders.as_ref().filter(|_| !is_deaf) {
                agent.receive(orders);
            }
        }
    }

    pub fn deliver_late(&mut self, pod: usize, age: usize) {
        if let Some((agent, assignment)) = self.pods[pod].agent.as_mut().zip(self.api.sent.iter().rev().nth(age)) {
            agent.receive(assignment);
        }
    }

    /// Brings an operator's view up to what it has heard. Gives whether it may plan.
    fn refresh_view(&mut self, number: usize) -> bool {
        let lags = self.operators[number].stale_until > self.round || self.mishap(8);
        let operator = &mut self.operators[number];
        if operator.version == 0 || (!lags && operator.version != self.api.database.version) {
            operator.read(&self.api.database);
        }
        let (Some(links), cluster) = (&mut operator.links, &mut operator.cluster) else { return false };
        cluster.now = DateTime::UNIX_EPOCH + self.now;
        cluster.may_replace_pods = self.api.template == operator.template;
        for (ordinal, (pod, link)) in (0..).zip(self.pods.iter().zip(links)) {
            if pod.volume.is_none() && ordinal >= cluster.replicas {
                cluster.members.remove(&ordinal);
                continue;
            }
            let member = cluster.members.entry(ordinal).or_default();
            if std::mem::take(&mut link.is_news) || member.state.is_none() {
                member.state = link.state.as_deref().cloned();
            }
            (member.connected, member.silence) = (link.connected, self.now - link.at);
            let is_ready = |state: &MemberState| state.open && state.server == Server::Running;
            member.pod_ready = !pod.told_to_stop && pod.agent.as_ref().is_some_and(|agent| is_ready(&agent.published));
            member.claim_deleted = pod.volume.as_ref().is_some_and(|volume| volume.is_deleted);
            (member.outdated, member.pod_going) = (pod.template != operator.template, pod.told_to_stop);
            member.pod_stuck = pod.template.is_bad;
            member.unfit = (pod.told_to_stop || pod.until.cordoned > self.round).then_some("its pod is to go");
        }
        true
    }

    pub fn pass(&mut self, number: usize) {
        if !self.refresh_view(number) {
            return;
        }
        let decision = rules::decide(self.broken_rule, &self.operators[number].cluster);
        if let Decision::Write(record) = decision {
            if self.broken_rule == Some(BrokenRule::EnforceBeforeRecording) {
                self.give_orders(number, Some(record.clone()));
            }
            self.operators[number].decision = None;
            return self.write(number, record);
        }
        let operator = &self.operators[number];
        let trusted = operator.cluster.trusted_record().filter(|record| !operator.is_paused || record.change.is_some());
        let sent = operator.orders.as_ref().map(|orders| (&orders.record, &orders.settings));
        if trusted.map(|record| (record, &operator.cluster.settings)) != sent {
            self.give_orders(number, trusted.cloned());
        }
        if self.operators[number].decision.as_ref() != Some(&decision) {
            note!(self, "operator {number}: {decision:?}");
            self.operators[number].decision = Some(decision);
        }
        if !self.operators[number].is_paused {
            self.tend_claims(number);
            self.tend_pods(number);
        }
    }

    fn give_orders(&mut self, number: usize, record: Option<Record>) {
        let settings = self.operators[number].cluster.settings.clone();
        let orders = record.map(|record| Rc::new(Assignment { record, settings }));
        self.api.sent.extend(orders.clone());
        self.operators[number].orders = orders;
    }

    fn may_write(&self, number: usize) -> bool {
        self.operators[number].version == self.api.database.version && self.api.refuses_until <= self.round
    }

    fn write(&mut self, number: usize, record: Record) {
        if !self.may_write(number) {
            return self.counts.add("writes refused", 1);
        }
        note!(self, "operator {number} WRITES {}", describe(&record));
        let was_electing = self.api.latest().is_some_and(|last| last.primary.is_none());
        if let Some(change) = record.change.as_ref().filter(|_| was_electing && record.primary.is_some()) {
            let what = match change.kind {
                ChangeKind::Failover => "failovers",
                ChangeKind::Switchover => "switchovers",
                ChangeKind::ForcedPromotion => "forced promotions",
                ChangeKind::Recovery => "recoveries",
            };
            self.counts.add(what, 1);
        }
        // With the record and all data gone, nothing tells this Database from a new one.
        let had_record = self.api.database.record.as_ref().is_some_and(|old| old.uid == record.uid);
        if !had_record && record.initialising && (0..PODS).all(|pod| self.data(pod).is_none()) {
            (self.acknowledged, self.given_up) = (None, None);
        }
        self.api.written.push(Rc::new(record.clone()));
        self.api.edit().record = Some(record);
        self.is_unchecked = true;
        if self.operator_dies_after_each_write {
            self.crash_operator(number, 1);
        }
    }

    fn tend_pods(&mut self, number: usize) {
        if !self.may_write(number) {
            return;
        }
        let operator = &self.operators[number];
        let (stops_all, to_delete) = (operator.cluster.may_stop_all(), rollout::pod_to_delete(&operator.cluster));
        self.counts.add("hibernations", u64::from(stops_all && !self.api.stops_all));
        (self.api.template, self.api.stops_all) = (operator.template, stops_all);
        let Some(pod) = to_delete.map(usize::from).filter(|pod| !self.pods[*pod].told_to_stop) else { return };
        note!(self, "operator {number} deletes pod {pod}");
        self.counts.add("pods replaced", 1);
        let is_away =
            |other: &crate::world::Pod| other.volume.is_some() && (other.agent.is_none() || other.told_to_stop);
        if self.pods[pod].agent.is_some() && self.pods.iter().any(is_away) {
            self.counts.add("pods replaced while another was away", 1);
        }
        self.pods[pod].told_to_stop = true;
        if self.pods[pod].agent.is_none() {
            self.end_container(pod);
        }
    }

    fn tend_claims(&mut self, number: usize) {
        for pod in 0..PODS {
            let (cluster, ordinal) = (&self.operators[number].cluster, pod as Ordinal);
            match &self.pods[pod].volume {
                None if ordinal < cluster.replicas => {
                    self.pods[pod].template = self.api.template;
                    self.create_volume(pod);
                }
                Some(volume) if !volume.is_deleted && self.may_write(number) && cluster.is_spare(ordinal) => {
                    note!(self, "operator {number} deletes the claim of pod {pod}");
                    self.counts.add("claims scaled away", 1);
                    self.volume(pod).is_deleted = true;
                }
                _ => {}
            }
        }
    }
}

pub fn describe(record: &Record) -> String {
    let Record { archive, epoch, revision, primary, previous, voters, acks, enforce, size, .. } = record;
    let change = record.change.as_ref().map(|change| format!(": {}", change.cause)).unwrap_or_default();
    format!(
        "{epoch}.{revision} of {archive}, primary {primary:?}, previous {previous:?}, voters {voters:?}, acks {acks}, \
         enforce {} of {:?}, size {size}{change}",
        enforce.acks, enforce.members
    )
}
