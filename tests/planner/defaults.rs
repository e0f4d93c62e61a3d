//! What a new Database gets without asking, and what one that an earlier release made keeps.

use database_operator::api::validate;
use database_operator::plan;
use serde_json::{Value, json};

use crate::world::{World, put};

const FULL_NAME: &str = "docker.io/library/postgres:17.6";
/// What release 0.1.0 put on the pods of `World::new`, with its default image `postgres:17.6`.
const RELEASED_HASH: &str = "90fc1ce29207ddaa";

fn requires_tls(world: &World) -> bool {
    plan::plan(&world.0).facts.cluster.settings.requires_tls
}

fn template(world: &World) -> Value {
    json!(*world.0.children.stateful_sets["db"])["spec"]["template"].take()
}

fn waiting(reason: &str) -> Value {
    let container = json!({"name": "database", "image": "postgres:17.6", "state": {"waiting": {"reason": reason}}});
    json!({"status": {"conditions": [], "containerStatuses": [container]}})
}

/// A healthy Database, with its Secrets and pods as release 0.1.0 left them.
fn released(replicas: u8) -> World {
    let mut world = World::healthy(replicas);
    let children = &mut world.0.children;
    for name in children.secrets.clone().keys() {
        put(
            &mut children.secrets,
            name,
            json!({"metadata": {"annotations": {"db.example.com/default-tls-mode": null}}}),
        );
    }
    let mut old = template(&world);
    old["metadata"]["annotations"]["db.example.com/pod-settings"] = RELEASED_HASH.into();
    old["spec"]["containers"][0]["image"] = "postgres:17.6".into();
    put(&mut world.0.children.stateful_sets, "db", json!({"spec": {"template": old}}));
    (0..replicas).for_each(|ordinal| world.start_pod(ordinal));
    world
}

#[test]
fn a_new_database_requires_tls_unless_it_says_otherwise() {
    assert!(requires_tls(&World::new(1)));
    let mut world = World::healthy(1);
    for lost in ["db-ca", "db-member-tls", "db-credentials"] {
        world.0.children.secrets.remove(lost);
        assert!(requires_tls(&world), "without {lost}");
    }
    world.edit(json!({"spec": {"tls": {"mode": "Optional"}}}));
    assert!(!requires_tls(&world));
}

#[test]
fn a_released_database_keeps_its_tls_mode_through_a_new_ca_and_a_lost_status() {
    let mut world = released(1);
    world.0.children.secrets.remove("db-ca");
    world.settle();
    assert!(!requires_tls(&world));
    world.edit(json!({"status": null}));
    assert!(!requires_tls(&world));
    world.edit(json!({"spec": {"services": {"primary": {"type": "NodePort"}}}}));
    assert!(requires_tls(&world));
    world.edit(json!({"spec": {"services": null, "tls": {"mode": "Required"}}}));
    assert!(requires_tls(&world));
}

#[test]
fn a_stock_image_has_its_full_name_and_any_other_is_used_as_typed() {
    let mut world = World::new(1);
    for (repository, image) in
        [("postgres", FULL_NAME), ("docker.io/library/postgres", FULL_NAME), ("mirror:5000/pg", "mirror:5000/pg:17.6")]
    {
        assert_eq!(validate(&world.0.database, repository).image, image);
    }
    world.edit(json!({"spec": {"image": "own:1"}}));
    assert_eq!(world.0.desired.image, "own:1");
}

#[test]
fn the_full_name_restarts_no_released_pod_also_after_a_reverted_change() {
    let mut world = released(3);
    for version in ["17.6", "17.7", "17.6"] {
        world.edit(json!({"spec": {"version": version}}));
        world.settle();
        assert_eq!(world.steps().is_empty(), version == "17.6");
    }
    assert_eq!(template(&world)["spec"]["containers"][0]["image"], FULL_NAME);
    world.0.children.pods.remove("db-2");
    world.start_pod(2);
    world.settle();
    assert!(world.steps().is_empty() && world.status().is("Ready"));
}

#[test]
fn a_released_pod_whose_short_name_is_refused_is_replaced() {
    let mut world = released(1);
    world.silence(0);
    put(&mut world.0.children.pods, "db-0", waiting("ImageInspectError"));
    world.settle();
    assert_eq!(world.steps(), ["delete Pod db-0"]);
}

#[test]
fn each_way_in_which_an_image_is_refused_is_diagnosed() {
    for (reason, cure) in [
        ("ImageInspectError", "begin its name with its registry"),
        ("ErrImagePull", "check spec.version"),
        ("RegistryUnavailable", "check spec.version"),
        ("SignatureValidationFailed", "check spec.version"),
    ] {
        let mut world = World::healthy(3);
        world.silence(2);
        put(&mut world.0.children.pods, "db-2", waiting(reason));
        let message = world.status().members.remove(2).message.unwrap();
        assert!(message.contains("the image postgres:17.6") && message.contains(cure), "{reason}: {message}");
    }
}

/// A service mesh lets a pod dial another's address only on a port that a headless Service declares.
#[test]
fn each_port_that_we_dial_is_in_a_headless_service_as_tcp() {
    let ports = |world: &World, name: &str| {
        let spec = json!(*world.0.children.services[name])["spec"].take();
        assert_eq!((&spec["clusterIP"], &spec["publishNotReadyAddresses"]), (&json!("None"), &json!(true)));
        let port = |port: &Value| json!([port["name"], port["port"], port["appProtocol"]]);
        spec["ports"].as_array().unwrap().iter().map(port).collect::<Value>()
    };
    for (engine, version) in [("postgresql", "17.6"), ("mysql", "8.4")] {
        let mut world = World::new(1);
        world.edit(json!({"spec": {"engine": engine, "version": version}}));
        world.settle();
        let declared = ports(&world, "db-members");
        for port in template(&world)["spec"]["containers"][0]["ports"].as_array().unwrap() {
            let is_it = |own: &Value| own[1] == port["containerPort"] && own[2] == "tcp";
            assert_eq!(declared.as_array().unwrap().iter().any(is_it), port["name"] != "metrics", "{port}");
        }
    }

    let mut world = World::new(1);
    world.edit(json!({"spec": {"restore": {"claimName": "old-backup", "source": {"name": "old"}}}}));
    world.settle();
    assert_eq!(ports(&world, "db-members"), json!([["database", 5432, "tcp"], ["tcp-agent", 7432, "tcp"]]));
    assert_eq!(ports(&world, "db-restore"), json!([["tcp-agent", 7432, "tcp"]]));
    let labels = json!(*world.0.children.jobs["db-restore"])["spec"]["template"]["metadata"]["labels"].take();
    let selector = world.0.children.services["db-restore"].spec.clone().unwrap().selector.unwrap();
    assert!(selector.len() == 2 && selector.iter().all(|(key, value)| labels[key] == *value));

    world.edit(json!({"spec": {"restore": null}}));
    world.0.children.jobs.clear();
    assert_eq!(world.steps(), ["delete Service db-restore"]);
}
