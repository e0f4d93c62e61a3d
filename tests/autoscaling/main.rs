//! Kubernetes' own HorizontalPodAutoscaler scales a Database by the processor time that its replicas really use.

#[path = "../common/mod.rs"]
mod common;
mod sixteen;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use common::lab::{Subject, service_address};
use common::sql::Target;
use common::{eventually, same};
use database_operator::api::{DatabaseStatus, Engine, Phase, Truth};
use database_operator::util::Task;
use serde_json::{Value, json};
use tokio::time::sleep;

/// One more than may vote.
const MOST: i32 = 6;

crate::on_both_engines!(it_scales_out_and_in_with_the_reads_and_no_write_fails);

/// The example, with its windows shortened, and a minimum that isn't safe.
fn autoscaler() -> Value {
    let mut example: Value = serde_saphyr::from_str(include_str!("../../examples/autoscale-cpu.yaml")).unwrap();
    let spec = &mut example["spec"];
    (spec["scaleTargetRef"]["name"], spec["minReplicas"], spec["maxReplicas"]) = (json!("db"), json!(1), json!(MOST));
    let quick =
        json!({"stabilizationWindowSeconds": 0, "policies": [{"type": "Pods", "value": 3, "periodSeconds": 15}]});
    (spec["behavior"]["scaleUp"], spec["behavior"]["scaleDown"]) = (quick.clone(), quick);
    spec["behavior"]["scaleDown"]["stabilizationWindowSeconds"] = json!(45);
    example
}

/// Keeps about one core busy, wherever `server` leads.
fn burn(server: Target) -> Task {
    let sql = match server.engine {
        Engine::Postgresql => "SELECT count(md5(n::text)) FROM (SELECT generate_series(1, 1000000) n) numbers",
        Engine::Mysql => "SELECT benchmark(2000000, sha2('text', 256))",
    };
    Task::spawn(async move {
        loop {
            if server.run(sql).await.is_err() {
                sleep(Duration::from_millis(200)).await;
            }
        }
    })
}

/// One session that never tries again. It ends only by a failure.
fn write(user: Target, count: Arc<AtomicU32>) -> Task<String> {
    Task::spawn(async move {
        let mut session = user.connect().await.unwrap();
        loop {
            if let Err(error) = session.run(&format!("INSERT INTO t VALUES ({})", count.load(Ordering::Relaxed))).await
            {
                return error;
            }
            count.fetch_add(1, Ordering::Relaxed);
            sleep(Duration::from_millis(100)).await;
        }
    })
}

async fn it_scales_out_and_in_with_the_reads_and_no_write_fails(engine: Engine) {
    let subject =
        Subject::start(engine, "hpa", json!({"replicas": 3, "resources": {"requests": {"cpu": "250m"}}})).await;
    let db = &subject.db;
    eventually("the table is made", 30, async || subject.user.run("CREATE TABLE t (id int PRIMARY KEY)").await).await;
    let written = Arc::new(AtomicU32::new(0));
    let writer = write(subject.user.clone(), Arc::clone(&written));
    let has = |size| {
        move |status: &DatabaseStatus| {
            status.phase == Phase::Running && (status.replicas, status.ready_replicas) == (size, size)
        }
    };

    // However busy the primary is, the replicas are idle. So it asks for fewer members, and the quorum keeps its three.
    let on_primary = burn(subject.user.clone());
    sleep(Duration::from_secs(30)).await;
    db.apply_object(&autoscaler()).await;
    let unused = db.await_condition("SpecUnused", Truth::True, "NoEffect").await;
    assert!(unused.message.contains("raise its minReplicas") && has(3)(&db.status().await), "{}", unused.message);
    drop(on_primary);

    let (reads, began) = (subject.user.at(service_address(&db.namespace, "db-replicas").await), Instant::now());
    let load = [burn(reads.clone()), burn(reads)];
    let status = db.await_status("it has scaled out", 600, has(MOST)).await;
    println!("{engine:?}: {MOST} members served {:.0?} after the reads began", began.elapsed());
    assert_eq!(status.members.iter().filter(|member| member.reader).count(), 1);
    assert!(db.kubectl("logs db-3 -c database").await.contains("donor: Some"));

    // A transaction that is open when its member is scaled away may end.
    let last = db.members().await.into_iter().max_by_key(|pod| pod.metadata.name.clone()).unwrap();
    let mut long_read = subject.at(&last).connect().await.unwrap();
    long_read.run("BEGIN; SELECT count(*) FROM t").await.unwrap();
    drop(load);
    let is_told =
        async || same(db.kubectl("get pod db-5 -o jsonpath={.metadata.deletionTimestamp}").await.is_empty(), false);
    eventually("the last member is told to stop", 300, is_told).await;
    sleep(Duration::from_secs(10)).await;
    long_read.run("SELECT count(*) FROM t; COMMIT").await.unwrap();
    db.await_status("it has scaled in", 600, has(3)).await;

    if writer.0.is_finished() {
        panic!("a write failed: {}", (&mut { writer }.0).await.unwrap());
    }
    let acknowledged = written.load(Ordering::Relaxed);
    for pod in db.members().await {
        let count = format!("SELECT count(*) FROM t WHERE id < {acknowledged}");
        eventually("it has every row", 30, async || {
            same(subject.at(&pod).run(&count).await?, acknowledged.to_string())
        })
        .await;
    }
    println!("{engine:?}: {acknowledged} writes, and none failed");
}
