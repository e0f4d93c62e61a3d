//! The way from a PostgreSQL source to here. Each database has a publication, a slot and a follower of its own.

use futures::FutureExt;
use futures::future::try_join_all;
use tokio_postgres::Client;
use tokio_postgres::types::PgLsn;

use super::follow::Follower;
use super::proof::Snapshots;
use super::sender::{Sender, SlotStart};
use super::tables::{self, text, texts};
use super::target::{self, PROGRESS};
use super::{check, copy, fence, schema, source};
use crate::engine::import::{Comparison, Findings, Job, Result, Transfer, schema_changed};
use crate::engine::postgres::client::{identifier, literal};
use crate::engine::{self, STATEMENT_TIMEOUT, poll};
use crate::util::short_hash;

/// Applications queue behind a statement that waits for a table, so ours soon gives up.
const GIVE_UP_SOON: &str = "SET LOCAL lock_timeout = '5s'";

pub struct PostgresTransfer<'a> {
    job: &'a Job,
    /// In a database that isn't imported.
    control: Client,
    links: Vec<Link<'a>>,
    is_fenced: bool,
}

/// Made before a cutover, since no session can begin during one.
struct Link<'a> {
    database: &'a str,
    there: Client,
    here: Client,
    follower: Option<Follower>,
}

impl<'a> PostgresTransfer<'a> {
    fn slot(&self, database: &str) -> String {
        format!("{}_{}", self.job.orders.name, short_hash(database))
    }

    async fn links(&mut self) -> Result<&mut [Link<'a>]> {
        for database in self.job.databases().skip(self.links.len()) {
            let (there, here) = (source::connect(self.job, database).await?, target::loader(self.job, database).await?);
            let follower = match self.job.orders.is_offline {
                true => None,
                false => Some(Follower::resume(self.job, database, &self.slot(database), &there).await?),
            };
            self.links.push(Link { database, there, here, follower });
        }
        Ok(&mut self.links)
    }

    async fn copy_database(&self, database: &str, there: &Client) -> Result<()> {
        let job = self.job;
        // From before the tables are listed, so that one which is made meanwhile shows as a change.
        let schema = schema::fingerprint(there).await?;
        if job.orders.is_offline {
            there.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
            let start = SlotStart { position: 0, snapshot: text(there, "SELECT pg_export_snapshot()").await? };
            return copy::database(job, database, &start, &schema).await;
        }
        let tables: Vec<_> =
            tables::list(there).await?.into_iter().map(|table| format!("ONLY {}", table.name)).collect();
        let (name, tables) = (
            identifier(&job.orders.name),
            if tables.is_empty() { String::new() } else { format!("FOR TABLE {}", tables.join(", ")) },
        );
        there.batch_execute(&format!("{GIVE_UP_SOON}; CREATE PUBLICATION {name} {tables}")).await?;
        let mut sender = Sender::connect(job, database).await?;
        let start = sender.create_slot(&self.slot(database), false).await?;
        // A published table that loses its key refuses updates, so a change is noticed while the copy runs too.
        let watching = async {
            while schema::fingerprint(there).await? == schema {
                tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            }
            Err(schema_changed(format!("in {database}, while it was being copied")))
        };
        tokio::select! {
            copied = copy::database(job, database, &start, &schema) => copied,
            changed = watching => changed,
        }
    }

    async fn end_sessions(&self, condition: &str) -> engine::Result<()> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid() AND {condition}"
        );
        poll(STATEMENT_TIMEOUT, async || Ok(self.control.query_typed(&sql, &[]).await?.is_empty())).await
    }

    fn drop_publication(&self) -> String {
        format!("{GIVE_UP_SOON}; DROP PUBLICATION IF EXISTS {}", identifier(&self.job.orders.name))
    }
}

