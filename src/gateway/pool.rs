//! The server connections that no session is attached to, for each user and database.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Gateway;
use super::conversation::{Conversation, Link, Login};
use super::routes::{Routes, Wanted};
use crate::util::lock;

const UNUSED_FOR: Duration = Duration::from_secs(60);

type Shared<K, V> = Mutex<BTreeMap<K, Arc<V>>>;
/// The user, the database, the kind of member and the size. After a change of size, sessions keep the pool that they have.
type PoolKey = (String, String, Wanted, u32);
/// See `Login::profile`.
type Profile = Arc<[u8]>;

pub struct Pools<C: Conversation> {
    pools: Shared<PoolKey, Pool<C>>,
    /// By database.
    knowledge: Shared<(String, Wanted), C::Knowledge>,
}

pub struct Pool<C: Conversation> {
    wanted: Wanted,
    /// A session needs one to be attached. They are given out in turn.
    slots: Arc<Semaphore>,
    spare: Mutex<Vec<Spare<C::Server>>>,
    waiting: AtomicUsize,
    /// Wakes one session that is idle and has kept its connection.
    pub shortage: Notify,
    /// With it a client can log in while all connections are busy, if only to cancel one of them.
    welcome: Mutex<Option<(Profile, C::Welcome)>>,
}

struct Spare<S> {
    link: Box<Link<S>>,
    profile: Profile,
    since: Instant,
}

/// Ends a connection so that the server logs nothing.
pub fn dismiss<C: Conversation>(link: Link<C::Server>) {
    let mut socket = link.socket;
    C::say_goodbye(&mut socket);
    tokio::spawn(async move { socket.close().await });
}

impl<C: Conversation> Default for Pools<C> {
    fn default() -> Self {
        Self { pools: Mutex::default(), knowledge: Mutex::default() }
    }
}

impl<C: Conversation> Pools<C> {
    pub fn pool(&self, login: &Login, wanted: Wanted, size: u32) -> Arc<Pool<C>> {
        let key = (login.user.clone(), login.database.clone(), wanted, size);
        let new = || Pool {
            wanted,
            slots: Arc::new(Semaphore::new(size as usize)),
            spare: Mutex::default(),
            waiting: AtomicUsize::new(0),
            shortage: Notify::new(),
            welcome: Mutex::default(),
        };
        Arc::clone(lock(&self.pools).entry(key).or_insert_with(|| Arc::new(new())))
    }

    /// Readers have their own, since a replica may be behind.
    pub fn knowledge(&self, login: &Login, wanted: Wanted) -> Arc<C::Knowledge> {
        Arc::clone(lock(&self.knowledge).entry((login.database.clone(), wanted)).or_default())
    }

    /// Runs until it is dropped.
    pub async fn keep_tidy(&self, gateway: &Gateway) {
        loop {
            let _ = timeout(Duration::from_secs(1), gateway.news.notified()).await;
            let routes = lock(&gateway.routes);
            lock(&self.pools).retain(|_, pool| pool.tidy(&routes) || Arc::strong_count(pool) > 1);
            lock(&self.knowledge).retain(|_, knowledge| Arc::strong_count(knowledge) > 1);
        }
    }
}

impl<C: Conversation> Pool<C> {
    pub fn free_slot(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.slots).try_acquire_owned().ok()
    }

    pub async fn await_slot(&self) -> Option<OwnedSemaphorePermit> {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        self.shortage.notify_one();
        Arc::clone(&self.slots).acquire_owned().await.ok()
    }

    pub fn is_short(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// For a session that has a slot. It gets the connection of its last `tenure` if nobody has had that since.
    pub fn take(&self, profile: &Profile, tenure: u64, routes: &Routes) -> Option<Box<Link<C::Server>>> {
        let mut spare = lock(&self.spare);
        loop {
            let own = spare.iter().rposition(|spare| spare.link.tenure == tenure);
            let Some(found) = own.or_else(|| spare.iter().position(|spare| spare.profile == *profile)) else {
                // A new connection is about to be made, and must take another's place.
                let surplus = spare.len().saturating_sub(self.slots.available_permits());
                spare.drain(..surplus).for_each(|spare| dismiss::<C>(*spare.link));
                return None;
            };
            let mut link = spare.remove(found).link;
            if routes.leads_to(self.wanted, link.member) && link.socket.is_quiet() {
                return Some(link);
            }
            dismiss::<C>(*link);
        }
    }

    pub fn put(&self, link: Box<Link<C::Server>>, profile: &Profile) {
        lock(&self.spare).push(Spare { link, profile: Arc::clone(profile), since: Instant::now() });
    }

    pub fn note_welcome(&self, profile: &Profile, welcome: C::Welcome) {
        *lock(&self.welcome) = Some((Arc::clone(profile), welcome));
    }

    pub fn welcome(&self, profile: &Profile) -> Option<C::Welcome> {
        lock(&self.welcome).as_ref().filter(|(noted, _)| noted == profile).map(|(_, welcome)| welcome.clone())
    }

    /// Gives whether any connection is left.
    fn tidy(&self, routes: &Routes) -> bool {
        let mut spare = lock(&self.spare);
        let is_useless = |spare: &mut Spare<C::Server>| {
            let is_sound = routes.leads_to(self.wanted, spare.link.member) && spare.link.socket.is_quiet();
            !is_sound || spare.since.elapsed() >= UNUSED_FOR
        };
        spare.extract_if(.., is_useless).for_each(|spare| dismiss::<C>(*spare.link));
        !spare.is_empty()
    }
}
