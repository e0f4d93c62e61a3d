//! Makes, copies and rewinds PostgreSQL data directories.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::Postgres;
use super::client::{self, BACKUP_USER, SUPERUSER, conninfo};
use super::config::Upstream;
use super::server::CHECKPOINT_TIMEOUT;
use crate::api::is_older;
use crate::engine::tuning::output_of;
use crate::engine::{
    CloneOrigin, Error, Provision, Result, STATEMENT_TIMEOUT, Supervise, Tuning, process, resolve, within,
};
use crate::tls::Identity;
use crate::util::{remove_path, write_atomically};

const SAMPLE: &str = "postgresql.conf.sample";

/// One statement on each line, for the single-user mode.
const BOOTSTRAP: &str = "\
CREATE SCHEMA database_operator
CREATE TABLE database_operator.marker (epoch bigint NOT NULL, revision bigint NOT NULL, at timestamptz NOT NULL)
INSERT INTO database_operator.marker VALUES (0, 0, now())
CREATE TABLE database_operator.managed (kind text, name text, note text NOT NULL, PRIMARY KEY (kind, name))
CREATE ROLE dbop_backup LOGIN REPLICATION
REVOKE ALL ON DATABASE postgres, template1 FROM PUBLIC
REVOKE ALL ON SCHEMA public FROM PUBLIC
GRANT CONNECT ON DATABASE postgres TO dbop_backup
GRANT USAGE ON SCHEMA database_operator TO dbop_backup
GRANT SELECT ON database_operator.marker TO dbop_backup
";

pub(super) const INITDB_FLAGS: [&str; 6] = [
    "--username=postgres",
    "--encoding=UTF8",
    "--locale=C.UTF-8",
    "--data-checksums",
    "--auth-local=trust",
    "--auth-host=reject",
];

/// Spares our own roles the timeouts that older servers would refuse as options of a connection.
pub(super) fn exemptions(version: &str) -> Vec<String> {
    let timeouts = [("14", "idle_session_timeout"), ("17", "transaction_timeout")];
    let known = timeouts.into_iter().filter(|(since, _)| !is_older(version, since));
    known
        .flat_map(|(_, name)| [SUPERUSER, BACKUP_USER].map(|role| format!("ALTER ROLE {role} SET {name} = 0")))
        .collect()
}

impl Provision for Postgres {
    async fn initialise(&mut self, into: &Path, _: &Tuning) -> Result<()> {
        self.run_initdb(&INITDB_FLAGS, into).await?;
        let script = self.paths.run_dir.join("bootstrap.sql");
        write_atomically(&script, format!("{BOOTSTRAP}{}\n", exemptions(&self.version).join("\n")))?;
        let mut single = self.program("postgres");
        single.args(["--single", "-c", "exit_on_error=on", "-c", "huge_pages=off", "-D"]).arg(into).arg("postgres");
        process::run(single.stdin(File::open(script)?)).await
    }

    async fn clone_from(&mut self, origin: CloneOrigin<'_>, into: &Path, _: &Tuning) -> Result<()> {
        if origin.donor.is_none() {
            self.show_waiting_marker(origin.primary).await?;
        }
        let host = origin.donor.unwrap_or(origin.primary);
        let flags = ["--wal-method=stream", "--no-manifest", "--pgdata"];
        process::run(self.pg_basebackup(host, SUPERUSER).args(flags).arg(into)).await
    }

    fn rewind<'a>(&'a mut self, host: &'a str, tuning: &'a Tuning) -> Option<LocalBoxFuture<'a, Result<()>>> {
        Some(self.rewind_and_recover(host, tuning).boxed_local())
    }
}

impl Postgres {
    /// A pod may see its node's huge pages without being allowed to use them, and initdb starts servers too.
    pub(super) async fn run_initdb(&self, flags: &[&str], into: &Path) -> Result<()> {
        let mut initdb = self.program("initdb");
        if is_older(&self.version, "16") {
            initdb.arg("-L").arg(self.inputs_without_huge_pages(into).await?);
        } else {
            initdb.arg("--set=huge_pages=off");
        }
        process::run(initdb.args(flags).arg(into)).await
    }

    /// An older initdb takes settings only from the sample among its input files, which are read-only in the image.
    async fn inputs_without_huge_pages(&self, into: &Path) -> Result<PathBuf> {
        let (_, _, shown) = output_of(self.program("initdb").args(["--show", "--username=postgres"]).arg(into)).await?;
        let share = shown.lines().find_map(|line| line.strip_prefix("share_path=")).map(Path::new);
        let share = share.ok_or_else(|| Error::Program { program: "initdb".into(), output: shown.clone() })?;
        let inputs = self.paths.run_dir.join("initdb");
        remove_path(&inputs)?;
        fs::create_dir(&inputs)?;
        for entry in fs::read_dir(share)? {
            let name = entry?.file_name();
            if name != SAMPLE {
                symlink(share.join(&name), inputs.join(name))?;
            }
        }
        fs::write(inputs.join(SAMPLE), fs::read_to_string(share.join(SAMPLE))? + "\nhuge_pages = off\n")?;
        Ok(inputs)
    }

    pub(super) fn pg_basebackup(&self, host: &str, user: &str) -> tokio::process::Command {
        let mut command = self.program("pg_basebackup");
        command.args(["--checkpoint=fast", "--no-password", "--dbname"]).arg(conninfo(host, user, &self.paths));
        command
    }

    pub(super) async fn connect_to(&self, host: &str, user: &str) -> Result<tokio_postgres::Client> {
        client::remote(resolve(host).await?, user, "postgres", &Identity::read(&self.paths.private_tls())?).await
    }

    /// A standby that starts at a checkpoint sees no transaction above the last one that the primary had ended by then.
    /// So a copy wouldn't see a new primary's first marker, which waits for that very copy, and would count as diverged
    /// again. This ends a later transaction.
    async fn show_waiting_marker(&self, primary: &str) -> Result<()> {
        let sql = "BEGIN; SELECT pg_current_xact_id() WHERE NOT pg_is_in_recovery(); ROLLBACK";
        within(STATEMENT_TIMEOUT, self.connect_to(primary, SUPERUSER).await?.batch_execute(sql)).await
    }

    async fn rewind_and_recover(&mut self, host: &str, tuning: &Tuning) -> Result<()> {
        self.show_waiting_marker(host).await?;
        // Until its first checkpoint a new primary shows its old timeline, and pg_rewind finds nothing to do.
        within(CHECKPOINT_TIMEOUT, self.connect_to(host, SUPERUSER).await?.batch_execute("CHECKPOINT")).await?;
        let mut rewind = self.program("pg_rewind");
        rewind.args(["--no-ensure-shutdown", "--source-server"]).arg(conninfo(host, SUPERUSER, &self.paths));
        process::run(rewind.arg("--target-pgdata").arg(self.paths.data())).await?;

        // The data is consistent only after some of the primary's WAL, and the rewind is proven once it streams.
        let mut server = self.spawn(true, Some(Upstream { host: host.into(), name: None }), tuning)?;
        while !self.observe().await.is_ok_and(|seen| seen.streaming) {
            if server.has_exited() || server.is_broken() {
                server.kill().await;
                return Err(Error::Unexpected("the rewound server doesn't stream".into()));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.stop(&mut server).await;
        Ok(())
    }
}
