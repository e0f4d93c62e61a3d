//! A backup's way to run SQL on a member, however many clients that has.
//!
//! The reserved connections are for superusers alone. But a replication connection can run SQL too, and has a place of
//! its own. Our driver can't open one, so psql does.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::ChildStdin;

use super::Postgres;
use super::client::{BACKUP_USER, SESSION, conninfo};
use crate::engine::process::{Meaning, Process};
use crate::engine::{Error, Result};

/// The session lasts until this is dropped.
pub struct Answer {
    /// The columns of the one row. A null is empty.
    pub columns: Vec<String>,
    _session: (Process, ChildStdin),
}

impl Postgres {
    /// `sql` must give one row.
    pub(super) async fn ask_as_backup(&self, host: &str, sql: &str) -> Result<Answer> {
        let mut psql = self.program("psql");
        psql.args(["--no-psqlrc", "--no-password", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1", "--dbname"]);
        psql.arg(format!("{} replication=database", conninfo(host, BACKUP_USER, &self.paths)))
            .env("PGOPTIONS", SESSION);
        let mut process = Process::spawn(psql.stdin(Stdio::piped()).stdout(Stdio::piped()), |_| Meaning::Failure)?;
        let (mut input, output) = process.take_pipes()?;
        // If it can't connect it ends at once, and says why below.
        let _ = input.write_all(format!("{sql};\n").as_bytes()).await;
        match BufReader::new(output).lines().next_line().await? {
            Some(row) => Ok(Answer { columns: row.split('|').map(String::from).collect(), _session: (process, input) }),
            None => Err(process.finish().await.err().unwrap_or(Error::Unexpected("psql gave no row".into()))),
        }
    }
}
