//! Tells the agent how the import is doing. Each change causes a pass, so figures are told only now and then.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use super::note::Note;
use crate::backup::output::tell;
use crate::engine::import::Meter;
use crate::protocol::{ImportState, ImportStep};
use crate::util::truncate;

const EVERY: Duration = Duration::from_secs(2);
const LONGEST_MESSAGE: usize = 6000;

#[derive(Default)]
pub struct Report {
    state: RefCell<ImportState>,
    /// All that the source had committed by then is here.
    caught_up: Cell<Option<Instant>>,
}

impl Report {
    pub fn step(&self, step: ImportStep, message: &str) {
        let mut state = self.state.borrow_mut();
        let message = truncate(message, LONGEST_MESSAGE);
        if (state.step, state.message.as_str()) != (step, message) {
            tracing::info!("import: {step:?}: {message}");
            (state.step, state.message, state.seconds_left) = (step, message.into(), None);
            if step.is_open() || matches!(step, ImportStep::Failed | ImportStep::Copying) {
                self.caught_up.set(None);
                state.lag_seconds = None;
            }
            tell(&*state);
        }
    }

    /// A source that can't even be checked needs a person more likely than not.
    pub fn trouble(&self, error: &str) {
        let ImportState { step: current, proven_at, .. } = *self.state.borrow();
        match current {
            ImportStep::Checking | ImportStep::Refused if proven_at.is_none() => self.step(
                ImportStep::Refused,
                &format!(
                    "the source can't be checked: {error}; check the URI, and add sslmode=disable if it has no TLS"
                ),
            ),
            ImportStep::Failed => tracing::warn!("import: can't clear up at the source yet: {error}"),
            ImportStep::Opened => self.step(current, &format!("can't clear up at the source yet: {error}")),
            _ => self.step(ImportStep::Waiting, &format!("it was interrupted, and will go on: {error}")),
        }
    }

    pub fn is_refused(&self) -> bool {
        self.state.borrow().step == ImportStep::Refused
    }

    /// Shows what a note has, with the next step.
    pub fn recall(&self, note: &Note) {
        let mut state = self.state.borrow_mut();
        (state.tables, state.tables_copied, state.bytes, state.bytes_copied) =
            (note.tables, note.tables, note.bytes, note.bytes);
        (state.proven_at, state.attention) = (note.proven_at, note.attention.clone());
    }

    pub fn caught_up_to(&self, moment: Instant) {
        self.caught_up.set(Some(moment));
    }

    pub async fn keep_telling(&self, meter: &Meter) {
        loop {
            tokio::time::sleep(EVERY).await;
            let mut state = self.state.borrow_mut();
            state.lag_seconds = self.caught_up.get().map(|moment| moment.elapsed().as_secs().cast_signed());
            state.seconds_left = None;
            if let Some(read) = meter.read().filter(|_| state.step == ImportStep::Copying) {
                (state.tables, state.tables_copied) = (read.tables.cast_signed(), read.tables_copied.cast_signed());
                (state.bytes, state.bytes_copied) = (read.bytes.cast_signed(), read.bytes_copied.cast_signed());
                let rest = u128::from(read.bytes - read.bytes_copied) * read.began.elapsed().as_millis() / 1000;
                state.seconds_left = rest.checked_div(read.bytes_copied.into()).and_then(|left| left.try_into().ok());
            }
            // Until the note is read, an earlier importer's word is the better one.
            if !state.message.is_empty() {
                tell(&*state);
            }
        }
    }
}
