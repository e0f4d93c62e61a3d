//! Seeded random faults on both engines at once. SOAK_SEED and SOAK_FAULTS choose which and how many.

#[path = "../common/mod.rs"]
mod common;

use common::faults::Fault::{self, *};
use common::faults::{ALL, subjects, suffer};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

const MAIN: [Fault; 6] = [Switchover, KillServer, DeletePod, CrashNode, CutFromAll, WipePrimary];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Goes through `kinds` in one random order after another, so that each comes up.
async fn soak(replicas: u8, kinds: &[Fault], count: usize) {
    let seed = setting("SOAK_SEED", 1);
    let (mut random, subjects) = (StdRng::seed_from_u64(seed), subjects("soak", replicas).await);
    let rounds = std::iter::repeat_with(|| {
        let mut round = kinds.to_vec();
        round.shuffle(&mut random);
        round
    });
    for (number, fault) in rounds.flatten().take(count).enumerate() {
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
    soak(3, &ALL, setting("SOAK_FAULTS", 90) as usize).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_members() {
    soak(2, &MAIN, MAIN.len()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_members() {
    soak(5, &MAIN, MAIN.len()).await;
}
