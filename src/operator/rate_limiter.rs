//! The limit on requests to the API server, and who may use what is left of it.
//!
//! It is a token bucket. Less pressing requests leave part of it untouched, so a failover finds room at once.

use std::num::NonZeroU32;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use crate::util::lock;

/// After a quiet time, the requests of this long may go at once.
const BURST: Duration = Duration::from_secs(2);
/// How much of the burst may be used up when a request of each kind goes.
const FOLLOW_UP: Duration = Duration::from_millis(1400);
const ROUTINE: Duration = Duration::from_millis(1000);
const EVENT: Duration = Duration::from_millis(600);

pub struct RateLimiter {
    interval: Duration,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
    /// Routine requests go in the order of their arrival.
    routine_line: tokio::sync::Mutex<()>,
}

impl RateLimiter {
    pub fn new(per_second: NonZeroU32) -> Self {
        let interval = Duration::from_secs(1) / per_second.get();
        Self { interval, full_at: Mutex::new(Instant::now()), routine_line: tokio::sync::Mutex::default() }
    }

    /// Waits only for the limit itself, and for others of its kind.
    pub async fn take_first(&self) {
        let now = Instant::now();
        let turn = self.reserve(now);
        if turn > now {
            sleep_until(turn).await;
        }
    }

    /// For what follows an urgent write. Gives whether there is room just now.
    pub fn try_follow_up(&self) -> bool {
        self.try_take(FOLLOW_UP, Instant::now()).is_ok()
    }

    pub async fn take_routine(&self) {
        let _in_line = self.routine_line.lock().await;
        self.take(ROUTINE).await;
    }

    pub async fn take_last(&self) {
        self.take(EVENT).await;
    }

    async fn take(&self, most_used: Duration) {
        while let Err(wait) = self.try_take(most_used, Instant::now()) {
            sleep(wait).await;
        }
    }

    /// When one more request may go.
    fn reserve(&self, now: Instant) -> Instant {
        let mut full_at = lock(&self.full_at);
        *full_at = now.max(*full_at) + self.interval;
        now + full_at.duration_since(now).saturating_sub(BURST)
    }

    /// Fails with the time after which to try again.
    fn try_take(&self, most_used: Duration, now: Instant) -> Result<(), Duration> {
        let mut full_at = lock(&self.full_at);
        let excess = full_at.duration_since(now).saturating_sub(most_used);
        if !excess.is_zero() {
            return Err(excess);
        }
        *full_at = now.max(*full_at) + self.interval;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_requests_go_at_the_rate() {
        let (rate_limiter, now) = (RateLimiter::new(NonZeroU32::new(2).unwrap()), Instant::now());
        let waits: Vec<_> = (0..7).map(|_| (rate_limiter.reserve(now) - now).as_millis()).collect();
        assert_eq!(waits, [0, 0, 0, 0, 500, 1000, 1500]);
        let later = now + Duration::from_secs(60);
        assert_eq!(rate_limiter.reserve(later), later);
    }

    #[test]
    fn each_kind_of_request_leaves_room_for_the_more_pressing() {
        let (rate_limiter, now) = (RateLimiter::new(NonZeroU32::new(100).unwrap()), Instant::now());
        let taken = [EVENT, ROUTINE, FOLLOW_UP]
            .map(|kind| (0..).take_while(|_| rate_limiter.try_take(kind, now).is_ok()).count());
        assert_eq!(taken, [61, 40, 40]);
        assert_eq!((0..).take_while(|_| rate_limiter.reserve(now) == now).count(), 59);
    }
}
