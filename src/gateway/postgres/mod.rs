//! PostgreSQL's protocol, as the gateway speaks it to clients and to servers.

mod answers;
mod code;
mod conversation;
mod login;
mod mentions;
mod messages;
mod requests;
mod scram;
mod server;
mod session;
mod state;

pub use session::Postgres;
