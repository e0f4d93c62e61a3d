//! Opens snapshots of the source whose place in its log is known exactly.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::source;
use super::tables::Table;
use crate::engine::import::Job;
use crate::engine::mysql::client::{self, one};
use crate::engine::mysql::server::gtids;
use crate::engine::{Error, Result};
use crate::protocol::GtidSet;

/// For so long we look for a moment between two commits, which costs the source's writers nothing.
const WITHOUT_LOCKS: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(120);
const LOCK_WAIT_TIMEOUT_OR_DEADLOCK: [u16; 2] = [1205, 1213];
/// A flush waits for a running statement, and all who want that one's tables then wait too, even once we give up.
const LONG_STATEMENT: &str =
    "SELECT count(*) FROM information_schema.processlist WHERE command IN ('Query', 'Execute') AND time > 0";

pub async fn executed(there: &mut Conn) -> Result<GtidSet> {
    gtids(&one::<String>(there, "SELECT @@global.gtid_executed").await?)
}

/// Gives `count` sessions that see the same transactions, and those.
pub async fn open(job: &Job, tables: &[Table], count: usize) -> Result<(Vec<Conn>, GtidSet)> {
    let mut sessions = try_join_all((0..count).map(|_| source::connect(job))).await?;
    if job.orders.is_offline {
        return Ok((sessions, GtidSet::default()));
    }
    let (mut holder, began) = (source::connect(job).await?, Instant::now());
    holder.query_drop("SET lock_wait_timeout = 1").await?;
    while began.elapsed() < WITHOUT_LOCKS {
        if let Some(position) = between_commits(&mut holder, &mut sessions).await? {
            return Ok((sessions, position));
        }
        tokio::time::sleep(Duration::from_millis(rand::random_range(1..5))).await;
    }
    while began.elapsed() < PATIENCE {
        if stop_writers(&mut holder, tables).await? {
            let position = begin(&mut sessions).await.and(executed(&mut holder).await);
            holder.query_drop("UNLOCK TABLES").await?;
            return Ok((sessions, position?));
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
    Err(Error::Unexpected("the source's writers left no moment for a snapshot".into()))
}

async fn begin(sessions: &mut [Conn]) -> Result<()> {
    try_join_all(
        sessions.iter_mut().map(|session| session.query_drop("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")),
    )
    .await?;
    Ok(())
}

/// A transaction owns its GTID from before its rows show until it counts as executed. So if none is owned after the
/// snapshots, and none has been added since before them, they have exactly the executed ones.
async fn between_commits(holder: &mut Conn, sessions: &mut [Conn]) -> Result<Option<GtidSet>> {
    let before = executed(holder).await?;
    begin(sessions).await?;
    let owned: String = one(holder, "SELECT @@global.gtid_owned").await?;
    Ok((owned.is_empty() && executed(holder).await? == before).then_some(before))
}

/// Waits a second at most. Managed servers deny the global lock. The tables' locks may cost a writer a deadlock error.
async fn stop_writers(holder: &mut Conn, tables: &[Table]) -> Result<bool> {
    let is_busy =
        |error: &Error| client::server_code(error).is_some_and(|code| LOCK_WAIT_TIMEOUT_OR_DEADLOCK.contains(&code));
    if one::<u64>(holder, LONG_STATEMENT).await? == 0 {
        match holder.query_drop("FLUSH TABLES WITH READ LOCK").await.map_err(Error::from) {
            Ok(()) => return Ok(true),
            Err(error) if is_busy(&error) => return Ok(false),
            Err(_) => {}
        }
    }
    let locks: Vec<_> = tables.iter().map(|table| format!("{} READ", table.name)).collect();
    // Its own timeout begins anew for each table.
    let (id, locking) = (holder.id(), format!("LOCK TABLES {}", locks.join(", ")));
    let mut breaker = Conn::new(holder.opts().clone()).await?;
    let mut locking =
        std::pin::pin!(async { if locks.is_empty() { Ok(()) } else { holder.query_drop(locking).await } });
    let outcome = match tokio::time::timeout(Duration::from_secs(1), &mut locking).await {
        Ok(outcome) => outcome.map_err(Error::from),
        Err(_) => {
            breaker.query_drop(format!("KILL QUERY {id}")).await?;
            return Ok(locking.await.is_ok());
        }
    };
    match outcome {
        Err(error) if is_busy(&error) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
