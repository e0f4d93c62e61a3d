//! What a major upgrade costs the writers, beside a bare pg_upgrade of the same data.

use std::path::Path;
use std::time::{Duration, Instant};

use database_operator::api::Engine::{Mysql, Postgresql};
use database_operator::api::{DatabaseStatus, UpgradeStep};
use serde_json::{Value, json};

use crate::common::kube::kubectl;
use crate::common::lab::Subject;
use crate::common::ledger::Ledger;
use crate::common::local;
use crate::{median, runs};

/// A thousand tables, each with a key, a second index and a sequence, in batches that fit the server's locks.
fn load(rows: u32) -> impl Iterator<Item = String> {
    (0..20).map(move |batch| {
        let table = |number| {
            format!(
                "CREATE TABLE t{number} (id serial PRIMARY KEY, name text UNIQUE, note text); \
                 INSERT INTO t{number} (name, note) SELECT md5(n::text), repeat('x', 100) FROM generate_series(1, {rows}) n;"
            )
        };
        (batch * 50..batch * 50 + 50).map(table).collect()
    })
}

/// Edits the spec, and gives the longest gap in writes until the upgrade has come to `step`.
async fn gap_until(subject: &Subject, ledger: &Ledger, spec: Value, step: UpgradeStep) -> Duration {
    let since = Instant::now();
    subject.db.patch(spec).await;
    let has_come = |status: &DatabaseStatus| status.upgrade.as_ref().is_some_and(|upgrade| upgrade.step == step);
    subject.db.await_status("the upgrade gets there", 900, has_come).await;
    ledger.await_commits(60).await;
    ledger.longest_gap(since)
}

async fn ours(rows: u32) -> Duration {
    let subject = Subject::start(Postgresql, "upgrade", json!({"replicas": 3, "storageSize": "8Gi"})).await;
    let mut session = subject.user.connect().await.unwrap();
    for batch in load(rows) {
        session.run_within(Duration::from_secs(300), &batch).await.unwrap();
    }
    let ledger = subject.ledger().await;
    let gap = gap_until(&subject, &ledger, json!({"version": "18.6"}), UpgradeStep::Completed).await;
    subject.verify(ledger).await;
    kubectl(&format!("delete namespace {}", subject.db.namespace)).await;
    gap
}

/// Only pg_upgrade itself is timed, with as many jobs as ours has.
async fn bare(rows: u32) -> Duration {
    let (workspace, [old, new]) =
        (local::workspace(), ["17.10", "18.6"].map(|version| local::programs(Postgresql, version)));
    let run = async |programs: &Path, program: &str, flags: &[&str]| {
        let mut command = local::unprivileged(programs.join(program));
        let status =
            command.args(flags).current_dir(workspace.path()).stdout(std::process::Stdio::null()).status().await;
        assert!(status.unwrap().success(), "{program}");
    };
    let home = workspace.path().to_str().unwrap();
    for (programs, data) in [(&old, "old"), (&new, "new")] {
        run(programs, "initdb", &["--username=postgres", "--auth=trust", "--locale=C.UTF-8", "--data-checksums", data])
            .await;
    }
    run(&old, "pg_ctl", &["start", "-D", "old", "-l", "log", "-o", &format!("-k {home} -c listen_addresses=")]).await;
    for batch in load(rows) {
        run(&old, "psql", &["-h", home, "-U", "postgres", "-c", &batch]).await;
    }
    run(&old, "pg_ctl", &["stop", "-D", "old"]).await;
    let (began, jobs) =
        (Instant::now(), format!("--jobs={}", std::thread::available_parallelism().unwrap().get().min(4)));
    run(
        &new,
        "pg_upgrade",
        &["--link", &jobs, "-U", "postgres", "-b", old.to_str().unwrap(), "-d", "old", "-D", "new"],
    )
    .await;
    began.elapsed()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql() {
    for rows in [300, 3000] {
        let (mut gaps, mut bares) = (Vec::new(), Vec::new());
        for _ in 0..runs() {
            gaps.push(ours(rows).await);
            bares.push(bare(rows).await);
        }
        println!(
            "{rows} rows a table: the gap {:.1?} of {gaps:.1?}; pg_upgrade {:.1?} of {bares:.1?}",
            median(&gaps),
            median(&bares)
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql() {
    let subject = Subject::start(Mysql, "upgrade", json!({"replicas": 3, "version": "8.0"})).await;
    let (ledger, mut up, mut back) = (subject.ledger().await, Vec::new(), Vec::new());
    for _ in 0..runs() {
        let held = json!({"version": "8.4", "upgrade": {"holdAt": "Switched"}});
        up.push(gap_until(&subject, &ledger, held, UpgradeStep::Switched).await);
        subject.db.await_ready().await;
        back.push(gap_until(&subject, &ledger, json!({"version": "8.0"}), UpgradeStep::Reverted).await);
    }
    subject.verify(ledger).await;
    println!("the gap going up {:.2?} of {up:.2?}; going back {:.2?} of {back:.2?}", median(&up), median(&back));
}
