//! An application's view of a fault: commits numbered rows, and knows which were acknowledged and when.
//!
//! Two kinds of client write at once: sessions that stay open and reconnect on error, and a new connection
//! every 100 ms.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use database_operator::util::Task;
use tokio::time::sleep;

use super::sql::Target;
use super::{eventually, same};

#[derive(Clone, Default)]
pub struct Book {
    next: Arc<AtomicI64>,
    /// With the time, unless it came from a client aside.
    acknowledged: Arc<Mutex<BTreeMap<i64, Option<Instant>>>>,
    is_aside: bool,
}

pub struct Ledger {
    pub book: Arc<Book>,
    clients: Vec<Task>,
}

impl Book {
    /// For a client whose rows must survive, but whose commits don't show that the Service works.
    pub fn aside(&self) -> Self {
        Self { is_aside: true, ..self.clone() }
    }

    async fn commit(&self, run: impl AsyncFnOnce(String) -> Result<String, String>) -> bool {
        let row = self.next.fetch_add(1, Ordering::Relaxed);
        let acknowledged = run(format!("INSERT INTO ledger VALUES ({row})")).await.is_ok();
        if acknowledged {
            self.acknowledged.lock().unwrap().insert(row, (!self.is_aside).then(Instant::now));
        }
        acknowledged
    }

    /// `target` says where to connect at the moment.
    pub async fn hold_session(self: Arc<Self>, target: impl Fn() -> Target) {
        loop {
            if let Ok(mut session) = target().connect().await {
                while self.commit(async |sql| session.run(&sql).await).await {
                    sleep(Duration::from_millis(10)).await;
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn connect_anew(self: Arc<Self>, target: impl Fn() -> Target) {
        let mut attempts = tokio::task::JoinSet::new();
        loop {
            let (book, target) = (Arc::clone(&self), target());
            attempts.spawn(async move { book.commit(async |sql| target.run(&sql).await).await });
            while attempts.try_join_next().is_some() {}
            sleep(Duration::from_millis(100)).await;
        }
    }
}

impl Ledger {
    /// Returns once rows are being acknowledged.
    pub async fn start(target: impl Fn() -> Target + Clone + Send + Sync + 'static) -> Self {
        let create = "CREATE TABLE IF NOT EXISTS ledger (id BIGINT PRIMARY KEY)";
        eventually("the ledger's table exists", 30, async || target().run(create).await).await;
        Self::in_existing_table(target).await
    }

    pub async fn in_existing_table(target: impl Fn() -> Target + Clone + Send + Sync + 'static) -> Self {
        let book = Arc::new(Book { next: Arc::new(chrono::Utc::now().timestamp_micros().into()), ..Book::default() });
        let held = || Task::spawn(Arc::clone(&book).hold_session(target.clone()));
        let clients = vec![held(), held(), Task::spawn(Arc::clone(&book).connect_anew(target.clone()))];
        let ledger = Self { book, clients };
        ledger.await_commits(30).await;
        ledger
    }

    pub fn count(&self) -> usize {
        self.book.acknowledged.lock().unwrap().values().flatten().count()
    }

    /// Waits for some more rows to be acknowledged.
    pub async fn await_commits(&self, seconds: u64) {
        let wanted = self.count() + 30;
        eventually("writes go on", seconds, async || same(self.count().min(wanted), wanted)).await;
    }

    /// The longest time without an acknowledgement, from `since` until now.
    pub fn longest_gap(&self, since: Instant) -> Duration {
        self.gaps(since).first().copied().unwrap_or_default()
    }

    /// All the times without one, longest first.
    pub fn gaps(&self, since: Instant) -> Vec<Duration> {
        let mut times: Vec<_> =
            self.book.acknowledged.lock().unwrap().values().flatten().copied().chain([Instant::now()]).collect();
        times.sort();
        let mut gaps: Vec<_> = times.windows(2).filter(|pair| pair[1] >= since).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort_by(|a, b| b.cmp(a));
        gaps
    }

    /// Stops writing. Checks that no acknowledged row is missing, and that all `members` end with the same rows.
    pub async fn verify(mut self, members: &[Target]) {
        self.clients.clear();
        let stored = eventually("the members hold equal rows", 60, async || {
            let mut all = BTreeSet::new();
            for member in members {
                let rows = member.run("SELECT id FROM ledger").await?;
                all.insert(rows.lines().map(|row| row.parse().unwrap()).collect::<BTreeSet<i64>>());
            }
            same(all.len(), 1).map(|()| all.pop_first().unwrap())
        })
        .await;
        let acknowledged = self.book.acknowledged.lock().unwrap();
        let lost: Vec<_> = acknowledged.keys().filter(|row| !stored.contains(row)).collect();
        assert!(lost.is_empty(), "{} of {} acknowledged rows are lost: {lost:?}", lost.len(), acknowledged.len());
    }
}
