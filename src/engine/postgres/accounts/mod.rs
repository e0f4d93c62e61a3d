//! Users and databases in PostgreSQL.
//!
//! Each database has a role for its writers and one for its readers. An event trigger gives whatever a writer
//! creates to the writers' role, so that each can alter what another made and still be `current_user`.

mod inside;
pub(super) mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tokio_postgres::Client;

use self::inside::{Inside, group};
use super::client::{self, SUPERUSER, identifier, literal};
use crate::api::{LogicalDatabase, Privileges};
use crate::engine::accounts::{self, Found, Inventory, Login, Rights};
use crate::engine::{Error, Result};
use crate::tls::Identity;

const ADMIN_ROLES: [&str; 2] = ["pg_signal_backend", "pg_read_all_stats"];

pub struct Session {
    client: Client,
    address: IpAddr,
    identity: Identity,
    /// The database that was entered last.
    inside: Option<Inside>,
}

impl Session {
    pub async fn connect(address: IpAddr, identity: &Identity) -> Result<Self> {
        let client = client::remote(address, SUPERUSER, "postgres", identity).await?;
        // An earlier session may still be running. An advisory lock won't do, since an admin could hold it.
        client.batch_execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'dbop_accounts' AND usename = current_user").await?;
        client.batch_execute("SET application_name = 'dbop_accounts'; SET lock_timeout = '10s'").await?;
        Ok(Self { client, address, identity: identity.clone(), inside: None })
    }

    async fn enter(&mut self, database: &str) -> Result<&Inside> {
        let inside = match self.inside.take().filter(|inside| inside.database == database) {
            Some(inside) => inside,
            None => {
                let client = client::remote(self.address, SUPERUSER, database, &self.identity).await?;
                Inside::new(client, database).await?
            }
        };
        Ok(self.inside.insert(inside))
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.client.batch_execute(sql).await?)
    }
}

impl accounts::Session for Session {
    fn is_refusal(error: &Error) -> bool {
        // These pass: a lost connection, a read-only server, a conflict, a lack of resources, a shutdown, a lock.
        const PASSING: [&str; 8] = ["08", "25", "40", "53", "57", "55P03", "55006", "23505"];
        let code = if let Error::Postgres(error) = error { error.code().map(|code| code.code()) } else { None };
        code.is_some_and(|code| !PASSING.iter().any(|class| code.starts_with(class)))
    }

    /// The roles that the user is a member of.
    fn grants(rights: &Rights) -> BTreeSet<String> {
        let kind = if rights.privileges == Privileges::Readonly { "read" } else { "write" };
        let admin_roles = ADMIN_ROLES.into_iter().filter(|_| rights.privileges == Privileges::Admin).map(String::from);
        rights.databases.iter().map(|database| group(kind, database)).chain(admin_roles).collect()
    }

    async fn inventory(&mut self) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        for row in self.client.query("SELECT datname::text, oid::text FROM pg_database", &[]).await? {
            inventory.databases.insert(row.try_get(0)?, row.try_get(1)?);
        }
        let users = "SELECT rolname::text, coalesce(rolpassword, ''), rolcanlogin, nullif(rolconnlimit, -1), \
             ARRAY(SELECT pg_get_userbyid(roleid)::text FROM pg_auth_members WHERE member = a.oid) FROM pg_authid a";
        for row in self.client.query(users, &[]).await? {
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
        let encoding = database.encoding.as_deref().unwrap_or("UTF8");
        let is_unicode = encoding.replace('-', "").eq_ignore_ascii_case("utf8");
        let locale = database.locale.as_deref().unwrap_or(if is_unicode { "C.UTF-8" } else { "C" });
        // Closed until `prepare_database` has taken away everybody's default right to connect.
        self.execute(&format!(
            "CREATE DATABASE {} TEMPLATE template0 ENCODING {} LOCALE {} ALLOW_CONNECTIONS false",
            identifier(&database.name),
            literal(encoding),
            literal(locale)
        ))
        .await?;
        let row =
            self.client.query_one("SELECT oid::text FROM pg_database WHERE datname = $1", &[&database.name]).await?;
        Ok(row.try_get(0)?)
    }

