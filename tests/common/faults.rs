//! Faults on the lab, under write load. Each strikes all the subjects at once, and must heal by itself.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use database_operator::api::{DatabaseStatus, Engine, Truth};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nix::sys::signal::Signal;
use serde_json::json;

use super::kube::{OPERATOR, kubectl, leader, pods};
use super::lab::{OUR_PROGRAM, SERVERS, Subject, lab, node_of, processes, signal};
use super::ledger::Ledger;
use super::stranded::Stranded;
use super::{eventually, same};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Switchover,
    KillServer,
    FreezeServer,
    KillAgent,
    DeletePod,
    Drain,
    CrashNode,
    CrashNodeWithLeader,
    CutFromAll,
    CutFromApi,
    CutFromMembers,
    WipePrimary,
    WipeReplica,
    FailDuringFailover,
    LoseTwoGetOneBack,
    RestartAll,
    StopApi,
    StopOperator,
    Rollout,
}

use Fault::*;

pub const ALL: [Fault; 19] = [
    Switchover,
    KillServer,
    FreezeServer,
    KillAgent,
    DeletePod,
    Drain,
    CrashNode,
    CrashNodeWithLeader,
    CutFromAll,
    CutFromApi,
    CutFromMembers,
    WipePrimary,
    WipeReplica,
    FailDuringFailover,
    LoseTwoGetOneBack,
    RestartAll,
    StopApi,
    StopOperator,
    Rollout,
];

impl Fault {
    /// Whether it strikes a whole node, to which `aim` must first bring the primaries.
    pub fn is_on_node(self) -> bool {
        matches!(self, Drain | CrashNode | CrashNodeWithLeader | CutFromAll | CutFromApi | CutFromMembers)
    }
}

/// Clients that write all through a fault.
pub trait Load {
    /// Whether it can put the replicas so far behind that a primary which comes back rightly wins the election.
    const CAUSES_LAG: bool = false;

    /// Waits for some more commits to be acknowledged.
    async fn await_commits(&self, seconds: u64);
}

impl Load for Ledger {
    async fn await_commits(&self, seconds: u64) {
        Ledger::await_commits(self, seconds).await;
    }
}

/// How long an outage lasts in which nothing must happen: longer than every timeout of ours.
const UNEVENTFUL: Duration = Duration::from_secs(12);

/// One Database of each engine.
pub async fn subjects(test: &str, replicas: u8) -> Vec<Subject> {
    let start = async |engine| Subject::start(engine, test, json!({"replicas": replicas, "storageSize": "6Gi"})).await;
    join_all([Engine::Postgresql, Engine::Mysql].map(start)).await
}

/// The node of the leading operator pod, once both pods are ready on different nodes.
pub async fn leading_node() -> (String, String) {
    eventually("both operator pods are ready", 120, async || {
        let (leader, all) = (leader().await, pods(OPERATOR, "app.kubernetes.io/name=database-operator").await);
        let is_ready =
            |pod: &&Pod| pod.status.iter().flat_map(|s| s.container_statuses.iter().flatten()).any(|c| c.ready);
        same((all.len(), all.iter().filter(is_ready).count()), (2, 2))?;
        if node_of(&all[0]) == node_of(&all[1]) {
            kubectl(&format!("-n {OPERATOR} delete pod {leader}")).await;
            return Err("both are on one node".to_string());
        }
        all.iter()
            .find(|pod| pod.name_any() == leader)
            .map(|pod| (node_of(pod), leader.clone()))
            .ok_or("no leader".into())
    })
    .await
}

/// Brings all the primaries to one node, `wanted` if given, which has the leading operator or hasn't. Gives it.
pub async fn aim(subjects: impl IntoIterator<Item = &Subject>, wanted: Option<String>, with_leader: bool) -> String {
    let subjects: Vec<_> = subjects.into_iter().collect();
    let members = join_all(subjects.iter().map(|subject| subject.pods())).await;
    let hosts_all = |node: &String| members.iter().all(|pods| pods.iter().any(|pod| node_of(pod) == *node));
    let candidates: Vec<_> =
        wanted.map_or(members[0].iter().map(node_of).filter(hosts_all).collect(), |node| vec![node]);
    let node = eventually("the leader is in the right place", 180, async || {
        let (node, pod) = leading_node().await;
        let found = candidates.iter().find(|candidate| (**candidate == node) == with_leader);
        if found.is_none() {
            kubectl(&format!("-n {OPERATOR} delete pod {pod}")).await;
        }
        found.cloned().ok_or(node)
    })
    .await;
    for (subject, pods) in subjects.iter().zip(members).filter(|(_, pods)| node_of(&pods[0]) != node) {
        subject.switch_to(pods.iter().find(|pod| node_of(pod) == node).unwrap()).await;
        subject.db.await_ready().await;
    }
    node
}

