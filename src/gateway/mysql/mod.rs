//! MySQL's protocol, as the gateway speaks it to clients and to servers.

mod answers;
mod conversation;
mod login;
mod mentions;
mod packets;
mod requests;
mod server;
mod session;
mod state;

pub use session::MySql;

#[cfg(test)]
/// A session that has just logged in, and its connection.
pub fn for_test() -> (MySql, session::Server) {
    let profile = session::Profile { flags: session::Profile::ALWAYS, collation: 255, database: b"app" };
    (
        MySql::new(&profile, "app".into(), 0),
        session::Server::new(1, mysql_common::constants::StatusFlags::empty(), &profile),
    )
}
