//! Backups, archived logs and restores. docs/backups.md describes the stored format.
//!
//! Three programs: `job` takes a backup, `archiver` runs beside a primary, and `restore` builds a first member.

pub mod access;
pub mod archiver;
pub mod catalog;
mod codec;
mod error;
pub mod history;
pub mod job;
mod log_check;
mod options;
pub(crate) mod output;
pub mod rehearsal;
pub mod report;
pub mod restore;
pub mod retention;
pub mod store;
mod unpack;
mod watchdog;

use error::blocking;
pub use error::{Error, Result};
pub use options::Options;
