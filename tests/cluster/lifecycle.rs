//! Pods, children and the Database itself go away and come back, and the data stays.

use std::collections::BTreeMap;

use database_operator::api::{DatabaseStatus, Engine};
use kube::ResourceExt;
use serde_json::json;

use crate::common::app::App;
use crate::common::kube::{Db, kubectl, try_kubectl};
use crate::common::{eventually, same};

crate::together_on_both_engines!(
    data_and_passwords_outlive_pods_and_the_database,
    children_that_are_edited_or_deleted_are_repaired,
);

type Secret = BTreeMap<String, String>;

async fn fill(db: &Db) -> (App<'_>, Secret) {
    let (app, secret) = (App::start(db).await, db.secret("credentials").await);
    app.sql(&secret, "CREATE TABLE t (n int)").await;
    (app, secret)
}

/// Adds a row, and checks that each member has `rows` of them.
async fn add_row(db: &Db, app: &App<'_>, secret: &Secret, rows: usize) {
    db.await_ready().await;
    app.sql(secret, "INSERT INTO t VALUES (1)").await;
    for pod in db.members().await {
        let host = format!("{}.db-members.", pod.name_any());
        let direct: Secret =
            secret.iter().map(|(key, value)| (key.clone(), value.replace("db-primary.", &host))).collect();
        let count = async || same(app.try_sql(&direct, "uri", "SELECT count(*) FROM t").await?, rows.to_string());
        eventually(&format!("{host} has every row"), 60, count).await;
    }
}

async fn data_and_passwords_outlive_pods_and_the_database(engine: Engine) {
    let spec = json!({"replicas": 3});
    let db = Db::ready(engine, "retain", spec.clone()).await;
    let (app, secret) = fill(&db).await;
    let first = db.status().await;

    db.kubectl("delete pod db-2").await;
    db.await_event("MembersDown", "db-2 doesn't serve").await;
    add_row(&db, &app, &secret, 1).await;
    db.kubectl("delete pod db-0").await;
    // The successor is whichever replica is the first to pass the trial.
    let has_moved = |now: &DatabaseStatus| now.primary_instance.as_ref().is_some_and(|primary| primary != "db-0");
    let successor = db.await_status("a replica takes over", 20, has_moved).await.primary_instance.unwrap();
    let story = format!("db-0 handed over because its pod was told to stop; {successor} is the primary of epoch 2");
    db.await_event("Switchover", &story).await;
    add_row(&db, &app, &secret, 2).await;
    let voters = |status: DatabaseStatus| status.replication.unwrap().voters;
    assert_eq!(voters(db.status().await), voters(first.clone()), "a pod that stops cleanly keeps its data");
    db.kubectl("delete pods -l db.example.com/component=member").await;
    db.await_status("the status shows it", 30, |status| !status.is("Ready") || status.ready_replicas < 3).await;
    add_row(&db, &app, &secret, 3).await;

    let mut archives = vec![first.archive_id.clone()];
    for (cascade, rows) in [("foreground", 4), ("background", 5)] {
        db.kubectl(&format!("delete db db --cascade={cascade} --timeout 120s")).await;
        db.apply(spec.clone()).await;
        add_row(&db, &app, &secret, rows).await;
        assert_eq!(db.secret("credentials").await, secret);
        let archive = db.status().await.archive_id;
        assert!(!archives.contains(&archive), "each object has an archive of its own");
        archives.push(archive);
    }

    db.patch(json!({"deletionPolicy": "Delete", "replicas": 1})).await;
    db.kubectl("delete db db --timeout 60s").await;
    db.apply(json!({})).await;
    assert!(!archives.contains(&db.await_ready().await.archive_id));
    let renewed = db.secret("credentials").await;
    assert_ne!(renewed["password"], secret["password"]);
    app.sql(&renewed, "CREATE TABLE t (n int)").await;
    kubectl(&format!("delete namespace {} --timeout 120s", db.namespace)).await;
}

async fn children_that_are_edited_or_deleted_are_repaired(engine: Engine) {
    let db =
        Db::ready(engine, "repair", json!({"replicas": 2, "backup": {"schedule": "@yearly", "suspend": true}})).await;
    let (app, secret) = fill(&db).await;
    for (object, patch, field) in [
        (
            "sts/db",
            json!({"spec": {"template": {"spec": {"nodeSelector": {"a": "b"}}}}}),
            ".spec.template.spec.nodeSelector",
        ),
        ("sts/db", json!({"spec": {"minReadySeconds": 9}}), ".spec.minReadySeconds"),
        ("svc/db-primary", json!({"spec": {"selector": {"a": "b"}}}), ".spec.selector"),
        ("svc/db-replicas", json!({"spec": {"type": "NodePort"}}), ".spec.type"),
        ("svc/db-members", json!({"metadata": {"labels": null}}), ".metadata.labels"),
        ("pdb/db", json!({"spec": {"maxUnavailable": 2}}), ".spec.maxUnavailable"),
        ("cronjob/db-backup", json!({"spec": {"schedule": "@monthly"}}), ".spec.schedule"),
        ("secret/db-credentials", json!({"stringData": {"host": "wrong"}}), ".data"),
        ("pod/db-1", json!({"metadata": {"labels": {"db.example.com/role": "primary"}}}), ".metadata.labels"),
    ] {
        let (path, read) = (format!("jsonpath={{{field}}}"), format!("get {object} -o jsonpath={{{field}}}"));
        let right = db.kubectl(&read).await;
        let edit = ["-n", &db.namespace, "patch", object, "--type", "merge", "-p", &patch.to_string(), "-o", &path];
        assert_ne!(try_kubectl(&edit, "").await.unwrap(), right);
        eventually(&format!("{field} of {object} is repaired"), 30, async || same(db.kubectl(&read).await, &*right))
            .await;
    }

    let list = "get sts,svc,pdb,cronjob,secret -o name";
    let all = db.kubectl(list).await;
    db.kubectl("delete sts,svc,pdb,cronjob --all --wait=false").await;
    db.kubectl("delete secret db-member-tls db-backup-tls").await;
    eventually("all are back", 60, async || same(db.kubectl(list).await, &*all)).await;
    db.await_event("MembersDown", "").await;
    add_row(&db, &app, &secret, 1).await;

    db.kubectl("delete secret db-ca").await;
    eventually("the new CA is handed out", 30, async || {
        same(db.secret("credentials").await["ca.crt"] != secret["ca.crt"], true)
    })
    .await;
    let secret = db.secret("credentials").await;
    add_row(&db, &app, &secret, 2).await;

    // A new setting reaches the pods one at a time.
    db.patch(json!({"resources": {"requests": {"cpu": "0.05"}}})).await;
    add_row(&db, &app, &secret, 3).await;
    assert_eq!(
        db.kubectl("get pods db-0 db-1 -o jsonpath={.items[*].spec.containers[0].resources.requests.cpu}").await,
        "50m 50m"
    );
}
