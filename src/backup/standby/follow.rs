//! Runs beside a standby's member, and gives its server each new piece of the source's log.
//!
//! Each round begins with what the server says that it has applied, so it can be killed at any moment.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use chrono::SubsecRound;
use futures::future::OptionFuture;
use tokio::time::timeout;

use super::note::Note;
use super::relation::{self, Relation};
use super::source::{Source, UNRELATED};
use crate::backup::access::{self, RestoreSource};
use crate::backup::catalog::Piece;
use crate::backup::history::History;
use crate::backup::output::{hear, tell};
use crate::backup::restore::check_engine;
use crate::backup::{Error, Options, Result};
use crate::engine::standby::{Applied, ApplyArchive};
use crate::engine::{Supervise, on_engine};
use crate::protocol::{Head, Holding, Position, StandbyOrders, StandbyState, StandbyStep};
use crate::util::{backoff, remove_path, size_of_tree};

/// Each look is two requests, which may be paid for.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_IN_A_HURRY: Duration = Duration::from_millis(250);
/// After this long without the store's answer, the member says so and serves what it has.
const STORE_PATIENCE: Duration = Duration::from_secs(20);
/// While it catches up, it tells how far it is and looks at the source anew this often.
const LONGEST_ROUND: Duration = Duration::from_secs(10);
/// The next piece isn't fetched while a larger one is applied. The volume may lack room for two large transactions.
const LARGE_PIECE_BYTES: u64 = 64 << 20;
/// A server that fails once is probably being stopped, or has cancelled our query for its replay.
const FAILURES_REPORTED: u32 = 3;

pub async fn run(options: Options) -> Result<()> {
    on_engine!(options.engine, &options.paths, |server| {
        Follower { server, options: &options, state: StandbyState::default(), given: Vec::new(), has_answered: false }
            .run()
            .await;
    });
    Ok(())
}

struct Follower<'a, S> {
    server: S,
    options: &'a Options,
    state: StandbyState,
    /// The pieces that the server has, and can't finish without the next.
    given: Vec<Piece>,
    has_answered: bool,
}

enum Round {
    /// It has applied some, and there may be more.
    Progressed,
    AtTheEnd,
    Waiting(String),
    NeedsCopy,
}

