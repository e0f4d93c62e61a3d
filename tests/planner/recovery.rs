//! Passes for stores, archiving and restores.

use std::sync::Arc;

use chrono::TimeDelta;
use database_operator::api::{Phase, RestoreProgress};
use database_operator::plan::secret_text;
use database_operator::protocol::{ArchiveState, MemberState, Origin, RestoreState, Role, Window};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::world::{World, put};

fn give_secret(world: &mut World, name: &str, data: &[(&str, &str)]) {
    let data: Value = data.iter().map(|(key, text)| (*key, json!(ByteString(text.as_bytes().into())))).collect();
    let secret = serde_json::from_value(json!({"data": data})).unwrap();
    world.0.referenced.insert(name.into(), Ok(Some(Arc::new(secret))));
}

fn file(world: &World, name: &str) -> String {
    secret_text(&world.0.children.secrets["db-store"], name).unwrap().into()
}

fn reason(world: &World, kind: &str) -> String {
    world.status().condition(kind).unwrap().reason.clone()
}

fn primary(world: &mut World) -> &mut MemberState {
    world.0.agents.get_mut(&0).unwrap().state.as_mut().unwrap()
}

#[test]
fn members_can_encrypt_and_not_decrypt_and_a_missing_key_changes_no_store() {
    let mut world = World::healthy(1);
    let on_claim = file(&world, "backup.json");
    world
        .edit(json!({"spec": {"backup": {"s3": {"bucket": "b"}, "encryptionSecretRef": {"name": "age", "key": "k"}}}}));
    for (key, expected) in [(None, "SecretMissing"), (Some("age1public"), "InvalidSecret")] {
        key.into_iter().for_each(|key| give_secret(&mut world, "age", &[("k", key)]));
        assert_eq!((world.steps(), reason(&world, "Stalled")), (Vec::new(), expected.into()));
    }
    assert_eq!((file(&world, "backup.json"), file(&world, "archive.json")), (on_claim, String::new()));

    let identity = include_str!("../fixtures/archive-1/mysql/identity.txt");
    give_secret(&mut world, "age", &[("k", &format!("\u{feff}{}", identity.replace('\n', "\r\n")))]);
    world.settle();
    assert!(file(&world, "backup.json").contains("AGE-SECRET-KEY-1") && file(&world, "archive.json").contains("age1"));
    assert!(!file(&world, "archive.json").contains("AGE-SECRET-KEY"));
    world.edit(json!({"spec": {"backup": null}}));
    world.settle();
    assert_eq!(file(&world, "backup.json") + &file(&world, "archive.json"), "");
}

#[test]
fn the_window_is_rarely_written_but_never_says_too_much() {
    let mut world = World::healthy(1);
    world.edit(json!({"spec": {"backup": {"s3": {"bucket": "b"}}}}));
    world.settle();
    assert_eq!(reason(&world, "ArchivingHealthy"), "ArchivingStarting");
    let (start, minutes) = (world.0.now, TimeDelta::minutes);
    let window = |to| Some(Window { from: start - minutes(60), to: start + minutes(to) });
    let fine =
        |at| ArchiveState { caught_up: Some(start + minutes(at)), window: window(at), ..ArchiveState::default() };
    for (now, state, expected, shown) in [
        (0, fine(0), "Archiving", window(0)),
        (4, fine(4), "Archiving", window(0)),
        (5, fine(5), "Archiving", window(5)),
        (8, fine(6), "ArchivingBehind", window(6)),
        (9, ArchiveState { problem: Some("down".into()), ..ArchiveState::default() }, "ArchivingFailed", window(6)),
        (9, ArchiveState { window: window(2), has_gap: true, ..fine(9) }, "ArchiveGap", window(2)),
        (9, ArchiveState { window: None, ..fine(9) }, "Archiving", None),
    ] {
        (world.0.now, primary(&mut world).archive) =
            (start + minutes(now), Some(ArchiveState { location: "s3://b/ns/db/archive".into(), ..state }));
        world.pass();
        assert_eq!((reason(&world, "ArchivingHealthy"), world.status().recovery_window), (expected.into(), shown));
    }
}

