//! Imports from PostgreSQL: pg_dump's schema, COPY in a slot's snapshot, and then that slot's changes.
//!
//! We apply the changes ourselves. A subscription would wait for the quorum after each of the source's transactions,
//! keep the source's password in every backup, and before version 16 run the source's functions as the superuser.

mod apply;
mod changes;
mod check;
mod copy;
mod fence;
mod follow;
mod proof;
mod schema;
mod sender;
mod source;
mod tables;
mod target;
mod transfer;

pub(crate) use self::target::PostgresTarget;
pub(crate) use self::transfer::PostgresTransfer;
