//! A cluster with the chart installed, used as a person would: through kubectl.

use std::collections::BTreeMap;
use std::process::Stdio;

use database_operator::api::{Condition, Database, DatabaseStatus, Engine, Phase, Truth};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{eventually, same};

/// The chart's release, and its namespace.
pub const OPERATOR: &str = "database-operator";

/// Never the default kubeconfig, since these tests delete things.
fn kubeconfig() -> String {
    std::env::var("TEST_KUBECONFIG").expect("these tests need a cluster: use tests/run, or set TEST_KUBECONFIG")
}

pub async fn client() -> Client {
    let config = kube::Config::from_custom_kubeconfig(
        Kubeconfig::read_from(kubeconfig()).unwrap(),
        &KubeConfigOptions::default(),
    )
    .await;
    Client::try_from(config.unwrap()).unwrap()
}

/// Gives the standard output, or on failure the standard error.
pub async fn program(name: &str, arguments: &[&str], input: &str) -> Result<Vec<u8>, String> {
    let mut command = tokio::process::Command::new(name);
    command.args(arguments).env("KUBECONFIG", kubeconfig()).current_dir(env!("CARGO_MANIFEST_DIR")).kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect(name);
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = child.wait_with_output().await.unwrap();
    if output.status.success() { Ok(output.stdout) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

pub async fn try_kubectl(arguments: &[&str], input: &str) -> Result<String, String> {
    Ok(String::from_utf8_lossy(&program("kubectl", arguments, input).await?).trim().into())
}

/// `line` is split at its spaces.
pub async fn kubectl(line: &str) -> String {
    try_kubectl(&line.split(' ').collect::<Vec<_>>(), "")
        .await
        .unwrap_or_else(|error| panic!("kubectl {line}: {error}"))
}

pub async fn pods(namespace: &str, selector: &str) -> Vec<Pod> {
    let api = Api::<Pod>::namespaced(client().await, namespace);
    eventually("pods are listed", 60, async || api.list(&ListParams::default().labels(selector)).await).await.items
}

/// The operator's pod that holds the Lease.
pub async fn leader() -> String {
    eventually("an operator pod leads", 60, async || {
        let holder = kubectl(&format!("-n {OPERATOR} get lease {OPERATOR} -o jsonpath={{.spec.holderIdentity}}")).await;
        let pod = holder.split('_').next().unwrap().to_string();
        try_kubectl(&["-n", OPERATOR, "get", "pod", &pod], "").await.map(|_| pod)
    })
    .await
}

pub fn version(engine: Engine) -> &'static str {
    if engine == Engine::Mysql { "8.4" } else { "17.6" }
}

/// An earlier release of the same series.
pub fn earlier_version(engine: Engine) -> &'static str {
    if engine == Engine::Mysql { "8.4.0" } else { "17.5" }
}

pub fn image(engine: Engine) -> String {
    format!("{}:{}", if engine == Engine::Mysql { "mysql" } else { "postgres" }, version(engine))
}

/// A manifest of one small member, with `more` in its spec.
pub fn manifest(engine: Engine, name: &str, more: Value) -> Value {
    let mut spec = json!({"engine": engine, "version": version(engine), "storageSize": "2Gi"});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"apiVersion": "db.example.com/v1", "kind": "Database", "metadata": {"name": name}, "spec": spec})
}

/// One Database, in a namespace of its own that enforces the `restricted` level. A failure prints its state.
pub struct Db {
    pub engine: Engine,
    pub namespace: String,
    pub name: String,
    api: Api<Database>,
    owns_namespace: bool,
}

impl Db {
    pub async fn prepare(engine: Engine, test: &str) -> Self {
        let namespace = format!("test-{test}-{}-{:04x}", engine.profile().name, rand::random::<u16>());
        Self::in_namespace(engine, &namespace, "db").await
    }

    pub async fn in_namespace(engine: Engine, namespace: &str, name: &str) -> Self {
        kubectl(&format!("create namespace {namespace}")).await;
        kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=restricted")).await;
        let api = Api::namespaced(client().await, namespace);
        Self { engine, namespace: namespace.into(), name: name.into(), api, owns_namespace: true }
    }

    /// Another Database in the same namespace.
    pub fn neighbour(&self, name: &str) -> Self {
        Self {
            name: name.into(),
            namespace: self.namespace.clone(),
            api: self.api.clone(),
            owns_namespace: false,
            ..*self
        }
    }

    pub async fn ready(engine: Engine, test: &str, spec: Value) -> Self {
        let db = Self::prepare(engine, test).await;
        db.apply(spec).await;
        db.await_ready().await;
        db
    }

    pub async fn apply(&self, spec: Value) {
        self.apply_object(&manifest(self.engine, &self.name, spec)).await;
    }

    pub async fn apply_object(&self, object: &Value) {
        try_kubectl(&["-n", &self.namespace, "apply", "-f", "-"], &object.to_string()).await.unwrap();
    }

