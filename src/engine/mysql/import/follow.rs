//! Follows the source's binary log, from the GTIDs that the copy has.

use std::time::{Duration, Instant};

use futures::StreamExt;
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::{Event, EventData};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Sid};

use super::copy::judge;
use super::rows::{self, RowEvents};
use super::statements::{self, Meaning};
use super::tables::qualified;
use super::target::{self, POSITION};
use super::{snapshot, source};
use crate::engine::import::{Halt, Job, Result, schema_changed};
use crate::engine::mysql::binlog;
use crate::engine::mysql::client::one;
use crate::engine::mysql::server::gtids;
use crate::engine::{self, Error};
use crate::protocol::{Gtid, GtidSet};

/// Many of the source's transactions go into one of ours, so that they share the wait for the quorum.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(1);
const STATEMENT_BYTES: usize = 512 << 10;
/// We read only when the source has said that there is something.
const SILENCE: Duration = Duration::from_secs(30);
const XA: &str = "the source uses XA transactions, which can't be followed; use mode: Offline";

pub struct Follower<'a> {
    job: &'a Job,
    ignores_case: bool,
    log: BinlogStream,
    here: Conn,
    applied: GtidSet,
    rows: RowEvents,
}

/// One of the source's, as far as it has arrived.
#[derive(Default)]
struct Transaction {
    gtid: Option<Gtid>,
    has_begun: bool,
    has_our_rows: bool,
}

impl<'a> Follower<'a> {
    pub async fn resume(job: &'a Job) -> Result<Self> {
        let (mut here, mut there) = (target::loader(&job.paths).await?, source::connect(job).await?);
        let applied = gtids(&target::read_note(&mut here, POSITION).await?)?;
        if !gtids(&one::<String>(&mut there, "SELECT @@global.gtid_purged").await?)?.is_subset_of(&applied) {
            return Err(Halt::CopyAgain("the source has purged logs that the copy lacks".into()));
        }
        if !applied.is_subset_of(&snapshot::executed(&mut there).await?) {
            return Err(Halt::CopyAgain("the source has lost transactions that the copy has".into()));
        }
        there.query_drop("SET @master_heartbeat_period = 5e9, @source_heartbeat_period = 5e9").await?;
        let ignores_case = one::<u8>(&mut here, "SELECT @@lower_case_table_names").await? != 0;
        let known: Vec<Sid> = applied
            .to_string()
            .split_terminator(',')
            .map(|part| part.trim().parse())
            .collect::<std::io::Result<_>>()?;
        // The source ends an earlier reader of the same number.
        let number =
            u32::from_str_radix(&crate::util::short_hash(&job.orders.name)[..7], 16).unwrap_or_default() | 1 << 31;
        let log = there.get_binlog_stream(BinlogStreamRequest::new(number).with_gtid().with_gtid_set(known)).await?;
        let mut follower = Self { job, ignores_case, log, here, applied, rows: RowEvents::default() };
        let description = loop {
            let event = follower.next_event().await?;
            if event.header().event_type() == Ok(EventType::FORMAT_DESCRIPTION_EVENT) {
                break event;
            }
        };
        follower.here.query_drop(rows::format_statement(&description)).await?;
        // That leaves the session waiting for the source's GTIDs.
        follower.here.query_drop("SET gtid_next = AUTOMATIC").await?;
        Ok(follower)
    }

