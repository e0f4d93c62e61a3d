//! What a session consists of, and what it does whether or not it is attached.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::OwnedSemaphorePermit;

use crate::gateway::conversation::{Conversation, Link, Login};
use crate::gateway::ending::{Ending, Result};
use crate::gateway::pool::{Pool, Pools};
use crate::gateway::registry::{Activity, Cancel, Ticket};
use crate::gateway::routes::Wanted;
use crate::gateway::socket::Socket;
use crate::gateway::{Gateway, peers};
use crate::util::lock;

pub struct Session<C: Conversation> {
    pub(super) gateway: Arc<Gateway>,
    pub(super) ticket: Ticket,
    pub(super) client: Socket,
    pub(super) conversation: C,
    pub(super) login: Login,
    pub(super) wanted: Wanted,
    pub(super) pool: Option<Arc<Pool<C>>>,
    pub(super) knowledge: Arc<C::Knowledge>,
    /// Names the last time that it was attached.
    pub(super) tenure: u64,
}

pub(super) struct Attachment<S> {
    pub link: Box<Link<S>>,
    /// `None` without a pool, and once the session has had to keep its connection.
    pub slot: Option<OwnedSemaphorePermit>,
}

impl<C: Conversation> Session<C> {
    pub fn new(
        client: Socket,
        conversation: C,
        login: Login,
        wanted: Wanted,
        ticket: Ticket,
        gateway: Arc<Gateway>,
        pools: &Pools<C>,
    ) -> Self {
        // A connection from a pool would let in a user whose password nobody has checked.
        let size = gateway.settings().settings.pool_size.filter(|_| login.password.is_none());
        let (pool, knowledge) = (size.map(|size| pools.pool(&login, wanted, size)), pools.knowledge(&login, wanted));
        Self { gateway, ticket, client, conversation, login, wanted, pool, knowledge, tenure: u64::MAX }
    }

    pub(super) fn activity(&self) -> std::sync::MutexGuard<'_, Activity> {
        lock(&self.ticket.activity)
    }

    /// The passwords to try with a server. During a rotation it has one of two.
    pub(super) fn passwords(&self) -> Vec<Vec<u8>> {
        let loaded = self.gateway.settings();
        let managed = loaded.settings.passwords.get(&self.login.user).into_iter().flatten();
        self.login
            .password
            .clone()
            .map_or_else(|| managed.map(|text| text.clone().into()).collect(), |given| vec![given])
    }

    /// For a session that has nothing running.
    pub(super) fn check_may_go_on(&self) -> Result<()> {
        let mut activity = self.activity();
        activity.cancels.clear();
        match (activity.is_killed, self.gateway.is_stopping.load(Ordering::Relaxed)) {
            (true, _) => Err(Ending::Killed),
            (_, true) => Err(Ending::Stopping),
            _ => Ok(()),
        }
    }

    pub(super) async fn kill(&mut self, cancel: &Cancel) -> Result<()> {
        // It can't wait for itself, nor for a session that is waiting for it in turn.
        let asking = peers::cancel(&self.gateway, cancel);
        let is_found = match cancel.session == self.ticket.id {
            true if cancel.ends_session => return Err(Ending::Killed),
            true => true,
            false => tokio::time::timeout(std::time::Duration::from_secs(6), asking).await.unwrap_or(true),
        };
        self.conversation.answer_kill(&mut self.client, is_found);
        Ok(())
    }

    pub async fn end(mut self: Box<Self>, ending: Ending) {
        let had_logged_in = std::mem::take(&mut *self.activity()).proof.is_some();
        {
            let mut totals = lock(&self.gateway.totals);
            totals.refused_logins += u64::from(!had_logged_in);
            if let Some(reason) = ending.reason() {
                *totals.closed.entry(reason).or_default() += 1;
                *totals.closed_in_drain.entry(reason.into()).or_default() += 1;
                tracing::info!(user = ?self.login.user, reason, "a session was closed");
            }
        }
        if ending != Ending::ClientLeft {
            C::tell(Some(&self.conversation), &mut self.client, &ending).await;
        }
        self.client.close().await;
    }
}
