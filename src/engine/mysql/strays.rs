//! Tells the history's transactions from strays: those that a replica logs by itself.
//!
//! Even a read-only server logs `FLUSH` and `ANALYZE`. Members hold the history in the same order, so its length is
//! their position only with the strays left out. A replica knows its own by a file. When it is elected they go into
//! the record, from which every member knows them.

use std::io::ErrorKind;
use std::path::PathBuf;

use mysql_async::Conn;

use super::MySql;
use super::client::{self, BACKUP_USER, account, literal};
use super::server::gtids;
use crate::engine::{Error, Result};
use crate::protocol::{GtidSet, Position};
use crate::util::{remove_path, write_atomically};

/// In a replica's data directory: the transactions that it logged while it was a primary. No clone copies it.
const OWN_COMMITS_FILE: &str = "database_operator.commits";
/// In a standby's data directory: the strays that came with its backup. No clone copies it.
pub(super) const INHERITED_FILE: &str = "database_operator.strays";
/// The table isn't there, or the backup's account was never given it, because no primary has had strays.
const NO_TABLE: [u16; 2] = [1146, 1142];

pub fn position(executed: &GtidSet, strays: &GtidSet) -> Position {
    Position(executed.without(strays).len())
}

/// The record's strays, as a primary shows them to the archiver and to backups.
pub async fn published(primary: &mut Conn) -> Result<GtidSet> {
    match client::query::<String>(primary, "SELECT gtids FROM database_operator.strays").await {
        Err(error) if client::server_code(&error).is_some_and(|code| NO_TABLE.contains(&code)) => {
            Ok(GtidSet::default())
        }
        rows => gtids(&rows?.concat()),
    }
}

impl MySql {
    fn own_commits_file(&self) -> PathBuf {
        self.paths.data().join(OWN_COMMITS_FILE)
    }

    async fn logged_here(&mut self) -> Result<GtidSet> {
        let (uuid, executed): (String, String) = self.one("SELECT @@server_uuid, @@global.gtid_executed").await?;
        Ok(gtids(&executed)?.logged_by(&uuid))
    }

    /// Only for a server that is no primary. If it was one until now, all that it has logged counts as history.
    pub(super) async fn own_strays(&mut self) -> Result<GtidSet> {
        let inherited = match std::fs::read_to_string(self.paths.data().join(INHERITED_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => GtidSet::default(),
            text => gtids(&text?)?,
        };
        Ok(self.logged_as_replica().await?.with(&inherited))
    }

    async fn logged_as_replica(&mut self) -> Result<GtidSet> {
        let logged = self.logged_here().await?;
        match std::fs::read_to_string(self.own_commits_file()) {
            Ok(commits) => Ok(logged.without(&gtids(&commits)?)),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                write_atomically(&self.own_commits_file(), logged.to_string())?;
                Ok(GtidSet::default())
            }
            Err(error) => Err(Error::Io(error)),
        }
    }

    /// For a replica that streams. The file may be a guess, made when the volume had none, and the primary knows better.
    pub(super) async fn correct_own_commits(&mut self, host: &str) -> Result<()> {
        let logged = self.logged_here().await?;
        if !logged.is_empty() {
            let commits = logged.shared_with(&self.ask_source(host).await?.executed);
            write_atomically(&self.own_commits_file(), commits.to_string())?;
        }
        Ok(())
    }

    /// Counts the record's strays as received. Their member may have purged them, and would then refuse to serve us.
    pub(super) async fn skip_strays(&mut self, strays: &GtidSet) -> Result<()> {
        let lacking = if strays.is_empty() { return Ok(()) } else { strays.without(&self.executed().await?) };
        if lacking.is_empty() {
            return Ok(());
        }
        self.execute(&format!("SET GLOBAL gtid_purged = {}", literal(&format!("+{lacking}")))).await
    }

    /// For a server that has just become writable. None of this is logged.
    pub(super) async fn take_over_history(&mut self, strays: &GtidSet) -> Result<()> {
        let file = self.own_commits_file();
        if file.try_exists()? {
            remove_path(&file)?;
            // If the file came back after a crash, this primary's commits would pass for strays.
            std::fs::File::open(self.paths.data())?.sync_all()?;
        }
        if self.published_strays().await? != *strays {
            self.execute("CREATE TABLE IF NOT EXISTS database_operator.strays (id INT PRIMARY KEY, gtids LONGTEXT)")
                .await?;
            self.execute(&format!("GRANT SELECT ON database_operator.strays TO {}", account(BACKUP_USER))).await?;
            self.execute(&format!("REPLACE database_operator.strays VALUES (1, {})", literal(&strays.to_string())))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn published_strays(&mut self) -> Result<GtidSet> {
        self.with_connection(crate::engine::STATEMENT_TIMEOUT, published).await
    }
}
