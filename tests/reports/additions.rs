//! What a manifest adds to the pods, the claims, the Secrets and a new database, on a real cluster.

use database_operator::api::Engine::{self, Mysql};
use database_operator::api::Truth;
use serde_json::json;

use crate::common::app::App;
use crate::common::kube::{Db, image};
use crate::common::lab::Subject;
use crate::common::sql::Target;
use crate::common::{eventually, refused, same};

crate::on_both_engines!(they_work_and_leave_the_operator_at_rest);

async fn they_work_and_leave_the_operator_at_rest(engine: Engine) {
    let db = Db::prepare(engine, "additions").await;
    let words = json!({"name": "words", "mountPath": "/mnt/words", "readOnly": false});
    let shell = |name: &str, script: &str, mounts| json!({"name": name, "image": image(engine), "command": ["sh", "-c", script], "volumeMounts": mounts});
    let data = json!({"name": "data", "mountPath": "/mnt/data", "readOnly": true});
    let parameters =
        if engine == Mysql { json!({"lower_case_table_names": 1, "time_zone": "Europe/Paris"}) } else { json!({}) };
    db.apply(json!({
        "replicas": 2,
        "parameters": parameters,
        "pod": {
            "env": [{"name": "GREETING", "value": "hello"}],
            "volumes": [{"name": "words", "emptyDir": {}}],
            "volumeMounts": [words],
            "initContainers": [shell("fill", "echo filled >/mnt/words/file", json!([words]))],
            "sidecars": [shell("side", "trap exit TERM; sleep 3600 & wait", json!([data]))],
        },
        "claimMetadata": {"labels": {"team": "a"}},
        "secretMetadata": {"labels": {"team": "a"}, "annotations": {"reflect": "yes"}},
        "databases": [{"name": "app", "initSQL": {"configMapKeyRef": {"name": "seed", "key": "seed.sql"}}}],
        "users": [{"name": "pods", "networks": ["10.244.0.0/16"]}],
        "backup": {"schedule": "@yearly"},
    }))
    .await;
    db.await_stalled("InvalidSpec", "spec.databases[app].initSQL: the ConfigMap seed doesn't exist").await;
    let script = "\u{feff}CREATE TABLE Seeded (n int PRIMARY KEY);\r\nINSERT INTO seeded VALUES (7);\r\n";
    db.apply_object(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "seed"}, "data": {"seed.sql": script}}),
    )
    .await;
    db.await_condition("BackupHealthy", Truth::True, "BackupSucceeded").await;
    db.await_ready().await;

    let subject = Subject::new(db).await;
    let (db, secret) = (&subject.db, subject.db.secret("user-pods").await);
    assert_eq!(App::start(db).await.sql(&secret, "SELECT n FROM SEEDED").await, "7");
    for pod in db.members().await {
        let from_a_node = Target { user: "pods".into(), password: secret["password"].clone(), ..subject.at(&pod) };
        refused(from_a_node.run("SELECT 1").await, &["rejects connection", "Access denied"]).unwrap();
    }
    assert!(db.kubectl("exec db-0 -c database -- env").await.contains("GREETING=hello"));
    assert_eq!(db.kubectl("exec db-0 -c database -- cat /mnt/words/file").await, "filled");
    assert!(db.kubectl("exec db-0 -c side -- ls /mnt/data").await.contains("member.json"));
    let labelled = async || db.kubectl("get pvc,secrets -l team=a -o jsonpath={.items[*].metadata.name}").await;
    assert_eq!(labelled().await, "data-db-0 data-db-1 db-backup db-credentials db-user-pods");

    let (pods, versions) =
        (subject.incarnations().await, "get sts,cronjob -o jsonpath={.items[*].metadata.managedFields[0].time}");
    let written = db.kubectl(versions).await;
    db.patch(json!({"claimMetadata": null, "secretMetadata": null})).await;
    eventually("the labels are gone", 30, async || same(labelled().await, "")).await;
    db.patch(json!({"pod": {"env": [{"name": "PGOPTIONS", "value": "x"}]}})).await;
    db.await_stalled("InvalidSpec", "spec.pod.env[0].name: PGOPTIONS is reserved").await;
    if engine == Mysql {
        db.patch(json!({"pod": {"env": [{"name": "GREETING", "value": "hello"}]}, "parameters": {"lower_case_table_names": null}})).await;
        db.await_stalled("InvalidSpec", "lower_case_table_names: the data was made with 1").await;
        assert_eq!(subject.variable("time_zone").await.unwrap(), ["Europe/Paris"; 2]);
    }
    assert_eq!((subject.incarnations().await, db.kubectl(versions).await), (pods, written));
    db.patch(json!({"pod": null, "parameters": parameters})).await;
    db.await_ready().await;
    assert!(db.members().await.iter().all(|pod| pod.spec.as_ref().unwrap().containers.len() == 1));
}
