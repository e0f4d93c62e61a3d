//! Backups that are killed, hang, run out of room, are damaged, lose their store, or share their pod with a stranger.

use database_operator::api::{DatabaseStatus, Engine, Truth};
use nix::sys::signal::Signal::{self, SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::common::kube::{Db, image, kubectl, pods, try_kubectl};
use crate::common::lab::{CLIENT_NODE, OUR_PROGRAM, SERVERS, Subject, processes, signal};
use crate::common::relay::Network;
use crate::common::s3::{BUCKET, KEY_ID, S3, SECRET_KEY};
use crate::common::sql::Target;
use crate::common::{LOGIN_REFUSED, eventually, refused, same};
use crate::replication::churn;

crate::on_both_engines!(
    one_that_is_killed_or_hangs_leaves_nothing,
    they_go_on_beside_a_sidecar_that_never_exits,
    a_full_claim_is_named_and_growing_it_is_the_cure,
    a_damaged_one_never_becomes_an_empty_database,
    a_small_volume_outlasts_an_absent_store,
    adopted_volumes_get_their_own_archive_and_the_earlier_one_restores
);

/// Starts a backup, and signals some of its processes once it is verifying its stored file.
async fn strike(db: &Db, name: &str, victims: &[&str], how: Signal) {
    let manifest = db.kubectl(&format!("create job {name} --from cronjob/db-backup --dry-run=client -o json")).await;
    let mut job: Value = serde_json::from_str(&manifest).unwrap();
    job["spec"]["backoffLimit"] = json!(0);
    job["spec"]["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap().push("--stall-seconds=15".into());
    db.apply_object(&job).await;
    let selector = format!("job-name={name}");
    let pod = eventually("it has a pod", 60, async || pods(&db.namespace, &selector).await.pop().ok_or(())).await;
    let has_file = || {
        let own = processes(&pod, OUR_PROGRAM);
        own.iter().any(|pid| std::fs::exists(format!("/proc/{pid}/root/var/lib/database/staging")).unwrap_or(false))
    };
    let striking = async {
        while !has_file() || processes(&pod, SERVERS).is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(120), striking).await.unwrap();
    signal(&processes(&pod, victims), how);
}

fn blames(status: &DatabaseStatus, text: &str) -> bool {
    status.condition("BackupHealthy").is_some_and(|own| own.status == Truth::False && own.message.contains(text))
}

/// Where this machine has the backups of the Database's claim.
async fn directory(db: &Db) -> String {
    let volume = db.kubectl("get pvc db-backup -o jsonpath={.spec.volumeName}").await;
    let claim = kubectl(&format!("get pv {volume} -o jsonpath={{.spec.local.path}}")).await;
    format!("{claim}/{}/db/{}/backups", db.namespace, db.status().await.archive_id.unwrap())
}

async fn one_that_is_killed_or_hangs_leaves_nothing(engine: Engine) {
    let db = Db::ready(engine, "killed", json!({"backup": {"schedule": "@yearly"}})).await;
    let first = db.await_status("there is a backup", 180, |status| status.last_backup.is_some()).await;

    strike(&db, "killed", OUR_PROGRAM, SIGKILL).await;
    db.await_status("it shows", 60, |status| blames(status, "the Job killed failed")).await;
    strike(&db, "hung", SERVERS, SIGSTOP).await;
    let status = db.await_status("the hang ends", 120, |status| {
        assert!(!status.is("BackupHealthy"));
        blames(status, "the Job hung failed: it hung")
    });
    assert_eq!(status.await.backups, first.backups);

    db.patch(json!({"backup": {"schedule": "* * * * *"}})).await;
    db.await_status("a later one succeeds", 240, |status| status.is("BackupHealthy")).await;
    db.patch(json!({"backup": {"suspend": true}})).await;
    let listed: Vec<_> = db.await_ready().await.backups.into_iter().rev().map(|backup| backup.name).collect();
    let stored = std::fs::read_dir(directory(&db).await);
    let mut stored: Vec<_> = stored.unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    stored.sort();
    assert_eq!(stored, listed);
}

/// Has the API server put a container before ours in each of the namespace's pods, as a service mesh would.
async fn inject_sidecars(db: &Db) {
    let sidecar = format!(
        "[JSONPatch{{op: 'add', path: '/spec/containers/0', value: Object.spec.containers{{name: 'mesh', image: '{}', \
         command: ['sh', '-c', 'trap exit TERM; sleep 3600 & wait'], \
         securityContext: Object.spec.containers.securityContext{{allowPrivilegeEscalation: false, \
         capabilities: Object.spec.containers.securityContext.capabilities{{drop: ['ALL']}}}}}}}}]",
        image(db.engine)
    );
    let policy = json!({
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": db.namespace}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        },
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": sidecar}}],
    });
    let binding = json!({"policyName": db.namespace});
    for (kind, spec) in [("MutatingAdmissionPolicy", policy), ("MutatingAdmissionPolicyBinding", binding)] {
        let version = "admissionregistration.k8s.io/v1beta1";
        let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": db.namespace}, "spec": spec});
        try_kubectl(&["apply", "-f", "-"], &object.to_string()).await.unwrap();
    }
    let probe = ["-n", &db.namespace, "run", "probe", "--image=none", "--dry-run=server"];
    eventually("the policy is in force", 30, async || {
        let refusal = try_kubectl(&probe, "").await.unwrap_err();
        same(refusal.contains("\"mesh\""), true).map_err(|_| refusal)
    })
    .await;
}

async fn they_go_on_beside_a_sidecar_that_never_exits(engine: Engine) {
    let db = Db::prepare(engine, "sidecar").await;
    inject_sidecars(&db).await;
    // As OpenShift assigns one, with no entry in the image's passwd.
    let pod = json!({"securityContext": {"runAsUser": 1000680000}});
    db.apply(json!({"replicas": 2, "pod": pod, "backup": {"schedule": "* * * * *"}})).await;
    db.await_ready().await;
    assert_eq!(db.kubectl("get pod db-0 -o jsonpath={.spec.containers[*].name}").await, "mesh database");
    let status = db.await_status("a second backup follows the first", 400, |status| status.backups.len() == 2).await;
    assert!(status.backups.iter().all(|backup| backup.verified));

    db.patch(json!({"backup": {"suspend": true}})).await;
    let subject = Subject::new(db).await;
    assert_eq!(subject.change(json!({"resources": {"requests": {"cpu": "50m"}}})).await, 1);
    let policy = format!("mutatingadmissionpolicy,mutatingadmissionpolicybinding {}", subject.db.namespace);
    kubectl(&format!("delete {policy}")).await;
}

async fn a_full_claim_is_named_and_growing_it_is_the_cure(engine: Engine) {
    let volume = json!({"size": "1Mi", "storageClassName": "sized"});
    let db =
        Db::ready(engine, "full", json!({"backup": {"schedule": "@yearly", "volume": volume, "verify": false}})).await;
    let failure = db.await_condition("BackupHealthy", Truth::False, "BackupFailed").await;
    assert!(failure.message.contains("the backup claim is full; raise spec.backup.volume.size"), "{}", failure.message);
    db.patch(json!({"backup": {"volume": {"size": "100Mi"}}})).await;
    db.kubectl("wait pvc/db-backup --for jsonpath={.status.capacity.storage}=100Mi --timeout 60s").await;
    db.kubectl("create job second --from cronjob/db-backup").await;
    db.await_condition("BackupHealthy", Truth::True, "BackupSucceeded").await;
    assert!(!db.await_ready().await.backups[0].verified);
}

async fn a_damaged_one_never_becomes_an_empty_database(engine: Engine) {
    let backup = json!({"schedule": "@yearly", "verify": false, "suspend": true});
    let source = Subject::start(engine, "damaged", json!({"backup": backup})).await;
    let (db, copy) = (&source.db, source.db.neighbour("copy"));
    source.user.run("CREATE TABLE t (n int); INSERT INTO t VALUES (7)").await.unwrap();
    db.kubectl("create job first --from cronjob/db-backup").await;
    let status = db.await_status("there is a backup", 180, |status| status.last_backup.is_some()).await;
    let file = format!("{}/{}/data.tar.zst", directory(db).await, status.backups[0].name);
    let whole = std::fs::read(&file).unwrap();

    std::fs::remove_file(&file).unwrap();
    copy.apply(json!({"restore": {"database": "db"}})).await;
    copy.await_stalled("RestoreFailed", "is missing from the store").await;
    let mut altered = whole.clone();
    altered[whole.len() / 2] ^= 1;
    for (bytes, cause) in [(&altered[..], "is damaged"), (&whole[..1000], "it has 1000 bytes")] {
        std::fs::write(&file, bytes).unwrap();
        copy.await_stalled("RestoreFailed", cause).await;
        assert!(!copy.status().await.is("Available"));
    }
    std::fs::write(&file, whole).unwrap();
    copy.await_ready().await;
    let copy = Subject::new(copy).await;
    eventually("it has the row", 30, async || same(copy.user.run("SELECT n FROM t").await?, "7")).await;
}

async fn a_small_volume_outlasts_an_absent_store(engine: Engine) {
    let (s3, db) = tokio::join!(S3::start(CLIENT_NODE.into()), Db::prepare(engine, "outage"));
    db.put_secret("own", json!({"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY})).await;
    let bucket = json!({"bucket": BUCKET, "endpoint": s3.endpoint(false), "credentialsSecretRef": {"name": "own"}});
    let backup = json!({"schedule": "@yearly", "s3": bucket, "verify": false});
    db.apply(json!({"storageClassName": "sized", "storageSize": "1Gi", "backup": backup})).await;
    db.await_ready().await;
    let subject = Subject::new(db).await;
    let db = &subject.db;
    db.await_status("all is archived", 180, |status| status.is("BackupHealthy") && status.is("ArchivingHealthy")).await;

    s3.network.send_replace(Network::Down);
    churn(&subject).await;
    db.await_condition("ArchivingHealthy", Truth::False, "ArchivingFailed").await;
    s3.network.send_replace(Network::Fine);
    db.await_condition("ArchivingHealthy", Truth::False, "ArchiveGap").await;
    db.await_status("a backup closes it", 240, |status| status.backups.len() == 2).await;
    db.await_condition("ArchivingHealthy", Truth::True, "Archiving").await;
    assert_eq!(db.await_ready().await.epoch, Some(1));
}

async fn adopted_volumes_get_their_own_archive_and_the_earlier_one_restores(engine: Engine) {
    let (s3, db) = tokio::join!(S3::start(CLIENT_NODE.into()), Db::prepare(engine, "adopted"));
    db.put_secret("own", json!({"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY})).await;
    let bucket = json!({"bucket": BUCKET, "endpoint": s3.endpoint(false), "credentialsSecretRef": {"name": "own"}});
    let backup = json!({"schedule": "@yearly", "s3": bucket});
    db.apply(json!({"backup": backup})).await;
    let first = db.await_status("a backup starts by itself", 300, |status| status.is("BackupHealthy")).await;
    let source = Subject::new(db).await;
    let db = &source.db;
    source.user.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await.unwrap();
    db.kubectl("delete db db --cascade=foreground --timeout 120s").await;
    // The pod archives its last commits as it stops. If it is adopted first, they go into the new archive instead.
    eventually("the pod is gone", 120, async || same(db.members().await.len(), 0)).await;

    // The claims exist already, so this class would serve only for scratch space.
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": db.namespace},
        "provisioner": "lab/directory", "volumeBindingMode": "WaitForFirstConsumer", "reclaimPolicy": "Retain",
    });
    db.apply_object(&class).await;
    db.apply(json!({"backup": backup, "storageClassName": db.namespace})).await;
    let second = db.await_status("it has a backup of its own", 300, |status| status.is("BackupHealthy")).await;
    kubectl(&format!("delete storageclass {}", db.namespace)).await;
    assert!(second.archive_id != first.archive_id && second.backups.len() == 1 && second.backups != first.backups);
    assert!(!db.kubectl("get pvc -o jsonpath={.items[*].spec.storageClassName}").await.contains(&db.namespace));
    // The Service is a new one, at another address.
    let adopter = source.at(&db.members().await[0]);
    eventually("it takes a row", 30, async || adopter.run("INSERT INTO t VALUES (2)").await).await;

    // A user whose password is missing holds the restored server at the point where it has the source's passwords.
    let (copy, earlier) = (db.neighbour("copy"), json!({"name": "db", "archiveID": first.archive_id}));
    let users = json!([{"name": "late", "passwordSecretRef": {"name": "late", "key": "password"}}]);
    copy.apply(json!({"restore": {"s3": bucket, "source": earlier}, "users": users})).await;
    let is_held =
        |status: &DatabaseStatus| status.restore.as_ref().is_some_and(|own| own.message.contains("no client"));
    copy.await_status("it waits for its users", 240, is_held).await;
    let host = db.kubectl("get pod copy-0 -o jsonpath={.status.podIP}").await;
    let with_old_password =
        Target { host, ca: Some(copy.secret("credentials").await["ca.crt"].clone()), ..source.user.clone() };
    refused(with_old_password.run("SELECT 1").await, &["rejects connection", "offline mode", "Access denied"]).unwrap();
    db.put_secret("late", json!({"password": "at last"})).await;
    copy.await_ready().await;
    refused(with_old_password.run("SELECT 1").await, LOGIN_REFUSED).unwrap();
    let copy = Subject::new(copy).await;
    eventually("it has the first object's rows", 30, async || same(copy.user.run("SELECT n FROM t").await?, "1")).await;
}
