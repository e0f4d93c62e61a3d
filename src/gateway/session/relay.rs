//! Relays an attached session's messages, and decides when it is detached.

use std::convert::Infallible;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use tokio::time::{sleep_until, timeout, timeout_at};

use super::attach::LONGEST_HOLD;
use super::state::{Attachment, Session};
use crate::gateway::conversation::{Change, Conversation, Request};
use crate::gateway::ending::{Ending, Obstacle, Refusal, Result};
use crate::gateway::pool::dismiss;
use crate::gateway::routes::Verdict;
use crate::gateway::socket::Socket;
use crate::util::lock;

/// All other clients are held meanwhile, so a session that can't be moved gets only this long to become movable.
const OBSTACLE_PATIENCE: Duration = Duration::from_secs(1);
/// How long a pool waits for a session that is expected to ask about its last statement.
const LINGER: Duration = Duration::from_secs(1);
/// How often a session that had to keep its connection is inspected, while it is in use.
const ASK_AGAIN: Duration = Duration::from_secs(2);
const TIME_TO_INTERRUPT: Duration = Duration::from_secs(5);

/// How a session stands while it is attached.
struct Stay {
    verdict: Verdict,
    /// It was attached for a request, which has yet to be sent.
    owes_request: bool,
    idle_since: Option<Instant>,
    /// What the last inspection found, until the client sends more.
    obstacle: Option<Obstacle>,
    /// The next moment at which the choice may change without any message.
    deadline: Option<Instant>,
    /// It has kept its connection only until another session needs it.
    yields: bool,
    /// When it last turned out that it must keep its connection.
    kept_at: Option<Instant>,
}

impl<C: Conversation> Session<C> {
    pub async fn run(&mut self) -> Result<Infallible> {
        let mut first = Box::pin(self.log_in()).await?;
        loop {
            let owes_request = first.is_none();
            let mut attachment = match first.take() {
                Some(attachment) => attachment,
                None => {
                    self.await_request().await?;
                    self.attach().await?
                }
            };
            let relayed = self.relay(&mut attachment, owes_request).await;
            self.detach(attachment, &relayed);
            relayed?;
        }
    }

    async fn await_request(&mut self) -> Result<()> {
        loop {
            match self.conversation.peek(&mut self.client)? {
                Request::ForServer | Request::Preparation => return Ok(()),
                Request::Kill(cancel) => Box::pin(self.kill(&cancel)).await?,
                Request::None => tokio::select! {
                    biased;
                    () = self.ticket.wake.notified() => self.check_may_go_on()?,
                    read = self.client.read_more() => read?,
                },
            }
        }
    }

    /// Only a connection whose whole state is known goes to the pool.
    fn detach(&self, Attachment { link, slot }: Attachment<C::Server>, relayed: &Result<()>) {
        let mut activity = self.activity();
        (activity.member, activity.busy_since) = (None, None);
        match &self.pool {
            Some(pool) if relayed.is_ok() && slot.is_some() && link.is_reusable => pool.put(link, &self.login.profile),
            _ if self.conversation.is_idle() => dismiss::<C>(*link),
            _ => {}
        }
    }

    /// Returns once the session can do without this connection.
    async fn relay(&mut self, attachment: &mut Attachment<C::Server>, owes_request: bool) -> Result<()> {
        let member = attachment.link.member;
        let verdict = lock(&self.gateway.routes).verdict(self.wanted, member);
        let idle_since = Some(Instant::now());
        let mut stay =
            Stay { verdict, owes_request, idle_since, obstacle: None, deadline: None, yields: false, kept_at: None };
        loop {
            self.conversation.relay_answers(&mut attachment.link, &mut self.client, &self.knowledge)?;
            self.note_progress(&mut stay);
            if self.may_leave(attachment, &mut stay).await? {
                return Ok(());
            }
            // A pipeline that never pauses would otherwise never be idle.
            let may_begin = self.conversation.is_idle() || !matches!(stay.verdict, Verdict::Drain(_));
            let unread = self.client.input.len();
            let request = self.conversation.relay_requests(&mut self.client, &mut attachment.link, may_begin)?;
            let has_sent = self.client.input.len() < unread;
            if has_sent {
                (stay.owes_request, stay.obstacle) = (false, None);
                self.note_progress(&mut stay);
            }
            match request {
                Request::Kill(cancel) => Box::pin(self.kill(&cancel)).await?,
                Request::Preparation => {
                    let preparing = self.conversation.prepare(&mut self.client, &mut attachment.link);
                    let preparing = self.gateway.unless_replaced(self.wanted, member, preparing);
                    Box::pin(timeout(LONGEST_HOLD, preparing)).await.map_err(|_| Ending::ServerLost)???;
                    stay.owes_request &= self.client.input.len() >= unread;
                }
                Request::None | Request::ForServer if has_sent => {}
                Request::None | Request::ForServer => self.await_event(attachment, &mut stay).await?,
            }
        }
    }

    fn note_progress(&self, stay: &mut Stay) {
        let is_idle = self.conversation.is_idle();
        if is_idle != stay.idle_since.is_some() {
            let now = Instant::now();
            (stay.idle_since, self.activity().busy_since) = (is_idle.then_some(now), (!is_idle).then_some(now));
            (stay.yields, stay.deadline) = (false, None);
        }
    }

    async fn may_leave(&mut self, attachment: &mut Attachment<C::Server>, stay: &mut Stay) -> Result<bool> {
        (stay.yields, stay.deadline) = (false, None);
        match (stay.verdict, stay.idle_since) {
            (Verdict::Gone, _) => Err(Ending::ServerLost),
            (Verdict::Drain(since), _) => Box::pin(self.drain(attachment, stay, since)).await,
            (_, None) => Ok(false),
            (_, Some(_)) if stay.owes_request => Ok(false),
            (_, Some(idle_since)) => {
                self.check_may_go_on()?;
                self.give_way(attachment, stay, idle_since).await
            }
        }
    }

