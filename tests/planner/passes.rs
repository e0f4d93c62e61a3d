//! Whole passes: the steps, the phase and the conditions.

use database_operator::api::names::Names;
use database_operator::api::{DeletionPolicy, Problem};
use database_operator::engine::accounts::Refused;
use database_operator::plan::finalize::{self, Remains};
use database_operator::plan::{self, Contact, NodeTrouble};
use database_operator::protocol::{MemberState, Record, Role, ServerState};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::world::{LONG_AGO, NOW, World, put, record, serving};

type Change = fn(&mut World);

/// The and each condition that is true with its reason.
fn summary(world: &World) -> String {
    let status = world.status();
    let holding = status.conditions.iter().filter(|condition| status.is(&condition.kind));
    let words = holding.map(|c| {
        if ["Available", "Ready"].contains(&&*c.kind) { c.kind.clone() } else { format!("{}:{}", c.kind, c.reason) }
    });
    format!("{:?}: {}", status.phase, words.collect::<Vec<_>>().join(" "))
}

#[test]
fn at_rest_a_pass_writes_nothing() {
    for replicas in 1..=5 {
        let mut world = World::healthy(replicas);
        world.0.now += chrono::TimeDelta::hours(1);
        assert_eq!((world.steps(), Some(world.status())), (Vec::new(), world.0.database.status.clone()));
        assert_eq!(summary(&world), "Running: Available Ready");
    }
}

#[test]
fn nothing_is_handed_out_or_mounted_before_it_is_known_to_be_ours() {
    let mut world = World::new(1);
    let mut passes = Vec::new();
    for _ in 0..4 {
        passes.push(world.steps().join(", ").replace("create ", ""));
        world.pass();
    }
    let first = "Service db-primary, Service db-replicas, Service db-members, Secret db-ca, PersistentVolumeClaim data-db-0, PodDisruptionBudget db";
    let second = "Secret db-member-tls, Secret db-backup-tls, Secret db-credentials, Secret db-user-app";
    assert_eq!(passes, [first, second, "StatefulSet db", ""]);
    assert_eq!(summary(&world), "Initializing: Reconciling:Initializing");
}

#[test]
fn each_change_gets_its_steps_and_no_others() {
    let table: &[(&str, Change, &[&str])] = &[
        ("a child is deleted", |w| w.0.children.budgets.clear(), &["create PodDisruptionBudget db"]),
        (
            "a field is edited",
            |w| put(&mut w.0.children.cron_jobs, "db-backup", json!({"spec": {"suspend": false}})),
            &["update CronJob db-backup"],
        ),
        (
            "a default is added",
            |w| put(&mut w.0.children.services, "db-primary", json!({"spec": {"sessionAffinity": "None"}})),
            &[],
        ),
        (
            "someone else adds a field",
            |w| {
                put(
                    &mut w.0.children.services,
                    "db-members",
                    json!({"metadata": {"managedFields": [{"manager": "x", "fieldsV1": {"f:spec": {}}}]}}),
                )
            },
            &["update Service db-members"],
        ),
        (
            "the Database is labelled",
            |w| w.edit(json!({"metadata": {"labels": {"app.kubernetes.io/instance": "x"}}})),
            &[],
        ),
        ("the size is respelt", |w| w.edit(json!({"spec": {"storageSize": 1 << 30}})), &[]),
        (
            "the size grows",
            |w| w.edit(json!({"spec": {"storageSize": "2Gi"}})),
            &[
                "patch PersistentVolumeClaim data-db-0",
                "patch PersistentVolumeClaim data-db-1",
                "patch PersistentVolumeClaim data-db-2",
            ],
        ),
        ("the size shrinks", |w| w.edit(json!({"spec": {"storageSize": "500Mi"}})), &[]),
        ("the schedule is refused", |w| w.edit(json!({"spec": {"backup": {"schedule": "0 24 * * *"}}})), &[]),
        (
            "backups are removed",
            |w| w.edit(json!({"spec": {"backup": null}})),
            &["update Secret db-store", "delete CronJob db-backup"],
        ),
        (
            "a user is removed, whose Secret outlasts the login",
            |w| w.edit(json!({"spec": {"users": []}})),
            &["sync accounts"],
        ),
        ("the major version is lowered", |w| w.edit(json!({"spec": {"version": "16.1"}})), &[]),
        (
            "a member is added, claim first",
            add_member,
            &["create PersistentVolumeClaim data-db-3", "update CronJob db-backup"],
        ),
        (
            "a new record comes alone",
            |w| {
                w.0.children.budgets.clear();
                w.0.nodes.insert("node-0".into(), NodeTrouble::CORDONED);
            },
            &[],
        ),
    ];
    for (what, change, steps) in table {
        let mut world = World::healthy(3);
        change(&mut world);
        assert_eq!(world.steps(), *steps, "{what}");
    }
}

