//! Three simulated members. Each has the agent's real decisions, and a server that does at once what it is told.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use database_operator::agent::mind::{Action, Mind, Surroundings};
use database_operator::engine::{Fence, Observation};
use database_operator::protocol::{
    Assignment, Configuration, MemberId, MemberState, Position, Role, Server, Stamp, digest,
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
    mind: Mind,
    data: (Option<Stamp>, Position),
    source: Option<usize>,
    /// As a primary: its latest marker isn't acknowledged yet.
    is_waiting: bool,
    heard_primary: Duration,
}

impl Group {
    pub fn start(addresses: [IpAddr; 3], identity: &Identity) -> Shared {
        let member = |address| {
            let mind = Mind::new(MemberId(rand::random()), false, None, false);
            Member {
                state: watch::Sender::new(mind.state(&Surroundings::default())),
                is_alive: watch::Sender::new(true),
                offered: None,
                address,
                mind,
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
        let own = Arc::clone(&group);
        tokio::spawn(async move {
            loop {
                let pause = Duration::from_millis(if lock(&own).converge() { 1000 } else { 100 });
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
        self.serving().is_some() && self.members.iter().all(|own| *own.is_alive.borrow() && own.state.borrow().open)
    }

    /// It falls silent and closes no connection, as when its node loses power.
    pub fn crash(&mut self, ordinal: usize) {
        self.converge();
        self.members[ordinal].is_alive.send_replace(false);
        self.wake.notify_one();
    }

    pub fn boot(&mut self, ordinal: usize) {
        let (now, member) = (self.started.elapsed(), &mut self.members[ordinal]);
        member.mind = Mind::new(member.mind.id, true, member.mind.assignment.take(), false);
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
        let id = self.members[replica].mind.id;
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
        let own = &mut self.members[ordinal];
        if let Some(offered) = own.offered.take().filter(|offered| own.mind.accepts(offered)) {
            if own.mind.record().map(|record| record.primary) != Some(offered.record.primary) {
                own.heard_primary = now;
            }
            own.mind.assignment = Some(offered);
        }
        let wanted = own.mind.record().and_then(|record| record.primary);
        let leader =
            alive.iter().copied().find(|other| *other != ordinal && Some(self.members[*other].mind.id) == wanted);
        let primary = leader.map(|leader| (self.members[leader].address, self.members[leader].state.borrow().clone()));
        let own = &mut self.members[ordinal];
        own.heard_primary = if primary.is_some() { now } else { own.heard_primary };
        let primary_silence = now - own.heard_primary;
        let around = Surroundings {
            now,
            primary,
            primary_silence,
            hears_operator: true,
            lacks_primary: false,
            listeners: acknowledgers,
        };

        own.data = source.map_or(own.data, |source| data[source]);
        let seen =
            Observation { marker: own.data.0, streaming: source.is_some(), acknowledgers, ..Observation::default() };
        if matches!(own.state.borrow().server, Server::Starting | Server::Running) && own.mind.has_data {
            own.mind.observed(Some(seen.clone()), now);
        }
        if own.is_waiting && own.mind.record().is_some_and(|record| acknowledgers >= record.enforce.acks) {
            own.is_waiting = false;
            own.mind.mark_ended(true, now);
        }
        own.mind.hear(&around);
        let action = own.mind.next(&around);
        if let Some(action) = &action {
            own.act(action, leader.map(|leader| (leader, data[leader])), seen, now);
        }
        let settings = own.mind.assignment.as_ref().map(|assignment| &assignment.settings);
        let configuration = settings.map(|settings| Configuration {
            parameters: Some(digest(&settings.parameters)),
            requires_tls: settings.requires_tls,
            certificates: self.certificates.clone(),
            ..Configuration::default()
        });
        let state = MemberState { version: "17.6".into(), configuration, ..own.mind.state(&around) };
        let is_news = own.state.send_if_modified(|known| std::mem::replace(known, state.clone()) != state);
        is_news || action.is_some()
    }
}

impl Member {
    fn act(
        &mut self,
        action: &Action,
        leader: Option<(usize, (Option<Stamp>, Position))>,
        seen: Observation,
        now: Duration,
    ) {
        self.mind.begin(action);
        self.mind.finish(action, now);
        match action {
            Action::Initialise | Action::Kill => self.mind.stopped(),
            Action::Rebuild { .. } => {
                (self.mind.id, self.data, self.source) = (MemberId(rand::random()), leader.unwrap().1, None);
                self.mind.stopped();
            }
            Action::Fence => {
                self.source = None;
                self.mind.fenced(
                    Fence { position: self.data.1, ..Fence::default() },
                    Observation { streaming: false, ..seen },
                    now,
                );
            }
            Action::Follow { .. } => self.source = leader.map(|(ordinal, _)| ordinal),
            Action::Mark(stamp) => (self.data, self.is_waiting) = ((Some(*stamp), Position(self.data.1.0 + 1)), true),
            Action::StepDown { .. } => self.is_waiting = false,
            Action::Start { .. } | Action::Promote(_) | Action::Enforce(_) | Action::Open { .. } | Action::Close => {}
        }
    }
}