impl<'a> Transfer<'a> for PostgresTransfer<'a> {
    async fn attach(job: &'a Job) -> Result<Self> {
        let transfer = Self { job, control: source::connect_beside(job).await?, links: Vec::new(), is_fenced: false };
        transfer.end_sessions(&format!("application_name = {}", literal(&job.orders.name))).await?;
        Ok(transfer)
    }

    async fn check(&mut self) -> Result<Findings> {
        Ok(check::check(self.job, &self.control).await?)
    }

    async fn copy(&mut self) -> Result<()> {
        let mut sizes = Vec::new();
        for database in self.job.databases() {
            sizes.extend(
                tables::list(&source::connect(self.job, database).await?).await?.into_iter().map(|table| table.bytes),
            );
        }
        self.job.meter.begin(sizes.into_iter());
        for database in self.job.databases() {
            self.copy_database(database, &source::connect(self.job, database).await?).await?;
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<()> {
        // A commit may have been acknowledged before it was flushed, and a commit of our own flushes it.
        let end = match self.is_fenced {
            true => "SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'dbop', '')",
            false => "SELECT pg_current_wal_flush_lsn()",
        };
        let answer = self.control.simple_query(end).await?;
        let end = answer.iter().find_map(|message| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0)?.parse::<PgLsn>().ok(),
            _ => None,
        });
        let end = end.ok_or_else(|| engine::Error::Unexpected("the source didn't say where its log ends".into()))?;
        let followers = self.links().await?.iter_mut().flat_map(|link| &mut link.follower);
        try_join_all(followers.map(|follower| follower.advance_to(end.into()))).await.map(drop)
    }

    async fn check_schema(&mut self) -> Result<()> {
        for Link { database, there, here, .. } in self.links().await? {
            if schema::fingerprint(there).await? != text(here, &format!("SELECT schema FROM {PROGRESS}")).await? {
                return Err(schema_changed(format!("in {database}")));
            }
        }
        Ok(())
    }

    /// A new slot names the exact place of its snapshot in the log, so no writer of the source waits for us.
    async fn begin_comparison(&mut self) -> Result<Comparison> {
        self.check_schema().await?;
        let (job, mut all) = (self.job, Vec::new());
        for Link { database, follower, .. } in self.links().await? {
            let there = if let Some(follower) = follower {
                let mut sender = Sender::connect(job, database).await?;
                let start = sender.create_slot(&format!("{}_{}", job.orders.name, rand::random::<u32>()), true).await?;
                let there = copy::enter(job, database, &start.snapshot).await?;
                follower.advance_to(start.position).await?;
                there
            } else {
                let there = source::connect(job, database).await?;
                there.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
                there
            };
            all.push(Snapshots::of(job, database, there).await?);
        }
        let comparing = async move {
            let mut different = Vec::new();
            for snapshots in all {
                different.extend(snapshots.compare().await?);
            }
            Ok(different)
        };
        Ok(comparing.boxed_local())
    }

    async fn obstacle_to_cutover(&mut self) -> Result<Option<String>> {
        Ok(fence::obstacle(self.job, &self.control).await?)
    }

    async fn is_closed(&mut self) -> Result<bool> {
        let sql = "SELECT FROM pg_database WHERE datname = ANY ($1::text[]) AND datallowconn";
        Ok(self.control.execute(sql, &[&self.job.databases().collect::<Vec<_>>()]).await? == 0)
    }

    async fn fence(&mut self) -> Result<()> {
        self.is_fenced = true;
        Ok(fence::close(self.job, &self.control).await?)
    }

    async fn unfence(&mut self, opened: &[String]) -> Result<()> {
        self.is_fenced = false;
        Ok(fence::admit(opened.iter().map(String::as_str), &self.control, true).await?)
    }

    async fn take_the_rest(&mut self) -> Result<()> {
        let drop_publication = self.drop_publication();
        for Link { there, here, .. } in self.links().await?.iter() {
            copy::sequences(there, here).await?;
        }
        // Nobody could get in to do this later, if we were interrupted past the point of no return.
        for link in self.links.iter().filter(|link| link.follower.is_some()) {
            link.there.batch_execute(&drop_publication).await?;
        }
        Ok(())
    }

    async fn withdraw(&mut self) -> Result<()> {
        self.links.clear();
        let name = literal(&self.job.orders.name);
        self.end_sessions(&format!("application_name = {name}")).await?;
        let slots = format!("FROM pg_replication_slots WHERE starts_with(slot_name, {name})");
        let listed: Vec<_> = self.job.databases().filter(|_| !self.job.orders.is_offline).map(literal).collect();
        let open = format!(
            "SELECT datname::text FROM pg_database WHERE datallowconn \
             AND (datname = ANY (ARRAY[{}]::name[]) OR datname IN (SELECT database {slots}))",
            listed.join(", ")
        );
        let open = texts(&self.control, &open).await?;
        self.control.batch_execute(&format!("SELECT pg_drop_replication_slot(slot_name) {slots}")).await?;
        for database in open {
            source::connect(self.job, &database).await?.batch_execute(&self.drop_publication()).await?;
        }
        Ok(())
    }
}
