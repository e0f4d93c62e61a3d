//! Awkward moments for a failover, a clone or a new member.

use std::time::{Duration, Instant};

use database_operator::api::Engine::{self, Mysql};
use database_operator::api::Truth;
use database_operator::plan::NodeTrouble;
use futures::future::join_all;
use kube::ResourceExt;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::json;

use crate::common::faults::{aim, leading_node, subjects};
use crate::common::kube::{OPERATOR, kubectl, pods};
use crate::common::lab::{OUR_PROGRAM, SERVERS, Subject, lab, node_of, processes, service_address, signal};
use crate::common::sql::Target;
use crate::common::stranded::Stranded;
use crate::common::{eventually, same};

crate::on_both_engines!(
    failovers_at_awkward_moments_keep_the_newest_data,
    a_small_volume_outlasts_an_absent_replica,
    reads_leave_replicas_that_lag
);

/// Gives whether another member took over. The same one may be elected again while the last primary is still away.
async fn kill_primary(subject: &Subject) -> bool {
    let before = subject.db.status().await;
    signal(&processes(&subject.pods().await[0], SERVERS)[..1], SIGKILL);
    let ended = subject.db.await_status("the failover ends", 90, |now| now.is("Available") && now.epoch > before.epoch);
    ended.await.primary_instance != before.primary_instance
}

/// Until its taints are gone, the next test's members would have to share the other nodes.
async fn heal(node: &str) {
    lab(&format!("heal {node}")).await;
    let taints = format!("get node node-{node} -o jsonpath={{.spec.taints}}");
    eventually("the node takes pods again", 120, async || same(kubectl(&taints).await, "")).await;
}

async fn await_rows(subject: &Subject, rows: &str) {
    let count = async || same(subject.user.run("SELECT count(*) FROM t").await?, rows);
    eventually("the primary has every row", 60, count).await;
}

