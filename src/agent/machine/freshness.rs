//! Takes the markers that a replica and its primary hold over time, and gives how old the replica's rows may be.
//!
//! It measures on this agent's clock alone, so nodes whose clocks differ don't make a replica look late.

use std::collections::VecDeque;
use std::time::Duration;

use crate::protocol::{Beat, Epoch};

/// Orders the markers of all primaries.
pub type Mark = (Epoch, Beat);

#[derive(Clone, Debug, Default)]
pub struct Freshness {
    /// The replica holds all that was committed by this time.
    current_at: Option<Duration>,
    /// The primary's markers that the replica lacks, each with the last time at which it was the newest.
    lacking: VecDeque<(Mark, Duration)>,
}

impl Freshness {
    /// `Duration::MAX` until it has caught up once.
    pub fn age(&self, now: Duration) -> Duration {
        self.current_at.map_or(Duration::MAX, |at| now.saturating_sub(at))
    }

    /// A marker older than `bound` is forgotten, since reaching it wouldn't make the replica fresh.
    pub fn primary_has(&mut self, mark: Mark, now: Duration, bound: Duration) {
        self.lacking.pop_back_if(|(last, _)| *last == mark);
        self.lacking.push_back((mark, now));
        while self.lacking.pop_front_if(|(_, at)| now.saturating_sub(*at) > bound).is_some() {}
    }

    pub fn replica_has(&mut self, held: Mark) {
        while let Some((_, at)) = self.lacking.pop_front_if(|(mark, _)| *mark <= held) {
            self.current_at = Some(at);
        }
    }

    /// Nobody commits, so a replica that was fresh stays so.
    pub fn nothing_commits(&mut self, now: Duration, bound: Duration) {
        if self.lacking.is_empty() && self.age(now) <= bound {
            self.current_at = Some(now);
        }
    }
}
