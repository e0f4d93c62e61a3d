//! The tables of one of the source's databases that hold rows.

use tokio_postgres::Client;

use crate::engine::Result;

/// For a query of `pg_class c`: it is the application's, and neither a session's nor an extension's.
pub const IS_USERS: &str = "\
    c.oid >= 16384 AND c.relpersistence <> 't' AND c.relnamespace NOT IN ('pg_catalog'::regnamespace, 'pg_toast'::regnamespace) \
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))";

#[derive(Clone)]
pub struct Table {
    pub oid: u32,
    /// With its schema, as SQL has it.
    pub name: String,
    /// Those that aren't generated, as an SQL list.
    pub columns: String,
    pub bytes: u64,
}

/// The largest first, so that no worker begins a long one last.
pub async fn list(source: &Client) -> Result<Vec<Table>> {
    let sql = format!(
        "SELECT c.oid, format('%I.%I', nspname, relname), coalesce((SELECT string_agg(format('%I', attname), ', ' ORDER BY attnum) \
         FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''), ''), \
         coalesce(pg_table_size(c.oid), 0) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind = 'r' AND {IS_USERS} ORDER BY 4 DESC"
    );
    let table = |row: &tokio_postgres::Row| {
        let bytes = row.try_get::<_, i64>(3)?.unsigned_abs();
        Ok(Table { oid: row.try_get(0)?, name: row.try_get(1)?, columns: row.try_get(2)?, bytes })
    };
    source.query_typed(&sql, &[]).await?.iter().map(table).collect()
}

/// The first column of each row.
pub async fn texts(client: &Client, sql: &str) -> Result<Vec<String>> {
    client.query_typed(sql, &[]).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
}

pub async fn text(client: &Client, sql: &str) -> Result<String> {
    Ok(client.query_typed_one(sql, &[]).await?.try_get(0)?)
}
