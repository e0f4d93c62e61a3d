//! Compares one database's tables on both sides, by their counts and the sums of their rows' hashes.

use tokio_postgres::Client;

use super::source::OWN_PATH;
use super::tables::{self, text};
use super::target;
use crate::engine::Result;
use crate::engine::import::Job;

pub struct Snapshots {
    database: String,
    there: Client,
    here: Client,
}

impl Snapshots {
    /// `there` has its snapshot, and the copy has just reached the same moment.
    pub async fn of(job: &Job, database: &str, there: Client) -> Result<Self> {
        let here = target::loader(job, database).await?;
        here.batch_execute(&format!("{OWN_PATH}; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1")).await?;
        Ok(Self { database: database.into(), there, here })
    }

    /// Gives the names of those that differ.
    pub async fn compare(self) -> Result<Vec<String>> {
        let tables = tables::list(&self.there).await?.into_iter();
        let tables = tables.map(|table| (format!("ROW({})::text", table.columns), table.name));
        let large_objects = ("oid::text || md5(lo_get(oid))".to_owned(), "pg_largeobject_metadata".to_owned());
        let mut different = Vec::new();
        for (row, name) in tables.chain([large_objects]) {
            let sql = format!(
                "SELECT concat(count(*), ' ', sum(('x' || left(md5({row}), 16))::bit(64)::bigint)) FROM ONLY {name}"
            );
            let (theirs, ours) = tokio::join!(text(&self.there, &sql), text(&self.here, &sql));
            if theirs? != ours? {
                different.push(format!("{}.{name}", self.database));
            }
        }
        Ok(different)
    }
}
