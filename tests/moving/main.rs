//! Imports and change streams on the lab.

#[path = "../common/mod.rs"]
mod common;

mod imports;
mod streams;
