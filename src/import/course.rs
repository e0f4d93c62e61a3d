//! The steps of an import, from wherever its note says that it is.

use std::pin::pin;
use std::time::{Duration, Instant};

use chrono::{SubsecRound, Utc};
use tokio::sync::watch;
use tokio::time::sleep;

use super::note::{Note, Stage};
use super::report::Report;
use crate::api::names::RETRY_IMPORT_ANNOTATION;
use crate::engine::import::{Findings, Halt, Job, Result, Target, Transfer};
use crate::protocol::{ImportGoal, ImportOrders, ImportStep};
use crate::util::some_of;

/// Each one reads the whole source.
const MOST_COPIES: u32 = 5;
const CHECK_EVERY: Duration = Duration::from_secs(10);
const SCHEMA_EVERY: Duration = Duration::from_secs(5);
const REST: Duration = Duration::from_millis(100);
/// A round of catching up that is shorter than this leaves little for the next.
const CLOSE_BEHIND: Duration = Duration::from_secs(2);

pub struct Course<'a, T, X> {
    pub job: &'a Job,
    pub orders: &'a watch::Receiver<ImportOrders>,
    pub report: &'a Report,
    pub target: T,
    pub transfer: X,
    pub note: Note,
}

async fn read_note(target: &mut impl Target) -> Result<Note> {
    match target.note().await?.as_str() {
        "" => Ok(Note::default()),
        text => Ok(serde_json::from_str(text).map_err(std::io::Error::from)?),
    }
}

