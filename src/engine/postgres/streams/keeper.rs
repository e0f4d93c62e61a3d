//! Makes, watches and removes the primary's slots, and advances a replica's copies of them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_postgres::Client;
use tokio_postgres::types::PgLsn;

use crate::engine::accounts::DATABASE;
use crate::engine::postgres::client::{self, SUPERUSER, identifier, literal};
use crate::engine::postgres::waiting_commits::ACKNOWLEDGED;
use crate::engine::streams::{Keeper, NOTE_KIND, Reading, Readings, Wanted};
use crate::engine::{Paths, Result, STATEMENT_TIMEOUT, within};
use crate::protocol::{STREAM_PREFIX, Stream, StreamState};
use crate::tls::Identity;

/// For a query of `pg_replication_slots s`. The columns differ between versions.
pub(super) const IS_USABLE: &str = "restart_lsn IS NOT NULL AND confirmed_flush_lsn IS NOT NULL AND wal_status <> 'lost' \
                                    AND to_jsonb(s)->>'conflicting' IS DISTINCT FROM 'true'";
/// Applications queue behind a statement that waits for a table, so ours soon gives up and comes again later.
const AS_OURS: &str = "SET dbop.is_sharing = on; SET lock_timeout = '900ms'; SET allow_system_table_mods = on";

pub struct SlotKeeper {
    paths: Paths,
    here: Option<Client>,
    primary: Option<Client>,
    /// For each stream: a place in the log that its consumer has yet to confirm, and when that was the end.
    goals: BTreeMap<String, (u64, Instant)>,
    caught_up: BTreeMap<String, Instant>,
    /// Making a stream may take long, and the others' consumers wait for the first readings.
    has_read: bool,
}

/// Each of our slots: how far its consumer has confirmed, unless it is unusable; and whether one is reading.
async fn slots(client: &Client) -> Result<BTreeMap<String, (Option<u64>, bool)>> {
    let sql = format!(
        "SELECT slot_name::text, CASE WHEN {IS_USABLE} THEN confirmed_flush_lsn END, active FROM pg_replication_slots s \
         WHERE starts_with(slot_name, '{STREAM_PREFIX}')"
    );
    let rows = within(STATEMENT_TIMEOUT, client.query_typed(&sql, &[])).await?;
    rows.iter()
        .map(|row| Ok((row.try_get(0)?, (row.try_get::<_, Option<PgLsn>>(1)?.map(u64::from), row.try_get(2)?))))
        .collect()
}

async fn drop_slot(client: &Client, name: &str) -> Result<()> {
    let slot = format!("FROM pg_replication_slots WHERE slot_name = {}", literal(name));
    let sql = format!(
        "SELECT pg_terminate_backend(active_pid) {slot}; SELECT pg_sleep(0.1); SELECT pg_drop_replication_slot(slot_name) {slot}"
    );
    Ok(client.batch_execute(&sql).await?)
}

async fn position(client: &Client, sql: &str) -> Result<u64> {
    Ok(client.query_typed_one(sql, &[]).await?.try_get::<_, Option<PgLsn>>(0)?.map_or(0, u64::from))
}

async fn note(client: &Client, name: &str, note: &str) -> Result<()> {
    let upsert =
        "INSERT INTO database_operator.managed VALUES ($1, $2, $3) ON CONFLICT (kind, name) DO UPDATE SET note = $3";
    Ok(client.execute(upsert, &[&NOTE_KIND, &name, &note]).await.map(drop)?)
}

impl SlotKeeper {
    pub fn new(paths: Paths) -> Self {
        Self { paths, here: None, primary: None, goals: BTreeMap::new(), caught_up: BTreeMap::new(), has_read: false }
    }

    /// If a call is cancelled or fails, the connection goes with it.
    async fn take_connection(&mut self) -> Result<Client> {
        match self.here.take() {
            Some(here) => Ok(here),
            None => within(STATEMENT_TIMEOUT, client::local(&self.paths)).await,
        }
    }

