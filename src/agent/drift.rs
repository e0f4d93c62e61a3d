//! Takes digests of a primary's users and databases, and gives the one to tell the operator, which syncs them when it
//! changes. So what is dropped in SQL soon comes back, and an operator with nothing to do stays idle.

use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Drift {
    next_look: Duration,
    last_seen: Option<String>,
}

impl Drift {
    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.next_look
    }

    /// Gives the digest once it has stood still. A tool that drops something and makes it again must not find that
    /// the operator has made it in between.
    pub fn saw(&mut self, digest: String, now: Duration) -> Option<String> {
        self.next_look = now + LOOK_EVERY;
        self.last_seen.replace(digest.clone()).filter(|former| *former == digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passing_state_is_never_told() {
        let mut drift = Drift::default();
        let told = ["whole", "whole", "dropped", "anew", "anew"].map(|seen| drift.saw(seen.into(), Duration::ZERO));
        assert_eq!(told.into_iter().flatten().collect::<Vec<_>>(), ["whole", "anew"]);
    }
}
