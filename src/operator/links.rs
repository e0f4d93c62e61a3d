//! One connection to each agent. A change of its state, and a silence, each queue a pass at once.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustls::ClientConfig;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::link_thread;
use super::queue::{Lane, Queue};
use crate::api::names::Names;
use crate::plan::Contact;
use crate::protocol::{MemberState, Orders, Ordinal, wire};
use crate::tls::Identity;
use crate::util::{Task, describe, lock};

const RETRY: Duration = Duration::from_millis(250);

pub struct Links {
    queue: Arc<Queue>,
    thread: Handle,
    groups: Mutex<HashMap<Names, Group>>,
}

/// The links of one Database.
struct Group {
    orders: watch::Sender<Orders>,
    /// Read at each attempt, so that a new certificate doesn't break the connections that stand.
    tls: Arc<Mutex<Option<Arc<ClientConfig>>>>,
    /// That of the passes which its agents cause.
    lane: Arc<Mutex<Lane>>,
    identity: Option<Identity>,
    timeout: Duration,
    /// Every agent that was there at the start has been tried once.
    is_settled: bool,
    links: BTreeMap<Ordinal, Link>,
}

struct Link {
    heard: Arc<Mutex<Heard>>,
    connection: Option<(IpAddr, Task)>,
    was_silent: bool,
}

/// It outlasts the pod, so that a primary's last words and its silence count on.
struct Heard {
    state: Option<MemberState>,
    connected: bool,
    tried: bool,
    at: Instant,
}

impl Links {
    pub fn new(queue: Arc<Queue>) -> std::io::Result<Self> {
        Ok(Self { queue, thread: link_thread::start()?, groups: Mutex::default() })
    }

    /// Connects to these pods and no others, and gives what each agent has said. `None` while it is too early to
    /// tell, which keeps an operator that has just started from reporting that all is down.
    pub fn observe(
        &self,
        names: &Names,
        members: impl Iterator<Item = Ordinal>,
        addresses: &BTreeMap<Ordinal, IpAddr>,
        identity: &Identity,
        timeout: Duration,
        lane: Lane,
    ) -> Option<BTreeMap<Ordinal, Contact>> {
        let mut groups = lock(&self.groups);
        let group = groups.entry(names.clone()).or_insert_with(|| Group {
            orders: watch::Sender::default(),
            tls: Arc::default(),
            lane: Arc::new(Mutex::new(lane)),
            identity: None,
            timeout,
            is_settled: false,
            links: BTreeMap::new(),
        });
        (group.timeout, *lock(&group.lane)) = (timeout, lane);
        if group.identity.as_ref() != Some(identity) {
            *lock(&group.tls) = identity.client_config().ok();
            group.identity = Some(identity.clone());
        }
        let mut former = std::mem::take(&mut group.links);
        for ordinal in members {
            let mut link = former.remove(&ordinal).or_else(|| group.links.remove(&ordinal)).unwrap_or_else(Link::new);
            let address = addresses.get(&ordinal).copied();
            if address != link.connection.as_ref().map(|(address, _)| *address) {
                // A new cell, since the old task may be running for one more moment.
                let old = lock(&link.heard);
                let heard = Heard { state: old.state.clone(), connected: false, tried: false, at: old.at };
                drop(old);
                link.heard = Arc::new(Mutex::new(heard));
                link.connection = address.map(|address| (address, self.connect(names, group, address, &link.heard)));
            }
            group.links.insert(ordinal, link);
        }
        group.is_settled |= group.links.values().all(|link| link.connection.is_none() || lock(&link.heard).tried);
        let contact = |link: &Link| {
            let heard = lock(&link.heard);
            Contact { state: heard.state.clone(), connected: heard.connected, silence: heard.at.elapsed() }
        };
        group.is_settled.then(|| group.links.iter().map(|(ordinal, link)| (*ordinal, contact(link))).collect())
    }

    fn connect(&self, names: &Names, group: &Group, address: IpAddr, heard: &Arc<Mutex<Heard>>) -> Task {
        let (names, queue, heard) = (names.clone(), Arc::clone(&self.queue), Arc::clone(heard));
        let (tls, lane, orders) = (Arc::clone(&group.tls), Arc::clone(&group.lane), group.orders.subscribe());
        Task(self.thread.spawn(async move {
            loop {
                let config = lock(&tls).clone().ok_or(std::io::ErrorKind::InvalidData);
                let Err(error) = async {
                    wire::exchange(
                        // Boxed, so that the room for a handshake isn't kept for as long as the link.
                        Box::pin(wire::connect(address, config?)).await?,
                        wire::OPERATOR_HEARTBEAT,
                        orders.clone(),
                        |news: Option<MemberState>| {
                            let mut heard = lock(&heard);
                            heard.at = Instant::now();
                            if news.is_some() {
                                // After a start, every agent of the fleet has its first word.
                                queue.add(names.clone(), if heard.tried { *lock(&lane) } else { Lane::Routine });
                                (heard.state, heard.connected, heard.tried) = (news, true, true);
                            }
                            Ok(())
                        },
                    )
                    .await
                }
                .await;
                {
                    let mut heard = lock(&heard);
                    if heard.connected || !heard.tried {
                        tracing::debug!(database = %names, "no connection to the agent at {address}: {}", describe(&error));
                        (heard.connected, heard.tried) = (false, true);
                        queue.add(names.clone(), *lock(&lane));
                    }
                }
                tokio::time::sleep(RETRY).await;
            }
        }))
    }

    /// Also if they are unchanged: settings have no order, and a former leader's may have arrived after ours.
    pub fn send(&self, names: &Names, orders: Orders) {
        if let Some(group) = lock(&self.groups).get(names) {
            group.orders.send_replace(orders);
        }
    }

    pub fn forget(&self, names: &Names) {
        lock(&self.groups).remove(names);
    }

    /// Has each silence count as news again, for a process that has just begun to lead.
    pub fn recall_silences(&self) {
        lock(&self.groups)
            .values_mut()
            .flat_map(|group| group.links.values_mut())
            .for_each(|link| link.was_silent = false);
    }

    /// How many agents are connected.
    pub fn connected(&self) -> usize {
        lock(&self.groups)
            .values()
            .flat_map(|group| group.links.values())
            .filter(|link| lock(&link.heard).connected)
            .count()
    }

    pub fn notice_silence(&self) {
        let now = Instant::now();
        for (names, group) in lock(&self.groups).iter_mut() {
            for link in group.links.values_mut() {
                let is_silent = now.duration_since(lock(&link.heard).at) >= group.timeout;
                if std::mem::replace(&mut link.was_silent, is_silent) != is_silent {
                    self.queue.add(names.clone(), *lock(&group.lane));
                }
            }
        }
    }
}

impl Link {
    fn new() -> Self {
        let heard = Heard { state: None, connected: false, tried: false, at: Instant::now() };
        Self { heard: Arc::new(Mutex::new(heard)), connection: None, was_silent: false }
    }
}
