//! Users and databases in MySQL.

mod collation;
mod definers;
mod gateway;
mod grants;
mod networks;
mod routines;
mod script;
mod session;

use std::collections::BTreeSet;

pub use self::session::Session;
use self::session::{GIVE_UP_SOON, LOCK_WAIT_TIMEOUT, SYSTEM_DATABASES};
use super::client::{self, account, identifier, literal, query};
use crate::api::LogicalDatabase;
use crate::engine::accounts::{self, Found, Inventory, Login, Mismatches, Outcome, Rights};
use crate::engine::{Error, Result};

/// Changes with the databases, the routines, the users and their grants. A password's hash is salted, so its checksum
/// tells nothing.
pub(super) fn digest_query() -> String {
    let user = "user, hex(authentication_string), account_locked, max_user_connections";
    let privileges = grants::columns();
    format!(
        "SELECT concat_ws('-', (SELECT sum(crc32(schema_name)) FROM information_schema.schemata), \
         (SELECT sum(crc32(concat_ws(' ', {user}))) FROM mysql.user), \
         (SELECT sum(crc32(concat_ws(' ', user, db, {privileges}))) FROM mysql.db), \
         (SELECT sum(crc32(concat_ws(' ', routine_schema, routine_name, created))) FROM information_schema.routines))"
    )
}

impl Session {
    async fn has_two_passwords(&mut self, name: &str) -> Result<bool> {
        let has_second = "user_attributes->>'$.additional_password' IS NOT NULL";
        let sql = format!("SELECT 1 FROM mysql.user WHERE host = '%' AND user = {} AND {has_second}", literal(name));
        Ok(!query::<u8>(&mut self.connection, &sql).await?.is_empty())
    }

    async fn takes(&self, login: &Login, password: &str) -> bool {
        let login = Login { password: password.into(), ..login.clone() };
        let Ok(session) = client::as_user(self.address, &login, "information_schema", &self.identity).await else {
            return false;
        };
        session.disconnect().await.is_ok()
    }
}

impl accounts::Session for Session {
    fn is_refusal(error: &Error) -> bool {
        // A bad database name, an unknown character set, a collation of another, and an unknown collation.
        client::server_code(error).is_some_and(|code| [1102, 1115, 1253, 1273].contains(&code))
    }

    fn grants(rights: &Rights) -> BTreeSet<String> {
        grants::wanted(rights)
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        self.finish_handing_over().await?;
        let mut grants = self.held_grants().await?;
        let databases: Vec<String> = query(&mut self.connection, "SHOW DATABASES").await?;
        let users = "SELECT user, coalesce(hex(authentication_string), ''), account_locked = 'N', nullif(max_user_connections, 0) \
                     FROM mysql.user WHERE host = '%'";
        let users: Vec<(String, _, _, _)> = query(&mut self.connection, users).await?;
        let notes: Vec<(String, String, String)> =
            query(&mut self.connection, "SELECT kind, name, note FROM database_operator.managed").await?;
        let found = |(name, credential, can_log_in, connection_limit)| {
            let grants = grants.remove(&name).unwrap_or_default();
            (name, Found { credential, can_log_in, connection_limit, grants })
        };
        Ok(Inventory {
            databases: databases.into_iter().map(|name| (name, String::new())).collect(),
            users: users.into_iter().map(found).collect(),
            notes: notes.into_iter().map(|(kind, name, note)| ((kind, name), note)).collect(),
        })
    }

    async fn note(&mut self, kind: &str, name: &str, note: &str) -> Result<()> {
        let values = [kind, name, note].map(literal).join(", ");
        self.execute(&format!("REPLACE INTO database_operator.managed VALUES ({values})")).await
    }

    async fn create_database(&mut self, database: &LogicalDatabase) -> Result<String> {
        let option =
            |name: &str, value: &Option<String>| value.as_deref().map(|value| format!(" {name} {}", literal(value)));
        let options: String = [option("CHARACTER SET", &database.encoding), option("COLLATE", &database.locale)]
            .into_iter()
            .flatten()
            .collect();
        self.execute(&format!("CREATE DATABASE {}{options}", identifier(&database.name))).await?;
        Ok(String::new())
    }