/// Runs one fault from load to proof. Gives each subject's longest gap in writes.
pub async fn suffer(fault: Fault, subjects: &[Subject]) -> Vec<Duration> {
    suffer_beside(fault, subjects, None, async {}).await
}

/// With `node`, strikes that one. It is repaired only after `meanwhile`, which begins with the fault.
pub async fn suffer_beside(
    fault: Fault,
    subjects: &[Subject],
    node: Option<String>,
    meanwhile: impl Future,
) -> Vec<Duration> {
    let node = if fault.is_on_node() { aim(subjects, node, fault == CrashNodeWithLeader).await } else { String::new() };
    let ledgers = join_all(subjects.iter().map(async |subject| {
        subject.db.await_ready().await;
        subject.ledger().await
    }))
    .await;
    let trials = join_all(subjects.iter().zip(&ledgers).map(|(subject, ledger)| Trial::begin(subject, ledger))).await;
    let cuts = matches!(fault, CutFromAll | CutFromApi | CutFromMembers);
    let mut stranded: Vec<_> =
        trials.iter().filter(|_| cuts).map(|trial| Stranded::on(&node, &trial.subject.user, trial.load)).collect();
    let started = Instant::now();

    break_surroundings(fault, &node).await;
    tokio::join!(join_all(trials.iter().map(|trial| trial.endure(fault))), meanwhile);
    if fault == CutFromAll {
        join_all(stranded.iter_mut().map(Stranded::await_dismissal)).await;
    }
    repair_surroundings(fault, &node).await;
    let gaps = join_all(trials.iter().map(async |trial| {
        trial.load.await_commits(180).await;
        let status = trial.subject.db.await_ready().await;
        if matches!(fault, CutFromApi | StopApi | StopOperator | WipeReplica) {
            assert_eq!(status.epoch, trial.before.epoch, "{fault:?} must not move the primary");
        }
        trial.load.longest_gap(started)
    }))
    .await;
    drop(stranded);
    join_all(subjects.iter().zip(ledgers).map(|(subject, ledger)| subject.verify(ledger))).await;
    gaps
}

async fn scale_operator(count: u8) {
    kubectl(&format!("-n {OPERATOR} scale deployment {OPERATOR} --replicas {count}")).await;
}

/// The part of a fault that all subjects share: what happens to `node`, the API server or the operator.
pub async fn break_surroundings(fault: Fault, node: &str) {
    match fault {
        Drain => drop(
            kubectl(&format!(
                "drain node-{node} --delete-emptydir-data --pod-selector db.example.com/component=member --timeout 120s"
            ))
            .await,
        ),
        CrashNode | CrashNodeWithLeader => lab(&format!("crash {node}")).await,
        CutFromAll => lab(&format!("cut {node} all")).await,
        CutFromApi => lab(&format!("cut {node} api")).await,
        CutFromMembers => lab(&format!("cut {node} workers")).await,
        StopApi => lab("api-stop").await,
        StopOperator => scale_operator(0).await,
        _ => {}
    }
}

pub async fn repair_surroundings(fault: Fault, node: &str) {
    match fault {
        Drain => drop(kubectl(&format!("uncordon node-{node}")).await),
        CrashNode | CrashNodeWithLeader => lab(&format!("boot {node}")).await,
        CutFromAll | CutFromApi | CutFromMembers => lab(&format!("heal {node}")).await,
        StopApi => lab("api-start").await,
        StopOperator => scale_operator(2).await,
        _ => {}
    }
    if matches!(fault, StopApi | StopOperator) {
        leading_node().await;
    }
}

/// One subject in one fault.
pub struct Trial<'a, L> {
    subject: &'a Subject,
    load: &'a L,
    before: DatabaseStatus,
    /// The primary's first.
    pods: Vec<Pod>,
}

impl<'a, L: Load> Trial<'a, L> {
    pub async fn begin(subject: &'a Subject, load: &'a L) -> Self {
        Self { subject, load, before: subject.db.status().await, pods: subject.pods().await }
    }

