//! The server that is being filled.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};

use super::source::{LARGEST_PACKET, TEXT_FORM};
use crate::api::names::DEFAULT_USER;
use crate::engine::accounts::USER;
use crate::engine::import::{Job, NOTE_KIND, Result, Target};
use crate::engine::mysql::client::{self, identifier, literal, one, query};
use crate::engine::mysql::server::socket;
use crate::engine::{self, Paths};

/// The name of the note with the source's GTIDs that are applied. It is written with their rows.
pub const POSITION: &str = "position";

pub struct MySqlTarget(Conn);

/// Its variable shows whose session it is.
pub async fn loader(paths: &Paths) -> engine::Result<Conn> {
    let session = format!(
        "{TEXT_FORM}, foreign_key_checks = 0, innodb_strict_mode = 0, sql_require_primary_key = 0, @dbop_import = 1"
    );
    let options = OptsBuilder::default().user(Some("root")).socket(Some(socket(paths).to_string_lossy()));
    Ok(Conn::new(options.max_allowed_packet(Some(LARGEST_PACKET)).init(vec![session])).await?)
}

pub fn write_note(name: &str, note: &str) -> String {
    format!("REPLACE INTO database_operator.managed VALUES ('{NOTE_KIND}', '{name}', {})", literal(note))
}

pub async fn read_note(here: &mut Conn, name: &str) -> engine::Result<String> {
    // A statement that changes no row isn't logged, and so waits for no replica.
    here.query_drop(write_note("read", &crate::util::random_id())).await?;
    let sql =
        format!("SELECT note FROM database_operator.managed WHERE kind = '{NOTE_KIND}' AND name = '{name}' FOR UPDATE");
    Ok(query(here, &sql).await?.pop().unwrap_or_default())
}

impl Target for MySqlTarget {
    async fn connect(paths: &Paths) -> Result<Self> {
        let mut here = loader(paths).await?;
        let earlier = "user = 'root' AND id <> CONNECTION_ID() AND id IN (SELECT processlist_id FROM performance_schema.threads \
                       JOIN performance_schema.user_variables_by_thread USING (thread_id) WHERE variable_name = 'dbop_import')";
        while client::kill(&mut here, earlier).await? > 0 {
            tokio::time::sleep(engine::POLL * 10).await;
        }
        Ok(Self(here))
    }

    async fn note(&mut self) -> Result<String> {
        Ok(read_note(&mut self.0, "").await?)
    }

    async fn set_note(&mut self, note: &str) -> Result<()> {
        Ok(self.0.query_drop(write_note("", note)).await?)
    }

    /// The operator makes them again.
    async fn empty(&mut self, job: &Job) -> Result<()> {
        for database in job.databases() {
            self.0.query_drop(format!("DROP DATABASE IF EXISTS {}", identifier(database))).await?;
        }
        Ok(())
    }

    async fn is_prepared(&mut self, job: &Job) -> Result<bool> {
        let sql = format!(
            "SELECT count(*) FROM information_schema.schemata WHERE CAST(schema_name AS BINARY) IN {} AND EXISTS (\
             SELECT 1 FROM database_operator.managed WHERE kind = '{USER}' AND name = '{DEFAULT_USER}' AND note <> '')",
            super::source::listed(job)
        );
        Ok(one::<usize>(&mut self.0, &sql).await? == job.orders.databases.len())
    }

    async fn tidy(&mut self, _: &Job) -> Result<()> {
        Ok(self
            .0
            .query_drop(format!("DELETE FROM database_operator.managed WHERE kind = '{NOTE_KIND}' AND name <> ''"))
            .await?)
    }
}
