//! An upgrade that can't work, or that is taken back, leaves the old version with every commit.

use database_operator::api::Engine::{Mysql, Postgresql};
use database_operator::api::{Truth, UpgradeStep};
use serde_json::json;

use crate::checks::{all_is_whole, as_superuser, await_step};
use crate::common::bank::{self, Bank};
use crate::common::lab::Subject;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_says_why_and_goes_back_at_its_deadline() {
    let spec = json!({"version": "13.4", "replicas": 2, "users": bank::users()});
    let subject = Subject::start(Postgresql, "refusals", spec).await;
    let (db, bank, pods) = (&subject.db, Bank::open(&subject, 1).await, subject.incarnations().await);
    as_superuser(db, "db-0", "CREATE EXTENSION adminpack").await.unwrap();
    db.patch(json!({"version": "18.6", "upgrade": {"deadlineSeconds": 2}})).await;
    db.await_stalled("UpgradeFailed", "adminpack").await;
    assert_eq!(subject.incarnations().await, pods);

    as_superuser(db, "db-0", "DROP EXTENSION adminpack").await.unwrap();
    db.kubectl("annotate db db db.example.com/retry-upgrade=1").await;
    db.await_stalled("UpgradeFailed", "it passed its deadline of 2 s").await;
    all_is_whole(&subject, &bank, "13.").await;

    // Only 18 has this parameter.
    db.patch(json!({"upgrade": null, "parameters": {"io_workers": 2}})).await;
    db.await_ready().await;
    all_is_whole(&subject, &bank, "18.6").await;
    assert_eq!(subject.variable("io_workers").await.unwrap(), ["2"; 2]);
    db.patch(json!({"version": "13.4"})).await;
    db.await_stalled("InvalidSpec", "can't be lowered").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_holds_after_the_switch_and_goes_back() {
    let spec = json!({"version": "8.0", "replicas": 3, "users": bank::users()});
    let subject = Subject::start(Mysql, "refusals", spec).await;
    let (db, bank) = (&subject.db, Bank::open(&subject, 1).await);
    db.patch(json!({"version": "9"})).await;
    db.await_stalled("InvalidSpec", "upgrade to 8.4 first").await;

    db.patch(json!({"version": "8.4", "upgrade": {"holdAt": "Switched"}})).await;
    await_step(db, &[UpgradeStep::Switched]).await;
    db.await_condition("Ready", Truth::True, "UpgradeHeld").await;
    assert!(subject.user.run("SELECT version()").await.unwrap().starts_with("8.4."));
    // The StatefulSet makes this pod again with the old image.
    let converted = subject.pods().await.into_iter().skip(1).find(|pod| pod.metadata.name.as_deref() != Some("db-0"));
    db.kubectl(&format!("delete pod {}", converted.unwrap().metadata.name.unwrap())).await;
    db.await_status("it is back", 120, |status| status.ready_replicas == 3).await;
    bank.verify(&subject).await;

    db.patch(json!({"version": "8.0"})).await;
    await_step(db, &[UpgradeStep::Reverted]).await;
    db.await_ready().await;
    all_is_whole(&subject, &bank, "8.0.").await;
}