impl<'a, T: Target, X: Transfer<'a>> Course<'a, T, X> {
    /// Succeeds once there is nothing more to do under these orders.
    pub async fn run(job: &'a Job, orders: &'a watch::Receiver<ImportOrders>, report: &'a Report) -> Result<()> {
        let mut target = T::connect(&job.paths).await?;
        let note = read_note(&mut target).await?;
        report.recall(&note);
        let is_open = |note: &Note| {
            matches!(note.stage, Stage::Opened | Stage::Completed) || orders.borrow().goal == ImportGoal::Finish
        };
        // None of this may wait for the source, which could be gone for good.
        match note.stage {
            Stage::Completed => {
                Self::say_completed(job, report);
                return Ok(());
            }
            _ if is_open(&note) => {
                report.step(ImportStep::Opened, "clients enter");
                target.tidy(job).await?;
            }
            Stage::Failed if note.attempt == job.orders.attempt => Self::say_failed(report, &note),
            Stage::Uncopied if note.copies == 0 && job.orders.goal == ImportGoal::Abandon => {
                report.step(ImportStep::Abandoned, "nothing was made at the source");
                return Ok(());
            }
            Stage::Uncopied if note.copies == 0 && !report.is_refused() => {
                report.step(ImportStep::Checking, "checking the source");
            }
            _ => {}
        }
        let transfer = X::attach(job).await?;
        // A successor may have cut over before we got to the source. This fails if there is one.
        let note = read_note(&mut target).await?;
        let mut course = Self { job, orders, report, target, transfer, note };
        if is_open(&course.note) { course.finish().await } else { course.go_on().await }
    }

    fn say_completed(job: &Job, report: &Report) {
        let source =
            if job.orders.is_offline { "the source is as it was" } else { "the source stays closed to writers" };
        report.step(ImportStep::Completed, &format!("the data is here, and {source}; spec.import may be removed"));
    }

    fn say_failed(report: &Report, note: &Note) {
        let cure = format!("to copy again, give the annotation {RETRY_IMPORT_ANNOTATION} a new value");
        report.step(ImportStep::Failed, &format!("{}; {cure}", note.failure));
    }

    pub async fn save(&mut self, edit: impl FnOnce(&mut Note)) -> Result<()> {
        edit(&mut self.note);
        self.target.set_note(&serde_json::json!(self.note).to_string()).await?;
        self.report.recall(&self.note);
        Ok(())
    }

    async fn go_on(&mut self) -> Result<()> {
        self.reopen_source().await?;
        let orders = &self.job.orders;
        if orders.goal == ImportGoal::Abandon {
            self.save(|note| *note = Note { copies: 1, ..Note::default() }).await?;
            self.transfer.withdraw().await?;
            self.report.step(ImportStep::Abandoned, "nothing of ours is left at the source");
            return Ok(());
        }
        if self.note.attempt != orders.attempt {
            self.save(|note| note.stage = Stage::Uncopied).await?;
            if self.note.copies > 0 {
                self.transfer.withdraw().await?;
            }
            // A database takes its encoding and its locale from the spec only when it is made.
            self.target.empty(self.job).await?;
            self.save(|note| {
                *note = Note { attempt: orders.attempt.clone(), sources: note.sources.clone(), ..Note::default() }
            })
            .await?;
        }
        if self.note.stage != Stage::Failed {
            match self.bring_over().await {
                Ok(()) => return self.finish().await,
                Err(Halt::Failed(why)) => self.save(|note| (note.stage, note.failure) = (Stage::Failed, why)).await?,
                Err(Halt::CopyAgain(why)) => {
                    self.save(|note| (note.stage, note.failure) = (Stage::Uncopied, why.clone())).await?;
                    return Err(Halt::CopyAgain(why));
                }
                Err(interrupted) => return Err(interrupted),
            }
        }
        // A slot that nobody reads would fill the source's disk.
        Self::say_failed(self.report, &self.note);
        self.transfer.withdraw().await
    }

    /// Returns past the point of no return.
    async fn bring_over(&mut self) -> Result<()> {
        if self.note.stage == Stage::Uncopied {
            self.copy().await?;
        }
        if self.job.orders.is_offline {
            self.prove().await?;
            self.transfer.check_schema().await?;
            self.transfer.take_the_rest().await?;
            return self.save(|note| note.stage = Stage::Opened).await;
        }
        self.report.step(ImportStep::CatchingUp, "applying what the source has committed since");
        self.report.caught_up_to(Instant::now());
        let mut checked = Instant::now();
        self.transfer.check_schema().await?;
        loop {
            let is_close = Self::catch_up(&mut self.transfer, self.report).await? < CLOSE_BEHIND;
            if checked.elapsed() >= SCHEMA_EVERY {
                self.transfer.check_schema().await?;
                checked = Instant::now();
            }
            if is_close && self.note.proven_at.is_none() {
                self.prove().await?;
            } else if is_close {
                if self.cut_over_if_asked().await? {
                    return Ok(());
                }
                sleep(REST).await;
            }
        }
    }

    /// Gives how long it took.
    async fn catch_up(transfer: &mut X, report: &Report) -> Result<Duration> {
        let began = Instant::now();
        transfer.catch_up().await?;
        report.caught_up_to(began);
        Ok(began.elapsed())
    }

    async fn copy(&mut self) -> Result<()> {
        if self.note.copies >= MOST_COPIES {
            return Err(Halt::Failed(format!(
                "{MOST_COPIES} copies came to nothing, the last since {}",
                self.note.failure
            )));
        }
        if self.note.copies > 0 {
            self.transfer.withdraw().await?;
            self.target.empty(self.job).await?;
        }
        let mut attention = self.await_passed_check().await?;
        let (source, mut sources) =
            (format!("{}:{}", self.job.source.host, self.job.source.port), self.note.sources.clone());
        sources.retain(|former| *former != source);
        let left = |former| {
            format!(
                "if {former} is another server, drop any slot or publication there that begins with {}",
                self.job.orders.name
            )
        };
        attention.extend(sources.iter().map(left));
        sources.push(source);
        let (attempt, copies) = (self.note.attempt.clone(), self.note.copies + 1);
        let failure = "it was interrupted".into();
        self.save(|note| *note = Note { attempt, copies, sources, attention, failure, ..Note::default() }).await?;
        self.report.step(ImportStep::Copying, "copying the schema and the rows, and building the indexes");
        if let Err(halt) = self.transfer.copy().await {
            if let Halt::Interrupted(error) = &halt {
                self.save(|note| note.failure = error.to_string()).await?;
            }
            return Err(halt);
        }
        let (tables, bytes) = self.job.meter.read().map(|read| (read.tables, read.bytes)).unwrap_or_default();
        self.save(|note| {
            (note.stage, note.tables, note.bytes) = (Stage::Copied, tables.cast_signed(), bytes.cast_signed())
        })
        .await
    }

    /// Gives what needs attention.
    async fn await_passed_check(&mut self) -> Result<Vec<String>> {
        loop {
            while !self.target.is_prepared(self.job).await? {
                self.report.step(ImportStep::Waiting, "waiting for the operator to make the databases and the users");
                sleep(REST).await;
            }
            if !self.report.is_refused() {
                self.report.step(ImportStep::Checking, "checking the source");
            }
            let Findings { mut refusals, attention, bytes } = self.transfer.check().await?;
            let volume = nix::sys::statvfs::statvfs(&self.job.paths.volume).map_err(std::io::Error::from)?;
            // The server keeps up to a third of the volume for its logs.
            if bytes > volume.blocks_available() * volume.fragment_size() / 3 * 2 {
                let needed = (bytes * 2).div_ceil(1 << 30);
                refusals
                    .push(format!("the source's {} MiB don't fit; raise spec.storageSize to {needed}Gi", bytes >> 20));
            }
            if refusals.is_empty() {
                return Ok(attention);
            }
            self.report.step(ImportStep::Refused, &refusals.join(". "));
            sleep(CHECK_EVERY).await;
        }
    }

    async fn prove(&mut self) -> Result<()> {
        self.report.step(ImportStep::Proving, "comparing every table with the source's");
        let mut comparison = pin!(tokio::task::spawn_local(self.transfer.begin_comparison().await?));
        let _stop = AbortOnDrop(comparison.abort_handle());
        // A round of catching up that was cut short would leave half a transaction, so each runs to its end.
        while !self.job.orders.is_offline && !comparison.is_finished() {
            Self::catch_up(&mut self.transfer, self.report).await?;
            sleep(REST).await;
        }
        match some_of(comparison.as_mut().await.map_err(std::io::Error::from)??) {
            None => self.save(|note| note.proven_at = Some(Utc::now().trunc_subsecs(0))).await,
            Some(tables) => {
                self.transfer.check_schema().await?;
                let cause = match self.job.orders.is_offline {
                    true => "stop all that writes to the source first",
                    false => "stop what writes to them past the source's log",
                };
                Err(Halt::Failed(format!("these tables differ from the source's: {tables}; {cause}")))
            }
        }
    }

    async fn finish(&mut self) -> Result<()> {
        self.report.step(ImportStep::Opened, "clients enter");
        self.target.tidy(self.job).await?;
        self.transfer.withdraw().await?;
        self.save(|note| note.stage = Stage::Completed).await?;
        Self::say_completed(self.job, self.report);
        Ok(())
    }
}

struct AbortOnDrop(tokio::task::AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
