//! Passes for the backups that start by themselves, their scratch space, and whose archive they go to.

use chrono::TimeDelta;
use database_operator::api::Problem;
use database_operator::engine::accounts::Refused;
use database_operator::plan::AccountsProgress;
use database_operator::plan::{self, secret_text};
use database_operator::protocol::{ArchiveState, Role};
use serde_json::{Value, json};

use crate::world::{World, put, serving};

fn backing_up(backup: Value) -> World {
    let mut world = World::healthy(1);
    world.edit(json!({"spec": {"backup": backup}}));
    world.edit(json!({"spec": {"backup": {"suspend": false}}}));
    world.settle();
    world
}

/// Ends the Job that runs. It made a backup unless it `fails`, and `more` goes into its report.
fn end_job(world: &mut World, fails: bool, more: Value) {
    let (name, now) = (world.0.children.jobs.keys().next().unwrap().clone(), world.0.now);
    let ending =
        json!({"type": if fails { "Failed" } else { "Complete" }, "status": "True", "lastTransitionTime": now});
    put(&mut world.0.children.jobs, &name, json!({"status": {"conditions": [ending]}}));
    if !fails {
        let backups = json!([{"name": name, "time": now, "size": 1, "verified": true}]);
        let mut report = json!({"location": world.status().backup_location, "listed": now, "backups": backups});
        more.as_object().into_iter().flatten().for_each(|(key, value)| report[key] = value.clone());
        let state = json!({"terminated": {"exitCode": 0, "message": report.to_string()}});
        let status = json!({"containerStatuses": [{"name": "backup", "state": state}]});
        put(&mut world.0.children.pods, "job-x", json!({"status": status}));
    }
    world.pass();
    world.0.children.pods.remove("job-x");
    world.0.children.jobs.clear();
}

/// Lets a minute go by, in which the primary archives. Gives the number of Jobs.
fn a_minute_later(world: &mut World, has_gap: bool) -> usize {
    world.0.now += TimeDelta::minutes(1);
    world.settle();
    let (location, caught_up) = (world.status().backup_location.unwrap(), Some(world.0.now));
    world.state(0).archive = Some(ArchiveState { location, caught_up, has_gap, ..ArchiveState::default() });
    world.settle();
    world.0.children.jobs.len()
}

#[test]
fn a_backup_starts_for_a_new_database_in_another_store_and_after_a_gap() {
    let mut world = backing_up(json!({}));
    assert_eq!(world.0.children.jobs.len(), 1);
    end_job(&mut world, false, json!({}));
    assert_eq!(a_minute_later(&mut world, false), 0);

    for bucket in ["one", "two"] {
        world.edit(json!({"spec": {"backup": {"s3": {"bucket": bucket}}}}));
        world.settle();
        assert_eq!(world.0.children.jobs.len(), 0, "it waits until the store takes logs");
        assert_eq!(a_minute_later(&mut world, false), 1);
        end_job(&mut world, false, json!({}));
        assert_eq!(a_minute_later(&mut world, false), 0);
    }

    assert_eq!(a_minute_later(&mut world, true), 1);
    assert!(json!(world.0.children.jobs.values().next().map(|job| &**job)).to_string().contains("--after-gap"));
    end_job(&mut world, false, json!({}));
    world.0.now += TimeDelta::minutes(2);
    world.settle();
    assert_eq!(world.0.children.jobs.len(), 0, "the archiver hasn't seen that backup yet");
}

#[test]
fn none_starts_while_backups_are_suspended_or_the_database_is_paused_or_hibernates() {
    for held in [json!({"backup": {"suspend": true}}), json!({"paused": true}), json!({"hibernate": true})] {
        let mut world = World::healthy(1);
        world.edit(json!({"spec": {"backup": {"suspend": false}}}));
        world.edit(json!({"spec": held}));
        world.settle();
        assert!(world.0.children.jobs.is_empty(), "{held}");
        assert_eq!(world.0.children.cron_jobs["db-backup"].spec.as_ref().unwrap().suspend, Some(true), "{held}");
    }
}

#[test]
fn attempts_that_fail_get_rarer_until_the_spec_changes() {
    let (mut world, mut minutes) = (backing_up(json!({})), Vec::new());
    for minute in 0..70 {
        if !world.0.children.jobs.is_empty() {
            minutes.push(minute);
            end_job(&mut world, true, json!({}));
        }
        world.0.now += TimeDelta::minutes(1);
        world.pass();
    }
    assert_eq!(minutes, [0, 1, 3, 7, 15, 31, 63]);
    world.edit(json!({"spec": {"backup": {"verify": false}}}));
    world.settle();
    assert_eq!(world.0.children.jobs.len(), 1);
}

#[test]
fn damaged_logs_show_until_a_later_backup_finds_none() {
    let mut world = backing_up(json!({}));
    end_job(&mut world, false, json!({"unsound_logs": "the file x is damaged"}));
    world.settle();
    let health = world.status().condition("BackupHealthy").unwrap().clone();
    assert!(health.reason == "LogsDamaged" && health.message.ends_with("x is damaged"), "{health:?}");
    assert_eq!(world.status().last_backup, Some(world.0.now));

    world.0.now += TimeDelta::minutes(1);
    put(&mut world.0.children.jobs, "next", json!({"metadata": {"labels": {"db.example.com/component": "backup"}}}));
    end_job(&mut world, false, json!({}));
    assert!(world.status().is("BackupHealthy"));
}

