//! What a change of a running Database costs its writers.

use std::time::{Duration, Instant};

use database_operator::api::Engine;
use serde_json::{Value, json};

use crate::common::kube::{earlier_version, version};
use crate::common::lab::Subject;
use crate::common::{eventually, same};
use crate::{median, runs};

const FIGURES: [&str; 6] = [
    "a minor upgrade's longest gap",
    "its second longest",
    "its whole time",
    "the longest gap in scaling from 3 to 5",
    "the longest gap in a reload",
    "the time until the parameter is in force",
];

async fn measure(engine: Engine) -> [Duration; 6] {
    let subject = Subject::start(engine, "changes", json!({"replicas": 3, "version": earlier_version(engine)})).await;
    let ledger = subject.ledger().await;
    let change = async |spec: Value| {
        let since = Instant::now();
        subject.change(spec).await;
        (ledger.gaps(since), since.elapsed())
    };
    let (upgrade, took) = change(json!({"version": version(engine)})).await;

    let name = if engine == Engine::Mysql { "lock_wait_timeout" } else { "default_statistics_target" };
    let since = Instant::now();
    subject.db.patch(json!({"parameters": {name: 77}})).await;
    eventually("every member has it", 30, async || same(subject.variable(name).await?, ["77"; 3])).await;
    let in_force = since.elapsed();
    subject.db.await_ready().await;
    let reload = ledger.longest_gap(since);

    let (scaling, _) = change(json!({"replicas": 5})).await;
    subject.verify(ledger).await;
    crate::common::kube::kubectl(&format!("delete namespace {}", subject.db.namespace)).await;
    [upgrade[0], upgrade[1], took, scaling[0], reload, in_force]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn changes() {
    for engine in [Engine::Postgresql, Engine::Mysql] {
        let mut all = Vec::new();
        for run in 1..=runs() {
            all.push(measure(engine).await);
            println!("{engine:?}, run {run}: {:.2?}", all[run - 1]);
        }
        for (index, what) in FIGURES.iter().enumerate() {
            println!("{engine:?}: {what}: {:.2?}", median(&all.iter().map(|run| run[index]).collect::<Vec<_>>()));
        }
    }
}
