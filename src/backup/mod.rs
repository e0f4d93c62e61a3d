//! Backups, archived logs and restores. docs/backups.md describes the stored format.
//!
//! `job` takes a backup, `archiver` runs beside a primary, `restore` builds a first member, and `standby` follows an archive.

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
pub mod standby;
pub mod store;
pub mod swaps;
mod unpack;
mod watchdog;

use error::blocking;
pub use error::{Error, Result};
pub use options::Options;
