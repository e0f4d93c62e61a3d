//! Takes a user's rights, and gives the roles and attributes that they amount to in PostgreSQL.

use std::collections::{BTreeMap, BTreeSet};

use tokio_postgres::Client;

use super::Session;
use super::inside::group;
use crate::api::{Allowance, Privileges};
use crate::engine::Result;
use crate::engine::accounts::Rights;
use crate::engine::postgres::client::identifier;

const ADMIN_ROLES: [&str; 2] = ["pg_signal_backend", "pg_read_all_stats"];
/// skip_triggers.sql knows its members.
const SKIP_TRIGGERS: &str = "dbop_skip_triggers";
/// A user's own value beats the database's, which any writer can set.
const OWN_DURABILITY: &str = "its own synchronous_commit";

/// For a query of `pg_authid a`: what the user holds, in the words of `wanted`.
pub fn held() -> String {
    format!(
        "ARRAY(SELECT pg_get_userbyid(roleid)::text FROM pg_auth_members WHERE member = a.oid \
         UNION ALL SELECT 'CREATEDB' WHERE rolcreatedb UNION ALL SELECT 'BYPASSRLS' WHERE rolbypassrls \
         UNION ALL SELECT 'REPLICATION' WHERE rolreplication \
         UNION ALL SELECT '{OWN_DURABILITY}' FROM pg_db_role_setting, unnest(setconfig) setting \
         WHERE (setdatabase, setrole) = (0, a.oid) AND starts_with(setting, 'synchronous_commit='))"
    )
}

pub fn wanted(rights: &Rights) -> BTreeSet<String> {
    let attributes = attributes(rights).into_iter().filter_map(|(name, is_given)| is_given.then_some(name));
    roles(rights).into_iter().chain(attributes.chain([OWN_DURABILITY]).map(String::from)).collect()
}

fn attributes(rights: &Rights) -> [(&'static str, bool); 3] {
    [
        ("CREATEDB", rights.may_create_databases()),
        ("BYPASSRLS", rights.allow.contains(&Allowance::Dump)),
        ("REPLICATION", rights.consumes),
    ]
}

fn roles(rights: &Rights) -> BTreeSet<String> {
    let kind = match rights.privileges {
        Privileges::Readonly => "read",
        Privileges::Runtime => "change",
        Privileges::Readwrite | Privileges::Admin => "write",
    };
    let admin_roles = ADMIN_ROLES.into_iter().filter(|_| rights.privileges == Privileges::Admin);
    let others = admin_roles.chain(rights.allow.contains(&Allowance::SkipTriggers).then_some(SKIP_TRIGGERS));
    rights.databases.iter().map(|database| group(kind, database)).chain(others.map(String::from)).collect()
}

/// PostgreSQL can grant a parameter from 15 on.
fn skipping_triggers() -> String {
    format!(
        "DO $$ BEGIN IF to_regclass('pg_parameter_acl') IS NOT NULL AND to_regrole('{SKIP_TRIGGERS}') IS NOT NULL THEN \
         EXECUTE 'GRANT SET ON PARAMETER session_replication_role TO {SKIP_TRIGGERS}'; END IF; END $$"
    )
}

/// After an upgrade, for a role that was made under an older version.
pub async fn grant_skipping_triggers(client: &Client) -> Result<()> {
    Ok(client.batch_execute(&skipping_triggers()).await?)
}

impl Session {
    /// Gives `rights` in place of whatever the user has from us, in one transaction.
    pub(super) async fn set_rights(&mut self, name: &str, rights: &Rights) -> Result<()> {
        self.create_rare_roles(rights).await?;
        let (user, roles) = (identifier(name), roles(rights));
        let listed: Vec<_> = roles.iter().collect();
        // The roles of row_security.sql are members of a writers' role, and a user keeps them as long as that one.
        let ours = "SELECT g.rolname::text, EXISTS (SELECT FROM pg_roles w WHERE w.rolname::text = ANY ($3) \
                      AND (w.oid = g.oid OR (starts_with(w.rolname, 'dbop_write_') AND pg_has_role(g.oid, w.oid, 'MEMBER')))) \
                    FROM pg_auth_members JOIN pg_roles g ON g.oid = roleid JOIN pg_roles u ON u.oid = member \
                    WHERE u.rolname = $1 AND (starts_with(g.rolname, 'dbop_') OR g.rolname::text = ANY ($2))";
        let mut held = BTreeMap::<String, bool>::new();
        for row in self.client.query(ours, &[&name, &&ADMIN_ROLES[..], &listed]).await? {
            held.insert(row.try_get(0)?, row.try_get(1)?);
        }

        let lost = held.iter().filter(|(_, is_kept)| !**is_kept).map(|(role, _)| role);
        let revoke = lost.map(|role| format!("REVOKE {} FROM {user};", identifier(role)));
        let new = roles.iter().filter(|role| !held.contains_key(*role));
        let memberships: String =
            revoke.chain(new.map(|role| format!("GRANT {} TO {user};", identifier(role)))).collect();
        let attributes =
            attributes(rights).map(|(name, is_given)| format!("{}{name}", if is_given { "" } else { "NO" }));
        // Tools that create databases connect to this one first.
        let maintenance = if rights.may_create_databases() {
            format!("GRANT CONNECT ON DATABASE postgres TO {user}")
        } else {
            format!("REVOKE CONNECT ON DATABASE postgres FROM {user}")
        };
        let has_own =
            format!("SELECT FROM pg_authid a WHERE rolname = $1 AND '{OWN_DURABILITY}' = ANY ({})", self::held());
        let durability = match self.client.query_opt(&has_own, &[&name]).await? {
            Some(_) => String::new(),
            None => format!("ALTER ROLE {user} SET synchronous_commit = on"),
        };
        let attributes = attributes.join(" ");
        self.execute(&format!(
            "{memberships} ALTER ROLE {user} NOSUPERUSER NOCREATEROLE {attributes}; {maintenance}; {durability}"
        ))
        .await
    }

    /// These are made for their first member, so that a database without a runtime user grants nothing to one.
    async fn create_rare_roles(&self, rights: &Rights) -> Result<()> {
        for database in rights.databases.iter().filter(|_| rights.privileges == Privileges::Runtime) {
            let (changers, readers) = (group("change", database), group("read", database));
            if !self.has_role(&changers).await? {
                self.execute(&format!("CREATE ROLE {} IN ROLE {}", identifier(&changers), identifier(&readers)))
                    .await?;
            }
        }
        if rights.allow.contains(&Allowance::SkipTriggers) && !self.has_role(SKIP_TRIGGERS).await? {
            self.execute(&format!("CREATE ROLE {SKIP_TRIGGERS}; {}", skipping_triggers())).await?;
        }
        Ok(())
    }
}
