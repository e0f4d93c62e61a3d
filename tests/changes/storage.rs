//! Volumes that really fill, and grow.

use database_operator::api::Engine;
use serde_json::json;

use crate::common::lab::Subject;
use crate::common::{eventually, same};

crate::on_both_engines!(
    a_full_disk_comes_back_when_it_grows,
    claims_grow_before_they_fill,
    a_class_that_cannot_grow_is_reported_until_the_size_is_set_back
);

async fn start(engine: Engine, test: &str, replicas: u8) -> Subject {
    let spec = json!({"replicas": replicas, "storageClassName": "sized", "storageSize": "512Mi"});
    let subject = Subject::start(engine, test, spec).await;
    let noise = match engine {
        Engine::Postgresql => {
            "CREATE TABLE noise AS SELECT string_agg(md5(random()::text), '') AS s FROM generate_series(1, 131072) n GROUP BY n % 128"
        }
        Engine::Mysql => {
            "CREATE TABLE noise (s mediumtext); INSERT INTO noise WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 128) SELECT repeat('x', 32768) FROM r"
        }
    };
    subject.user.run(&format!("{noise}; CREATE TABLE t (s text)")).await.unwrap();
    subject
}

/// Four MiB.
const WRITE: &str = "INSERT INTO t SELECT s FROM noise";

async fn sizes(subject: &Subject) -> String {
    subject.db.kubectl("get pvc -o jsonpath={.items[*].status.capacity.storage}").await
}

async fn a_full_disk_comes_back_when_it_grows(engine: Engine) {
    let subject = start(engine, "full", 3).await;
    let (db, ledger) = (&subject.db, subject.ledger().await);
    let mut written = 0;
    // MySQL makes a writer wait for room.
    while tokio::time::timeout(std::time::Duration::from_secs(20), subject.user.run(WRITE))
        .await
        .is_ok_and(|done| done.is_ok())
    {
        written += 1;
        assert!(written < 200, "it doesn't fill");
    }
    db.await_stalled("DiskFull", "raise spec.storageSize").await;
    db.patch(json!({"storageSize": "2Gi"})).await;
    db.await_ready().await;
    assert_eq!(sizes(&subject).await, "2Gi 2Gi 2Gi");
    eventually("it takes more", 120, async || subject.user.run(WRITE).await).await;
    let rows: u32 = subject.user.run("SELECT count(*) FROM t").await.unwrap().parse().unwrap();
    assert!(rows >= 128 * (written + 1));
    subject.verify(ledger).await;
}

async fn claims_grow_before_they_fill(engine: Engine) {
    let subject = start(engine, "grow", 2).await;
    let (db, ledger, pods) = (&subject.db, subject.ledger().await, subject.incarnations().await);
    subject.change(json!({"storageAutoGrow": {"thresholdPercent": 60, "limit": "1Gi"}})).await;
    let generation = db.status().await.observed_generation;
    eventually("they have reached the limit", 180, async || {
        subject.user.run(&[WRITE; 2].join("; ")).await.unwrap();
        same(sizes(&subject).await, "1Gi 1Gi")
    })
    .await;
    assert_eq!((db.await_ready().await.observed_generation, subject.incarnations().await), (generation, pods));
    subject.change(json!({"storageAutoGrow": null, "replicas": 3})).await;
    assert_eq!(sizes(&subject).await, "1Gi 1Gi 1Gi");
    subject.verify(ledger).await;
}

async fn a_class_that_cannot_grow_is_reported_until_the_size_is_set_back(engine: Engine) {
    let subject = Subject::start(engine, "fixed", json!({})).await;
    subject.db.patch(json!({"storageSize": "3Gi", "replicas": 2})).await;
    subject.db.await_stalled("Rejected", "set spec.storageSize").await;
    subject.db.await_status("the rest applies", 90, |status| status.ready_replicas == 2).await;
    subject.change(json!({"storageSize": "2Gi"})).await;
}
