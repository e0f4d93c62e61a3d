//! What a session needs of an engine's protocol.

use std::net::IpAddr;
use std::sync::Arc;

use super::ending::{Ending, Obstacle, Refusal, Result};
use super::registry::{Cancel, Proof};
use super::settings::Loaded;
use super::socket::Socket;

/// No client may send a larger message before it has logged in.
pub const LONGEST_LOGIN_MESSAGE: usize = 16 << 10;
/// What one session's prepared statements may take of the gateway's memory.
pub const MOST_STATEMENT_BYTES: usize = 64 << 20;
pub const TOO_MANY_STATEMENTS: Ending = Ending::Denied("a session's prepared statements may have 64 MiB in all");
pub const NEEDS_TLS: Ending = Ending::Denied("this login needs TLS; turn it on in the client");
pub const DIRECT_ONLY: Ending =
    Ending::Denied("the gateway doesn't carry this user's sessions; connect to the primary's Service");

/// Who a client has shown itself to be.
pub struct Login {
    pub user: String,
    pub database: String,
    /// What else the server is told at the login. Only sessions that agree in it can share a connection.
    pub profile: Arc<[u8]>,
    /// That of a user whom the operator doesn't manage. Only a server can check it.
    pub password: Option<Vec<u8>>,
    pub proof: Proof,
}

pub enum Arrival<C> {
    Session(C, Login),
    Cancel(Cancel),
}

/// What the gateway knows of a client before it has said anything.
pub struct Reception<'a> {
    pub loaded: &'a Loaded,
    pub session: u32,
    pub version: &'a str,
}

/// A connection to a server.
pub struct Link<S> {
    pub socket: Socket,
    pub member: IpAddr,
    /// Names the last time that a session was attached to it.
    pub tenure: u64,
    /// Cleared once it has state that no reset takes away.
    pub is_reusable: bool,
    pub server: S,
}

/// What a client has sent, as far as that needs more than passing on.
pub enum Request {
    /// Nothing more, or nothing that can be passed on yet.
    None,
    /// Only while the session is detached: it needs a server.
    ForServer,
    /// `Conversation::prepare` must come first.
    Preparation,
    Kill(Cancel),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// Nothing that has run since the last inspection can have changed the session's state.
    None,
    Possible,
    /// The client's next statement is likely to ask about its last, so the connection isn't given away at once.
    AboutToBeRead,
}

/// One session in one engine's protocol: all that is needed to relay it, and to make it again on another connection.
pub trait Conversation: Sized {
    /// What is known of a server connection.
    type Server;
    /// What a server tells a client that has logged in.
    type Welcome: Clone;
    /// What sessions know in common of the stored code that they may run.
    type Knowledge: Default;
    /// Whether the client must be told the server's version before it speaks.
    const GREETS: bool;

    /// Takes a client up to the point where only the server's welcome is missing.
    async fn receive(client: &mut Socket, reception: Reception<'_>) -> Result<Arrival<Self>>;
    async fn connect(
        login: &Login,
        password: &[u8],
        member: IpAddr,
        loaded: &Loaded,
    ) -> Result<Link<Self::Server>, Refusal>;
    fn welcome_of(server: &Self::Server) -> Self::Welcome;
    fn welcome(&mut self, client: &mut Socket, welcome: Self::Welcome);

    /// Deals with what a detached session's client has sent.
    fn peek(&mut self, client: &mut Socket) -> Result<Request>;
    /// Passes on what the client has sent. Unless `may_begin`, nothing that could begin a transaction.
    fn relay_requests(
        &mut self,
        client: &mut Socket,
        link: &mut Link<Self::Server>,
        may_begin: bool,
    ) -> Result<Request>;
    fn relay_answers(
        &mut self,
        link: &mut Link<Self::Server>,
        client: &mut Socket,
        knowledge: &Self::Knowledge,
    ) -> Result<()>;
    async fn prepare(&mut self, _client: &mut Socket, _link: &mut Link<Self::Server>) -> Result<()> {
        Ok(())
    }
    fn answer_kill(&mut self, _client: &mut Socket, _is_found: bool) {}
    /// Has the server interrupt the statement that it is running.
    async fn interrupt(
        server: &Self::Server,
        login: &Login,
        password: &[u8],
        member: IpAddr,
        loaded: &Loaded,
    ) -> Result<(), Refusal>;

    /// Whether the server owes no answer, and no transaction is open.
    fn is_idle(&self) -> bool;
    fn change(&self, knowledge: &Self::Knowledge) -> Change;
    /// Asks the server for the session's state, and keeps it.
    async fn inspect(
        &mut self,
        client: &mut Socket,
        link: &mut Link<Self::Server>,
        knowledge: &Self::Knowledge,
        is_pooled: bool,
    ) -> Result<Option<Obstacle>>;
    /// Clears away what another session has left, if `is_used`, and gives the connection this one's state.
    async fn restore(&mut self, client: &mut Socket, link: &mut Link<Self::Server>, is_used: bool) -> Result<()>;

    fn say_goodbye(socket: &mut Socket);
    /// `None` stands for a client that hasn't logged in.
    async fn tell(conversation: Option<&Self>, client: &mut Socket, ending: &Ending);
}
