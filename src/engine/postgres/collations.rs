//! Takes a running server, and gives the collations in use that its image sorts by differently than the data's last did.
//!
//! Collations come from the image's libraries. Under another order an index hides rows and lets duplicates in. A version
//! number doesn't always show that, so we also sort sample strings, and keep the result with the data.

use super::Postgres;
use super::client::{self, identifier};
use super::sorting::Sorting;
use crate::api::is_older;
use crate::engine::{Result, STATEMENT_TIMEOUT, within};
use crate::util::write_atomically;

/// In the data directory, so that clones and backups have it too.
const FILE: &str = "database_operator.collations";

/// The server's build names its distribution and C library. Volumes hold this text, so it must not change.
const COLLATOR: &str = "SELECT concat_ws(', ', version(), \
                        (SELECT pg_collation_actual_version(oid) FROM pg_collation WHERE collname = 'und-x-icu' \
                         AND collnamespace = 'pg_catalog'::regnamespace))";
/// One that was left half dropped has a limit of -2.
const DATABASES: &str = "SELECT datname::text FROM pg_database \
                         WHERE datallowconn AND datconnlimit <> -2 AND datname NOT IN ('postgres', 'template1')";
/// The C library's locales, each with a collation that sorts by it here. An image may have hundreds, so those that
/// databases use come first. ICU needs no samples: its version changes whenever its order does.
const LOCALES: &str = "\
    SELECT locale, min(name) FROM (\
      SELECT lower(replace(collcollate, '-', '')), collname::text FROM pg_collation \
      WHERE collprovider = 'c' AND collencoding = pg_char_to_encoding('UTF8') \
      AND collnamespace = 'pg_catalog'::regnamespace UNION ALL \
      SELECT lower(replace(datcollate, '-', '')), 'default' FROM pg_database WHERE datname = current_database()\
    ) known (locale, name) GROUP BY locale \
    ORDER BY locale NOT IN (SELECT lower(replace(datcollate, '-', '')) FROM pg_database), locale LIMIT 8";
/// Characters from every plane, and the pairs by which languages and libraries differ. The stored orders are of these
/// very strings, so they must not change.
const SAMPLES: &str = "\
    SELECT chr(n) FROM generate_series(1, 591) n UNION ALL \
    SELECT chr(n) FROM generate_series(592, 131071, 97) n WHERE n NOT BETWEEN 55296 AND 57343 UNION ALL \
    SELECT chr(n) FROM generate_series(131072, 1114109, 4999) n UNION ALL \
    SELECT a || b || c FROM regexp_split_to_table(' -_.1aAchlsz', '') a, regexp_split_to_table(' -_.1aAchlsz', '') b, \
      unnest(ARRAY['', 'a', 'B']) c";

impl Postgres {
    /// The image can't change while we run, so it is asked once.
    async fn sorting(&mut self) -> Result<Sorting> {
        if let Some(known) = &self.sorting {
            return Ok(known.clone());
        }
        let mut sorting = Sorting { collator: self.row(COLLATOR).await?.try_get(0)?, ..Sorting::default() };
        for row in self.query(LOCALES).await? {
            let order = format!(
                "SELECT encode(sha256(convert_to(string_agg(s, '' ORDER BY s COLLATE {}), 'UTF8')), 'hex') \
                 FROM ({SAMPLES}) samples (s)",
                identifier(row.try_get(1)?)
            );
            match self.row(&order).await {
                Ok(order) => drop(sorting.orders.insert(row.try_get(0)?, order.try_get(0)?)),
                // The catalog names the locales of the image that made it, and this one may lack some.
                Err(error) if client::is_bad_value(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.sorting.insert(sorting).clone())
    }

    fn stored_sorting(&self) -> Option<Sorting> {
        serde_json::from_slice(&std::fs::read(self.paths.data().join(FILE)).ok()?).ok()
    }

    /// `collator` counts for data that has no stored sorting.
    pub(super) async fn compare_sorting(&mut self, collator: Option<&str>) -> Result<Vec<String>> {
        let now = self.sorting().await?;
        let by_name = || Sorting { collator: collator.unwrap_or_default().into(), ..Sorting::default() };
        let before = self.stored_sorting().unwrap_or_else(by_name);
        // A version in the catalog may be stale, and no restart on the same image may fail for that.
        if before.collator == now.collator && !now.orders.keys().any(|locale| before.differs(&now, locale)) {
            return Ok(Vec::new());
        }
        let (sql, mut changes) = (in_use(&self.version), Vec::new());
        for row in self.query(DATABASES).await? {
            let database: &str = row.try_get(0)?;
            let asking =
                async { Result::Ok(client::local_to(&self.paths, database).await?.query_typed(&sql, &[]).await?) };
            for row in within(STATEMENT_TIMEOUT, asking).await? {
                let text = |column| row.try_get::<_, String>(column);
                let (name, locale, recorded, actual, indexes) = (text(0)?, text(1)?, text(2)?, text(3)?, text(4)?);
                let change = match recorded == actual {
                    false => format!("was {recorded}, and is {actual}"),
                    true if before.differs(&now, &locale) => "gives another order".into(),
                    true => continue,
                };
                changes.push(format!("the collation {name} of the database {database} {change}{indexes}"));
            }
        }
        Ok(changes)
    }

    /// Notes that the data is now served under this image, and gives its collator.
    pub(super) async fn store_sorting(&mut self) -> Result<String> {
        let now = self.sorting().await?;
        // A full volume must still open. The next start compares with what was there.
        if self.stored_sorting().as_ref() != Some(&now)
            && let Err(error) = write_atomically(&self.paths.data().join(FILE), serde_json::json!(now).to_string())
        {
            tracing::warn!("can't note how this image sorts: {error}");
        }
        Ok(now.collator)
    }
}

/// The statement of collations.sql, for this version.
fn in_use(version: &str) -> String {
    // Before 15 a database has no version of its own, but the collation of the same locale has.
    let default = match is_older(version, "15") {
        true => {
            "SELECT datcollate::text, collversion, pg_collation_actual_version(same.oid) \
             FROM pg_database LEFT JOIN LATERAL (SELECT oid, collversion FROM pg_collation WHERE collprovider = 'c' \
             AND lower(replace(collcollate, '-', '')) = lower(replace(datcollate, '-', '')) LIMIT 1) same ON true"
        }
        false => {
            "SELECT CASE datlocprovider WHEN 'c' THEN datcollate END, datcollversion, \
             pg_database_collation_actual_version(oid) FROM pg_database"
        }
    };
    let of_database = format!("{default} WHERE datname = current_database()");
    format!("WITH own (locale, recorded, actual) AS ({of_database}),\n{}", include_str!("collations.sql"))
}
