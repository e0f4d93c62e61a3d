//! What all of a gateway's tasks share.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, Semaphore};

use super::Options;
use super::ending::{Ending, Result};
use super::registry::Registry;
use super::routes::{Routes, Verdict, Wanted};
use super::settings::Loaded;
use crate::protocol::{MemberRoute, Move};
use crate::util::lock;

pub struct Gateway {
    pub options: Options,
    settings: Mutex<Arc<Loaded>>,
    pub routes: Mutex<Routes>,
    /// Wakes all who wait, when the routes or the settings have changed.
    pub news: Notify,
    pub sessions: Arc<Registry>,
    pub totals: Mutex<Totals>,
    /// Sessions are closed as soon as they are between transactions.
    pub is_stopping: AtomicBool,
    /// Anyone can send a cancel, and asking the other gateways costs a handshake with each.
    pub cancels_passed_on: Semaphore,
}

#[derive(Clone, Default)]
pub struct Totals {
    pub logins: u64,
    pub refused_logins: u64,
    pub server_logins: u64,
    pub moved: u64,
    /// By reason.
    pub closed: BTreeMap<&'static str, u64>,
    pub waited: Duration,
    /// Those of `closed` since the primary began to drain.
    pub closed_in_drain: BTreeMap<String, i32>,
    pub last_move: Option<Move>,
}

impl Gateway {
    pub fn new(settings: Loaded, options: Options) -> Self {
        Self {
            options,
            settings: Mutex::new(Arc::new(settings)),
            routes: Mutex::default(),
            news: Notify::new(),
            sessions: Arc::default(),
            totals: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            cancels_passed_on: Semaphore::new(4),
        }
    }

    pub fn settings(&self) -> Arc<Loaded> {
        Arc::clone(&lock(&self.settings))
    }

    pub fn take_up(&self, settings: Loaded) {
        tracing::info!("the settings have changed");
        *lock(&self.settings) = Arc::new(settings);
        self.news.notify_waiters();
    }

    /// Gives up `work` once another member is the primary. One whose node is gone would never answer.
    pub async fn unless_replaced<T>(&self, wanted: Wanted, member: IpAddr, work: impl Future<Output = T>) -> Result<T> {
        let replaced = async {
            while lock(&self.routes).verdict(wanted, member) != Verdict::Gone {
                self.news.notified().await;
            }
        };
        tokio::select! {
            biased;
            value = work => Ok(value),
            () = replaced => Err(Ending::ServerLost),
        }
    }

    /// `None` if that agent is no longer heard.
    pub fn hear(&self, member: IpAddr, route: Option<MemberRoute>) {
        let mut routes = lock(&self.routes);
        let was_draining = routes.is_primary_draining();
        if !routes.set(member, route, Instant::now()) {
            return;
        }
        if routes.is_primary_draining() && !was_draining {
            lock(&self.totals).closed_in_drain.clear();
        }
        self.sessions.wake_all();
        self.news.notify_waiters();
    }
}
