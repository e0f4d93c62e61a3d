//! Faults that users of other operators have reported, and real applications. Each runs on the lab.

#[path = "../common/mod.rs"]
mod common;

mod additions;
mod applications;
mod backups;
mod drivers;
mod frameworks;
mod memory;
mod replication;
mod surroundings;
