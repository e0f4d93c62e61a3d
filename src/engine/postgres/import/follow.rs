//! Follows one database's slot. The source is told of a position only once the quorum here has it.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;
use tokio_postgres::types::PgLsn;

use super::apply::Applier;
use super::changes::{self, Change};
use super::sender::{Incoming, Sender, Streamed};
use super::tables;
use super::target::{self, PROGRESS};
use crate::engine::import::{Halt, Job, Result};
use crate::util::Task;

/// The source ends a sender that it hasn't heard from.
const CONFIRM_EVERY: Duration = Duration::from_secs(1);
/// While we wait, the source is asked how far it has got.
const ASK_AFTER: Duration = Duration::from_millis(10);
/// Many of the source's transactions go into one of ours, so that they share the wait for the quorum.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(1);

pub struct Follower {
    incoming: Incoming,
    applier: Applier,
    /// All that the source committed before here is applied.
    position: u64,
    stored: watch::Sender<u64>,
    /// The end of the source's transaction that has begun to arrive, and of which nothing is applied yet.
    next_commit: Option<u64>,
    _confirming: Task,
}

impl Follower {
    pub async fn resume(job: &Job, database: &str, slot: &str, there: &Client) -> Result<Self> {
        let here = target::loader(job, database).await?;
        // It is written again, since an earlier importer may have gone before the quorum had it.
        let rows = here.query(&format!("UPDATE {PROGRESS} SET position = position RETURNING position"), &[]).await?;
        let position: PgLsn =
            rows.first().ok_or_else(|| Halt::CopyAgain("the copy is unfinished".into()))?.try_get(0)?;
        let usable = "SELECT FROM pg_replication_slots s WHERE slot_name = $1 AND confirmed_flush_lsn <= $2 AND restart_lsn IS NOT NULL \
                      AND coalesce(to_jsonb(s)->>'wal_status', '') <> 'lost' AND EXISTS (SELECT FROM pg_publication WHERE pubname = $3)";
        if there.query_opt(usable, &[&slot, &position, &job.orders.name]).await?.is_none() {
            return Err(Halt::CopyAgain(format!("the source has lost the slot or the publication for {database}")));
        }
        let (position, applier) = (u64::from(position), Applier::new(here, tables::list(there).await?));
        let (incoming, mut outgoing) =
            Sender::connect(job, database).await?.stream(slot, &job.orders.name, position).await?;
        let (stored, mut news) = watch::channel(position);
        let confirming = Task::spawn(async move {
            loop {
                let position = *news.borrow_and_update();
                // The reader sees the same broken connection.
                if outgoing.confirm(position).await.is_err()
                    || matches!(timeout(CONFIRM_EVERY, news.changed()).await, Ok(Err(_)))
                {
                    return;
                }
            }
        });
        Ok(Self { incoming, applier, position, stored, next_commit: None, _confirming: confirming })
    }

    /// Applies the transactions whose commit lies before `end`, and no other.
    pub async fn advance_to(&mut self, end: u64) -> Result<()> {
        while self.position < end {
            self.applier.session.batch_execute("BEGIN").await?;
            let began = Instant::now();
            while self.position < end && began.elapsed() < LONGEST_TRANSACTION {
                match self.next_commit {
                    Some(commit) if commit >= end => self.position = end,
                    Some(_) => self.apply_transaction().await?,
                    None => self.await_transaction().await?,
                }
            }
            self.applier.drain().await?;
            let position = PgLsn::from(self.position);
            self.applier
                .session
                .batch_execute(&format!("UPDATE {PROGRESS} SET position = '{position}'; COMMIT"))
                .await?;
            self.stored.send_replace(self.position);
        }
        Ok(())
    }

    async fn await_transaction(&mut self) -> Result<()> {
        match timeout(ASK_AFTER, self.incoming.next()).await {
            Err(_) => self.stored.send_modify(|_| {}),
            Ok(streamed) => match streamed? {
                Streamed::Reached(position) => self.position = self.position.max(position),
                Streamed::Change(message) => {
                    if let Change::Begin { commits_at } = changes::parse(message)? {
                        self.next_commit = Some(commits_at);
                    }
                }
            },
        }
        Ok(())
    }

    async fn apply_transaction(&mut self) -> Result<()> {
        loop {
            let Streamed::Change(message) = self.incoming.next().await? else { continue };
            match changes::parse(message)? {
                Change::Commit { ends_at } => {
                    (self.position, self.next_commit) = (ends_at, None);
                    return Ok(());
                }
                Change::Relation { table, columns } => {
                    self.applier.drain().await?;
                    self.applier.describe(table, columns).await?;
                }
                Change::Insert { table, new } => self.applier.insert(table, new).await?,
                Change::Update { table, old, new } => self.applier.update(table, old, new).await?,
                Change::Delete { table, old } => self.applier.delete(table, &old).await?,
                Change::Truncate { tables } => {
                    for table in tables {
                        self.applier.truncate(table).await?;
                    }
                }
                Change::Begin { .. } | Change::Other => {}
            }
        }
    }
}
