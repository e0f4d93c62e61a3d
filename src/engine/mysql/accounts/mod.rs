//! Users and databases in MySQL.

mod collation;
mod definers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::client::{self, OPERATOR_USER, account, identifier, literal, query};
use crate::api::{LogicalDatabase, Privileges};
use crate::engine::accounts::{self, Found, Inventory, Login, Rights};
use crate::engine::{Error, Result};
use crate::tls::Identity;

const READ: &str = "SELECT, SHOW VIEW";
const WRITE: &str = "SELECT, SHOW VIEW, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, REFERENCES, CREATE VIEW, \
                     CREATE TEMPORARY TABLES, LOCK TABLES, EXECUTE, CREATE ROUTINE, ALTER ROUTINE, EVENT, TRIGGER";
/// The same, as columns of mysql.db.
const READ_COLUMNS: &str = "select_priv, show_view_priv";
const WRITE_COLUMNS: &str = "select_priv, show_view_priv, insert_priv, update_priv, delete_priv, create_priv, drop_priv, \
                             alter_priv, index_priv, references_priv, create_view_priv, create_tmp_table_priv, lock_tables_priv, \
                             execute_priv, create_routine_priv, alter_routine_priv, event_priv, trigger_priv";
const SYSTEM_DATABASES: [&str; 3] = ["mysql", "sys", "database_operator"];

/// Applications queue behind a statement that waits for a table, so ours soon gives up and comes again later.
const GIVE_UP_SOON: &str = "SET lock_wait_timeout = 2";
const LOCK_WAIT_TIMEOUT: u16 = 1205;

/// How an admin ends a session. The privilege to use KILL would also keep the admin's own sessions open while a
/// primary steps down, and so break the promise of durability.
const END_SESSION: [&str; 4] = [
    "CREATE USER IF NOT EXISTS dbop_sessions@localhost ACCOUNT LOCK",
    "GRANT CONNECTION_ADMIN ON *.* TO dbop_sessions@localhost",
    "GRANT EXECUTE ON database_operator.* TO dbop_sessions@localhost",
    "CREATE DEFINER = dbop_sessions@localhost PROCEDURE database_operator.end_session(session_id BIGINT UNSIGNED) \
     KILL CONNECTION session_id",
];

/// Changes with the databases, the users and their grants. A password's hash is salted, so its checksum tells nothing.
pub(super) fn digest_query() -> String {
    let user = "user, hex(authentication_string), account_locked, max_user_connections";
    format!(
        "SELECT concat_ws('-', (SELECT sum(crc32(schema_name)) FROM information_schema.schemata), \
         (SELECT sum(crc32(concat_ws(' ', {user}))) FROM mysql.user), \
         (SELECT sum(crc32(concat_ws(' ', user, db, {WRITE_COLUMNS}))) FROM mysql.db))"
    )
}

pub struct Session(Conn);

impl Session {
    pub async fn connect(address: IpAddr, identity: &Identity) -> Result<Self> {
        let mut connection = client::remote(address, OPERATOR_USER, identity).await?;
        // An earlier session may still be running. Waiting for a named lock won't do, since any user can take one.
        client::kill(&mut connection, &format!("user = '{OPERATOR_USER}' AND id < CONNECTION_ID()")).await?;
        Ok(Self(connection))
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.0.query_drop(sql).await?)
    }

    /// An admin may use the databases that they create, so their rights are global, less what is revoked.
    async fn grant_admin(&mut self, user: &str, rights: &Rights, fresh: bool) -> Result<()> {
        if fresh {
            let exists = "SELECT 1 FROM information_schema.routines WHERE routine_schema = 'database_operator'";
            if query::<u8>(&mut self.0, exists).await?.is_empty() {
                for statement in END_SESSION {
                    self.execute(statement).await?;
                }
            }
            self.execute(&format!("GRANT {WRITE}, PROCESS ON *.* TO {user}")).await?;
        }
        for database in SYSTEM_DATABASES.into_iter().chain(rights.withheld.iter().map(String::as_str)) {
            self.execute(&format!("REVOKE {WRITE} ON {}.* FROM {user}", identifier(database))).await?;
        }
        // The other privileges don't exist there, and naming one is an error.
        self.execute(&format!(
            "REVOKE SELECT, INSERT, UPDATE, DELETE, DROP, LOCK TABLES ON performance_schema.* FROM {user}"
        ))
        .await?;
        self.execute(&format!("GRANT EXECUTE ON PROCEDURE database_operator.end_session TO {user}")).await
    }
}

impl accounts::Session for Session {
    fn is_refusal(error: &Error) -> bool {
        // A bad database name, an unknown character set, a collation of another, and an unknown collation.
        client::server_code(error).is_some_and(|code| [1102, 1115, 1253, 1273].contains(&code))
    }

