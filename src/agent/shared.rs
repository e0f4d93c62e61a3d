//! What the driver shares with the tasks that talk to others.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::machine::{Inbox, MemberMachine, Surroundings};
use crate::engine::Paths;
use crate::engine::streams::Readings;
use crate::protocol::{GatewayReport, MemberState, Orders, Ordinal, Parameters};
use crate::util::lock;

pub struct Shared {
    pub paths: Paths,
    started: Instant,
    pub state: watch::Sender<MemberState>,
    /// The same with the time of a primary's marker, which changes too often for the operator.
    pub state_for_members: watch::Sender<MemberState>,
    /// What this member says when it listens to its primary.
    pub word_to_primary: watch::Sender<Orders>,
    /// When the driver or the volume last gave a sign of life.
    pub last_responsive: Mutex<Duration>,
    pub inbox: Mutex<Inbox>,
    pub addresses: Mutex<BTreeMap<Ordinal, IpAddr>>,
    pub proposal: Mutex<Option<Parameters>>,
    pub streams: Mutex<Readings>,
    /// When a start last couldn't get what the change streams need from the primary.
    pub failed_stream_fetch: Mutex<Option<Duration>>,
    /// By their connections.
    pub gateways: watch::Sender<BTreeMap<u64, GatewayReport>>,
    /// See `MemberRoute::drain`.
    pub drain: watch::Sender<Option<u64>>,
    /// Ends the driver's rest.
    pub wake: Notify,
}

impl Shared {
    pub fn new(paths: Paths, state: MemberState) -> Self {
        Self {
            paths,
            started: Instant::now(),
            state: watch::Sender::new(state.clone()),
            state_for_members: watch::Sender::new(state),
            word_to_primary: watch::Sender::default(),
            last_responsive: Mutex::default(),
            inbox: Mutex::default(),
            addresses: Mutex::default(),
            proposal: Mutex::default(),
            streams: Mutex::default(),
            failed_stream_fetch: Mutex::default(),
            gateways: watch::Sender::default(),
            drain: watch::Sender::default(),
            wake: Notify::new(),
        }
    }

    /// The time since the agent started.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn receive(&self, orders: Orders) {
        *lock(&self.addresses) = orders.addresses;
        *lock(&self.proposal) = orders.proposal;
        let mut inbox = lock(&self.inbox);
        inbox.hear_of_donors(orders.donors);
        inbox.take_orders(orders.assignment.map(Arc::new), orders.lacks_primary);
        self.wake.notify_one();
    }

    pub fn surroundings(&self, machine: &MemberMachine) -> Surroundings {
        lock(&self.inbox).surroundings(machine.settings(), self.now())
    }
}
