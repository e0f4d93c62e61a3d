//! Takes the rows that a table must hold, and tells how a server's differ.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use database_operator::api::Engine;

use crate::common::sql::Session;

/// How much of a row is kept to show a difference. The checksum covers all of it.
const SHOWN: usize = 60;

#[derive(Clone)]
pub struct Table {
    pub name: String,
    /// As in a `SELECT`.
    pub columns: String,
    beginnings: Vec<String>,
    /// The sum of 60 bits of each row's SHA-256, which a server can work out without sending its rows.
    checksum: u128,
}

/// Rows that are in one list more often than in the other.
#[derive(Debug, Default)]
pub struct Difference {
    pub missing: Vec<String>,
    pub surplus: Vec<String>,
}

impl Table {
    /// Each row has `|` between its columns.
    pub fn of(name: &str, columns: &str, rows: impl Iterator<Item = String>) -> Self {
        let mut table = Self { name: name.into(), columns: columns.into(), beginnings: Vec::new(), checksum: 0 };
        for row in rows {
            let hash = digest(&SHA256, row.as_bytes());
            table.checksum += u128::from(u64::from_be_bytes(*hash.as_ref().first_chunk().unwrap()) >> 4);
            table.beginnings.push(row[..row.len().min(SHOWN)].into());
        }
        table
    }

    /// Gives nothing if the server has exactly these rows. A difference past the rows' beginnings lists no rows.
    pub async fn compare(&self, engine: Engine, session: &mut Session) -> Result<Option<Difference>, String> {
        let (name, row) = (&self.name, format!("concat_ws('|', {})", self.columns));
        let hash = match engine {
            Engine::Postgresql => {
                format!("('x' || left(encode(sha256(convert_to({row}, 'UTF8')), 'hex'), 15))::bit(60)::bigint")
            }
            Engine::Mysql => format!("CAST(conv(left(sha2({row}, 256), 15), 16, 10) AS UNSIGNED)"),
        };
        let found = session.run(&format!("SELECT count(*), coalesce(sum({hash}), 0) FROM {name}")).await?;
        if found == format!("{}|{}", self.beginnings.len(), self.checksum) {
            return Ok(None);
        }
        let rows = session.run(&format!("SELECT left({row}, {SHOWN}) FROM {name}")).await?;
        Ok(Some(Difference::between(&self.beginnings, &rows)))
    }
}

impl Difference {
    /// `found` has a row on each line.
    pub fn between(wanted: &[String], found: &str) -> Self {
        let mut excess = BTreeMap::<&str, i64>::new();
        wanted.iter().for_each(|row| *excess.entry(row).or_default() -= 1);
        found.lines().for_each(|row| *excess.entry(row).or_default() += 1);
        let rows = |sign| excess.iter().filter(|(_, n)| n.signum() == sign).map(|(row, _)| row.to_string()).collect();
        Self { missing: rows(-1), surplus: rows(1) }
    }

    pub fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.surplus.is_empty()
    }

    /// The first few rows of each kind, each as `explain` gives it.
    pub fn show(&self, explain: impl Fn(&String) -> String) -> String {
        let some = |rows: &[String]| {
            format!("{} [{}]", rows.len(), rows.iter().take(8).map(&explain).collect::<Vec<_>>().join("; "))
        };
        format!("it lacks {}, and has too many of {}", some(&self.missing), some(&self.surplus))
    }
}
