//! A major upgrade up to its first recorded step, and restores into a later version. The simulator has the rest.

use database_operator::api::{ConditionType, DatabaseStatus, Reason, Rehearsal, UpgradeStep};
use database_operator::backup::rehearsal::Verdict;
use database_operator::protocol::{Capability, Mode, Origin, RestoreState, Role, ServerState, Step};
use serde_json::{Value, json};

use crate::world::{World, put};

fn template_image(world: &World) -> String {
    let template = &world.0.children.stateful_sets["db"].spec.as_ref().unwrap().template;
    template.spec.as_ref().unwrap().containers[0].image.clone().unwrap()
}

fn step(world: &World) -> UpgradeStep {
    world.status().upgrade.unwrap().step
}

fn stalled(status: &DatabaseStatus) -> (Option<Reason>, &str) {
    let stalled = status.condition(ConditionType::Stalled).unwrap();
    (stalled.reason(), &stalled.message)
}

fn asking(spec: Value) -> World {
    let mut world = World::healthy(3);
    world.edit(json!({"spec": spec}));
    world.settle();
    world
}

fn end_jobs(world: &mut World, verdict: &Verdict) {
    for job in ["db-upgrade", "db-pull-0", "db-pull-1", "db-pull-2"] {
        let end = json!({"terminated": {"exitCode": 0, "message": json!(verdict).to_string()}});
        let status = json!({"containerStatuses": [{"name": "database", "state": end}]});
        put(
            &mut world.0.children.pods,
            job,
            json!({"metadata": {"ownerReferences": [{"uid": job}]}, "status": status}),
        );
    }
    world.settle();
}

fn passed() -> Verdict {
    Verdict::Passed { version: "18.1".into(), rehearsal: Rehearsal { seconds: 10, ..Rehearsal::default() } }
}

#[test]
fn no_member_is_touched_before_a_fresh_rehearsal_has_passed() {
    let mut world = asking(json!({"version": "18.1", "upgrade": {"holdAt": "Rehearsed"}}));
    assert_eq!((step(&world), world.steps()), (UpgradeStep::Rehearsing, vec![]));
    let children = &world.0.children;
    let volumes = children.jobs.values().flat_map(|job| job.spec.clone()?.template.spec?.volumes).flatten();
    let mounted: Vec<_> =
        volumes.filter_map(|volume| volume.secret.filter(|it| it.optional != Some(true))?.secret_name).collect();
    assert!(!mounted.is_empty() && mounted.iter().all(|name| children.secrets.contains_key(name)), "{mounted:?}");
    end_jobs(&mut world, &passed());
    assert!(step(&world) == UpgradeStep::Rehearsed && world.status().is(ConditionType::Ready));
    assert_eq!(
        (template_image(&world).as_str(), world.steps()),
        ("docker.io/library/postgres:17.6", vec!["delete Job db-upgrade".into()])
    );

    world.edit(json!({"spec": {"upgrade": null}}));
    let upgrade = world.status().replication.unwrap().upgrade.unwrap();
    assert_eq!((upgrade.step, upgrade.deadline_seconds), (Step::Preparing, 150));
    world.0.now += chrono::TimeDelta::hours(2);
    assert_eq!((step(&world), world.status().replication.unwrap().upgrade), (UpgradeStep::Rehearsing, None));
}

#[test]
fn a_failure_stands_until_something_that_could_cure_it_changes() {
    let mut world = asking(json!({"version": "18.1"}));
    end_jobs(&mut world, &Verdict::Refused("the new image lacks it".into()));
    let status = world.status();
    assert!(matches!(stalled(&status), (Some(Reason::UpgradeFailed), said) if said.contains("the new image lacks it")));
    world.edit(json!({"metadata": {"generation": 2}, "spec": {"deletionPolicy": "Delete"}}));
    assert_eq!(step(&world), UpgradeStep::Failed);

    for (cure, next) in [
        (json!({"metadata": {"annotations": {"db.example.com/retry-upgrade": "1"}}}), UpgradeStep::Rehearsing),
        (json!({"spec": {"image": "example.org/postgres:18.1"}}), UpgradeStep::Rehearsing),
        (json!({"spec": {"version": "17.6"}}), UpgradeStep::Reverted),
    ] {
        let mut cured = World(world.0.clone());
        cured.edit(cure);
        assert_eq!(step(&cured), next);
    }
}

