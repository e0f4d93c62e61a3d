//! Copies a database's schema with the image's own tools, and tells when the source's has changed.

use std::path::PathBuf;

use tokio::process::Command;
use tokio_postgres::Client;

use super::source;
use super::tables::{IS_USERS, text, texts};
use crate::api::names::DEFAULT_USER;
use crate::engine::import::{Halt, Job, Result, workers};
use crate::engine::postgres::client::{self, USERS_SEARCH_PATH, identifier, literal};
use crate::engine::process::{self, Meaning, Process};
use crate::engine::{self, Error};
use crate::util::remove_path;

/// What changes with maintenance and with grants, and is no part of the copy.
const PASSING: &str = "'{relpages,reltuples,relallvisible,relallfrozen,relfrozenxid,relminmxid,relfilenode,reltoastrelid,relhasindex,\
    relhasrules,relhastriggers,relhassubclass,relispopulated,relrewrite,reltablespace,relacl,relowner,attacl,atthasmissing,\
    attmissingval,conindid,indexrelid,indcheckxmin,indisclustered,proacl,proowner,typacl,typowner,nspacl,nspowner,collversion}'::text[]";

/// The custom format has no commands for psql, which a source could use to run programs here.
pub struct Dump<'a> {
    job: &'a Job,
    database: &'a str,
    programs: PathBuf,
    file: PathBuf,
}

impl<'a> Dump<'a> {
    pub async fn take(job: &'a Job, database: &'a str, snapshot: &str) -> engine::Result<Self> {
        let programs = process::find("postgres").await?.0.with_file_name("");
        let dump = Self { job, database, programs, file: job.paths.volume.join("import.dump") };
        let mut command = Command::new(dump.programs.join("pg_dump"));
        source::direct(&mut command, job, database)?;
        command.args([
            "--format=custom",
            "--schema-only",
            "--no-publications",
            "--no-subscriptions",
            "--no-security-labels",
        ]);
        process::run(command.arg(format!("--snapshot={snapshot}")).arg("--file").arg(&dump.file)).await?;
        Ok(dump)
    }

    /// `section` is pre-data or post-data. The commit of the progress waits for the quorum, and so for all this.
    pub async fn load(&self, section: &str) -> Result<()> {
        let mut command = Command::new(self.programs.join("pg_restore"));
        command.args([
            "--no-owner",
            "--no-privileges",
            "--no-tablespaces",
            "--exit-on-error",
            "--dbname=application_name=dbop_import",
        ]);
        command.args([
            format!("--section={section}"),
            format!("--jobs={}", workers()),
            format!("--username={DEFAULT_USER}"),
        ]);
        command.env("PGHOST", &self.job.paths.run_dir).env("PGDATABASE", self.database);
        command.env("PGOPTIONS", "-c synchronous_commit=off -c default_transaction_read_only=off");
        // The other lines may quote a row, and these go into the status.
        let meaning = |line: &str| match line.starts_with("pg_restore: error") || line.starts_with("Command was") {
            true => Meaning::Failure,
            false => Meaning::Nothing,
        };
        match Process::spawn(command.arg(&self.file), meaning)?.finish().await {
            // If our server has gone, this can't be noted, and so counts as an interruption.
            Err(error @ Error::Program { .. }) => {
                Err(Halt::Failed(format!("the schema of {} can't be made here: {error}", self.database)))
            }
            result => Ok(result?),
        }
    }
}

impl Drop for Dump<'_> {
    fn drop(&mut self) {
        // The next one overwrites it.
        let _ = remove_path(&self.file);
    }
}

pub async fn owner_session(job: &Job, database: &str) -> engine::Result<Client> {
    let client = client::local_as(&job.paths, DEFAULT_USER, database).await?;
    client.batch_execute("SET default_transaction_read_only = off; SET statement_timeout = 0").await?;
    Ok(client)
}

