//! The file in a standby's data that says whose data it is. It is stored, and so only ever gains fields.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::protocol::{Epoch, Head, Lineage, Position};
use crate::util::write_atomically;

const FILE: &str = "database_operator.standby";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    format: u32,
    /// `Standby::since`. The file outlasts a promotion, and is copied with the data.
    since: Epoch,
    pub lineage: Lineage,
    /// The server has applied at least this much, and has been given no more than `given`.
    pub applied: Position,
    pub given: Head,
}

impl Note {
    pub fn new(since: Epoch, lineage: Lineage, applied: Position, given: Head) -> Self {
        Self { format: FORMAT, since, lineage, applied, given }
    }

    /// `None` unless it was written since the Database last became a standby.
    pub fn read(data: &Path, since: Epoch) -> io::Result<Option<Self>> {
        match std::fs::read(data.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            json => Ok(Some(serde_json::from_slice::<Self>(&json?)?).filter(|note| note.since == since)),
        }
    }

    pub fn write(&self, data: &Path) -> io::Result<()> {
        write_atomically(&data.join(FILE), serde_json::to_vec_pretty(self)?)
    }
}
