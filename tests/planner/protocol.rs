//! Operators and agents of different releases get along.

use database_operator::plan;
use database_operator::plan::replication::{Blocked, Decision};
use database_operator::protocol::{Assignment, Capability, MemberState, Mode, Origin, Record};
use serde_json::{Value, json};

use crate::world::{World, record};

fn released(file: &str) -> Value {
    serde_json::from_str(file).unwrap()
}

#[test]
fn the_flags_of_a_released_record_become_its_mode_and_origin() {
    let mut stored = released(include_str!("../fixtures/member-state-1.json"))["record"].take();
    let read = |stored: &Value| serde_json::from_value::<Record>(stored.clone()).unwrap();
    assert_eq!((read(&stored).mode, read(&stored).origin), (Mode::Serving, Origin::Empty));
    (stored["initialising"], stored["fromBackup"]) = (json!(true), json!(true));
    let record = read(&stored);
    assert_eq!((record.mode, record.origin, record.unknown.len()), (Mode::Creating, Origin::Restore, 0));
    assert_eq!([&json!(record)["initialising"], &json!(record)["fromBackup"]], [true, true]);
}

/// The agents of release 0.1.0 can't read a record without these.
#[test]
fn a_record_keeps_the_fields_that_released_agents_demand() {
    let written = json!(record(3));
    let missing =
        ["uid", "archive", "epoch", "revision", "voters", "acks", "enforce"].map(|key| written[key].is_null());
    assert_eq!(missing, [false; 7]);
}

#[test]
fn what_a_newer_release_adds_survives_a_round_trip() {
    let mut assignment = released(include_str!("../fixtures/member-1.json"))["assignment"].take();
    assignment["record"]["upstream"] = json!({"host": "elsewhere"});
    assignment["record"]["change"] = json!({"kind": "Upgrade", "cause": "", "since": "2026-05-01T12:00:00Z"});
    (assignment["settings"]["drainSeconds"], assignment["record"]["requires"]) = (json!(5), json!(["Standby"]));
    let again = json!(serde_json::from_value::<Assignment>(assignment.clone()).unwrap());
    for path in ["/record/upstream", "/record/change", "/settings/drainSeconds", "/record/requires"] {
        assert_eq!(again.pointer(path), assignment.pointer(path));
    }
}

#[test]
fn an_agent_is_waited_for_only_if_the_record_needs_something_that_it_lacks() {
    let released: MemberState = serde_json::from_str(include_str!("../fixtures/member-state-1.json")).unwrap();
    let mut world = World::healthy(3);
    world.state(2).capabilities = released.capabilities;
    assert!(world.steps().is_empty() && world.status().is("Ready"));

    world.edit(json!({"status": {"replication": {"requires": ["Libraries"]}}}));
    let too_old = Blocked::AgentTooOld { pods: vec![2], lacks: Capability::Libraries };
    assert_eq!(plan::plan(&world.0).decision, Decision::Wait(too_old));
    assert_eq!(world.status().condition("Stalled").unwrap().reason, "AgentTooOld");

    world.0.agents.get_mut(&2).unwrap().state = None;
    assert_eq!(
        plan::plan(&world.0).decision,
        Decision::Keep,
        "a member that is down had it when the record was written"
    );
}
