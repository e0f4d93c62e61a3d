//! All that the operator and the agents share: the record, the assignment and the member state.
//!
//! Running databases keep their old agent, and volumes keep their old assignment. So a new field has a default, one
//! that an agent must act on has a `Capability`, and `tests/fixtures` holds a sample of each released form.

mod archive;
mod capability;
mod configuration;
mod exit_report;
mod gateway;
mod gtid;
mod ids;
mod import;
mod marker;
mod orders;
mod record;
mod rollback;
mod standby;
mod state;
mod streams;
mod upgrade;
pub mod wire;

pub use archive::*;
pub use capability::*;
pub use configuration::*;
pub use exit_report::*;
pub use gateway::*;
pub use gtid::*;
pub use ids::*;
pub use import::*;
pub use marker::*;
pub use orders::*;
pub use record::*;
pub use rollback::*;
pub use standby::*;
pub use state::*;
pub use streams::*;
pub use upgrade::*;
