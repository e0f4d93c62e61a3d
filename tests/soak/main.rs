//! Seeded random faults on both engines at once. docs/contributing.md has the settings.

mod application;
mod checks;
mod chores;
#[path = "../common/mod.rs"]
mod common;
mod ledger;
mod migrations;
mod schedule;

/// A variable of the environment.
fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}
