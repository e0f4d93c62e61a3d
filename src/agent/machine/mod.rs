//! Every decision of the agent. Takes its assignment and what it has seen and done, and gives the next action.
//!
//! It does no I/O and reads no clock, so the simulator runs the very same decisions. `learn` takes things in,
//! `decide` chooses, and `report` says how the member stands.

mod action;
mod decide;
mod freshness;
mod inbox;
mod learn;
mod member;
mod report;
mod standby;
mod upgrade;

pub use action::{Action, Ended, Failure, FailureKind, Outcome};
pub use inbox::{Inbox, Surroundings};
pub use member::{Conversion, DataFormat, MemberMachine, Remembered, SideTask};
