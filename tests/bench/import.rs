//! An import beside the engine's dump piped into its client, into the same kind of Database. It runs on loopback.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use database_operator::api::Engine::{self, Mysql};
use database_operator::protocol::{ImportGoal, ImportStep};

use crate::common::importing::Importing;
use crate::common::ledger::Ledger;
use crate::common::{group, local};
use crate::{median, runs};

const TABLES: u32 = 4;

/// Each row has about 250 bytes, and each table a key and a second index.
async fn fill(it: &Importing, rows: u32) {
    let mut session = it.source.user.connect().await.unwrap();
    for table in 0..TABLES {
        let (before, numbers) = match it.group.engine {
            Mysql => (
                format!("SET cte_max_recursion_depth = {rows}; "),
                format!(
                    "WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {rows}) SELECT n, md5(n), repeat(md5(n), 6) FROM s"
                ),
            ),
            _ => (
                String::new(),
                format!("SELECT n, md5(n::text), repeat(md5(n::text), 6) FROM generate_series(1, {rows}) n"),
            ),
        };
        let sql = format!(
            "{before}CREATE TABLE t{table} (id INT PRIMARY KEY, name CHAR(32) UNIQUE, note TEXT); INSERT INTO t{table} {numbers}"
        );
        session.run_within(Duration::from_secs(900), &sql).await.unwrap();
    }
}

/// The importer's peak of resident memory, in MiB.
fn peak(it: &Importing) -> u64 {
    let binary = format!("{}\0import\0", it.group.workspace.path().join("database-operator").display());
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let mut importers = processes
        .filter(|path| std::fs::read_to_string(path.join("cmdline")).is_ok_and(|line| line.starts_with(&binary)));
    let status = std::fs::read_to_string(importers.next().unwrap().join("status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().trim_end_matches(" kB").parse::<u64>().ok())
        .unwrap()
        / 1024
}

/// Into a second database of the same members, once they are open.
async fn piped(it: &Importing) -> Duration {
    let (source, here) = (&it.source.user.host, it.group.superuser(it.group.primary()));
    here.run("CREATE DATABASE piped").await.unwrap();
    let pipeline = match it.group.engine {
        Mysql => format!(
            "mysqldump --no-defaults -h {source} -u mover --single-transaction --set-gtid-purged=OFF app | env -u MYSQL_PWD mysql --no-defaults -S {} -u root piped",
            here.host
        ),
        _ => format!(
            "pg_dump -h {source} -U mover --no-owner --no-acl --no-publications app | psql -q -o /dev/null -v ON_ERROR_STOP=1 -h {} -U postgres piped",
            here.host
        ),
    };
    let mut shell = local::unprivileged("/bin/bash");
    shell.args(["-eo", "pipefail", "-c", &pipeline]).env("PATH", format!("{}:/bin", it.group.programs.display()));
    nix::unistd::sync();
    let began = Instant::now();
    assert!(
        shell
            .envs(["PGPASSWORD", "MYSQL_PWD"].map(|name| (name, &it.source.user.password)))
            .status()
            .await
            .unwrap()
            .success()
    );
    began.elapsed()
}

/// Gives our copy's time, the pipeline's, the gap in writes at the cutover, and our memory.
async fn once(engine: Engine, rows: u32) -> (Duration, Duration, Duration, u64) {
    let version = if engine == Mysql { "8.4.2" } else { "17.10" };
    let it = Importing::start(
        engine,
        [version; 2],
        group::Setup { binary: Some(crate::release_binary()), storage_bytes: 20 << 30, ..Default::default() },
        3,
        true,
    )
    .await;
    fill(&it, rows).await;
    it.source.user.run("CREATE TABLE ledger (id BIGINT PRIMARY KEY)").await.unwrap();
    nix::unistd::sync();
    it.order(|_| {});
    it.await_step(ImportStep::Copying, "").await;
    let began = Instant::now();
    while it.group.state(it.group.primary()).import.unwrap().step == ImportStep::Copying {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let copy = began.elapsed();
    it.await_step(ImportStep::Following, "").await;

    // Its clients try both sides in turn.
    let (sides, turn) = (
        [it.source.user.clone(), it.group.user("writer")],
        std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0)),
    );
    if engine == Mysql {
        it.source.beside().run("GRANT SYSTEM_VARIABLES_ADMIN ON *.* TO mover").await.unwrap();
    }
    let ledger =
        Ledger::in_existing_table(move || sides[turn.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % 2].clone())
            .await;
    let began = Instant::now();
    it.order(|orders| orders.goal = ImportGoal::CutOver);
    it.await_step(ImportStep::Completed, "").await;
    ledger.await_commits(30).await;
    let gap = ledger.longest_gap(began);
    let members: Vec<_> =
        it.group.addresses.values().map(|address: &IpAddr| it.group.user("reader").at(*address)).collect();
    ledger.verify(&members).await;
    if engine != Mysql {
        it.source.beside().run("ALTER DATABASE app ALLOW_CONNECTIONS true").await.unwrap();
    }
    (copy, piped(&it).await, gap, peak(&it))
}

async fn speed(engine: Engine) {
    for rows in [25_000, 250_000] {
        let mut all = Vec::new();
        for _ in 0..runs() {
            all.push(once(engine, rows).await);
        }
        let [copy, piped, gap] =
            [0, 1, 2].map(|column| median(&all.iter().map(|run| [run.0, run.1, run.2][column]).collect::<Vec<_>>()));
        println!(
            "{engine:?}, {} rows: the copy {copy:.1?}, {:.2} of the pipeline's speed ({piped:.1?}); the cutover's gap {gap:.2?}; {} MiB; of {all:.1?}",
            rows * TABLES,
            piped.div_duration_f64(copy),
            all.iter().map(|run| run.3).max().unwrap()
        );
    }
}

crate::on_both_engines!(speed);
