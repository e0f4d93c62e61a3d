//! The manifests that we publish, and the same as people save and type them.

use std::fs;
use std::path::{Path, PathBuf};

use database_operator::api::{DatabaseSpec, Engine};
use serde_json::{Value, json};

use crate::common::kube::{Db, manifest, try_kubectl};
use crate::common::refused;

fn files(directory: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Gives the spec that the API server would store.
async fn accepted(db: &Db, text: &str) -> Result<String, String> {
    try_kubectl(&["-n", &db.namespace, "apply", "--dry-run=server", "-o", "jsonpath={.spec}", "-f", "-"], text).await
}

#[tokio::test]
async fn the_api_server_accepts_every_one_in_the_examples_and_the_manual() {
    let db = Db::prepare(Engine::Postgresql, "manual").await;
    let read = |file: PathBuf| fs::read_to_string(file).unwrap();
    let mut texts: Vec<_> = files("examples").into_iter().map(read).collect();
    let examples = texts.len();
    for page in files("docs").into_iter().map(read).chain([include_str!("../../README.md").into()]) {
        texts.extend(page.split("```").filter_map(|part| part.strip_prefix("yaml\n")).map(String::from));
    }
    assert!(texts.len() >= examples + 5);
    for text in texts {
        // The manual also shows parts of a spec.
        let mut object = match serde_saphyr::from_str::<Value>(&text).unwrap() {
            whole if whole["kind"].is_string() => whole,
            part => manifest(db.engine, "db", part.get("spec").unwrap_or(&part).clone()),
        };
        object["metadata"]["namespace"] = json!(db.namespace);
        accepted(&db, &object.to_string()).await.unwrap_or_else(|error| panic!("{text}{error}"));
    }
}

#[tokio::test]
async fn an_untidy_manifest_means_the_same_or_is_refused_with_its_cause() {
    let db = Db::prepare(Engine::Mysql, "untidy").await;
    let clean = include_str!("../../examples/mysql.yaml");
    let spec = accepted(&db, clean).await.unwrap();
    for untidy in
        [format!("\u{feff}{clean}"), clean.replace('\n', "\r\n"), clean.replace('\n', "  \n").replace(": ", ":  ")]
    {
        assert_eq!(accepted(&db, &untidy).await.as_ref(), Ok(&spec), "{untidy:?}");
    }
    for (right, wrong, cause) in [
        ("\"8.4\"", "8.0", "spec.version in body must be of type string"),
        ("\"8.4\"", "\"8.4 \"", "spec.version must be an image tag"),
        ("engine: mysql", "engine: PostgreSQL", "spec.version must be an image tag of PostgreSQL"),
        ("readwrite", "read-write", "must be one of readonly, runtime, readwrite, admin"),
        ("replicas: 3", "replicas: \"3\"", "spec.replicas in body must be of type integer"),
        ("storageSize", "storagesize", "unknown field \"spec.storagesize\""),
        ("Gi", " GiB", "must be a Kubernetes quantity such as 10Gi"),
        ("0 2 * * *", "02:00", "must have five fields"),
    ] {
        assert!(clean.contains(right), "{right}");
        refused(accepted(&db, &clean.replace(right, wrong)).await, &[cause]).unwrap();
    }
}

#[tokio::test]
async fn letter_case_does_not_count_in_a_word() {
    let db = Db::prepare(Engine::Mysql, "case").await;
    let spec = |[engine, policy, tls, durability, hold, service, privileges, allow]: [&str; 8]| {
        json!({
            "engine": engine, "deletionPolicy": policy, "tls": {"mode": tls}, "replication": {"durability": durability},
            "upgrade": {"holdAt": hold}, "users": [{"name": "a", "privileges": privileges, "allow": [allow]}],
            "services": {"primary": {"type": service, "loadBalancerSourceRanges": ["10.0.0.0/8"]}},
        })
    };
    let stored = async |words| accepted(&db, &manifest(db.engine, "db", spec(words)).to_string()).await;
    let decoded = async |words| serde_json::from_str::<DatabaseSpec>(&stored(words).await.unwrap()).unwrap();
    let clean =
        ["mysql", "Delete", "Optional", "Preferred", "Switched", "LoadBalancer", "readwrite", "createDatabases"];
    let typed =
        ["MySQL", "delete", "OPTIONAL", "preferred", "switched", "loadbalancer", "ReadWrite", "CreateDatabases"];
    assert_eq!(decoded(typed).await, decoded(clean).await);
    // The rules about several fields see through it too.
    for (place, word, cause) in
        [(6, "ReadOnly", "needs privileges: readwrite"), (7, "SkipTriggers", "can't skip triggers")]
    {
        let mut words = typed;
        words[place] = word;
        refused(stored(words).await, &[cause]).unwrap();
    }
}