    async fn mismatches(&mut self, database: &LogicalDatabase) -> Result<Mismatches> {
        let sql = format!(
            "SELECT default_character_set_name, default_collation_name FROM information_schema.schemata WHERE schema_name = {}",
            literal(&database.name)
        );
        let Some((encoding, collation)) = query(&mut self.connection, &sql).await?.pop() else {
            return Ok(Mismatches::default());
        };
        // utf8 is another name for utf8mb3, also in the names of collations.
        let plain = |name: &str| name.to_lowercase().replace("utf8mb3", "utf8");
        let other = |found: String, wanted: Option<&str>| (plain(&found) != plain(wanted?)).then_some(found);
        let (encoding, locale) =
            (other(encoding, database.encoding.as_deref()), other(collation, database.locale.as_deref()));
        Ok(Mismatches { encoding, locale, locale_provider: None })
    }

    /// Rights in MySQL cover a whole database, whoever made its tables.
    async fn prepare_database(&mut self, _: &str, _: &[&str]) -> Result<()> {
        Ok(())
    }

    /// Grants outlast their database, and nothing else of ours is in it.
    async fn mend_database(&mut self, _: &str, _: Option<&LogicalDatabase>, _: &[&str]) -> Result<()> {
        Ok(())
    }

    async fn hand_over(&mut self, name: &str, rights: &Rights) -> Result<Vec<String>> {
        // It must neither use its former rights meanwhile, nor hold a lock on a table.
        self.lock(name).await?;
        self.end_sessions(name).await?;
        self.replace_definer_before(name, rights).await
    }

    async fn hand_over_broken(&mut self, users: &[&str]) -> Result<Vec<String>> {
        self.replace_powerless_definers(users).await
    }

    async fn converge_extension(&mut self, _: &str, _: &str, _: bool) -> Result<()> {
        Err(Error::Unexpected("MySQL has no extensions".into()))
    }

    async fn run_script(&mut self, login: &Login, database: &str, script: &str) -> Result<Outcome> {
        let mut session = match client::as_user(self.address, login, database, &self.identity).await {
            Ok(session) => session,
            Err(error) => return Ok(Outcome::NotBegun(error.to_string())),
        };
        for (line, part) in script::parts(script) {
            if let Err(error) = client::run_all(&mut session, &part).await {
                let code = client::server_code(&error).ok_or(error)?;
                let why =
                    format!("it failed with the error {code} in line {line} or after it; what came before stays done");
                return Ok(Outcome::Failed(why));
            }
        }
        session.disconnect().await?;
        Ok(Outcome::Done)
    }

    async fn create_user(&mut self, name: &str) -> Result<()> {
        self.execute(&format!("CREATE USER {} ACCOUNT LOCK", account(name))).await
    }

    async fn grant(&mut self, name: &str, rights: &Rights, held: Option<&Rights>) -> Result<()> {
        self.set_rights(name, rights, held).await
    }

    async fn enable(&mut self, login: &Login) -> Result<String> {
        let (name, limit) = (&login.user.name, login.user.connection_limit.unwrap_or(0));
        let (user, password) = (account(name), literal(&login.password));
        let mut changes = match &login.old_password {
            None if self.has_two_passwords(name).await? => {
                vec!["DISCARD OLD PASSWORD".into(), format!("IDENTIFIED BY {password}")]
            }
            None => vec![format!("IDENTIFIED BY {password}")],
            // Setting the two again would take one of them away for a moment.
            Some(old) if self.takes(login, old).await && self.takes(login, &login.password).await => Vec::new(),
            Some(old) => vec![
                format!("IDENTIFIED BY {}", literal(old)),
                format!("IDENTIFIED BY {password} RETAIN CURRENT PASSWORD"),
            ],
        };
        // The last change takes the rest along, since each statement is a commit that waits for a replica.
        let last = changes.pop().unwrap_or_default();
        for change in changes {
            self.execute(&format!("ALTER USER {user} {change}")).await?;
        }
        self.execute(&format!("ALTER USER {user} {last} WITH MAX_USER_CONNECTIONS {limit} ACCOUNT UNLOCK")).await?;
        let stored =
            format!("SELECT hex(authentication_string) FROM mysql.user WHERE host = '%' AND user = {}", literal(name));
        Ok(query(&mut self.connection, &stored).await?.pop().unwrap_or_default())
    }

    async fn lock(&mut self, name: &str) -> Result<()> {
        self.execute(&format!("ALTER USER {} ACCOUNT LOCK", account(name))).await
    }

    async fn end_sessions(&mut self, name: &str) -> Result<()> {
        client::kill(&mut self.connection, &format!("CAST(user AS BINARY) = {}", literal(name))).await.map(drop)
    }

    async fn admit_gateway(&mut self, users: &[&str]) -> Result<()> {
        self.let_describe_sessions(users).await
    }

    async fn finish(mut self) -> Result<()> {
        self.share_reading_routines().await?;
        Ok(self.connection.disconnect().await?)
    }
}
