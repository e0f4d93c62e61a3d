//! Under the least memory limit, with every connection in use, the server stays up.

use std::time::Duration;

use database_operator::api::Engine::{self, Mysql, Postgresql};
use futures::future::join_all;
use serde_json::json;

use crate::common::lab::Subject;
use crate::common::sql::Session;
use crate::common::{eventually, refused};

crate::on_both_engines!(the_least_limit_holds_its_stated_load);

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

async fn the_least_limit_holds_its_stated_load(engine: Engine) {
    // `sorting` is the load that docs/parameters.md states. Each greedy query takes tens of MiB or more.
    let (limit, sorting, greedy) = match engine {
        // When every session grows at full speed the agent ends them too late, as that page says.
        Postgresql => ("256Mi", 6, Vec::new()),
        Mysql => (
            "512Mi",
            30,
            vec![
                "SET sort_buffer_size = 200000000; SELECT count(*) FROM (SELECT concat(n, s) k FROM t ORDER BY k LIMIT 30000) sorted",
                "SELECT sum(length(concat(repeat(s, 4000), n)) + sleep(2)) FROM t WHERE n < 3",
            ],
        ),
    };
    let subject =
        Subject::start(engine, "memory", json!({"replicas": 1, "resources": {"limits": {"memory": limit}}})).await;
    let pods = subject.incarnations().await;
    subject.user.run("CREATE TABLE t (n int, s text); INSERT INTO t VALUES (1, repeat('x', 1500))").await.unwrap();
    for round in 0..15 {
        subject.user.run(&format!("INSERT INTO t SELECT n + {}, s FROM t", 1 << round)).await.unwrap();
    }

    let mut sessions = take_every_connection(&subject).await;
    assert_eq!(run_at_once(&mut sessions, "SELECT count(*), max(s) FROM t").await, sessions.len());
    assert_eq!(run_at_once(&mut sessions[..sorting], SORT).await, sorting);
    run_at_once(&mut sessions, SORT).await;
    if engine == Postgresql {
        let runaway = "SET work_mem = '2GB'; SELECT count(*) FROM (SELECT s || n || g FROM t, generate_series(1, 30) g ORDER BY 1) sorted";
        sessions.clear();
        let mut bystander = eventually("a connection is free", 30, async || subject.user.connect().await).await;
        let mut session = eventually("another is free", 30, async || subject.user.connect().await).await;
        refused(session.run_within(Duration::from_mins(3), runaway).await, &["terminating connection"]).unwrap();
        bystander.run("SELECT 1").await.expect("only the session that took the memory is ended");
    }
    for sql in greedy {
        sessions.clear();
        let enough =
            async || Some(take_every_connection(&subject).await).filter(|all| all.len() >= sorting).ok_or("too few");
        sessions = eventually("the connections are free again", 30, enough).await;
        assert!(run_at_once(&mut sessions, sql).await < sessions.len(), "they can't all fit");
    }
    drop(sessions);
    eventually("it takes writes", 30, async || subject.user.run("INSERT INTO t VALUES (0, '')").await).await;
    let log = subject.db.kubectl("logs db-0").await;
    assert_eq!(log.matches("Start { as_primary").count(), 1, "the server was started again");
    assert_eq!(subject.incarnations().await, pods);
}
