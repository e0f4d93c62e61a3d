//! pgbench beside Patroni, and whether load alone moves a primary.

use std::time::{Duration, Instant};

use database_operator::api::Engine;
use futures::future::join_all;
use serde_json::json;

use crate::common::faults::subjects;
use crate::common::kube::Db;
use crate::common::lab::Subject;
use crate::common::local;
use crate::common::sql::Target;
use crate::patroni::Patroni;
use crate::{median, runs};

/// Gives the transactions a second, if it prints them.
async fn pgbench(user: &Target, ssl_mode: &str, flags: &str) -> Option<f64> {
    let mut command = tokio::process::Command::new(local::programs(Engine::Postgresql, "17.10").join("pgbench"));
    command.env("PGPASSWORD", &user.password).env("PGSSLMODE", ssl_mode).args(flags.split(' '));
    let output = command.args(["-h", &user.host, "-U", &user.user, &user.database]).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn throughput() {
    // With this size, max_wal_size is PostgreSQL's default, as it is under Patroni. That has no TLS, so no client uses it.
    let (db, patroni) = tokio::join!(
        Db::ready(
            Engine::Postgresql,
            "bench",
            json!({"replicas": 3, "storageSize": "6Gi", "tls": {"mode": "Optional"}})
        ),
        Patroni::start()
    );
    let ours = Subject::new(db).await;
    let (users, mut rates) = ([&ours.user, &patroni.user], [Vec::new(), Vec::new()]);
    for user in users {
        pgbench(user, "disable", "-i -q -s 8").await;
    }
    for _ in 0..runs() {
        for (user, rates) in users.iter().zip(&mut rates) {
            rates.push(pgbench(user, "disable", "-c 8 -j 2 -T 10").await.unwrap());
        }
    }
    let (own, peer) = (median(&rates[0]), median(&rates[1]));
    println!("pgbench: {own:.0} tps, {:.2} of Patroni's {peer:.0} (medians of {rates:.0?})", own / peer);
}

/// Both engines at once, each with enough clients to use both cores alone.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn saturation() {
    const SECONDS: u64 = 600;
    let subjects = subjects("bench", 3).await;
    let (postgresql, mysql) = (&subjects[0].user, &subjects[1].user);
    pgbench(postgresql, "require", "-i -q -s 8").await;
    mysql.run("CREATE TABLE accounts (id int PRIMARY KEY, balance bigint); CREATE TABLE history (id serial PRIMARY KEY, account int)").await.unwrap();
    let end = Instant::now() + Duration::from_secs(SECONDS);
    let client = async |_| {
        let (mut session, mut commits) = (mysql.connect().await.unwrap(), 0);
        while Instant::now() < end {
            let id = rand::random::<u16>();
            let update = format!("INSERT INTO accounts VALUES ({id}, 1) ON DUPLICATE KEY UPDATE balance = balance + 1");
            let rest =
                format!("SELECT balance FROM accounts WHERE id = {id}; INSERT INTO history (account) VALUES ({id})");
            session.run(&format!("BEGIN; {update}; {rest}; COMMIT")).await.unwrap();
            commits += 1;
        }
        commits
    };
    let flags = format!("-c 16 -j 2 -T {SECONDS}");
    let (tps, commits) = tokio::join!(pgbench(postgresql, "require", &flags), join_all((0..16).map(client)));
    let load = std::fs::read_to_string("/proc/loadavg").unwrap();
    println!(
        "{:.0} tps on PostgreSQL and {} on MySQL; load {load}",
        tps.unwrap(),
        commits.iter().sum::<u64>() / SECONDS
    );
    for subject in &subjects {
        assert_eq!(subject.db.status().await.epoch, Some(1), "load alone moved the primary of {:?}", subject.db.engine);
    }
}
