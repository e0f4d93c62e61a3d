//! The database servers. Takes the calls of the engine's traits and turns to run, and gives logs and commits.

use std::net::IpAddr;

use database_operator::agent::machine::Action;
use database_operator::api::Engine;
use database_operator::engine::{Delay, Observation};
use database_operator::protocol::{MemberId, Quorum, Stamp};

use crate::check::{Checked, Violation};
use crate::history::Log;
use crate::rules::BrokenRule;
use crate::scenario::PODS;
use crate::world::{World, note};

/// What a crash forgets. The log is on the volume, so recovery shows commits that nobody acknowledged.
#[derive(Clone, Default)]
pub struct Server {
    writable: bool,
    open: bool,
    /// Until there is one, no commit ends.
    quorum: Option<Quorum>,
    waiting: Vec<Waiting>,
    /// The last acknowledgement from each pod. It counts even if the replica has died since.
    confirmed: [Option<(MemberId, Log)>; PODS],
    last_marker: Option<Log>,
    /// The marker has been acknowledged, and the agent has yet to notice.
    pub mark_ended: bool,
    upstream: Option<IpAddr>,
    /// On MySQL it has said that it acknowledges nothing.
    as_reader: bool,
    streaming: bool,
    broken: bool,
    /// How far it has applied, while that is less than it has received.
    applied: Option<Log>,
}

#[derive(Clone, Copy)]
struct Waiting {
    log: Log,
    kind: Commit,
}

#[derive(Clone, Copy, PartialEq)]
enum Commit {
    Marker,
    Rows,
    /// On MySQL nobody can log in while it waits.
    AccountChange,
    /// Its client's session was ended.
    Abandoned,
}

impl Server {
    pub fn fall_off_log(&mut self) {
        self.broken |= self.upstream.is_some();
    }

    pub fn follows(&self) -> bool {
        self.upstream.is_some()
    }

    fn close(&mut self) {
        self.open = false;
        for waiting in self.waiting.iter_mut().filter(|waiting| waiting.kind == Commit::Rows) {
            waiting.kind = Commit::Abandoned;
        }
    }
}

impl World {
    /// The pod's server, unless it is stopped or frozen.
    pub fn running(&self, pod: usize) -> Option<&Server> {
        let pod = &self.pods[pod];
        if pod.until.server_frozen <= self.round { pod.server.as_ref() } else { None }
    }

    fn server(&mut self, pod: usize) -> &mut Server {
        self.pods[pod].server.as_mut().expect("the server runs")
    }

    pub fn append(&mut self, pod: usize, marker: Option<Stamp>) -> Log {
        let log = self.history.append(self.data(pod).expect("a server has data"), marker);
        self.set_data(pod, log);
        log
    }

    fn streams_from(&self, replica: usize, source: usize) -> bool {
        self.running(replica).is_some_and(|server| {
            server.streaming && server.upstream.and_then(|address| self.dial(replica, address)) == Some(source)
        })
    }

    fn is_silent_reader(&self, pod: usize) -> bool {
        self.engine == Engine::Mysql && self.pods[pod].server.as_ref().is_some_and(|server| server.as_reader)
    }

    fn acknowledgers(&self, pod: usize) -> u8 {
        (0..PODS).filter(|replica| self.streams_from(*replica, pod) && !self.is_silent_reader(*replica)).count() as u8
    }

    /// Whether a MySQL server has a commit of this kind that waits for replicas which aren't there.
    fn is_blocked_by(&self, pod: usize, blocks: fn(Commit) -> bool) -> bool {
        self.engine == Engine::Mysql
            && self.running(pod).is_some_and(|server| {
                server.waiting.iter().any(|waiting| blocks(waiting.kind))
                    && server.quorum.as_ref().is_none_or(|quorum| self.acknowledgers(pod) < quorum.acks)
            })
    }

    /// How far a replica that lags has applied.
    pub fn backlog_from(&self, pod: usize) -> Option<Log> {
        self.running(pod)?.applied.filter(|_| self.pods[pod].until.applying_nothing > self.round)
    }

    pub fn delay(&self, pod: usize) -> Delay {
        Delay { will_pass: false, keeps_replicas_out: self.is_blocked_by(pod, |_| true) }
    }

    pub fn observe(&self, pod: usize) -> Option<Observation> {
        let server = self.running(pod)?;
        let applied = self.backlog_from(pod).or(self.data(pod))?;
        Some(Observation {
            received: 0,
            index_rebuilds: 0,
            marker: Some(self.history.marker(applied)),
            beat: self.history.beat(applied),
            clock: self.history.clock(),
            has_backlog: self.engine == Engine::Mysql && self.backlog_from(pod).is_some(),
            streaming: server.streaming,
            gave_up: server.broken && self.engine == Engine::Mysql,
            broken: server.broken,
            acknowledgers: if server.writable && self.engine == Engine::Mysql { self.acknowledgers(pod) } else { 0 },
        })
    }

    /// What a clone or a rewind from `address` would get now.
    pub fn copy_from(&self, pod: usize, address: IpAddr) -> Option<Log> {
        let source = self.dial(pod, address).filter(|source| !self.is_blocked_by(*source, |_| true))?;
        let is_alike = self.pods[source].volume.as_ref()?.format.series == Some(self.running_version(pod));
        self.running(source).and(self.data(source)).filter(|_| is_alike)
    }

