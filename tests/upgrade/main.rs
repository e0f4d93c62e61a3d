//! Databases that an earlier release made, through `helm upgrade` to the working tree, under write load.
//!
//! `tests/run upgrade` installs the working tree's chart, and names the built release in `UPGRADE_FROM`.

#[path = "../common/mod.rs"]
mod common;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::panic::{AssertUnwindSafe, resume_unwind};

use chrono::Utc;
use common::app::App;
use common::archived::ArchivedBank;
use common::bank::{self, Moment};
use common::faults::Fault;
use common::kube::{OPERATOR, kubectl, pods, program, version};
use common::lab::{CLIENT_NODE, SERVERS, processes};
use common::s3::S3;
use common::{eventually, same};
use database_operator::api::Engine;
use futures::FutureExt;
use futures::future::join_all;
use serde_json::json;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_upgrade_restarts_no_server_and_loses_nothing() {
    let release = std::env::var("UPGRADE_FROM").expect("use tests/run upgrade");
    let (values, new_image) = (helm(&format!("get values {OPERATOR} -o json"), "").await, operator_image().await);
    let outcome = AssertUnwindSafe(upgrade_from(&release, &values, &new_image)).catch_unwind().await;
    // However far it got, the next tests need the working tree's operator and CRD.
    upgrade(&values).await;
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

async fn upgrade_from(release: &str, values: &str, new_image: &str) {
    stage("the release is installed");
    program("env", &["-u", "CARGO_TARGET_DIR", &format!("{release}/tests/lab/deploy"), "--built"], "").await.unwrap();
    await_only_new_operators().await;
    assert_ne!(operator_image().await, new_image, "the release is the same program as the working tree");

    let (s3, began) = (S3::start(Ipv4Addr::from(CLIENT_NODE).into()).await, Utc::now());
    let basis = |engine| json!({"version": version(engine), "storageClassName": "sized"});
    let start = |engine| ArchivedBank::start(engine, "upgrade", basis(engine), &s3, 1);
    let sites = join_all([Engine::Postgresql, Engine::Mysql].map(start)).await;
    let story = async {
        stage("it takes backups, and archives through a failover");
        let pasts = join_all(sites.iter().map(make_history)).await;
        stage("helm upgrade");
        upgrade(values).await;
        join_all(sites.iter().zip(&pasts).map(async |(site, past)| {
            nothing_restarts(site, past, new_image).await;
            life_goes_on(site, past, new_image).await;
        }))
        .await;
    };
    if let Err(panic) = AssertUnwindSafe(story).catch_unwind().await {
        for site in &sites {
            site.report(began).await;
        }
        resume_unwind(panic);
    }
}

/// What the release left behind.
struct Past {
    backup: String,
    /// It is after the backup and after a failover, so a restore to it replays logs of two primaries.
    moment: Moment,
    secrets: Vec<BTreeMap<String, String>>,
    running: Running,
}

/// It changes when a pod is replaced, a container restarts, or an agent restarts its server.
#[derive(Debug, PartialEq)]
struct Running {
    containers: Vec<(String, i32)>,
    servers: Vec<u32>,
}

impl Running {
    async fn of(site: &ArchivedBank) -> Self {
        let servers = site.subject.db.members().await.iter().map(|pod| processes(pod, SERVERS)[0]).collect();
        Self { containers: site.subject.incarnations().await, servers }
    }
}

async fn make_history(site: &ArchivedBank) -> Past {
    let (db, backup) = (&site.subject.db, site.back_up().await);
    let moment = suffer(site, Fault::KillServer).await;
    // This shows that the release itself has archived past the moment.
    site.restore(&moment).await.db.delete().await;
    let secrets = join_all(["credentials", "user-teller", "user-analyst"].map(|suffix| db.secret(suffix))).await;
    Past { backup, moment, secrets, running: Running::of(site).await }
}

async fn nothing_restarts(site: &ArchivedBank, past: &Past, new_image: &str) {
    let db = &site.subject.db;
    let template = "get sts db -o jsonpath={.spec.template.spec.initContainers[0].image}";
    eventually("the new operator has passed over it", 60, async || same(db.kubectl(template).await, new_image)).await;
    // `Ready` for a new generation is the new operator's own word that no rollout is due.
    let users = [bank::users(), vec![json!({"name": "newcomer"})]].concat();
    db.patch(json!({"users": users})).await;
    db.await_ready().await;
    let newcomer = bank::account(&site.subject, "newcomer").await;
    eventually("a new user reads the old tables", 30, async || newcomer.run("SELECT count(*) FROM accounts").await)
        .await;

    let app = App::start(db).await;
    for secret in &past.secrets {
        for key in ["uri", "read-uri"] {
            let count = async || same(app.try_sql(secret, key, "SELECT count(*) FROM accounts").await?, "100");
            eventually("a copy of an old Secret still connects", 30, count).await;
        }
    }
    site.recover_from(None).await;
    assert_eq!(Running::of(site).await, past.running, "no server may restart");
}

async fn life_goes_on(site: &ArchivedBank, past: &Past, new_image: &str) {
    let (db, engine) = (&site.subject.db, site.subject.db.engine);
    let new_agents = async || {
        let images =
            db.members().await.into_iter().map(|pod| pod.spec.unwrap().init_containers.unwrap().remove(0).image);
        images.filter(|image| image.as_deref() == Some(new_image)).count()
    };
    stage(&format!("{engine:?}: a failover, a switchover and a backup, with the old agents"));
    suffer(site, Fault::KillServer).await;
    suffer(site, Fault::Switchover).await;
    let new_backup = site.back_up().await;
    assert_eq!(new_agents().await, 0);

    stage(&format!("{engine:?}: a rollout to the new agents, and a failover with them"));
    suffer(site, Fault::Rollout).await;
    assert_eq!(new_agents().await, 3);
    a_reload_reaches_every_member(site).await;
    let latest = suffer(site, Fault::KillServer).await;

    stage(&format!("{engine:?}: restores from the old archive, and from logs of old and new agents"));
    for (moment, backup) in [(&past.moment, &past.backup), (&latest, &new_backup)] {
        let copy = site.restore(moment).await;
        assert_eq!(copy.db.status().await.restore.unwrap().backup.as_ref(), Some(backup));
        copy.db.delete().await;
    }
    site.recover_from(None).await;

    stage(&format!("{engine:?}: a reader, for which the release's servers had no room"));
    db.patch(json!({"replicas": 6})).await;
    let status =
        db.await_status("six members serve", 400, |status| status.is("Ready") && status.ready_replicas == 6).await;
    assert_eq!(status.members.iter().filter(|member| member.reader).count(), 1);
    if engine == Engine::Postgresql {
        assert_eq!(site.subject.variable("max_wal_senders").await.unwrap(), ["48"; 6]);
    }
    site.bank.verify(&site.subject).await;
    println!("{engine:?}: {}", site.bank.summary());
}

async fn a_reload_reaches_every_member(site: &ArchivedBank) {
    let (name, value) = match site.subject.db.engine {
        Engine::Postgresql => ("work_mem", "7MB"),
        Engine::Mysql => ("net_read_timeout", "77"),
    };
    let running = Running::of(site).await;
    site.subject.change(json!({"parameters": {name: value}})).await;
    assert_eq!(site.subject.variable(name).await.unwrap(), [value; 3]);
    assert_eq!(Running::of(site).await, running, "a reload restarts nothing");
}

/// Gives a moment after the fault.
async fn suffer(site: &ArchivedBank, fault: Fault) -> Moment {
    site.trial().await.endure(fault).await;
    site.recover_from(Some(fault)).await
}

fn stage(what: &str) {
    println!("{} {what}", Utc::now().format("%T"));
}

async fn helm(line: &str, input: &str) -> String {
    let arguments: Vec<_> = line.split(' ').chain(["--namespace", OPERATOR]).collect();
    String::from_utf8(program("helm", &arguments, input).await.unwrap()).unwrap()
}

async fn upgrade(values: &str) {
    helm(&format!("upgrade {OPERATOR} charts/database-operator --wait --values -"), values).await;
    await_only_new_operators().await;
}

async fn await_only_new_operators() {
    let count = async || same(pods(OPERATOR, "app.kubernetes.io/name=database-operator").await.len(), 2);
    eventually("the former operator pods are gone", 60, count).await;
}

async fn operator_image() -> String {
    kubectl(&format!("-n {OPERATOR} get deployment {OPERATOR} -o jsonpath={{.spec.template.spec.containers[0].image}}"))
        .await
}