    /// A note is `HISTORY DATABASE`, and then ` lost` for good once that has happened.
    async fn tend_slots(&mut self, wanted: &Wanted) -> Result<Readings> {
        let (here, mut readings, mut notes) =
            (self.take_connection().await?, Readings::new(), BTreeMap::<String, String>::new());
        for row in here.query("SELECT name, note FROM database_operator.managed WHERE kind = $1", &[&NOTE_KIND]).await?
        {
            notes.insert(row.try_get(0)?, row.try_get(1)?);
        }
        let (mut slots, end) = (slots(&here).await?, position(&here, "SELECT pg_current_wal_flush_lsn()").await?);
        for stream in &wanted.streams {
            let (name, made) = (stream.server_name(), format!("{} {}", wanted.history, stream.database));
            let (slot, noted) = (slots.remove(&name), notes.remove(&name).unwrap_or_default());
            let reading = match slot {
                Some((Some(confirmed), is_active)) if noted == made => self.read(stream, confirmed, end, is_active),
                _ if noted == made || noted == format!("{made} lost") => {
                    if noted == made {
                        note(&here, &name, &format!("{made} lost")).await?;
                    }
                    // Its consumer may have made another, and would take that for the same.
                    slots.extend(slot.map(|slot| (name, slot)));
                    StreamState::Lost.into()
                }
                _ if self.has_read && tolerate(self.make(&here, stream, slot.is_some()).await) => {
                    note(&here, &name, &made).await?;
                    StreamState::Idle.into()
                }
                _ => StreamState::Absent.into(),
            };
            readings.insert(stream.name.clone(), reading);
        }
        for name in slots.keys() {
            drop_slot(&here, name).await?;
        }
        for (name, noted) in notes {
            let removed = self.unpublish(&here, &name, noted.split(' ').nth(1).unwrap_or_default()).await;
            // Without any stream, only an error has this tried again.
            if wanted.streams.is_empty() { removed? } else { _ = tolerate(removed.map(|()| true)) }
        }
        // The server takes anybody of a member's name for that member.
        here.batch_execute(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_replication WHERE sync_priority > 0 AND usename <> '{SUPERUSER}'")).await?;
        (self.here, self.has_read) = (Some(here), true);
        Ok(readings)
    }

    fn read(&mut self, stream: &Stream, confirmed: u64, end: u64, is_active: bool) -> Reading {
        let caught_up = self.caught_up.entry(stream.name.clone()).or_insert_with(Instant::now);
        let goal = self.goals.entry(stream.name.clone()).or_insert((end, Instant::now()));
        if confirmed >= goal.0 {
            *caught_up = std::mem::replace(goal, (end, Instant::now())).1;
        }
        Reading { state: if is_active { StreamState::Active } else { StreamState::Idle }, caught_up: Some(*caught_up) }
    }

    /// Gives false while the server or the database isn't ready for it.
    async fn make(&self, here: &Client, stream: &Stream, has_slot: bool) -> Result<bool> {
        let is_ready = "SELECT FROM pg_database d JOIN database_operator.managed ON (kind, name, note) = ($1, datname, d.oid::text) \
                        WHERE datname::text = $2 AND current_setting('wal_level') = 'logical'";
        if here.query_opt(is_ready, &[&DATABASE, &stream.database]).await?.is_none() {
            return Ok(false);
        }
        let (inside, name) = (client::local_to(&self.paths, &stream.database).await?, stream.server_name());
        let (publication, text) = (identifier(&name), literal(&name));
        // From 18 on, a table that is identified by its whole row refuses updates unless all of that is published.
        let is_recent =
            here.query_typed_opt("SELECT WHERE current_setting('server_version_num')::int >= 180000", &[]).await?;
        let options = if is_recent.is_some() { "WITH (publish_generated_columns = stored)" } else { "" };
        // Only the superuser could load a dump that had the publication, so it too becomes a member of plpgsql.
        inside
            .batch_execute(&format!(
                "{AS_OURS}; {}
                 SELECT dbop_identify_rows(NULL);
                 {}
                 CREATE PUBLICATION {publication} FOR ALL TABLES {options};
                 INSERT INTO pg_depend SELECT p.tableoid, p.oid, 0, e.tableoid, e.oid, 0, 'e'
                 FROM pg_publication p, pg_extension e WHERE pubname = {text} AND extname = 'plpgsql'",
                include_str!("publish.sql"),
                drop_publication(&name),
            ))
            .await?;
        // No note means that no consumer was let in, and a slot can't read changes from before its publication.
        if has_slot {
            drop_slot(here, &name).await?;
        }
        inside
            .batch_execute(&format!(
                "SET lock_timeout = 0; SELECT pg_create_logical_replication_slot({text}, 'pgoutput')"
            ))
            .await?;
        Ok(true)
    }

    async fn unpublish(&self, here: &Client, name: &str, database: &str) -> Result<()> {
        if here
            .query_opt("SELECT FROM pg_database WHERE datname::text = $1 AND datallowconn", &[&database])
            .await?
            .is_some()
        {
            let unless_needed = format!(
                "DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_publication WHERE starts_with(pubname, '{STREAM_PREFIX}')) \
                 AND EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'dbop_stream_keys') THEN \
                 ALTER EXTENSION plpgsql DROP EVENT TRIGGER dbop_stream_keys; DROP EVENT TRIGGER dbop_stream_keys; END IF; END $$"
            );
            let inside = client::local_to(&self.paths, database).await?;
            inside.batch_execute(&format!("{AS_OURS}; {} {unless_needed}", drop_publication(name))).await?;
        }
        here.execute("DELETE FROM database_operator.managed WHERE (kind, name) = ($1, $2)", &[&NOTE_KIND, &name])
            .await?;
        Ok(())
    }

    async fn advance_copies(&mut self, wanted: &Wanted, address: IpAddr) -> Result<Readings> {
        let (here, mut readings) = (self.take_connection().await?, Readings::new());
        let mut copies = slots(&here).await?;
        if !wanted.streams.is_empty() {
            let primary = match self.primary.take() {
                Some(primary) => primary,
                None => {
                    client::remote(address, SUPERUSER, "postgres", &Identity::read(&self.paths.private_tls())?).await?
                }
            };
            let originals = slots(&primary).await?;
            for stream in &wanted.streams {
                let name = stream.server_name();
                let state = match (originals.get(&name), copies.get(&name)) {
                    (None | Some((None, _)), _) => StreamState::Absent,
                    (Some((Some(confirmed), _)), Some((Some(copied), _))) => {
                        if copied < confirmed {
                            self.advance(stream, *confirmed).await?;
                        }
                        copies.remove(&name);
                        StreamState::Covered
                    }
                    _ => StreamState::NeedsRestart,
                };
                readings.insert(stream.name.clone(), state.into());
            }
            self.primary = Some(primary);
        }
        // If this server has just been promoted, what it has is no copy.
        if here.query_typed_opt("SELECT WHERE pg_is_in_recovery()", &[]).await?.is_some() {
            for name in copies.keys() {
                drop_slot(&here, name).await?;
            }
        }
        self.here = Some(here);
        Ok(readings)
    }

    /// Never past what the consumer has confirmed. The server stops at what it has replayed, and would log each call.
    async fn advance(&self, stream: &Stream, confirmed: u64) -> Result<()> {
        let sql = format!(
            "SET log_min_messages = fatal; SELECT pg_replication_slot_advance(slot_name, '{}') FROM pg_replication_slots \
             WHERE slot_name = {} AND confirmed_flush_lsn < pg_last_wal_replay_lsn() AND pg_is_in_recovery()",
            PgLsn::from(confirmed),
            literal(&stream.server_name())
        );
        Ok(client::local_to(&self.paths, &stream.database).await?.batch_execute(&sql).await?)
    }

    /// A sender reads no further than the log is flushed.
    async fn await_acknowledgement(&mut self) -> Result<()> {
        let here = self.take_connection().await?;
        let end = position(&here, "SELECT pg_current_wal_flush_lsn()").await?;
        while position(&here, ACKNOWLEDGED).await? < end {
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        self.here = Some(here);
        Ok(())
    }
}

/// One stream's trouble must not hold up the others.
fn tolerate(result: Result<bool>) -> bool {
    result.inspect_err(|error| tracing::warn!("can't make or remove a change stream yet: {error}")).unwrap_or(false)
}

fn drop_publication(name: &str) -> String {
    format!(
        "DELETE FROM pg_depend USING pg_publication p WHERE (classid, objid) = (p.tableoid, p.oid) AND pubname = {};
         DROP PUBLICATION IF EXISTS {};",
        literal(name),
        identifier(name)
    )
}

impl Keeper for SlotKeeper {
    fn lead<'a>(&'a mut self, wanted: &'a Wanted) -> BoxFuture<'a, Result<Readings>> {
        self.tend_slots(wanted).boxed()
    }

    fn follow<'a>(&'a mut self, wanted: &'a Wanted, primary: IpAddr) -> BoxFuture<'a, Result<Readings>> {
        self.advance_copies(wanted, primary).boxed()
    }

    fn await_quorum(&mut self) -> BoxFuture<'_, Result<()>> {
        self.await_acknowledgement().boxed()
    }
}
