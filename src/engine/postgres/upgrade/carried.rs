//! What pg_upgrade leaves behind, and we carry over: our objects in each database's catalog, and how its text is sorted.
//!
//! It is put back before the point of no return, so it may write catalogs only. The tables are still the old data's.

use crate::api::is_older;
use crate::engine::Result;
use crate::engine::postgres::accounts::{Sharing, grant_skipping_triggers};
use crate::engine::postgres::client::{self, literal};
use crate::engine::postgres::collations::{self, UsedCollation};
use crate::engine::postgres::sorting::Sorting;
use crate::engine::postgres::{Postgres, data};
use crate::util::write_atomically;

/// From 18 on, these fold letter case by the database's own provider, and no longer by the C library.
const HAS_TEXT_SEARCH_INDEXES: &str = "\
    SELECT FROM pg_index JOIN pg_opclass class ON class.oid = ANY (indclass) \
    WHERE (opcname LIKE '%trgm%' OR opcname = 'tsvector_ops') \
    AND (SELECT datlocprovider FROM pg_database WHERE datname = current_database()) <> 'c' LIMIT 1";

pub struct Carried {
    databases: Vec<Database>,
    old_version: String,
}

struct Database {
    name: String,
    sharing: Option<Sharing>,
    collations: Vec<UsedCollation>,
}

impl Carried {
    /// `old` is running.
    pub async fn read(old: &mut Postgres) -> Result<Self> {
        let mut databases = Vec::new();
        for name in old.databases().await? {
            let client = client::local_to(&old.paths, &name).await?;
            let (sharing, collations) =
                (Sharing::read(&client).await?, collations::in_use(&client, &old.version).await?);
            databases.push(Database { name, sharing, collations });
        }
        Ok(Self { databases, old_version: old.version.clone() })
    }

    /// `new` is running on `Paths::converted`.
    pub async fn put_back(self, new: &mut Postgres) -> Result<()> {
        let shared = client::local(&new.paths).await?;
        shared.batch_execute(&data::exemptions(&new.version).join(";")).await?;
        grant_skipping_triggers(&shared).await?;
        let mut sorting = Sorting::read(&new.paths.data());
        let folds_anew = is_older(&self.old_version, "18") && !is_older(&new.version, "18");
        for Database { name, sharing, collations } in self.databases {
            let client = client::local_to(&new.paths, &name).await?;
            for collation in collations {
                client.batch_execute(&record_version(&collation, &new.version)).await?;
            }
            if folds_anew && client.query_opt(HAS_TEXT_SEARCH_INDEXES, &[]).await?.is_some() {
                sorting.get_or_insert_default().unfinished.insert((name.clone(), "default".into()));
            }
            if let Some(sharing) = sharing {
                sharing.put_back(client, &name).await?;
            }
        }
        let file = Sorting::file(&new.paths.converted());
        Ok(sorting.map_or(Ok(()), |sorting| write_atomically(&file, serde_json::json!(sorting).to_string()))?)
    }
}

/// The new catalog says that the built-in collations have the new image's versions, whatever built their indexes.
fn record_version(collation: &UsedCollation, server: &str) -> String {
    let Some(version) = collation.recorded.as_deref().map(literal) else { return String::new() };
    let built_in =
        format!("UPDATE pg_collation SET collversion = {version} WHERE oid < 16384 AND collversion <> {version}");
    match collation.name.as_str() {
        "default" if is_older(server, "15") => {
            format!("{built_in} AND lower(replace(collcollate, '-', '')) = {}", literal(&collation.locale))
        }
        "default" => format!(
            "UPDATE pg_database SET datcollversion = {version} WHERE datname = current_database() AND datcollversion <> {version}"
        ),
        name => format!("{built_in} AND collname = {}", literal(name)),
    }
}
