//! Time and memory at ten times the usual size.

use std::time::Instant;

use database_operator::api::Engine;
use database_operator::backup::access::StoreAddress;
use database_operator::backup::catalog::{Catalog, Piece};
use database_operator::backup::store::Store;
use database_operator::protocol::{Epoch, Position};
use serde_json::{Value, json};

use crate::common::kube::{Db, OPERATOR, pods};
use crate::setup::{peak_memory, peak_of};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn users_and_databases() {
    for engine in [Engine::Postgresql, Engine::Mysql] {
        for scale in [1, 10] {
            let named = |count| (0..count * scale).map(|n| json!({"name": format!("a{n}")})).collect::<Value>();
            let (db, started) = (Db::prepare(engine, "limits").await, Instant::now());
            db.apply(json!({"users": named(10), "databases": named(5)})).await;
            db.await_ready().await;
            let (took, agent) = (started.elapsed(), peak_memory(&db.members().await));
            let operator = peak_memory(&pods(OPERATOR, "app.kubernetes.io/name=database-operator").await);
            println!(
                "{engine:?}, {scale} times: Ready after {took:.1?}; agent {agent:.1} MiB, operator {operator:.1} MiB"
            );
        }
    }
}

#[tokio::test]
async fn catalog() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(directory.path().join("a/logs")).unwrap();
    let store = Store::open(&StoreAddress::Directory(directory.path().into()), "a".into(), "unused".as_ref()).unwrap();
    for days in [0..7, 7..70] {
        for n in days.start * 2880..days.end * 2880 {
            let (from, to, time) = (Position(n), Position(n + 1), chrono::Utc::now());
            let piece = Piece { from, to, epoch: Epoch(1), time, extension: "tar.zst".into(), size: 0 };
            std::fs::File::create(directory.path().join("a").join(piece.file())).unwrap();
        }
        let started = Instant::now();
        let pieces = Catalog::load(&store).await.unwrap().pieces.len();
        println!(
            "{} days, {pieces} files: read in {:.2?}; {:.0} MiB",
            days.end,
            started.elapsed(),
            peak_of(std::process::id())
        );
    }
}
