//! Gives a PostgreSQL server its role: streaming replication with quorum commit, and a slot for each member.

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::Instant;
use tokio_postgres::types::PgLsn;

use super::client::{self, literal};
use super::config::{self, Upstream};
use super::server::{CHECKPOINT_TIMEOUT, STOP_TIMEOUT, Wait};
use super::{Postgres, timelines, waiting_commits};
use crate::engine::{Admit, Archiving, Delay, Fence, Replicate, Result, poll, replica_name};
use crate::protocol::{MemberId, Position, Quorum, Record, Stamp};
use crate::util::Task;

/// A replay that already waits for a query doesn't read the configuration that would end the wait.
const READERS_IN_THE_WAY: &str = "\
    backend_type = 'client backend' AND pid <> pg_backend_pid() AND xact_start IS NOT NULL \
    AND EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'startup' \
    AND (wait_event_type IN ('Lock', 'BufferPin', 'Buffer') OR starts_with(wait_event, 'RecoveryConflict')))";
/// The startup process sleeps so only when it has run out of WAL.
pub(super) const OUT_OF_LOG: &str = "\
    NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walreceiver') \
    AND EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'RecoveryRetrieveRetryInterval')";
/// Whether the marker waits for a lock; and if it waits for standbys, how much of the log the best of them has.
const MARKER_DELAY: &str = "\
    WITH marker AS (SELECT wait_event_type, wait_event FROM pg_stat_activity \
    WHERE client_addr IS NULL AND starts_with(query, 'UPDATE database_operator.marker ')) \
    SELECT EXISTS (SELECT FROM marker WHERE wait_event_type = 'Lock'), (SELECT max(flush_lsn) FROM pg_stat_replication \
    WHERE sync_priority > 0 AND EXISTS (SELECT FROM marker WHERE wait_event = 'SyncRep'))";
/// Only a primary has use for the members' slots. On a standby they never advance, and end up lost.
const MEMBERS_SLOTS: &str = "FROM pg_replication_slots WHERE starts_with(slot_name, 'dbop_m_')";

impl Replicate for Postgres {
    async fn fence(&mut self, _: &Record) -> Result<Option<Fence>> {
        self.configure(|config| (config.upstream, config.awaits_archive) = (None, false)).await?;
        // A paused replay would keep the receiver running.
        self.query("SELECT pg_wal_replay_resume()").await?;
        if !self.holds(OUT_OF_LOG).await? {
            return self.end_sessions(READERS_IN_THE_WAY).await.map(|()| None);
        }
        let row = self.row("SELECT pg_last_wal_replay_lsn(), pg_last_wal_receive_lsn()").await?;
        let replayed = u64::from(row.try_get::<_, PgLsn>(0)?);
        let received = row.try_get::<_, Option<PgLsn>>(1)?.map_or(0, u64::from);
        // What is left is half a record, unless the process sleeps before one more look at the disk.
        let since = self.resting.filter(|(at, _)| *at == replayed).map_or_else(Instant::now, |(_, since)| since);
        self.resting = Some((replayed, since));
        let is_done = replayed >= received || since.elapsed() > config::FENCED_RETRY * 4;
        Ok(is_done.then(|| Fence { position: Position(replayed.max(received)), ..Fence::default() }))
    }

    async fn follow(&mut self, host: &str, id: MemberId, _: &Record) -> Result<()> {
        self.resting = None;
        let upstream = Upstream { host: host.into(), name: Some(replica_name(id)) };
        self.configure(|config| config.upstream = Some(upstream)).await
    }

    async fn await_archive(&mut self) -> Result<()> {
        self.resting = None;
        self.configure(|config| config.awaits_archive = true).await
    }

    async fn end_readers_in_the_way(&mut self) -> Result<()> {
        self.end_sessions(&format!("client_addr IS NOT NULL AND {READERS_IN_THE_WAY}")).await
    }

    async fn promote(&mut self, record: &Record) -> Result<()> {
        self.close().await?;
        if self.holds("pg_is_in_recovery()").await? {
            timelines::skip_to(&self.paths.data(), record.epoch)?;
            self.query("SELECT pg_promote(false)").await?;
            poll(STOP_TIMEOUT, async || self.holds("NOT pg_is_in_recovery()").await).await?;
        }
        Ok(())
    }

