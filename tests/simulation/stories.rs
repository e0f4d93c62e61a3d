//! Takes seeds and gives scenarios with faults in a set order, for cases that random faults seldom reach.

use database_operator::api::{Durability, Engine};
use database_operator::protocol::MemberId;

use crate::scenario::{ALL_PODS, Dice, EVERYBODY, Event, Fault, Scenario, Setup, Who};
use crate::search::{Simulator, search};
use crate::world::Counts;

/// A fault, its pod, the rounds that it lasts, and the rounds until the next.
type Step = (Fault, usize, u32, usize);

/// Pod 0 is the first primary, and the seed decides the order of turns.
fn story(engine: Engine, replicas: u8, steps: &[Step], seed: u64) -> Scenario {
    let (mut dice, mut events) = (Dice::new(seed), Vec::new());
    for &(fault, pod, rounds, pause) in steps {
        events.push(Event::Fault { fault, who: Who::Number(pod), rounds });
        events.extend((0..pause).map(|_| dice.round()));
    }
    let setup = Setup { engine, durability: Durability::Required, replicas, most_voters: 5 };
    Scenario { setup, starts_healthy: true, operator_dies_after_each_write: false, events }
}

fn seeds() -> u64 {
    crate::setting("SIM_STORY_SEEDS", 20)
}

fn run(engine: Engine, replicas: u8, steps: &[Step]) -> Counts {
    let scenario = |seed| story(engine, replicas, steps, seed);
    search(0..seeds(), scenario, None, |_| true).unwrap_or_else(|failure| panic!("{failure}"))
}

#[test]
fn a_replica_that_missed_two_elections_does_not_follow_the_new_member_at_the_old_address() {
    for absence in [Fault::Cut(EVERYBODY), Fault::FreezeAgent] {
        let steps = [
            (Fault::Cut(0b110), 0, 10, 2),
            (absence, 3, 200, 0),
            (Fault::CrashAgent, 0, 20, 40),
            (Fault::AskForSwitchover, 0, 0, 25),
        ];
        let counts = run(Engine::Mysql, 4, &steps);
        assert!(
            counts.get("failovers") > seeds() / 2 && counts.get("rebuilds of diverged members") > seeds() / 2,
            "{counts:?}"
        );
    }
}

#[test]
fn a_replica_that_is_cut_off_stops_dialling_an_address_that_may_change_hands() {
    let scenario = story(Engine::Mysql, 3, &[(Fault::Cut(EVERYBODY), 2, 50, 30)], 0);
    let trace = Simulator::default().run(&scenario, true).0.trace.unwrap_or_default();
    let mut while_cut_off = trace.iter().take_while(|line| !line.ends_with("the faults end"));
    assert!(while_cut_off.any(|line| line.ends_with("pod 2: Fence")), "{trace:#?}");
}

#[test]
fn members_whose_problems_have_passed_do_not_take_turns_for_ever() {
    let steps = [
        (Fault::FailActions, 0, 60, 0),
        (Fault::FailActions, 1, 60, 0),
        (Fault::CrashServer, 1, 0, 8),
        (Fault::CrashServer, 0, 0, 10),
        (Fault::CrashServer, 1, 0, 10),
    ];
    assert!(run(Engine::Postgresql, 2, &steps).get("failovers") > 0);
}

#[test]
fn a_primary_admits_clients_again_after_a_close_that_failed_halfway() {
    let steps = [(Fault::Cut(EVERYBODY), 0, 20, 2), (Fault::RefuseWrites, 0, 20, 0), (Fault::FailActions, 0, 20, 5)];
    assert!(run(Engine::Postgresql, 3, &steps).get("acknowledged commits") > 0);
}

#[test]
fn a_primary_that_stalled_for_want_of_its_only_replica_stays_when_that_restarts() {
    assert_eq!(run(Engine::Postgresql, 2, &[(Fault::CrashAgent, 1, 50, 30)]).get("failovers"), 0);
}

#[test]
fn a_primary_that_is_cut_from_its_replicas_alone_is_replaced() {
    assert!(run(Engine::Postgresql, 3, &[(Fault::Cut(ALL_PODS), 0, 50, 50)]).get("failovers") >= seeds());
}

#[test]
fn losing_the_operator_moves_no_primary() {
    let counts = run(Engine::Mysql, 3, &[(Fault::CrashOperator, 0, 50, 40)]);
    assert_eq!(counts.get("failovers"), 0);
    assert!(counts.get("acknowledged commits") > seeds() * 20, "writes must go on meanwhile: {counts:?}");
}

