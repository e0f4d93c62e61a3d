//! Under the least memory limit, with every connection in use, the server stays up.

use std::time::Duration;

use database_operator::api::Engine::{self, Mysql, Postgresql};
use futures::future::join_all;
use serde_json::json;

use crate::common::lab::Subject;
use crate::common::sql::Session;
use crate::common::{eventually, refused};

crate::on_both_engines!(the_least_limit_holds_its_stated_load, sessions_that_take_too_much_are_ended);

const SORT: &str = "SELECT count(*) FROM (SELECT DISTINCT concat(n, left(s, 200)) AS k FROM t ORDER BY k) sorted";

async fn take_every_connection(subject: &Subject) -> Vec<Session> {
    let mut sessions = Vec::new();
    loop {
        match subject.user.connect().await {
            Ok(session) => sessions.push(session),
            Err(error) if error.contains("Too many connections") || error.contains("reserved") => return sessions,
            Err(error) => assert!(error.contains("in time"), "{error}"),
        }
    }
}

/// Gives how many succeeded.
async fn run_at_once(sessions: &mut [Session], sql: &str) -> usize {
    let outcomes = join_all(sessions.iter_mut().map(|session| session.run_within(Duration::from_mins(3), sql))).await;
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    println!("{} of {} failed, such as with {:?}: {sql}", failures.len(), sessions.len(), failures.first());
    sessions.len() - failures.len()
}

/// A Database of one member at the engine's least limit, with a table of 50 MB.
struct Small {
    subject: Subject,
    pods: Vec<(String, i32)>,
    /// How many sessions can sort at once, as docs/parameters.md states.
    stated_load: usize,
}

impl Small {
    async fn start(engine: Engine, test: &str) -> Self {
        let (limit, stated_load) = if engine == Postgresql { ("256Mi", 6) } else { ("512Mi", 30) };
        let subject =
            Subject::start(engine, test, json!({"replicas": 1, "resources": {"limits": {"memory": limit}}})).await;
        let pods = subject.incarnations().await;
        subject.user.run("CREATE TABLE t (n int, s text); INSERT INTO t VALUES (1, repeat('x', 1500))").await.unwrap();
        for round in 0..15 {
            subject.user.run(&format!("INSERT INTO t SELECT n + {}, s FROM t", 1 << round)).await.unwrap();
        }
        Self { subject, pods, stated_load }
    }

    /// Runs the stated load, and then the same query on every connection.
    async fn sort(&self) {
        let mut sessions = take_every_connection(&self.subject).await;
        assert_eq!(run_at_once(&mut sessions, "SELECT count(*), max(s) FROM t").await, sessions.len());
        assert_eq!(run_at_once(&mut sessions[..self.stated_load], SORT).await, self.stated_load);
        run_at_once(&mut sessions, SORT).await;
    }

    async fn assert_it_stayed_up(&self) {
        let subject = &self.subject;
        eventually("it takes writes", 30, async || subject.user.run("INSERT INTO t VALUES (0, '')").await).await;
        let log = subject.db.kubectl("logs db-0").await;
        assert_eq!(log.matches("Start { as_primary").count(), 1, "the server was started again");
        assert_eq!(subject.incarnations().await, self.pods);
    }
}

async fn the_least_limit_holds_its_stated_load(engine: Engine) {
    let small = Small::start(engine, "memory").await;
    small.sort().await;
    small.assert_it_stayed_up().await;
}

/// This goes past the stated load, on a server that has already run it.
async fn sessions_that_take_too_much_are_ended(engine: Engine) {
    let small = Small::start(engine, "greedy").await;
    small.sort().await;
    match engine {
        Postgresql => run_one_greedy_session(&small.subject).await,
        Mysql => run_greedy_sessions(&small).await,
    }
    small.assert_it_stayed_up().await;
}

/// When every session grows at full speed the agent ends them too late, as docs/parameters.md says.
async fn run_one_greedy_session(subject: &Subject) {
    let runaway = "SET work_mem = '2GB'; SELECT count(*) FROM (SELECT s || n || g FROM t, generate_series(1, 30) g ORDER BY 1) sorted";
    let mut bystander = eventually("a connection is free", 30, async || subject.user.connect().await).await;
    let mut session = eventually("another is free", 30, async || subject.user.connect().await).await;
    refused(session.run_within(Duration::from_mins(3), runaway).await, &["terminating connection"]).unwrap();
    bystander.run("SELECT 1").await.expect("only the session that took the memory is ended");
}

/// Each query takes tens of MiB or more.
async fn run_greedy_sessions(small: &Small) {
    for sql in [
        "SET sort_buffer_size = 200000000; SELECT count(*) FROM (SELECT concat(n, s) k FROM t ORDER BY k LIMIT 30000) sorted",
        "SELECT sum(length(concat(repeat(s, 4000), n)) + sleep(2)) FROM t WHERE n < 3",
    ] {
        let enough = async || {
            Some(take_every_connection(&small.subject).await)
                .filter(|all| all.len() >= small.stated_load)
                .ok_or("too few")
        };
        let mut sessions = eventually("the connections are free again", 30, enough).await;
        assert!(run_at_once(&mut sessions, sql).await < sessions.len(), "they can't all fit");
    }
}
