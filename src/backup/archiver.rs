//! Runs beside a primary, and copies its log into the store.
//!
//! It reads the log's files itself, so the server never waits for it. Its agent writes each new record to its input,
//! and closes that to have it archive what is left and end.

use std::time::{Duration, Instant};

use chrono::{SubsecRound, Utc};

use super::access::{self, Destination};
use super::catalog::{Catalog, Piece, fork_file};
use super::codec::{self, Encoder};
use super::history::History;
use super::output::{hear, tell};
use super::store::Store;
use super::swaps::Swaps;
use super::{Error, Options, Result, blocking};
use crate::engine::on_engine;
use crate::engine::recovery::{Cut, LogReader, Recoverable};
use crate::protocol::{ArchiveState, Handover, Head, Position, Record};
use crate::util::backoff;

/// Whatever was committed goes to the store this often. A full piece goes at once.
const FLUSH_EVERY: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// So that the window shows it if somebody removes logs.
const LIST_EVERY: Duration = Duration::from_hours(1);

pub async fn run(options: Options) -> Result<()> {
    let destination: Destination = access::require(&options.access)?;
    let database = Store::open(&destination.place, destination.database.clone(), &options.paths.tls_dir)?;
    let store = database.within(&destination.archive);
    on_engine!(options.engine, &options.paths, |server| {
        let (reader, state) =
            (server.into_log_reader(), ArchiveState { location: destination.location(), ..ArchiveState::default() });
        Archiver { reader, database, store, destination, state, known: None, flushed: None }.run().await;
    });
    Ok(())
}

struct Archiver<R> {
    reader: R,
    /// The directory of all its Database's archives.
    database: Store,
    store: Store,
    destination: Destination,
    state: ArchiveState,
    known: Option<Known>,
    flushed: Option<Instant>,
}

/// What the store holds, as far as we know.
struct Known {
    catalog: Catalog,
    listed: Instant,
    next: Position,
}

impl<R: LogReader> Archiver<R> {
    async fn run(mut self) {
        let (mut records, mut failures, mut is_last) = (hear::<Record>(), 0, false);
        while !is_last {
            let pause = LOOK_EVERY.max(backoff(failures, Duration::from_secs(10)));
            // A new member lacks the log from before its clone, and could be the next primary.
            if let Ok(news) = tokio::time::timeout(pause, records.changed()).await {
                (self.flushed, is_last) = (None, news.is_err());
            }
            let Some(record) = records.borrow_and_update().clone() else { continue };
            let round = match record.closing() {
                Some(closing) => self.hand_over(&record, &closing.handover).await,
                None => self.round(&record, if is_last { Duration::MAX } else { LOOK_EVERY * 2 }).await,
            };
            match round {
                Ok(()) => (failures, self.state.problem) = (0, None),
                Err(error) => {
                    tracing::warn!("can't archive the log: {error}");
                    (failures, self.flushed) = (failures + 1, None);
                    // The store has had its retries. A server that fails once is probably being stopped.
                    if matches!(error, Error::Store(_)) || failures >= 3 {
                        self.state.problem = Some(error.to_string());
                    }
                }
            }
            tell(&self.state);
        }
    }

    /// If it fails, the next one looks at the whole store again.
    async fn round(&mut self, record: &Record, limit: Duration) -> Result<()> {
        let mut known = match self.known.take().filter(|known| known.listed.elapsed() < LIST_EVERY) {
            Some(known) => known,
            None => self.survey(record).await?,
        };
        let (pieces, is_due) = (known.catalog.pieces.len(), self.flushed.is_none_or(|at| at.elapsed() >= FLUSH_EVERY));
        if is_due {
            self.flushed = Some(Instant::now());
            let backups = known.catalog.backups.clone();
            known.catalog.load_backups(&self.store).await?;
            if known.catalog.backups != backups {
                known.catalog.load_logs(&self.store).await?;
            }
        }
        // Sealing uses up log, which is of no use while the store doesn't take what is sealed already.
        if self.drain(&mut known, record, limit).await? && is_due {
            let sealed = Utc::now();
            self.reader.seal().await?;
            if self.drain(&mut known, record, limit).await? {
                self.state.caught_up = Some(sealed);
            }
        }
        if is_due || known.catalog.pieces.len() > pieces {
            let history = History::of(&known.catalog);
            (self.state.window, self.state.has_gap) = (history.window(), history.has_gap());
        }
        self.known = Some(known);
        Ok(())
    }

