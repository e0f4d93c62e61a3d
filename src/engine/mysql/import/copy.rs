//! Copies one table's rows, as their bytes.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};
use tokio::sync::mpsc;

use super::tables::{Column, Table};
use crate::engine::Error;
use crate::engine::import::{Halt, Result, TableMeter};
use crate::engine::mysql::client;

const STATEMENT_BYTES: usize = 1 << 20;
/// A deadlock, a lock that took too long, a shutdown, a kill, a read-only server and a full disk.
const PASSING: [u16; 7] = [1213, 1205, 1053, 1317, 1290, 1114, 3101];

/// Both sessions must have `SET NAMES binary`.
pub async fn table(there: &mut Conn, here: &mut Conn, table: &Table, mut meter: TableMeter<'_>) -> Result<()> {
    let list = |each: fn(&Column) -> String| table.columns.iter().map(each).collect::<Vec<_>>().join(", ");
    let insert = format!("INSERT INTO {} ({}) VALUES ", table.name, list(|column| column.name.clone())).into_bytes();
    let (sender, mut statements) = mpsc::channel::<Vec<u8>>(1);
    let reading = async move {
        let mut rows = there.query_iter(format!("SELECT {} FROM {}", list(Column::exactly), table.name)).await?;
        let mut statement = Vec::new();
        loop {
            let row = rows.next().await?;
            if !statement.is_empty() && (row.is_none() || statement.len() >= STATEMENT_BYTES) {
                // If the writer has gone, its error ends this too.
                let _ = sender.send(std::mem::take(&mut statement)).await;
            }
            let Some(row) = row else { return Result::Ok(()) };
            statement.extend_from_slice(if statement.is_empty() { &insert } else { b"," });
            for (at, column) in table.columns.iter().enumerate() {
                statement.push(if at == 0 { b'(' } else { b',' });
                write_value(&mut statement, row.as_ref(at), column);
            }
            statement.push(b')');
        }
    };
    let writing = async {
        while let Some(statement) = statements.recv().await {
            meter.add(statement.len());
            here.query_drop(statement).await.map_err(|error| judge(error.into(), &table.name))?;
        }
        Ok(())
    };
    tokio::try_join!(reading, writing)?;
    meter.finish();
    Ok(())
}

fn write_value(out: &mut Vec<u8>, value: Option<&Value>, column: &Column) {
    let Some(Value::Bytes(bytes)) = value else { return out.extend_from_slice(b"NULL") };
    let (before, after): (&[u8], &[u8]) = match column.kind.as_str() {
        "json" => (b"CONVERT('", b"' USING utf8mb4)"),
        _ => (b"'", b"'"),
    };
    out.extend_from_slice(before);
    for piece in bytes.split_inclusive(|byte| matches!(byte, b'\\' | b'\'')) {
        out.extend_from_slice(piece);
        out.extend(piece.last().filter(|byte| matches!(byte, b'\\' | b'\'')));
    }
    out.extend_from_slice(after);
}

/// A server that refuses a row for what it is would do so again. Its message may quote the row, and ours goes into the status.
pub fn judge(error: Error, what: &str) -> Halt {
    match client::server_code(&error) {
        Some(1153) => Halt::Failed(format!("a row of {what} is too large; raise spec.parameters.max_allowed_packet")),
        Some(code) if !PASSING.contains(&code) => {
            Halt::Failed(format!("a row of {what} is refused here with the error {code}"))
        }
        _ => error.into(),
    }
}
