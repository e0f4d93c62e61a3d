//! Undoes `ALTER SYSTEM` where it goes against the spec, or against what we rest on.
//!
//! The statement writes to a file in the data directory, whose lines would win over ours.

use std::io;
use std::path::Path;

use super::{Postgres, parameters};
use crate::api::{Engine, is_reserved_parameter};
use crate::util::write_atomically;

pub(super) const FILE: &str = "postgresql.auto.conf";

#[derive(Default)]
pub struct Overrides {
    pub any_removed: bool,
    /// The names that are still set there.
    pub kept: Vec<String>,
}

impl Postgres {
    pub(super) fn undo_overrides(&self) -> io::Result<Overrides> {
        let (tuning, floor) = (&self.config.tuning, &self.config.floor);
        // A standby doesn't start with less of these than its primary has.
        let raised = parameters::raised(&parameters::wanted(tuning), floor);
        undo(&self.paths.data(), |name| tuning.parameters.contains_key(name) || raised.contains_key(name))
    }
}

/// Takes the reserved parameters out of the file in `data`, and those for which `is_ours` holds.
pub fn undo(data: &Path, is_ours: impl Fn(&str) -> bool) -> io::Result<Overrides> {
    let text = match std::fs::read(data.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        text => text?,
    };
    let (mut overrides, mut rest) = (Overrides::default(), Vec::new());
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        let setting = String::from_utf8_lossy(line).trim().to_lowercase();
        let name = setting.split(['=', ' ', '\t', '#']).next().unwrap_or_default();
        // This only logs more, and a server with logical slots wouldn't start without it.
        let is_harmless = name == "wal_level" && setting.contains("logical");
        if !is_harmless && (is_reserved_parameter(Engine::Postgresql, name) || is_ours(name)) {
            tracing::warn!("undoing ALTER SYSTEM SET {name}, since the operator sets or reserves it");
            overrides.any_removed = true;
        } else {
            overrides.kept.push(name.into());
            rest.extend(line);
        }
    }
    if overrides.any_removed {
        write_atomically(&data.join(FILE), rest)?;
    }
    Ok(overrides)
}
