//! Makes and copies MySQL data directories.

use std::path::Path;
use std::time::Duration;

use mysql_async::prelude::Queryable;

use super::admin_port::{ADMIN_PORT, MAIN_PORT};
use super::client::{self, BACKUP_USER, CLONE_USER, OPERATOR_USER, account, literal, subject};
use super::supervise::meaning;
use super::{MySql, config, time_zones};
use crate::engine::process::Process;
use crate::engine::{CloneOrigin, Error, Provision, Result, STATEMENT_TIMEOUT, Tuning, resolve, within};
use crate::protocol::Parameters;
use crate::tls::{Holder, Identity};
use crate::util::{remove_path, write_atomically};

const RETRY: Duration = Duration::from_millis(200);
/// A donor serves one clone at a time.
const DONOR_BUSY: &str = "Too many concurrent clone operations";

/// One statement on each line, for `--init-file`.
fn bootstrap() -> String {
    let [operator, clone, backup] = [OPERATOR_USER, CLONE_USER, BACKUP_USER].map(account);
    let [as_operator, as_member, as_backup] = [Holder::Operator, Holder::Member, Holder::Backup].map(subject);
    format!(
        "CREATE DATABASE database_operator CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
CREATE TABLE database_operator.marker (id INT PRIMARY KEY, epoch INT UNSIGNED NOT NULL, revision INT UNSIGNED NOT NULL, beat BIGINT NOT NULL);
INSERT INTO database_operator.marker VALUES (1, 0, 0, 0);
COMMIT;
CREATE TABLE database_operator.managed (kind VARCHAR(16), name VARCHAR(64), note MEDIUMTEXT NOT NULL, PRIMARY KEY (kind, name));
CREATE USER {operator} REQUIRE SUBJECT {as_operator};
GRANT ALL ON *.* TO {operator} WITH GRANT OPTION;
CREATE USER {clone} REQUIRE SUBJECT {as_member};
GRANT BACKUP_ADMIN, CONNECTION_ADMIN, SYSTEM_USER ON *.* TO {clone};
CREATE USER {backup} REQUIRE SUBJECT {as_backup};
GRANT BACKUP_ADMIN, SYSTEM_USER ON *.* TO {backup};
GRANT SELECT ON database_operator.marker TO {backup};
"
    )
}

impl Provision for MySql {
    async fn initialise(&mut self, into: &Path, tuning: &Tuning) -> Result<()> {
        let script = self.paths.run_dir.join("bootstrap.sql");
        write_atomically(&script, bootstrap())?;
        if time_zones::append_statements(&self.server, &script).await? {
            match self.run_initialize(into, Some(&script), &tuning.parameters).await {
                Ok(()) => return Ok(remove_path(&script)?),
                Err(error) => tracing::warn!("initialising again, without named time zones: {error}"),
            }
            remove_path(into)?;
        }
        write_atomically(&script, bootstrap())?;
        self.run_initialize(into, Some(&script), &tuning.parameters).await
    }

    async fn clone_from(&mut self, origin: CloneOrigin<'_>, into: &Path, tuning: &Tuning) -> Result<()> {
        // Only the primary is sure to have the logs that a change stream needs.
        if let Some(donor) = origin.donor.filter(|_| !tuning.has_streams)
            && self.has_only_history(donor, origin.primary).await?
        {
            self.clone_as(CLONE_USER, donor, into).await?;
            if self.has_only_history(donor, origin.primary).await? {
                return Ok(());
            }
            remove_path(into)?;
        }
        self.clone_as(CLONE_USER, origin.primary, into).await?;
        if tuning.has_streams {
            self.add_earlier_logs(origin.primary, into, &tuning.parameters).await?;
        }
        Ok(())
    }
}

impl MySql {
    /// A clone couldn't tell its donor's strays from the history, and would count them in an election.
    async fn has_only_history(&self, donor: &str, primary: &str) -> Result<bool> {
        let held = self.ask_source(donor).await?.executed;
        // A replica may apply a commit just before the primary ends it.
        for _ in 0..10 {
            if held.is_subset_of(&self.ask_source(primary).await?.executed) {
                return Ok(true);
            }
            tokio::time::sleep(RETRY).await;
        }
        tracing::info!("copying the primary, since {donor} has logged statements by itself");
        Ok(false)
    }

    async fn run_initialize(&self, into: &Path, script: Option<&Path>, parameters: &Parameters) -> Result<()> {
        let mut command =
            self.mysqld("initialize.cnf", &config::initial(&self.paths, into, &self.socket(), parameters))?;
        command.arg("--initialize-insecure").args(script.map(|script| format!("--init-file={}", script.display())));
        Process::spawn(&mut command, meaning)?.finish().await
    }

    /// Only a running server can receive a clone, so this starts a throw-away one.
    pub(super) async fn clone_as(&self, user: &str, host: &str, into: &Path) -> Result<()> {
        let (scratch, socket) = (self.paths.scratch(), self.paths.run_dir.join("recipient.sock"));
        remove_path(&scratch)?;
        remove_path(&socket.with_added_extension("lock"))?;
        self.run_initialize(&scratch, None, &Parameters::new()).await?;
        let options = config::recipient(&self.paths, &scratch, &socket);
        let mut recipient = Process::spawn(&mut self.mysqld("recipient.cnf", &options)?, meaning)?;
        let identity = Identity::read(&self.paths.private_tls())?;
        let cloned = tokio::select! {
            cloned = receive(&socket, user, host, into, &identity) => cloned,
            ended = recipient.finish() => ended.and(Err(Error::Unexpected("the clone's recipient stopped".into()))),
        };
        recipient.kill().await;
        remove_path(&scratch)?;
        cloned
    }
}

async fn receive(socket: &Path, user: &str, host: &str, into: &Path, identity: &Identity) -> Result<()> {
    let mut connection = loop {
        match client::local(socket, false).await {
            Ok(connection) => break connection,
            Err(_) => tokio::time::sleep(RETRY / 10).await,
        }
    };
    // A clone opens more connections as it goes, so it takes the port that always has room, if it can.
    let address = resolve(host).await?;
    let (mut donor, port) = match client::at_port((address, ADMIN_PORT), user, identity).await {
        Ok(donor) => (donor, ADMIN_PORT),
        Err(_) => (within(STATEMENT_TIMEOUT, client::at_port((address, MAIN_PORT), user, identity)).await?, MAIN_PORT),
    };
    // The recipient must match the donor in these.
    for name in ["collation_server", "character_set_filesystem"] {
        let value: Vec<String> =
            within(STATEMENT_TIMEOUT, client::query(&mut donor, &format!("SELECT @@global.{name}"))).await?;
        connection.query_drop(format!("SET GLOBAL {name} = {}", literal(&value.concat()))).await?;
    }
    donor.disconnect().await?;
    connection
        .query_drop(format!("SET GLOBAL clone_valid_donor_list = {}", literal(&format!("{host}:{port}"))))
        .await?;
    let (user, host, directory) = (literal(user), literal(host), literal(&into.to_string_lossy()));
    let clone =
        format!("CLONE INSTANCE FROM {user}@{host}:{port} IDENTIFIED BY '' DATA DIRECTORY = {directory} REQUIRE SSL");
    loop {
        match connection.query_drop(&clone).await {
            Err(error) if error.to_string().contains(DONOR_BUSY) => remove_path(into)?,
            result => return Ok(result?),
        }
        tokio::time::sleep(RETRY).await;
    }
}