    async fn other_encoding_and_locale(&mut self, database: &LogicalDatabase) -> Result<[Option<String>; 2]> {
        let sql = "SELECT CASE WHEN encoding <> pg_char_to_encoding($2::text::name) THEN pg_encoding_to_char(encoding)::text END, \
                   datcollate::text FROM pg_database WHERE datname = $1";
        let Some(row) = self.client.query_opt(sql, &[&database.name, &database.encoding]).await? else {
            return Ok([None, None]);
        };
        // C.UTF-8 is C.utf8, and POSIX is C.
        let plain = |name: &str| name.to_lowercase().replace('-', "").replace("posix", "c");
        let locale: String = row.try_get(1)?;
        let is_other = database.locale.as_ref().is_some_and(|wanted| plain(wanted) != plain(&locale));
        Ok([row.try_get(0)?, is_other.then_some(locale)])
    }

    async fn prepare_database(&mut self, name: &str, users: &[&str]) -> Result<()> {
        let (writers, readers) = (group("write", name), group("read", name));
        for role in [&writers, &readers] {
            if self.client.query_opt("SELECT FROM pg_roles WHERE rolname = $1", &[role]).await?.is_none() {
                self.create_user(role).await?;
            }
        }
        // Its owner could drop it, close it, or set its durability for everyone. So no user owns it.
        let (database, writer, reader) = (identifier(name), identifier(&writers), identifier(&readers));
        self.execute(&format!(
            "ALTER DATABASE {database} OWNER TO {SUPERUSER};
             ALTER DATABASE {database} ALLOW_CONNECTIONS true;
             REVOKE ALL ON DATABASE {database} FROM PUBLIC;
             GRANT ALL ON DATABASE {database} TO {writer};
             GRANT CONNECT ON DATABASE {database} TO {reader}"
        ))
        .await?;
        self.enter(name).await?.prepare(users).await
    }

    async fn mend_database(&mut self, name: &str, extensions: &[String]) -> Result<()> {
        self.enter(name).await?.mend(extensions).await
    }

    async fn create_extension(&mut self, database: &str, extension: &str) -> Result<()> {
        let inside = self.enter(database).await?;
        let result = inside.create_extension(extension).await;
        // TimescaleDB can't be tried twice in one session.
        self.inside.take_if(|_| result.is_err());
        result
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
        let (user, is_admin) = (identifier(name), rights.privileges == Privileges::Admin);
        let wanted = Self::grants(rights);
        let listed: Vec<_> = wanted.iter().collect();
        // The roles of row_security.sql are members of a writers' role, and a user keeps them as long as that one.
        let ours = "SELECT g.rolname::text, EXISTS (SELECT FROM pg_roles w WHERE w.rolname::text = ANY ($3) AND pg_has_role(g.oid, w.oid, 'MEMBER')) \
                    FROM pg_auth_members JOIN pg_roles g ON g.oid = roleid JOIN pg_roles u ON u.oid = member \
                    WHERE u.rolname = $1 AND (starts_with(g.rolname, 'dbop_') OR g.rolname::text = ANY ($2))";
        let mut held = BTreeMap::<String, bool>::new();
        for row in self.client.query(ours, &[&name, &&ADMIN_ROLES[..], &listed]).await? {
            held.insert(row.try_get(0)?, row.try_get(1)?);
        }

        let revoke = held
            .iter()
            .filter(|(_, is_kept)| !**is_kept)
            .map(|(role, _)| format!("REVOKE {} FROM {user};", identifier(role)));
        let grant = wanted
            .iter()
            .filter(|role| !held.contains_key(*role))
            .map(|role| format!("GRANT {} TO {user};", identifier(role)));
        // Tools that create databases connect to this one first.
        let (create, maintenance) = if is_admin {
            ("CREATEDB", format!("GRANT CONNECT ON DATABASE postgres TO {user}"))
        } else {
            ("NOCREATEDB", format!("REVOKE CONNECT ON DATABASE postgres FROM {user}"))
        };
        let memberships: String = revoke.chain(grant).collect();
        self.execute(&format!(
            "{memberships} ALTER ROLE {user} NOSUPERUSER NOCREATEROLE NOREPLICATION {create}; {maintenance}"
        ))
        .await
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

    async fn close(self) -> Result<()> {
        // The agent does this much sooner, unless it is of a release that didn't.
        self.execute(watch::CLOSE_NEW_DATABASES).await
    }
}