    /// Archives the rest of a log that has ended, and only then says that it has.
    async fn hand_over(&mut self, record: &Record, handover: &Handover) -> Result<()> {
        if self.state.has_handed_over {
            return Ok(());
        }
        let (mut known, epoch) = (self.survey(record).await?, handover.head.epoch);
        let head = Head { epoch, position: self.reader.seal_for_good(&record.strays).await? };
        // The record's own epoch never had a primary.
        self.drain(&mut known, &Record { epoch, ..record.clone() }, Duration::MAX).await?;
        if known.next < head.position || History::of(&known.catalog).has_gap() {
            return Err(Error::Refused("a part of the log is no longer there to be archived".into()));
        }
        Swaps::hand_over(&self.database, record.archive_id(), &Handover { head, ..handover.clone() }).await?;
        self.state.has_handed_over = true;
        Ok(())
    }

    /// Archives what is ready, for about `limit` at most. Gives whether that was all.
    async fn drain(&mut self, known: &mut Known, record: &Record, limit: Duration) -> Result<bool> {
        let started = Instant::now();
        while let Some(cut) = self.reader.cut(known.next).await? {
            let piece = self.upload(cut, record).await?;
            (known.next, self.state.position) = (piece.to, Some(piece.to));
            self.state.caught_up = self.state.caught_up.max(Some(piece.time).filter(|time| time.timestamp() > 0));
            known.catalog.pieces.push(piece);
            if started.elapsed() > limit {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn survey(&mut self, record: &Record) -> Result<Known> {
        let mut catalog = Catalog::load(&self.store).await?;
        if History::of(&catalog).newest_epoch() > Some(record.epoch) {
            return Err(Error::Refused("a later primary has written to the archive".into()));
        }
        // Newest first, so that an epoch which led nowhere is never the newest in the store.
        for fork in record.forks.iter().rev() {
            if catalog.forks.insert(fork.epoch, fork.from).is_none() {
                self.store.put(&fork_file(fork), Vec::new()).await?;
            }
        }
        // A follower that finds this takes the forks for complete.
        Swaps::announce(&self.database, &record.lineage()).await?;
        // The log from before a promotion is in the source's archive.
        let promoted_at = record.forks.first().filter(|_| catalog.pieces.is_empty() && !record.ancestors.is_empty());
        let next = promoted_at
            .map_or(History::of(&catalog).resume_at(), |fork| Position(fork.from.position.0.saturating_sub(1)));
        self.state.position = Some(next);
        Ok(Known { catalog, listed: Instant::now(), next })
    }

    async fn upload(&self, cut: Cut, record: &Record) -> Result<Piece> {
        let keys = self.destination.keys.clone();
        let (time, extension) = (cut.time.trunc_subsecs(3), codec::extension(&keys));
        let piece = Piece { from: cut.from, to: cut.to, epoch: record.epoch, time, extension, size: 0 };
        let upload = self.store.create(&piece.file(), 0)?;
        blocking(move || {
            let mut archive = tar::Builder::new(Encoder::new(upload, &keys, 0)?);
            for file in cut.files {
                let mut header = tar::Header::new_ustar();
                header.set_size(file.size);
                header.set_mode(0o600);
                archive.append_data(&mut header, file.name, file.contents)?;
            }
            Ok(Piece { size: archive.into_inner()?.finish()?.0, ..piece })
        })
        .await
    }
}
