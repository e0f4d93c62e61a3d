//! The primary, a replica or the operator is killed at each recorded step. It ends on one version, with nothing lost.

use std::collections::VecDeque;

use database_operator::api::Engine::{self, Mysql, Postgresql};
use database_operator::api::UpgradeStep::{self, *};
use database_operator::api::{Database, DatabaseStatus};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::checks::all_is_whole;
use crate::common::bank::{self, Bank};
use crate::common::faults::leading_node;
use crate::common::kube::{OPERATOR, client, kubectl, pods};
use crate::common::lab::{OUR_PROGRAM, SERVERS, Subject, processes, signal};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Primary,
    Replica,
    Operator,
}

/// A member loses its server and its agent at once, as when its container is killed. A step may last no longer than a
/// call of kubectl, so none is made beforehand. Gives whether anything was running.
async fn strike(victim: Victim, status: &DatabaseStatus, members: &[Pod], operators: &[Pod]) -> bool {
    let is_primary = |pod: &&Pod| pod.metadata.name == status.primary_instance;
    let struck: Vec<_> = match victim {
        Victim::Primary => members.iter().filter(is_primary).collect(),
        Victim::Replica => members.iter().rfind(|pod| !is_primary(pod)).into_iter().collect(),
        Victim::Operator => operators.iter().collect(),
    };
    let pids: Vec<_> = struck.iter().flat_map(|pod| processes(pod, &[OUR_PROGRAM, SERVERS].concat())).collect();
    if !pids.is_empty() {
        signal(&pids, Signal::SIGKILL);
    }
    // New pods are spared the kubelet's growing pauses.
    if victim == Victim::Operator {
        kubectl(&format!("-n {OPERATOR} delete pods --all --wait=false")).await;
    }
    !pids.is_empty()
}

async fn operators() -> Vec<Pod> {
    pods(OPERATOR, "app.kubernetes.io/name=database-operator").await
}

/// An upgrade that goes back is tried again, with the steps that are left.
async fn survives(engine: Engine, victim: Victim) {
    let ([from, to], steps): (_, &[UpgradeStep]) = match engine {
        Postgresql => {
            (["17.6", "18.6"], &[Rehearsing, Preparing, Stopping, Converting, Committed, Starting, Finishing])
        }
        Mysql => (["8.0", "8.4"], &[Rehearsing, Preparing, Rolling, Switching, Switched, Finishing]),
    };
    leading_node().await;
    let subject =
        Subject::start(engine, "kills", json!({"version": from, "replicas": 3, "users": bank::users()})).await;
    let (db, bank, members) = (&subject.db, Bank::open(&subject, 1).await, subject.db.members().await);
    let api = Api::<Database>::namespaced(client().await, &db.namespace);
    let mut statuses = watcher(api, Default::default()).default_backoff().applied_objects().boxed();
    let (mut left, mut last, mut attempts) = (VecDeque::from(steps.to_vec()), None, 0);
    db.patch(json!({"version": to})).await;
    let mut operator_pods = operators().await;
    loop {
        let next = tokio::time::timeout(std::time::Duration::from_secs(400), statuses.next()).await;
        let Ok(Database { status: Some(status), .. }) = next.expect("the upgrade stands still").unwrap() else {
            continue;
        };
        let Some(upgrade) = &status.upgrade else { continue };
        let is_new = last.replace(upgrade.step) != Some(upgrade.step);
        if left.front() == Some(&upgrade.step) && strike(victim, &status, &members, &operator_pods).await {
            println!("{engine:?}: the {victim:?} was killed at {:?}", left.pop_front().unwrap());
        } else if left.front() != Some(&upgrade.step) && left.contains(&upgrade.step) && is_new {
            println!("{engine:?}: the {victim:?} was still down at {:?}", left.pop_front().unwrap());
        }
        if victim == Victim::Operator && is_new && upgrade.step != Completed {
            leading_node().await;
            operator_pods = operators().await;
        }
        match upgrade.step {
            Completed => break,
            Failed if is_new => {
                println!("{engine:?}: {}", upgrade.message);
                all_is_whole(&subject, &bank, from).await;
                attempts += 1;
                assert!(attempts <= steps.len(), "it fails without being struck");
                db.kubectl(&format!("annotate --overwrite db db db.example.com/retry-upgrade={attempts}")).await;
            }
            _ => {}
        }
    }
    all_is_whole(&subject, &bank, to).await;
    let names = |pods: Vec<Pod>| pods.iter().map(ResourceExt::uid).collect::<Vec<_>>();
    assert_eq!(names(db.members().await), names(members));
}

async fn a_member_is_killed(engine: Engine) {
    tokio::join!(survives(engine, Victim::Primary), survives(engine, Victim::Replica));
}

async fn the_operator_is_killed(engine: Engine) {
    survives(engine, Victim::Operator).await;
}

crate::on_both_engines!(a_member_is_killed, the_operator_is_killed);
