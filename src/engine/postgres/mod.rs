//! PostgreSQL: streaming replication with quorum commit.

pub(super) mod accounts;
mod admit;
mod backup;
mod client;
mod collations;
mod config;
mod configure;
mod control;
mod data;
pub(super) mod import;
mod libraries;
mod log_lines;
mod logs;
mod memory;
mod overrides;
mod parameter_check;
mod parameters;
mod reindex;
mod replicate;
mod sender_session;
mod server;
mod sorting;
mod standby;
pub(super) mod statistics;
pub(super) mod streams;
mod supervise;
mod timelines;
mod upgrade;
mod waiting_commits;
mod wal_supplier;

pub use server::Postgres;

/// They log in by certificate alone.
pub const OWN_POSTGRES_USERS: [&str; 2] = [client::SUPERUSER, client::BACKUP_USER];
