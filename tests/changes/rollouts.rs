//! New versions and pod settings reach the replicas one at a time, and the primary after one switchover.

use database_operator::api::{Engine, Phase};
use futures::future::join_all;
use kube::ResourceExt;
use serde_json::json;

use crate::common::faults::subjects;
use crate::common::kube::{OPERATOR, earlier_version, program, version};
use crate::common::lab::Subject;
use crate::common::{eventually, same};

crate::on_both_engines!(an_upgrade_switches_over_once_and_a_bad_one_stops_at_one_replica);

async fn an_upgrade_switches_over_once_and_a_bad_one_stops_at_one_replica(engine: Engine) {
    let subject = Subject::start(engine, "upgrade", json!({"replicas": 3, "version": earlier_version(engine)})).await;
    let (db, ledger) = (&subject.db, subject.ledger().await);
    let (new, other_major) = if engine == Engine::Mysql { ("8.4.2", "8.0") } else { ("17.6", "13.4") };
    assert_eq!(db.status().await.version.unwrap(), earlier_version(engine));

    db.patch(json!({"version": version(engine)})).await;
    assert_eq!(db.status().await.phase, Phase::Updating);
    let done = db.await_status("it is upgraded", 240, |status| {
        assert!(status.ready_replicas >= 2 || !status.is("Available") || status.epoch > Some(1), "{status:?}");
        status.is("Ready")
    });
    let status = done.await;
    assert_eq!((status.epoch, status.version.as_deref()), (Some(2), Some(new)));
    let variable = if engine == Engine::Mysql { "version" } else { "server_version" };
    assert_eq!(subject.variable(variable).await.unwrap(), [new; 3]);
    db.await_event("Switchover", "db-0 handed over because its pod is to be replaced").await;

    // Either replica may have become the primary. A rollout begins with the last of the others.
    let spared = if status.primary_instance.as_deref() == Some("db-2") { [0, 2] } else { [0, 1] };
    let pods = subject.incarnations().await;
    db.patch(json!({"version": other_major})).await;
    db.await_stalled("InvalidSpec", "can't be lowered").await;
    for (bad, reason, saying, cure) in [
        (
            json!({"version": version(engine), "image": "nothing:1"}),
            "ImageUnavailable",
            "nothing:1",
            json!({"image": null}),
        ),
        (json!({"pod": {"priorityClassName": "nothing"}}), "PodMissing", "check spec.pod", json!({"pod": null})),
    ] {
        db.patch(bad).await;
        db.await_stalled(reason, saying).await;
        ledger.await_commits(10).await;
        assert_eq!(subject.change(cure).await, 0);
        let now = subject.incarnations().await;
        assert_eq!(spared.map(|ordinal| &now[ordinal]), spared.map(|ordinal| &pods[ordinal]));
    }

    // Another user can open the files too.
    let pod = json!({"labels": {"team": "a"}, "securityContext": {"runAsUser": 1000680000}});
    assert_eq!(subject.change(json!({"pod": pod, "version": earlier_version(engine)})).await, 1);
    assert!(db.members().await.iter().all(|pod| pod.labels()["team"] == "a"));
    assert_eq!(db.kubectl("exec db-0 -c database -- id -u").await, "1000680000");

    let (pods, voters) = (subject.incarnations().await, db.status().await.replication.unwrap().voters);
    db.kubectl("annotate db db db.example.com/restarted-at=2026-01-31T12:00:00Z").await;
    db.await_status("it restarts", 30, |status| status.phase == Phase::Updating).await;
    let status = db.await_ready().await;
    assert_eq!((status.epoch, status.replication.unwrap().voters), (Some(4), voters));
    assert!(subject.incarnations().await.iter().all(|pod| !pods.contains(pod)));
    subject.verify(ledger).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_operator_image_restarts_no_database() {
    let subjects = subjects("operator", 2).await;
    let before =
        join_all(subjects.iter().map(async |subject| (subject.incarnations().await, subject.ledger().await))).await;
    let upgrade = async |repository: &str| {
        let line = format!(
            "upgrade {OPERATOR} charts/database-operator -n {OPERATOR} --wait --reuse-values --set image.repository={repository}"
        );
        program("helm", &line.split(' ').collect::<Vec<_>>(), "").await.unwrap();
    };
    // To the operator this is another image, and to the nodes the one that they have.
    upgrade("docker.io/lab/database-operator").await;
    for (subject, (pods, ledger)) in subjects.iter().zip(before) {
        let image = "get sts db -o jsonpath={.spec.template.spec.initContainers[0].image}";
        eventually("new pods would get it", 30, async || {
            same(subject.db.kubectl(image).await.starts_with("docker.io"), true)
        })
        .await;
        subject.switch_to(&subject.pods().await[1]).await;
        subject.verify(ledger).await;
        assert_eq!(subject.incarnations().await, pods);
    }
    upgrade("lab/database-operator").await;
}
