//! A bank on a Database of three members that archives to S3, with the checks that the soak and the upgrade share.

use std::sync::Mutex;
use std::time::Duration;

use chrono::{DateTime, Utc};
use database_operator::api::{DatabaseStatus, Engine};
use database_operator::util::lock;
use k8s_openapi::api::core::v1::PodCondition;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::bank::{self, Bank, Moment};
use super::faults::{Fault, Load, Trial};
use super::kube::{Db, OPERATOR, try_kubectl};
use super::lab::Subject;
use super::s3::{BUCKET, KEY_ID, S3, SECRET_KEY};
use super::standing::Standing;
use super::{eventually, same};

const MEMBERS: usize = 3;

pub struct ArchivedBank {
    pub bank: Bank,
    pub subject: Subject,
    /// The fields of the spec that a restored copy has too.
    pub basis: Value,
    /// As of the last `account_for`.
    standing: Mutex<Standing>,
}

impl ArchivedBank {
    /// `basis` has the version and the storage.
    pub async fn start(engine: Engine, test: &str, basis: Value, s3: &S3, seed: u64) -> Self {
        let db = Db::prepare(engine, test).await;
        let bucket = give_bucket(&db, s3).await;
        let mut spec = basis.clone();
        spec["replicas"] = json!(MEMBERS);
        spec["users"] = json!(bank::users());
        spec["backup"] = json!({"schedule": "@yearly", "s3": bucket});
        db.apply(spec).await;
        let standing = Mutex::new(Standing::of(&await_whole(&db).await));
        let subject = Subject::new(db).await;
        Self { bank: Bank::open(&subject, seed).await, subject, basis, standing }
    }

    /// Takes a backup on demand. Gives its name.
    pub async fn back_up(&self) -> String {
        let (db, asked) = (&self.subject.db, Utc::now());
        db.kubectl(&format!("create job now-{} --from cronjob/db-backup", asked.timestamp())).await;
        let is_done = |status: &DatabaseStatus| status.last_backup.is_some_and(|ended| ended > asked);
        let status = db.await_status("the backup succeeds", 900, is_done).await;
        assert!(status.backups[0].verified && status.is("BackupHealthy"), "{:?}", status.condition("BackupHealthy"));
        status.backups[0].name.clone()
    }

    pub async fn has_archive_gap(&self) -> bool {
        let status = self.subject.db.status().await;
        status.condition("ArchivingHealthy").is_some_and(|condition| condition.reason == "ArchiveGap")
    }

    /// To be called just before a fault.
    pub async fn trial(&self) -> Trial<'_, Bank> {
        let trial = Trial::begin(&self.subject, &self.bank).await;
        self.bank.rush(Duration::from_secs(2)).await;
        trial
    }

    /// Fails unless `fault` explains each change of primary and each rebuild since the last call.
    pub async fn account_for(&self, fault: Option<Fault>) {
        let now = Standing::of(&self.subject.db.status().await);
        let before = std::mem::replace(&mut *lock(&self.standing), now.clone());
        before.explains(&now, fault).unwrap_or_else(|problem| panic!("{}: {problem}", self.subject.db.namespace));
    }

    /// Waits until all is well after `fault`, and checks every member. Gives a moment from then, in the midst of transfers.
    pub async fn recover_from(&self, fault: Option<Fault>) -> Moment {
        self.bank.await_commits(180).await;
        await_whole(&self.subject.db).await;
        self.bank.rush(Duration::from_millis(500)).await;
        let moment = self.bank.moment();
        self.bank.await_commits(60).await;
        self.bank.verify(&self.subject).await;
        await_whole(&self.subject.db).await;
        self.account_for(fault).await;
        moment
    }

    /// Restores to `moment`, and checks the copy against the record.
    pub async fn restore(&self, moment: &Moment) -> Subject {
        let copy = self.subject.db.neighbour(&format!("copy-{:04x}", rand::random::<u16>()));
        let mut spec = self.basis.clone();
        spec["restore"] = json!({"database": "db", "time": moment.time});
        (spec["deletionPolicy"], spec["gateway"]) = (json!("Delete"), Value::Null);
        copy.apply(spec).await;
        copy.await_status("it is restored", 900, |status| status.is("Ready")).await;
        let copy = Subject::new(copy).await;
        let what = format!("the restore of {} equals the record", copy.db.namespace);
        eventually("the copy answers", 30, async || copy.user.run("SELECT 1").await).await;
        eventually(&what, 10, async || self.bank.compare(&copy.user, moment).await).await;
        copy
    }

    /// Prints what the clients saw from `since` on, the events, and the logs of the members and the operator.
    pub async fn report(&self, since: DateTime<Utc>) {
        let namespace = &self.subject.db.namespace;
        eprintln!("=== {namespace}: the clients\n{}", self.bank.report(since));
        report_members(&self.subject.db, since).await;
        let logs = logs_since(since);
        show(format!("-n {namespace} {logs} -l db.example.com/component=backup --prefix")).await;
        show(format!("-n {OPERATOR} {logs} -l app.kubernetes.io/name=database-operator --prefix")).await;
    }
}

/// Prints a Database's events, and its members' logs.
pub async fn report_members(db: &Db, since: DateTime<Utc>) {
    let (namespace, logs) = (&db.namespace, logs_since(since));
    let columns = "custom-columns=TIME:.metadata.creationTimestamp,REASON:.reason,MESSAGE:.message";
    let events = "get events --field-selector involvedObject.kind=Database --sort-by .metadata.creationTimestamp";
    show(format!("-n {namespace} {events} -o {columns}")).await;
    for pod in db.members().await {
        show(format!("-n {namespace} {logs} {} -c database --previous", pod.name_any())).await;
        show(format!("-n {namespace} {logs} {} -c database", pod.name_any())).await;
    }
}

fn logs_since(since: DateTime<Utc>) -> String {
    format!("logs --timestamps --tail 300 --since-time {}", since.format("%FT%TZ"))
}

async fn show(line: String) {
    let output = try_kubectl(&line.split(' ').collect::<Vec<_>>(), "").await;
    eprintln!("=== kubectl {line}\n{}", output.unwrap_or_else(|error| error));
}

/// Puts the credentials into the Database's namespace, and gives `s3` as a spec has it.
pub async fn give_bucket(db: &Db, s3: &S3) -> Value {
    db.put_secret("s3", json!({"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY})).await;
    json!({"bucket": BUCKET, "endpoint": s3.endpoint(false), "credentialsSecretRef": {"name": "s3"}})
}

/// Waits until every member serves and votes. A backup may be running.
async fn await_whole(db: &Db) -> DatabaseStatus {
    let is_whole = |status: &DatabaseStatus| {
        let all_vote = status.replication.as_ref().is_some_and(|r| r.voters.len() == MEMBERS && r.change.is_none());
        status.is("Ready") && !status.is("Degraded") && status.ready_replicas == MEMBERS as i32 && all_vote
    };
    eventually("every member's pod is ready", 300, async || {
        let status = db.await_status("every member serves and votes", 300, is_whole).await;
        let is_ready = |condition: &PodCondition| condition.type_ == "Ready" && condition.status == "True";
        let pods = db.members().await.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let ready = pods.filter_map(|pod| pod.status?.conditions).filter(|all| all.iter().any(is_ready));
        same(ready.count(), MEMBERS).map(|()| status)
    })
    .await
}
