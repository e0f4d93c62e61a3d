//! The lab's nodes and processes. The test must run by `lab enter`, which also gives it a route to Services.

use std::fs;
use std::net::IpAddr;

use database_operator::api::{DatabaseStatus, Engine};
use database_operator::tls::Holder;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::kube::{Db, kubectl, program};
use super::ledger::Ledger;
use super::sql::Target;
use super::{eventually, same};

/// The address of the node on which the tests run.
pub const CLIENT_NODE: [u8; 4] = [10, 77, 0, 10];

/// `line` is split at its spaces.
pub async fn lab(line: &str) {
    program("tests/lab/lab", &line.split(' ').collect::<Vec<_>>(), "")
        .await
        .unwrap_or_else(|error| panic!("lab {line}: {error}"));
}

/// The number of the pod's node.
pub fn node_of(pod: &Pod) -> String {
    pod.spec.as_ref().unwrap().node_name.as_ref().unwrap().replace("node-", "")
}

/// The pod's processes with one of these names, oldest first.
pub fn processes(pod: &Pod, names: &[&str]) -> Vec<u32> {
    let group = format!("pod{}", pod.uid().unwrap());
    let started = |pid: u32| {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let is_wanted = read("cgroup")?.contains(&group) && names.contains(&read("comm")?.trim());
        let ticks: u64 = read("stat")?.split(' ').nth(21)?.parse().ok()?;
        is_wanted.then_some((ticks, pid))
    };
    let all = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut found: Vec<_> = all.filter_map(started).collect();
    found.sort();
    found.into_iter().map(|(_, pid)| pid).collect()
}

pub const SERVERS: &[&str] = &["postgres", "mysqld"];
/// The kernel keeps fifteen characters of a name.
pub const OUR_PROGRAM: &[&str] = &["database-operat"];

pub fn signal(pids: &[u32], signal: Signal) {
    assert!(!pids.is_empty(), "found no process to signal");
    for pid in pids {
        // A child may have ended with its parent.
        let _ = kill(Pid::from_raw(*pid as i32), signal);
    }
}

pub async fn service_address(namespace: &str, service: &str) -> IpAddr {
    kubectl(&format!("-n {namespace} get service {service} -o jsonpath={{.spec.clusterIP}}")).await.parse().unwrap()
}

/// A Database, with its account at the primary Service.
pub struct Subject {
    pub db: Db,
    pub user: Target,
}

impl Subject {
    pub async fn new(db: Db) -> Self {
        let secret = db.secret("credentials").await;
        let user = Target {
            engine: db.engine,
            host: service_address(&db.namespace, &format!("{}-primary", db.name)).await.to_string(),
            user: secret["username"].clone(),
            password: secret["password"].clone(),
            database: "app".into(),
            ca: Some(secret["ca.crt"].clone()),
            holder: Holder::Member,
            port: None,
        };
        Self { db, user }
    }

    pub async fn start(engine: Engine, test: &str, spec: Value) -> Self {
        Self::new(Db::ready(engine, test, spec).await).await
    }

    /// `user` at the Service for writes or for reads to which the Secrets lead, which may be a gateway's.
    pub async fn as_in_secret(&self, user: &Target, host_key: &str) -> Target {
        let host = self.db.secret("credentials").await.remove(host_key).unwrap();
        let service = host.split('.').next().unwrap();
        let holder = if service.contains("-gateway") { Holder::Gateway } else { Holder::Member };
        Target { holder, ..user.at(service_address(&self.db.namespace, service).await) }
    }

    /// The account, at a pod's own address.
    pub fn at(&self, pod: &Pod) -> Target {
        self.user.at(pod.status.as_ref().unwrap().pod_ip.as_ref().unwrap().parse().unwrap())
    }

    /// A server variable, as each member has it.
    pub async fn variable(&self, name: &str) -> Result<Vec<String>, String> {
        let sql =
            if self.db.engine == Engine::Mysql { format!("SELECT @@global.{name}") } else { format!("SHOW {name}") };
        let mut values = Vec::new();
        for pod in self.db.members().await {
            values.push(self.at(&pod).run(&sql).await?);
        }
        Ok(values)
    }

    /// It changes when a pod is replaced, or its container restarts.
    pub async fn incarnations(&self) -> Vec<(String, i32)> {
        let restarts = |pod: &Pod| {
            pod.status.iter().flat_map(|s| s.container_statuses.iter().flatten()).map(|c| c.restart_count).sum()
        };
        self.db.members().await.iter().map(|pod| (pod.uid().unwrap(), restarts(pod))).collect()
    }

    /// Edits the spec and waits until it is ready. Gives how many times the primary changed.
    pub async fn change(&self, spec: Value) -> i64 {
        let before = self.db.status().await.epoch.unwrap();
        self.db.patch(spec).await;
        self.db.await_ready().await.epoch.unwrap() - before
    }

    pub async fn ledger(&self) -> Ledger {
        let user = self.user.clone();
        Ledger::start(move || user.clone()).await
    }

    /// The primary's pod, and then the others.
    pub async fn pods(&self) -> Vec<Pod> {
        let (primary, mut pods) = (self.db.status().await.primary_instance, self.db.members().await);
        pods.sort_by_key(|pod| pod.metadata.name != primary);
        pods
    }

    /// Waits until another pod than `former`'s primary serves.
    pub async fn await_successor(&self, former: &DatabaseStatus) {
        let moved = |now: &DatabaseStatus| {
            now.is("Available") && now.epoch > former.epoch && now.primary_instance != former.primary_instance
        };
        self.db.await_status("another member is the primary", 90, moved).await;
    }

    pub async fn switch_to(&self, pod: &Pod) {
        let former = self.db.status().await;
        self.db
            .kubectl(&format!(
                "annotate --overwrite db db db.example.com/switchover-to={}@{}",
                pod.name_any(),
                former.epoch.unwrap()
            ))
            .await;
        self.await_successor(&former).await;
    }

    /// Waits until every member serves and writes go on, and checks the ledger on each member.
    pub async fn verify(&self, ledger: Ledger) {
        ledger.await_commits(120).await;
        let members = eventually("every member takes connections", 240, async || {
            let (status, mut members) = (self.db.await_ready().await, Vec::new());
            for pod in self.db.members().await {
                let status = pod.status.unwrap();
                same(status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True"), true)?;
                let member = self.user.at(status.pod_ip.ok_or("no address")?.parse().unwrap());
                member.run("SELECT 1").await?;
                members.push(member);
            }
            same(members.len(), status.members.len()).map(|()| members)
        })
        .await;
        ledger.await_commits(60).await;
        ledger.verify(&members).await;
        self.user.run("DELETE FROM ledger").await.unwrap();
    }
}