    /// Kills the container of a pod, again and again until the future is dropped.
    async fn keep_down(pod: &Pod) {
        loop {
            let running = processes(pod, OUR_PROGRAM);
            if !running.is_empty() {
                signal(&running, Signal::SIGKILL);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Does the subject's own part of the fault, and waits for what must come of it before any repair.
    pub async fn endure(&self, fault: Fault) {
        let (subject, db, primary) = (self.subject, &self.subject.db, &self.pods[0]);
        match fault {
            Switchover => subject.switch_to(&self.pods[1]).await,
            KillServer => signal(&processes(primary, SERVERS)[..1], Signal::SIGKILL),
            FreezeServer => signal(&processes(primary, SERVERS), Signal::SIGSTOP),
            KillAgent => signal(&processes(primary, OUR_PROGRAM)[1..], Signal::SIGKILL),
            DeletePod => drop(db.kubectl(&format!("delete pod {} --wait=false", primary.name_any())).await),
            WipePrimary => self.wipe(primary).await,
            WipeReplica => return self.wipe(&self.pods[1]).await,
            FailDuringFailover => {
                signal(&processes(primary, SERVERS)[..1], Signal::SIGKILL);
                let elected = |now: &DatabaseStatus| now.epoch > self.before.epoch && now.primary_instance.is_some();
                let next = db.await_status("a successor is elected", 60, elected).await;
                let pod = self.pods.iter().find(|pod| pod.metadata.name == next.primary_instance).unwrap();
                return signal(&processes(pod, OUR_PROGRAM), Signal::SIGKILL);
            }
            LoseTwoGetOneBack => {
                let one_returns = async {
                    tokio::select! {
                        () = Self::keep_down(&self.pods[1]) => {}
                        _ = db.await_condition("Available", Truth::False, "TooFewVoters") => {}
                    }
                    subject.await_successor(&self.before).await;
                    self.load.await_commits(60).await;
                };
                return tokio::select! {
                    () = Self::keep_down(primary) => {}
                    () = one_returns => {}
                };
            }
            RestartAll => {
                signal(
                    &self.pods.iter().flat_map(|pod| processes(pod, OUR_PROGRAM)).collect::<Vec<_>>(),
                    Signal::SIGKILL,
                );
                return drop(db.await_status("the status shows it", 30, |status| !status.is("Available")).await);
            }
            Rollout => return self.roll_out().await,
            CutFromApi | StopApi | StopOperator => {
                tokio::time::sleep(UNEVENTFUL).await;
                return self.load.await_commits(5).await;
            }
            // Two members that only miss each other go on with the primary alone.
            CutFromMembers if self.pods.len() == 2 => {
                db.await_status("it is degraded", 60, |status| status.is("Degraded")).await;
                return self.load.await_commits(60).await;
            }
            Drain | CrashNode | CrashNodeWithLeader | CutFromAll | CutFromMembers => {}
        }
        // A container that restarts within the timeout is the primary still.
        if fault == KillAgent {
            return drop(
                db.await_status("the status shows it", 30, |status| status.ready_replicas < status.replicas).await,
            );
        }
        if L::CAUSES_LAG && matches!(fault, KillServer | FreezeServer | DeletePod) {
            let is_elected = |now: &DatabaseStatus| now.is("Available") && now.epoch > self.before.epoch;
            db.await_status("a primary is elected", 90, is_elected).await;
        } else {
            subject.await_successor(&self.before).await;
        }
        self.load.await_commits(60).await;
    }

    async fn roll_out(&self) {
        let (db, now) = (&self.subject.db, chrono::Utc::now().format("%FT%TZ"));
        db.kubectl(&format!("annotate --overwrite db {} db.example.com/restarted-at={now}", db.name)).await;
        let is_old = |pod: &Pod| self.pods.iter().any(|old| old.uid() == pod.uid());
        eventually("every pod is replaced", 300, async || {
            same(db.members().await.into_iter().filter(is_old).map(|pod| pod.name_any()).collect::<Vec<_>>(), [""; 0])
        })
        .await;
    }

    /// The volume is lost at once, with no chance to hand over.
    async fn wipe(&self, pod: &Pod) {
        let db = &self.subject.db;
        let volume = db.kubectl(&format!("get pvc data-{} -o jsonpath={{.spec.volumeName}}", pod.name_any())).await;
        let path = kubectl(&format!("get pv {volume} -o jsonpath={{.spec.local.path}}")).await;
        let ours = processes(pod, OUR_PROGRAM);
        signal(&[ours.clone(), processes(pod, SERVERS)].concat(), Signal::SIGSTOP);
        for entry in std::fs::read_dir(path).unwrap() {
            database_operator::util::remove_path(&entry.unwrap().path()).unwrap();
        }
        signal(&ours, Signal::SIGKILL);
        let voters = |status: &DatabaseStatus| {
            status.replication.iter().flat_map(|r| r.voters.keys().copied()).collect::<BTreeSet<_>>()
        };
        db.await_status("the member stops voting", 120, |now| !voters(&self.before).is_subset(&voters(now))).await;
    }
}
