//! The `Database` resource: its types, its names and its validation. The source of `crds/`.

mod backup;
pub mod crd;
mod engine;
pub mod extensions;
pub mod names;
mod network;
mod parameters;
pub mod quantity;
pub mod reference;
mod schedule;
mod spec;
mod status;
mod validate;

pub use backup::*;
pub use engine::{Engine, Profile, is_older};
pub use network::*;
pub use parameters::{ParameterValue, is_reserved_parameter, refuse_parameter, size_in_bytes};
pub use schedule::Schedule;
pub use spec::*;
pub use status::*;
pub use validate::{Account, Desired, DesiredBackup, DesiredGrowth, Refusal, validate};
