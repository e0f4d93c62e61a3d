//! Compares the tables on both sides, by their counts and the sums of their rows' hashes.

use mysql_async::Conn;

use super::tables::{Column, Table};
use crate::engine::Result;
use crate::engine::mysql::client::one;

/// A large value is hashed first, since the server gives NULL for a text that is longer than a packet.
fn in_row(column: &Column) -> String {
    let bytes = format!("CAST({} AS BINARY)", column.exactly());
    let is_small = ["int", "char", "date", "time", "decimal", "float", "double", "enum", "year"];
    match is_small.iter().any(|kind| column.kind.contains(kind)) && !column.kind.contains("point") {
        true => format!("ifnull(concat(length({bytes}), ':', {bytes}), 'N')"),
        false => format!(
            "ifnull(sha2({}, 256), 'N')",
            if column.kind.ends_with("blob") || column.kind.ends_with("text") { &column.name } else { &bytes }
        ),
    }
}

/// Both sessions have their snapshots. Gives the names of the tables that differ.
pub async fn compare(mut there: Conn, mut here: Conn, tables: Vec<Table>) -> Result<Vec<String>> {
    let mut different = Vec::new();
    for table in tables {
        let row: String = table.columns.iter().map(|column| format!(", {}", in_row(column))).collect();
        let hash = format!("CAST(conv(left(sha2(concat_ws(',', ''{row}), 256), 16), 16, 10) AS UNSIGNED)");
        let sql = format!("SELECT concat_ws(' ', count(*), sum({hash})) FROM {}", table.name);
        let (theirs, ours) = tokio::join!(one::<String>(&mut there, &sql), one::<String>(&mut here, &sql));
        if theirs? != ours? {
            different.push(table.name);
        }
    }
    Ok(different)
}
