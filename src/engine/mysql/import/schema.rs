//! Reads what the source's objects are made with, and makes them here under our own definer.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use super::source::listed;
use super::tables::qualified;
use super::target;
use crate::api::names::DEFAULT_USER;
use crate::engine::import::{Halt, Job, Result};
use crate::engine::mysql::client::{self, account, identifier, literal, query};
use crate::engine::{self, Error};

pub struct Object {
    kind: String,
    database: String,
    name: String,
    /// In the character set of its maker's session.
    statement: Vec<u8>,
    /// Gives a session the settings of its maker's.
    settings: String,
}

impl Object {
    /// It would fire for the copied rows.
    pub fn is_trigger(&self) -> bool {
        self.kind == "TRIGGER"
    }

    /// A table's statement has its next AUTO_INCREMENT value, which changes with its rows.
    pub fn fingerprint(&self) -> Vec<u8> {
        let words = self.statement.split(|byte| *byte == b' ').filter(|word| !word.starts_with(b"AUTO_INCREMENT="));
        words.flatten().copied().collect()
    }
}

/// In an order in which they can be made, but for views of views.
pub async fn read(job: &Job, there: &mut Conn) -> engine::Result<Vec<Object>> {
    let kinds = [
        ("'TABLE'", "table", "tables", "AND table_type = 'BASE TABLE' ORDER BY 2, 3"),
        ("routine_type", "routine", "routines", "ORDER BY 1, 2, 3"),
        ("'VIEW'", "table", "views", "ORDER BY 2, 3"),
        ("'EVENT'", "event", "events", "ORDER BY 2, 3"),
        ("'TRIGGER'", "trigger", "triggers", "ORDER BY action_order, 2, 3"),
    ];
    let mut names = Vec::<(String, String, String)>::new();
    for (kind, prefix, catalog, rest) in kinds {
        let ours = format!("CAST({prefix}_schema AS BINARY) IN {}", listed(job));
        names.extend(query(there, &format!("SELECT {kind}, {prefix}_schema, {prefix}_name FROM information_schema.{catalog} WHERE {ours} {rest}")).await?);
    }
    // Without this the server would convert each statement, and spoil any bytes in it that are no text.
    there.query_drop("SET character_set_results = binary").await?;
    let mut objects = Vec::new();
    for (kind, database, name) in names {
        let shown: Option<Row> =
            there.query_first(format!("SHOW CREATE {kind} {}", qualified(&database, &name))).await?;
        let column = |name: &str| shown.as_ref()?.get_opt::<Vec<u8>, _>(name)?.ok();
        let titles = [
            "Create Table",
            "Create View",
            "Create Function",
            "Create Procedure",
            "Create Event",
            "SQL Original Statement",
        ];
        let statement = titles
            .into_iter()
            .find_map(column)
            .ok_or_else(|| Error::Unexpected(format!("the source hides the definition of {name}")))?;
        let defaults = [
            ("sql_mode", "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES"),
            ("time_zone", "+00:00"),
            ("character_set_client", "utf8mb4"),
            ("collation_connection", "utf8mb4_0900_ai_ci"),
        ];
        let settings = defaults.map(|(name, default)| {
            let value = column(name).map_or(default.into(), |value| String::from_utf8_lossy(&value).into_owned());
            // Version 8 no longer knows this mode, which concerns only GRANT.
            let value = value.split(',').filter(|mode| *mode != "NO_AUTO_CREATE_USER").collect::<Vec<_>>().join(",");
            format!("{name} = {}", literal(&value))
        });
        let statement = if kind == "TABLE" { statement } else { with_our_definer(&statement) };
        objects.push(Object { kind, database, name, statement, settings: format!("SET {}", settings.join(", ")) });
    }
    there.query_drop("SET character_set_results = utf8mb4").await?;
    Ok(objects)
}

/// The server writes the clause itself, before any of the user's text, and quotes both its parts.
fn with_our_definer(statement: &[u8]) -> Vec<u8> {
    let clause = b" DEFINER=";
    let Some(start) = statement.windows(clause.len()).position(|window| window == clause).map(|at| at + clause.len())
    else {
        return Vec::new();
    };
    let mut quote = None;
    let length = statement[start..].iter().position(|byte| {
        match quote {
            None if b"`\"'".contains(byte) => quote = Some(*byte),
            Some(open) if open == *byte => quote = None,
            _ => {}
        }
        quote.is_none() && *byte == b' '
    });
    [&statement[..start], account(DEFAULT_USER).as_bytes(), &statement[start + length.unwrap_or_default()..]].concat()
}

/// What a new table gets, unless the spec says so itself.
pub async fn copy_collations(job: &Job, there: &mut Conn) -> engine::Result<()> {
    let mut here = target::loader(&job.paths).await?;
    for database in job.orders.databases.iter().filter(|database| !database.has_own_locale) {
        let sql = format!(
            "SELECT default_collation_name FROM information_schema.schemata WHERE schema_name = {}",
            literal(&database.name)
        );
        if let Some(collation) = query::<String>(there, &sql).await?.pop() {
            here.query_drop(format!("ALTER DATABASE {} COLLATE {}", identifier(&database.name), literal(&collation)))
                .await?;
        }
    }
    Ok(())
}

/// Each is tried until none is left or none succeeds.
pub async fn make(job: &Job, source_version: &str, mut left: Vec<&Object>) -> Result<()> {
    let mut here = target::loader(&job.paths).await?;
    // Such a source leaves out the collation that was its default.
    if crate::api::is_older(source_version, "8.0") {
        here.query_drop("SET default_collation_for_utf8mb4 = utf8mb4_general_ci").await?;
    }
    while !left.is_empty() {
        let (count, mut failure) = (left.len(), None);
        for object in std::mem::take(&mut left) {
            here.query_drop(format!("USE {}", identifier(&object.database))).await?;
            here.query_drop(&object.settings).await?;
            match here.query_drop(&object.statement[..]).await.map_err(Error::from) {
                Err(error) if client::server_code(&error).is_some() => {
                    let Object { kind, database, name, .. } = object;
                    failure.get_or_insert(format!(
                        "the {} {database}.{name} can't be made here: {error}",
                        kind.to_lowercase()
                    ));
                    left.push(object);
                }
                result => result?,
            }
        }
        if let Some(failure) = failure.filter(|_| left.len() == count) {
            return Err(Halt::Failed(failure));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_first_definer_is_replaced_however_it_is_quoted() {
        for definer in ["`a`@`%`", "`a`` b`@`h h`", "\"a ` b\"@\"%\""] {
            let made =
                super::with_our_definer(format!("CREATE DEFINER={definer} EVENT e DO SELECT ' DEFINER=x '").as_bytes());
            assert_eq!(made, b"CREATE DEFINER='database_owner'@'%' EVENT e DO SELECT ' DEFINER=x '");
        }
    }
}
