//! Backups in S3 through a failover, and restores from them. They need the lab, for an S3 server that pods can reach.

use std::net::Ipv4Addr;

use chrono::Utc;
use database_operator::api::{DatabaseStatus, Engine, Phase, RestoreProgress, Truth};
use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::kube::Db;
use crate::common::lab::{CLIENT_NODE, SERVERS, Subject, processes, signal};
use crate::common::s3::{BUCKET, KEY_ID, S3, SECRET_KEY};
use crate::common::sql::Target;
use crate::common::vault::new_identity;
use crate::common::{LOGIN_REFUSED, eventually, refused, same};

const ROWS: &str = "SELECT count(*), sum(id) FROM ledger";

async fn give_secret(db: &Db, s3: &S3, secret_key: &str, identity: &str) {
    // With the line end that `--from-file` leaves.
    let data = json!({"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": format!("{secret_key}\n"), "ca": s3.ca, "age": identity});
    db.apply_object(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, "stringData": data}))
        .await;
}

fn bucket(s3: &S3) -> Value {
    json!({
        "bucket": BUCKET,
        "prefix": "/cluster/",
        "endpoint": s3.endpoint(true),
        "credentialsSecretRef": {"name": "own"},
        "caSecretRef": {"name": "own", "key": "ca"},
    })
}

async fn comes_back(engine: Engine, s3: &S3) {
    let (identity, key) = (new_identity().await, json!({"name": "own", "key": "age"}));
    let db = Db::prepare(engine, "recovery").await;
    give_secret(&db, s3, "wrong", &identity).await;
    let backup = json!({"schedule": "@yearly", "s3": bucket(s3), "encryptionSecretRef": key});
    db.apply(json!({"replicas": 3, "users": [{"name": "former"}], "backup": backup})).await;
    let failure = db.await_condition("ArchivingHealthy", Truth::False, "ArchivingFailed").await;
    assert!(failure.message.contains("check s3.credentialsSecretRef"), "{}", failure.message);
    give_secret(&db, s3, SECRET_KEY, &identity).await;
    db.await_condition("ArchivingHealthy", Truth::True, "Archiving").await;
    db.await_ready().await;

    let source = Subject::new(db).await;
    let (db, ledger) = (&source.db, source.ledger().await);
    db.await_condition("BackupHealthy", Truth::True, "BackupSucceeded").await;
    let before = db.status().await;
    assert!(before.backups[0].verified);
    assert_eq!(db.kubectl("get pvc db-backup --ignore-not-found").await, "", "with S3 there is no backup claim");
    signal(&processes(&source.pods().await[0], SERVERS)[..1], Signal::SIGKILL);
    source.await_successor(&before).await;
    ledger.await_commits(60).await;
    ledger.verify(std::slice::from_ref(&source.user)).await;
    // Commits that the ledger had begun when it stopped are before this one.
    source.user.run("CREATE TABLE later (n int PRIMARY KEY)").await.unwrap();
    let (rows, moment) = (source.user.run(ROWS).await.unwrap(), Utc::now());
    source.user.run("DROP TABLE ledger; INSERT INTO later VALUES (1)").await.unwrap();

    // It waits by itself until the archive has reached that moment.
    let copy = db.neighbour("copy");
    copy.apply(json!({"restore": {"database": "db", "time": moment}})).await;
    let restore = copy.await_ready().await.restore.unwrap();
    assert_eq!((restore.state, restore.backup.as_ref()), (RestoreProgress::Completed, Some(&before.backups[0].name)));
    copy.await_event("PhaseChanged", "to Restoring").await;
    let copy = Subject::new(copy).await;
    assert_eq!(eventually("the copy answers", 30, async || copy.user.run(ROWS).await).await, rows);
    let former = (String::from("former"), db.secret("user-former").await["password"].clone());
    for (user, password) in [former, (source.user.user.clone(), source.user.password.clone())] {
        refused(Target { user, password, ..copy.user.clone() }.run("SELECT 1").await, LOGIN_REFUSED).unwrap();
    }
    let is_whole = |status: &DatabaseStatus| status.is("ArchivingHealthy") && status.recovery_window.is_some();
    db.await_status("the window shows", 60, is_whole).await;

    // Its last commit is archived as it stops. Then nothing is left of it but the bucket and the key.
    source.user.run("INSERT INTO later VALUES (2)").await.unwrap();
    let (namespace, elsewhere) = (db.namespace.clone(), Db::prepare(engine, "elsewhere").await);
    db.kubectl(&format!("delete namespace {namespace} --timeout 180s")).await;
    give_secret(&elsewhere, s3, SECRET_KEY, &new_identity().await).await;
    let restore =
        json!({"s3": bucket(s3), "source": {"namespace": namespace, "name": "db"}, "encryptionSecretRef": key});
    elsewhere.apply(json!({"replicas": 2, "restore": restore})).await;
    elsewhere.await_stalled("RestoreFailed", "no key fits it").await;
    assert_eq!(elsewhere.status().await.phase, Phase::Failed);
    give_secret(&elsewhere, s3, SECRET_KEY, &identity).await;
    assert_ne!(elsewhere.await_ready().await.archive_id, before.archive_id);
    let elsewhere = Subject::new(elsewhere).await;
    eventually("it has the last commit", 30, async || same(elsewhere.user.run("SELECT sum(n) FROM later").await?, "3"))
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dropped_table_and_a_lost_namespace_come_back_from_s3() {
    let s3 = S3::start(Ipv4Addr::from(CLIENT_NODE).into()).await;
    join_all([Engine::Postgresql, Engine::Mysql].map(|engine| comes_back(engine, &s3))).await;
}
