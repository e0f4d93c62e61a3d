//! The two programs of a standby's member: `copy` unpacks the source's newest backup, and `follow` applies its logs.
//!
//! Neither writes to the source's store.

pub mod copy;
pub mod follow;
mod note;
pub mod relation;
mod source;
