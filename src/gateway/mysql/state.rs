//! Reads a session's state from its server, and brings it into force on another connection.

use std::time::Instant;

use mysql_common::constants::{ColumnFlags, ColumnType, StatusFlags};
use mysql_common::packets::Column;

use super::packets::{INIT_DB, PING, RESET_CONNECTION, SET_OPTION, error_code};
use super::server::{Rows, command, query};
use super::session::{MySql, Server, State};
use crate::gateway::conversation::{Change, Link};
use crate::gateway::ending::{Ending, Obstacle, Result};
use crate::gateway::knowledge::Learnt;
use crate::gateway::socket::Socket;

/// Whether some function or trigger may change the session that runs it.
pub type HasChangingCode = Learnt<bool>;

/// The casts keep the session's character set away from the results, and the limit overrides its `sql_select_limit`.
const VARIABLES: &str = "\
    SELECT CAST(variable_name AS BINARY), CAST(s.variable_value AS BINARY) FROM performance_schema.session_variables s \
    JOIN (SELECT variable_name, variable_value FROM performance_schema.global_variables LIMIT 100000) g USING (variable_name) \
    WHERE CAST(s.variable_value AS BINARY) <> CAST(g.variable_value AS BINARY) OR variable_name IN ('autocommit', 'sql_mode', \
    'time_zone', 'transaction_isolation', 'character_set_client', 'character_set_results', 'collation_connection') LIMIT 100000";
const OTHERS: &str = "\
    SELECT CAST(LAST_INSERT_ID() AS BINARY), CAST(DATABASE() AS BINARY), \
    CAST(@@insert_id <> 0 OR @@sql_log_bin = 0 OR ABS(@@timestamp - UNIX_TIMESTAMP(SYSDATE(6))) > 5 AS BINARY) LIMIT 1";
/// They differ from the server's without anybody having set them.
const DERIVED: [&str; 4] = ["character_set_database", "collation_database", "character_set_connection", "gtid_owned"];
/// The user may not set it, so it differed only because the server's own value had changed.
const NOT_SETTABLE: [u16; 3] = [1227, 1238, 1621];

/// The inner result is that of the inspection.
type Finding<T> = Result<Result<T, Obstacle>>;

fn ascii(value: Option<&Option<Vec<u8>>>) -> Option<&str> {
    str::from_utf8(value?.as_ref()?).ok()
}

fn is_name(text: &&str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(&byte))
}

fn is_number(text: &&str) -> bool {
    text.parse::<f64>().is_ok() && text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.e".contains(&byte))
}

async fn ask(socket: &mut Socket, sql: &str) -> Finding<Rows> {
    Ok(query(socket, sql).await?.map_err(|_| Obstacle::Undescribed))
}

/// Leaves an inspection that has found an obstacle.
macro_rules! movable {
    ($found:expr) => {
        match $found {
            Ok(value) => value,
            Err(obstacle) => return Ok(Err(obstacle)),
        }
    };
}

impl MySql {
    pub(super) fn possible_change(&self, learnt: &HasChangingCode) -> Change {
        if self.has_run && (self.has_warnings || self.reads_counts) {
            Change::AboutToBeRead
        } else if self.has_failed || (self.has_run && (self.has_inserted || self.needs_full_inspection(learnt))) {
            Change::Possible
        } else {
            Change::None
        }
    }

    fn needs_full_inspection(&self, learnt: &HasChangingCode) -> bool {
        self.has_changed || learnt.fresh() != Some(false)
    }

    pub(super) async fn read_state(
        &mut self,
        link: &mut Link<Server>,
        learnt: &HasChangingCode,
        is_pooled: bool,
    ) -> Finding<()> {
        let socket = &mut link.socket;
        if self.has_failed {
            self.status = movable!(
                command(socket, PING, b"").await?.ok().and_then(|rows| rows.status).ok_or(Obstacle::Undescribed)
            );
            self.has_failed = false;
        }
        if self.status.contains(StatusFlags::SERVER_STATUS_IN_TRANS)
            || self.statements.values().any(|one| one.is_stranded)
        {
            self.has_changed = true;
            return Ok(Err(Obstacle::Other));
        }
        if !self.has_run {
            return Ok(Ok(()));
        }
        movable!(self.obstacle.map_or(Ok(()), Err));
        let is_full = !is_pooled || self.needs_full_inspection(learnt);
        (self.has_lost_counts, self.has_changed) = (true, is_full);
        let assignments = if is_full { Some(movable!(assignments(socket, learnt, is_pooled).await?)) } else { None };
        let others = movable!(ask(socket, OTHERS).await?);
        let row = others.values.first().map(Vec::as_slice).unwrap_or_default();
        let (Some(Ok(insert_id)), Some("0")) = (ascii(row.first()).map(str::parse), ascii(row.get(2))) else {
            self.has_changed = true;
            return Ok(Err(Obstacle::Other));
        };
        let assignments = assignments.unwrap_or_else(|| std::mem::take(&mut self.state.assignments));
        self.state = State { schema: row[1].clone().unwrap_or_default(), assignments, insert_id };
        (self.has_run, self.has_changed, self.has_inserted) = (false, false, false);
        // No command takes a connection back to having no schema.
        link.is_reusable &= self.has_login_schema != self.state.schema.is_empty();
        link.server.schema.clone_from(&self.state.schema);
        Ok(Ok(()))
    }

