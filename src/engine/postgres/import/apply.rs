//! Takes the source's changes to rows, and makes them here, many at a time.

use std::collections::HashMap;
use std::pin::Pin;
use std::rc::Rc;

use bytes::BytesMut;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, MaybeDone, maybe_done};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Statement};

use super::changes::{self, Value};
use super::tables::Table;
use crate::engine::import::{Halt, Result, schema_changed};
use crate::engine::postgres::client::identifier;

const MOST_IN_FLIGHT: usize = 500;
const MOST_BYTES_IN_FLIGHT: usize = 4 << 20;
const MOST_STATEMENTS: usize = 2000;

/// Each column's type, whether only the server may give it a value, and whether it is in a primary key that always holds.
const COLUMNS: &str = "\
    SELECT attname::text, pg_catalog.format_type(atttypid, atttypmod), attidentity = 'a', EXISTS (SELECT FROM pg_catalog.pg_index \
    WHERE indrelid = attrelid AND indisprimary AND indimmediate AND attnum = ANY (indkey[:indnkeyatts - 1])), attgenerated <> '' \
    FROM pg_catalog.pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped";

struct Column {
    name: String,
    kind: String,
    is_servers: bool,
    is_key: bool,
}

struct Relation {
    name: String,
    /// In the source's order.
    columns: Vec<Column>,
    /// Rows may be equal, and a type may have no operator that says so.
    is_keyless: bool,
}

pub struct Applier {
    pub session: Rc<Client>,
    names: HashMap<u32, String>,
    relations: HashMap<u32, Rc<Relation>>,
    statements: HashMap<String, Statement>,
    in_flight: Vec<MaybeDone<LocalBoxFuture<'static, Result<()>>>>,
    bytes_in_flight: usize,
}

impl Applier {
    pub fn new(session: Client, tables: Vec<Table>) -> Self {
        let names = tables.into_iter().map(|table| (table.oid, table.name)).collect();
        Self {
            session: session.into(),
            names,
            relations: HashMap::new(),
            statements: HashMap::new(),
            in_flight: Vec::new(),
            bytes_in_flight: 0,
        }
    }

    pub async fn describe(&mut self, table: u32, given: Vec<changes::Column>) -> Result<()> {
        let name = self.names.get(&table).ok_or_else(|| schema_changed("a table was dropped"))?.clone();
        let mut ours = HashMap::<String, (Column, bool)>::new();
        for row in self.session.query(COLUMNS, &[&name]).await? {
            let column = Column {
                name: identifier(row.try_get(0)?),
                kind: row.try_get(1)?,
                is_servers: row.try_get(2)?,
                is_key: row.try_get(3)?,
            };
            ours.insert(row.try_get(0)?, (column, row.try_get(4)?));
        }
        let is_sent = |name: &String| given.iter().any(|column| column.name == *name && column.is_key);
        let keys: Vec<_> = ours.iter().filter(|(_, (column, _))| column.is_key).map(|(name, _)| name).collect();
        let has_primary_key = !keys.is_empty() && keys.into_iter().all(is_sent);
        let is_keyless = !has_primary_key && given.iter().all(|column| column.is_key);
        let mut columns = Vec::new();
        for theirs in &given {
            let (column, _) =
                ours.remove(&theirs.name).ok_or_else(|| schema_changed(format!("{name} has another column")))?;
            columns.push(Column { is_key: if has_primary_key { column.is_key } else { theirs.is_key }, ..column });
        }
        if ours.values().any(|(_, is_generated)| !is_generated) {
            return Err(schema_changed(format!("{name} has lost a column")));
        }
        self.relations.insert(table, Relation { name, columns, is_keyless }.into());
        Ok(())
    }

    fn relation(&self, table: u32) -> Result<Rc<Relation>> {
        self.relations.get(&table).cloned().ok_or_else(|| schema_changed("a table is new"))
    }

    pub async fn insert(&mut self, table: u32, new: Vec<Value>) -> Result<()> {
        let relation = self.relation(table)?;
        let values: Vec<_> = (1..=new.len()).map(|number| format!("${number}")).collect();
        self.send(relation.insertion(&values.join(", "), "VALUES (", ")"), new, relation).await
    }

    pub async fn update(&mut self, table: u32, old: Option<Vec<Value>>, new: Vec<Value>) -> Result<()> {
        let (relation, mut values) = (self.relation(table)?, Vec::new());
        let old = old.as_ref().unwrap_or(&new);
        let row = relation.condition(old, &mut values);
        let is_kept =
            |(at, column): (usize, &Column)| new[at] == Value::Unchanged || (column.is_key && new[at] == old[at]);
        // No UPDATE can give an identity column a value.
        let must_replace =
            relation.columns.iter().enumerate().any(|(at, column)| column.is_servers && !is_kept((at, column)));
        let mut parts = Vec::new();
        for (at, column) in relation.columns.iter().enumerate() {
            let (name, kind) = (&column.name, &column.kind);
            if is_kept((at, column)) {
                parts.extend(must_replace.then(|| name.clone()));
            } else {
                values.push(new[at].clone());
                parts.push(if must_replace {
                    format!("${}::{kind}", values.len())
                } else {
                    format!("{name} = ${}", values.len())
                });
            }
        }
        let (name, parts) = (&relation.name, parts.join(", "));
        let sql = match must_replace {
            true => format!(
                "WITH gone AS (DELETE FROM ONLY {name} WHERE {row} RETURNING *) {}",
                relation.insertion(&parts, "SELECT ", " FROM gone")
            ),
            false if parts.is_empty() => return Ok(()),
            false => format!("UPDATE ONLY {name} SET {parts} WHERE {row}"),
        };
        self.send(sql, values, relation).await
    }

