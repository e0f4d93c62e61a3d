//! An application whose right state is always known: tellers move money between accounts, and keep their own record.
//!
//! It runs as managed users, over TLS, through the Services. Every member and every restore must equal that record,
//! table by table.

mod clients;
pub mod record;
pub mod schema;
pub mod table;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use database_operator::util::{Task, lock};
use futures::future::join_all;
use kube::ResourceExt;
use serde_json::{Value, json};

use self::clients::Books;
use self::schema::{Shape, TELLERS};
use self::table::Difference;
use super::faults::Load;
use super::lab::Subject;
use super::sql::{Session, Target};
use super::{eventually, same};

/// The `users` that the Database must declare.
pub fn users() -> Vec<Value> {
    [("teller", "readwrite"), ("migrator", "readwrite"), ("analyst", "readonly"), ("keeper", "admin")]
        .map(|(name, privileges)| json!({"name": name, "privileges": privileges}))
        .into()
}

/// A declared user's account at the primary Service.
pub async fn account(subject: &Subject, user: &str) -> Target {
    let secret = subject.db.secret(&format!("user-{user}")).await;
    Target { user: secret["username"].clone(), password: secret["password"].clone(), ..subject.user.clone() }
}

/// A time at which transfers may be under way, but no migration.
#[derive(Clone)]
pub struct Moment {
    pub time: DateTime<Utc>,
    shape: Shape,
}

pub struct Bank {
    pub teller: Target,
    pub migrator: Target,
    pub analyst: Target,
    pub keeper: Target,
    /// Whoever changes the schema notes it here.
    pub shape: Mutex<Shape>,
    books: Arc<Books>,
    clients: Vec<Task>,
}

impl Bank {
    /// Makes the tables, and returns once transfers are being acknowledged.
    pub async fn open(subject: &Subject, seed: u64) -> Self {
        let mut bank = Self {
            teller: account(subject, "teller").await,
            migrator: account(subject, "migrator").await,
            analyst: account(subject, "analyst").await,
            keeper: account(subject, "keeper").await,
            shape: Mutex::default(),
            books: Arc::default(),
            clients: Vec::new(),
        };
        let mut session = eventually("the migrator logs in", 30, async || bank.migrator.connect().await).await;
        for statement in schema::creation() {
            session.run(&statement).await.expect(&statement);
        }
        bank.verify(subject).await;
        let (teller, reader) =
            (subject.as_in_secret(&bank.teller, "host").await, subject.as_in_secret(&bank.analyst, "read-host").await);
        bank.migrator = subject.as_in_secret(&bank.migrator, "host").await;
        let tellers =
            (0..TELLERS).map(|id| Task::spawn(Arc::clone(&bank.books).teller(id, seed, vec![teller.clone()])));
        let auditor = Task::spawn(Arc::clone(&bank.books).auditor(reader));
        bank.clients = tellers.chain([auditor]).collect();
        bank.await_commits(30).await;
        let is_audited = async || same(lock(&bank.books.audits).right > 0, true);
        eventually("the read Service answers", 30, is_audited).await;
        bank
    }

    /// The same on a server that isn't ours, under one account.
    pub async fn open_at(server: &Target) -> Self {
        for statement in schema::creation() {
            server.run(&statement).await.expect(&statement);
        }
        let [teller, migrator, analyst, keeper] = std::array::from_fn(|_| server.clone());
        let mut bank = Self {
            teller,
            migrator,
            analyst,
            keeper,
            shape: Mutex::default(),
            books: Arc::default(),
            clients: Vec::new(),
        };
        bank.send_tellers_to(std::slice::from_ref(server));
        bank.await_commits(30).await;
        bank
    }

    /// From now on the tellers write to whichever side lets them, and it is `subject` that must equal the record.
    pub async fn move_to(&mut self, subject: &Subject) {
        let former = std::mem::replace(&mut self.teller, account(subject, "teller").await);
        (self.migrator, self.analyst) = (account(subject, "migrator").await, account(subject, "analyst").await);
        self.send_tellers_to(&[former, self.teller.clone()]);
    }

    fn send_tellers_to(&mut self, servers: &[Target]) {
        self.clients =
            (0..TELLERS).map(|id| Task::spawn(Arc::clone(&self.books).teller(id, 1, servers.to_vec()))).collect();
    }

    /// The tellers work flat out for a moment, so that whatever comes next meets commits in flight.
    pub async fn rush(&self, length: Duration) {
        *lock(&self.books.rush_until) = Some(Instant::now() + length);
        self.await_commits(180).await;
    }

