//! The bank's clients, which run for as long as it is open. Each connects anew after any error, as a pool would.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::Utc;
use database_operator::api::Engine;
use database_operator::util::lock;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::RwLock;
use tokio::time::sleep;

use super::record::Record;
use super::schema::{ACCOUNTS, TOTAL, statements};
use crate::common::sql::{Session, Target};

/// A client gives up on a statement after this long. That also makes commits whose outcome is unknown.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between a client's statements. Two cores must have room for six servers and their faults.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Books {
    pub record: Mutex<Record>,
    /// Each transfer holds it to read. Whoever holds it to write knows that no teller is at work.
    pub counter: RwLock<()>,
    /// Until then tellers don't pause between transfers.
    pub rush_until: Mutex<Option<Instant>>,
    pub audits: Mutex<Audits>,
    /// For a failure's report. One that repeats is noted once.
    pub errors: Mutex<Vec<(chrono::DateTime<Utc>, String)>>,
}

#[derive(Default)]
pub struct Audits {
    pub right: usize,
    pub wrong: Vec<String>,
}

impl Books {
    fn note(&self, error: String) {
        let mut errors = lock(&self.errors);
        if errors.last().is_none_or(|(_, last)| *last != error) {
            errors.push((Utc::now(), error));
        }
    }

    /// After each error it tries the next of the `servers`.
    pub async fn teller(self: Arc<Self>, teller: usize, seed: u64, servers: Vec<Target>) {
        let mut random = StdRng::seed_from_u64(seed.wrapping_add(teller as u64));
        for server in servers.iter().cycle() {
            let Err(error) = self.transfer_until_error(teller, &mut random, server).await;
            self.note(error);
            sleep(PAUSE).await;
        }
    }

    async fn transfer_until_error(
        &self,
        teller: usize,
        random: &mut StdRng,
        primary: &Target,
    ) -> Result<std::convert::Infallible, String> {
        let mut session = primary.connect().await?;
        // At MySQL's default level, an update of a table without a key locks every row, and tellers would take turns.
        if primary.engine == Engine::Mysql {
            session.run_within(PATIENCE, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
        }
        loop {
            self.transfer(teller, random, &mut session).await?;
            if lock(&self.rush_until).is_none_or(|end| end < Instant::now()) {
                sleep(PAUSE).await;
            }
        }
    }

    async fn transfer(&self, teller: usize, random: &mut StdRng, session: &mut Session) -> Result<(), String> {
        let _at_work = self.counter.read().await;
        let payer = random.random_range(0..ACCOUNTS);
        let payee = (payer + random.random_range(1..ACCOUNTS)) % ACCOUNTS;
        let transfer = lock(&self.record).begin(teller, payer, payee, random.random_range(1..10));
        session.run_within(PATIENCE, &statements(transfer)).await?;
        let sent = lock(&self.record).committing(transfer.id);
        session.run_within(PATIENCE, "COMMIT").await?;
        lock(&self.record).acknowledge(transfer.id, sent);
        Ok(())
    }

    /// Whichever member answers, and however far behind it is, it must never show a part of a transfer.
    pub async fn auditor(self: Arc<Self>, readers: Target) {
        loop {
            sleep(PAUSE).await;
            let Ok(mut session) = readers.connect().await else { continue };
            // It moves on now and then, so that it meets every member.
            for _ in 0..20 {
                let Ok(sum) = session.run_within(PATIENCE, "SELECT sum(balance) FROM accounts").await else { break };
                if sum == TOTAL.to_string() {
                    lock(&self.audits).right += 1;
                } else {
                    lock(&self.audits).wrong.push(format!("{sum} at {}", Utc::now()));
                }
                sleep(PAUSE).await;
            }
        }
    }
}
