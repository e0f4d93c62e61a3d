//! The short set of faults, on both engines. The soak has them all.

#[path = "../common/mod.rs"]
mod common;
mod recovery;

use common::faults::Fault::*;
use common::faults::{aim, subjects, suffer};
use common::kube::kubectl;
use common::lab::{OUR_PROGRAM, Subject, processes, signal};
use futures::future::join_all;
use kube::ResourceExt;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn three_members_lose_no_commit_and_heal() {
    let subjects = subjects("faults", 3).await;
    for fault in [KillServer, Drain, CrashNode, CutFromAll, WipePrimary, LoseTwoGetOneBack] {
        println!("{fault:?}: {:.2?}", suffer(fault, &subjects).await);
    }
    let (node, before) = (aim(&subjects, None, false).await, join_all(subjects.iter().map(|s| s.db.status())).await);
    kubectl(&format!("cordon node-{node}")).await;
    join_all(subjects.iter().zip(&before).map(|(subject, before)| subject.await_successor(before))).await;
    kubectl(&format!("uncordon node-{node}")).await;
    for subject in &subjects {
        subject.db.await_event("Switchover", "handed over because its node is cordoned").await;
        subject.db.await_event("Failover", "was replaced because its server stopped").await;
        subject.db.await_event("Failover", "was replaced because it is silent").await;
        subject.db.await_event("Switchover", "handed over because its pod was told to stop").await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn when_two_of_three_volumes_are_lost_a_person_decides() {
    let decide = async |subject: &Subject| {
        let (db, pods) = (&subject.db, subject.pods().await);
        subject.user.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await.unwrap();
        let survivor = subject.user.at(pods[2].status.as_ref().unwrap().pod_ip.as_ref().unwrap().parse().unwrap());
        common::eventually("the survivor has the row", 30, async || {
            common::same(survivor.run("SELECT n FROM t").await?, "1")
        })
        .await;
        let lost = [processes(&pods[0], OUR_PROGRAM), processes(&pods[1], OUR_PROGRAM)].concat();
        signal(&lost, nix::sys::signal::Signal::SIGSTOP);
        let [first, second, third] = [0, 1, 2].map(|index| pods[index].name_any());
        db.kubectl(&format!("delete pvc/data-{first} pvc/data-{second} --wait=false")).await;
        db.kubectl(&format!("delete pod/{first} pod/{second} --grace-period 1")).await;

        let epoch = db.status().await.epoch.unwrap();
        db.await_stalled("MembersLost", &format!("db.example.com/force-promote=POD@{epoch}")).await;
        db.kubectl(&format!("annotate db db db.example.com/force-promote={third}@{epoch}")).await;
        assert_eq!(db.await_ready().await.primary_instance, Some(third));
        db.await_event("ForcedPromotion", "a person forced the promotion").await;
        assert_eq!(subject.user.run("SELECT n FROM t").await.unwrap(), "1");
    };
    join_all(subjects("force", 3).await.iter().map(decide)).await;
}
