//! What the planner makes of a gateway, of password rotation and of maintenance windows.

use std::time::{Duration, SystemTime};

use database_operator::api::{ConditionType, Reason};
use database_operator::plan::{self, Password, Step, secret_text};
use database_operator::protocol::{GATEWAY_FILE, GatewayReport, GatewaySettings, Move, gateway_digest};
use database_operator::tls::Holder;
use serde_json::{Value, json};

use crate::world::{LONG_AGO, NOW, World, put};

fn text(world: &World, secret: &str, key: &str) -> String {
    world.0.children.secrets.get(secret).and_then(|secret| secret_text(secret, key)).unwrap_or_default().into()
}

fn reason(world: &World, kind: ConditionType) -> Option<Reason> {
    world.status().condition(kind).unwrap().reason()
}

fn ask_for_gateway(world: &mut World) {
    let certificates = &mut world.0.certificates;
    certificates.gateway = certificates.authority.renew(None, Holder::Gateway, &[], SystemTime::now()).ok();
    world.edit(json!({"spec": {"gateway": {"replicas": 1}}}));
    world.settle();
}

/// Its pod is ready, and has loaded the Secret as it is now.
fn run_gateway(world: &mut World) {
    let mut pod = json!(world.0.children.deployments["db-gateway"].spec.as_ref().unwrap().template);
    pod["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    put(&mut world.0.children.pods, "db-gateway-a", pod);
    let digest =
        gateway_digest(&text(world, "db-gateway", GATEWAY_FILE), &world.0.children.identity("db-gateway").unwrap());
    let report = GatewayReport { pod: "db-gateway-a".into(), digest, ..GatewayReport::default() };
    world.state(0).gateways.insert(report.pod.clone(), report);
}

fn with_gateway() -> World {
    let mut world = World::healthy(3);
    ask_for_gateway(&mut world);
    run_gateway(&mut world);
    world.settle();
    world
}

fn gateway_settings(world: &World) -> GatewaySettings {
    serde_json::from_str(&text(world, "db-gateway", GATEWAY_FILE)).unwrap()
}

#[test]
fn secrets_lead_through_a_gateway_only_while_there_is_one_that_works() {
    let mut world = World::healthy(3);
    let hosts = |world: &World| ["db-credentials", "db-user-app"].map(|secret| text(world, secret, "host"));
    world.edit(json!({"spec": {"users": [{"name": "app", "networks": ["10.0.0.0/8"]}]}}));
    ask_for_gateway(&mut world);
    assert_eq!(hosts(&world), ["db-primary.ns.svc"; 2]);
    assert_eq!(reason(&world, ConditionType::Ready), Some(Reason::PreparingGateway));
    run_gateway(&mut world);
    world.settle();
    assert_eq!(hosts(&world), ["db-gateway.ns.svc", "db-primary.ns.svc"]);
    assert!(text(&world, "db-credentials", "direct-uri").contains("@db-primary.ns.svc:5432/"));
    assert!(
        gateway_settings(&world).direct_only.contains("app") && !gateway_settings(&world).passwords.contains_key("app")
    );
    assert_eq!((world.steps(), reason(&world, ConditionType::Ready)), (vec![], Some(Reason::Applied)));

    world.0.children.pods.remove("db-gateway-a");
    assert_eq!(reason(&world, ConditionType::Available), Some(Reason::GatewayDown));
    world.edit(json!({"spec": {"gateway": null}}));
    assert!(!world.steps().iter().any(|step| step.starts_with("delete")));
    world.settle();
    assert_eq!(
        (hosts(&world), text(&world, "db-credentials", "direct-uri")),
        (["db-primary.ns.svc"; 2].map(String::from), "".into())
    );
    assert_eq!(
        world.steps().iter().filter(|step| step.starts_with("delete") && step.contains("db-gateway")).count(),
        6
    );

    let mut new = World::new(3);
    ask_for_gateway(&mut new);
    assert_eq!(hosts(&new), ["db-gateway.ns.svc"; 2]);
}

#[test]
fn neither_a_new_operator_nor_a_change_of_the_members_replaces_its_pods() {
    let mut world = with_gateway();
    let is_replaced = |world: &World| world.steps().contains(&"update Deployment db-gateway".into());
    world.0.agent_image.name = "operator:2".into();
    world.edit(
        json!({"spec": {"version": "17.7", "gateway": {"poolSize": 5}, "resources": {"limits": {"memory": "1Gi"}}}}),
    );
    assert!(!is_replaced(&world));
    world.edit(json!({"metadata": {"annotations": {"db.example.com/gateway-restarted-at": "1"}}}));
    assert!(is_replaced(&world));
    world.settle();
    assert!(json!(*world.0.children.deployments["db-gateway"]).to_string().contains("operator:2"));
}

#[test]
fn a_move_is_one_event_and_a_rollout_waits_a_while_for_a_long_transaction() {
    let mut world = with_gateway();
    let (before, closed) = (world.status(), [("lock".to_string(), 1)].into());
    let report = world.state(0).gateways.get_mut("db-gateway-a").unwrap();
    (report.last_move, report.has_long_transaction) = (Some(Move { epoch: 0, moved: 7, closed }), true);
    let events = plan::events(&before, &world.status());
    assert_eq!(
        events.iter().map(|event| &event.message).collect::<Vec<_>>(),
        ["the gateway kept 7 sessions and closed 1; lock: 1"]
    );

    world.edit(json!({"spec": {"version": "17.7"}}));
    world.settle();
    let ready_at = |time: &str| json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": time}]}});
    for ordinal in [1, 2] {
        world.start_pod(ordinal);
        put(&mut world.0.children.pods, &format!("db-{ordinal}"), ready_at("2026-05-01T11:58:00Z"));
    }
    let hands_over = |world: &World| matches!(plan::plan(&world.0).decision, plan::replication::Decision::Write(_));
    assert!(!hands_over(&world) && world.status().condition("Ready").unwrap().message.contains("long transaction"));
    world.0.now += Duration::from_mins(4);
    assert!(hands_over(&world));
}

/// As the operator does: it reads the stored password before each pass.
fn pass(world: &mut World) -> Option<(String, Option<String>)> {
    world.0.passwords.insert("app".into(), Ok(Password(text(world, "db-user-app", "password"))));
    let synced = plan::plan(&world.0).steps.into_iter().find_map(|step| match step {
        Step::SyncAccounts { accounts, .. } => accounts.logins.into_iter().find(|login| login.user.name == "app"),
        _ => None,
    });
    world.pass();
    synced.map(|login| (login.password, login.old_password))
}

#[test]
fn a_new_password_is_published_last_and_the_old_one_goes_after_the_overlap() {
    let mut world = with_gateway();
    let passes = |world: &mut World| (0..5).filter_map(|_| pass(world)).last();
    let state =
        |world: &World| (text(world, "db-user-app", "password"), gateway_settings(world).passwords["app"].join(" "));
    world.edit(json!({"spec": {"users": [{"name": "app", "rotation": {"every": "1H", "overlap": "10 min"}}]}}));
    assert_eq!(passes(&mut world), Some(("secret".into(), None)));
    assert_eq!(state(&world), ("secret".into(), "secret fresh".into()));

    run_gateway(&mut world);
    assert_eq!(pass(&mut world), Some(("fresh".into(), Some("secret".into()))));
    assert_eq!(state(&world).0, "secret");
    passes(&mut world);
    assert_eq!(state(&world), ("fresh".into(), "fresh secret".into()));
    assert_eq!(world.status().users[0].next_rotation, "2026-05-01T13:00:00Z".parse().ok());
    assert_eq!(plan::plan(&world.0).facts.alarm(), "2026-05-01T12:10:00Z".parse().ok());

    let mut edited = World(world.0.clone());
    put(&mut edited.0.children.secrets, "db-user-app", json!({"data": {"password": "bWluZQ=="}}));
    passes(&mut edited);
    assert_eq!(state(&edited), ("mine".into(), "mine".into()));

    world.0.now += Duration::from_mins(10);
    assert_eq!(passes(&mut world), Some(("fresh".into(), None)));
    assert_eq!((state(&world).1, world.steps()), ("fresh".into(), vec!["delete Secret db-rotation".to_string()]));
}

#[test]
fn a_wrong_length_of_time_is_refused_by_its_field() {
    let user = |rotation: Value| json!({"users": [{"name": "app", "rotation": rotation}]});
    for (spec, said) in [
        (user(json!({"every": "1M"})), "spec.users[app].rotation.every: \"1M\" could mean minutes or months"),
        (user(json!({"every": "30"})), "is not a length of time; write it like 90m"),
        (user(json!({"every": "1h", "overlap": "60m"})), "rotation.overlap: must be shorter"),
        (json!({"maintenance": {"schedule": "0 3 * * 7", "duration": "1h"}}), "spec.maintenance.schedule: the weekday"),
        (json!({"maintenance": {"schedule": "@daily", "duration": "5s"}}), "spec.maintenance.duration"),
    ] {
        let mut world = with_gateway();
        world.edit(json!({"spec": spec}));
        world.settle();
        let stalled = world.status().condition("Stalled").unwrap().message.clone();
        assert!(stalled.contains(said), "{stalled}");
        assert_eq!(gateway_settings(&world).passwords["app"], ["secret"]);
    }
}

fn outside_a_window(spec: Value) -> World {
    let mut world = with_gateway();
    world.edit(
        json!({"spec": {"maintenance": {"schedule": "0 15 * * *", "duration": "30m", "timeZone": "Europe/Berlin"}}}),
    );
    world.edit(json!({"spec": spec}));
    world.settle();
    world
}

#[test]
fn a_rollout_begins_only_in_a_window_and_then_goes_on_to_its_end() {
    let mut world = outside_a_window(json!({"version": "17.7", "gateway": {"resources": {"requests": {"cpu": "1"}}}}));
    let status = world.status().maintenance.unwrap();
    assert_eq!(status.pending, ["replacing db-0, db-1, db-2", "replacing the gateway's pods"]);
    assert_eq!((status.next_window, world.steps()), ("2026-05-01T13:00:00Z".parse().ok(), vec![]));
    assert_eq!(reason(&world, ConditionType::Ready), Some(Reason::MaintenancePending));

    for (asked_at, deletes) in [(NOW, true), (LONG_AGO, false)] {
        let mut asked = World(world.0.clone());
        asked.edit(json!({"metadata": {"annotations": {"db.example.com/maintain-at": asked_at}}}));
        assert_eq!(asked.steps().contains(&"delete Pod db-2".into()), deletes);
    }
    world.0.now += Duration::from_mins(89);
    assert_eq!(world.steps(), ["delete Pod db-2", "update Deployment db-gateway"]);
    world.settle();
    world.start_pod(2);
    world.0.now += Duration::from_mins(5);
    world.settle();
    assert_eq!(world.steps(), ["delete Pod db-1"]);
}

#[test]
fn no_repair_and_no_failover_waits_for_a_window() {
    let mut world = outside_a_window(json!({"version": "17.7"}));
    let mut failing = World(world.0.clone());
    failing.silence(0);
    [1, 2].into_iter().for_each(|ordinal| failing.state(ordinal).primary_silent = true);
    assert_eq!(failing.status().epoch, Some(2));

    world.silence(1);
    put(&mut world.0.children.pods, "db-1", json!({"status": {"conditions": []}}));
    assert!(world.steps().contains(&"delete Pod db-1".into()));
    world.pass();
    world.0.agents.get_mut(&1).unwrap().clone_from(&failing.0.agents[&1]);
    world.state(1).primary_silent = false;
    world.start_pod(1);
    world.settle();
    assert_eq!(
        (world.steps(), world.status().maintenance.unwrap().pending),
        (vec![], vec!["replacing db-0, db-2".to_string()])
    );
}

#[test]
fn an_upgrade_is_rehearsed_shortly_before_its_window() {
    let mut world = outside_a_window(json!({"version": "18.1"}));
    assert_eq!(world.status().upgrade.unwrap().message, "waiting for the next maintenance window");
    assert!(world.status().is("Ready") && world.status().maintenance.unwrap().pending == ["upgrading to 18.1"]);
    world.0.now += Duration::from_mins(15);
    world.settle();
    assert!(world.0.children.jobs.contains_key("db-upgrade"));
}
