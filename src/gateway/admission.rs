//! Takes a new connection through its login, and sees it off at its end.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::conversation::{Arrival, Conversation, Reception};
use super::ending::{Ending, Result};
use super::pool::Pools;
use super::registry::Ticket;
use super::routes::Wanted;
use super::session::{LONGEST_HOLD, Session};
use super::socket::Socket;
use super::{Gateway, peers};
use crate::util::{keep_alive, lock};

/// A client that hasn't shown who it is by then gives up its place.
const TIME_TO_LOG_IN: Duration = Duration::from_secs(10);
/// Beyond its limit the gateway takes this many more, to tell them so, or to pass on their cancels.
const OVERFLOW: u32 = 64;

pub async fn serve<C: Conversation>(socket: TcpStream, wanted: Wanted, gateway: Arc<Gateway>, pools: Arc<Pools<C>>) {
    // Boxed, so that the room for a login isn't kept for as long as the session.
    if let Some(mut session) = Box::pin(admit(socket, wanted, gateway, &pools)).await {
        let Err(ending) = session.run().await;
        Box::pin(session.end(ending)).await;
    }
}

async fn admit<C: Conversation>(
    socket: TcpStream,
    wanted: Wanted,
    gateway: Arc<Gateway>,
    pools: &Pools<C>,
) -> Option<Box<Session<C>>> {
    let most = gateway.settings().settings.max_clients;
    let Some(ticket) = gateway.sessions.enter(most + OVERFLOW) else {
        lock(&gateway.totals).refused_logins += 1;
        return None;
    };
    socket.set_nodelay(true).and_then(|()| keep_alive(&socket)).ok()?;
    let mut client = Socket::new(socket, true);
    let (conversation, ending) = match receive::<C>(&mut client, &ticket, &gateway).await {
        Ok(Arrival::Cancel(cancel)) => {
            peers::cancel(&gateway, &cancel).await;
            (None, Ending::ClientLeft)
        }
        Ok(Arrival::Session(conversation, _)) if gateway.sessions.count() > most as usize => {
            (Some(conversation), Ending::Full)
        }
        Ok(Arrival::Session(conversation, login)) => {
            return Some(Box::new(Session::new(client, conversation, login, wanted, ticket, gateway, pools)));
        }
        Err(ending) => (None, ending),
    };
    if ending != Ending::ClientLeft {
        tracing::debug!("a login failed: {ending}");
        lock(&gateway.totals).refused_logins += 1;
        C::tell(conversation.as_ref(), &mut client, &ending).await;
    }
    client.close().await;
    None
}

async fn receive<C: Conversation>(client: &mut Socket, ticket: &Ticket, gateway: &Gateway) -> Result<Arrival<C>> {
    let first_server = async {
        loop {
            let version = lock(&gateway.routes).version.clone();
            match version {
                None if C::GREETS => ticket.wake.notified().await,
                version => return version.unwrap_or_default(),
            }
        }
    };
    let version = timeout(LONGEST_HOLD, first_server).await.map_err(|_| Ending::NoServer)?;
    let reception = Reception { loaded: &gateway.settings(), session: ticket.id, version: &version };
    timeout(TIME_TO_LOG_IN, C::receive(client, reception))
        .await
        .map_err(|_| Ending::Denied("the login took too long"))?
}
