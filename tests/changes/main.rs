//! Changes of a running Database on the lab, on both engines and under write load.

#[path = "../common/mod.rs"]
mod common;

mod certificates;
mod likeness;
mod parameters;
mod rollouts;
mod scaling;
mod storage;
mod surroundings;
mod walk;
