//! Every fault in seeded random order, under a one-table ledger that also writes to members that are cut off.

use crate::common::faults::Fault::{self, *};
use crate::common::faults::{ALL, subjects, suffer};
use crate::schedule::shuffled;
use crate::setting;

const MAIN: [Fault; 6] = [Switchover, KillServer, DeletePod, CrashNode, CutFromAll, WipePrimary];

async fn soak(replicas: u8, kinds: &[Fault], count: usize) {
    let (seed, subjects) = (setting("SOAK_SEED", 1), subjects("soak", replicas).await);
    for (number, fault) in shuffled(kinds, seed).take(count).enumerate() {
        let started = std::time::Instant::now();
        println!("seed {seed}, {replicas} members, fault {} of {count}: {fault:?}", number + 1);
        let gaps = suffer(fault, &subjects).await;
        println!(
            "  healed in {:.0?}; longest gap on PostgreSQL {:.2?}, on MySQL {:.2?}",
            started.elapsed(),
            gaps[0],
            gaps[1]
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn three_members() {
    soak(3, &ALL, setting("SOAK_FAULTS", 90)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_members() {
    soak(2, &MAIN, MAIN.len()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_members() {
    soak(5, &MAIN, MAIN.len()).await;
}
