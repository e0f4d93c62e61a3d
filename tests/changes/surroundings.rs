//! Hibernation, pause, the Services, and an autoscaler.

use database_operator::api::{Engine, Phase, Truth};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::lab::{CLIENT_NODE, SERVERS, Subject, processes, signal};
use crate::common::{eventually, same};

crate::on_both_engines!(hibernation_keeps_every_commit_and_a_pause_holds_everything);

async fn hibernation_keeps_every_commit_and_a_pause_holds_everything(engine: Engine) {
    let subject = Subject::start(engine, "sleep", json!({"replicas": 3, "backup": {"schedule": "@yearly"}})).await;
    let (db, ledger) = (&subject.db, subject.ledger().await);
    let (before, suspended) =
        (db.status().await.replication.unwrap(), "get cronjob db-backup -o jsonpath={.spec.suspend}");
    db.patch(json!({"hibernate": true})).await;
    let status = db.await_status("it is ready", 60, |status| status.is("Ready")).await;
    assert!(status.phase == Phase::Hibernated && !status.is("Available") && db.members().await.is_empty());
    assert_eq!(db.kubectl(suspended).await, "true");
    db.patch(json!({"hibernate": false, "users": [{"name": "a"}]})).await;
    let after = db.await_ready().await.replication.unwrap();
    assert_eq!((after.epoch, after.voters, &*db.kubectl(suspended).await), (before.epoch, before.voters, "false"));
    ledger.await_commits(30).await;

    subject.change(json!({"paused": true})).await;
    let frozen = processes(&subject.pods().await[0], SERVERS);
    signal(&frozen, Signal::SIGSTOP);
    db.patch(json!({"replicas": 4})).await;
    db.await_condition("Available", Truth::False, "Paused").await;
    db.await_stalled("Paused", "spec.paused").await;
    assert_eq!((db.status().await.epoch, db.members().await.len()), (Some(1), 3));
    assert_eq!(subject.change(json!({"paused": false, "replicas": 3})).await, 1);
    subject.verify(ledger).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_refused_service_or_template_holds_up_no_failover_and_no_autoscaler() {
    let subject = Subject::start(Engine::Postgresql, "quota", json!({"replicas": 2})).await;
    let (db, ledger) = (&subject.db, subject.ledger().await);
    subject.change(json!({"services": {"primary": {"type": "NodePort"}}})).await;
    let port = "get service db-primary -o jsonpath={.spec.ports[0].nodePort}";
    let number = db.kubectl(port).await;
    let address = std::net::SocketAddr::from((CLIENT_NODE, number.parse::<u16>().unwrap()));
    eventually("the node's port answers", 10, async || tokio::net::TcpStream::connect(address).await).await;
    subject.change(json!({"services": {"primary": {"annotations": {"a": "b"}}}})).await;
    assert_eq!(db.kubectl(port).await, number);

    db.kubectl("create quota none --hard services.loadbalancers=0").await;
    let quota = async || same(db.kubectl("get quota none -o jsonpath={.status.hard}").await.is_empty(), false);
    eventually("the quota is in force", 30, quota).await;
    db.patch(json!({"services": {"primary": {"type": "LoadBalancer"}}, "pod": {"labels": {"a": "not valid"}}})).await;
    db.await_stalled("Rejected", "exceeded quota").await;
    subject.switch_to(&subject.pods().await[1]).await;
    ledger.await_commits(10).await;
    let target = json!({"apiVersion": "db.example.com/v1", "kind": "Database", "name": "db"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 3});
    db.apply_object(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "db"}, "spec": spec})).await;
    db.await_status("it has three members", 120, |status| status.ready_replicas == 3).await;
    subject.change(json!({"services": null, "pod": null})).await;
    subject.verify(ledger).await;
}
