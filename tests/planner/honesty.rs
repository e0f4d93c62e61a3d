//! The status tells what is so: a change that has ended, and a part of the spec that has no effect.

use std::sync::Arc;

use database_operator::api::Phase;
use database_operator::plan;
use database_operator::protocol::Disk;
use serde_json::{Value, json};

use crate::world::{LONG_AGO, World, put};

/// The message of a condition that is true.
fn said(world: &World, kind: &str) -> String {
    let status = world.status();
    status.condition(kind).filter(|_| status.is(kind)).map(|own| own.message.clone()).unwrap_or_default()
}

fn make_unschedulable(world: &mut World, ordinal: u8) {
    let conditions = json!([{"type": "PodScheduled", "status": "False", "message": "0/3 nodes are available"}]);
    let patch = json!({"spec": {"nodeName": null}, "status": {"conditions": conditions}});
    put(&mut world.0.children.pods, &format!("db-{ordinal}"), patch);
    put(&mut world.0.children.claims, &format!("data-db-{ordinal}"), json!({"spec": {"volumeName": "v"}}));
    world.silence(ordinal);
}

fn assert_ready_and_degraded(world: &mut World) {
    world.settle();
    let status = world.status();
    assert!(status.phase == Phase::Degraded && status.is("Ready") && status.is("Degraded"), "{:#?}", status.conditions);
}

#[test]
fn waking_with_a_replica_that_cannot_run_ends_ready_and_degraded() {
    // If the primary is slow, the replica's trouble shows first, as `Stalled`.
    for primary_is_slow in [false, true] {
        let mut world = World::healthy(3);
        let awake = world.0.agents.clone();
        world.edit(json!({"spec": {"hibernate": true}}));
        world.state(0).open = false;
        world.settle();
        world.0.children.pods.clear();
        world.0.agents.clear();
        world.settle();
        assert_eq!(world.status().phase, Phase::Hibernated);

        world.edit(json!({"spec": {"hibernate": false}}));
        world.settle();
        (0..3).for_each(|ordinal| world.start_pod(ordinal));
        world.0.now = LONG_AGO.parse().unwrap();
        world.0.now += chrono::TimeDelta::seconds(if primary_is_slow { 20 } else { 5 });
        world.0.agents = awake;
        make_unschedulable(&mut world, 2);
        world.pass();
        world.0.now += chrono::TimeDelta::minutes(5);
        assert_ready_and_degraded(&mut world);
    }
}

#[test]
fn a_growth_beside_a_refusal_is_not_taken_for_a_rollout() {
    let mut world = World::healthy(3);
    let capacity = |size: &str| json!({"status": {"capacity": {"storage": size}}});
    make_unschedulable(&mut world, 2);
    put(&mut world.0.children.claims, "data-db-0", capacity("1Gi"));
    world.edit(json!({"spec": {"storageSize": "2Gi", "backup": {"timeZone": "Nowhere"}}}));
    world.settle();
    assert_eq!(world.status().phase, Phase::Updating);
    put(&mut world.0.children.claims, "data-db-0", capacity("2Gi"));
    world.edit(json!({"spec": {"backup": {"timeZone": null}}}));
    assert_ready_and_degraded(&mut world);
}

#[test]
fn a_rollout_whose_last_pod_cannot_run_stays_stalled() {
    let mut world = World::healthy(3);
    world.edit(json!({"spec": {"version": "17.7"}}));
    world.settle();
    (0..3).for_each(|ordinal| world.start_pod(ordinal));
    make_unschedulable(&mut world, 2);
    world.settle();
    assert!(world.status().phase == Phase::Updating && said(&world, "Stalled").contains("fits no node"));
}

#[test]
fn a_storage_class_that_an_existing_claim_lacks_is_not_passed_over() {
    for (claim, spec, field, condition) in [
        (
            "db-backup",
            json!({"backup": {"volume": {"storageClassName": "fast"}}}),
            "backup.volume.storageClassName",
            "Stalled",
        ),
        // The claims outlived an earlier Database of this name.
        ("data-db-0", json!({"storageClassName": "fast"}), "storageClassName", "SpecUnused"),
    ] {
        let mut world = World::healthy(1);
        put(&mut world.0.children.claims, claim, json!({"spec": {"storageClassName": "slow"}}));
        assert_eq!(said(&world, condition), "");
        world.edit(json!({"spec": spec}));
        assert!(said(&world, condition).starts_with(&format!("spec.{field}: the claim {claim} has the class slow")));
        put(&mut world.0.children.claims, claim, json!({"spec": {"storageClassName": "fast"}}));
        assert_eq!(said(&world, condition), "");
    }
}

#[test]
fn a_field_that_has_no_effect_is_named_by_a_condition_and_an_event() {
    let s3 = json!({"bucket": "b", "endpoint": "http://127.0.0.1:1"});
    for (spec, field) in [
        (json!({"backup": {"s3": s3, "volume": {"size": "5Gi"}}}), "spec.backup.volume"),
        (json!({"image": "docker.io/library/postgres:17.6", "version": "17.7"}), "spec.version"),
        (json!({"storageAutoGrow": {"limit": "2Gi"}}), "spec.storageAutoGrow"),
    ] {
        let mut world = World::healthy(1);
        world.state(0).disk = Some(Disk { bytes: 100 << 30, used_percent: 50, free_bytes: 32 << 30 });
        let before = world.status();
        assert!(before.condition("SpecUnused").is_none());
        world.edit(json!({"spec": spec}));
        world.settle();
        assert!(said(&world, "SpecUnused").starts_with(field) && world.status().is("Ready"), "{field}");
        assert!(plan::events(&before, &world.status()).iter().any(|event| event.message.starts_with(field)));
    }
}

#[test]
fn a_copy_that_may_grow_begins_as_large_as_its_source_has_grown() {
    let mut source = World::healthy(1);
    put(&mut source.0.children.claims, "data-db-0", json!({"spec": {"resources": {"requests": {"storage": "3Gi"}}}}));
    source.settle();
    source.edit(json!({"metadata": {"name": "source", "uid": "other"}}));
    assert_eq!(json!(source.0.database.status)["storageSize"], "3Gi");
    for (growth, size) in [(json!({"limit": "9Gi"}), "3Gi"), (json!({"limit": "2Gi"}), "2Gi"), (Value::Null, "1Gi")] {
        let mut copy = World::new(1);
        copy.0.source = Some(Arc::unwrap_or_clone(source.0.database.clone()));
        copy.edit(json!({"spec": {"restore": {"database": "source"}, "storageAutoGrow": growth}}));
        copy.settle();
        assert_eq!(json!(*copy.0.children.claims["data-db-0"])["spec"]["resources"]["requests"]["storage"], size);
        assert_eq!(said(&copy, "Stalled"), "");
    }
}
