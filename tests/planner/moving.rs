//! What the planner makes of an import and of change streams.

use database_operator::api::{ConditionType, Phase, Reason, StreamProgress};
use database_operator::plan::finalize::left_at_source;
use database_operator::plan::{self, Step};
use database_operator::protocol::{ImportGoal, ImportState, ImportStep, Settings, StreamState};
use serde_json::json;

use crate::world::World;

fn settings(world: &World) -> Settings {
    let Step::Send(orders) = plan::plan(&world.0).steps.remove(0) else { panic!("the orders come first") };
    orders.assignment.unwrap().settings
}

fn reason(world: &World, kind: ConditionType) -> Option<Reason> {
    world.status().condition(kind).unwrap().reason()
}

fn importing(uri: &str) -> World {
    let mut world = World::healthy(3);
    let secret = k8s_openapi::api::core::v1::Secret {
        data: Some([("uri".into(), k8s_openapi::ByteString(uri.into()))].into()),
        ..Default::default()
    };
    world.0.referenced.insert("old".into(), Ok(Some(secret.into())));
    world.0.children.cron_jobs.clear();
    let spec = json!({"import": {"secretRef": {"name": "old"}}});
    world.edit(json!({"spec": spec, "status": {"replication": {"importing": true}}}));
    world.settle();
    world
}

fn say(world: &mut World, step: ImportStep) {
    world.state(0).import = Some(ImportState { step, message: "so it is".into(), ..ImportState::default() });
    world.settle();
}

#[test]
fn nothing_is_served_or_backed_up_before_the_cutover() {
    let mut world = importing("postgres://u:secret@old");
    say(&mut world, ImportStep::Following);
    assert_eq!(
        (world.status().phase, reason(&world, ConditionType::Available)),
        (Phase::Importing, Some(Reason::Importing))
    );
    assert!(world.0.children.cron_jobs.is_empty() && left_at_source(&world.0.database).is_some());
    assert!(!json!([world.status(), settings(&world)]).to_string().contains("secret@"));
    world.edit(json!({"spec": {"import": {"cutover": true}}}));
    assert_eq!(settings(&world).import.unwrap().goal, ImportGoal::CutOver);

    say(&mut world, ImportStep::Opened);
    assert!(!world.status().replication.unwrap().importing && !world.0.children.cron_jobs.is_empty());
    // Neither a wish to copy again nor a successor that knows less may lead to emptying the databases.
    world.edit(json!({"metadata": {"annotations": {"db.example.com/retry-import": "1"}}}));
    say(&mut world, ImportStep::Checking);
    assert_eq!(
        (world.status().import.unwrap().step, settings(&world).import.unwrap().goal),
        (ImportStep::Opened, ImportGoal::Finish)
    );
    say(&mut world, ImportStep::Completed);
    assert!(settings(&world).import.is_none() && left_at_source(&world.0.database).is_none());
    let files = world.0.children.store_secret().unwrap().data.as_ref().unwrap();
    assert!(files["import.json"].0.is_empty(), "the source's password is still in the Secret");
}

#[test]
fn an_import_that_cannot_be_says_why() {
    let mut world = importing("mysql://u:secret@old");
    assert_eq!(reason(&world, ConditionType::Stalled), Some(Reason::InvalidSecret));
    world.edit(json!({"spec": {"import": null}}));
    assert!(world.status().condition(ConditionType::Stalled).unwrap().message.contains("unfinished import"));

    let mut world = World::healthy(3);
    world.edit(json!({"spec": {"import": {"secretRef": {"name": "old"}}}}));
    assert_eq!((reason(&world, ConditionType::Stalled), settings(&world).import), (Some(Reason::DataExists), None));
}

fn streaming(states: [StreamState; 3]) -> World {
    let mut world = World::healthy(3);
    world.edit(json!({"spec": {"changeStreams": [{"name": "feed"}]}}));
    world.0.passwords.insert("dbop_stream_feed".into(), Ok(plan::Password("secret".into())));
    (0..).zip(states).for_each(|(ordinal, state)| world.state(ordinal).streams = [("feed".into(), state)].into());
    world
}

#[test]
fn a_switchover_waits_for_a_replica_that_keeps_the_stream() {
    for (state, begins) in [(StreamState::Uncovered, false), (StreamState::Covered, true)] {
        let mut world = streaming([StreamState::Active, state, StreamState::Covered]);
        let epoch = world.status().epoch.unwrap();
        world.edit(json!({"metadata": {"annotations": {"db.example.com/switchover-to": format!("db-1@{epoch}")}}}));
        assert_eq!(world.status().replication.unwrap().trial.is_some(), begins);
    }
}

#[test]
fn a_consumer_may_log_in_only_while_its_slot_exists() {
    use StreamState::*;
    for (state, shown, logs_in) in [
        (Absent, StreamProgress::Pending, false),
        (Idle, StreamProgress::Idle, true),
        (Lost, StreamProgress::Lost, false),
    ] {
        let mut world = streaming([state, Covered, Covered]);
        world.settle();
        let logins = plan::plan(&world.0).facts.accounts.wanted.unwrap().0.logins;
        assert_eq!(
            (world.status().change_streams[0].state, logins.iter().any(|login| login.user.is_consumer())),
            (shown, logs_in)
        );
        assert_eq!(reason(&world, ConditionType::Stalled) == Some(Reason::StreamLost), state == Lost);
    }
}