    pub async fn delete(&mut self, table: u32, old: &[Value]) -> Result<()> {
        let (relation, mut values) = (self.relation(table)?, Vec::new());
        let sql = format!("DELETE FROM ONLY {} WHERE {}", relation.name, relation.condition(old, &mut values));
        self.send(sql, values, relation).await
    }

    /// TRUNCATE would want the partitioned tables that refer to it too, which the source doesn't name.
    pub async fn truncate(&mut self, table: u32) -> Result<()> {
        self.drain().await?;
        Ok(self.session.batch_execute(&format!("DELETE FROM ONLY {}", self.relation(table)?.name)).await?)
    }

    async fn send(&mut self, sql: String, values: Vec<Value>, relation: Rc<Relation>) -> Result<()> {
        let statement = match self.statements.get(&sql) {
            Some(statement) => statement.clone(),
            None => {
                // An earlier failure would show here, without its cause.
                self.drain().await?;
                if self.statements.len() >= MOST_STATEMENTS {
                    self.statements.clear();
                }
                let statement = self.session.prepare(&sql).await.map_err(|error| judge(error, &relation.name))?;
                self.statements.entry(sql).or_insert(statement).clone()
            }
        };
        self.bytes_in_flight +=
            values.iter().map(|value| if let Value::Text(text) = value { text.len() } else { 0 }).sum::<usize>();
        let session = Rc::clone(&self.session);
        let running = async move {
            match session.execute_raw(&statement, values).await.map_err(|error| judge(error, &relation.name))? {
                1 => Ok(()),
                _ => Err(Halt::Failed(format!("the source changed a row of {} that the copy lacks", relation.name))),
            }
        };
        // Its first poll sends it, and so fixes its place in the order.
        let mut running = maybe_done(running.boxed_local());
        let _ = futures::poll!(&mut running);
        self.in_flight.push(running);
        if self.in_flight.len() >= MOST_IN_FLIGHT || self.bytes_in_flight >= MOST_BYTES_IN_FLIGHT {
            self.drain().await?;
        }
        Ok(())
    }

    /// Waits for all that was sent.
    pub async fn drain(&mut self) -> Result<()> {
        self.bytes_in_flight = 0;
        for mut running in std::mem::take(&mut self.in_flight) {
            (&mut running).await;
            Pin::new(&mut running).take_output().transpose()?;
        }
        Ok(())
    }
}

impl Relation {
    fn insertion(&self, values: &str, before: &str, after: &str) -> String {
        let names: Vec<_> = self.columns.iter().map(|column| column.name.as_str()).collect();
        match names.is_empty() {
            true => format!("INSERT INTO {} DEFAULT VALUES", self.name),
            false => format!(
                "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE {before}{values}{after}",
                self.name,
                names.join(", ")
            ),
        }
    }

    /// Finds the one row that was `old`. Its parameters are added to `values`.
    fn condition(&self, old: &[Value], values: &mut Vec<Value>) -> String {
        let mut parts = vec!["true".to_owned()];
        for (Column { name, kind, .. }, value) in self.columns.iter().zip(old).filter(|(column, _)| column.is_key) {
            values.push(value.clone());
            parts.push(match self.is_keyless {
                true => format!("{name}::text IS NOT DISTINCT FROM ${}::{kind}::text COLLATE \"C\"", values.len()),
                false => format!("{name} = ${}::{kind}", values.len()),
            });
        }
        let all = parts.join(" AND ");
        if self.is_keyless { format!("ctid = (SELECT ctid FROM ONLY {} WHERE {all} LIMIT 1)", self.name) } else { all }
    }
}

impl ToSql for Value {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let Self::Text(text) = self else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// A server that refuses a row for what it is would do so again.
pub fn judge(error: tokio_postgres::Error, table: &str) -> Halt {
    const LASTING: [&str; 6] = ["0A", "22", "23", "42", "54", "P0"];
    match error.code().is_some_and(|code| LASTING.iter().any(|class| code.code().starts_with(class))) {
        true => Halt::Failed(format!("a row of {table} can't be copied: {}", without_values(&error))),
        false => error.into(),
    }
}

/// The server's message may quote a row, and ours goes into the status.
pub fn without_values(error: &tokio_postgres::Error) -> String {
    format!(
        "the error {}; see the logs of the primary and the source",
        error.code().map_or("08000", |code| code.code())
    )
}
