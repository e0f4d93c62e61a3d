//! Faults that users of other operators have reported, and real applications. Each runs on the lab.

#[path = "../common/mod.rs"]
mod common;

mod applications;
mod backups;
mod memory;
mod replication;
mod surroundings;
