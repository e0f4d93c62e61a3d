//! The longest gap in writes through each fault, beside Patroni.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use nix::sys::signal::Signal;

use crate::common::faults::Fault::{self, *};
use crate::common::faults::{aim, subjects, suffer, suffer_beside};
use crate::common::lab::{SERVERS, Subject, node_of, processes, signal};
use crate::common::ledger::Ledger;
use crate::common::{eventually, same};
use crate::patroni::Patroni;
use crate::{median, runs};

/// Waits until writes have stopped and gone on again.
async fn outlast(ledger: &Ledger, since: Instant) {
    eventually("Patroni's writes stop", 60, async || same(ledger.longest_gap(since) > Duration::from_secs(1), true))
        .await;
    ledger.await_commits(120).await;
}

/// Gives the gaps of PostgreSQL, MySQL and, where it has this fault, Patroni.
async fn measure(fault: Fault, subjects: &[Subject], patroni: &Patroni) -> Vec<Duration> {
    let mut gaps = Vec::new();
    let primary = patroni.primary().await;
    let (ledger, since);
    match fault {
        // These strike all three at the same moment.
        CrashNode | CutFromAll => {
            let node = aim(subjects, Some(node_of(&primary)), false).await;
            (ledger, since) = (patroni.ledger().await, Instant::now());
            gaps = suffer_beside(fault, subjects, Some(node), outlast(&ledger, since)).await;
        }
        StopApi => {
            (ledger, since) = (patroni.ledger().await, Instant::now());
            gaps = suffer(fault, subjects).await;
        }
        StopOperator | CrashNodeWithLeader => return suffer(fault, subjects).await,
        // These take about a second, in which they would compete for the two cores.
        _ => {
            for subject in subjects {
                gaps.extend(suffer(fault, std::slice::from_ref(subject)).await);
            }
            if !matches!(fault, KillServer | DeletePod) {
                return gaps;
            }
            (ledger, since) = (patroni.ledger().await, Instant::now());
            if fault == KillServer {
                signal(&processes(&primary, SERVERS)[..1], Signal::SIGKILL);
            } else {
                patroni.home.kubectl(&format!("delete pod {}", primary.name_any())).await;
            }
        }
    }
    ledger.await_commits(120).await;
    patroni.primary().await;
    gaps.push(ledger.longest_gap(since));
    ledger.verify(std::slice::from_ref(&patroni.user)).await;
    gaps
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn outage() {
    let (subjects, patroni) = tokio::join!(subjects("bench", 3), Patroni::start());
    let faults =
        [KillServer, DeletePod, Switchover, Drain, CrashNode, CutFromAll, CrashNodeWithLeader, StopApi, StopOperator];
    let chosen = std::env::var("BENCH_FAULTS").ok();
    let is_chosen =
        |fault: &Fault| chosen.as_ref().is_none_or(|all| all.split(',').any(|one| one == format!("{fault:?}")));
    let faults: Vec<_> = faults.into_iter().filter(is_chosen).collect();
    let mut results = BTreeMap::<usize, Vec<Vec<Duration>>>::new();
    for run in 1..=runs() {
        for (index, fault) in faults.iter().copied().enumerate() {
            let gaps = measure(fault, &subjects, &patroni).await;
            println!("run {run}, {fault:?}: {gaps:.2?}");
            results.entry(index).or_default().push(gaps);
        }
    }
    println!("medians of {} runs: PostgreSQL, MySQL, Patroni", runs());
    for (index, gaps) in results {
        let medians: Vec<_> =
            (0..gaps[0].len()).map(|system| median(&gaps.iter().map(|run| run[system]).collect::<Vec<_>>())).collect();
        let ratio = medians.get(2).map(|peer| format!("; {:.2} of Patroni's", medians[0].div_duration_f64(*peer)));
        println!("{:?}: {medians:.2?}{}", faults[index], ratio.unwrap_or_default());
    }
}
