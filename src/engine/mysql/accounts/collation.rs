//! Gives a database its default collation back, after an object was made again under an earlier one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{GIVE_UP_SOON, LOCK_WAIT_TIMEOUT, Session};
use crate::engine::accounts::Session as _;
use crate::engine::mysql::client::{self, identifier, literal, query};
use crate::engine::{Error, Result};

/// The kind of the note that holds a database's `Collations` while it may have the earlier one.
const BORROWED: &str = "collation";
const RETRIES: usize = 2;
/// Lets the statements through that queued behind ours.
const PAUSE: Duration = Duration::from_secs(1);

/// A database's default when an object was made, and today.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Collations {
    pub then: String,
    pub now: String,
}

impl Session {
    pub(super) async fn collation_of(&mut self, database: &str) -> Result<Option<String>> {
        let default = "SELECT default_collation_name FROM information_schema.schemata WHERE schema_name";
        Ok(query(&mut self.connection, &format!("{default} = {}", literal(database))).await?.pop())
    }

    /// Comes before the database gets the earlier collation, so that a sync which is cut short can't leave it so.
    pub(super) async fn note_collations(&mut self, database: &str, collations: &Collations) -> Result<()> {
        self.note(BORROWED, database, &serde_json::json!(collations).to_string()).await
    }

    /// If this fails the note stays, and the next sync begins with it.
    pub(super) async fn restore_collation(&mut self) -> Result<()> {
        let notes = format!("FROM database_operator.managed WHERE kind = '{BORROWED}'");
        for (database, note) in
            query::<(String, String)>(&mut self.connection, &format!("SELECT name, note {notes}")).await?
        {
            let Collations { then, now } =
                serde_json::from_str(&note).map_err(|error| Error::Unexpected(error.to_string()))?;
            // Otherwise we never changed it, or a user has since.
            if self.collation_of(&database).await? == Some(then) {
                self.set_collation(&database, &now).await?;
            }
            self.execute(&format!("DELETE {notes} AND name = {}", literal(&database))).await?;
        }
        Ok(())
    }

    /// This waits for every open transaction that has used one of the database's tables.
    async fn set_collation(&mut self, database: &str, collation: &str) -> Result<()> {
        let alter = format!("ALTER DATABASE {} COLLATE {}", identifier(database), literal(collation));
        self.execute(GIVE_UP_SOON).await?;
        let mut result = self.execute(&alter).await;
        for _ in 0..RETRIES {
            if result.as_ref().is_err_and(|error| client::server_code(error) == Some(LOCK_WAIT_TIMEOUT)) {
                tokio::time::sleep(PAUSE).await;
                result = self.execute(&alter).await;
            }
        }
        result.and(self.execute("SET lock_wait_timeout = DEFAULT").await)
    }
}
