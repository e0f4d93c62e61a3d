//! Change streams on MySQL. A consumer keeps its own place, as GTIDs, so all that we can keep is the log.
//!
//! The primary notes what a consumer had been sent when its sender was last seen waiting for more. From that, each
//! member can tell whether its own log reaches back far enough.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::client::{self, CLONE_USER, account, literal, one, query};
use super::server::{gtids, socket};
use crate::engine::streams::{Keeper, NOTE_KIND, Reading, Readings, Wanted};
use crate::engine::{Error, Paths, Result};
use crate::protocol::{GtidSet, STREAM_PREFIX, StreamState};

const NOTE_EVERY: Duration = Duration::from_secs(5);

/// What was sent may still have been in a buffer. Only the server's log tells that a reader then lacked purged logs, and
/// that it was no member, which would have a UUID.
const CONSUMER_REFUSED: &str = "SELECT count(*) > 0 FROM performance_schema.error_log WHERE error_code = 'MY-011809' \
                                AND data NOT REGEXP 'server_uuid=.[0-9a-f]{8}' AND logged > now() - INTERVAL 10 MINUTE";

pub struct LogKeeper {
    paths: Paths,
    here: Option<Conn>,
    /// For each stream: when its consumer last had everything, and when that was last noted.
    times: BTreeMap<String, (Instant, Instant)>,
}

/// A note is `HISTORY GTIDS`. Gives `None` for a stream of another history.
async fn notes(here: &mut Conn, history: &str) -> Result<BTreeMap<String, Option<GtidSet>>> {
    let rows: Vec<(String, String)> =
        query(here, &format!("SELECT name, note FROM database_operator.managed WHERE kind = '{NOTE_KIND}'")).await?;
    rows.into_iter()
        .map(|(name, note)| Ok((name, note.strip_prefix(&format!("{history} ")).map(gtids).transpose()?)))
        .collect()
}

async fn purged(here: &mut Conn) -> Result<GtidSet> {
    gtids(&one::<String>(here, "SELECT @@global.gtid_purged").await?)
}

impl LogKeeper {
    pub fn new(paths: Paths) -> Self {
        Self { paths, here: None, times: BTreeMap::new() }
    }

    /// If a call is cancelled or fails, the connection goes with it.
    async fn take_connection(&mut self) -> Result<Conn> {
        match self.here.take() {
            Some(here) => Ok(here),
            None => client::local(&socket(&self.paths), true).await,
        }
    }

    async fn note_progress(&mut self, wanted: &Wanted) -> Result<Readings> {
        let (mut here, mut readings) = (self.take_connection().await?, Readings::new());
        let (mut notes, purged) = (notes(&mut here, &wanted.history).await?, purged(&mut here).await?);
        let executed: String = one(&mut here, "SELECT @@global.gtid_executed").await?;
        // Each member has other files, so after a failover such a consumer would skip or repeat changes and never know.
        let by_file = format!("user LIKE '{STREAM_PREFIX}%' AND command = 'Binlog Dump'");
        if client::kill(&mut here, &by_file).await? > 0 {
            tracing::warn!("a consumer that reads by file and offset is turned away; have it use GTIDs");
        }
        let may_read = format!("SELECT count(*) FROM mysql.user WHERE user = '{CLONE_USER}' AND repl_slave_priv = 'Y'");
        if !wanted.streams.is_empty() && one::<u8>(&mut here, &may_read).await? == 0 {
            here.query_drop(format!("GRANT REPLICATION SLAVE ON *.* TO {}", account(CLONE_USER))).await?;
        }
        let was_refused: bool = one(&mut here, CONSUMER_REFUSED).await?;
        for stream in &wanted.streams {
            let (name, now) = (stream.server_name(), Instant::now());
            let senders = format!(
                "SELECT count(*), coalesce(min(state LIKE '%has sent all binlog%'), 0) FROM performance_schema.processlist \
                 WHERE user = {} AND command LIKE 'Binlog Dump%'",
                literal(&name)
            );
            let ((senders, has_everything), sent) =
                (one::<(u32, bool)>(&mut here, &senders).await?, notes.remove(&name).flatten());
            let (caught_up, noted) = self.times.entry(name.clone()).or_insert((now, now));
            *caught_up = if has_everything { now } else { *caught_up };
            let is_gone = sent.as_ref().is_some_and(|sent| !purged.is_subset_of(sent));
            // A consumer that has never been here begins with a snapshot, and needs no log.
            if (sent.is_none() && senders > 0) || (has_everything && (is_gone || now >= *noted + NOTE_EVERY)) {
                let values = [NOTE_KIND, &name, &format!("{} {executed}", wanted.history)].map(literal).join(", ");
                here.query_drop(format!("REPLACE INTO database_operator.managed VALUES ({values})")).await?;
                *noted = now;
            }
            let state = match senders {
                0 if is_gone || (was_refused && sent.is_some()) => StreamState::Lost,
                0 => StreamState::Idle,
                _ => StreamState::Active,
            };
            readings.insert(stream.name.clone(), Reading { state, caught_up: Some(*caught_up) });
        }
        for name in notes.keys() {
            here.query_drop(format!(
                "DELETE FROM database_operator.managed WHERE kind = '{NOTE_KIND}' AND name = {}",
                literal(name)
            ))
            .await?;
        }
        self.here = Some(here);
        Ok(readings)
    }

    async fn compare_log(&mut self, wanted: &Wanted) -> Result<Readings> {
        let mut here = self.take_connection().await?;
        let (mut notes, purged) = (notes(&mut here, &wanted.history).await?, purged(&mut here).await?);
        self.here = Some(here);
        let state = |sent: Option<GtidSet>| match sent {
            Some(sent) if !purged.is_subset_of(&sent) => StreamState::Uncovered,
            _ => StreamState::Covered,
        };
        Ok(wanted
            .streams
            .iter()
            .map(|stream| (stream.name.clone(), state(notes.remove(&stream.server_name()).flatten()).into()))
            .collect())
    }

    /// A transaction owns its GTID from before it is logged until the replicas have it and it has committed.
    async fn await_acknowledgement(&mut self) -> Result<()> {
        let (mut here, mut waiting) = (self.take_connection().await?, None::<GtidSet>);
        while waiting.as_ref().is_none_or(|waiting| !waiting.is_empty()) {
            if waiting.is_some() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            let owned: String = one(&mut here, "SELECT @@global.gtid_owned").await?;
            // Each is written UUID:NUMBER#THREAD, and those of one UUID are joined by colons.
            let plain = owned
                .split('#')
                .enumerate()
                .map(|(at, part)| if at == 0 { part } else { part.trim_start_matches(char::is_numeric) });
            let owned = gtids(&plain.collect::<String>())?;
            waiting = Some(waiting.map_or(owned.clone(), |waiting| waiting.shared_with(&owned)));
        }
        // A primary that has stepped down waits for no replica.
        if one(&mut here, "SELECT @@global.super_read_only").await? {
            return Err(Error::Unexpected("this member is no longer the primary".into()));
        }
        self.here = Some(here);
        Ok(())
    }
}

impl Keeper for LogKeeper {
    fn lead<'a>(&'a mut self, wanted: &'a Wanted) -> BoxFuture<'a, Result<Readings>> {
        self.note_progress(wanted).boxed()
    }

    fn follow<'a>(&'a mut self, wanted: &'a Wanted, _: IpAddr) -> BoxFuture<'a, Result<Readings>> {
        self.compare_log(wanted).boxed()
    }

    fn await_quorum(&mut self) -> BoxFuture<'_, Result<()>> {
        self.await_acknowledgement().boxed()
    }
}
