//! Imports, change streams and standbys on the lab.

#[path = "../common/mod.rs"]
mod common;

mod imports;
mod standby;
mod streams;
