//! Backups by the CronJob.

use database_operator::api::{Engine, Truth};
use serde_json::json;

use crate::common::app::App;
use crate::common::kube::{Db, try_kubectl};
use crate::common::{eventually, refused, same};

crate::together_on_both_engines!(scheduled_backups_hold_the_rows_and_failures_show);

async fn scheduled_backups_hold_the_rows_and_failures_show(engine: Engine) {
    let backup = json!({"schedule": "* * * * *", "timeZone": "Asia/Tokyo", "suspend": true});
    let db = Db::ready(engine, "backups", json!({"backup": backup, "deletionPolicy": "Delete"})).await;
    let app = App::start(&db).await;
    app.sql(&db.secret("credentials").await, "CREATE TABLE saved (n int); INSERT INTO saved VALUES (1), (2)").await;

    db.patch(json!({"backup": {"suspend": false}})).await;
    db.await_condition("BackupHealthy", Truth::True, "BackupSucceeded").await;
    db.patch(json!({"backup": {"suspend": true}})).await;
    let status = db.await_ready().await;
    assert_eq!((status.last_backup, status.backups[0].verified), (Some(status.backups[0].time), true));
    db.await_event("PhaseChanged", "Running to BackingUp").await;

    // No server listens in the backup's own pod.
    let mut job: serde_json::Value =
        serde_json::from_str(&db.kubectl("create job broken --from cronjob/db-backup --dry-run=client -o json").await)
            .unwrap();
    job["spec"]["backoffLimit"] = json!(0);
    let flags = job["spec"]["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap();
    *flags.iter_mut().find(|flag| flag.as_str().unwrap().starts_with("--hosts=")).unwrap() = json!("--hosts=127.0.0.1");
    db.apply_object(&job).await;
    let failure = db.await_condition("BackupHealthy", Truth::False, "BackupFailed").await;
    assert!(failure.message.starts_with("the Job broken failed: can't copy the database"), "{}", failure.message);
    assert_eq!(db.await_ready().await.last_backup, status.last_backup);
    db.kubectl("create job on-demand --from cronjob/db-backup").await;
    db.await_condition("BackupHealthy", Truth::True, "BackupSucceeded").await;
    let later = db.await_ready().await;
    assert_eq!(later.backups[1], status.backups[0]);

    db.patch(json!({"backup": null})).await;
    db.await_status("BackupHealthy goes", 30, |status| status.condition("BackupHealthy").is_none()).await;
    eventually("the CronJob goes", 30, async || same(db.kubectl("get cronjobs -o name").await, "")).await;
    db.kubectl("delete db db --timeout 60s").await;
    let left = "persistentvolumeclaim/db-backup";
    eventually("only the backups stay", 120, async || {
        same(db.kubectl("get pvc,secrets,sts,svc,pdb -o name").await, left)
    })
    .await;

    let copy = db.neighbour("copy");
    let source = json!({"name": "db"});
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "none"}]});
    let job = json!({"suspend": true, "template": {"spec": pod}});
    db.apply_object(
        &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "copy-restore"}, "spec": job}),
    )
    .await;
    copy.apply(json!({"restore": {"claimName": "misspelt", "source": source, "backup": status.backups[0].name}})).await;
    copy.await_stalled("NameTaken", "the Job copy-restore exists").await;
    db.kubectl("delete job copy-restore").await;
    copy.await_stalled("RestoreFailed", "can't read the claim misspelt").await;
    copy.patch(json!({"restore": {"claimName": "db-backup"}})).await;
    assert_eq!(copy.await_ready().await.restore.unwrap().backup.as_ref(), Some(&status.backups[0].name));
    assert_eq!(app.sql(&copy.secret("credentials").await, "SELECT sum(n) FROM saved").await, "3");
    eventually("the Job goes", 30, async || same(db.kubectl("get jobs -o name").await.contains("restore"), false))
        .await;

    let edit = async |patch: &str| {
        try_kubectl(&["-n", &db.namespace, "patch", "db", "copy", "--type=merge", "-p", patch], "").await
    };
    let other = r#"{"spec": {"restore": {"claimName": "db-backup", "source": {"name": "db"}, "backup": "latest"}}}"#;
    refused(edit(other).await, &["restore into a new Database"]).unwrap();
    edit(r#"{"spec": {"restore": null}}"#).await.unwrap();
    refused(edit(other).await, &["restore into a new Database"]).unwrap();
    copy.await_ready().await;
}