    pub(super) async fn write_state(&mut self, link: &mut Link<Server>, is_used: bool) -> Result<()> {
        let Link { socket, server, .. } = link;
        let refused = |error: bytes::Bytes| {
            Ending::NotRestored(String::from_utf8_lossy(error.get(9..).unwrap_or_default()).into())
        };
        if is_used {
            server.statements.clear();
            command(socket, RESET_CONNECTION, b"").await?.map_err(refused)?;
        } else if !self.was_attached {
            self.was_attached = true;
            return Ok(());
        }
        (self.was_attached, self.has_lost_counts) = (true, true);
        if server.allows_several_statements != self.allows_several_statements {
            server.allows_several_statements = self.allows_several_statements;
            command(socket, SET_OPTION, &[(!self.allows_several_statements).into(), 0]).await?.map_err(refused)?;
        }
        if server.schema != self.state.schema {
            query(socket, "SET NAMES utf8mb4").await?.map_err(refused)?;
            command(socket, INIT_DB, &self.state.schema).await?.map_err(refused)?;
            server.schema.clone_from(&self.state.schema);
            link.is_reusable &= self.has_login_schema;
        }
        let insert_id = format!("@@session.last_insert_id = {}", self.state.insert_id);
        let all: Vec<_> = self.state.assignments.iter().chain([&insert_id]).map(String::as_str).collect();
        if query(socket, &format!("SET {}", all.join(", "))).await?.is_err() {
            for assignment in all {
                match query(socket, &format!("SET {assignment}")).await? {
                    Err(error) if !error_code(&error).is_some_and(|code| NOT_SETTABLE.contains(&code)) => {
                        return Err(refused(error));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// The user's variables and the server's. The procedure is in src/engine/mysql/accounts/describe_session.sql.
async fn assignments(socket: &mut Socket, learnt: &HasChangingCode, is_pooled: bool) -> Finding<Vec<String>> {
    let (asks_for_code, now) = (is_pooled && learnt.fresh().is_none(), Instant::now());
    let facts = movable!(ask(socket, &format!("CALL database_operator.describe_session({asks_for_code})")).await?);
    if asks_for_code {
        learnt.set(now, facts.values.iter().any(|fact| ascii(fact.first()) == Some("code")));
    }
    let mut names = Vec::new();
    for fact in &facts.values {
        match (ascii(fact.first()), ascii(fact.get(1)).filter(is_name)) {
            (Some("code"), _) => {}
            (Some("variable"), Some(name)) => names.push(name),
            (Some("temporary"), _) => return Ok(Err(Obstacle::Temporary)),
            (Some("lock"), _) => return Ok(Err(Obstacle::Lock)),
            _ => return Ok(Err(Obstacle::Other)),
        }
    }
    let mut assignments = Vec::new();
    for names in names.chunks(100) {
        let of = |name| format!("@`{name}`, CAST(@`{name}` AS BINARY), CAST(COLLATION(@`{name}`) AS BINARY)");
        let rows = movable!(
            ask(socket, &format!("SELECT {} LIMIT 1", names.iter().map(of).collect::<Vec<_>>().join(", "))).await?
        );
        let values = rows.columns.chunks(3).zip(movable!(rows.values.first().ok_or(Obstacle::Undescribed)).chunks(3));
        for (name, (columns, values)) in names.iter().zip(values) {
            assignments.push(format!("@`{name}` = {}", movable!(literal(&columns[0], values).ok_or(Obstacle::Other))));
        }
    }
    for row in movable!(ask(socket, VARIABLES).await?).values {
        let (name, value) = (
            movable!(ascii(row.first()).filter(is_name).ok_or(Obstacle::Other)),
            ascii(row.get(1)).unwrap_or_default(),
        );
        let value = match Some(value).filter(is_number) {
            Some(number) => number.into(),
            None if value.is_empty() && name == "character_set_results" => "NULL".into(),
            None => format!("_utf8mb4 X'{}'", hex::encode(value)),
        };
        assignments.extend((!DERIVED.contains(&name)).then(|| format!("@@session.{name} = {value}")));
    }
    Ok(Ok(assignments))
}

/// A user variable's value as SQL, with its type. `values` are the variable, its bytes and its collation.
fn literal(column: &Column, values: &[Option<Vec<u8>>]) -> Option<String> {
    let Some(bytes) = values.get(1)? else { return Some("NULL".into()) };
    let number = || ascii(values.get(1)).filter(is_number);
    Some(match column.column_type() {
        ColumnType::MYSQL_TYPE_LONGLONG if column.flags().contains(ColumnFlags::UNSIGNED_FLAG) => {
            format!("CAST({} AS UNSIGNED)", number()?)
        }
        ColumnType::MYSQL_TYPE_LONGLONG => format!("CAST({} AS SIGNED)", number()?),
        ColumnType::MYSQL_TYPE_DOUBLE => format!("CAST('{}' AS DOUBLE)", number()?),
        ColumnType::MYSQL_TYPE_NEWDECIMAL => {
            let scale = number()?.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            format!("CAST('{}' AS DECIMAL(65, {scale}))", number()?)
        }
        _ => {
            let collation = ascii(values.get(2)).filter(is_name)?;
            format!("_{} X'{}' COLLATE `{collation}`", collation.split('_').next()?, hex::encode(bytes))
        }
    })
}
