//! Reads a data directory's control file, and makes it fit for a start after a crash.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tokio_postgres::types::PgLsn;

use super::Postgres;
use super::parameters::{Floor, MATCHED};
use crate::engine::{Error, Result};
use crate::protocol::Position;

/// Where PostgreSQL 13 to 18 keep `minRecoveryPoint`.
const RECOVERY_POINT: Range<usize> = 136..144;
/// The server keeps all its fields within one sector, so that no write of them is torn.
const SECTOR: usize = 512;

pub(super) struct Control {
    data: PathBuf,
    /// What pg_controldata prints.
    text: String,
    warnings: String,
}

impl Postgres {
    pub(super) fn control(&self, data: &Path) -> Result<Control> {
        let output = self.program("pg_controldata").into_std().env("LC_ALL", "C").arg(data).output()?;
        let [text, warnings] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Control { data: data.into(), text, warnings })
    }
}

impl Control {
    fn value(&self, label: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix(label)).map(str::trim)
    }

    /// Its values then mean nothing, and the server will say so.
    pub(super) fn is_damaged(&self) -> bool {
        // Where that is said depends on the version.
        [&self.text, &self.warnings].iter().any(|said| said.contains("CRC checksum does not match"))
    }

    pub(super) fn shutdown_checkpoint(&self) -> Result<Position> {
        let location = self.value("Latest checkpoint location:").map(str::parse::<PgLsn>);
        match (self.value("Database cluster state:"), location) {
            (Some("shut down" | "shut down in recovery"), Some(Ok(location))) => Ok(Position(location.into())),
            (Some(_), _) => Err(Error::Unexpected("its server was not shut down cleanly".into())),
            (None, _) => Err(Error::Program { program: "pg_controldata".into(), output: self.warnings.clone() }),
        }
    }

    pub(super) fn floor(&self) -> Floor {
        MATCHED.into_iter().filter_map(|(name, label, _)| Some((name, self.value(label)?.parse().ok()?))).collect()
    }

    /// A promoted server keeps its promotion as the point at which its data is consistent, until its first checkpoint
    /// ends. If it is killed before that, a standby on its data believes that point, and panics over any table that was
    /// dropped since. Without the point it first replays all its own log, as after any other crash.
    ///
    /// A crash recovery as a primary would clear it too, but writes log that no other member has.
    pub(super) fn clear_stale_recovery_point(&self) -> Result<()> {
        let Some(point) = self.stale_recovery_point()? else { return Ok(()) };
        let path = self.data.join("global/pg_control");
        let Some(sector) = without_recovery_point(&fs::read(&path)?, point) else {
            tracing::warn!("the control file is damaged or has an unknown layout, and is left as it is");
            return Ok(());
        };
        let mut file = OpenOptions::new().write(true).open(path)?;
        file.write_all(&sector)?;
        Ok(file.sync_all()?)
    }

    fn stale_recovery_point(&self) -> Result<Option<u64>> {
        let state = self.value("Database cluster state:");
        let was_primary = matches!(state, Some("in production" | "in crash recovery" | "shutting down"));
        let is_a_copy = self.data.join("backup_label").try_exists()?;
        let point = self.value("Minimum recovery ending location:").and_then(|text| text.parse::<PgLsn>().ok());
        Ok(point.map(u64::from).filter(|point| *point != 0 && was_primary && !is_a_copy))
    }
}

/// The file's first sector, if it has `point` in the expected place and a checksum that holds.
fn without_recovery_point(file: &[u8], point: u64) -> Option<Vec<u8>> {
    let mut sector = file.get(..SECTOR).filter(|sector| sector[RECOVERY_POINT] == point.to_ne_bytes())?.to_vec();
    let checksum = |fields: &[u8]| crc_fast::crc32_iscsi(fields).to_ne_bytes();
    // The checksum follows the last field, and versions differ in their fields.
    let end = (RECOVERY_POINT.end..SECTOR).step_by(4).find(|end| sector[*end..][..4] == checksum(&sector[..*end]))?;
    sector[RECOVERY_POINT].fill(0);
    let renewed = checksum(&sector[..end]);
    sector[end..][..4].copy_from_slice(&renewed);
    Some(sector)
}
