//! Takes a user's rights, and gives the privileges that they amount to in MySQL.

use std::collections::{BTreeMap, BTreeSet};

use super::{SYSTEM_DATABASES, Session, networks};
use crate::api::{Allowance, Privileges};
use crate::engine::Result;
use crate::engine::accounts::{Rights, Session as _};
use crate::engine::mysql::client::{account, identifier, query};

/// Some privileges in one database, as a statement names them and as columns of mysql.db.
struct Part {
    name: &'static str,
    privileges: &'static str,
    columns: &'static str,
}

const READ: Part = Part { name: "read", privileges: "SELECT, SHOW VIEW", columns: "select_priv, show_view_priv" };
const CHANGE: Part = Part {
    name: "change",
    privileges: "INSERT, UPDATE, DELETE, CREATE TEMPORARY TABLES, LOCK TABLES, EXECUTE",
    columns: "insert_priv, update_priv, delete_priv, create_tmp_table_priv, lock_tables_priv, execute_priv",
};
/// MySQL shows triggers and events only to those who may also create and drop them.
const DUMP: Part = Part { name: "dump", privileges: "EVENT, TRIGGER", columns: "event_priv, trigger_priv" };
const MIGRATE: Part = Part {
    name: "migrate",
    privileges: "CREATE, DROP, ALTER, INDEX, REFERENCES, CREATE VIEW, CREATE ROUTINE, ALTER ROUTINE",
    columns: "create_priv, drop_priv, alter_priv, index_priv, references_priv, create_view_priv, create_routine_priv, \
              alter_routine_priv",
};
const ALL: [Part; 4] = [READ, CHANGE, DUMP, MIGRATE];

/// The kind of the note on a user who could create triggers and events without being a writer.
pub(super) const DUMPER: &str = "dumper";

/// How an admin ends a session. The privilege to use KILL would also keep the admin's own sessions open while a
/// primary steps down, and so break the promise of durability.
const END_SESSION: [&str; 4] = [
    "CREATE USER IF NOT EXISTS dbop_sessions@localhost ACCOUNT LOCK",
    "GRANT CONNECTION_ADMIN ON *.* TO dbop_sessions@localhost",
    "GRANT EXECUTE ON database_operator.* TO dbop_sessions@localhost",
    "CREATE DEFINER = dbop_sessions@localhost PROCEDURE database_operator.end_session(session_id BIGINT UNSIGNED) \
     KILL CONNECTION session_id",
];

/// What an admin gets beside a writer's privileges, to find a slow query or a lock and to end its session.
const DIAGNOSIS: [&str; 5] = [
    "PROCESS, REPLICATION CLIENT ON *.*",
    "SELECT ON performance_schema.*",
    "SELECT, SHOW VIEW, EXECUTE ON sys.*",
    "SELECT ON mysql.slow_log",
    "EXECUTE ON PROCEDURE database_operator.end_session",
];

fn list(parts: impl IntoIterator<Item = Part>) -> String {
    parts.into_iter().map(|part| part.privileges).collect::<Vec<_>>().join(", ")
}

/// A writer's privileges in one database.
pub(super) fn of_writer() -> String {
    list(ALL)
}

pub(super) fn columns() -> String {
    ALL.map(|part| part.columns).join(", ")
}

fn may_dump(rights: &Rights) -> bool {
    rights.may_migrate() || rights.allow.contains(&Allowance::Dump)
}

fn in_each_database(rights: &Rights) -> impl Iterator<Item = Part> {
    let parts = [
        (READ, true),
        (CHANGE, rights.privileges >= Privileges::Runtime),
        (DUMP, may_dump(rights)),
        (MIGRATE, rights.may_migrate()),
    ];
    parts.into_iter().filter_map(|(part, is_given)| is_given.then_some(part))
}

/// Those that MySQL has only for the whole server. mysqldump needs the last two, for its snapshot and for the routines.
fn global(rights: &Rights) -> Vec<&'static str> {
    let recovery = (rights.privileges >= Privileges::Runtime).then_some("XA_RECOVER_ADMIN");
    let all = recovery.into_iter().chain(["FLUSH_TABLES", "SHOW_ROUTINE"].into_iter().filter(|_| may_dump(rights)));
    all.filter(|_| !rights.databases.is_empty() || rights.may_create_databases()).collect()
}