    async fn drain(&mut self, attachment: &mut Attachment<C::Server>, stay: &mut Stay, since: Instant) -> Result<bool> {
        let end = since + self.gateway.settings().drain_time();
        if stay.idle_since.is_none() {
            stay.deadline = Some(end);
            return if Instant::now() < end { Ok(false) } else { Err(Ending::Unfinished) };
        }
        let Some(obstacle) = self.inspect(attachment, stay, end.max(Instant::now() + OBSTACLE_PATIENCE)).await? else {
            return Ok(true);
        };
        let end = end.min(since + OBSTACLE_PATIENCE);
        stay.deadline = Some(end);
        if obstacle.may_pass() && Instant::now() < end { Ok(false) } else { Err(Ending::Immovable(obstacle)) }
    }

    /// For a session that is idle, on a member that stays.
    async fn give_way(
        &mut self,
        attachment: &mut Attachment<C::Server>,
        stay: &mut Stay,
        idle_since: Instant,
    ) -> Result<bool> {
        let is_needed = match &self.pool {
            _ if stay.obstacle.is_some() => return Ok(false),
            Some(pool) => {
                let change = self.conversation.change(&self.knowledge);
                if change == Change::None {
                    return Ok(true);
                }
                if change == Change::AboutToBeRead && idle_since.elapsed() < LINGER {
                    stay.deadline = Some(idle_since + LINGER);
                    return Ok(false);
                }
                stay.yields = attachment.slot.is_some();
                stay.deadline = stay.kept_at.map(|kept_at| kept_at + ASK_AGAIN);
                stay.deadline.map_or(pool.is_short(), |deadline| deadline <= Instant::now())
            }
            None => false,
        };
        if !is_needed && stay.verdict != Verdict::MoveOn {
            return Ok(false);
        }
        if Box::pin(self.inspect(attachment, stay, Instant::now() + LONGEST_HOLD)).await?.is_none() {
            return Ok(true);
        }
        // The connection is this session's alone from now on, and the pool may make another.
        (attachment.slot, stay.kept_at) = (None, Some(Instant::now()));
        (stay.yields, stay.deadline, stay.verdict) = (false, None, Verdict::Stay);
        Ok(false)
    }

    async fn inspect(
        &mut self,
        attachment: &mut Attachment<C::Server>,
        stay: &mut Stay,
        end: Instant,
    ) -> Result<Option<Obstacle>> {
        if stay.obstacle.is_none() {
            let (client, link, is_pooled) = (&mut self.client, &mut attachment.link, self.pool.is_some());
            let member = link.member;
            let inspecting = self.conversation.inspect(client, link, &self.knowledge, is_pooled);
            let inspecting = self.gateway.unless_replaced(self.wanted, member, inspecting);
            let late = |_| Ending::Immovable(Obstacle::Undescribed);
            stay.obstacle = timeout_at(end.into(), inspecting).await.map_err(late)???;
        }
        Ok(stay.obstacle)
    }

    async fn await_event(&mut self, attachment: &mut Attachment<C::Server>, stay: &mut Stay) -> Result<()> {
        let shortage = self.pool.as_ref().filter(|_| stay.yields).map(|pool| pool.shortage.notified());
        let deadline = stay.deadline.map(|deadline| Box::pin(sleep_until(deadline.into())));
        let (client, server) = (&mut self.client, &mut attachment.link.socket);
        tokio::select! {
            biased;
            () = self.ticket.wake.notified() => {}
            Some(()) = OptionFuture::from(deadline) => return Ok(()),
            Some(()) = OptionFuture::from(shortage) => return Ok(()),
            moved = poll_fn(|context| poll_both(client, server, context)) => return moved,
        }
        stay.verdict = lock(&self.gateway.routes).verdict(self.wanted, attachment.link.member);
        Box::pin(self.carry_out_cancels(attachment)).await
    }

    /// The session does this itself, so that its connection can't pass to another while a cancel is on its way.
    async fn carry_out_cancels(&mut self, Attachment { link, .. }: &mut Attachment<C::Server>) -> Result<()> {
        let cancels = std::mem::take(&mut self.activity().cancels);
        if !cancels.is_empty() && !self.conversation.is_idle() {
            let (loaded, mut result) = (self.gateway.settings(), Err(Refusal::Closed));
            for password in self.passwords() {
                let interrupting = C::interrupt(&link.server, &self.login, &password, link.member, &loaded);
                result = timeout(TIME_TO_INTERRUPT, interrupting).await.unwrap_or(Err(Refusal::Closed));
                if !matches!(result, Err(Refusal::WrongPassword(_))) {
                    break;
                }
            }
            // It may yet arrive.
            link.is_reusable &= result.is_ok();
        }
        if self.activity().is_killed { Err(Ending::Killed) } else { Ok(()) }
    }
}

/// Sends to both ends, and is ready when either has said something.
fn poll_both(client: &mut Socket, server: &mut Socket, context: &mut Context) -> Poll<Result<()>> {
    let _ = client.poll_flush(context)?;
    // A server that has ended the connection has usually said why, and the client is to get that.
    let sent = server.poll_flush(context);
    if !client.is_backed_up() && server.poll_read(context)?.is_ready() {
        return Poll::Ready(Ok(()));
    }
    let _ = sent?;
    if server.is_backed_up() { Poll::Pending } else { client.poll_read(context) }
}
