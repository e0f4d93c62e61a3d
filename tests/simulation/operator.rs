//! The operators. Each gathers a snapshot, has the real planner plan it, and carries out the steps and the status.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use database_operator::api::names::DEFAULT_USER;
use database_operator::api::{DatabaseStatus, Reason, validate};
use database_operator::manifests::AgentImage;
use database_operator::plan::replication::{Blocked, Cluster, Decision};
use database_operator::plan::{
    self, AccountsProgress, Certificates, Contact, Facts, NodeTrouble, Password, Snapshot, Step,
};
use database_operator::protocol::{Assignment, ChangeKind, MemberId, MemberState, Ordinal, Record};
use database_operator::tls::{Authority, Holder, Identity};

use crate::check::{Checked, Violation};
use crate::kubernetes::{Api, node};
use crate::rules::{self, BrokenRule};
use crate::scenario::PODS;
use crate::world::{World, note};

#[derive(Clone)]
pub struct Operator {
    snapshot: Snapshot,
    /// Of the Database and the children in the snapshot.
    versions: (u64, u64),
    /// The members, as its last plan saw them.
    pub cluster: Cluster,
    /// `None` until it has tried every agent once.
    links: Option<[Link; PODS]>,
    orders: Option<Orders>,
    /// Until then, only news causes a pass.
    next_pass: Duration,
    pub decision: Option<Decision>,
    pub leads_until: u32,
    pub down_until: u32,
    pub stale_until: u32,
}

#[derive(Clone)]
struct Orders {
    assignment: Option<Arc<Assignment>>,
    lacks_primary: bool,
    donors: Vec<Ordinal>,
}

#[derive(Clone)]
struct Link {
    state: Option<Arc<MemberState>>,
    is_news: bool,
    connected: bool,
    at: Duration,
}

impl Operator {
    pub fn new(api: &Api, leads_until: u32) -> Self {
        // The planner only copies these into Secrets.
        let text = || String::from("text");
        let identity = Identity { ca: text(), certificate: text(), key: text(), custom: None };
        let [operator, member, backup] = [identity.clone(), identity.clone(), identity];
        let authority = Authority { certificate: text(), key: text() };
        let snapshot = Snapshot {
            desired: validate(&api.database, "unused"),
            database: Arc::clone(&api.database),
            now: DateTime::UNIX_EPOCH,
            children: api.children.clone(),
            agents: Default::default(),
            nodes: Default::default(),
            storage_classes: Default::default(),
            certificates: Certificates { authority, operator, member, backup, gateway: None, problem: None },
            fresh_password: Password("fresh".into()),
            passwords: [(DEFAULT_USER.into(), Ok(Password(text())))].into(),
            referenced: Default::default(),
            source: None,
            accounts: AccountsProgress::default(),
            fresh_archive: String::new(),
            agent_image: AgentImage { name: text(), pull_policy: text() },
            platform_assigns_user: false,
        };
        Self {
            cluster: Facts::of(&snapshot).cluster,
            snapshot,
            versions: (0, 0),
            links: None,
            orders: None,
            next_pass: Duration::ZERO,
            decision: None,
            leads_until,
            down_until: 0,
            stale_until: 0,
        }
    }

    pub fn is_running(&self, round: u32) -> bool {
        self.down_until <= round && round < self.leads_until
    }
}

impl World {
    /// The restarted one reads everything anew, and knows nothing of the agents.
    pub fn crash_operator(&mut self, number: usize, rounds: u32) {
        let operator = &mut self.operators[number];
        (operator.versions.0, operator.links, operator.orders, operator.decision) = (0, None, None, None);
        (operator.down_until, operator.stale_until) = (self.round + rounds, 0);
        operator.snapshot.accounts = AccountsProgress::default();
    }

