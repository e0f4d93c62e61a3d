//! All that the passes share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Options;
use super::accounts::AccountSyncs;
use super::cache::Cache;
use super::certificates::CheckedCertificates;
use super::client::Clients;
use super::events::Events;
use super::leader::Leadership;
use super::links::Links;
use super::metrics::Metrics;
use super::queue::Queue;
use super::rate_limiter::RateLimiter;
use super::references::References;

pub struct Context {
    pub options: Options,
    pub clients: Clients,
    pub rate_limiter: Arc<RateLimiter>,
    pub queue: Arc<Queue>,
    pub cache: Cache,
    /// The watches that haven't had their first list.
    pub unsynced: AtomicUsize,
    pub events: Events,
    pub certificates: CheckedCertificates,
    pub references: References,
    pub links: Links,
    pub accounts: AccountSyncs,
    pub leadership: Leadership,
    pub metrics: Metrics,
}

impl Context {
    pub fn is_synced(&self) -> bool {
        self.unsynced.load(Ordering::Acquire) == 0
    }
}
