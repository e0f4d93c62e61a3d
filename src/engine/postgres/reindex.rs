//! Rebuilds the indexes whose collations the primary's image sorts by differently. No client is admitted meanwhile.
//!
//! The replicas replay the new indexes, whatever their own images are. So a row that they also replay says how the
//! indexes are sorted: first that some are in neither order, and at the end that all are in this image's.

use std::collections::BTreeMap;
use std::time::Duration;

use super::client::{self, USERS_SEARCH_PATH, literal};
use super::collations::ChangedCollation;
use super::sorting::{NOTE_KEY, Sorting};
use super::{Postgres, collations};
use crate::api::is_older;
use crate::engine::{Error, Result};

/// For the replicas' agents to hear of it and to end their sessions.
const NOTICE: Duration = Duration::from_secs(1);

/// The indexes that depend on the collations named by $1. A value that holds text inside, such as a jsonb or a row,
/// is sorted by collations that the index doesn't name.
const INDEXES: &str = "\
    SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class index ON index.oid = indexrelid \
    WHERE indexrelid >= 16384 AND relkind = 'i' AND relpersistence <> 't' AND indisvalid AND (\
      indexrelid IN (SELECT uses.index FROM uses JOIN pg_collation ON oid = used WHERE collname::text = ANY ($1)) \
      OR EXISTS (SELECT FROM pg_opclass WHERE oid = ANY (indclass) \
                 AND opcintype::regtype::text IN ('jsonb', 'record', 'anyarray', 'anyrange', 'anymultirange') \
                 AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indexrelid HAVING bool_and(atttypid < 16384 \
                                 AND atttypid NOT IN ('jsonb'::regtype, 'jsonb[]'::regtype)))))";

/// The partitions of the tables that are split into ranges by the collations named by $1, each with what its
/// rows must meet, and whether that has an expression.
const PARTITIONS: &str = "\
    SELECT DISTINCT relid::text, pg_get_partition_constraintdef(relid), EXISTS (\
      SELECT FROM pg_partition_ancestors(tree.relid) above JOIN pg_partitioned_table key ON key.partrelid = above.relid \
      WHERE key.partexprs IS NOT NULL) \
    FROM pg_partitioned_table, pg_partition_tree(partrelid) tree \
    WHERE partstrat = 'r' AND isleaf AND pg_get_partition_constraintdef(relid) IS NOT NULL \
    AND (SELECT relkind FROM pg_class WHERE oid = relid) = 'r' \
    AND partcollation::oid[] && ARRAY(SELECT oid FROM pg_collation WHERE collname::text = ANY ($1))";

/// Neither an index nor the bounds themselves can be trusted to say where a row is.
const READ_EVERY_ROW: &str = "SET enable_indexscan = off; SET enable_indexonlyscan = off; SET enable_bitmapscan = off; \
                              SET enable_seqscan = on; SET constraint_exclusion = off";

fn by_database(changes: &[ChangedCollation]) -> BTreeMap<&String, Vec<&String>> {
    let mut collations = BTreeMap::<_, Vec<_>>::new();
    changes.iter().for_each(|change| collations.entry(&change.database).or_default().push(&change.collation));
    collations
}

impl Postgres {
    /// A row in a partition where this image wouldn't look for it is hidden, and no rebuild moves it. It only reads.
    pub(super) async fn check_partitions(&mut self, collator: Option<&str>) -> Result<()> {
        for (database, changed) in by_database(&self.compare_sorting(collator).await?) {
            let client = client::local_to(&self.paths, database).await?;
            client.batch_execute(READ_EVERY_ROW).await?;
            for row in client.query(PARTITIONS, &[&changed]).await? {
                let (partition, bounds): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
                let misplaced = format!("SELECT FROM ONLY {partition} WHERE NOT ({bounds}) LIMIT 1");
                // An expression may call a user's function, which must not run as the superuser.
                if row.try_get(2)? || client.query_opt(&misplaced, &[]).await?.is_some() {
                    return Err(Error::Unexpected(format!(
                        "this image may look elsewhere for rows of the partition {partition} of the database {database}; \
                         set spec.version and spec.image back, and partition by a key with COLLATE \"C\""
                    )));
                }
            }
        }
        Ok(())
    }

    pub(super) async fn rebuild_changed_indexes(&mut self, collator: Option<&str>) -> Result<()> {
        self.check_partitions(collator).await?;
        let (changes, mut before) = (self.compare_sorting(collator).await?, self.last_sorting(collator).await?);
        before.unfinished.extend(changes.iter().map(|change| (change.database.clone(), change.collation.clone())));
        before.rebuilds += 1;
        self.note_sorting(&before).await?;
        tokio::time::sleep(NOTICE).await;

        for (database, changed) in by_database(&changes) {
            let client = client::local_to(&self.paths, database).await?;
            // The note at the end waits for the replicas, and so covers all this.
            client.batch_execute("SET synchronous_commit = local").await?;
            let indexes = client.query(&format!("WITH {} {INDEXES}", collations::USES), &[&changed]).await?;
            client.batch_execute(USERS_SEARCH_PATH).await?;
            for row in indexes {
                let index: &str = row.try_get(0)?;
                tracing::info!("rebuilding the index {index} of the database {database}");
                // The server's detail would quote the rows.
                client.batch_execute(&format!("REINDEX INDEX {index}")).await.map_err(|error| {
                    let cause = error.as_db_error().map_or(error.to_string(), |refusal| refusal.message().into());
                    Error::Unexpected(format!("the index {index} of the database {database}: {cause}"))
                })?;
            }
            client.batch_execute("RESET search_path").await?;
            client.batch_execute(&refresh_versions(&self.version)).await?;
        }
        let now = Sorting { rebuilds: before.rebuilds + 1, ..self.sorting().await? };
        self.note_sorting(&now).await
    }

    /// It waits for the replicas, for as long as that takes.
    async fn note_sorting(&self, sorting: &Sorting) -> Result<()> {
        let note = literal(&serde_json::json!(sorting).to_string());
        let upsert = format!(
            "INSERT INTO database_operator.managed VALUES ({NOTE_KEY}, {note}) ON CONFLICT (kind, name) DO UPDATE SET note = {note}"
        );
        Ok(client::local(&self.paths).await?.batch_execute(&upsert).await?)
    }
}

/// Of the collations in use. Before 15, a database's default has the version of the collation with the same locale.
fn refresh_versions(server: &str) -> String {
    let default = "lower(replace(collcollate, '-', '')) = \
                   (SELECT lower(replace(datcollate, '-', '')) FROM pg_database WHERE datname = current_database())";
    let named = format!(
        "WITH {} UPDATE pg_collation SET collversion = pg_collation_actual_version(oid) \
         WHERE collprovider <> 'd' AND (oid IN (SELECT used FROM uses) OR {default})",
        collations::USES
    );
    let own = "UPDATE pg_database SET datcollversion = pg_database_collation_actual_version(oid) \
               WHERE datname = current_database()";
    if is_older(server, "15") { named } else { format!("{named}; {own}") }
}
