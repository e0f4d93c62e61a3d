//! Two operators side by side, each with its own Databases.

use database_operator::api::Engine::{Mysql, Postgresql};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::kube::{Db, OPERATOR, kubectl, manifest, pods, program, try_kubectl};
use crate::common::lab::{SERVERS, Subject, processes, signal};
use crate::common::{eventually, same};

const SECOND: &str = "second-operator";

async fn helm(line: &str, input: &str) -> String {
    String::from_utf8(program("helm", &line.split_whitespace().collect::<Vec<_>>(), input).await.unwrap()).unwrap()
}

/// The release's namespace has its name.
async fn install(release: &str, values: &str, flags: &str) {
    let chart = "charts/database-operator --create-namespace --wait --values -";
    helm(&format!("upgrade --install {release} -n {release} {chart} {flags}"), values).await;
    eventually("the former pods are gone", 60, async || same(pods(release, "").await.len(), 2)).await;
}

/// Waits until each of the release's pods holds these Databases, and links to their members alone.
async fn await_share(release: &str, databases: usize) {
    for pod in pods(release, "").await {
        let path = format!("/api/v1/namespaces/{release}/pods/{}:8080/proxy/metrics", pod.metadata.name.unwrap());
        eventually(&format!("{release} has {databases}"), 60, async || {
            let page = try_kubectl(&["get", "--raw", &path], "").await?;
            let value = |name| page.lines().find_map(|line| line.strip_prefix(name)?.parse::<usize>().ok()).unwrap();
            let holds_children = value("database_operator_cached_objects ") > 0;
            let share = (value("database_operator_databases "), value("database_operator_connected_agents "));
            same((share, holds_children), ((databases, databases * 2), databases > 0))
        })
        .await;
    }
}

async fn fails_over(subject: &Subject) {
    let (before, ledger) = (subject.db.await_ready().await, subject.ledger().await);
    signal(&processes(&subject.pods().await[0], SERVERS)[..1], Signal::SIGKILL);
    subject.await_successor(&before).await;
    subject.verify(ledger).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_operators_share_a_cluster_and_a_database_moves_between_them() {
    let values = helm(&format!("get values {OPERATOR} -n {OPERATOR} -o json"), "").await;
    install(OPERATOR, &values, "--set-literal selector=shard!=b").await;
    install(SECOND, &values, "--set-literal selector=shard=b --set crds.install=false").await;
    let start = async |engine, shard| {
        let (db, mut object) = (Db::prepare(engine, "shards").await, manifest(engine, "db", json!({"replicas": 2})));
        object["metadata"]["labels"] = json!({"shard": shard});
        db.apply_object(&object).await;
        db.await_ready().await;
        Subject::new(db).await
    };
    let (first, second) = tokio::join!(start(Postgresql, "a"), start(Mysql, "b"));
    tokio::join!(await_share(OPERATOR, 1), await_share(SECOND, 1));
    tokio::join!(fails_over(&first), fails_over(&second));

    // The new operator knows none of its children, and must take none of them for missing.
    let children = "get sts,svc,secret,pvc,pods -o jsonpath={.items[*].metadata.resourceVersion}";
    let versions = first.db.kubectl(children).await;
    first.db.kubectl("label --overwrite db db shard=b").await;
    tokio::join!(await_share(OPERATOR, 0), await_share(SECOND, 2));
    assert_eq!(first.db.kubectl(children).await, versions);
    fails_over(&first).await;

    install(SECOND, &values, &format!("--set watchNamespaces={{{}}} --set crds.install=false", second.db.namespace))
        .await;
    install(OPERATOR, &values, &format!("--set watchNamespaces={{{}}}", first.db.namespace)).await;
    tokio::join!(await_share(OPERATOR, 1), await_share(SECOND, 1));
    tokio::join!(fails_over(&first), fails_over(&second));

    helm(&format!("uninstall {SECOND} -n {SECOND} --wait"), "").await;
    kubectl(&format!("delete namespace {SECOND} --wait=false")).await;
    install(OPERATOR, &values, "").await;
}