    /// Applies the log up to the last of `wanted`, and no further.
    pub async fn advance_to(&mut self, wanted: &GtidSet) -> Result<()> {
        while !wanted.is_subset_of(&self.applied) {
            self.here.query_drop("BEGIN").await?;
            let began = Instant::now();
            while !wanted.is_subset_of(&self.applied) && began.elapsed() < LONGEST_TRANSACTION {
                self.apply_transaction().await?;
            }
            self.commit().await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.send_rows().await?;
        self.here.query_drop(target::write_note(POSITION, &self.applied.to_string())).await?;
        Ok(self.here.query_drop("COMMIT").await?)
    }

    async fn send_rows(&mut self) -> Result<()> {
        let Some(statement) = self.rows.take() else { return Ok(()) };
        self.here.query_drop(statement).await.map_err(|error| judge(error.into(), "the source's log"))
    }

    fn is_imported(&self, name: &str) -> bool {
        self.job.databases().any(|ours| ours == name || (self.ignores_case && ours.eq_ignore_ascii_case(name)))
    }

    async fn next_event(&mut self) -> engine::Result<Event> {
        let event = tokio::time::timeout(SILENCE, self.log.next()).await.map_err(|_| Error::Stuck)?;
        Ok(event.ok_or_else(|| Error::Unexpected("the source ended the connection".into()))??)
    }

    async fn apply_transaction(&mut self) -> Result<()> {
        let mut transaction = Transaction::default();
        loop {
            let event = self.next_event().await?;
            if self.take(&event, &mut transaction).await? {
                self.rows.end_transaction();
                transaction.gtid.inspect(|gtid| self.applied.insert(gtid));
                return Ok(());
            }
            if self.rows.pending_bytes() >= STATEMENT_BYTES {
                self.send_rows().await?;
            }
        }
    }

    /// Gives whether the event ends its transaction.
    async fn take(&mut self, event: &Event, transaction: &mut Transaction) -> Result<bool> {
        use EventType::*;
        match event.header().event_type() {
            Ok(TABLE_MAP_EVENT) if self.is_imported(&String::from_utf8_lossy(rows::database_of(event))) => {
                self.rows.map(event)
            }
            Ok(WRITE_ROWS_EVENT | UPDATE_ROWS_EVENT | DELETE_ROWS_EVENT | PARTIAL_UPDATE_ROWS_EVENT)
            | Ok(WRITE_ROWS_EVENT_V1 | UPDATE_ROWS_EVENT_V1 | DELETE_ROWS_EVENT_V1) => {
                transaction.has_our_rows |= self.rows.add(event)
            }
            Ok(XID_EVENT) => return Ok(true),
            Ok(XA_PREPARE_LOG_EVENT) if transaction.has_our_rows && event.data().first() != Some(&1) => {
                return Err(Halt::Failed(XA.into()));
            }
            Ok(XA_PREPARE_LOG_EVENT) => return Ok(true),
            Ok(ANONYMOUS_GTID_EVENT | INCIDENT_EVENT | EXECUTE_LOAD_QUERY_EVENT) => {
                return Err(Halt::Failed(
                    "the source's log lacks rows or GTIDs; keep gtid_mode ON and binlog_format ROW".into(),
                ));
            }
            Ok(GTID_EVENT | GTID_TAGGED_LOG_EVENT | QUERY_EVENT) => match event.read_data()? {
                Some(EventData::GtidEvent(id)) => transaction.gtid = Some(binlog::id_of(&id)),
                Some(EventData::QueryEvent(query)) => {
                    return self.take_statement(&query.query(), &query.schema(), transaction).await;
                }
                _ => {}
            },
            _ => {}
        }
        Ok(false)
    }

    async fn take_statement(&mut self, text: &str, current: &str, transaction: &mut Transaction) -> Result<bool> {
        match statements::meaning(text, current, |name| self.is_imported(name)) {
            Meaning::Begin => transaction.has_begun = true,
            Meaning::End => return Ok(true),
            Meaning::Savepoint => {
                self.send_rows().await?;
                self.here.query_drop(text).await?;
            }
            // It commits by itself. Done again after a crash, it finds the table as it left it.
            Meaning::Truncate { database, table } => {
                self.commit().await?;
                let table = qualified(&database, &table);
                self.here.query_drop("SET foreign_key_checks = 0").await?;
                self.here.query_drop(format!("TRUNCATE {table}")).await.map_err(|error| judge(error.into(), &table))?;
                self.here.query_drop("BEGIN").await?;
            }
            Meaning::SecondPhase => return Err(Halt::Failed(XA.into())),
            // The rest of it may hold a password or a row.
            Meaning::ChangesSchema => {
                let start = text.split_whitespace().take(2).filter(|word| word.chars().all(char::is_alphabetic));
                return Err(schema_changed(format!("it ran {} in {current}", start.collect::<Vec<_>>().join(" "))));
            }
            Meaning::Nothing => {}
        }
        Ok(!transaction.has_begun)
    }
}
