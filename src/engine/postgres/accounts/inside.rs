//! What the operator keeps inside each managed database: the functions and event triggers of the scripts beside this
//! file, which share the writers' objects and bring back what was taken away.

use std::sync::LazyLock;

use tokio_postgres::Client;

use crate::api::LogicalDatabase;
use crate::engine::Result;
use crate::engine::postgres::client::literal;
use crate::util::{short_hash, truncate};

/// Even their comments must be ASCII, since a database may have any encoding.
const SCRIPTS: &str = concat!(
    include_str!("share.sql"),
    include_str!("adopt.sql"),
    include_str!("row_security.sql"),
    include_str!("large_objects.sql"),
    include_str!("skip_triggers.sql"),
    include_str!("sequences.sql"),
    include_str!("extensions.sql"),
    include_str!("mend.sql"),
    include_str!("triggers.sql"),
);
/// A database whose scripts have another version gets these in their place.
static VERSION: LazyLock<String> = LazyLock::new(|| short_hash(SCRIPTS));

/// A transaction holds the lock of each table that it gives away, and the server has room for only so many.
const ADOPTED_AT_ONCE: usize = 50;

/// A superuser's connection to one database.
pub struct Inside {
    client: Client,
    pub database: String,
}

impl Inside {
    pub async fn new(client: Client, database: &str) -> Result<Self> {
        // Applications queue behind a statement that waits for a table, so ours soon gives up and comes again later.
        client.batch_execute("SET dbop.is_sharing = on; SET lock_timeout = '900ms'").await?;
        Ok(Self { client, database: database.into() })
    }

    /// Installs the scripts, and runs `more` in the same transaction.
    pub async fn install(&self, more: &str) -> Result<()> {
        Ok(self.client.batch_execute(&format!("{}; {more}", self.installation())).await?)
    }

    /// Takes over a new or a newly declared database in one transaction, with what `users` have made in it.
    pub async fn prepare(&self, users: &[&str]) -> Result<()> {
        let users = names(users);
        let sql = format!(
            "SELECT dbop_mend_privileges();
             REVOKE CREATE ON SCHEMA public FROM PUBLIC;
             SELECT dbop_share(oid, oid, true) FROM pg_roles WHERE rolname = ANY ({users});
             SELECT dbop_place(NULL)"
        );
        self.install(&sql).await
    }

    /// `declared` is `None` for a database that has left the list. Its private schemas stay so.
    pub async fn mend(&self, declared: Option<&LogicalDatabase>, users: &[&str]) -> Result<()> {
        let is_current = "SELECT FROM pg_description WHERE objoid = to_regproc('dbop_role') AND description = $1::text";
        // In one transaction with the mending, or whoever next alters something would pass for the maker of it all.
        let update = match self.client.query_opt(is_current, &[&*VERSION]).await? {
            Some(_) => String::new(),
            None => self.installation(),
        };
        let (extensions, private) = match declared {
            Some(database) => (extensions(database), names(&database.private_schemas)),
            None => ("[]".into(), "NULL".into()),
        };
        self.client
            .batch_execute(&format!(
                "{update}; SELECT dbop_mend({}, {private}, {})",
                literal(&extensions),
                names(users)
            ))
            .await?;
        self.adopt().await
    }

    /// Shares what others made while no trigger of ours was there. A routine goes before the tables that it may use.
    async fn adopt(&self) -> Result<()> {
        let unshared = "SELECT classid, objid FROM dbop_unshared() \
                        ORDER BY classid <> 'pg_proc'::regclass, classid <> 'pg_namespace'::regclass, objid";
        for batch in self.client.query_typed(unshared, &[]).await?.chunks(ADOPTED_AT_ONCE) {
            let mut sql = String::new();
            for row in batch {
                sql +=
                    &format!("SELECT dbop_adopt({}, {}, NULL);", row.try_get::<_, u32>(0)?, row.try_get::<_, u32>(1)?);
            }
            self.client.batch_execute(&format!("{sql} SELECT dbop_place(NULL)")).await?;
        }
        Ok(())
    }

    pub async fn converge_extension(&self, extension: &str, may_update: bool) -> Result<()> {
        let sql = format!("SELECT dbop_converge_extension({}, {may_update})", literal(extension));
        Ok(self.client.batch_execute(&sql).await?)
    }

    fn installation(&self) -> String {
        let roles = ["write", "read", "change", "alter", "enter"]
            .map(|kind| format!("WHEN '{kind}' THEN {}::pg_catalog.name", literal(&group(kind, &self.database))));
        let role_of_kind = literal(&format!("SELECT CASE kind {} END", roles.join(" ")));
        format!(
            "SET LOCAL allow_system_table_mods = on;
             SET LOCAL check_function_bodies = off;
             CREATE OR REPLACE FUNCTION pg_catalog.dbop_role(kind text) RETURNS name LANGUAGE sql STABLE AS {role_of_kind};
             COMMENT ON FUNCTION pg_catalog.dbop_role(text) IS '{}';
             {SCRIPTS}",
            *VERSION
        )
    }
}

/// As rows of `dbop_extensions`, in JSON.
fn extensions(database: &LogicalDatabase) -> String {
    let row = |name: &String| {
        let options = database.extension_options.get(name).cloned().unwrap_or_default();
        serde_json::json!({"name": name, "schema": options.schema, "version": options.version})
    };
    database.extensions.iter().map(row).collect::<serde_json::Value>().to_string()
}

fn names(names: &[impl AsRef<str>]) -> String {
    let literals: Vec<_> = names.iter().map(|name| literal(name.as_ref())).collect();
    format!("ARRAY[{}]::name[]", literals.join(", "))
}

/// One of a database's roles, such as that of its writers. PostgreSQL would cut a name of over 63 bytes short.
pub(super) fn group(kind: &str, database: &str) -> String {
    match format!("dbop_{kind}_{database}") {
        name if name.len() <= 63 => name,
        name => format!("{}.{}", truncate(&name, 46), short_hash(database)),
    }
}