fn add_member(world: &mut World) {
    world.edit(json!({"spec": {"replicas": 4}}));
}

fn new_version(world: &mut World) {
    world.edit(json!({"spec": {"version": "17.7"}}));
}

fn delete_claim(world: &mut World, ordinal: u8) {
    put(&mut world.0.children.claims, &format!("data-db-{ordinal}"), json!({"metadata": {"deletionTimestamp": NOW}}));
}

fn scale_to_one(world: &mut World) {
    let alone = Record { revision: 12, ..record(1) };
    world.edit(json!({"spec": {"replicas": 1}, "status": {"replication": null}}));
    world.edit(json!({"status": {"replication": alone}}));
    *world.state(0) = serving(&alone, 0);
}

#[test]
fn an_empty_volume_whose_claim_is_deleted_before_the_first_record_is_let_go() {
    for (has_data, steps) in [(false, &["delete Pod db-0"][..]), (true, &[])] {
        let mut world = World::new(3);
        world.settle();
        world.start_pod(0);
        let state = MemberState { has_data, record: None, ..serving(&record(3), 0) };
        world.0.agents.insert(0, Contact { state: Some(state), connected: true, ..Contact::default() });
        delete_claim(&mut world, 0);
        world.settle();
        assert_eq!(world.steps(), steps);
    }
}

/// The fourth member's claim was deleted when it was scaled away, and its pod is still there.
fn scale_down_and_up(world: &mut World) {
    add_member(world);
    world.settle();
    world.start_pod(3);
    delete_claim(world, 3);
}

#[test]
fn a_primary_leaves_a_node_that_is_not_ready_only_once_that_has_lasted() {
    for (seconds, is_cordoned, hands_over) in
        [(1, false, false), (59, false, false), (60, false, true), (1, true, true)]
    {
        let mut world = World::healthy(3);
        let not_ready_since = Some(world.0.now - std::time::Duration::from_secs(seconds));
        world.0.nodes.insert("node-0".into(), NodeTrouble { is_cordoned, not_ready_since });
        assert_eq!(world.status().replication.unwrap().trial.is_some(), hands_over, "after {seconds} s");
    }
}

#[test]
fn a_primary_whose_claim_is_deleted_waits_for_nothing_that_ends_unnoticed() {
    let mut world = World::healthy(3);
    delete_claim(&mut world, 0);
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": NOW});
    put(&mut world.0.children.pods, "db-1", json!({"status": {"conditions": [ready]}}));
    assert!(world.status().replication.unwrap().trial.is_some());
}

#[test]
fn only_what_is_safe_to_lose_is_deleted() {
    let table: &[(&str, u8, Change, &[&str])] = &[
        ("a new version starts with a replica", 3, new_version, &["delete Pod db-2"]),
        (
            "a new version waits while a member is down",
            3,
            |w| {
                new_version(w);
                w.silence(1)
            },
            &[],
        ),
        ("a lone member just restarts", 1, new_version, &["delete Pod db-0"]),
        ("a new operator image restarts nothing", 3, |w| w.0.agent_image.name = "operator:2".into(), &[]),
        ("a replica's deleted claim is let go", 3, |w| delete_claim(w, 1), &["delete Pod db-1"]),
        ("a deleted claim that is wanted again is let go", 3, scale_down_and_up, &["delete Pod db-3"]),
        (
            "the only copy's deleted claim is held",
            1,
            |w| {
                delete_claim(w, 0);
                new_version(w)
            },
            &[],
        ),
        ("a claim that is scaled away stays while it votes", 3, |w| w.edit(json!({"spec": {"replicas": 2}})), &[]),
        (
            "the claims that are scaled away go once they don't vote",
            3,
            scale_to_one,
            &["delete PersistentVolumeClaim data-db-1", "delete PersistentVolumeClaim data-db-2"],
        ),
        (
            "they stay while the remaining claim is deleted",
            3,
            |w| {
                scale_to_one(w);
                delete_claim(w, 0)
            },
            &[],
        ),
        ("a former user's Secret goes", 3, |w| w.edit(json!({"spec": {"users": []}})), &["delete Secret db-user-app"]),
        (
            "a refused user's Secret stays",
            3,
            |w| w.edit(json!({"spec": {"users": [{"name": "app", "databases": ["x"]}]}})),
            &[],
        ),
    ];
    for (what, replicas, change, steps) in table {
        let mut world = World::healthy(*replicas);
        change(&mut world);
        world.settle();
        assert_eq!(world.steps(), *steps, "{what}");
    }
}

