//! Takes a running server, and gives a collation in use whose version isn't the one that its data recorded.
//!
//! Collations come from the image's libraries. Under another version an index may be out of order, which hides rows
//! and lets duplicates in.

use std::time::Duration;

use super::client;
use crate::api::is_older;
use crate::engine::{Paths, Result, within};

/// For each database. A user may hold a lock, or be dropping it, and that must not keep a member closed.
const PATIENCE: Duration = Duration::from_secs(1);

const OF_OBJECTS: &str = "oid IN (SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_collation'::regclass)";
const OWN_DATABASE: &str = "FROM pg_database WHERE datname = current_database()";

/// Its rows are a name, the recorded version and the image's.
fn versions_in_use(version: &str) -> String {
    let named = "SELECT collname::text, collversion, pg_collation_actual_version(oid) FROM pg_collation WHERE";
    // Before 15 a database has no version of its own, but the collation of the same locale has.
    let plain = |name| format!("lower(replace({name}, '-', ''))");
    let own = match is_older(version, "15") {
        true => format!(
            "{named} collprovider = 'c' AND {} = (SELECT {} {OWN_DATABASE})",
            plain("collcollate"),
            plain("datcollate")
        ),
        false => format!("SELECT 'default', datcollversion, pg_database_collation_actual_version(oid) {OWN_DATABASE}"),
    };
    format!("{named} {OF_OBJECTS} UNION ALL {own}")
}

pub async fn changed(paths: &Paths, version: &str, databases: Vec<String>) -> Option<String> {
    let sql = format!(
        "SELECT * FROM ({}) AS own (name, recorded, actual) WHERE recorded <> actual",
        versions_in_use(version)
    );
    for database in databases {
        let asking = async {
            let rows = client::local_to(paths, &database).await?.query_typed(&sql, &[]).await?;
            let Some(row) = rows.first() else { return Result::Ok(None) };
            let (name, recorded, actual): (&str, &str, &str) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            Ok(Some(format!("the collation {name} of the database {database} was {recorded}, and is {actual}")))
        };
        match within(PATIENCE, asking).await {
            Ok(None) => {}
            Ok(change) => return change,
            Err(error) => tracing::warn!("can't check the collations of {database}: {error}"),
        }
    }
    None
}
