//! Drains, deployment tools, other images and a runtime's small defaults.

use database_operator::api::Engine::{self, Postgresql};
use database_operator::api::{DatabaseStatus, Phase};
use serde_json::json;

use crate::common::kube::{Db, kubectl, manifest, program};
use crate::common::lab::{Subject, node_of};
use crate::common::{eventually, refused, same};

crate::on_both_engines!(
    one_member_from_argo_cd_is_left_as_written_and_can_be_drained,
    it_wakes_without_a_replica_whose_node_is_closed,
    a_copy_gets_the_size_that_its_source_has_grown_to
);

async fn one_member_from_argo_cd_is_left_as_written_and_can_be_drained(engine: Engine) {
    let db = Db::prepare(engine, "argo").await;
    let mut object = manifest(engine, "db", json!({"users": [{"name": "a"}], "backup": {"schedule": "0 2 1 * 1"}}));
    object["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "tracked"});
    object["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": "tracked:db.example.com/Database:db"});
    db.apply_object(&object).await;
    db.await_ready().await;
    assert!(!db.kubectl("get sts,pod,pvc,svc,secret,cronjob,pdb -o json").await.contains("tracked"));

    let subject = Subject::new(db).await;
    let (db, ledger, node) = (&subject.db, subject.ledger().await, node_of(&subject.pods().await[0]));
    let ours = "--pod-selector db.example.com/component=member --delete-emptydir-data --timeout 120s";
    kubectl(&format!("drain node-{node} {ours}")).await;
    kubectl(&format!("uncordon node-{node}")).await;
    subject.verify(ledger).await;
    assert_eq!(db.status().await.observed_generation, 1);
}

async fn it_wakes_without_a_replica_whose_node_is_closed(engine: Engine) {
    let subject = Subject::start(engine, "wake", json!({"replicas": 3})).await;
    let (db, node) = (&subject.db, node_of(&subject.pods().await[2]));
    db.patch(json!({"hibernate": true})).await;
    db.await_status("it sleeps", 120, |status| status.phase == Phase::Hibernated).await;
    kubectl(&format!("cordon node-{node}")).await;
    db.patch(json!({"hibernate": false})).await;
    let status = db.await_status("it is Ready", 120, |status| status.is("Ready")).await;
    kubectl(&format!("uncordon node-{node}")).await;
    assert!(status.phase == Phase::Degraded && status.is("Degraded") && status.is("Available"));
    db.await_ready().await;
}

async fn a_copy_gets_the_size_that_its_source_has_grown_to(engine: Engine) {
    let spec = json!({"storageClassName": "sized", "storageSize": "512Mi", "backup": {"schedule": "@yearly", "verify": false}});
    let subject = Subject::start(engine, "grown", spec).await;
    let db = &subject.db;
    let fill = match engine {
        Postgresql => "CREATE TABLE t AS SELECT repeat('x', 1000) AS s FROM generate_series(1, 20000)",
        Engine::Mysql => "CREATE TABLE t AS SELECT 'x' AS s",
    };
    subject.user.run(fill).await.unwrap();
    db.patch(json!({"storageAutoGrow": {"thresholdPercent": 10, "limit": "768Mi"}})).await;
    let has_grown = |status: &DatabaseStatus| status.storage_size.as_deref() == Some("768Mi");
    db.await_status("it has grown, and has a backup", 180, |status| has_grown(status) && status.last_backup.is_some())
        .await;
    program(env!("CARGO_BIN_EXE_kubectl-db"), &["-n", &db.namespace, "restore", "db", "copy"], "").await.unwrap();
    assert_eq!(db.kubectl("get db copy -o jsonpath={.spec.storageSize}").await, "768Mi");
    assert!(has_grown(&db.neighbour("copy").await_ready().await));
}

/// Taking an owner's place needs the right to delete, and finding a child without labels the rights to get and patch.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn children_that_lose_their_owner_or_their_labels_are_taken_back() {
    let spec = json!({"backup": {"schedule": "@yearly"}});
    let subject = Subject::start(Postgresql, "orphans", spec.clone()).await;
    let (db, pods) = (&subject.db, subject.incarnations().await);
    db.kubectl("delete db db --cascade=orphan").await;
    db.apply(spec).await;
    db.await_ready().await;
    let owned = "sts/db svc/db-primary pdb/db cronjob/db-backup";
    let owners = db.kubectl(&format!("get {owned} -o jsonpath={{.items[*].metadata.ownerReferences[*].name}}")).await;
    assert_eq!(owners, "db db db db");

    db.kubectl(&format!("label {owned} db.example.com/database-")).await;
    let labels = format!("get {owned} -o jsonpath={{.items[*].metadata.labels.db\\.example\\.com/database}}");
    eventually("they have their labels", 60, async || same(db.kubectl(&labels).await, "db db db db")).await;
    db.await_ready().await;
    assert_eq!(subject.incarnations().await, pods);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_parallel_query_gets_more_shared_memory_than_a_runtime_gives() {
    let subject = Subject::start(Postgresql, "shm", json!({})).await;
    let fill = "CREATE TABLE t AS SELECT n, repeat('x', 500) AS s FROM generate_series(1, 400000) n; ANALYZE t";
    subject.user.run(fill).await.unwrap();
    let join = "SET work_mem = '512MB'; SET parallel_setup_cost = 0; SET enable_mergejoin = off; \
                EXPLAIN ANALYZE SELECT max(a.s), max(b.s) FROM t a JOIN t b USING (n)";
    let plan = subject.user.run(join).await.unwrap();
    let used: u32 = plan.split_once("Memory Usage: ").unwrap().1.split_once("kB").unwrap().0.parse().unwrap();
    assert!(plan.contains("Parallel Hash") && used > 128 << 10, "{plan}");
    assert_eq!(subject.user.run("SHOW huge_pages").await.unwrap(), "off");
}

/// The two images differ in their ICU.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn another_collation_version_has_its_indexes_rebuilt_before_it_serves() {
    let subject = Subject::start(Postgresql, "collation", json!({"replicas": 3})).await;
    let db = &subject.db;
    subject.user.run("CREATE TABLE words (w text COLLATE \"de-x-icu\" PRIMARY KEY)").await.unwrap();
    let ledger = subject.ledger().await;
    let index = async || {
        let sql = "SELECT relfilenode FROM pg_class WHERE relname = 'words_pkey'";
        eventually("the primary answers", 30, async || subject.user.run(sql).await).await
    };
    let first = index().await;
    db.patch(json!({"version": "17.10"})).await;
    let names_it = |member: &database_operator::api::MemberStatus| {
        member.message.as_ref().is_some_and(|why| why.contains("the collation de-x-icu of the database app was"))
    };
    db.await_status("a replica says why it doesn't serve", 120, |status| names_it(&status.members[2])).await;
    refused(subject.at(&db.members().await[2]).run("SELECT 1").await, &["rejects connection"]).unwrap();
    db.await_ready().await;
    eventually("all run it", 30, async || same(subject.variable("server_version").await?, ["17.10"; 3])).await;
    let second = index().await;
    assert_ne!(second, first);

    // Whoever annotates it rebuilds the indexes at a time of their own choosing.
    db.kubectl("annotate db db db.example.com/accept-collation-change=true").await;
    assert_eq!(subject.change(json!({"version": "17.6"})).await, 1);
    assert_eq!(index().await, second);
    subject.verify(ledger).await;
}