    /// Carries out an action on a server that runs.
    pub fn call_server(&mut self, pod: usize, action: &Action) -> Checked {
        let server = self.server(pod);
        match action {
            Action::Fence => (server.upstream, server.streaming) = (None, false),
            Action::Follow { address, as_reader, .. } => {
                (server.upstream, server.as_reader) = (Some(*address), *as_reader)
            }
            Action::Promote(_) => {
                server.close();
                (server.writable, server.upstream, server.streaming) = (true, None, false);
                self.volume(pod).strays.own = Default::default();
                // A new timeline begins before the first marker does.
                if self.engine == Engine::Postgresql {
                    self.append(pod, None);
                }
            }
            Action::Enforce(quorum) => server.quorum = Some(quorum.clone()),
            Action::Mark(stamp) => {
                let log = self.append(pod, Some(*stamp));
                self.server(pod).waiting.push(Waiting { log, kind: Commit::Marker });
            }
            Action::Open { writable } => {
                server.open = true;
                // Clients can now read whatever recovery brought back, so that must last too.
                if *writable {
                    let marker = server.last_marker;
                    self.acknowledge(pod, marker.or(self.data(pod)).expect("a server has data"))?;
                }
            }
            Action::StandReady => {}
            Action::Close => server.close(),
            Action::StepDown { gently } => self.step_down(pod, *gently)?,
            _ => unreachable!("{action:?} is no call to a server"),
        }
        Ok(())
    }

    pub fn step_down(&mut self, pod: usize, gently: bool) -> Checked {
        for replica in 0..PODS {
            if gently && self.streams_from(replica, pod) {
                self.stream(replica)?;
            }
        }
        let survives = self.engine == Engine::Mysql && self.running(pod).is_some_and(|own| own.waiting.is_empty());
        self.pods[pod].server = survives.then(Server::default);
        Ok(())
    }

    fn admits(&self, source: usize, replica: usize, id: MemberId) -> bool {
        let is_connected = self.pods[replica].server.as_ref().is_some_and(|server| server.streaming);
        let quorum = self.running(source).and_then(|server| server.quorum.as_ref());
        let has_account = |quorum: &Quorum| match self.engine {
            Engine::Mysql if self.is_silent_reader(replica) => quorum.readers.contains_key(&id),
            Engine::Mysql => self.counts_on(quorum, id),
            Engine::Postgresql => self.counts_on(quorum, id) || quorum.readers.contains_key(&id),
        };
        quorum.is_some_and(has_account)
            && (is_connected || !self.is_blocked_by(source, |kind| kind == Commit::AccountChange))
    }

    fn counts_on(&self, quorum: &Quorum, id: MemberId) -> bool {
        quorum.members.contains(&id) || self.broken_rule == Some(BrokenRule::ReplicaDecides)
    }

    /// A replica receives some of its source's log, and acknowledges it.
    pub fn stream(&mut self, pod: usize) -> Checked {
        let Some(&Server { upstream: Some(address), broken, .. }) = self.running(pod) else { return Ok(()) };
        let id = self.volume(pod).id;
        let source = self.dial(pod, address).filter(|source| !broken && self.admits(*source, pod, id));
        self.server(pod).streaming = false;
        let Some(source) = source else { return Ok(()) };
        if self.engine == Engine::Postgresql
            && self.volume(pod).format.series.clone() != self.volume(source).format.series
        {
            return Ok(());
        }
        let (Some(own), Some(mut sent)) = (self.data(pod), self.data(source)) else { return Ok(()) };
        if !self.history.holds(sent, own) {
            // Both engines turn away a replica that has more of the source's own log than the source.
            if self.volume(source).is_old_copy {
                return Ok(());
            }
            self.server(pod).broken = true;
            note!(self, "pod {pod} has diverged from pod {source}, which it follows");
            return if self.engine == Engine::Mysql { Err(Violation::DivergedReplica { pod }) } else { Ok(()) };
        }
        if self.mishap(4) {
            sent = self.history.cut(sent, self.history.length(own) + self.dice.below(3) as u64);
        }
        self.server(pod).streaming = true;
        self.pass_on_strays(source, pod);
        if sent != own {
            let lags = self.pods[pod].until.applying_nothing > self.round;
            self.server(pod).applied = lags.then(|| self.backlog_from(pod).unwrap_or(own));
            self.set_data(pod, sent);
            self.note_recovery_of_old_copy(pod, sent);
        }
        if !self.mishap(10) && !self.is_silent_reader(pod) {
            self.server(source).confirmed[pod] = Some((id, sent));
        }
        Ok(())
    }

    /// Clients write to any server that lets them, and the commits that have their acknowledgements end.
    pub fn commit(&mut self, pod: usize) -> Checked {
        let Some(server) = self.running(pod).filter(|server| server.writable) else { return Ok(()) };
        if server.open && server.waiting.len() < 12 {
            for _ in 0..self.dice.pick(&[0, 1, 1, 4]) {
                let kind = if self.mishap(16) { Commit::AccountChange } else { Commit::Rows };
                let log = self.append(pod, None);
                self.server(pod).waiting.push(Waiting { log, kind });
            }
        }
        while let Some(Waiting { log, kind }) = self.next_to_end(pod) {
            let server = self.server(pod);
            server.waiting.remove(0);
            match kind {
                Commit::Marker => (server.mark_ended, server.last_marker) = (true, Some(log)),
                Commit::Rows | Commit::AccountChange => {
                    self.commits += 1;
                    self.acknowledge(pod, log)?;
                }
                Commit::Abandoned => {}
            }
        }
        Ok(())
    }

    fn next_to_end(&self, pod: usize) -> Option<Waiting> {
        let server = self.pods[pod].server.as_ref()?;
        let (waiting, quorum) = (*server.waiting.first()?, server.quorum.as_ref()?);
        let mut acks = 0;
        for (id, log) in server.confirmed.iter().flatten() {
            acks += u8::from(self.history.holds(*log, waiting.log) && self.counts_on(quorum, *id));
        }
        (acks >= quorum.acks).then_some(waiting)
    }
}
