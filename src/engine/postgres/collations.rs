//! Takes a running server, and gives the collations in use whose version isn't the one that its data recorded.
//!
//! Collations come from the image's libraries. Under another version an index may be out of order, which hides rows
//! and lets duplicates in.

use super::client;
use crate::api::is_older;
use crate::engine::{Paths, Result, STATEMENT_TIMEOUT, within};

/// The server's build names its distribution and C library.
pub const COLLATOR: &str = "SELECT concat_ws(', ', version(), \
                            (SELECT pg_collation_actual_version(oid) FROM pg_collation WHERE collname = 'und-x-icu' \
                             AND collnamespace = 'pg_catalog'::regnamespace))";
/// One that was left half dropped has a limit of -2.
pub const DATABASES: &str = "SELECT datname::text FROM pg_database \
                             WHERE datallowconn AND datconnlimit <> -2 AND datname NOT IN ('postgres', 'template1')";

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

pub async fn changed(paths: &Paths, version: &str, database: &str) -> Result<Vec<String>> {
    // Some C libraries give no version.
    let sql = format!(
        "SELECT format('the collation %s of the database %s was %s, and is %s', name, current_database(), \
         coalesce(recorded, 'unversioned'), coalesce(actual, 'unversioned')) \
         FROM ({}) AS own (name, recorded, actual) WHERE recorded IS DISTINCT FROM actual",
        versions_in_use(version)
    );
    let asking = async { Result::Ok(client::local_to(paths, database).await?.query_typed(&sql, &[]).await?) };
    within(STATEMENT_TIMEOUT, asking).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
}
