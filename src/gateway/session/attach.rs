//! Finds a session a server connection, and has it wait while there is none.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::state::{Attachment, Session};
use crate::gateway::conversation::{Conversation, DIRECT_ONLY, Link};
use crate::gateway::ending::{Ending, Refusal, Result};
use crate::util::lock;

/// How long a session waits for a member that admits it.
pub const LONGEST_HOLD: Duration = Duration::from_secs(30);
const LONGEST_WAIT_FOR_POOL: Duration = Duration::from_secs(120);
const TIME_TO_CONNECT: Duration = Duration::from_secs(10);
/// A server that refuses a session which was running may only be full of those that have just ended.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(50);

/// A connection that no session has had yet has the tenure 0.
static NEXT_TENURE: AtomicU64 = AtomicU64::new(1);

impl<C: Conversation> Session<C> {
    /// Gives the connection, unless the client could be welcomed without one.
    pub(super) async fn log_in(&mut self) -> Result<Option<Attachment<C::Server>>> {
        let (welcome, attachment) = match self.pool.as_ref().and_then(|pool| pool.welcome(&self.login.profile)) {
            Some(welcome) => (welcome, None),
            None => {
                let attachment = self.find_connection().await?;
                (C::welcome_of(&attachment.link.server), Some(attachment))
            }
        };
        self.conversation.welcome(&mut self.client, welcome);
        self.activity().proof = Some(self.login.proof.clone());
        lock(&self.gateway.totals).logins += 1;
        match attachment {
            Some(attachment) => self.take_over(attachment).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn attach(&mut self) -> Result<Attachment<C::Server>> {
        let began = Instant::now();
        loop {
            let attachment = self.find_connection().await?;
            match self.take_over(attachment).await {
                // Nothing of the client's has been sent yet.
                Err(Ending::ServerLost) if began.elapsed() < LONGEST_HOLD => self.activity().member = None,
                result => return result,
            }
        }
    }

    async fn take_over(&mut self, mut attachment: Attachment<C::Server>) -> Result<Attachment<C::Server>> {
        let link = &mut attachment.link;
        if link.tenure != self.tenure {
            let (is_used, member) = (link.tenure != 0, link.member);
            let restoring = self.conversation.restore(&mut self.client, link, is_used);
            let restoring = self.gateway.unless_replaced(self.wanted, member, restoring);
            Box::pin(timeout(LONGEST_HOLD, restoring)).await.map_err(|_| Ending::NoServer)???;
        }
        self.tenure = NEXT_TENURE.fetch_add(1, Ordering::Relaxed);
        link.tenure = self.tenure;
        Ok(attachment)
    }

    async fn find_connection(&mut self) -> Result<Attachment<C::Server>> {
        let slot = self.await_slot().await?;
        self.check_is_still_admitted()?;
        let link = match self.take_spare() {
            Some(link) => link,
            None => Box::pin(self.await_server()).await?,
        };
        Ok(Attachment { link, slot })
    }

    fn check_is_still_admitted(&self) -> Result<()> {
        let loaded = self.gateway.settings();
        if loaded.settings.direct_only.contains(&self.login.user) {
            return Err(DIRECT_ONLY);
        }
        let is_known = self.login.password.is_some() || loaded.settings.passwords.contains_key(&self.login.user);
        if is_known { Ok(()) } else { Err(Ending::Denied("this user is no longer in spec.users")) }
    }

    fn take_spare(&self) -> Option<Box<Link<C::Server>>> {
        let link = self.pool.as_ref()?.take(&self.login.profile, self.tenure, &lock(&self.gateway.routes))?;
        self.activity().member = Some(link.member);
        Some(link)
    }

    async fn await_slot(&mut self) -> Result<Option<OwnedSemaphorePermit>> {
        let Some(pool) = self.pool.clone() else { return Ok(None) };
        match pool.free_slot() {
            Some(slot) => Ok(Some(slot)),
            None => {
                self.wait_for(timeout(LONGEST_WAIT_FOR_POOL, pool.await_slot())).await?.map_err(|_| Ending::PoolBusy)
            }
        }
    }

    /// A client that leaves or cancels meanwhile must not have its statement run later.
    async fn wait_for<T>(&mut self, event: impl Future<Output = T>) -> Result<T> {
        let (mut event, began) = (pin!(event), Instant::now());
        self.activity().is_waiting = true;
        let value = loop {
            tokio::select! {
                biased;
                read = self.client.read_more() => read?,
                value = &mut event => break value,
                () = self.ticket.wake.notified() => {
                    if !self.activity().cancels.is_empty() {
                        return Err(Ending::Cancelled);
                    }
                    self.check_may_go_on()?;
                }
            }
        };
        self.activity().is_waiting = false;
        lock(&self.gateway.totals).waited += began.elapsed();
        Ok(value)
    }

    async fn await_server(&mut self) -> Result<Box<Link<C::Server>>> {
        let (gateway, began, mut first_refusal) = (self.gateway.clone(), Instant::now(), None);
        let mut turn = self.ticket.id as usize;
        while began.elapsed() < LONGEST_HOLD {
            let news = gateway.news.notified();
            let member = lock(&gateway.routes).pick(self.wanted, turn, Instant::now());
            self.activity().member = member;
            let refusal = match member {
                Some(member) => match self.connect(member).await {
                    Ok(link) => return Ok(Box::new(link)),
                    Err(refusal) => refusal,
                },
                None => Refusal::Closed,
            };
            self.activity().member = None;
            let is_running = self.activity().proof.is_some();
            if let Refusal::WrongPassword(message) | Refusal::Other(message) = refusal
                && !(is_running && first_refusal.get_or_insert_with(Instant::now).elapsed() < REFUSAL_PATIENCE)
            {
                return Err(Ending::Refused(message));
            }
            turn += 1;
            let _ = self.wait_for(timeout(if member.is_some() { RETRY } else { RETRY * 10 }, news)).await?;
        }
        Err(Ending::NoServer)
    }

    async fn connect(&mut self, member: IpAddr) -> Result<Link<C::Server>, Refusal> {
        let (gateway, wanted, login, passwords) = (&self.gateway, self.wanted, &self.login, self.passwords());
        let loaded = gateway.settings();
        let logging_in = async {
            let mut result = Err(Refusal::Closed);
            for password in &passwords {
                result = C::connect(login, password, member, &loaded).await;
                if !matches!(result, Err(Refusal::WrongPassword(_))) {
                    break;
                }
            }
            result
        };
        let logging_in = timeout(TIME_TO_CONNECT, gateway.unless_replaced(wanted, member, logging_in));
        let link = logging_in.await.map_err(|_| Refusal::Closed)???;
        lock(&gateway.totals).server_logins += 1;
        self.pool.iter().for_each(|pool| pool.note_welcome(&login.profile, C::welcome_of(&link.server)));
        Ok(link)
    }
}
