//! The way from a MySQL source to here. Nothing is made at the source but the fence.

use std::cell::RefCell;

use futures::future::try_join_all;
use futures::{FutureExt, TryFutureExt};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::follow::Follower;
use super::schema::{self, Object};
use super::target::{self, POSITION};
use super::{check, copy, fence, proof, snapshot, source, tables};
use crate::engine::import::{Comparison, Findings, Job, Result, Transfer, schema_changed, workers};
use crate::engine::mysql::client::{literal, one};
use crate::engine::{Error, STATEMENT_TIMEOUT, within};
use crate::util::short_hash;

/// The name of the note with the fingerprint of the schema.
const SCHEMA: &str = "schema";

pub struct MySqlTransfer<'a> {
    job: &'a Job,
    /// It holds the named lock of this import.
    control: Conn,
    version: String,
    follower: Option<Follower<'a>>,
}

fn fingerprint(objects: &[Object]) -> String {
    short_hash(objects.iter().flat_map(Object::fingerprint).collect::<Vec<_>>())
}

impl<'a> MySqlTransfer<'a> {
    async fn follower(&mut self) -> Result<&mut Follower<'a>> {
        let follower = match self.follower.take() {
            Some(follower) => follower,
            None => Follower::resume(self.job).await?,
        };
        Ok(self.follower.insert(follower))
    }
}

impl<'a> Transfer<'a> for MySqlTransfer<'a> {
    async fn attach(job: &'a Job) -> Result<Self> {
        let (mut control, name) = (source::connect(job).await?, literal(&job.orders.name));
        // Writers queue behind a fence that waits for a long statement.
        control.query_drop("SET lock_wait_timeout = 5").await?;
        if let Some(earlier) = one::<Option<u64>>(&mut control, &format!("SELECT IS_USED_LOCK({name})")).await? {
            // It may have ended by itself meanwhile, and the lock shows whether it has.
            let _ = control.query_drop(format!("KILL {earlier}")).await;
        }
        if one::<Option<u8>>(&mut control, &format!("SELECT GET_LOCK({name}, 10)")).await? != Some(1) {
            return Err(Error::Unexpected("an earlier session of this import is still at the source".into()).into());
        }
        let version = one(&mut control, "SELECT substring_index(version(), '-', 1)").await?;
        Ok(Self { job, control, version, follower: None })
    }

    async fn check(&mut self) -> Result<Findings> {
        // A session keeps the global privileges that it began with.
        Ok(check::check(self.job, &mut source::connect(self.job).await?).await?)
    }

    async fn copy(&mut self) -> Result<()> {
        let job = self.job;
        let (sessions, position) = snapshot::open(job, &tables::list(job, &mut self.control).await?, workers()).await?;
        // What changes from the snapshot on shows in the log.
        let (tables, objects) =
            (tables::list(job, &mut self.control).await?, schema::read(job, &mut self.control).await?);
        job.meter.begin(tables.iter().map(|table| table.bytes));
        schema::copy_collations(job, &mut self.control).await?;
        let (triggers, others) = objects.iter().partition(|object| object.is_trigger());
        schema::make(job, &self.version, others).await?;
        let queue = RefCell::new(tables.iter());
        let worker = async |mut there: Conn| {
            let mut here = target::loader(&job.paths).await?;
            tokio::try_join!(there.query_drop("SET NAMES binary"), here.query_drop("SET NAMES binary"))?;
            while let Some(table) = { queue.borrow_mut().next() } {
                copy::table(&mut there, &mut here, table, job.meter.table(table.bytes)).await?;
            }
            Result::Ok(())
        };
        try_join_all(sessions.into_iter().map(worker)).await?;
        schema::make(job, &self.version, triggers).await?;
        let mut here = target::loader(&job.paths).await?;
        here.query_drop(target::write_note(SCHEMA, &fingerprint(&objects))).await?;
        Ok(here.query_drop(target::write_note(POSITION, &position.to_string())).await?)
    }

    async fn catch_up(&mut self) -> Result<()> {
        let wanted = within(STATEMENT_TIMEOUT, snapshot::executed(&mut self.control)).await?;
        self.follower().await?.advance_to(&wanted).await
    }

    async fn check_schema(&mut self) -> Result<()> {
        if !self.job.orders.is_offline {
            return Ok(());
        }
        let copied = target::read_note(&mut target::loader(&self.job.paths).await?, SCHEMA).await?;
        let is_same = fingerprint(&schema::read(self.job, &mut self.control).await?) == copied;
        if is_same { Ok(()) } else { Err(schema_changed("while it was being copied")) }
    }

    async fn begin_comparison(&mut self) -> Result<Comparison> {
        self.check_schema().await?;
        let tables = tables::list(self.job, &mut self.control).await?;
        let (mut sessions, position) = snapshot::open(self.job, &tables, 1).await?;
        if !self.job.orders.is_offline {
            self.follower().await?.advance_to(&position).await?;
        }
        let mut here = target::loader(&self.job.paths).await?;
        here.query_drop("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY").await?;
        Ok(proof::compare(sessions.remove(0), here, tables).err_into().boxed_local())
    }

    async fn obstacle_to_cutover(&mut self) -> Result<Option<String>> {
        // A session keeps the global privileges that it began with, and a person may just have granted more.
        let mut fresh = source::connect(self.job).await?;
        if fence::may_set(&mut fresh).await? != fence::may_set(&mut self.control).await? {
            return Err(Error::Unexpected("the user's privileges have changed".into()).into());
        }
        fresh.disconnect().await?;
        Ok(fence::obstacle(self.job, &mut self.control, &self.version).await?)
    }

    async fn is_closed(&mut self) -> Result<bool> {
        Ok(fence::is_closed(&mut self.control).await?)
    }

    async fn fence(&mut self) -> Result<()> {
        Ok(fence::close(&mut self.control, &self.version).await?)
    }

    async fn unfence(&mut self, opened: &[String]) -> Result<()> {
        Ok(fence::undo(&mut self.control, &self.version, !opened.is_empty()).await?)
    }

    /// A table's counter follows its rows.
    async fn take_the_rest(&mut self) -> Result<()> {
        Ok(())
    }

    async fn withdraw(&mut self) -> Result<()> {
        self.follower = None;
        Ok(())
    }
}
