//! Puts the parts of MySQL's protocol together for a session.

use std::net::IpAddr;
use std::time::Duration;

use mysql_common::constants::StatusFlags;

use super::packets::{self, HEAD, QUIT};
use super::session::{MySql, Server};
use super::state::HasChangingCode;
use super::{login, server};
use crate::gateway::conversation::{Arrival, Change, Conversation, Link, Login, Reception, Request};
use crate::gateway::ending::{Ending, Obstacle, Refusal, Result};
use crate::gateway::settings::Loaded;
use crate::gateway::socket::Socket;

/// How long an idle client's connection is kept, in order to tell it why its session has ended.
const TIME_TO_ASK: Duration = Duration::from_secs(600);
/// Those in the answer to a command that touches nothing.
const LASTING: StatusFlags = StatusFlags::SERVER_STATUS_IN_TRANS
    .union(StatusFlags::SERVER_STATUS_AUTOCOMMIT)
    .union(StatusFlags::SERVER_STATUS_NO_BACKSLASH_ESCAPES);

impl Conversation for MySql {
    type Server = Server;
    type Welcome = StatusFlags;
    type Knowledge = HasChangingCode;
    const GREETS: bool = true;

    async fn receive(client: &mut Socket, reception: Reception<'_>) -> Result<Arrival<Self>> {
        login::receive(client, reception).await
    }

    async fn connect(login: &Login, password: &[u8], member: IpAddr, loaded: &Loaded) -> Result<Link<Server>, Refusal> {
        server::connect(login, password, member, loaded).await
    }

    fn welcome_of(server: &Server) -> StatusFlags {
        server.welcome
    }

    fn welcome(&mut self, client: &mut Socket, status: StatusFlags) {
        self.status = status;
        packets::write_ok(&mut client.output, self.sequence.take().unwrap_or_default(), status);
    }

    fn peek(&mut self, client: &mut Socket) -> Result<Request> {
        self.sort_out(client, false)
    }

    fn relay_requests(&mut self, client: &mut Socket, link: &mut Link<Server>, _: bool) -> Result<Request> {
        self.pass_requests(client, link)
    }

    fn relay_answers(&mut self, link: &mut Link<Server>, client: &mut Socket, learnt: &HasChangingCode) -> Result<()> {
        self.pass_answers(link, client)?;
        if self.has_changed_code && self.is_between_commands() {
            self.has_changed_code = false;
            learnt.doubt();
        }
        Ok(())
    }

    async fn prepare(&mut self, client: &mut Socket, link: &mut Link<Server>) -> Result<()> {
        self.prepare_next(client, link).await
    }

    fn answer_kill(&mut self, client: &mut Socket, is_found: bool) {
        self.sequence = None;
        if is_found {
            packets::write_ok(&mut client.output, 1, self.status & LASTING);
        } else {
            packets::write_error(&mut client.output, 1, (1094, "HY000"), "Unknown thread id, or another user's");
        }
    }

    async fn interrupt(
        server: &Server,
        login: &Login,
        password: &[u8],
        member: IpAddr,
        loaded: &Loaded,
    ) -> Result<(), Refusal> {
        server::interrupt(server, login, password, member, loaded).await
    }

    /// After an error the transaction may be gone, as after a deadlock, but only the client's next statement shows that.
    fn is_idle(&self) -> bool {
        let in_transaction = self.status.contains(StatusFlags::SERVER_STATUS_IN_TRANS) || self.has_savepoint;
        self.is_between_commands() && self.unfinished.is_empty() && !in_transaction && !self.awaits_next
    }

    fn change(&self, learnt: &HasChangingCode) -> Change {
        self.possible_change(learnt)
    }

    async fn inspect(
        &mut self,
        _: &mut Socket,
        link: &mut Link<Server>,
        learnt: &HasChangingCode,
        is_pooled: bool,
    ) -> Result<Option<Obstacle>> {
        Ok(self.read_state(link, learnt, is_pooled).await?.err())
    }

    async fn restore(&mut self, _: &mut Socket, link: &mut Link<Server>, is_used: bool) -> Result<()> {
        self.write_state(link, is_used).await
    }

    fn say_goodbye(socket: &mut Socket) {
        packets::write(&mut socket.output, 0, &[&[QUIT]]);
    }

    /// A client reads only after it has sent a command. One whose command the server has got is told nothing, since it
    /// would take an error to mean that the command had failed. If no state was lost, the connection just ends, which
    /// a driver's pool notices by itself.
    async fn tell(session: Option<&Self>, client: &mut Socket, ending: &Ending) {
        let Some(session) = session.filter(|session| session.sequence.is_some() || session.is_between_commands())
        else {
            return;
        };
        let is_asked = session.sequence.is_some()
            || (matches!(ending, Ending::Immovable(_) | Ending::Unfinished)
                && tokio::time::timeout(TIME_TO_ASK, client.receive(HEAD)).await.is_ok());
        if is_asked {
            packets::write_ending(&mut client.output, session.sequence.unwrap_or(1), ending);
        }
    }
}
