//! The gateway, password rotation and maintenance windows on the lab, under real drivers.

#[path = "../common/mod.rs"]
mod common;

use std::time::Duration;

use chrono::{Timelike, Utc};
use common::app::App;
use common::kube::{Db, kubectl, pods};
use common::lab::{SERVERS, Subject, node_of, processes, signal};
use common::sql::Target;
use common::steady::Steady;
use common::{LOGIN_REFUSED, eventually, refused, same};
use database_operator::api::{Engine, Truth};
use kube::ResourceExt;
use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;

on_both_engines!(planned_changes_cause_no_error);

/// Most of it is waiting, so both engines go at once.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rotation_fails_no_login() {
    tokio::join!(rotate(Engine::Postgresql), rotate(Engine::Mysql));
}

async fn gateway_pods(db: &Db) -> Vec<k8s_openapi::api::core::v1::Pod> {
    pods(&db.namespace, "db.example.com/component=gateway").await
}

async fn planned_changes_cause_no_error(engine: Engine) {
    let subject = Subject::start(engine, "gateway", json!({"replicas": 3})).await;
    let (db, members) = (&subject.db, subject.incarnations().await);
    assert_eq!(subject.change(json!({"gateway": {}})).await, 0);
    assert_eq!(subject.incarnations().await, members);
    let (app, secret) = (App::start(db).await, db.secret("credentials").await);
    assert!(secret["uri"].contains("@db-gateway.") && secret["direct-uri"].contains("@db-primary."));
    app.sql(&secret, "SELECT 1").await;
    let is_replica = if engine == Engine::Mysql { "SELECT @@read_only" } else { "SELECT pg_is_in_recovery()::int" };
    for (key, answer) in [("uri", "0"), ("read-uri", "1"), ("direct-uri", "0")] {
        assert_eq!(app.try_sql(&secret, key, is_replica).await.as_deref(), Ok(answer), "{key}");
    }

    let user = subject.as_in_secret(&subject.user, "host").await;
    let mut reader = subject.as_in_secret(&subject.user, "read-host").await.connect().await.unwrap();
    let mut steady = Steady::start(&user).await;
    let changing = async {
        subject.switch_to(&subject.pods().await[1]).await;
        db.await_event("SessionsMoved", "and closed 0").await;
        db.await_ready().await;
        steady.check().await;
        a_rollout_waits_for_its_window(&subject).await;
        steady.check().await;
        drain_the_primarys_node(&subject).await;
    };
    let reading = async {
        loop {
            reader.run("SELECT count(*) FROM steady").await.unwrap();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! { () = changing => {}, () = reading => {} }
    println!("{engine:?}, with no error: {}", steady.finish().await);

    let former = db.status().await;
    signal(&processes(&subject.pods().await[0], SERVERS)[..1], SIGKILL);
    let mut held = user.connect_within(Duration::from_secs(30)).await.unwrap();
    held.run("INSERT INTO steady VALUES ('held', 1)").await.unwrap();
    subject.await_successor(&former).await;
    drop((held, reader));

    subject.change(json!({"gateway": null})).await;
    assert!(!db.secret("credentials").await.contains_key("direct-uri"));
    let left = "get deployments,pods,services,secrets,pdb -o name -l db.example.com/component=gateway";
    eventually("the gateway goes", 90, async || same(db.kubectl(left).await, "")).await;
}

async fn a_rollout_waits_for_its_window(subject: &Subject) {
    let (db, hour) = (&subject.db, (Utc::now().hour() + 12) % 24);
    let uids = async || gateway_pods(db).await.iter().map(ResourceExt::uid).collect::<Vec<_>>();
    let (members, gateways) = (subject.incarnations().await, uids().await);
    let window = json!({"schedule": format!("0 {hour} * * *"), "duration": "1m"});
    db.patch(json!({"maintenance": window, "resources": {"requests": {"cpu": "120m"}}})).await;
    db.await_condition("Ready", Truth::True, "MaintenancePending").await;
    let status = db.status().await.maintenance.unwrap();
    assert_eq!((status.pending, status.next_window.unwrap().hour()), (vec!["replacing db-0, db-1, db-2".into()], hour));
    assert_eq!(subject.incarnations().await, members);

    let maintain = ["maintain", "db", "-n", &db.namespace];
    common::kube::program(env!("CARGO_BIN_EXE_kubectl-db"), &maintain, "").await.unwrap();
    db.await_ready().await;
    assert!(subject.incarnations().await.iter().all(|member| !members.contains(member)));
    assert_eq!(uids().await, gateways);
}

/// A gateway's own pod takes its clients with it, so only the member is evicted.
async fn drain_the_primarys_node(subject: &Subject) {
    let (former, node) = (subject.db.status().await, format!("node-{}", node_of(&subject.pods().await[0])));
    kubectl(&format!("drain {node} --delete-emptydir-data --pod-selector db.example.com/component=member")).await;
    subject.await_successor(&former).await;
    kubectl(&format!("uncordon {node}")).await;
    subject.db.await_ready().await;
}

async fn rotate(engine: Engine) {
    let users = json!([{"name": "web", "rotation": {"every": "61s", "overlap": "1m"}}]);
    let subject = Subject::start(engine, "rotation", json!({"gateway": {}, "users": users})).await;
    let (db, through) = (&subject.db, subject.as_in_secret(&subject.user, "host").await);
    let published = async || Target {
        user: "web".into(),
        password: db.secret("user-web").await["password"].clone(),
        ..through.clone()
    };
    let first = published().await;
    eventually("the Service leads to a gateway", 30, async || first.run("SELECT 1").await).await;
    let (mut open, mut rotated_at, mut logins) = (first.connect().await.unwrap(), None, 0);
    while rotated_at.is_none_or(|at: std::time::Instant| at.elapsed() < Duration::from_secs(10)) {
        let current = published().await;
        if current.password != first.password {
            rotated_at.get_or_insert_with(std::time::Instant::now);
        }
        // MySQL itself takes both passwords.
        let direct = Target { user: "web".into(), password: first.password.clone(), ..subject.user.clone() };
        for user in [&current, &first].into_iter().chain((engine == Engine::Mysql).then_some(&direct)) {
            user.run("SELECT 1").await.unwrap();
            logins += 1;
        }
        assert!(logins < 20_000, "the password is never rotated");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    eventually("the old password goes", 90, async || refused(first.run("SELECT 1").await, LOGIN_REFUSED)).await;
    open.run("SELECT 1").await.unwrap();
    println!("{engine:?}: none of {logins} logins failed");
}
