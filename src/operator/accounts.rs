//! Runs each Database's sync of users and databases outside its pass, and remembers how it ended.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kube::Client;
use tokio::sync::Semaphore;
use tracing::Instrument;

use super::queue::{Lane, Queue};
use super::scripts;
use crate::api::Engine;
use crate::api::names::Names;
use crate::engine::accounts::{Accounts, Refused};
use crate::plan::{AccountsProgress, Contact};
use crate::protocol::{Ordinal, Record};
use crate::tls::Identity;
use crate::util::{Task, backoff, lock};

const SYNC_TIMEOUT: Duration = Duration::from_secs(300);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// After a start every Database is due. A slow one gives up its place, so that it holds up no other.
const AT_ONCE: usize = 8;
const PLACE_KEPT: Duration = Duration::from_millis(500);

pub struct AccountSyncs {
    reader: Client,
    places: Arc<Semaphore>,
    queue: Arc<Queue>,
    resync: Duration,
    attempts: Mutex<HashMap<Names, Attempt>>,
}

/// Where a Database's primary is, and the digest that its agent gives of the server's users and databases.
pub struct Primary {
    pub address: IpAddr,
    pub accounts: Option<String>,
}

impl Primary {
    pub fn at(address: IpAddr, record: Option<&Record>, agents: &BTreeMap<Ordinal, Contact>) -> Self {
        let state = record.and_then(|record| agents.get(&record.primary_ordinal()?)?.state.as_ref());
        Self { address, accounts: state.and_then(|state| state.configuration.as_ref()?.accounts.clone()) }
    }
}

struct Attempt {
    digest: String,
    /// As it was when the attempt began.
    primary: Primary,
    has_scripts: bool,
    progress: Arc<Mutex<Progress>>,
    _task: Task,
}

#[derive(Clone, Default)]
struct Progress {
    outcome: Option<Result<Refused, String>>,
    failures: u32,
    /// `None` while it runs.
    again_at: Option<Instant>,
}

impl AccountSyncs {
    pub fn new(reader: Client, queue: Arc<Queue>, resync: Duration) -> Self {
        Self { reader, places: Arc::new(Semaphore::new(AT_ONCE)), queue, resync, attempts: Mutex::default() }
    }

    /// `primary` is where the primary is now. An attempt that still runs elsewhere may never get an answer.
    pub fn progress(&self, names: &Names, primary: Option<Primary>) -> AccountsProgress {
        lock(&self.attempts).get(names).map_or_else(AccountsProgress::default, |attempt| {
            let progress = lock(&attempt.progress);
            let has_moved = primary.as_ref().is_none_or(|primary| primary.address != attempt.primary.address);
            let accounts = primary.and_then(|primary| primary.accounts);
            let has_drifted = accounts.is_some() && accounts != attempt.primary.accounts;
            let due = progress.again_at.map_or(has_moved, |at| has_drifted || at <= Instant::now());
            AccountsProgress { digest: Some(attempt.digest.clone()), outcome: progress.outcome.clone(), due }
        })
    }

    /// Replaces the attempt that is running, if one is. One that may be in an `initSQL` ends first, and then queues a pass.
    pub fn start(
        &self,
        names: &Names,
        engine: Engine,
        primary: Primary,
        operator: Identity,
        mut accounts: Accounts,
        digest: String,
    ) {
        let mut attempts = lock(&self.attempts);
        let must_end_first = |running: &Attempt| {
            running.has_scripts
                && running.primary.address == primary.address
                && lock(&running.progress).again_at.is_none()
        };
        if attempts.get(names).is_some_and(must_end_first) {
            return;
        }
        let has_scripts = accounts.databases.iter().any(|database| database.init_sql.is_some());
        let former = attempts.remove(names).filter(|attempt| attempt.digest == digest);
        let known = former.map(|attempt| lock(&attempt.progress).clone()).unwrap_or_default();
        let progress = Arc::new(Mutex::new(Progress { again_at: None, ..known }));
        let (shared, queue, resync, owner) =
            (Arc::clone(&progress), Arc::clone(&self.queue), self.resync, names.clone());
        let (reader, places, address) = (self.reader.clone(), Arc::clone(&self.places), primary.address);
        let sync = async move {
            accounts.scripts = Box::pin(scripts::read(&reader, &owner.namespace, &accounts.databases)).await;
            let place = places.acquire().await;
            // Boxed, since a task's own memory stays until the attempt is replaced.
            let mut syncing = Box::pin(crate::engine::sync_accounts(engine, address, &operator, &accounts));
            let mut ended = tokio::time::timeout(PLACE_KEPT, &mut syncing).await;
            drop(place);
            if ended.is_err() {
                ended = tokio::time::timeout(SYNC_TIMEOUT, syncing).await;
            }
            let outcome = ended.unwrap_or(Err(crate::engine::Error::Stuck));
            let mut progress = lock(&shared);
            progress.failures = if outcome.is_ok() { 0 } else { progress.failures + 1 };
            let pause = match &outcome {
                // A little short, so that the next regular pass finds it due.
                Ok(refused) if refused.problems.is_empty() => resync.mul_f32(0.8),
                Ok(_) => LONGEST_RETRY,
                Err(error) => {
                    tracing::warn!("can't apply users and databases: {error}");
                    backoff(progress.failures, LONGEST_RETRY)
                }
            };
            (progress.outcome, progress.again_at) =
                (Some(outcome.map_err(|error| error.to_string())), Some(Instant::now() + pause));
            queue.add(owner, Lane::Routine);
        };
        attempts.insert(
            names.clone(),
            Attempt { digest, primary, has_scripts, progress, _task: Task::spawn(sync.in_current_span()) },
        );
    }

    pub fn forget(&self, names: &Names) {
        lock(&self.attempts).remove(names);
    }
}