fn job(world: &mut World, ending: Option<&str>, report: Value) {
    let conditions = ending.map(|kind| json!([{"type": kind, "status": "True", "lastTransitionTime": NOW}]));
    let metadata = json!({"labels": {"db.example.com/component": "backup"}});
    put(&mut world.0.children.jobs, "job", json!({"metadata": metadata, "status": {"conditions": conditions}}));
    let container = json!({"name": "backup", "state": {"terminated": {"exitCode": 0, "message": report.to_string()}}});
    put(&mut world.0.children.pods, "job-x", json!({"status": {"containerStatuses": [container]}}));
}

fn report(archive: &str) -> Value {
    json!({"location": format!("claim:/ns/db/{archive}"), "listed": NOW, "backups": [{"name": "b", "time": LONG_AGO, "size": 1, "verified": false}]})
}

#[test]
fn the_status_follows_from_what_is_observed() {
    let table: &[(&str, Change, &str)] = &[
        ("a replica is down", |w| w.silence(2), "Degraded: Available Ready Degraded:MembersDown"),
        (
            "two of three are down",
            |w| {
                w.silence(0);
                w.silence(1);
                w.0.agents.get_mut(&2).unwrap().state.as_mut().unwrap().primary_silent = true
            },
            "FailingOver: Reconciling:TooFewVoters",
        ),
        ("a member is added", add_member, "Scaling: Available Reconciling:Scaling"),
        ("the version changes", new_version, "Updating: Available Reconciling:Updating"),
        (
            "a user is removed",
            |w| w.edit(json!({"spec": {"users": []}})),
            "Running: Available Reconciling:ApplyingAccounts",
        ),
        (
            "a field is refused",
            |w| w.edit(json!({"spec": {"storageSize": "1"}})),
            "Running: Available Stalled:InvalidSpec",
        ),
        (
            "the server refuses",
            |w| {
                w.0.accounts.outcome =
                    Some(Ok(Refused { problems: vec![Problem::invalid("x", "y")], includes_a_login: false }))
            },
            "Running: Available Stalled:InvalidSpec",
        ),
        ("the operator restarts", |w| w.0.accounts = Default::default(), "Running: Available Ready"),
        ("the Service leads nowhere", |w| w.0.children.services.clear(), "Degraded: Reconciling:PrimaryStarting"),
        ("a backup runs", |w| job(w, None, json!(null)), "BackingUp: Available Ready"),
        (
            "a backup succeeded",
            |w| job(w, Some("Complete"), report("archive")),
            "Running: Available Ready BackupHealthy:BackupSucceeded",
        ),
        ("an earlier archive's backup", |w| job(w, Some("Complete"), report("other")), "Running: Available Ready"),
    ];
    for (what, change, expected) in table {
        let mut world = World::healthy(3);
        change(&mut world);
        assert_eq!(summary(&world), *expected, "{what}");
    }
}