impl<S: ApplyArchive + Supervise> Follower<'_, S> {
    async fn run(mut self) {
        let (mut heard, mut source, mut failures) = (hear::<StandbyOrders>(), None, 0);
        let mut pause = LOOK_EVERY;
        while !matches!(timeout(pause, heard.changed()).await, Ok(Err(_))) {
            let Some(orders) = heard.borrow_and_update().clone() else { continue };
            let round = self.round(&mut source, &orders).await;
            failures = if round.is_ok() && self.has_answered { 0 } else { failures + 1 };
            // A server may take long to start, which is its agent's to judge. It gets at most a piece in each pause.
            if !self.has_answered {
                pause = backoff(failures, Duration::from_secs(15));
                continue;
            }
            pause = match round {
                Ok(Round::Progressed) => Duration::ZERO,
                Ok(_) if orders.hurries => LOOK_IN_A_HURRY,
                Ok(_) => LOOK_EVERY,
                Err(_) => backoff(failures, Duration::from_secs(30)).max(Duration::from_secs(1)),
            };
            self.take_in(round, failures);
            tell(&self.state);
        }
    }

    fn take_in(&mut self, round: Result<Round>, failures: u32) {
        (self.state.step, self.state.message) = match round {
            Ok(Round::Progressed) if self.state.step == StandbyStep::CatchingUp => return,
            Ok(Round::Progressed | Round::AtTheEnd) => (StandbyStep::Following, None),
            Ok(Round::Waiting(why)) => (StandbyStep::Waiting, Some(why)),
            Ok(Round::NeedsCopy) => (StandbyStep::NeedsCopy, None),
            Err(error) => {
                tracing::warn!("can't follow the source: {error}");
                if matches!(error, Error::Engine(_)) && failures < FAILURES_REPORTED {
                    return;
                }
                (StandbyStep::Failing, Some(error.to_string()))
            }
        };
    }

    async fn round(&mut self, source: &mut Option<Source>, orders: &StandbyOrders) -> Result<Round> {
        self.state.successor = None;
        let (mut note, applied) = self.look_at_server(orders).await?;
        let position =
            applied.map(|it| it.head.position).or(note.as_ref().map(|note| note.applied)).unwrap_or_default();
        let held = note.as_ref().map(|note| &note.lineage).or(orders.holds.as_ref()).unwrap_or(&orders.own).clone();

        let Some(access) = access::read::<RestoreSource>(&self.options.access)? else {
            return Ok(Round::Waiting("the pod has yet to be told where the source is".into()));
        };
        let source = match source.take().filter(|known| known.access == access) {
            Some(known) => source.insert(known),
            None => source.insert(Source::open(access, self.options)?),
        };
        if !self.patiently(source.survey(Some(&held), position)).await? {
            let (name, cure) = (&source.access.database, "if it takes writes, check spec.standby");
            return Ok(Round::Waiting(format!("waiting for {name} to be promoted, and to begin its archive; {cure}")));
        }

        let (history, given) = (History::of(&source.catalog), note.as_ref().map(|note| note.given));
        let (pieces, has_gap) = history.after(position);
        let pieces: Vec<_> = pieces.into_iter().filter(|piece| !self.given.contains(piece)).cloned().collect();
        let relation = relation::of(&held, given, &source.lineage, &history, source.is_spent(Some(&held), orders));
        // The operator changes the image by it.
        let is_followed = matches!(relation, Relation::GoesOn | Relation::Diverged);
        self.state.source_version = source.backup().filter(|_| is_followed).map(|backup| backup.version.clone());
        match (relation, &mut note) {
            (Relation::Unrelated, _) => Err(Error::Refused(UNRELATED.into())),
            (Relation::NotYetPromoted, _) => {
                Ok(Round::Waiting(format!("waiting for {} to be promoted", source.access.database)))
            }
            (Relation::Diverged, _) | (_, None) => {
                self.await_backup(source, Position(0), "the member holds commits that the source lacks").await
            }
            (_, Some(note)) if !pieces.is_empty() => {
                note.applied = position;
                let applied = self.apply(source, note, &pieces).await;
                // After a failure too, which may have been for want of room.
                let cleared = remove_path(&self.options.paths.scratch());
                applied?;
                cleared?;
                Ok(Round::Progressed)
            }
            _ if has_gap => self.await_backup(source, position, "a part of the source's log is missing").await,
            (_, Some(note)) => self.take_handover(source, note, applied).map(|()| Round::AtTheEnd),
        }
    }

    /// Gives the note, if it is known whose data this is, and what the server says, if it answers.
    async fn look_at_server(&mut self, orders: &StandbyOrders) -> Result<(Option<Note>, Option<Applied>)> {
        let data = self.options.paths.data();
        let mut note = Note::read(&data, orders.since)?;
        let applied = match self.server.applied(&orders.strays).await {
            Err(_) if S::NEEDS_LOG_TO_START && !self.has_answered => return Ok((note, None)),
            applied => applied?,
        };
        let Applied { head, time } = applied;
        self.has_answered = true;
        if note.is_none() && orders.is_former {
            note.insert(Note::new(orders.since, orders.own.clone(), head.position, head)).write(&data)?;
        }
        self.given.retain(|piece| (piece.from..piece.to).contains(&head.position));
        self.state.holding = note.as_ref().map(|note| Holding {
            lineage: note.lineage.clone(),
            head,
            newest_epoch: note.given.epoch.max(head.epoch),
            until: time.trunc_subsecs(0),
        });
        Ok((note, Some(applied)))
    }

    /// In a disaster the store may be gone too, and its client takes many minutes to give up.
    async fn patiently<T>(&mut self, asking: impl Future<Output = T>) -> T {
        let mut asking = std::pin::pin!(asking);
        if let Ok(answer) = timeout(STORE_PATIENCE, &mut asking).await {
            return answer;
        }
        let message = Some("the source's store is slow, or doesn't answer".into());
        tell(&StandbyState { step: StandbyStep::Waiting, message, ..self.state.clone() });
        asking.await
    }

    /// No data is given up unless a backup that leads beyond `position` can take its place.
    async fn await_backup(&mut self, source: &mut Source, position: Position, cause: &str) -> Result<Round> {
        source.list_backups().await?;
        let Some(backup) = source.backup().filter(|backup| backup.from > position) else {
            return Ok(Round::Waiting(format!("waiting for the source's next backup, since {cause}")));
        };
        self.state.source_version = Some(backup.version.clone());
        check_engine(backup, self.options.engine, self.server.version())?;
        tracing::info!("asking for a new copy, since {cause}");
        Ok(Round::NeedsCopy)
    }

    /// Each piece is fetched while the one before it is applied.
    async fn apply(&mut self, source: &Source, note: &mut Note, pieces: &[Piece]) -> Result<()> {
        let (paths, unpacker, began) = (&self.options.paths, source.unpacker(), Instant::now());
        let fetch = async |index: usize| -> Result<PathBuf> {
            let directory = paths.scratch().join((index % 2).to_string());
            remove_path(&directory)?;
            unpacker.file(&pieces[index].file(), &directory).await.map(|_| directory)
        };
        let mut directory = self.patiently(fetch(0)).await?;
        for (index, piece) in pieces.iter().enumerate() {
            // The note comes first, so that it never says less than the server may have.
            note.given = Head { epoch: piece.epoch.max(note.given.epoch), position: piece.to.max(note.given.position) };
            note.lineage = source.lineage.clone();
            note.write(&paths.data())?;
            let is_large = size_of_tree(&directory)? > LARGE_PIECE_BYTES;
            let is_last = index + 1 == pieces.len() || began.elapsed() > LONGEST_ROUND || is_large;
            let applying = self.server.apply_piece(&directory, piece.from..piece.to, is_last);
            let (applied, next) = tokio::join!(applying, OptionFuture::from((!is_last).then(|| fetch(index + 1))));
            // A server that is still starting takes the piece without a word.
            self.given.extend((applied.is_ok() || !self.has_answered).then(|| piece.clone()));
            applied?;
            let Some(next) = next else { break };
            directory = next?;
        }
        Ok(())
    }

    fn take_handover(&mut self, source: &Source, note: &mut Note, applied: Option<Applied>) -> Result<()> {
        let Some((handover, applied)) = source.handover.as_ref().zip(applied) else { return Ok(()) };
        if applied.head < handover.head {
            return Ok(());
        }
        // The last piece is longer than the log in it, and the successor forks where that ends.
        if (&note.lineage, note.given) != (&source.lineage, applied.head) {
            (note.lineage, note.given) = (source.lineage.clone(), applied.head);
            note.write(&self.options.paths.data())?;
        }
        self.state.holding.iter_mut().for_each(|holding| holding.lineage = note.lineage.clone());
        self.state.successor = Some(handover.successor.clone());
        Ok(())
    }
}
