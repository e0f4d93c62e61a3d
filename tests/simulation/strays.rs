//! The transactions that a MySQL replica logs by itself. They change no data, so they are kept beside the log.

use database_operator::api::Engine;
use database_operator::engine::Fence;
use database_operator::protocol::{Gtid, GtidSet, Position, Record};

use crate::rules::BrokenRule;
use crate::world::World;

#[derive(Clone, Default)]
pub struct Strays {
    /// All that its server has executed.
    pub held: GtidSet,
    /// Those that it has logged since it last was a primary, and so can tell by itself.
    pub own: GtidSet,
}

impl World {
    pub fn log_strays(&mut self, pod: usize, count: u32) {
        if self.engine != Engine::Mysql || !self.running(pod).is_some_and(|server| server.follows()) {
            return;
        }
        self.counts.add("bursts of strays", 1);
        let volume = self.volume(pod);
        let (source, strays) = (volume.id.to_string(), &mut volume.strays);
        for _ in 0..count {
            let gtid = Gtid { number: strays.held.logged_by(&source).len() + 1, source: source.clone() };
            strays.held.insert(&gtid);
            strays.own.insert(&gtid);
        }
    }

    /// A stray that neither the member nor its record knows for one passes for a transaction of the history.
    pub fn fence(&self, pod: usize, record: &Record) -> Option<Fence> {
        let volume = self.pods[pod].volume.as_ref()?;
        let Strays { held, own } = &volume.strays;
        let counted = match self.broken_rule {
            Some(BrokenRule::CountStrays) => held.len(),
            _ => held.without(own).without(&record.strays).len(),
        };
        Some(Fence { position: Position(self.history.length(volume.data?) + counted), strays: own.clone() })
    }

    /// Whether a replica holds no stray that the primary lacks. Otherwise the primary is copied in its place.
    pub fn may_donate(&self, donor: usize, primary: Option<usize>) -> bool {
        let held = |pod: usize| self.pods[pod].volume.as_ref().map(|volume| &volume.strays.held);
        held(donor).zip(primary.and_then(held)).is_some_and(|(its, primarys)| its.is_subset_of(primarys))
    }

    /// A clone or a stream brings the source's strays along.
    pub fn pass_on_strays(&mut self, source: usize, pod: usize) {
        let held = self.volume(source).strays.held.clone();
        if !held.is_empty() {
            self.volume(pod).strays.held = self.volume(pod).strays.held.with(&held);
        }
    }
}