#[test]
fn scratch_space_is_never_of_a_class_that_retains_its_volumes() {
    let class = |policy, kind| json!({"provisioner": "disk", "reclaimPolicy": policy, "parameters": {"kind": kind}});
    for (named, own, other, expected) in [
        (Some("own"), class("Delete", "a"), class("Delete", "a"), r#""storageClassName":"own""#),
        (Some("own"), class("Retain", "a"), class("Delete", "a"), r#""storageClassName":"other""#),
        (Some("own"), class("Retain", "a"), class("Delete", "b"), r#""emptyDir":{"sizeLimit":"1Gi"}"#),
        (None, class("Retain", "a"), class("Retain", "a"), r#""emptyDir":{"sizeLimit":"1Gi"}"#),
    ] {
        let mut world = World::healthy(1);
        world.edit(json!({"spec": {"storageClassName": named}}));
        let default = json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}});
        for (name, patch) in [("own", own), ("own", default), ("other", other)] {
            put(&mut world.0.storage_classes, name, patch);
        }
        world.settle();
        let cron_job = json!(*world.0.children.cron_jobs["db-backup"]).to_string();
        assert!(cron_job.contains(expected), "{expected} in {cron_job}");
    }
}

fn store(world: &World, file: &str) -> Value {
    serde_json::from_str(secret_text(&world.0.children.secrets["db-store"], file).unwrap()).unwrap_or_default()
}

#[test]
fn volumes_that_another_object_adopts_begin_an_archive_of_their_own() {
    for brings_status in [false, true] {
        let mut world = World::healthy(1);
        world.edit(json!({"spec": {"backup": {"s3": {"bucket": "b"}}}}));
        world.settle();
        let status = json!(brings_status.then(|| world.status()));
        world.edit(json!({"metadata": {"uid": "copy"}, "status": status}));
        world.silence(0);
        world.settle();
        assert_eq!([store(&world, "archive.json"), store(&world, "backup.json")], [Value::Null, Value::Null]);

        let contact = world.0.agents.get_mut(&0).unwrap();
        (contact.connected, contact.silence) = (true, Default::default());
        world.settle();
        let (status, record) = (world.status(), world.status().replication.unwrap());
        assert_eq!((status.archive_id.as_deref(), record.history.0.as_str()), (Some("fresh"), "archive"));
        assert_eq!(status.backup_location.unwrap(), "s3://b/ns/db/fresh");
        assert_eq!(store(&world, "archive.json")["archive"], "fresh");

        // The same object keeps its archive when it only loses its status.
        world.state(0).record = Some(record);
        world.0.fresh_archive = "another".into();
        world.edit(json!({"status": null}));
        world.settle();
        assert_eq!(world.status().archive_id.unwrap(), "fresh");
    }
}

#[test]
fn a_restore_gets_the_parameters_and_admits_nobody_before_its_own_users_are_in_force() {
    let mut world = World::healthy(1);
    let restore = json!({"s3": {"bucket": "b"}, "source": {"name": "old"}});
    world.edit(json!({"spec": {"parameters": {"work_mem": "5MB"}}}));
    world.edit(json!({"status": {"replication": null, "appliedParameters": {"work_mem": "5MB"}}}));
    world.edit(json!({"spec": {"restore": restore}}));
    let state = world.state(0);
    (state.has_data, state.record, state.role, state.marker) = (false, None, Role::None, None);
    world.0.accounts = AccountsProgress::default();
    world.settle();
    for file in ["restore.json", "backup.json"] {
        assert_eq!(store(&world, file)["parameters"], json!({"work_mem": "5MB"}), "{file}");
    }
    // No server is there to judge a new one.
    world.edit(json!({"spec": {"parameters": {"work_mem": "6MB"}}}));
    world.settle();
    assert_eq!(store(&world, "restore.json")["parameters"], json!({"work_mem": "6MB"}));
    world.edit(json!({"spec": {"parameters": {"work_mem": "5MB"}}}));

    *world.state(0) = serving(&world.status().replication.unwrap(), 0);
    world.state(0).open = false;
    let is_closed = |world: &World| world.status().replication.unwrap().is_creating();
    assert!(is_closed(&world) && world.steps().contains(&"sync accounts".into()));
    world.pass();
    let refused = |field: &str| {
        Some(Ok(Refused {
            problems: vec![Problem::invalid(field, "no")],
            includes_a_login: field.starts_with("users["),
        }))
    };
    for (outcome, expected) in [
        (None, true),
        (Some(Err("lost".into())), true),
        (refused("users[app]"), true),
        (refused("databases[app].locale"), false),
        (Some(Ok(Refused::default())), false),
    ] {
        world.0.accounts.outcome = outcome;
        assert_eq!(is_closed(&world), expected, "{:?}", plan::plan(&world.0).decision);
    }
}

#[test]
fn adopted_volumes_get_agents_that_know_the_new_archive() {
    let mut world = World::healthy(1);
    world.state(0).capabilities.clear();
    let is_outdated = |world: &World| plan::plan(&world.0).facts.cluster.members[&0].outdated;
    assert!(!is_outdated(&world));
    world.edit(json!({"status": {"replication": {"adoptedAs": "new"}}}));
    assert!(is_outdated(&world));
}