/// The rights of one who creates databases are global, and don't show for each database.
pub(super) fn wanted(rights: &Rights) -> BTreeSet<String> {
    let databases = rights.databases.iter().filter(|_| !rights.may_create_databases());
    let parts =
        databases.flat_map(|database| in_each_database(rights).map(move |part| format!("{} {database}", part.name)));
    let closed = networks::closed_hosts(rights).into_iter().map(|host| format!("closed {host}"));
    parts.chain(global(rights).into_iter().map(String::from)).chain(closed).collect()
}

impl Session {
    /// What each user holds, in the words of `wanted`.
    pub(super) async fn held_grants(&mut self) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let in_databases = ALL.map(|Part { name, columns, .. }| {
            format!("SELECT user, concat('{name} ', db) FROM mysql.db WHERE host = '%' AND 'N' NOT IN ({columns})")
        });
        let others = [
            "SELECT user, priv FROM mysql.global_grants WHERE host = '%'".into(),
            format!("SELECT user, concat('closed ', host) FROM mysql.user WHERE {}", networks::IS_CLOSED_HOST),
        ];
        let mut grants = BTreeMap::<String, BTreeSet<String>>::new();
        for sql in in_databases.into_iter().chain(others) {
            for (user, grant) in query(&mut self.connection, &sql).await? {
                grants.entry(user).or_default().insert(grant);
            }
        }
        Ok(grants)
    }

    pub(super) async fn set_rights(&mut self, name: &str, rights: &Rights, held: Option<&Rights>) -> Result<()> {
        let user = account(name);
        if held.is_none() {
            // An admin's rights take several statements, and are too wide in between.
            self.execute(&format!("ALTER USER {user} ACCOUNT LOCK")).await?;
            self.end_sessions(name).await?;
            self.execute(&format!("REVOKE ALL, GRANT OPTION FROM {user}")).await?;
        }
        self.close_other_networks(name, rights).await?;
        if may_dump(rights) && !rights.may_migrate() {
            self.note(DUMPER, name, "").await?;
        }
        if rights.may_create_databases() {
            self.grant_all_but_withheld(&user, rights, held.is_none()).await?;
        }
        if rights.privileges == Privileges::Admin {
            self.grant_diagnosis(&user).await?;
        }
        if rights.consumes {
            self.execute(&format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT, SHOW DATABASES ON *.* TO {user}"))
                .await?;
        }
        if let global @ [_, ..] = &global(rights)[..] {
            self.execute(&format!("GRANT {} ON *.* TO {user}", global.join(", "))).await?;
        }
        // If nothing is new, some of it was revoked by hand.
        let (held, privileges) = (held.filter(|held| *held != rights), list(in_each_database(rights)));
        for database in rights.databases.iter().filter(|name| held.is_none_or(|held| !held.databases.contains(*name))) {
            self.execute(&format!("GRANT {privileges} ON {}.* TO {user}", identifier(database))).await?;
        }
        Ok(())
    }

    /// A user may use the databases that it creates, so its rights are global, less what is revoked.
    async fn grant_all_but_withheld(&mut self, user: &str, rights: &Rights, is_fresh: bool) -> Result<()> {
        let all = of_writer();
        let mut closed: Vec<_> = rights.withheld.iter().map(String::as_str).collect();
        if is_fresh {
            self.execute(&format!("GRANT {all} ON *.* TO {user}")).await?;
            closed.extend(SYSTEM_DATABASES);
            // The other privileges don't exist there, and naming one is an error.
            let there = "SELECT, INSERT, UPDATE, DELETE, DROP, LOCK TABLES";
            self.execute(&format!("REVOKE {there} ON performance_schema.* FROM {user}")).await?;
        }
        for database in closed {
            self.execute(&format!("REVOKE {all} ON {}.* FROM {user}", identifier(database))).await?;
        }
        Ok(())
    }

    async fn grant_diagnosis(&mut self, user: &str) -> Result<()> {
        let exists = "SELECT 1 FROM information_schema.routines WHERE routine_schema = 'database_operator' \
                      AND routine_name = 'end_session'";
        if query::<u8>(&mut self.connection, exists).await?.is_empty() {
            for statement in END_SESSION {
                self.execute(statement).await?;
            }
        }
        for grant in DIAGNOSIS {
            self.execute(&format!("GRANT {grant} TO {user}")).await?;
        }
        Ok(())
    }
}
