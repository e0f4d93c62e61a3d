//! Keeps exactly the enabled scheduled events running, on the primary alone.
//!
//! A server that applies another's `CREATE EVENT` or `ALTER EVENT` marks the event as disabled on the replica,
//! whether it was enabled or not. So the primary notes each event's status in a table, which is replicated, and its
//! successor puts the statuses back. What was changed after the last note is read from the statements in the log.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use serde::{Deserialize, Serialize};

use super::MySql;
use super::client::{self, identifier, literal};
use super::event_statements::{self, Name, Statement};
use crate::engine::{Result, STATEMENT_TIMEOUT, within};

const NOTE: &str = "FROM database_operator.managed WHERE kind = 'events' AND name = ''";
/// The note is at most a second or two behind, and the log may have been rotated meanwhile.
const LOGS_READ: usize = 2;

/// An event as this server has it.
struct Event {
    database: String,
    name: String,
    /// `None` while it is disabled on the replica.
    is_enabled: Option<bool>,
    altered: i64,
    /// The second of `altered` is over, so any further change will show in it.
    is_settled: bool,
    definer: String,
    character_set: String,
    collation: String,
}

/// An event as the primary had it. It is stored, and so only ever gains fields.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Noted {
    name: Name,
    is_enabled: bool,
    altered: i64,
    is_settled: bool,
}

impl Event {
    fn key(&self) -> Name {
        (self.database.clone(), self.name.to_lowercase())
    }

    /// Its note, unless it was changed in a later second.
    fn find<'a>(&self, notes: &'a [Noted]) -> Option<&'a Noted> {
        let key = self.key();
        notes.iter().find(|noted| noted.altered == self.altered && noted.name == key)
    }
}

async fn events(connection: &mut Conn) -> Result<Vec<Event>> {
    let sql = "SELECT event_schema, event_name, CASE status WHEN 'ENABLED' THEN 1 WHEN 'DISABLED' THEN 0 END, \
               unix_timestamp(last_altered), unix_timestamp(last_altered) < unix_timestamp() - 1, \
               definer, character_set_client, collation_connection FROM information_schema.events ORDER BY 1, 2";
    let event = |(database, name, is_enabled, altered, is_settled, definer, character_set, collation)| Event {
        database,
        name,
        is_enabled,
        altered,
        is_settled,
        definer,
        character_set,
        collation,
    };
    Ok(client::query(connection, sql).await?.into_iter().map(event).collect())
}

async fn notes(connection: &mut Conn) -> Result<Vec<Noted>> {
    let text: Option<String> = client::query(connection, &format!("SELECT note {NOTE}")).await?.pop();
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
}

/// On a primary. If the statuses have changed, it commits, and so may wait for replicas.
pub(super) async fn note(connection: &mut Conn) -> Result<()> {
    let (events, old) = (events(connection).await?, notes(connection).await?);
    let noted = |event: &Event| match event.is_enabled {
        Some(is_enabled) => {
            Some(Noted { name: event.key(), is_enabled, altered: event.altered, is_settled: event.is_settled })
        }
        // Its status couldn't be put back, and a later primary may do better.
        None => event.find(&old).cloned(),
    };
    let new: Vec<_> = events.iter().filter_map(noted).collect();
    if new != old {
        let text = literal(&serde_json::json!(new).to_string());
        connection.query_drop(format!("REPLACE INTO database_operator.managed VALUES ('events', '', {text})")).await?;
    }
    Ok(())
}

/// The status of each event that `statements` name, after them. They may begin before the notes were taken.
fn statuses_after(notes: &[Noted], statements: Vec<Statement>) -> BTreeMap<Name, bool> {
    let mut untouched: BTreeMap<_, _> = notes.iter().map(|noted| (noted.name.clone(), noted.is_enabled)).collect();
    let mut touched = BTreeMap::new();
    for statement in statements {
        match statement {
            Statement::Create { name, is_enabled, only_if_absent } => {
                if !(only_if_absent && (untouched.contains_key(&name) || touched.contains_key(&name))) {
                    touched.insert(name, is_enabled);
                }
            }
            Statement::Alter { name, new_name, is_enabled } => {
                let before = touched.remove(&name).or(untouched.remove(&name));
                touched.extend(is_enabled.or(before).map(|after| (new_name.unwrap_or(name), after)));
            }
            Statement::Drop(name) => drop((untouched.remove(&name), touched.remove(&name))),
            Statement::DropDatabase(dropped) => {
                [&mut untouched, &mut touched]
                    .into_iter()
                    .for_each(|all| all.retain(|(schema, _), _| *schema != dropped));
            }
        }
    }
    touched
}