    pub async fn patch(&self, spec: Value) {
        let patch = kube::api::Patch::Merge(json!({"spec": spec}));
        self.api.patch(&self.name, &Default::default(), &patch).await.unwrap();
    }

    /// Doesn't wait until it is gone.
    pub async fn delete(self) {
        self.api.delete(&self.name, &Default::default()).await.unwrap();
    }

    pub async fn put_secret(&self, name: &str, data: Value) {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        let apply = ["-n", &self.namespace, "apply", "--server-side", "--force-conflicts", "-f", "-"];
        try_kubectl(&apply, &secret.to_string()).await.unwrap();
    }

    pub async fn kubectl(&self, line: &str) -> String {
        kubectl(&format!("-n {} {line}", self.namespace)).await
    }

    /// The status, once it describes the current generation.
    pub async fn await_status(
        &self,
        what: &str,
        seconds: u64,
        check: impl Fn(&DatabaseStatus) -> bool,
    ) -> DatabaseStatus {
        eventually(what, seconds, async || {
            let database = self.api.get(&self.name).await.map_err(|error| error.to_string())?;
            let status = database.status.unwrap_or_default();
            let is_current = Some(status.observed_generation) == database.metadata.generation;
            if is_current && check(&status) {
                Ok(status)
            } else {
                Err(format!("{:?} {:?}", status.phase, status.conditions))
            }
        })
        .await
    }

    pub async fn status(&self) -> DatabaseStatus {
        self.await_status("the status is current", 30, |_| true).await
    }

    /// Ready, with every member serving.
    pub async fn await_ready(&self) -> DatabaseStatus {
        self.await_status("it is Ready", 240, |status| status.is("Ready") && status.phase == Phase::Running).await
    }

    pub async fn await_condition(&self, kind: &str, truth: Truth, reason: &str) -> Condition {
        let holds =
            |status: &DatabaseStatus| status.condition(kind).is_some_and(|c| c.status == truth && c.reason == reason);
        self.await_status(&format!("{kind} is {truth:?} for {reason}"), 120, holds)
            .await
            .condition(kind)
            .unwrap()
            .clone()
    }

    /// Waits for `Stalled`, and for the event that goes with it.
    pub async fn await_stalled(&self, reason: &str, saying: &str) {
        let says = |s: &DatabaseStatus| {
            s.condition("Stalled").is_some_and(|c| c.reason == reason && c.message.contains(saying))
        };
        let status = self.await_status(&format!("it is Stalled for {reason}, saying {saying}"), 120, says).await;
        assert!(status.is("Stalled") && !status.is("Ready") && !status.is("Reconciling"));
        self.await_event(reason, saying).await;
    }

    pub async fn await_event(&self, reason: &str, saying: &str) {
        let selector = format!("involvedObject.kind=Database,involvedObject.name={},reason={reason}", self.name);
        eventually(&format!("the event {reason} says {saying}"), 20, async || {
            let messages = self
                .kubectl(&format!("get events --field-selector {selector} -o jsonpath={{.items[*].message}}"))
                .await;
            same(messages.contains(saying), true).map_err(|_| messages)
        })
        .await;
    }

    pub async fn members(&self) -> Vec<Pod> {
        pods(&self.namespace, &format!("db.example.com/database={},db.example.com/component=member", self.name)).await
    }

    /// The Secret as a pod would mount it: a file for each key.
    pub async fn mounted_secret(&self, suffix: &str) -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        for (key, value) in self.secret(suffix).await {
            std::fs::write(directory.path().join(key), value).unwrap();
        }
        directory
    }

    /// `suffix` follows the Database's name.
    pub async fn secret(&self, suffix: &str) -> BTreeMap<String, String> {
        let (api, name) = (
            Api::<Secret>::namespaced(self.api.clone().into_client(), &self.namespace),
            format!("{}-{suffix}", self.name),
        );
        let data = eventually("the Secret exists", 30, async || api.get(&name).await).await.data.unwrap();
        data.into_iter().map(|(key, value)| (key, String::from_utf8(value.0).unwrap())).collect()
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        let run = |line: &str| {
            let mut command = std::process::Command::new("kubectl");
            let output = command
                .args(["--request-timeout=10s", "-n", &self.namespace])
                .args(line.split(' '))
                .env("KUBECONFIG", kubeconfig())
                .output();
            output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
        };
        if std::thread::panicking() {
            let logs = format!("logs -l db.example.com/database={} --all-containers --prefix --tail 30", self.name);
            for line in [&format!("get database {} -o jsonpath={{.status}}", self.name), "get pods,pvc -o wide", &logs]
            {
                eprintln!("--- kubectl {line}\n{}", run(line));
            }
        }
        if self.owns_namespace {
            run(&format!("delete namespace {} --wait=false", self.namespace));
        }
    }
}
