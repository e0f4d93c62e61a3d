//! What sessions have last learnt of a database's stored code, and when.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::util::lock;

/// A pooled session is trusted to be unchanged only by what was learnt so lately.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct Learnt<T> {
    last: Mutex<Option<(Instant, T)>>,
    doubted_at: Mutex<Option<Instant>>,
    /// Held by the session that asks the server, so that a hundred others needn't.
    pub asking: tokio::sync::Mutex<()>,
}

impl<T> Default for Learnt<T> {
    fn default() -> Self {
        Self { last: Mutex::default(), doubted_at: Mutex::default(), asking: tokio::sync::Mutex::default() }
    }
}

impl<T: Clone> Learnt<T> {
    pub fn set(&self, asked_at: Instant, value: T) {
        *lock(&self.last) = Some((asked_at, value));
    }

    /// A session may have changed the code.
    pub fn doubt(&self) {
        *lock(&self.doubted_at) = Some(Instant::now());
    }

    pub fn last(&self) -> Option<(Instant, T)> {
        lock(&self.last).clone()
    }

    pub fn fresh(&self) -> Option<T> {
        let is_fresh = |asked_at: Instant| asked_at.elapsed() < FRESH_FOR && Some(asked_at) > *lock(&self.doubted_at);
        self.last().filter(|(asked_at, _)| is_fresh(*asked_at)).map(|(_, value)| value)
    }
}
