//! Major upgrades on the lab, under the application soak's load.

#[path = "../common/mod.rs"]
mod common;

mod checks;
mod kills;
mod paths;
mod refusals;
