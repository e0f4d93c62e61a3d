//! Users and databases in PostgreSQL.
//!
//! Each database has a role for its writers, one for its readers, and one for its runtime users if it has any.
//! An event trigger gives whatever a writer
//! creates to the writers' role, so that each can alter what another made and still be `current_user`.

mod grants;
mod inside;
mod locale;
mod session;
mod sharing;
pub(super) mod watch;

use std::collections::BTreeSet;

use tokio_postgres::error::ErrorPosition;

pub(super) use self::grants::grant_skipping_triggers;
use self::inside::group;
pub use self::session::Session;
pub(super) use self::sharing::Sharing;
use super::client::{self, identifier, literal};
use crate::api::LogicalDatabase;
use crate::engine::accounts::{self, Found, Inventory, Login, Mismatches, Outcome, Rights};
use crate::engine::{Error, Result};

impl accounts::Session for Session {
    fn is_refusal(error: &Error) -> bool {
        // These pass: a lost connection, a read-only server, a conflict, a lack of resources, a shutdown, a lock.
        const PASSING: [&str; 8] = ["08", "25", "40", "53", "57", "55P03", "55006", "23505"];
        let code = if let Error::Postgres(error) = error { error.code().map(|code| code.code()) } else { None };
        code.is_some_and(|code| !PASSING.iter().any(|class| code.starts_with(class)))
    }

    fn grants(rights: &Rights) -> BTreeSet<String> {
        grants::wanted(rights)
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        for row in self.client.query("SELECT datname::text, oid::text FROM pg_database", &[]).await? {
            inventory.databases.insert(row.try_get(0)?, row.try_get(1)?);
        }
        let columns = "rolname::text, coalesce(rolpassword, ''), rolcanlogin, nullif(rolconnlimit, -1)";
        for row in self.client.query(&format!("SELECT {columns}, {} FROM pg_authid a", grants::held()), &[]).await? {
            let found = Found {
                credential: row.try_get(1)?,
                can_log_in: row.try_get(2)?,
                connection_limit: row.try_get(3)?,
                grants: row.try_get::<_, Vec<String>>(4)?.into_iter().collect(),
            };
            inventory.users.insert(row.try_get(0)?, found);
        }
        for row in self.client.query("SELECT kind, name, note FROM database_operator.managed", &[]).await? {
            inventory.notes.insert((row.try_get(0)?, row.try_get(1)?), row.try_get(2)?);
        }
        Ok(inventory)
    }

    async fn note(&mut self, kind: &str, name: &str, note: &str) -> Result<()> {
        let upsert = "INSERT INTO database_operator.managed VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET note = $3";
        self.client.execute(upsert, &[&kind, &name, &note]).await?;
        Ok(())
    }

    async fn create_database(&mut self, database: &LogicalDatabase) -> Result<String> {
        let (name, locale) = (identifier(&database.name), locale::options(database));
        // Closed until `prepare_database` has taken away everybody's default right to connect.
        self.execute(&format!("CREATE DATABASE {name} TEMPLATE template0 {locale} ALLOW_CONNECTIONS false")).await?;
        let row =
            self.client.query_one("SELECT oid::text FROM pg_database WHERE datname = $1", &[&database.name]).await?;
        Ok(row.try_get(0)?)
    }

    async fn mismatches(&mut self, database: &LogicalDatabase) -> Result<Mismatches> {
        locale::mismatches(&self.client, database).await
    }

    async fn prepare_database(&mut self, name: &str, users: &[&str]) -> Result<()> {
        let (writers, readers) = (group("write", name), group("read", name));
        for role in [&writers, &readers] {
            if !self.has_role(role).await? {
                self.create_user(role).await?;
            }
        }
        // Only its owner can give it settings. `watch::UNDO_UNSAFE_CHANGES` and `client::connect` bound what those can do.
        let (database, writer, reader) = (identifier(name), identifier(&writers), identifier(&readers));
        self.execute(&format!(
            "ALTER DATABASE {database} OWNER TO {writer};
             ALTER DATABASE {database} ALLOW_CONNECTIONS true;
             REVOKE ALL ON DATABASE {database} FROM PUBLIC;
             GRANT ALL ON DATABASE {database} TO {writer};
             GRANT CONNECT ON DATABASE {database} TO {reader}"
        ))
        .await?;
        self.enter(name).await?.prepare(users).await
    }

    async fn mend_database(&mut self, name: &str, declared: Option<&LogicalDatabase>, users: &[&str]) -> Result<()> {
        self.enter(name).await?.mend(declared, users).await
    }

    async fn converge_extension(&mut self, database: &str, extension: &str, may_update: bool) -> Result<()> {
        let inside = self.enter(database).await?;
        let result = inside.converge_extension(extension, may_update).await;
        // TimescaleDB can't be tried twice in one session.
        self.inside.take_if(|_| result.is_err());
        result
    }

    /// The server runs the whole script in one transaction, unless the script has its own.
    async fn run_script(&mut self, login: &Login, database: &str, script: &str) -> Result<Outcome> {
        let session = match client::as_user(self.address, login, database, &self.identity).await {
            Ok(session) => session,
            Err(error) => return Ok(Outcome::NotBegun(error.to_string())),
        };
        let Err(error) = session.batch_execute(script).await else { return Ok(Outcome::Done) };
        let Some(refusal) = error.as_db_error() else { return Err(error.into()) };
        let place = match refusal.position() {
            Some(ErrorPosition::Original(at)) => {
                format!(" in line {}", script.chars().take(*at as usize).filter(|c| *c == '\n').count() + 1)
            }
            _ => String::new(),
        };
        Ok(Outcome::Failed(format!("it failed with the error {}{place}; see the primary's log", refusal.code().code())))
    }

    /// What a user makes belongs to roles of ours, which keep their rights.
    async fn hand_over(&mut self, _: &str, _: &Rights) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn hand_over_broken(&mut self, _: &[&str]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn create_user(&mut self, name: &str) -> Result<()> {
        self.execute(&format!("CREATE ROLE {}", identifier(name))).await
    }

    async fn grant(&mut self, name: &str, rights: &Rights, _: Option<&Rights>) -> Result<()> {
        self.set_rights(name, rights).await
    }

    async fn enable(&mut self, login: &Login) -> Result<String> {
        // Hashed here, so that the password reaches neither the server nor its log.
        let credential = postgres_protocol::password::scram_sha_256(login.password.as_bytes());
        let (user, limit) = (identifier(&login.user.name), login.user.connection_limit.unwrap_or(-1));
        self.execute(&format!("ALTER ROLE {user} LOGIN CONNECTION LIMIT {limit} PASSWORD {}", literal(&credential)))
            .await?;
        Ok(credential)
    }

    async fn lock(&mut self, name: &str) -> Result<()> {
        self.execute(&format!("ALTER ROLE {} NOLOGIN PASSWORD NULL", identifier(name))).await
    }

    async fn end_sessions(&mut self, name: &str) -> Result<()> {
        self.client
            .execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", &[&name])
            .await?;
        Ok(())
    }

    async fn finish(self) -> Result<()> {
        // The agent does this much sooner, unless it is of a release that didn't.
        self.execute(watch::UNDO_UNSAFE_CHANGES).await
    }
}