    pub fn listen(&mut self, number: usize) {
        let now = self.now;
        let untried = || Link { state: None, is_news: true, connected: false, at: now };
        let mut links = self.operators[number].links.take().unwrap_or_else(|| std::array::from_fn(|_| untried()));
        // What agents said before a hibernation is forgotten, and their silence counts from its end.
        let is_asleep = self.api.database.spec.hibernate && self.api.children.member_pods().next().is_none();
        for (pod, link) in links.iter_mut().enumerate() {
            if self.pods[pod].volume.is_none() || is_asleep {
                *link = Link { is_news: link.is_news || link.state.is_some(), ..untried() };
            } else if self.reaches(pod, PODS + number) && !self.mishap(12) {
                link.connected &= self.pods[pod].agent.is_some();
                let Some(agent) = self.awake(pod) else { continue };
                let is_held_up = link.connected && self.pods[pod].until.stale[number] > self.round;
                if !is_held_up && !link.state.as_ref().is_some_and(|known| Arc::ptr_eq(known, &agent.for_operator)) {
                    (link.state, link.is_news) = (Some(Arc::clone(&agent.for_operator)), true);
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
            let (Some(agent), orders) = (&mut self.pods[pod].agent, &self.operators[number].orders) else { continue };
            agent.inbox.heard_listener(
                (PODS + number) as u64,
                Holder::Operator,
                orders.is_some(),
                self.now - agent.started,
            );
            if let Some(orders) = orders {
                agent.inbox.hear_of_donors(orders.donors.clone());
                agent.inbox.take_orders(orders.assignment.clone().filter(|_| !is_deaf), orders.lacks_primary);
            }
        }
    }

    pub fn deliver_late(&mut self, pod: usize, age: usize) {
        if let Some((agent, assignment)) = self.pods[pod].agent.as_mut().zip(self.api.sent.iter().rev().nth(age)) {
            agent.inbox.take_orders(Some(Arc::clone(assignment)), false);
        }
    }

    /// Brings an operator's snapshot up to what it has heard. Gives whether a pass is due.
    fn gather(&mut self, number: usize) -> bool {
        let lags = self.operators[number].stale_until > self.round || self.mishap(8);
        let Operator { snapshot, versions, links, next_pass, .. } = &mut self.operators[number];
        let Some(links) = links else { return false };
        let known = *versions;
        if versions.0 == 0 || (!lags && versions.0 != self.api.version) {
            (snapshot.database, versions.0) = (Arc::clone(&self.api.database), self.api.version);
            snapshot.desired = validate(&snapshot.database, "unused");
            snapshot.desired.most_voters = self.api.most_voters;
            snapshot.fresh_archive = format!("archive-{}", self.api.version);
        }
        if versions.1 != self.api.children_version {
            (snapshot.children, versions.1) = (self.api.children.clone(), self.api.children_version);
        }
        snapshot.now = DateTime::UNIX_EPOCH + self.now;
        let cordoned = (0..PODS).filter(|pod| self.pods[*pod].until.cordoned > self.round);
        let nodes = cordoned.map(|pod| (node(pod), NodeTrouble::CORDONED)).collect();
        let mut has_news = known != *versions || std::mem::replace(&mut snapshot.nodes, nodes) != snapshot.nodes;
        for (ordinal, link) in (0 as Ordinal..).zip(links) {
            let Contact { state, connected, silence } = snapshot.agents.entry(ordinal).or_default();
            if std::mem::take(&mut link.is_news) {
                (*state, has_news) = (link.state.as_deref().cloned(), true);
            }
            let is_silent = |silence| silence >= snapshot.desired.failover_timeout;
            has_news |= *connected != link.connected || is_silent(*silence) != is_silent(self.now - link.at);
            (*connected, *silence) = (link.connected, self.now - link.at);
        }
        has_news || self.now >= *next_pass
    }

    pub fn pass(&mut self, number: usize) -> Checked {
        if !self.gather(number) {
            return Ok(());
        }
        let plan = rules::plan(self.broken_rule, &self.operators[number].snapshot);
        let status = plan::report(&plan, &[], None);
        if plan.problems.iter().any(|problem| problem.reason == Reason::IllegalTransition) {
            return Err(Violation::IllegalTransition);
        }
        let (steps, decision, cluster) = (plan.steps, plan.decision, plan.facts.cluster);
        if let (Decision::Write(record), Some(BrokenRule::EnforceBeforeRecording)) = (&decision, self.broken_rule) {
            self.give_orders(
                number,
                Some(Assignment { record: record.clone(), settings: cluster.settings.clone() }),
                false,
                Vec::new(),
            );
        }
        let operator = &mut self.operators[number];
        let is_known = operator.snapshot.database.status.as_ref() == Some(&status);
        // A write that is refused is tried again soon, and so is an election, whose grace ends without any news.
        let is_waiting = !is_known || steps.len() != 1 || decision == Decision::Wait(Blocked::Fencing);
        let patience = if is_waiting { Duration::ZERO } else { plan::patience(&status) };
        (operator.cluster, operator.next_pass) = (cluster, self.now.saturating_add(patience));
        let standing = Some(decision).filter(|decision| !matches!(decision, Decision::Write(_)));
        if let Some(decision) = standing.as_ref().filter(|_| self.operators[number].decision != standing) {
            note!(self, "operator {number}: {decision:?}");
        }
        let writes_record = standing.is_none();
        self.operators[number].decision = standing;
        steps.into_iter().for_each(|step| self.carry_out(number, step));
        if !is_known {
            self.write_status(number, status, writes_record);
        }
        Ok(())
    }

    fn carry_out(&mut self, number: usize, step: Step) {
        match step {
            Step::Send(orders) => self.give_orders(number, orders.assignment, orders.lacks_primary, orders.donors),
            Step::SyncAccounts { digest, .. } => {
                let outcome = Some(Ok(Default::default()));
                self.operators[number].snapshot.accounts =
                    AccountsProgress { digest: Some(digest), outcome, due: false };
            }
            _ if self.api.refuses_until > self.round => {}
            write => self.write_child(&write, self.may_write(number)),
        }
    }

    fn give_orders(
        &mut self,
        number: usize,
        assignment: Option<Assignment>,
        lacks_primary: bool,
        donors: Vec<Ordinal>,
    ) {
        let sent = self.operators[number].orders.take().and_then(|orders| orders.assignment);
        let assignment = assignment.map(|new| {
            sent.filter(|sent| **sent == new).unwrap_or_else(|| {
                self.api.sent.push(Arc::new(new));
                Arc::clone(self.api.sent.last().unwrap())
            })
        });
        self.operators[number].orders = Some(Orders { assignment, lacks_primary, donors });
    }

    fn may_write(&self, number: usize) -> bool {
        self.operators[number].versions.0 == self.api.version && self.api.refuses_until <= self.round
    }

    fn write_status(&mut self, number: usize, status: DatabaseStatus, writes_record: bool) {
        if !self.may_write(number) {
            return self.counts.add("writes refused", u64::from(writes_record));
        }
        if let Some(record) = status.replication.as_ref().filter(|_| writes_record) {
            note!(self, "operator {number} WRITES {}", describe(record));
            self.note_record(record);
        }
        self.api.edit().status = Some(status);
        if writes_record && self.operator_dies_after_each_write {
            self.crash_operator(number, 1);
        }
    }

    fn note_record(&mut self, record: &Record) {
        let was_electing = self.api.latest().is_some_and(|last| last.primary.is_none());
        if let Some(change) = record.change.as_ref().filter(|_| was_electing && record.primary.is_some()) {
            let what = match change.kind {
                ChangeKind::Failover => "failovers",
                ChangeKind::Switchover => "switchovers",
                ChangeKind::ForcedPromotion => "forced promotions",
                ChangeKind::Recovery => "recoveries",
                ref other => unreachable!("{other:?}"),
            };
            self.counts.add(what, 1);
        }
        let is_seated = |id: &MemberId| record.enforce.members.contains(id);
        let had_readers = self.api.record().map(|last| last.enforce.readers.keys().any(is_seated));
        self.counts.add("readers that took a seat", u64::from(had_readers == Some(true)));
        if let Some(ended) =
            self.api.record().and_then(|last| last.upgrade.as_ref()).filter(|_| record.upgrade.is_none())
        {
            self.counts.add(if ended.step.is_past_return() { "upgrades completed" } else { "upgrades taken back" }, 1);
        }
        // With the record and all data gone, nothing tells this Database from a new one.
        let had_record = self.api.record().is_some_and(|old| old.uid == record.uid);
        if !had_record && record.is_creating() && (0..PODS).all(|pod| self.data(pod).is_none()) {
            (self.acknowledged, self.given_up) = (None, None);
        }
        self.api.written.push(Rc::new(record.clone()));
        self.is_unchecked = true;
    }
}

pub fn describe(record: &Record) -> String {
    let Record { history, epoch, revision, primary, previous, voters, acks, enforce, size, .. } = record;
    let change = record.change.as_ref().map(|change| format!(": {}", change.cause)).unwrap_or_default();
    let upgrade =
        record.upgrade.as_ref().map(|it| format!("; {:?} {:?} {:?}", it.step, it.pods, it.failure)).unwrap_or_default();
    format!(
        "{epoch}.{revision} of {}, primary {primary:?}, previous {previous:?}, voters {voters:?}, acks {acks}, \
         enforce {} of {:?}, readers {:?}, size {size}{change}{upgrade}",
        history.0, enforce.acks, enforce.members, enforce.readers
    )
}
