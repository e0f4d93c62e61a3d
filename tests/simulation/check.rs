//! Safety. Takes the world after a step, and gives the promise that it breaks, if any.

use std::rc::Rc;

use database_operator::plan::replication::{Decision, Member};
use database_operator::protocol::{Capability, MemberId, MemberState, Ordinal, Record, Role, ServerState};

use crate::history::Log;
use crate::rules;
use crate::world::World;

pub type Checked = Result<(), Violation>;

#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// It acknowledged a commit that isn't in one history with the others.
    ForkedHistory {
        pod: usize,
    },
    TooFewCopies {
        copies: usize,
        promised: usize,
    },
    PrimaryLacksCommit(MemberId),
    /// Some voters that are enough for an election would elect it, and it lacks an acknowledged commit.
    CouldElect(MemberId),
    /// It streams on top of data that its source doesn't have, and MySQL wouldn't notice.
    DivergedReplica {
        pod: usize,
    },
    /// It gave the primary's new catalogs table files that aren't the primary's.
    LinkedOtherData {
        pod: usize,
    },
    /// It gave up its old data although the record may yet go back to that.
    ConvertedBeforeItsTime {
        pod: usize,
    },
    /// The faults ended, and the Database neither healed nor had a reason to ask for a person.
    Stuck(Option<Box<Decision>>),
    IllegalTransition,
    /// It had healed, and then changed again.
    Restless,
}

/// A voter that still has its data.
#[derive(Clone, Copy)]
struct Voter {
    id: MemberId,
    ordinal: Ordinal,
    log: Log,
    is_complete: bool,
}

impl World {
    /// A client of `pod` has seen the last commit of `log` succeed.
    pub fn acknowledge(&mut self, pod: usize, log: Log) -> Checked {
        match self.acknowledged {
            _ if Some(self.history.marker(log).epoch) <= self.given_up => {}
            Some(known) if self.history.holds(known, log) => {}
            Some(known) if !self.history.holds(log, known) => return Err(Violation::ForkedHistory { pod }),
            _ => (self.acknowledged, self.is_unchecked) = (Some(log), true),
        }
        Ok(())
    }

    /// The member's log, if it still exists.
    pub fn log_of(&self, id: MemberId, ordinal: Ordinal) -> Option<Log> {
        let volume = self.pods[usize::from(ordinal)].volume.as_ref()?;
        if volume.id.0 == id.0 && !volume.is_old_copy { volume.data } else { None }
    }

    /// Acknowledged commits form one log, so whoever holds the last holds them all. A record that was lost is
    /// still the one that counts, until another is written.
    pub fn check(&mut self) -> Checked {
        if !std::mem::take(&mut self.is_unchecked) {
            return Ok(());
        }
        let (Some(acknowledged), Some(record)) = (self.acknowledged, self.api.latest()) else { return Ok(()) };
        let (mut copies, mut voters) = (0, Vec::with_capacity(record.voters.len()));
        let last_primary = record.primary.or(record.previous);
        for (&id, &ordinal) in &record.voters {
            let living = self.log_of(id, ordinal);
            // A voter that is gone counts for what it held: it will never report, so no election rests on it.
            let log = living.or_else(|| Some(self.departed.iter().find(|(departed, _)| *departed == id)?.1));
            let is_complete = log.is_some_and(|log| self.history.holds(log, acknowledged));
            if !is_complete && last_primary == Some(id) {
                return Err(Violation::PrimaryLacksCommit(id));
            }
            copies += usize::from(is_complete);
            if let Some(log) = living {
                voters.push(Voter { id, ordinal, log, is_complete });
            }
        }
        let promised = usize::from(record.acks) + 1;
        if copies < promised {
            return Err(Violation::TooFewCopies { copies, promised });
        }
        if copies == record.voters.len() { Ok(()) } else { self.look_ahead(record, &voters) }
    }

    /// With enough copies, every quorum has a voter that holds all. So an election can only go wrong if one that
    /// doesn't could be taken for its equal or better, and then the planner is asked about every set of voters.
    fn look_ahead(&self, record: &Rc<Record>, voters: &[Voter]) -> Checked {
        let could_pass_for = |lacking: &Voter, complete: &Voter| {
            let (lacking, complete) = (self.history.head(lacking.log), self.history.head(complete.log));
            lacking.epoch > complete.epoch || lacking.position >= complete.position
        };
        let is_rival = |voter: &Voter| {
            !voter.is_complete && voters.iter().any(|other| other.is_complete && could_pass_for(voter, other))
        };
        let rivals = voters.iter().enumerate().fold(0, |set, (bit, voter)| set | u32::from(is_rival(voter)) << bit);
        if rivals == 0 {
            return Ok(());
        }
        let fence = Record {
            epoch: record.epoch.next(),
            primary: None,
            previous: record.primary.or(record.previous),
            change: None,
            upgrade: None,
            ..Record::clone(record)
        };
        let mut cluster = self.operators[0].cluster.clone();
        (cluster.uid, cluster.record, cluster.force_promote) = (fence.uid.clone(), Some(fence.clone()), None);
        cluster.suspended = false;
        cluster.members = voters.iter().map(|voter| (voter.ordinal, self.fenced(voter, &fence))).collect();
        for answering in (1..1u32 << voters.len()).filter(|set| set & rivals != 0) {
            for (bit, voter) in voters.iter().enumerate() {
                cluster.members.entry(voter.ordinal).or_default().connected = answering >> bit & 1 == 1;
            }
            if let Decision::Write(next) = rules::decide(self.broken_rule, &cluster)
                && let Some(winner) = voters.iter().find(|voter| next.primary == Some(voter.id) && !voter.is_complete)
            {
                return Err(Violation::CouldElect(winner.id));
            }
        }
        Ok(())
    }

    /// The voter once it has reported, and with every preference against it if it would be the right choice.
    fn fenced(&self, voter: &Voter, fence: &Record) -> Member {
        let state = MemberState {
            import: None,
            standby: None,
            streams: Default::default(),
            gateways: Default::default(),
            capabilities: Capability::all(),
            archive: None,
            restore: None,
            joined: None,
            configuration: None,
            disk: None,
            id: voter.id,
            has_data: true,
            record: Some(fence.clone()),
            server: ServerState::Running,
            role: Role::Fenced { head: self.history.head(voter.log) },
            marker: Some(self.history.marker(voter.log)),
            open: false,
            leaving: voter.is_complete,
            version: String::new(),
            problem: None,
            primary_silent: false,
            strays: Default::default(),
            beat: None,
            gaps: Vec::new(),
            stale: false,
            data: Default::default(),
            donor: None,
            upgrade: None,
        };
        Member { state: Some(state), ..Member::default() }
    }
}