    pub fn moment(&self) -> Moment {
        Moment { time: Utc::now(), shape: lock(&self.shape).clone() }
    }

    /// Holds up the tellers, settles the record, and waits until every member equals it.
    pub async fn verify(&self, subject: &Subject) {
        let _closed = self.books.counter.write().await;
        eventually("the unknown transfers are settled", 60, async || self.settle().await).await;
        let (now, members) = (self.moment(), subject.db.members().await);
        assert_eq!(members.len(), subject.db.status().await.members.len());
        join_all(members.iter().map(async |pod| {
            let member = Target { host: subject.at(pod).host, ca: subject.user.ca.clone(), ..self.analyst.clone() };
            let what = format!("{} of {} equals the record", pod.name_any(), subject.db.namespace);
            eventually(&what, 180, async || self.compare(&member, &now).await).await;
        }))
        .await;
        let audits = lock(&self.books.audits);
        assert!(audits.wrong.is_empty(), "the read Service gave wrong totals: {:?}", audits.wrong);
    }

    /// Asks the primary which of the unknown transfers it has.
    async fn settle(&self) -> Result<(), String> {
        let mut session = self.teller.connect().await?;
        // A transfer that is still committing holds its teller's tally, so this waits for its end.
        session.run_within(Duration::from_secs(10), "UPDATE tallies SET done = done").await?;
        let found = self.find_doubtful(&mut session, Utc::now()).await?;
        lock(&self.books.record).settle(&found);
        Ok(())
    }

    async fn find_doubtful(&self, session: &mut Session, time: DateTime<Utc>) -> Result<BTreeSet<usize>, String> {
        let ids: String = lock(&self.books.record).doubtful_at(time).iter().map(|id| format!(", {id}")).collect();
        let found = session.run(&format!("SELECT id FROM transfers WHERE id IN (-1{ids})")).await?;
        Ok(found.lines().map(|id| id.parse().unwrap()).collect())
    }

    /// Succeeds if `server` holds exactly what was committed before `moment`. The record must have been settled since.
    ///
    /// A transfer that was committing just then may be there or not, but in every table alike.
    pub async fn compare(&self, server: &Target, moment: &Moment) -> Result<(), String> {
        let mut session = server.connect().await?;
        let found = self.find_doubtful(&mut session, moment.time).await?;
        let transfers = lock(&self.books.record).committed_at(moment.time, &found);
        let tables = schema::expected(&transfers, &moment.shape);

        let catalog = session.run(&schema::catalog_query(server.engine)).await?;
        let difference = Difference::between(&schema::expected_catalog(&tables, &moment.shape), &catalog);
        if !difference.is_empty() {
            return Err(format!("the schema differs: {}", difference.show(String::clone)));
        }
        for table in tables {
            let Some(difference) = table.compare(server.engine, &mut session).await? else { continue };
            let explain = |row: &String| match row.split('|').next().unwrap().parse() {
                Ok(id) if table.name == "transfers" => format!("{row}: {}", lock(&self.books.record).describe(id)),
                _ => row.clone(),
            };
            return Err(format!("{} differs at {}: {}", table.name, moment.time, difference.show(explain)));
        }
        Ok(())
    }

    /// Stops the clients. The record stays.
    pub async fn close(&mut self, subject: &Subject) {
        self.clients.clear();
        self.verify(subject).await;
    }

    /// In seconds.
    pub fn longest_gap(&self, since: DateTime<Utc>) -> f32 {
        lock(&self.books.record).longest_gap(since).as_seconds_f32()
    }

    pub fn summary(&self) -> String {
        format!("{}; {} audits", lock(&self.books.record).summary(), lock(&self.books.audits).right)
    }

    /// The end of the record, and the tellers' errors from `since` on.
    pub fn report(&self, since: DateTime<Utc>) -> String {
        let errors = lock(&self.books.errors).clone();
        let errors = errors.iter().filter(|(time, _)| *time >= since).map(|(time, error)| format!("{time} {error}"));
        let latest = lock(&self.books.record).latest(8);
        [self.summary()].into_iter().chain(latest).chain(errors.take(40)).collect::<Vec<_>>().join("\n")
    }
}

impl Load for Bank {
    const CAUSES_LAG: bool = true;

    async fn await_commits(&self, seconds: u64) {
        let count = || lock(&self.books.record).acknowledged;
        let wanted = count() + 6;
        eventually("transfers go on", seconds, async || same(count().min(wanted), wanted)).await;
    }
}