    /// An admin's rights are global, and don't show for each database.
    fn grants(rights: &Rights) -> BTreeSet<String> {
        let kind = match rights.privileges {
            Privileges::Readonly => "read",
            Privileges::Readwrite => "write",
            Privileges::Admin => return BTreeSet::new(),
        };
        rights.databases.iter().map(|database| format!("{kind} {database}")).collect()
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        self.finish_handing_over().await?;
        let mut grants = BTreeMap::<String, BTreeSet<String>>::new();
        for (kind, columns) in [("read", READ_COLUMNS), ("write", WRITE_COLUMNS)] {
            let holders = format!("SELECT user, db FROM mysql.db WHERE host = '%' AND 'N' NOT IN ({columns})");
            for (user, database) in query::<(String, String)>(&mut self.0, &holders).await? {
                grants.entry(user).or_default().insert(format!("{kind} {database}"));
            }
        }
        let databases: Vec<String> = query(&mut self.0, "SHOW DATABASES").await?;
        let users = "SELECT user, coalesce(hex(authentication_string), ''), account_locked = 'N', nullif(max_user_connections, 0) \
                     FROM mysql.user WHERE host = '%'";
        let users: Vec<(String, _, _, _)> = query(&mut self.0, users).await?;
        let notes: Vec<(String, String, String)> =
            query(&mut self.0, "SELECT kind, name, note FROM database_operator.managed").await?;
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

    async fn other_encoding_and_locale(&mut self, database: &LogicalDatabase) -> Result<[Option<String>; 2]> {
        let sql = format!(
            "SELECT default_character_set_name, default_collation_name FROM information_schema.schemata WHERE schema_name = {}",
            literal(&database.name)
        );
        let Some((encoding, collation)) = query(&mut self.0, &sql).await?.pop() else { return Ok([None, None]) };
        // utf8 is another name for utf8mb3, also in the names of collations.
        let plain = |name: &str| name.to_lowercase().replace("utf8mb3", "utf8");
        let other = |found: String, wanted: Option<&str>| (plain(&found) != plain(wanted?)).then_some(found);
        Ok([other(encoding, database.encoding.as_deref()), other(collation, database.locale.as_deref())])
    }

    /// Rights in MySQL cover a whole database, whoever made its tables.
    async fn prepare_database(&mut self, _: &str, _: &[&str]) -> Result<()> {
        Ok(())
    }

    /// Grants outlast their database, and nothing else of ours is in it.
    async fn mend_database(&mut self, _: &str, _: &[String]) -> Result<()> {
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

    async fn create_extension(&mut self, _: &str, _: &str) -> Result<()> {
        Err(Error::Unexpected("MySQL has no extensions".into()))
    }

    async fn create_user(&mut self, name: &str) -> Result<()> {
        self.execute(&format!("CREATE USER {} ACCOUNT LOCK", account(name))).await
    }

    async fn grant(&mut self, name: &str, rights: &Rights, held: Option<&Rights>) -> Result<()> {
        let user = account(name);
        if held.is_none() {
            // An admin's rights take several statements, and are too wide in between.
            self.execute(&format!("ALTER USER {user} ACCOUNT LOCK")).await?;
            self.end_sessions(name).await?;
            self.execute(&format!("REVOKE ALL, GRANT OPTION FROM {user}")).await?;
        }
        if rights.privileges == Privileges::Admin {
            self.grant_admin(&user, rights, held.is_none()).await?;
        }
        let privileges = if rights.privileges == Privileges::Readonly { READ } else { WRITE };
        // If nothing is new, some of it was revoked by hand.
        let held = held.filter(|held| *held != rights);
        for database in rights.databases.iter().filter(|name| held.is_none_or(|held| !held.databases.contains(*name))) {
            self.execute(&format!("GRANT {privileges} ON {}.* TO {user}", identifier(database))).await?;
        }
        Ok(())
    }

    async fn enable(&mut self, login: &Login) -> Result<String> {
        let (name, limit) = (&login.user.name, login.user.connection_limit.unwrap_or(0));
        let password = literal(&login.password);
        self.execute(&format!(
            "ALTER USER {} IDENTIFIED BY {password} WITH MAX_USER_CONNECTIONS {limit} ACCOUNT UNLOCK",
            account(name)
        ))
        .await?;
        let stored =
            format!("SELECT hex(authentication_string) FROM mysql.user WHERE host = '%' AND user = {}", literal(name));
        Ok(query(&mut self.0, &stored).await?.pop().unwrap_or_default())
    }

    async fn lock(&mut self, name: &str) -> Result<()> {
        self.execute(&format!("ALTER USER {} ACCOUNT LOCK", account(name))).await
    }

    async fn end_sessions(&mut self, name: &str) -> Result<()> {
        client::kill(&mut self.0, &format!("CAST(user AS BINARY) = {}", literal(name))).await.map(drop)
    }

    async fn close(self) -> Result<()> {
        Ok(self.0.disconnect().await?)
    }
}