/// Those of ALTER DATABASE, which a dump of its contents lacks. Some need the superuser, and are the spec's to set.
pub async fn copy_settings(there: &Client, job: &Job, database: &str) -> engine::Result<()> {
    let sql = "SELECT setting FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) setting \
               WHERE setrole = 0 AND datname = current_database()";
    for setting in texts(there, sql).await? {
        let (name, value) = setting.split_once('=').unwrap_or_default();
        let (database_name, parts) =
            (identifier(database), name.split('.').map(identifier).collect::<Vec<_>>().join("."));
        let set = format!(
            "SELECT pg_catalog.set_config({}, {}, true); ALTER DATABASE {database_name} SET {parts} FROM CURRENT",
            literal(name),
            literal(value)
        );
        if owner_session(job, database).await?.batch_execute(&set).await.is_err() {
            tracing::warn!("the setting {name} of {database} isn't copied; put it into spec.parameters");
        }
    }
    Ok(())
}

/// A view may read another, so each is tried until none is left or none succeeds.
pub async fn refresh_views(there: &Client, job: &Job, database: &str) -> Result<()> {
    let filled = format!(
        "SELECT c.oid::regclass::text FROM pg_class c WHERE relkind = 'm' AND relispopulated AND {IS_USERS} ORDER BY c.oid"
    );
    let (mut left, owner) = (texts(there, &filled).await?, owner_session(job, database).await?);
    owner.batch_execute(USERS_SEARCH_PATH).await?;
    while !left.is_empty() {
        let (count, mut failure) = (left.len(), String::new());
        for view in std::mem::take(&mut left) {
            if let Err(error) = owner.batch_execute(&format!("REFRESH MATERIALIZED VIEW {view}")).await {
                failure =
                    format!("{view} in {database} can't be refreshed here: {}", super::apply::without_values(&error));
                left.push(view);
            }
        }
        if left.len() == count {
            return Err(Halt::Failed(failure));
        }
    }
    Ok(())
}

/// Changes with all that a dump has but comments, and with the first large object.
pub async fn fingerprint(there: &Client) -> engine::Result<String> {
    let of_tables = [
        ("pg_class", "oid"),
        ("pg_attribute", "attrelid"),
        ("pg_attrdef", "adrelid"),
        ("pg_constraint", "conrelid"),
        ("pg_rewrite", "ev_class"),
        ("pg_trigger", "tgrelid"),
        ("pg_policy", "polrelid"),
        ("pg_sequence", "seqrelid"),
        ("pg_inherits", "inhrelid"),
        ("pg_statistic_ext", "stxrelid"),
    ];
    let of_schemas = [
        ("pg_namespace", "oid"),
        ("pg_proc", "pronamespace"),
        ("pg_type", "typnamespace"),
        ("pg_constraint", "connamespace"),
        ("pg_extension", "extnamespace"),
        ("pg_operator", "oprnamespace"),
        ("pg_collation", "collnamespace"),
        ("pg_ts_config", "cfgnamespace"),
        ("pg_ts_dict", "dictnamespace"),
    ];
    let rows = |(catalog, condition): (&str, String)| {
        format!("SELECT (to_jsonb(o) - {PASSING})::text FROM {catalog} o WHERE {condition}")
    };
    let of_tables = of_tables.map(|(catalog, column)| (catalog, format!("{column} IN (TABLE relations)")));
    let of_schemas =
        of_schemas.map(|(catalog, column)| (catalog, format!("oid >= 16384 AND {column} IN (TABLE schemas)")));
    let all: Vec<_> = of_tables.into_iter().chain(of_schemas).chain([("pg_enum", "true".into())]).map(rows).collect();
    // An index gets another OID when it is rebuilt concurrently, and has a twin meanwhile. ALTER COLUMN ... USING
    // rewrites rows past the log, and may change nothing of its column but the version of its row.
    let sql = format!(
        "WITH relations AS (SELECT c.oid FROM pg_class c WHERE relkind NOT IN ('i', 'I') AND {IS_USERS}), \
         schemas AS (SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_(temp|toast)') \
         SELECT coalesce(sum(hashtextextended(row, 0)), 0)::text FROM ({} \
         UNION ALL SELECT concat(relname, to_jsonb(o) - {PASSING}) FROM pg_index o JOIN pg_class i ON i.oid = indexrelid \
         WHERE indisvalid AND indrelid IN (TABLE relations) \
         UNION ALL SELECT xmin::text FROM pg_attribute WHERE attnum > 0 AND attrelid IN (TABLE relations) \
         UNION ALL SELECT 'large objects' WHERE EXISTS (SELECT FROM pg_largeobject_metadata)) rows (row)",
        all.join(" UNION ALL ")
    );
    text(there, &sql).await
}
