//! What a person on call uses, on the lab and on both engines: metrics, alerts, the plugin, and several operators.

#[path = "../common/mod.rs"]
mod common;

mod monitoring;
mod plugin;
mod prometheus;
mod shards;

use std::path::PathBuf;

/// A program that `tests/run operations` installs.
fn tool(name: &str) -> PathBuf {
    common::local::tools().join("monitor/bin").join(name)
}
