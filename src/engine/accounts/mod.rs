//! Users and databases, on either engine.
//!
//! A table in the server notes what we manage. Whatever it doesn't name was made by hand, and is left alone.
//! Nothing is ever dropped.

mod init_sql;
mod rights;
mod session;
mod sync;
mod wanted;

pub(super) use self::rights::Rights;
pub(super) use self::session::{DATABASE, Found, Inventory, LOCKED, Mismatches, Outcome, Session, USER};
pub(super) use self::sync::sync;
pub use self::wanted::{Accounts, Login, Refused};
