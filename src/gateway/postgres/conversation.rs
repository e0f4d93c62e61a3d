//! Puts the parts of PostgreSQL's protocol together for a session.

use std::net::IpAddr;
use std::sync::Arc;

use super::code::Code;
use super::session::{Parameters, Postgres, Server};
use super::{login, messages, server};
use crate::gateway::conversation::{Arrival, Change, Conversation, Link, Login, Reception, Request};
use crate::gateway::ending::{Ending, Obstacle, Refusal, Result};
use crate::gateway::knowledge::Learnt;
use crate::gateway::settings::Loaded;
use crate::gateway::socket::Socket;

impl Conversation for Postgres {
    type Server = Server;
    type Welcome = Parameters;
    type Knowledge = Learnt<Arc<Code>>;
    const GREETS: bool = false;

    async fn receive(client: &mut Socket, reception: Reception<'_>) -> Result<Arrival<Self>> {
        login::receive(client, reception).await
    }

    async fn connect(login: &Login, password: &[u8], member: IpAddr, loaded: &Loaded) -> Result<Link<Server>, Refusal> {
        server::connect(login, password, member, loaded).await
    }

    fn welcome_of(server: &Server) -> Parameters {
        Arc::clone(&server.welcome)
    }

    fn welcome(&mut self, client: &mut Socket, parameters: Parameters) {
        let (out, (id, secret)) = (&mut client.output, self.cancel_key);
        messages::write_authentication(out, 0, b"");
        parameters.iter().for_each(|(name, value)| messages::write(out, b'S', &[name, b"\0", value, b"\0"]));
        messages::write(out, b'K', &[&id.to_be_bytes(), &secret.to_be_bytes()]);
        messages::write(out, b'Z', &[b"I"]);
        self.told = parameters;
    }

    fn peek(&mut self, client: &mut Socket) -> Result<Request> {
        match messages::head(client)? {
            None => Ok(Request::None),
            Some((b'X', _)) => Err(Ending::ClientLeft),
            Some(_) => Ok(Request::ForServer),
        }
    }

    fn relay_requests(&mut self, client: &mut Socket, link: &mut Link<Server>, may_begin: bool) -> Result<Request> {
        self.pass_requests(client, link, may_begin).map(|()| Request::None)
    }

    fn relay_answers(&mut self, link: &mut Link<Server>, client: &mut Socket, learnt: &Self::Knowledge) -> Result<()> {
        self.pass_answers(link, client)?;
        if self.has_changed_code && self.is_idle() {
            self.has_changed_code = false;
            learnt.doubt();
        }
        Ok(())
    }

    async fn interrupt(server: &Server, _: &Login, _: &[u8], member: IpAddr, loaded: &Loaded) -> Result<(), Refusal> {
        server::interrupt(server, member, loaded).await
    }

    fn is_idle(&self) -> bool {
        self.owed.is_empty() && !(self.in_transaction || self.is_unsynced || self.is_mid_request || self.is_mid_answer)
    }

    fn change(&self, learnt: &Self::Knowledge) -> Change {
        self.possible_change(learnt)
    }

    async fn inspect(
        &mut self,
        client: &mut Socket,
        link: &mut Link<Server>,
        learnt: &Self::Knowledge,
        _: bool,
    ) -> Result<Option<Obstacle>> {
        self.read_state(client, link, learnt).await
    }

    async fn restore(&mut self, client: &mut Socket, link: &mut Link<Server>, is_used: bool) -> Result<()> {
        self.write_state(client, link, is_used).await
    }

    fn say_goodbye(socket: &mut Socket) {
        postgres_protocol::message::frontend::terminate(&mut socket.output);
    }

    async fn tell(session: Option<&Self>, client: &mut Socket, ending: &Ending) {
        // In the middle of a row, our words would be taken for its data.
        if !session.is_some_and(|session| session.is_mid_answer) {
            messages::write_ending(&mut client.output, ending);
        }
    }
}
