//! A PostgreSQL member's part in an upgrade.

use std::fs;
use std::io;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::{old_programs, parcel};
use crate::api::is_older;
use crate::engine::postgres::Postgres;
use crate::engine::postgres::client::{self, USERS_SEARCH_PATH};
use crate::engine::upgrade::Convert;
use crate::engine::{Error, Paths, Result, Tuning};
use crate::protocol::Position;
use crate::util::{rename_durably, some_of, sync_file_system};

pub(super) const RENEW_OWN_TABLES: &str = include_str!("own_tables.sql");

/// A partitioned table stands for its partitions.
const TABLES: &str = "SELECT oid::regclass::text FROM pg_class \
                      WHERE relkind IN ('r', 'm', 'p') AND NOT relispartition AND relpersistence <> 't' ORDER BY oid DESC";
/// Each gives the names of what would be lost, or would make pg_upgrade fail once all members have stopped.
const OBSTACLES: [(&str, &str); 2] = [
    (
        "SELECT slot_name::text FROM pg_replication_slots WHERE slot_type = 'logical'",
        "logical slots would be lost; let their consumers catch up, drop them, and create them again afterwards",
    ),
    (
        "SELECT concat('one in ', database) FROM pg_prepared_xacts WHERE prepared < now() - interval '10s'",
        "prepared transactions can't be upgraded; commit them or roll them back",
    ),
];

impl Convert for Postgres {
    fn prepare_conversion(&self) -> BoxFuture<'static, Result<()>> {
        let (paths, programs) = (self.paths.clone(), self.programs.clone());
        async move {
            let client = client::local(&paths).await?;
            for (sql, problem) in OBSTACLES {
                if let Some(names) = some_of(client.query(sql, &[]).await?.iter().map(|row| row.get(0))) {
                    return Err(Error::Unexpected(format!("{problem} ({names})")));
                }
            }
            client.batch_execute(RENEW_OWN_TABLES).await?;
            apart(&paths, move |paths| old_programs::keep(paths, &programs)).await?;
            // The checkpoint of the shutdown then has little left to write.
            Ok(client.batch_execute("CHECKPOINT").await?)
        }
        .boxed()
    }

    async fn checkpoint(&self) -> Result<Position> {
        self.control(&self.paths.data())?.shutdown_checkpoint()
    }

    async fn convert(&mut self, checkpoint: Position, tuning: &Tuning) -> Result<()> {
        self.check_unchanged(checkpoint).await?;
        self.run_conversion(tuning).await?;
        apart(&self.paths, |paths| parcel::pack(paths).and_then(|()| sync_file_system(&paths.volume))).await
    }

    async fn convert_from_parcel(&mut self, checkpoint: Position) -> Result<()> {
        self.check_unchanged(checkpoint).await?;
        apart(&self.paths, |paths| parcel::unpack(paths).and_then(|()| sync_file_system(&paths.volume))).await
    }

    /// pg_upgrade renames the control file before it makes its first link.
    fn undo_conversion(&self) -> Result<()> {
        let control = self.paths.data().join("global/pg_control");
        let disabled = control.with_added_extension("old");
        if !fs::exists(&control)? && fs::exists(&disabled)? {
            rename_durably(&disabled, &control)?;
        }
        Ok(())
    }

    fn forget_old_image(&self) -> Result<()> {
        Ok(old_programs::forget(&self.paths)?)
    }

    /// Before 18 no statistics are carried over, so rough ones come first.
    fn analyse(&self) -> BoxFuture<'static, Result<()>> {
        let mut server = self.another_connection();
        let rough = is_older(&self.version, "18").then_some("SET default_statistics_target = 1");
        async move {
            for precision in rough.into_iter().chain(["RESET default_statistics_target"]) {
                for database in server.databases().await? {
                    let client = client::local_to(&server.paths, &database).await?;
                    let tables = client.query(TABLES, &[]).await?;
                    client
                        .batch_execute(&format!("SET synchronous_commit = local; {precision}; {USERS_SEARCH_PATH}"))
                        .await?;
                    for table in tables.iter().map(|row| row.get::<_, &str>(0)) {
                        match client.batch_execute(&format!("ANALYZE {table}")).await {
                            // An index's expression may fail, or the table may have been dropped.
                            Err(error) if !client.is_closed() => tracing::warn!("can't analyse {table}: {error}"),
                            result => result?,
                        }
                    }
                }
            }
            Ok(())
        }
        .boxed()
    }
}

impl Postgres {
    async fn check_unchanged(&self, checkpoint: Position) -> Result<()> {
        if self.old_server()?.checkpoint().await? == checkpoint {
            return Ok(());
        }
        Err(Error::Unexpected("its data has changed since all members stopped".into()))
    }
}

/// Runs work on files, which blocks.
async fn apart(paths: &Paths, work: impl FnOnce(&Paths) -> io::Result<()> + Send + 'static) -> Result<()> {
    let paths = paths.clone();
    Ok(tokio::task::spawn_blocking(move || work(&paths)).await.map_err(io::Error::other)??)
}
