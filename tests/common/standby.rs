//! A second site on the lab: a Database in a namespace of its own, which knows the first only by its bucket.

use database_operator::api::{DatabaseStatus, Phase, StandbyProgress};
use serde_json::{Value, json};

use super::archived::{ArchivedBank, give_bucket};
use super::bank;
use super::kube::Db;
use super::lab::Subject;
use super::s3::S3;

/// The part of a spec that makes a Database follow `source`.
pub async fn following(db: &Db, source: &Db, s3: &S3) -> Value {
    json!({"s3": give_bucket(db, s3).await, "source": {"namespace": source.namespace, "name": source.name}})
}

/// Its users have the passwords of the source's. Returns once it follows.
pub async fn start(site: &ArchivedBank, s3: &S3, replicas: u8) -> Subject {
    let source = &site.subject.db;
    let (db, mut spec, mut users) = (Db::prepare(source.engine, "standby").await, site.basis.clone(), bank::users());
    for user in &mut users {
        let name = user["name"].as_str().unwrap().to_owned();
        db.put_secret(&name, json!({"password": source.secret(&format!("user-{name}")).await["password"]})).await;
        user["passwordSecretRef"] = json!({"name": name, "key": "password"});
    }
    (spec["replicas"], spec["users"], spec["gateway"]) = (json!(replicas), json!(users), Value::Null);
    spec["backup"] = json!({"schedule": "@yearly", "s3": give_bucket(&db, s3).await});
    spec["standby"] = following(&db, source, s3).await;
    db.apply(spec).await;
    await_following(&db).await;
    Subject::new(db).await
}

pub async fn await_following(db: &Db) -> DatabaseStatus {
    let follows = |status: &DatabaseStatus| {
        let is_following = status.standby.as_ref().is_some_and(|standby| standby.state == StandbyProgress::Following);
        is_following && status.phase == Phase::Standby && status.is("Ready") && !status.is("Degraded")
    };
    db.await_status("it follows its source", 300, follows).await
}