#[test]
fn it_waits_for_every_member_and_replaces_agents_that_are_too_old() {
    let mut world = World::healthy(3);
    world.silence(2);
    world.edit(json!({"spec": {"version": "18.1"}}));
    assert_eq!(world.status().upgrade.unwrap().message, "waiting for every member to serve");

    let mut world = World::healthy(3);
    let accepting = json!({"annotations": {"db.example.com/accept-collation-change": "true"}});
    world.edit(json!({"metadata": accepting, "spec": {"version": "18.1"}}));
    assert!(world.status().upgrade.unwrap().message.starts_with("waiting for the annotation"));

    let mut world = World::healthy(3);
    world.state(2).capabilities.remove(&Capability::Upgrades);
    world.edit(json!({"spec": {"version": "18.1"}}));
    assert_eq!((step(&world), world.steps()), (UpgradeStep::Waiting, vec!["delete Pod db-2".into()]));
}

#[test]
fn what_cannot_work_is_refused_with_the_cure() {
    for (spec, saying) in [
        (json!({"version": "16"}), "spec.version: the data is of major version 17, which can't be lowered"),
        (
            json!({"version": "18", "image": "docker.io/library/postgres:17.6"}),
            "spec.image: it holds 17.6; set it to an image of 18",
        ),
    ] {
        let world = asking(spec);
        assert!(stalled(&world.status()).1.starts_with(saying), "{:?}", world.status().conditions);
        assert!(world.steps().is_empty() && world.0.children.jobs.is_empty());
        assert_eq!(template_image(&world), "docker.io/library/postgres:17.6");
    }
}

#[test]
fn a_backup_of_an_earlier_version_is_restored_on_its_own_image() {
    for (noted, given, image) in [
        (Some("example.org/own:15"), None, "example.org/own:15"),
        (Some("example.org/own:15"), Some("example.org/mirror:15"), "example.org/mirror:15"),
        (None, None, "docker.io/library/postgres:15.4"),
    ] {
        let mut world = World::healthy(1);
        let creating = json!({"initialising": true, "fromBackup": true, "size": 0});
        let restore = json!({"claimName": "old", "source": {"name": "old"}, "image": given});
        world.edit(json!({"spec": {"restore": restore}, "status": {"version": null, "replication": creating}}));
        let state = world.state(0);
        (state.has_data, state.server, state.role, state.open) = (false, ServerState::Building, Role::None, false);
        let record = state.record.as_mut().unwrap();
        (record.mode, record.origin) = (Mode::Creating, Origin::Restore);
        let (version, problem) = (Some("15.4".into()), Some("it is of another version".into()));
        state.restore =
            Some(RestoreState { version, image: noted.map(String::from), problem, ..RestoreState::default() });
        world.settle();
        assert_eq!(template_image(&world), image);
        assert!(world.steps().contains(&"delete Pod db-0".into()) && !world.status().is(ConditionType::Stalled));
    }
}

#[test]
fn a_pod_that_was_patched_under_other_settings_gets_its_old_image_back() {
    let mut world = asking(json!({"version": "18.1"}));
    end_jobs(&mut world, &passed());
    let converting = json!({"upgrade": {"step": "Converting", "pods": [0, 1, 2]}});
    world.edit(json!({"spec": {"resources": {"requests": {"cpu": "1"}}}, "status": {"replication": converting}}));
    world.settle();
    world.edit(json!({"spec": {"resources": null, "version": "17.6"}}));
    world.pass();
    assert_eq!(world.steps()[0], "give Pod db-0 the image docker.io/library/postgres:17.6");
}

#[test]
fn pods_are_replaced_around_a_primary_that_rebuilds_indexes() {
    let mut world = World::healthy(3);
    world.edit(json!({"spec": {"version": "17.7"}}));
    world.settle();
    world.start_pod(0);
    world.start_pod(2);
    let primary = world.state(0);
    (primary.open, primary.data.changed_collations) = (false, Some("it sorts anew".into()));
    assert!(world.steps().contains(&"delete Pod db-1".into()), "{:?}", world.steps());
    assert_eq!(world.status().condition(ConditionType::Available).unwrap().reason(), Some(Reason::RebuildingIndexes));
}
