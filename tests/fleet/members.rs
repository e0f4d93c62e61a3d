//! Three simulated members. Each has the agent's real decisions, and a server that does at once what it is told.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use database_operator::agent::machine::{Action, Ended, MemberMachine, Outcome, Remembered, Surroundings};
use database_operator::api::Engine;
use database_operator::engine::{Fence, Observation};
use database_operator::protocol::{
    Assignment, Configuration, MemberId, MemberState, Position, Role, ServerState, Stamp, digest,
};
use database_operator::tls::Identity;
use database_operator::util::lock;
use rustls::ServerConfig;
use tokio::sync::{Notify, watch};

pub type Shared = Arc<Mutex<Group>>;

pub struct Group {
    pub members: [Member; 3],
    /// The member that the primary Service selects.
    pub routed: Option<usize>,
    pub tls: Arc<ServerConfig>,
    pub wake: Arc<Notify>,
    certificates: String,
    started: Instant,
}

pub struct Member {
    pub state: watch::Sender<MemberState>,
    pub is_alive: watch::Sender<bool>,
    pub offered: Option<Assignment>,
    address: IpAddr,
    machine: MemberMachine,
    data: (Option<Stamp>, Position),
    source: Option<usize>,
    /// As a primary: its latest marker isn't acknowledged yet.
    is_waiting: bool,
    heard_primary: Duration,
}

fn new_machine(volume: Remembered) -> MemberMachine {
    MemberMachine::new(Engine::Postgresql, "17.6".into(), volume)
}

impl Group {
    pub fn start(addresses: [IpAddr; 3], identity: &Identity) -> Shared {
        let member = |address| {
            let (id, gaps) = (MemberId(rand::random()), Vec::new());
            let machine = new_machine(Remembered {
                ordinal: 0,
                format: Default::default(),
                id,
                has_data: false,
                assignment: None,
                gaps,
                set_aside: false,
            });
            Member {
                state: watch::Sender::new(machine.state(&Surroundings::default())),
                is_alive: watch::Sender::new(true),
                offered: None,
                address,
                machine,
                data: Default::default(),
                source: None,
                is_waiting: false,
                heard_primary: Duration::ZERO,
            }
        };
        let wake = Arc::new(Notify::new());
        let group = Arc::new(Mutex::new(Self {
            members: addresses.map(member),
            routed: None,
            tls: identity.server_config().unwrap(),
            wake: Arc::clone(&wake),
            certificates: identity.digest(),
            started: Instant::now(),
        }));
        let shared = Arc::clone(&group);
        tokio::spawn(async move {
            loop {
                let pause = Duration::from_millis(if lock(&shared).converge() { 1000 } else { 100 });
                let _ = tokio::time::timeout(pause, wake.notified()).await;
            }
        });
        group
    }

    /// The member on which a client of the primary Service can commit.
    pub fn serving(&self) -> Option<usize> {
        self.routed.filter(|routed| {
            let (member, state) = (&self.members[*routed], self.members[*routed].state.borrow());
            *member.is_alive.borrow() && state.open && matches!(state.role, Role::Primary { .. })
        })
    }

    pub fn is_whole(&self) -> bool {
        self.serving().is_some()
            && self.members.iter().all(|member| *member.is_alive.borrow() && member.state.borrow().open)
    }

    /// It falls silent and closes no connection, as when its node loses power.
    pub fn crash(&mut self, ordinal: usize) {
        self.converge();
        self.members[ordinal].is_alive.send_replace(false);
        self.wake.notify_one();
    }

    pub fn boot(&mut self, ordinal: usize) {
        let (now, member) = (self.started.elapsed(), &mut self.members[ordinal]);
        member.machine = new_machine(member.machine.volume.clone());
        (member.source, member.is_waiting, member.heard_primary) = (None, false, now);
        member.is_alive.send_replace(true);
        self.converge();
    }

    /// Gives whether all is calm.
    fn converge(&mut self) -> bool {
        let alive: Vec<_> = (0..3).filter(|ordinal| *self.members[*ordinal].is_alive.borrow()).collect();
        while alive.iter().filter(|ordinal| self.step(**ordinal, &alive)).count() > 0 {}
        self.routed.is_none_or(|routed| alive.contains(&routed))
    }