/// `ALTER EVENT` also takes the definer, the character set and the time from the session, so all are kept as they
/// are. Nothing is logged: each member does this for itself when its turn comes.
async fn set_status(connection: &mut Conn, event: &Event, is_enabled: bool) -> Result<()> {
    let (user, host) = event.definer.rsplit_once('@').unwrap_or((&event.definer, "%"));
    let [user, host, database, name] = [user, host, &event.database, &event.name].map(identifier);
    let status = if is_enabled { "ENABLE" } else { "DISABLE" };
    let alter = literal(&format!("ALTER DEFINER = {user}@{host} EVENT {database}.{name} {status}"));
    let (character_set, collation) = (identifier(&event.character_set), identifier(&event.collation));
    connection.query_drop("SET NAMES utf8mb4").await?;
    let encode = format!("SELECT CAST(CONVERT({alter} USING {character_set}) AS BINARY)");
    let alter: Vec<u8> = client::query(connection, &encode).await?.pop().unwrap_or_default();
    let session = format!("character_set_client = {character_set}, collation_connection = {collation}");
    connection.query_drop(format!("SET {session}, timestamp = {}", event.altered)).await?;
    Ok(connection.query_drop(alter).await?)
}

impl MySql {
    /// Gives each event the status that it had on the last primary. `latest` gives the last statements that this
    /// server applied, and is called only if the notes may be behind. An event is no reason to have no primary, so
    /// one that can't be put right is only reported.
    pub(super) async fn restore_events(&self, latest: impl AsyncFnOnce() -> Result<Vec<Statement>>) -> Result<()> {
        let mut connection = within(STATEMENT_TIMEOUT, client::local(&self.socket(), false)).await?;
        let events = within(STATEMENT_TIMEOUT, events(&mut connection)).await?;
        let notes = within(STATEMENT_TIMEOUT, notes(&mut connection)).await?;
        let certain = |event: &Event| event.find(&notes).filter(|noted| noted.is_settled).map(|noted| noted.is_enabled);
        let mut logged = BTreeMap::new();
        if events.iter().any(|event| event.is_enabled.is_none() && certain(event).is_none()) {
            match latest().await {
                Ok(statements) => logged = statuses_after(&notes, statements),
                Err(error) => tracing::warn!("can't read the last changes of events from the log: {error}"),
            }
        }
        for event in &events {
            let wanted = match event.is_enabled {
                // The primary disables an event that has ended, and doesn't log that.
                Some(noted) => Some(noted && certain(event) != Some(false)),
                None => (certain(event).or_else(|| logged.get(&event.key()).copied()))
                    .or_else(|| event.find(&notes).map(|noted| noted.is_enabled)),
            };
            let name = format!("{}.{}", identifier(&event.database), identifier(&event.name));
            match wanted {
                None => tracing::warn!("the event {name} doesn't run, since it isn't known to have been enabled"),
                Some(wanted) if event.is_enabled != Some(wanted) => {
                    if let Err(error) = within(STATEMENT_TIMEOUT, set_status(&mut connection, event, wanted)).await {
                        tracing::warn!("can't give the event {name} its status: {error}");
                    }
                }
                Some(_) => {}
            }
        }
        Ok(connection.disconnect().await?)
    }

    /// For a new primary, whose own binary log has what it applied as a replica.
    pub(super) async fn take_over_events(&self) -> Result<()> {
        let data = self.paths.data();
        self.restore_events(async || {
            let logs: Vec<_> = self.binary_logs()?.iter().map(|name| data.join(name)).collect();
            statements_in(logs[logs.len().saturating_sub(LOGS_READ)..].to_vec()).await
        })
        .await
    }

    /// Events would otherwise commit on a primary that is closed to clients, and the scheduler gives up for good
    /// when it meets a read-only server. So it runs just while the primary is open, unless a parameter turns it off.
    pub(super) async fn set_scheduler(&mut self, is_open: bool) -> Result<()> {
        let wanted = if is_open && self.wants_scheduler() { "ON" } else { "OFF" };
        let now: String = self.one("SELECT @@global.event_scheduler").await?;
        if now == wanted || now == "DISABLED" {
            return Ok(());
        }
        self.execute(&format!("SET GLOBAL event_scheduler = {wanted}")).await
    }

    fn wants_scheduler(&self) -> bool {
        let is_on = |value: &String| ["on", "1", "true"].contains(&value.trim().to_lowercase().as_str());
        self.in_force.get("event_scheduler").is_none_or(is_on)
    }

    /// The flag that keeps the scheduler from starting with the server.
    pub(super) fn scheduler_flag(&self) -> Option<&'static str> {
        self.wants_scheduler().then_some("--event-scheduler=OFF")
    }
}

pub(super) async fn statements_in(logs: Vec<PathBuf>) -> Result<Vec<Statement>> {
    let reading = tokio::task::spawn_blocking(move || {
        logs.iter().map(|log| event_statements::read(log)).collect::<std::io::Result<Vec<_>>>()
    });
    Ok(reading.await.map_err(std::io::Error::other)??.into_iter().flatten().collect())
}
