//! The `Database` resource: its types, its names and its validation. The source of `crds/`.

mod backup;
mod common;
pub mod crd;
mod engine;
pub mod extensions;
mod field;
mod lifecycle;
mod migration;
pub mod names;
mod network;
mod parameters;
pub mod quantity;
mod reason;
pub mod reference;
mod schedule;
mod spec;
mod status;
mod validate;

pub use backup::*;
pub use common::*;
pub use engine::{Engine, Profile, is_older};
pub use field::Field;
pub use lifecycle::{Lifecycle, Operation};
pub use migration::migrate;
pub use network::*;
pub use parameters::{ParameterValue, is_reserved_parameter, refuse_parameter, size_in_bytes};
pub use reason::{Problem, Reason};
pub use schedule::Schedule;
pub use spec::*;
pub use status::*;
pub use validate::{Account, Desired, DesiredBackup, DesiredGrowth, validate};