    fn streams(&self, replica: usize, alive: &[usize]) -> Option<usize> {
        let id = self.members[replica].machine.volume.id;
        self.members[replica].source.filter(|source| {
            let role = &self.members[*source].state.borrow().role;
            alive.contains(source) && matches!(role, Role::Primary { followers, .. } if followers.contains(&id))
        })
    }

    /// Gives whether anything happened.
    fn step(&mut self, ordinal: usize, alive: &[usize]) -> bool {
        let (now, source) = (self.started.elapsed(), self.streams(ordinal, alive));
        let acknowledgers = alive.iter().filter(|other| self.streams(**other, alive) == Some(ordinal)).count() as u8;
        let data = self.members.each_ref().map(|member| member.data);
        let member = &mut self.members[ordinal];
        let news = Surroundings { offered: member.offered.take().map(Arc::new), ..Surroundings::default() };
        if let Some(offered) = member.machine.to_store(&news) {
            if member.machine.record().map(|record| record.primary) != Some(offered.record.primary) {
                member.heard_primary = now;
            }
            member.machine.stored(offered.clone(), now);
        }
        let wanted = member.machine.record().and_then(|record| record.primary);
        let leader = alive
            .iter()
            .copied()
            .find(|other| *other != ordinal && Some(self.members[*other].machine.volume.id) == wanted);
        let primary =
            leader.map(|leader| (self.members[leader].address, Arc::new(self.members[leader].state.borrow().clone())));
        let member = &mut self.members[ordinal];
        member.heard_primary = if primary.is_some() { now } else { member.heard_primary };
        let primary_silence = now - member.heard_primary;
        let around = Surroundings {
            now,
            primary,
            primary_silence,
            hears_operator: true,
            listeners: acknowledgers,
            ..Surroundings::default()
        };

        member.data = source.map_or(member.data, |source| data[source]);
        let seen =
            Observation { marker: member.data.0, streaming: source.is_some(), acknowledgers, ..Observation::default() };
        if matches!(member.state.borrow().server, ServerState::Starting | ServerState::Running)
            && member.machine.volume.has_data
        {
            member.machine.observed(Some(seen.clone()), now);
        }
        if member.is_waiting && member.machine.record().is_some_and(|record| acknowledgers >= record.enforce.acks) {
            member.is_waiting = false;
            member.machine.mark_ended(Ok(()), now);
        }
        member.machine.hear(&around);
        let action = member.machine.next(&around);
        if let Some(action) = &action {
            member.act(action, leader.map(|leader| (leader, data[leader])), seen, &around);
        }
        let settings = member.machine.settings();
        let configuration = settings.map(|settings| Configuration {
            parameters: Some(digest(&settings.parameters)),
            requires_tls: settings.requires_tls,
            certificates: self.certificates.clone(),
            ..Configuration::default()
        });
        let state = MemberState { configuration, ..member.machine.state(&around).for_operator() };
        let is_news = member.state.send_if_modified(|known| std::mem::replace(known, state.clone()) != state);
        is_news || action.is_some()
    }
}

impl Member {
    fn act(
        &mut self,
        action: &Action,
        leader: Option<(usize, (Option<Stamp>, Position))>,
        seen: Observation,
        around: &Surroundings,
    ) {
        self.machine.begin(action, around.now);
        let (mut id, mut outcome) = (self.machine.volume.id, Outcome::Done);
        match action {
            Action::Clone { .. } | Action::Rewind { .. } => {
                (id, self.data, self.source) = (MemberId(rand::random()), leader.unwrap().1, None);
            }
            Action::Fence => {
                self.source = None;
                let fence = Fence { position: self.data.1, ..Fence::default() };
                outcome = Outcome::Fenced { fence, seen: Observation { streaming: false, ..seen } };
            }
            Action::Follow { .. } => self.source = leader.map(|(ordinal, _)| ordinal),
            Action::Mark(stamp) => (self.data, self.is_waiting) = ((Some(*stamp), Position(self.data.1.0 + 1)), true),
            Action::StepDown { .. } => self.is_waiting = false,
            _ => {}
        }
        let has_server = !action.replaces_data() && *action != Action::Kill;
        self.machine.end(
            action,
            Ended { format: Default::default(), result: Ok(outcome), id, has_data: true, has_server },
            around,
        );
    }
}
