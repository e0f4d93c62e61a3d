//! The source's tables, and how their columns are read.

use std::collections::BTreeMap;

use mysql_async::Conn;

use super::source::listed;
use crate::engine::Result;
use crate::engine::import::Job;
use crate::engine::mysql::client::{identifier, query};

pub struct Table {
    /// With its database, as SQL has it.
    pub name: String,
    /// Those that aren't generated.
    pub columns: Vec<Column>,
    pub bytes: u64,
}

pub struct Column {
    pub name: String,
    pub kind: String,
}

impl Column {
    /// A FLOAT is shown with only six digits.
    pub fn exactly(&self) -> String {
        if self.kind == "float" { format!("{} + 0e0", self.name) } else { self.name.clone() }
    }
}

pub fn qualified(database: &str, name: &str) -> String {
    format!("{}.{}", identifier(database), identifier(name))
}

/// The largest first, so that no worker begins a long one last.
pub async fn list(job: &Job, there: &mut Conn) -> Result<Vec<Table>> {
    let (ours, mut tables) = (format!("CAST(table_schema AS BINARY) IN {}", listed(job)), BTreeMap::new());
    let sql = format!(
        "SELECT table_schema, table_name, coalesce(data_length, 0) FROM information_schema.tables WHERE table_type = 'BASE TABLE' AND {ours}"
    );
    for (database, name, bytes) in query::<(String, String, u64)>(there, &sql).await? {
        let name = qualified(&database, &name);
        tables.insert(name.clone(), Table { name, columns: Vec::new(), bytes });
    }
    let sql = format!(
        "SELECT table_schema, table_name, column_name, data_type FROM information_schema.columns \
         WHERE {ours} AND coalesce(generation_expression, '') = '' ORDER BY ordinal_position"
    );
    for (database, table, name, kind) in query::<(String, String, String, String)>(there, &sql).await? {
        if let Some(table) = tables.get_mut(&qualified(&database, &table)) {
            table.columns.push(Column { name: identifier(&name), kind });
        }
    }
    let mut tables: Vec<_> = tables.into_values().collect();
    tables.sort_by_key(|table| std::cmp::Reverse(table.bytes));
    Ok(tables)
}