async fn failovers_at_awkward_moments_keep_the_newest_data(engine: Engine) {
    let spec = json!({"replicas": 3, "replication": {"failoverTimeoutSeconds": 2}});
    let subject = Subject::start(engine, "moments", spec).await;
    let (db, user) = (&subject.db, &subject.user);
    user.run("CREATE TABLE t (n int PRIMARY KEY)").await.unwrap();

    // The replicas have received a commit, and can't apply it.
    let mut holders = Vec::new();
    for pod in &subject.pods().await[1..] {
        let mut holder = subject.at(pod).connect().await.unwrap();
        eventually("the replica has the table", 30, async || holder.run("SELECT * FROM t").await).await;
        holder.run("BEGIN; SELECT * FROM t").await.unwrap();
        holders.push(holder);
    }
    user.run("ALTER TABLE t ADD m int; INSERT INTO t VALUES (1, 1)").await.unwrap();
    for holder in &mut holders {
        assert_eq!(holder.run("SELECT count(*) FROM t").await.unwrap(), "0");
    }
    assert!(kill_primary(&subject).await);
    let first_answer = eventually("the new primary answers", 30, async || user.run("SELECT count(m) FROM t").await);
    assert_eq!(first_answer.await, "1");

    // Again at once, with no write between.
    kill_primary(&subject).await;
    eventually("it takes a write", 60, async || user.run("INSERT INTO t VALUES (2, 2)").await).await;

    let before = db.await_ready().await;
    db.kubectl("delete pods -l db.example.com/component=member --grace-period 1").await;
    await_rows(&subject, "2").await;
    assert!(db.await_ready().await.epoch >= before.epoch);
    subject.verify(subject.ledger().await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_primary_that_is_cut_off_with_an_operator_pod_ends_its_sessions() {
    let subjects = subjects("stranded", 3).await;
    for with_leader in [false, true] {
        let (leaders, _) = leading_node().await;
        let operators = pods(OPERATOR, "app.kubernetes.io/name=database-operator").await;
        let wanted = operators.iter().map(node_of).find(|node| (*node == leaders) == with_leader).unwrap();
        let node = aim(&subjects, Some(wanted), with_leader).await;
        let mut trials = join_all(subjects.iter().map(async |subject| {
            let ledger = subject.ledger().await;
            (subject, subject.db.status().await, Stranded::on(&node, &subject.user, &ledger), ledger)
        }))
        .await;
        lab(&format!("cut {node} all")).await;
        for (subject, before, stranded, _) in &mut trials {
            subject.await_successor(before).await;
            stranded.await_dismissal().await;
        }
        heal(&node).await;
        let ledgers: Vec<_> = trials.into_iter().map(|(subject, .., ledger)| (subject, ledger)).collect();
        join_all(ledgers.into_iter().map(|(subject, ledger)| subject.verify(ledger))).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_primary_leaves_a_node_that_stays_not_ready() {
    let subjects = subjects("unready", 3).await;
    let node = aim(&subjects, None, false).await;
    let trials =
        join_all(subjects.iter().map(async |subject| (subject, subject.db.status().await, subject.ledger().await)))
            .await;
    lab(&format!("cut {node} api")).await;
    kubectl(&format!("wait node/node-{node} --for condition=Ready=Unknown --timeout 90s")).await;
    tokio::time::sleep(NodeTrouble::GRACE / 2).await;
    for (subject, before, _) in &trials {
        assert_eq!(subject.db.status().await.epoch, before.epoch, "the node may only be flapping");
    }
    join_all(trials.iter().map(|(subject, before, _)| subject.await_successor(before))).await;
    heal(&node).await;
    join_all(trials.into_iter().map(|(subject, _, ledger)| subject.verify(ledger))).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_commit_in_flight_fails_and_its_primary_becomes_a_replica() {
    let subjects = subjects("flight", 3).await;
    let node = aim(&subjects, None, false).await;
    let trials = join_all(subjects.iter().map(async |subject| {
        let mut session = subject.user.connect().await.unwrap();
        session.run("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)").await.unwrap();
        (subject, subject.db.status().await, session)
    }))
    .await;
    // The client still reaches the primary, and the replicas don't.
    lab(&format!("cut {node} workers")).await;
    join_all(trials.into_iter().map(async |(subject, before, mut session)| {
        let sent = Instant::now();
        let error = session.run("INSERT INTO t VALUES (2)").await.expect_err("no replica has this commit");
        assert!(sent.elapsed() > Duration::from_secs(1), "the commit never waited: {error}");
        assert_ne!(error, "no answer in time");
        subject.await_successor(&before).await;
    }))
    .await;
    heal(&node).await;
    for subject in &subjects {
        subject.verify(subject.ledger().await).await;
        for pod in subject.pods().await {
            assert_eq!(subject.at(&pod).run("SELECT n FROM t").await.unwrap(), "1");
        }
    }
}

/// Writes well over a quarter of the volume to the log, and keeps none of it.
pub async fn churn(subject: &Subject) {
    let (create, fill) = match subject.db.engine {
        Mysql => ("CREATE TABLE IF NOT EXISTS big (b longtext)", "INSERT INTO big VALUES (repeat('x', 20000000))"),
        _ => (
            "CREATE TABLE IF NOT EXISTS big (b text); ALTER TABLE big ALTER b SET STORAGE EXTERNAL",
            "INSERT INTO big VALUES (repeat('x', 20000000))",
        ),
    };
    subject.user.run(create).await.unwrap();
    for _ in 0..60 {
        subject.user.run(&format!("{fill}; TRUNCATE big")).await.unwrap();
    }
}

async fn a_small_volume_outlasts_an_absent_replica(engine: Engine) {
    let spec = json!({"storageClassName": "sized", "storageSize": "1Gi"});
    let subject = Subject::start(engine, "absent", spec).await;
    let db = &subject.db;
    churn(&subject).await;

    // The first logs are gone, so the new members can only be cloned.
    let (ledger, started) = (subject.ledger().await, Instant::now());
    assert_eq!(subject.change(json!({"replicas": 3})).await, 0);
    assert!(ledger.longest_gap(started) < Duration::from_secs(10), "commits stalled");

    let (absent, voters) = (subject.pods().await.remove(2), db.status().await.replication.unwrap().voters);
    let frozen = [processes(&absent, SERVERS), processes(&absent, OUR_PROGRAM)].concat();
    signal(&frozen, SIGSTOP);
    let readers = "get endpointslices -l kubernetes.io/service-name=db-replicas \
                   -o jsonpath={.items[*].endpoints[?(@.conditions.ready==true)].targetRef.name}";
    eventually("it leaves the read Service", 60, async || same(db.kubectl(readers).await, "db-1")).await;
    churn(&subject).await;
    signal(&frozen, SIGCONT);
    db.await_status(&format!("{} is another member", absent.name_any()), 180, |status| {
        status.ready_replicas == 3 && status.replication.as_ref().is_some_and(|record| record.voters != voters)
    })
    .await;
    let status = db.await_ready().await;
    let kept = status.replication.unwrap().voters.into_iter().filter(|(id, _)| voters.contains_key(id));
    assert_eq!((status.epoch, kept.count()), (Some(1), 2), "heavy writes must rebuild no other member");
    subject.verify(ledger).await;
}

async fn reads_leave_replicas_that_lag(engine: Engine) {
    let subject = Subject::start(engine, "lag", json!({"replicas": 3, "replication": {"maxLagSeconds": 6}})).await;
    let (db, user, pods) = (&subject.db, &subject.user, subject.pods().await);
    let reader = user.at(service_address(&db.namespace, &format!("{}-replicas", db.name)).await);
    user.run("CREATE TABLE t (n int PRIMARY KEY)").await.unwrap();
    let before = db.status().await;

    // No reader is to blame here, so ending readers doesn't help.
    let mut holders = Vec::new();
    for pod in &pods[1..] {
        eventually("the replica has the table", 30, async || subject.at(pod).run("SELECT * FROM t").await).await;
        let server = processes(pod, SERVERS)[0];
        let run = format!("/proc/{server}/root/run/database");
        let (host, name) = if engine == Mysql { (format!("{run}/mysql.sock"), "root") } else { (run, "postgres") };
        let superuser = Target { host, user: name.into(), password: String::new(), ca: None, ..user.clone() };
        let mut holder = superuser.connect().await.unwrap();
        holder.run(if engine == Mysql { "LOCK TABLES t READ" } else { "SELECT pg_wal_replay_pause()" }).await.unwrap();
        holders.push(holder);
    }
    user.run("INSERT INTO t VALUES (1)").await.unwrap();
    let request = format!("db.example.com/switchover-to={}@{}", pods[1].name_any(), before.epoch.unwrap());
    db.kubectl(&format!("annotate database {} {request}", db.name)).await;
    eventually("reads go to the primary", 40, async || same(reader.run("SELECT count(*) FROM t").await?, "1")).await;
    let degraded = db.await_condition("Degraded", Truth::True, "MembersDown").await;
    assert!(degraded.message.contains("maxLagSeconds"), "{degraded:?}");
    db.await_condition("Reconciling", Truth::True, "ReplicasLag").await;
    assert_eq!(db.status().await.epoch, before.epoch);

    for mut holder in holders {
        holder.run(if engine == Mysql { "UNLOCK TABLES" } else { "SELECT pg_wal_replay_resume()" }).await.unwrap();
    }
    subject.await_successor(&before).await;
    let is_replica = if engine == Mysql { "SELECT @@super_read_only" } else { "SELECT pg_is_in_recovery()::int" };
    eventually("reads go to replicas again", 60, async || same(reader.run(is_replica).await?, "1")).await;
    subject.db.delete().await;
}