#[test]
fn a_rollout_replaces_one_pod_at_a_time_and_switches_over_once() {
    for (engine, replicas) in [(Engine::Postgresql, 3), (Engine::Mysql, 5)] {
        let counts = run(engine, replicas, &[(Fault::Roll { is_bad: false }, 0, 0, 0)]);
        let seen = ["pods replaced", "pods replaced while another was away", "switchovers", "failovers"]
            .map(|what| counts.get(what));
        assert_eq!(seen, [seeds() * u64::from(replicas), 0, seeds(), 0]);
    }
}

#[test]
fn a_bad_change_stops_at_one_replica_although_another_restarts() {
    let counts = run(Engine::Postgresql, 3, &[(Fault::Roll { is_bad: true }, 0, 0, 40), (Fault::CrashAgent, 1, 6, 40)]);
    assert_eq!(counts.get("pods that a bad change had stopped"), seeds());
}

#[test]
fn every_deleted_claim_is_replaced_although_the_record_is_lost() {
    let mut steps: Vec<Step> = (0..3).map(|pod| (Fault::DeleteClaim, pod, 0, 0)).collect();
    steps.push((Fault::LoseStatus, 0, 0, 0));
    assert_eq!(run(Engine::Postgresql, 3, &steps).get("pods replaced"), 3 * seeds());
}

#[test]
fn an_only_replica_that_is_rebuilt_on_a_deleted_claim_acknowledges_again() {
    let steps = [(Fault::Pause, 0, 30, 3), (Fault::DeleteClaim, 1, 0, 0), (Fault::FallOffLog, 1, 0, 25)];
    assert!(run(Engine::Mysql, 2, &steps).get("clones") > seeds());
}

#[test]
fn a_hibernation_stops_every_pod_and_a_pause_holds_up_a_failover() {
    assert_eq!(run(Engine::Mysql, 3, &[(Fault::Hibernate, 0, 40, 40)]).get("hibernations"), seeds());
    let scenario = story(Engine::Postgresql, 3, &[(Fault::Pause, 0, 80, 10), (Fault::CrashAgent, 0, 60, 40)], 0);
    let trace = Simulator::default().run(&scenario, true).0.trace.unwrap_or_default();
    let paused: Vec<_> = trace.iter().take_while(|line| !line.ends_with("the faults end")).collect();
    assert!(paused.iter().any(|line| line.ends_with("Wait(Suspended)")), "{trace:#?}");
    assert!(!paused.iter().any(|line| line.contains("WRITES")), "{trace:#?}");
}

#[test]
fn a_switchover_waits_for_replicas_that_lag_while_the_primary_serves() {
    let steps = [(Fault::Lag, 1, 150, 0), (Fault::Lag, 2, 150, 0), (Fault::Cordon, 0, 150, 100)];
    for engine in [Engine::Postgresql, Engine::Mysql] {
        let trace = Simulator::default().run(&story(engine, 3, &steps, 0), true).0.trace.unwrap_or_default();
        let lagging: Vec<_> = trace.iter().take_while(|line| !line.ends_with("the faults end")).collect();
        assert!(!lagging.iter().any(|line| line.contains("pod 0: ")), "{trace:#?}");
        assert_eq!(lagging.iter().filter(|line| line.ends_with(": Close")).count(), 2, "{trace:#?}");
    }
}

#[test]
fn a_replica_that_is_cut_off_stops_serving_reads_unless_no_member_commits() {
    let closes = |steps: &[Step]| {
        let trace = Simulator::default().run(&story(Engine::Postgresql, 3, steps, 0), true).0.trace.unwrap_or_default();
        trace.iter().any(|line| line.ends_with("pod 2: Close"))
    };
    assert!(closes(&[(Fault::Cut(EVERYBODY), 2, 150, 100)]));
    assert!(closes(&[(Fault::Cut(ALL_PODS), 2, 150, 100)]));
    assert!(!closes(&[(Fault::CrashAgent, 0, 150, 0), (Fault::CrashAgent, 1, 150, 100)]));
}

#[test]
fn a_rolled_back_primary_that_starts_first_is_replaced_and_alone_is_rebuilt() {
    let steps = [
        (Fault::CrashAgent, 1, 40, 0),
        (Fault::CrashAgent, 2, 40, 0),
        (Fault::RollBack, 0, 0, 15),
        (Fault::CrashAgent, 0, 1, 40),
    ];
    for engine in [Engine::Postgresql, Engine::Mysql] {
        let mut simulator = Simulator::default();
        for seed in 0..seeds() {
            let (world, outcome) = simulator.run(&story(engine, 3, &steps, seed), false);
            assert_eq!((outcome, world.counts.get("volumes rolled back")), (Ok(()), 1));
            let kept: Vec<_> = (0..3).map(|pod| world.log_of(MemberId(u64::from(pod) + 1), pod).is_some()).collect();
            assert_eq!(kept, [false, true, true], "seed {seed}");
        }
    }
}
