//! Takes a running server, and gives the collations in use that its image sorts by differently than the data's last did.
//!
//! Collations come from the image's libraries. Under another order an index hides rows and lets duplicates in. A version
//! number doesn't always show that, so we also sort sample strings, and keep the result with the data.

use tokio_postgres::Client;

use super::Postgres;
use super::client::{self, identifier};
use super::sorting::{NOTE_KEY, Sorting};
use crate::api::is_older;
use crate::engine::{Result, STATEMENT_TIMEOUT, within};
use crate::util::write_atomically;

pub(super) const USES: &str = include_str!("collation_uses.sql");
/// The server's build names its distribution and C library. Volumes hold this text, so it must not change.
const COLLATOR: &str = "SELECT concat_ws(', ', version(), \
                        (SELECT pg_collation_actual_version(oid) FROM pg_collation WHERE collname = 'und-x-icu' \
                         AND collnamespace = 'pg_catalog'::regnamespace))";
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

pub struct UsedCollation {
    pub name: String,
    /// Empty unless it is the C library's.
    pub locale: String,
    /// Its version in the catalog, and in the image.
    pub recorded: Option<String>,
    actual: Option<String>,
    /// Some of its indexes, for a message.
    indexes: String,
}

pub struct ChangedCollation {
    pub database: String,
    pub collation: String,
    pub text: String,
}

impl Postgres {
    /// The image can't change while we run, so it is asked once.
    pub(super) async fn sorting(&mut self) -> Result<Sorting> {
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

    /// How the indexes are sorted. The file has this member's last word, and the row a rebuild that it has replayed
    /// since. `collator` counts for data that has neither.
    pub(super) async fn last_sorting(&mut self, collator: Option<&str>) -> Result<Sorting> {
        let by_name = || Sorting { collator: collator.unwrap_or_default().into(), ..Sorting::default() };
        let stored = Sorting::read(&self.paths.data()).unwrap_or_else(by_name);
        let rows = self
            .query(&format!("SELECT note FROM database_operator.managed WHERE (kind, name) = ({NOTE_KEY})"))
            .await?;
        let noted = rows.first().and_then(|row| serde_json::from_str::<Sorting>(row.try_get(0).ok()?).ok());
        Ok(noted.filter(|noted| noted.rebuilds > stored.rebuilds).unwrap_or(stored))
    }

    pub(super) async fn compare_sorting(&mut self, collator: Option<&str>) -> Result<Vec<ChangedCollation>> {
        let (now, before) = (self.sorting().await?, self.last_sorting(collator).await?);
        // A version in the catalog may be stale, and no restart on the same image may fail for that.
        let is_alike = before.collator == now.collator && !now.orders.keys().any(|locale| before.differs(&now, locale));
        if is_alike && before.unfinished.is_empty() {
            return Ok(Vec::new());
        }
        let mut changes = Vec::new();
        for database in self.databases().await? {
            let asking = async { in_use(&client::local_to(&self.paths, &database).await?, &self.version).await };
            for UsedCollation { name, locale, recorded, actual, indexes } in within(STATEMENT_TIMEOUT, asking).await? {
                let change = if recorded != actual {
                    let [recorded, actual] = [recorded, actual].map(|version| version.unwrap_or("unversioned".into()));
                    format!("was {recorded}, and is {actual}")
                } else if before.differs(&now, &locale) {
                    "gives another order".into()
                } else if before.unfinished.contains(&(database.clone(), name.clone())) {
                    "has indexes that are yet to be rebuilt".into()
                } else {
                    continue;
                };
                let text = format!("the collation {name} of the database {database} {change}{indexes}");
                changes.push(ChangedCollation { database: database.clone(), collation: name, text });
            }
        }
        Ok(changes)
    }

    /// Notes that the data is now served under this image, and gives its collator.
    pub(super) async fn store_sorting(&mut self) -> Result<String> {
        let now = Sorting { rebuilds: self.last_sorting(None).await?.rebuilds, ..self.sorting().await? };
        // A full volume must still open. The next start compares with what was there.
        if Sorting::read(&self.paths.data()).as_ref() != Some(&now)
            && let Err(error) = write_atomically(&Sorting::file(&self.paths.data()), serde_json::json!(now).to_string())
        {
            tracing::warn!("can't note how this image sorts: {error}");
        }
        Ok(now.collator)
    }
}

/// Those of the client's database, on a server of that version.
pub(super) async fn in_use(client: &Client, version: &str) -> Result<Vec<UsedCollation>> {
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
    let sql =
        format!("WITH own (locale, recorded, actual) AS ({of_database}),\n{USES},\n{}", include_str!("collations.sql"));
    let mut used = Vec::new();
    for row in client.query_typed(&sql, &[]).await? {
        let (name, locale, indexes) = (row.try_get(0)?, row.try_get(1)?, row.try_get(4)?);
        used.push(UsedCollation { name, locale, recorded: row.try_get(2)?, actual: row.try_get(3)?, indexes });
    }
    Ok(used)
}
