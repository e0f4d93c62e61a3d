//! Which Database gets a pass next. Each has at most one at a time, and its own timer and backoff.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::api::names::Names;
use crate::util::{backoff, lock};

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Names>,
    /// Those that are ready, and those that changed during their pass.
    wanted: HashSet<Names>,
    running: HashSet<Names>,
    timers: HashMap<Names, Instant>,
    failures: HashMap<Names, u32>,
}

impl State {
    fn add(&mut self, names: Names) {
        if self.wanted.insert(names.clone()) && !self.running.contains(&names) {
            self.ready.push_back(names);
        }
    }
}

impl Queue {
    /// A change skips the backoff, which must never hold up a failover.
    pub fn add(&self, names: Names) {
        lock(&self.state).add(names);
        self.changed.notify_one();
    }

    pub fn release_due(&self) {
        let now = Instant::now();
        let due: Vec<_> = lock(&self.state).timers.extract_if(|_, at| *at <= now).collect();
        due.into_iter().for_each(|(names, _)| self.add(names));
    }

    /// Waits until a Database wants a pass and fewer than `most` are running.
    pub async fn next(&self, most: usize) -> Names {
        loop {
            {
                let mut state = lock(&self.state);
                if state.running.len() < most
                    && let Some(names) = state.ready.pop_front()
                {
                    state.wanted.remove(&names);
                    state.running.insert(names.clone());
                    return names;
                }
            }
            self.changed.notified().await;
        }
    }

    /// `outcome` is `None` after a failure, and otherwise says when to look again, if ever.
    pub fn finish(&self, names: Names, outcome: Option<Option<Duration>>) {
        let mut state = lock(&self.state);
        let failures = state.failures.remove(&names).unwrap_or(0);
        let delay = outcome.unwrap_or_else(|| {
            state.failures.insert(names.clone(), failures + 1);
            Some(backoff(failures, Duration::from_secs(30)))
        });
        match delay {
            Some(delay) => state.timers.insert(names.clone(), Instant::now() + delay),
            None => state.timers.remove(&names),
        };
        state.running.remove(&names);
        if state.wanted.contains(&names) {
            state.ready.push_back(names);
        }
        self.changed.notify_one();
    }

    pub async fn drained(&self) {
        while !lock(&self.state).running.is_empty() {
            self.changed.notified().await;
        }
    }

    pub fn depth(&self) -> usize {
        lock(&self.state).ready.len()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn names(name: &str) -> Names {
        Names { namespace: "test".into(), name: name.into() }
    }

    #[test]
    fn changes_during_a_pass_give_one_more_pass_after_it() {
        let queue = Queue::default();
        queue.add(names("a"));
        assert_eq!(queue.next(8).now_or_never(), Some(names("a")));
        queue.add(names("a"));
        queue.add(names("a"));
        assert_eq!(queue.next(8).now_or_never(), None);
        queue.finish(names("a"), Some(None));
        assert_eq!(queue.next(8).now_or_never(), Some(names("a")));
        queue.finish(names("a"), Some(None));
        assert_eq!(queue.next(8).now_or_never(), None);
    }

    #[test]
    fn each_database_backs_off_by_itself_and_no_more_run_than_allowed() {
        let queue = Queue::default();
        for (name, outcome) in [("a", None), ("a", None), ("b", None), ("c", None), ("c", Some(None))] {
            queue.add(names(name));
            assert_eq!(queue.next(1).now_or_never(), Some(names(name)));
            queue.finish(names(name), outcome);
        }
        assert_eq!(lock(&queue.state).failures, [(names("a"), 2), (names("b"), 1)].into());
        queue.add(names("a"));
        queue.add(names("b"));
        assert!(queue.next(1).now_or_never().is_some());
        assert_eq!(queue.next(1).now_or_never(), None);
    }
}
