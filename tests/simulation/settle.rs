//! Liveness. Takes a world whose faults have ended, and gives whether it heals and then stays as it is.

use database_operator::api::names::FORCE_PROMOTE_ANNOTATION;
use database_operator::api::{ConditionType, Phase};
use database_operator::plan::replication::{Blocked, Decision, Request};
use database_operator::protocol::{Epoch, Ordinal, Record};

use crate::check::{Checked, Violation};
use crate::scenario::PODS;
use crate::world::{World, note};

/// Longer than the longest timeout of the planner and the agent.
const ROUNDS_TO_HEAL: u64 = 400;
/// A person acts once the planner has asked for this long.
const ROUNDS_OF_ASKING: u32 = 8;
const ROUNDS_AT_REST: u64 = 3;

pub const NEEDED_A_PERSON: &str = "runs that needed a person";

impl World {
    pub fn settle(&mut self) -> Checked {
        self.end_faults();
        let (mut asking, mut commits) = (0, None);
        for _ in 0..ROUNDS_TO_HEAL {
            self.run_next_round()?;
            self.attend_to_upgrade();
            if self.is_whole() {
                // The planner may have one more thing to do once it has heard the latest.
                self.listen(0);
                self.pass(0)?;
            }
            // It has healed only once a commit has gone through in that state.
            commits = self.is_whole().then(|| commits.unwrap_or(self.commits));
            if commits.is_some_and(|before| self.commits > before) {
                return self.rest();
            }
            let request = self.rightly_asks_for_a_person();
            asking = if request.is_some() { asking + 1 } else { 0 };
            if let Some(epoch) = request.filter(|_| asking == ROUNDS_OF_ASKING) {
                self.counts.0.insert(NEEDED_A_PERSON, 1);
                if !self.force_promotion(epoch) {
                    return Ok(());
                }
            }
        }
        note!(self, "it stays at {:?}", self.api.status().and_then(|status| status.condition(ConditionType::Ready)));
        Err(Violation::Stuck(self.operators[0].decision.clone().map(Box::new)))
    }

    fn run_next_round(&mut self) -> Checked {
        let round = self.dice.round();
        self.apply(round)
    }

    /// Whether exactly the members asked for exist, vote and serve, on one history, and the status says so.
    fn is_whole(&self) -> bool {
        let (database, replicas) = (&self.api.database, self.api.replicas());
        let (Some(status), Some(record)) = (self.api.status(), self.api.record()) else { return false };
        let Some(primary) = record.primary_ordinal().and_then(|ordinal| self.data(ordinal.into())) else {
            return false;
        };
        let seats = replicas.min(self.api.most_voters);
        let is_in_place = |number: usize| {
            let pod = &self.pods[number];
            if number >= replicas.into() {
                return pod.volume.is_none();
            }
            let (Some(agent), Some(volume), Some(_)) = (&pod.agent, &pod.volume, &pod.server) else { return false };
            let state = &agent.published;
            let has_all = |log| self.history.holds(primary, log) && self.history.marker(log) == record.stamp();
            let is_staying = !pod.told_to_stop
                && !volume.is_deleted
                && pod.image == database.spec.image
                && state.version == database.spec.version;
            let works = if state.leads(record) { !state.is_stalled() } else { state.is_streaming() };
            let is_told = state.record.as_ref().is_some_and(|stored| stored.epoch == record.epoch);
            let serves = works && is_told && state.open && !state.primary_silent;
            is_staying && serves && record.members().contains_key(&volume.id) && volume.data.is_some_and(has_all)
        };
        self.operators[0].decision == Some(Decision::Keep)
            && status.phase == Phase::Running
            && status.is(ConditionType::Ready)
            && Some(&record.uid) == database.metadata.uid.as_ref()
            && record.change.is_none()
            && record.upgrade.is_none()
            && (record.size, record.voters.len()) == (replicas, seats.into())
            && record.enforce.readers.len() == usize::from(replicas - seats)
            && (record.acks, record.enforce.acks) == (seats / 2, seats / 2)
            && (0..PODS).all(is_in_place)
    }

    /// More passes write nothing, not even those of an operator that has just started.
    fn rest(&mut self) -> Checked {
        note!(self, "healed");
        let version = self.api.version;
        for _ in 0..ROUNDS_AT_REST {
            self.run_next_round()?;
        }
        self.crash_operator(0, 0);
        self.listen(0);
        self.pass(0)?;
        if self.api.version == version && self.is_whole() { Ok(()) } else { Err(Violation::Restless) }
    }

    /// The epoch that the planner names, if it asks for a person and the volumes show that it has to.
    fn rightly_asks_for_a_person(&self) -> Option<Epoch> {
        let survivors = |record: &Record| {
            let exists = |(id, ordinal): (&_, &_)| self.log_of(*id, *ordinal).map(|_| *id);
            record.voters.iter().filter_map(exists).collect::<Vec<_>>()
        };
        match self.operators[0].decision.as_ref()? {
            Decision::Wait(Blocked::VotersLost { epoch }) => {
                let record = self.api.latest()?;
                let survivors = survivors(record);
                let has_last_primary = record.primary.or(record.previous).is_some_and(|id| survivors.contains(&id));
                let may_lack_a_commit = record.voters.len() - survivors.len() > record.acks.into();
                let was_recovering = record.primary.or(record.previous).is_none();
                (may_lack_a_commit && !has_last_primary && (self.lost_volumes > 0 || was_recovering)).then_some(*epoch)
            }
            Decision::Wait(Blocked::LostMembers { epoch, .. }) => {
                let stored = self.pods.iter().filter_map(|pod| Some(&pod.volume.as_ref()?.assignment.as_ref()?.record));
                let newest = stored.max_by_key(|record| record.stamp())?;
                (survivors(newest).len() < newest.voters.len()).then_some(*epoch)
            }
            // A recovery needs every voter's word, and a copy from before an upgrade can't start to give it.
            Decision::Wait(Blocked::CannotFence { pods, epoch, .. }) => {
                let record = self.api.latest()?;
                let is_from_before = |pod: &Ordinal| {
                    let volume = self.pods[usize::from(*pod)].volume.as_ref();
                    volume.is_some_and(|volume| volume.is_old_copy && volume.format.series != record.series)
                };
                (record.acks == 0 && pods.iter().all(is_from_before)).then_some(*epoch)
            }
            _ => None,
        }
    }

    /// Picks the member with the most, and accepts the loss of the rest. Gives whether any data is left.
    fn force_promotion(&mut self, epoch: Epoch) -> bool {
        let heads = (0..PODS).filter_map(|pod| Some((self.history.head(self.data(pod)?), pod)));
        let Some((_, pod)) = heads.max() else { return false };
        note!(self, "a person forces the promotion of pod {pod}");
        (self.acknowledged, self.given_up) = (None, Some(epoch));
        self.api.ask(FORCE_PROMOTE_ANNOTATION, Request { ordinal: pod as Ordinal, epoch });
        true
    }
}
