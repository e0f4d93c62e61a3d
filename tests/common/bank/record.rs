//! The clients' own record: every transfer that they tried, and what they were told of it.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Its place in the record.
    pub id: usize,
    pub teller: usize,
    pub payer: usize,
    pub payee: usize,
    pub amount: i64,
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// No `COMMIT` was sent, so it must be nowhere.
    Abandoned,
    /// `COMMIT` was sent, and no success came back. It may be there or not, until the record is settled.
    Unknown { sent: DateTime<Utc> },
    /// It committed at some time between these two.
    Committed { sent: DateTime<Utc>, known: DateTime<Utc> },
    /// It was unknown, and then found missing. It must never appear.
    Vanished,
}

#[derive(Default)]
pub struct Record {
    entries: Vec<(Transfer, Outcome)>,
    pub acknowledged: usize,
    /// How many unknown ones turned out to be committed.
    pub surfaced: usize,
    pub vanished: usize,
}

impl Record {
    pub fn begin(&mut self, teller: usize, payer: usize, payee: usize, amount: i64) -> Transfer {
        let transfer = Transfer { id: self.entries.len(), teller, payer, payee, amount };
        self.entries.push((transfer, Outcome::Abandoned));
        transfer
    }

    /// To be called before `COMMIT` is sent. Gives the time.
    pub fn committing(&mut self, id: usize) -> DateTime<Utc> {
        let sent = Utc::now();
        self.entries[id].1 = Outcome::Unknown { sent };
        sent
    }

    pub fn acknowledge(&mut self, id: usize, sent: DateTime<Utc>) {
        self.entries[id].1 = Outcome::Committed { sent, known: Utc::now() };
        self.acknowledged += 1;
    }

    /// The transfers of which the clients can't tell whether they committed before `time`.
    pub fn doubtful_at(&self, time: DateTime<Utc>) -> Vec<usize> {
        let is_doubtful = |outcome: &Outcome| match *outcome {
            Outcome::Unknown { sent } => sent <= time,
            Outcome::Committed { sent, known } => sent <= time && time <= known,
            Outcome::Abandoned | Outcome::Vanished => false,
        };
        self.entries.iter().filter(|(_, outcome)| is_doubtful(outcome)).map(|(transfer, _)| transfer.id).collect()
    }

    /// The transfers before `time`, given which of the doubtful ones were `found`.
    pub fn committed_at(&self, time: DateTime<Utc>, found: &BTreeSet<usize>) -> Vec<Transfer> {
        let is_certain = |outcome: &Outcome| matches!(*outcome, Outcome::Committed { known, .. } if known < time);
        let counts = |(transfer, outcome): &&(Transfer, Outcome)| is_certain(outcome) || found.contains(&transfer.id);
        self.entries.iter().filter(counts).map(|(transfer, _)| *transfer).collect()
    }

    /// Gives each unknown transfer its outcome for good. None of them may still be under way.
    pub fn settle(&mut self, found: &BTreeSet<usize>) {
        for (transfer, outcome) in &mut self.entries {
            let Outcome::Unknown { sent } = *outcome else { continue };
            if found.contains(&transfer.id) {
                *outcome = Outcome::Committed { sent, known: Utc::now() };
                self.surfaced += 1;
            } else {
                *outcome = Outcome::Vanished;
                self.vanished += 1;
            }
        }
    }

    /// The longest time from `since` on in which no commit was acknowledged. Nothing may have been settled since.
    pub fn longest_gap(&self, since: DateTime<Utc>) -> TimeDelta {
        let acknowledged = self.entries.iter().filter_map(|(_, outcome)| match *outcome {
            Outcome::Committed { known, .. } if known > since => Some(known),
            _ => None,
        });
        let mut times: Vec<_> = acknowledged.chain([since]).collect();
        times.sort();
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
    }

    /// What the clients know of a transfer, for a failure's report.
    pub fn describe(&self, id: usize) -> String {
        self.entries.get(id).map_or(format!("nobody began transfer {id}"), |entry| format!("{entry:?}"))
    }

    pub fn summary(&self) -> String {
        let Self { entries, acknowledged, surfaced, vanished } = self;
        format!(
            "{} transfers begun, {acknowledged} acknowledged; of the unknown, {surfaced} committed and {vanished} didn't",
            entries.len()
        )
    }

    pub fn latest(&self, count: usize) -> Vec<String> {
        (self.entries.len().saturating_sub(count)..self.entries.len()).map(|id| self.describe(id)).collect()
    }
}
