//! Takes a major upgrade from one recorded step to the next. docs/protocol.md says why each is safe.
//!
//! `offline` has the steps in which all members stop, and `rolling` those in which they take turns.

mod course;
mod offline;
mod rolling;
mod steps;

pub(super) use course::{advance, overrule};
