//! The server that is being filled.

use tokio_postgres::Client;

use super::source::TEXT_FORM;
use crate::api::names::DEFAULT_USER;
use crate::engine::accounts::{DATABASE, USER};
use crate::engine::import::{Job, NOTE_KIND, Result, Target};
use crate::engine::postgres::client::{self, USERS_SEARCH_PATH, identifier};
use crate::engine::{self, Paths};

/// It writes the rows, and with them runs whatever the source's indexes and constraints call. So it is no superuser.
pub const LOADER: &str = "dbop_import";
/// In each database, written with the rows: how far they go, and the fingerprint of the schema.
pub const PROGRESS: &str = "dbop_import.progress";

pub struct PostgresTarget(Client);

/// A session that fires no trigger, and reads values as the source wrote them.
pub async fn loader(job: &Job, database: &str) -> engine::Result<Client> {
    let client = client::local_as(&job.paths, LOADER, database).await?;
    client.batch_execute(&format!("{TEXT_FORM}; SET synchronous_commit = on; {USERS_SEARCH_PATH}")).await?;
    Ok(client)
}

pub async fn prepare(job: &Job, database: &str) -> engine::Result<()> {
    let sql = format!(
        "SET dbop.is_sharing = on;
         DO $$ BEGIN IF to_regrole('{LOADER}') IS NULL THEN CREATE ROLE {LOADER} LOGIN BYPASSRLS IN ROLE {DEFAULT_USER}; END IF; END $$;
         ALTER ROLE {LOADER} SET session_replication_role = replica;
         CREATE SCHEMA dbop_import AUTHORIZATION {LOADER};
         CREATE TABLE {PROGRESS} (position pg_lsn NOT NULL, schema text NOT NULL);
         ALTER TABLE {PROGRESS} REPLICA IDENTITY FULL, OWNER TO {LOADER}"
    );
    Ok(client::local_to(&job.paths, database).await?.batch_execute(&sql).await?)
}

impl Target for PostgresTarget {
    async fn connect(paths: &Paths) -> Result<Self> {
        let client = client::local(paths).await?;
        let earlier = format!("application_name = '{LOADER}' AND client_addr IS NULL");
        client
            .batch_execute(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {earlier}"))
            .await?;
        client.batch_execute(&format!("SET application_name = '{LOADER}'")).await?;
        Ok(Self(client))
    }

    async fn note(&mut self) -> Result<String> {
        let sql = "INSERT INTO database_operator.managed AS kept VALUES ($1, '', '') \
                   ON CONFLICT (kind, name) DO UPDATE SET note = kept.note RETURNING note";
        // A commit comes after the rows, so all is read.
        let rows = self.0.query(sql, &[&NOTE_KIND]).await?;
        Ok(rows.first().map(|row| row.try_get(0)).transpose()?.unwrap_or_default())
    }

    async fn set_note(&mut self, note: &str) -> Result<()> {
        let sql = "UPDATE database_operator.managed SET note = $2 WHERE (kind, name) = ($1, '')";
        Ok(self.0.execute(sql, &[&NOTE_KIND, &note]).await.map(drop)?)
    }

    /// The operator makes them again.
    async fn empty(&mut self, job: &Job) -> Result<()> {
        for database in job.databases() {
            self.0.batch_execute(&format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", identifier(database))).await?;
        }
        Ok(())
    }

    async fn is_prepared(&mut self, job: &Job) -> Result<bool> {
        // A sync installs the extensions last, and then ends its session.
        let sql = format!(
            "SELECT FROM pg_database d JOIN database_operator.managed m ON (m.kind, m.name, m.note) = ('{DATABASE}', datname, d.oid::text) \
             JOIN database_operator.managed u ON (u.kind, u.name) = ('{USER}', '{DEFAULT_USER}') AND u.note <> '' \
             WHERE datname = ANY ($1::text[]) AND has_database_privilege(u.name, d.oid, 'CREATE') \
             AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'dbop_accounts')"
        );
        let databases: Vec<_> = job.databases().collect();
        Ok(self.0.query(&sql, &[&databases]).await?.len() == databases.len())
    }

    async fn tidy(&mut self, job: &Job) -> Result<()> {
        if self.0.query_opt("SELECT FROM pg_roles WHERE rolname = $1", &[&LOADER]).await?.is_none() {
            return Ok(());
        }
        let sql = "SELECT DISTINCT datname::text FROM pg_shdepend JOIN pg_database d ON d.oid = dbid WHERE refobjid = $1::text::regrole";
        for row in self.0.query(sql, &[&LOADER]).await? {
            let inside = client::local_to(&job.paths, row.try_get(0)?).await?;
            inside.batch_execute("SET dbop.is_sharing = on; DROP SCHEMA IF EXISTS dbop_import CASCADE").await?;
        }
        Ok(self.0.batch_execute(&format!("DROP ROLE {LOADER}")).await?)
    }
}
