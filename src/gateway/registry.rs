//! The sessions, as far as other tasks need to know of them: to wake them, to count them and to cancel their statements.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};

use crate::util::lock;

/// Clients are told these in place of a server's. They are above a server's own, and fit a signed number.
pub const SESSION_IDS: Range<u32> = 1 << 30..1 << 31;

/// A wish to interrupt a session, from a client or from the gateway that the client happened to reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cancel {
    pub session: u32,
    pub proof: Proof,
    pub ends_session: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Proof {
    /// PostgreSQL gives each session's client a secret.
    Secret(u32),
    /// In MySQL a user may interrupt its own sessions.
    User(String),
}

#[derive(Default)]
pub struct Activity {
    /// `None` until it has logged in.
    pub proof: Option<Proof>,
    /// Where it is attached, or is logging in.
    pub member: Option<IpAddr>,
    pub busy_since: Option<Instant>,
    pub is_waiting: bool,
    /// Each is dropped once it has been carried out.
    pub cancels: Vec<oneshot::Sender<()>>,
    pub is_killed: bool,
}

pub struct Handle {
    pub id: u32,
    pub wake: Notify,
    pub activity: Mutex<Activity>,
}

#[derive(Default)]
pub struct Registry(Mutex<HashMap<u32, Arc<Handle>>>);

/// A session's place in the registry, until it is dropped.
pub struct Ticket {
    registry: Arc<Registry>,
    handle: Arc<Handle>,
}

impl Registry {
    /// `None` if there are `most` already.
    pub fn enter(self: &Arc<Self>, most: u32) -> Option<Ticket> {
        let mut all = lock(&self.0);
        let mut ids = std::iter::repeat_with(|| rand::random_range(SESSION_IDS));
        let id = ids.find(|id| !all.contains_key(id)).filter(|_| all.len() < most as usize)?;
        let handle = Arc::new(Handle { id, wake: Notify::new(), activity: Mutex::default() });
        all.insert(id, Arc::clone(&handle));
        Some(Ticket { registry: Arc::clone(self), handle })
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    pub fn count_where(&self, holds: impl Fn(&Activity) -> bool) -> usize {
        lock(&self.0).values().filter(|handle| holds(&lock(&handle.activity))).count()
    }

    pub fn wake_all(&self) {
        lock(&self.0).values().for_each(|handle| handle.wake.notify_one());
    }

    /// Gives whether there is such a session. It returns once the server has been told, since the client may then
    /// send a statement that must not be hit.
    pub async fn cancel(&self, cancel: &Cancel) -> bool {
        let Some(handle) = lock(&self.0).get(&cancel.session).cloned() else { return false };
        let (done, carried_out) = oneshot::channel();
        {
            let mut activity = lock(&handle.activity);
            if activity.proof.as_ref() != Some(&cancel.proof) {
                return false;
            }
            activity.cancels.push(done);
            activity.is_killed |= cancel.ends_session;
        }
        handle.wake.notify_one();
        drop(handle);
        // The sender is only ever dropped.
        let _ = carried_out.await;
        true
    }
}

impl Deref for Ticket {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.registry.0).remove(&self.handle.id);
    }
}