#[test]
fn backups_are_unhealthy_when_failed_or_overdue_until_one_succeeds() {
    let reason = |world: &World| world.status().condition("BackupHealthy").unwrap().reason.clone();
    let mut world = World::healthy(1);
    world.edit(json!({"spec": {"backup": {"suspend": false}}}));
    assert_eq!(reason(&world), "NoBackupYet");
    job(&mut world, Some("Failed"), json!(null));
    world.pass();
    world.0.children.jobs.clear();
    assert_eq!(reason(&world), "BackupFailed");
    job(&mut world, Some("Complete"), report("archive"));
    world.pass();
    world.0.children.pods.remove("job-x");
    assert_eq!((reason(&world), world.status().last_backup), ("BackupSucceeded".into(), LONG_AGO.parse().ok()));
    for (now, expected) in [("2026-05-02T02:05:00Z", "BackupSucceeded"), ("2026-05-02T02:15:00Z", "BackupOverdue")] {
        world.0.now = now.parse().unwrap();
        assert_eq!(reason(&world), expected);
    }
    world.edit(json!({"spec": {"backup": {"suspend": true}}}));
    assert_eq!(reason(&world), "BackupSucceeded");
}

#[test]
fn the_status_lists_no_backup_that_the_store_in_force_lacks() {
    let changes: [Change; 2] = [
        |w| w.edit(json!({"spec": {"backup": {"s3": {"bucket": "b"}}}})),
        |w| job(w, Some("Failed"), json!({"location": "claim:/ns/db/archive", "listed": NOW, "backups": []})),
    ];
    for change in changes {
        let mut world = World::healthy(1);
        job(&mut world, Some("Complete"), report("archive"));
        world.pass();
        assert!(world.status().last_backup.is_some());
        change(&mut world);
        world.settle();
        assert!(world.status().last_backup.is_none() && !world.status().is("BackupHealthy"));
    }
}

#[test]
fn a_refusal_is_one_event_however_many_passes_see_it() {
    let mut world = World::healthy(1);
    world.edit(json!({"spec": {"storageSize": "1"}}));
    let reasons = |world: &World| -> Vec<_> {
        plan::events(world.0.database.status.as_ref().unwrap(), &world.status())
            .into_iter()
            .map(|event| event.reason)
            .collect()
    };
    assert_eq!(reasons(&world), ["InvalidSpec"]);
    world.pass();
    assert_eq!(reasons(&world), [""; 0]);
}

#[test]
fn deletion_follows_the_policy_and_never_takes_backups() {
    let named = |names: &[&str]| {
        names.iter().map(|name| ObjectMeta { name: Some(name.to_string()), ..Default::default() }).collect()
    };
    let mut remains = Remains {
        stateful_sets: named(&["db"]),
        claims: named(&["data-db-0", "db-backup"]),
        secrets: named(&["db-ca"]),
    };
    let steps = |policy, remains: &Remains| {
        format!("{:?}", finalize::plan(&Names { namespace: "ns".into(), name: "db".into() }, policy, remains))
    };
    assert_eq!(steps(DeletionPolicy::Retain, &remains), "[]");
    assert_eq!(steps(DeletionPolicy::Delete, &remains), "[delete StatefulSet db]");
    remains.stateful_sets.clear();
    assert_eq!(
        steps(DeletionPolicy::Delete, &remains),
        "[delete PersistentVolumeClaim data-db-0, delete Secret db-ca]"
    );
}

#[test]
fn retained_data_that_the_image_cannot_start_ends_in_stalled() {
    let mut world = World::healthy(1);
    world.edit(json!({"status": null}));
    let state = world.0.agents.get_mut(&0).unwrap().state.as_mut().unwrap();
    (state.server, state.role, state.problem) =
        (ServerState::Stopped, Role::None, Some("another major version".into()));
    world.settle();
    assert!(!world.status().is("Stalled"));
    world.0.now += chrono::TimeDelta::minutes(1);
    assert_eq!(summary(&world), "Failed: Stalled:MemberFailing");
}

#[test]
fn a_stateful_set_that_makes_no_pod_is_nudged_now_and_then() {
    let mut world = World::healthy(3);
    world.0.children.pods.remove("db-2");
    assert_eq!(world.steps(), [""; 0], "its controller has had no time yet");
    world.silence(2);
    for _ in 0..2 {
        assert_eq!(world.steps(), ["patch StatefulSet db"]);
        world.pass();
        assert_eq!(world.steps(), [""; 0]);
        world.0.now += chrono::TimeDelta::seconds(15);
    }
}
