//! Why one of our programs ended, in the form that other programs read.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// Written to the file that `--exit-report` names. The log is for people, and also has lines that quote statements.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExitReport {
    pub error: String,
}

impl ExitReport {
    pub fn write(&self, path: &Path) -> std::io::Result<()> {
        std::fs::write(path, serde_json::to_vec(self)?)
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }
}
