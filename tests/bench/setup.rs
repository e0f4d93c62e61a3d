//! From apply to Ready, from apply to a new user's login, and memory.

use std::time::Instant;

use database_operator::api::Engine;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::common::eventually;
use crate::common::kube::{Db, OPERATOR, kubectl, pods};
use crate::common::lab::{OUR_PROGRAM, Subject, processes};
use crate::common::sql::Target;
use crate::{median, runs};

/// A process's peak of resident memory, in MiB.
pub fn peak_of(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    kib.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// The highest, of the last of our processes in any of these pods.
pub fn peak_memory(pods: &[Pod]) -> f64 {
    pods.iter().map(|pod| peak_of(*processes(pod, OUR_PROGRAM).last().unwrap())).fold(0.0, f64::max)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn setup() {
    for engine in [Engine::Postgresql, Engine::Mysql] {
        let (mut ready, mut login, mut memory) = (Vec::new(), Vec::new(), 0.0);
        for _ in 0..runs() {
            let db = Db::prepare(engine, "bench").await;
            let mut users = vec![json!({"name": "app", "privileges": "readwrite"}), json!({"name": "reporter"})];
            let started = Instant::now();
            db.apply(
                json!({"replicas": 3, "users": users, "backup": {"schedule": "0 2 * * *", "suspend": true}, "deletionPolicy": "Delete"}),
            )
            .await;
            db.await_ready().await;
            ready.push(started.elapsed());

            let subject = Subject::new(db).await;
            users.push(json!({"name": "new"}));
            let started = Instant::now();
            subject.db.patch(json!({"users": users})).await;
            let password = subject.db.secret("user-new").await["password"].clone();
            let user = Target { user: "new".into(), password, ..subject.user.clone() };
            eventually("the user logs in", 30, async || user.run("SELECT 1").await).await;
            login.push(started.elapsed());

            for pod in subject.db.members().await {
                let proxy = format!(
                    "/api/v1/namespaces/{}/pods/{}:9187/proxy",
                    subject.db.namespace,
                    pod.metadata.name.unwrap()
                );
                kubectl(&format!("get --raw {proxy}/metrics")).await;
            }
            memory = peak_memory(&subject.db.members().await).max(memory);
            subject.db.kubectl("delete db db --cascade=foreground").await;
        }
        println!("{engine:?}: Ready after {:.1?} (median of {ready:.1?})", median(&ready));
        println!("{engine:?}: a new user logs in after {:.2?} (median of {login:.2?})", median(&login));
        println!("{engine:?}: the agent's peak is {memory:.1} MiB");
    }
    println!(
        "the operator's peak is {:.1} MiB",
        peak_memory(&pods(OPERATOR, "app.kubernetes.io/name=database-operator").await)
    );
}
