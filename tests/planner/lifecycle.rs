//! The phase state machine, and how the status follows from it.

use database_operator::api::Operation::{self, *};
use database_operator::api::{Database, Phase, migrate};
use database_operator::plan::lifecycle::{Cause, IllegalTransition, Observed, TRANSITIONS, advance, cause, transition};
use serde_json::json;

use crate::world::World;

const ALL: [Operation; 12] = [
    Pending,
    Initializing,
    Restoring,
    Idle,
    Recovering,
    Scaling,
    RollingOut,
    Upgrading,
    Hibernating,
    Hibernated,
    Waking,
    Terminating,
];

fn every_observation() -> impl Iterator<Item = Observed> {
    (0..1 << 12).map(|bits: u32| {
        let bit = |place: u32| bits >> place & 1 == 1;
        Observed {
            is_deleted: bit(0),
            may_hibernate: bit(1),
            is_stopped: bit(2),
            has_members: bit(3),
            is_restoring: bit(4),
            was_complete: bit(5),
            has_had_accounts: bit(6),
            has_other_size: bit(7),
            has_outdated_pods: bit(8),
            is_degraded: bit(9),
            is_awake: bit(10),
            has_upgrade: bit(11),
        }
    })
}

#[test]
fn whatever_is_observed_leads_through_the_table_to_a_rest_and_the_table_has_no_idle_row() {
    let mut unused: Vec<_> =
        TRANSITIONS.iter().flat_map(|(all, cause, _)| all.iter().map(|from| (*from, *cause))).collect();
    for (start, observed) in ALL.into_iter().flat_map(|start| every_observation().map(move |seen| (start, seen))) {
        let mut visited = vec![start];
        while let Some(cause) = cause(visited[visited.len() - 1], &observed) {
            let from = visited[visited.len() - 1];
            unused.retain(|row| *row != (from, cause));
            let next = transition(from, cause).unwrap();
            assert!(!visited.contains(&next), "{visited:?} goes round under {observed:?}");
            visited.push(next);
        }
    }
    assert_eq!(unused, []);
}

#[test]
fn a_transition_that_is_not_in_the_table_is_an_error() {
    assert_eq!(
        transition(Idle, Cause::RestoreBegun),
        Err(IllegalTransition { from: Idle, cause: Cause::RestoreBegun })
    );
}

#[test]
fn a_database_that_has_served_is_never_again_initializing_or_restoring_while_awake() {
    for start in [Idle, Recovering, Scaling, RollingOut, Waking] {
        for observed in every_observation() {
            assert!(![Pending, Initializing, Restoring].contains(&advance(start, &observed).unwrap()), "{observed:?}");
        }
    }
}

#[test]
fn the_phase_and_the_conditions_are_never_read_back() {
    let mut world = World::healthy(3);
    let before = world.status();
    let asleep = json!({"type": "Available", "status": "False", "reason": "Hibernated", "message": "",
        "observedGeneration": 1, "lastTransitionTime": crate::world::LONG_AGO});
    world.edit(json!({"status": {"phase": "Terminating", "conditions": [asleep]}}));
    let after = world.status();
    assert_eq!((after.phase, after.lifecycle, after.is("Ready")), (Phase::Running, before.lifecycle, true));
}

#[test]
fn a_released_status_gets_the_operation_that_its_phase_and_conditions_stood_for() {
    let database: Database = serde_json::from_str(include_str!("../fixtures/database-1.json")).unwrap();
    for (phase, kind, reason, operation) in [
        (Phase::FailingOver, "Ready", "Electing", Idle),
        (Phase::Hibernated, "Available", "Hibernated", Hibernated),
        (Phase::Updating, "Available", "Waking", Waking),
        (Phase::Updating, "Reconciling", "Updating", RollingOut),
        (Phase::Failed, "Reconciling", "RolloutStalled", RollingOut),
        (Phase::Restoring, "Reconciling", "Restoring", Pending),
    ] {
        let mut status = database.status.clone().unwrap();
        (status.phase, status.conditions[0].kind, status.conditions[0].reason) = (phase, kind.into(), reason.into());
        assert_eq!(migrate(status).lifecycle.unwrap().operation, operation, "{reason}");
    }
}

#[test]
fn a_released_status_keeps_the_failure_of_a_backup_whose_job_is_gone() {
    let mut world = World::healthy(1);
    let failed = json!({"type": "BackupHealthy", "status": "False", "reason": "BackupFailed", "message": "it broke",
        "observedGeneration": 1, "lastTransitionTime": crate::world::LONG_AGO});
    world.edit(json!({"status": {"lifecycle": null, "conditions": [failed]}}));
    world.settle();
    assert_eq!(world.status().condition("BackupHealthy").unwrap().message, "it broke");
}

#[test]
fn the_status_has_the_epoch_to_force_for_as_long_as_an_election_is_blocked() {
    let mut world = World::healthy(3);
    let agents = world.0.agents.clone();
    [0, 1].into_iter().for_each(|ordinal| world.silence(ordinal));
    world.state(2).primary_silent = true;
    world.pass();
    let blocked = world.status().blocked.unwrap();
    assert_eq!(blocked.epoch, 1);
    assert!(blocked.message.starts_with("a safe failover needs 2 members") && !blocked.message.contains("annotate"));
    world.0.agents = agents;
    assert_eq!(world.status().blocked, None);
}