    async fn enforce(&mut self, quorum: &Quorum) -> Result<()> {
        let listed = slot_names(quorum);
        if quorum.acks == 0 {
            self.wait = Wait::Off;
        } else {
            self.commit_guard.get_or_insert_with(|| Task::spawn(waiting_commits::guard(self.paths.clone())));
        }
        self.configure(|config| config.quorum = quorum.clone()).await?;
        if quorum.acks > 0 && self.wait != Wait::InForce {
            self.query_within(CHECKPOINT_TIMEOUT, "CHECKPOINT").await?;
            self.wait = Wait::InForce;
        }
        let former =
            format!("{MEMBERS_SLOTS} AND (slot_name <> ALL({listed}) OR restart_lsn IS NULL OR wal_status = 'lost')");
        self.terminate(&format!("pid IN (SELECT active_pid {former})")).await?;
        self.query(&format!("SELECT pg_drop_replication_slot(slot_name) {former}")).await?;
        self.create_slots(quorum).await
    }

    fn mark(&self, Stamp { epoch, revision }: Stamp) -> BoxFuture<'static, Result<()>> {
        let paths = self.paths.clone();
        // A new connection each time shows a postmaster that has stopped accepting them.
        async move {
            let update =
                format!("UPDATE database_operator.marker SET epoch = {epoch}, revision = {revision}, at = now()");
            Ok(client::local(&paths).await?.batch_execute(&update).await?)
        }
        .boxed()
    }

    async fn delay(&mut self) -> Result<Delay> {
        let row = self.row(MARKER_DELAY).await?;
        let taken: Option<PgLsn> = row.try_get(1)?;
        let is_sending = std::mem::replace(&mut self.last_taken, taken).is_some_and(|last| Some(last) < taken);
        Ok(Delay { will_pass: row.try_get(0)? || is_sending, keeps_replicas_out: false })
    }

    async fn converge_replication(&mut self, enforced: Option<&Quorum>, archiving: Archiving) -> Result<()> {
        self.keep_archive_slot(archiving).await?;
        match enforced {
            // A replica whose slot somebody has dropped could never stream again.
            Some(quorum) => self.create_slots(quorum).await,
            None => {
                let drop_all =
                    format!("SELECT pg_drop_replication_slot(slot_name) {MEMBERS_SLOTS} AND pg_is_in_recovery()");
                self.query(&drop_all).await.map(drop)
            }
        }
    }
}

impl Postgres {
    async fn create_slots(&mut self, quorum: &Quorum) -> Result<()> {
        let listed = slot_names(quorum);
        self.query(&format!(
            "SELECT pg_create_physical_replication_slot(name, true)::text FROM unnest({listed}) name \
             WHERE name NOT IN (SELECT slot_name FROM pg_replication_slots)"
        ))
        .await?;
        Ok(())
    }

    /// Every member has the slot, since any may be the next to archive. It holds no more than a replica's may.
    async fn keep_archive_slot(&mut self, archiving: Archiving) -> Result<()> {
        const SLOT: &str = "FROM pg_replication_slots WHERE slot_name = 'dbop_archive'";
        let Archiving::On(position) = archiving else {
            return self.query(&format!("SELECT pg_drop_replication_slot(slot_name) {SLOT}")).await.map(drop);
        };
        self.query(&format!("SELECT pg_drop_replication_slot(slot_name) {SLOT} AND restart_lsn IS NULL")).await?;
        let create = "SELECT pg_create_physical_replication_slot('dbop_archive', true)::text";
        self.query(&format!("{create} WHERE NOT EXISTS (SELECT {SLOT})")).await?;
        // A successor archives the segment before its fork again.
        let lsn = format!("'{}'::pg_lsn", PgLsn::from(position.unwrap_or_default().0.saturating_sub(1)));
        let advance =
            format!("SELECT pg_replication_slot_advance(slot_name, {lsn})::text {SLOT} AND restart_lsn < {lsn}");
        self.query(&advance).await.map(drop)
    }
}

/// As an SQL array.
fn slot_names(quorum: &Quorum) -> String {
    let names: Vec<_> = quorum.followers().into_iter().map(|id| literal(&replica_name(id))).collect();
    format!("ARRAY[{}]::name[]", names.join(","))
}
