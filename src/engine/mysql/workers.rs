//! Has a replica apply its log with one worker while several only get in each other's way.
//!
//! Workers must commit in the primary's order. One that scans a table without a key runs into the locks of a later
//! one, which is then rolled back and sleeps for a second. Under such a load a replica applies a few transactions a
//! second, and a failover waits for all of them. One worker can't deadlock, but is slower for any other load.

use std::time::{Duration, Instant};

/// Retries that are no further apart than this follow straight on each other's sleep.
const STREAK_GAP: Duration = Duration::from_millis(1500);
/// After this long, several workers get another try.
const ALONE_FOR: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Workers {
    /// The server's count, at the last look.
    retries: u64,
    /// When the first and the last retry of the current streak were seen.
    streak: Option<(Instant, Instant)>,
    alone_since: Option<Instant>,
}

impl Workers {
    /// Takes the server's count of retries. Gives the value that `replica_parallel_workers` should get, if another.
    pub fn judge(&mut self, retries: u64, now: Instant) -> Option<&'static str> {
        let has_retried = std::mem::replace(&mut self.retries, retries) < retries;
        if self.alone_since.is_some() {
            return self.alone_since.take_if(|since| now - *since >= ALONE_FOR).map(|_| "DEFAULT");
        }
        if !has_retried {
            return None;
        }
        let first = self.streak.filter(|(_, last)| now - *last <= STREAK_GAP).map_or(now, |(first, _)| first);
        self.streak = Some((first, now));
        self.alone_since = (now - first > STREAK_GAP).then_some(now);
        self.alone_since.map(|_| "1")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(retries_at_seconds: &[(u64, u64)]) -> Vec<(u64, &'static str)> {
        let (mut workers, start) = (Workers::default(), Instant::now());
        let judge = |&(second, retries): &(u64, u64)| {
            Some((second, workers.judge(retries, start + Duration::from_secs(second))?))
        };
        retries_at_seconds.iter().filter_map(judge).collect()
    }

    #[test]
    fn only_one_retry_after_another_takes_the_other_workers_away_and_only_for_a_while() {
        assert_eq!(changes(&[(0, 3), (1, 3), (3, 4), (6, 5), (7, 6), (9, 7)]), []);
        assert_eq!(
            changes(&[(0, 1), (1, 2), (2, 3), (3, 3), (301, 3), (302, 3), (303, 3)]),
            [(2, "1"), (302, "DEFAULT")]
        );
    }
}
