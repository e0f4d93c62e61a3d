//! The operator's process and its chart.

use std::time::Duration;

use database_operator::api::Engine;
use serde_json::{Value, json};

use crate::common::app::App;
use crate::common::kube::{Db, OPERATOR, kubectl, leader, pods, program, try_kubectl};
use crate::common::{eventually, same};

async fn helm(line: &str, input: &str) -> Result<String, String> {
    let arguments: Vec<_> = line.split(' ').chain(["--namespace", OPERATOR]).collect();
    Ok(String::from_utf8(program("helm", &arguments, input).await?).unwrap())
}

async fn install(values: &str, flags: &str) {
    helm(format!("upgrade --install {OPERATOR} charts/database-operator --wait --values - {flags}").trim(), values)
        .await
        .unwrap();
    let count = async || same(pods(OPERATOR, "app.kubernetes.io/name=database-operator").await.len(), 2);
    eventually("the former pods are gone", 60, count).await;
}

async fn get(pod: &str, path: &str) -> String {
    kubectl(&format!("get --raw /api/v1/namespaces/{OPERATOR}/pods/{pod}:8080/proxy/{path}")).await
}

async fn writes(pod: &str) -> Vec<String> {
    let metrics = get(pod, "metrics").await;
    let is_write = |line: &&str| line.starts_with("database_operator_api_requests_total") && !line.contains("GET");
    let mut counts: Vec<_> = metrics.lines().filter(is_write).map(String::from).collect();
    counts.sort();
    counts
}

async fn passes(pod: &str) -> u64 {
    let metrics = get(pod, "metrics").await;
    metrics
        .lines()
        .find_map(|line| line.strip_prefix("database_operator_reconcile_duration_seconds_count "))
        .unwrap()
        .parse()
        .unwrap()
}

/// The lab can't ask the API server's proxy for a pod that it has only just seen.
async fn await_answer(pod: &str) {
    let path = format!("/api/v1/namespaces/{OPERATOR}/pods/{pod}:8080/proxy/readyz");
    eventually("the pod is ready", 60, async || try_kubectl(&["get", "--raw", &path], "").await).await;
}

#[tokio::test]
async fn the_operator_rests_hands_over_and_can_be_removed() {
    let _alone = crate::OPERATOR_USE.write().await;
    let values = helm(&format!("get values {OPERATOR} -o json"), "").await.unwrap();
    let spec = json!({"replicas": 2, "users": [{"name": "a"}], "backup": {"schedule": "@yearly", "suspend": true}, "resources": {"requests": {"cpu": "0.1"}}});
    let (postgresql, mysql) = tokio::join!(
        Db::ready(Engine::Postgresql, "operator", spec.clone()),
        Db::ready(Engine::Mysql, "operator", spec)
    );
    let unselected = postgresql.neighbour("unselected");
    let both = [&postgresql, &mysql];
    let mut before = Vec::new();
    for db in both {
        db.kubectl("label db db tier=gold").await;
        before.push(db.kubectl("get pods -o jsonpath={.items[*].metadata.uid}").await);
    }

    helm(&format!("uninstall {OPERATOR} --wait"), "").await.unwrap();
    for db in both {
        let app = App::start(db).await;
        app.sql(&db.secret("credentials").await, "CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await;
        db.kubectl("delete pod app").await;
    }
    unselected.apply(json!({})).await;
    let versions = async || {
        let list = "get db,sts,svc,secret,pvc,cronjob -o jsonpath={.items[*].metadata.resourceVersion}";
        [postgresql.kubectl(list).await, mysql.kubectl(list).await]
    };
    let at_rest = versions().await;

    // With Roles in two namespaces and no ClusterRole at all, it finds nothing to change.
    let narrow = format!(
        "--set watchNamespaces={{{},{}}} --set watchNodes=false --set-literal selector=tier=gold",
        postgresql.namespace, mysql.namespace
    );
    install(&values, &format!("{narrow} --set resyncSeconds=1 --set log.format=json")).await;
    assert_eq!(kubectl("get clusterroles -l app.kubernetes.io/name=database-operator -o name").await, "");
    let first = leader().await;
    await_answer(&first).await;
    assert_eq!(get(&first, "healthz").await, "ok");
    let metrics = get(&first, "metrics").await;
    assert!(
        metrics.contains("database_operator_leader 1") && metrics.contains("database_operator_databases 2"),
        "{metrics}"
    );
    let wanted = passes(&first).await + 30;
    tokio::time::sleep(Duration::from_secs(60)).await;
    eventually("it has looked many times", 60, async || same(passes(&first).await.min(wanted), wanted)).await;
    assert_eq!((writes(&first).await, versions().await), (Vec::new(), at_rest));
    assert_eq!(unselected.kubectl("get db unselected -o jsonpath={.status.observedGeneration}").await, "-1");
    unselected.kubectl("delete db unselected").await;
    let log = kubectl(&format!("-n {OPERATOR} logs {first}")).await;
    let messages: Vec<_> =
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["message"].clone()).collect();
    assert!(messages.contains(&json!("leading")), "{log}");

    // The regular pass also undoes what was changed in SQL.
    let (app, secret) = (App::start(&postgresql).await, postgresql.secret("user-a").await);
    app.sql(&secret, "ALTER USER a PASSWORD 'changed'").await;
    assert_eq!(app.sql(&secret, "SELECT 1").await, "1");
    postgresql.kubectl("delete pod app").await;

    let following = format!("-n {OPERATOR} logs --follow {first}");
    let deleting = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        kubectl(&format!("-n {OPERATOR} delete pod {first}")).await
    };
    assert!(tokio::join!(kubectl(&following), deleting).0.contains("released the Lease"));
    mysql.patch(json!({"users": [{"name": "b"}]})).await;
    mysql.await_ready().await;
    let second = leader().await;
    await_answer(&second).await;
    assert!(second != first && !writes(&second).await.is_empty());

    install(&values, "").await;
    for (db, pods) in both.iter().zip(before) {
        db.await_ready().await;
        assert_eq!(
            db.kubectl("get pods -o jsonpath={.items[*].metadata.uid}").await,
            pods,
            "no database pod may restart"
        );
    }
}

#[tokio::test]
async fn a_database_that_does_not_decode_is_reported_and_stops_no_other() {
    let _shared = crate::OPERATOR_USE.read().await;
    let good = Db::prepare(Engine::Postgresql, "decode").await;
    good.neighbour("odd").apply(json!({"storageSize": 1})).await;
    let patch = json!({"status": {"replication": {"epoch": "one"}}}).to_string();
    good.kubectl(&format!("patch db odd --subresource status --type merge -p {patch}")).await;
    good.neighbour("odd").await_event("Undecodable", "this Database can't be read").await;
    good.kubectl("wait db/odd --for condition=Stalled").await;
    good.apply(json!({})).await;
    good.await_ready().await;
    good.kubectl("delete db odd --timeout 30s").await;
}