/// Its one member is empty.
fn restoring(restore: Value) -> World {
    let mut world = World::healthy(1);
    world.edit(json!({"status": null, "spec": {"restore": restore}}));
    let state = primary(&mut world);
    (state.has_data, state.record, state.role, state.marker) = (false, None, Role::None, None);
    world.settle();
    world
}

fn from_s3() -> Value {
    json!({"s3": {"bucket": "b"}, "source": {"name": "old"}})
}

#[test]
fn a_restore_shows_its_progress_and_never_becomes_an_empty_database() {
    let mut world = restoring(from_s3());
    assert!(
        world.status().replication.unwrap().origin == Origin::Restore
            && file(&world, "restore.json").contains("ns/old")
    );
    let state = RestoreState { backup: Some("b1".into()), percent: 40, ..RestoreState::default() };
    primary(&mut world).restore = Some(state.clone());
    assert_eq!((world.status().phase, world.status().restore.unwrap().percent), (Phase::Restoring, 40));
    primary(&mut world).restore = Some(RestoreState { problem: Some("torn".into()), ..state });
    assert_eq!((world.status().phase, reason(&world, "Stalled")), (Phase::Failed, "RestoreFailed".into()));

    // The field is removed, and the volume replaced too.
    world.edit(json!({"spec": {"restore": null}}));
    primary(&mut world).id.0 += 1;
    world.settle();
    let status = world.status();
    assert!(status.replication.as_ref().is_some_and(|record| record.origin == Origin::Restore && record.epoch.0 == 2));
    assert!(
        status.condition("Stalled").unwrap().message.contains("was removed") && file(&world, "restore.json").is_empty()
    );
}

#[test]
fn a_source_that_cannot_be_used_is_refused_by_its_field() {
    for (restore, message) in [
        (
            json!({"claimName": "c", "source": {"name": "old"}, "time": "2026-05-01T12:00:00Z"}),
            "spec.restore.time: a backup claim",
        ),
        (json!({"database": "absent"}), "spec.restore.database: absent is no other Database here"),
        (json!({"s3": {"bucket": "b"}, "source": {"name": "old"}, "time": "2026-05-01 12:00"}), "spec.restore.time:"),
        (
            json!({"s3": {"bucket": "b", "credentialsSecretRef": {"name": "s3"}}, "source": {"name": "old"}}),
            "spec.restore.s3.credentialsSecretRef: the Secret s3 doesn't exist",
        ),
    ] {
        let world = restoring(restore);
        let stalled = world.status().condition("Stalled").unwrap().message.clone();
        assert!(stalled.starts_with(message) && file(&world, "restore.json").is_empty(), "{stalled}");
    }
}

#[test]
fn data_of_an_earlier_database_is_neither_replaced_nor_passed_off_as_the_restore() {
    let mut world = World::healthy(1);
    world.edit(json!({"metadata": {"uid": "new"}, "status": null, "spec": {"restore": from_s3()}}));
    world.settle();
    assert_eq!((reason(&world, "Stalled"), world.status().replication), ("DataExists".into(), None));
    world.edit(json!({"spec": {"restore": null}}));
    world.settle();
    assert!(world.status().replication.is_some() && world.status().restore.is_none());
}

#[test]
fn a_claim_is_served_by_a_job_until_the_restore_is_done() {
    let mut world = restoring(json!({"claimName": "old-backup", "source": {"name": "old"}}));
    assert_eq!((file(&world, "restore.json"), world.status().phase), (String::new(), Phase::Restoring));
    let mut pod = json!(world.0.children.jobs["db-restore"].spec.as_ref().unwrap().template);
    pod["spec"]["nodeName"] = json!("node");
    pod["status"] = json!({"podIP": "127.0.0.9", "conditions": [{"type": "Ready", "status": "True"}]});
    put(&mut world.0.children.pods, "db-restore-x", pod);
    world.settle();
    assert!(file(&world, "restore.json").contains("127.0.0.9"));

    let record = world.status().replication.unwrap();
    *primary(&mut world) = crate::world::serving(&record, 0);
    world.settle();
    assert_eq!(world.status().restore.unwrap().state, RestoreProgress::Completed);
    assert_eq!((file(&world, "restore.json"), world.steps()), (String::new(), vec!["delete Job db-restore".into()]));
}
