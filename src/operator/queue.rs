//! Which Database gets a pass next. Each has at most one at a time, and its own timer and backoff.
//!
//! There are two lanes, each with its own places, so that no amount of routine work holds up a failover.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::api::names::Names;
use crate::util::{backoff, lock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// News of a member that clients may depend on, and each step of a change of primary.
    Urgent,
    Routine,
}

impl Lane {
    pub fn of(is_urgent: bool) -> Self {
        if is_urgent { Self::Urgent } else { Self::Routine }
    }
}

/// When to look again even if nothing changes.
pub type Again = Option<(Duration, Lane)>;

#[derive(Clone)]
pub struct Pass {
    pub names: Names,
    pub lane: Lane,
    pub waited: Duration,
    /// Told when the same Database wants an urgent pass.
    pub overtaken: Arc<Notify>,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    lane: Lane,
    number: u64,
    since: Instant,
}

#[derive(Default)]
struct State {
    ready: BTreeMap<Slot, Names>,
    /// Those that are ready, and those that changed during their pass.
    wanted: HashMap<Names, Slot>,
    running: HashMap<Names, Pass>,
    timers: HashMap<Names, (Instant, Lane)>,
    alarms: HashMap<Names, Instant>,
    failures: HashMap<Names, u32>,
    /// Each one's number in the routine lane, which an urgent pass meanwhile doesn't cost it.
    seniority: HashMap<Names, u64>,
    arrivals: u64,
}

impl State {
    fn add(&mut self, names: Names, lane: Lane) {
        if self.wanted.get(&names).is_some_and(|place| place.lane <= lane) {
            return;
        }
        self.arrivals += 1;
        let number = match lane {
            Lane::Urgent => self.arrivals,
            Lane::Routine => *self.seniority.entry(names.clone()).or_insert(self.arrivals),
        };
        let place = Slot { lane, number, since: Instant::now() };
        if let Some(former) = self.wanted.insert(names.clone(), place) {
            self.ready.remove(&former);
        }
        match self.running.get(&names) {
            Some(pass) if lane == Lane::Urgent => pass.overtaken.notify_one(),
            Some(_) => {}
            None => drop(self.ready.insert(place, names)),
        }
    }

    /// Routine passes don't start while an urgent one waits, since they share the processor.
    fn start(&mut self, most: usize) -> Option<Pass> {
        let first = self.ready.first_entry()?;
        let lane = first.key().lane;
        if self.running.values().filter(|pass| pass.lane == lane).count() >= most {
            return None;
        }
        let (place, names) = first.remove_entry();
        let pass = Pass { names: names.clone(), lane, waited: place.since.elapsed(), overtaken: Arc::default() };
        self.wanted.remove(&names);
        if lane == Lane::Routine {
            self.seniority.remove(&names);
        }
        self.running.insert(names, pass.clone());
        Some(pass)
    }
}

impl Queue {
    /// A change skips the backoff, which must never hold up a failover.
    pub fn add(&self, names: Names, lane: Lane) {
        lock(&self.state).add(names, lane);
        self.changed.notify_one();
    }

    pub fn add_all(&self, all: impl IntoIterator<Item = Names>) {
        all.into_iter().for_each(|names| self.add(names, Lane::Routine));
    }

    /// An urgent pass after `delay`, whatever the running one asks for.
    pub fn add_later(&self, names: Names, delay: Duration) {
        lock(&self.state).alarms.entry(names).or_insert(Instant::now() + delay);
    }

    pub fn release_due(&self) {
        let now = Instant::now();
        let urgent: Vec<_> = lock(&self.state).alarms.extract_if(|_, at| *at <= now).collect();
        urgent.into_iter().for_each(|(names, _)| self.add(names, Lane::Urgent));
        let due: Vec<_> = lock(&self.state).timers.extract_if(|_, (at, _)| *at <= now).collect();
        due.into_iter().for_each(|(names, (_, lane))| self.add(names, lane));
    }

    /// Waits until a Database wants a pass and fewer than `most` are running in its lane.
    pub async fn next(&self, most: usize) -> Pass {
        loop {
            if let Some(pass) = lock(&self.state).start(most) {
                return pass;
            }
            self.changed.notified().await;
        }
    }

    /// `outcome` is `None` after a failure.
    pub fn finish(&self, Pass { names, lane, .. }: Pass, outcome: Option<Again>) {
        let mut state = lock(&self.state);
        let failures = state.failures.remove(&names).unwrap_or(0);
        let again = outcome.unwrap_or_else(|| {
            state.failures.insert(names.clone(), failures + 1);
            Some((backoff(failures, Duration::from_secs(30)), lane))
        });
        match again {
            Some((delay, lane)) => state.timers.insert(names.clone(), (Instant::now() + delay, lane)),
            None => state.timers.remove(&names),
        };
        state.running.remove(&names);
        if let Some(place) = state.wanted.get(&names).copied() {
            state.ready.insert(place, names);
        }
        self.changed.notify_one();
    }

    pub async fn drained(&self) {
        while !lock(&self.state).running.is_empty() {
            self.changed.notified().await;
        }
    }

    pub fn has_urgent(&self) -> bool {
        lock(&self.state).ready.first_key_value().is_some_and(|(place, _)| place.lane == Lane::Urgent)
    }

    pub fn depth(&self) -> usize {
        lock(&self.state).ready.len()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::Lane::*;
    use super::*;

    fn names(name: &str) -> Names {
        Names { namespace: "test".into(), name: name.into() }
    }

    fn start(queue: &Queue, most: usize, name: &str) -> Pass {
        let pass = queue.next(most).now_or_never().unwrap();
        assert_eq!(pass.names, names(name));
        pass
    }

    #[test]
    fn changes_during_a_pass_give_one_more_pass_after_it() {
        let queue = Queue::default();
        queue.add(names("a"), Routine);
        let pass = start(&queue, 8, "a");
        queue.add_all([names("a"), names("a")]);
        assert!(queue.next(8).now_or_never().is_none());
        queue.finish(pass, Some(None));
        queue.finish(start(&queue, 8, "a"), Some(None));
        assert!(queue.next(8).now_or_never().is_none());
    }

    #[test]
    fn each_database_backs_off_by_itself_and_no_more_run_than_allowed() {
        let queue = Queue::default();
        for (name, outcome) in [("a", None), ("a", None), ("b", None), ("c", None), ("c", Some(None))] {
            queue.add(names(name), Routine);
            queue.finish(start(&queue, 1, name), outcome);
        }
        assert_eq!(lock(&queue.state).failures, [(names("a"), 2), (names("b"), 1)].into());
        queue.add_all([names("a"), names("b")]);
        start(&queue, 1, "a");
        assert!(queue.next(1).now_or_never().is_none());
    }

    #[test]
    fn an_urgent_pass_waits_for_no_routine_one_and_interrupts_its_own() {
        let queue = Queue::default();
        queue.add_all(["a", "b", "c"].map(names));
        let routine = start(&queue, 1, "a");
        queue.add(names("c"), Urgent);
        queue.finish(start(&queue, 1, "c"), Some(None));
        assert!(routine.overtaken.notified().now_or_never().is_none());
        queue.add(names("a"), Urgent);
        assert!(routine.overtaken.notified().now_or_never().is_some());
        queue.finish(routine, Some(None));
        assert_eq!((start(&queue, 1, "a").lane, start(&queue, 1, "b").lane, queue.depth()), (Urgent, Routine, 0));
    }
}
