//! MySQL: lossless semi-synchronous replication with GTIDs, and a timeout that never expires.

pub(super) mod accounts;
pub(super) mod admin_accounts;
pub(super) mod admin_port;
mod admit;
mod backup;
mod binlog;
mod client;
mod config;
mod configure;
mod data;
mod earlier_logs;
mod event_statements;
mod events;
pub(super) mod import;
mod logs;
mod memory;
mod overrides;
mod parameters;
mod primary;
mod query_logs;
mod replay;
mod replica;
mod replica_memory;
mod replicate;
mod server;
mod stalls;
mod standby;
pub(super) mod statistics;
mod strays;
pub(super) mod streams;
mod supervise;
mod time_zones;
mod upgrade;
mod workers;

pub use server::MySql;
