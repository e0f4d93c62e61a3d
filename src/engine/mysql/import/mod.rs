//! Imports from MySQL: SHOW CREATE, SELECT in a snapshot, and then the rows of the binary log.
//!
//! We hand the rows to the server in BINLOG statements. A replication channel would bring the source's GTIDs into the
//! history by which members are compared, and its position couldn't be held still for the proof.

mod check;
mod copy;
mod fence;
mod follow;
mod proof;
mod rows;
mod schema;
mod snapshot;
mod source;
mod statements;
mod tables;
mod target;
mod transfer;

pub(crate) use self::target::MySqlTarget;
pub(crate) use self::transfer::MySqlTransfer;
