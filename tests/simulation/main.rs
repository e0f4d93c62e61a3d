//! Takes seeds, and runs the whole planner and the agents' whole machine through faults in a model of all the rest.
//!
//! `SIM_SEEDS` and `SIM_FIRST_SEED` choose the seeds. A failure prints its seed and a shrunk trace.

mod agent;
mod check;
mod history;
mod kubernetes;
#[path = "../common/objects.rs"]
mod objects;
mod operator;
mod rules;
mod scenario;
mod search;
mod server;
mod settle;
mod stories;
mod strays;
mod upgrade;
mod world;

use check::Violation;
use rules::BrokenRule;
use scenario::Scenario;
use search::{Simulator, search};
use settle::NEEDED_A_PERSON;

/// With glibc's allocator a seed takes a third longer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How far the search for a broken rule goes.
const SEEDS: u64 = 10_000;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn keeps_every_acknowledged_commit_and_heals() {
    let (first, seeds) = (setting("SIM_FIRST_SEED", 0), setting("SIM_SEEDS", 500));
    let counts = search(first..first + seeds, Scenario::new, None, |_| true).unwrap_or_else(|failure| {
        panic!(
            "{failure}\nTo run it again: SIM_FIRST_SEED={} SIM_SEEDS=1 cargo test --test simulation keeps",
            failure.seed
        )
    });
    println!("{seeds} seeds: {:#?}", counts.0);
    // The slack is for a run of one seed.
    assert!(counts.get(NEEDED_A_PERSON) <= 3 + seeds / 20, "too many runs are excused from healing by themselves");
    if seeds >= 500 {
        assert_every_way_to_change_the_primary_and_to_rejoin_is_taken(&counts);
    }
}

#[test]
fn an_upgrade_ends_on_one_version_with_every_commit() {
    let (first, seeds) = (setting("SIM_FIRST_SEED", 0), setting("SIM_SEEDS", 500).div_ceil(4));
    let counts = search(first..first + seeds, Scenario::upgrading, None, |_| true).unwrap_or_else(|failure| {
        let seed = failure.seed;
        panic!("{failure}\nTo run it again: SIM_FIRST_SEED={seed} SIM_SEEDS=1 cargo test --test simulation an_upgrade")
    });
    println!("{seeds} seeds: {:#?}", counts.0);
    for (what, share) in
        [("faults in the midst of an upgrade", 2), ("upgrades completed", 2), ("upgrades taken back", 5)]
    {
        assert!(seeds < 100 || counts.get(what) >= seeds / share, "too few {what}");
    }
}

#[test]
fn readers_take_seats_and_leave_them_without_a_loss() {
    let (first, seeds) = (setting("SIM_FIRST_SEED", 0), setting("SIM_SEEDS", 500).div_ceil(2));
    let counts = search(first..first + seeds, Scenario::with_readers, None, |_| true).unwrap_or_else(|failure| {
        let seed = failure.seed;
        panic!("{failure}\nTo run it again: SIM_FIRST_SEED={seed} SIM_SEEDS=1 cargo test --test simulation readers")
    });
    println!("{seeds} seeds: {:#?}", counts.0);
    assert!(counts.get(NEEDED_A_PERSON) <= 3 + seeds / 20, "too many runs are excused from healing by themselves");
    for what in ["readers that took a seat", "clones of a replica"] {
        assert!(seeds < 100 || counts.get(what) >= seeds / 20, "too few {what}");
    }
}

fn assert_every_way_to_change_the_primary_and_to_rejoin_is_taken(counts: &world::Counts) {
    for (what, least) in [
        ("acknowledged commits", 5000),
        ("failovers", 100),
        ("switchovers", 50),
        ("recoveries", 20),
        ("forced promotions", 1),
        ("initialisations", 20),
        ("clones", 50),
        ("rebuilds of diverged members", 50),
        ("claims scaled away", 50),
        ("writes refused", 50),
        ("pods replaced", 50),
        ("hibernations", 20),
        ("bursts of strays", 20),
        ("volumes rolled back", 3),
    ] {
        assert!(counts.get(what) >= least, "fewer than {least} {what}: {:#?}", counts.0);
    }
}

#[test]
fn seeds_that_reach_rare_states_pass() {
    let mut simulator = Simulator::default();
    for seed in [22_095, 51_275, 56_012, 90_276, 95_465, 125_285, 139_445, 399_553, 462_617, 511_525] {
        assert_eq!(simulator.run(&Scenario::new(seed), false).1, Ok(()), "seed {seed}");
    }
}

#[test]
fn seeds_that_reach_rare_states_of_an_upgrade_pass() {
    let mut simulator = Simulator::default();
    let scenarios = [122, 203, 1_066, 2_152, 2_916, 4_708, 6_329, 7_984, 8_291, 17_014, 20_717, 40_007]
        .map(Scenario::upgrading)
        .into_iter();
    for (number, scenario) in scenarios.chain([7_320, 21_130].map(Scenario::with_readers)).enumerate() {
        assert_eq!(simulator.run(&scenario, false).1, Ok(()), "scenario {number}");
    }
}

#[test]
fn a_seed_gives_the_same_trace_whatever_ran_before() {
    let mut used = Simulator::default();
    for scenario in (0..10).map(Scenario::new) {
        let trace = used.run(&scenario, true).0.trace;
        assert!(trace.as_ref().is_some_and(|lines| lines.len() > 2));
        assert_eq!(trace, Simulator::default().run(&scenario, true).0.trace);
    }
}

/// Asserts that breaking `rule` gives the `expected` violation, in a scenario that passes with the rule intact.
fn assert_caught(rule: BrokenRule, expected: fn(&Violation) -> bool) {
    let failure = search(0..SEEDS, Scenario::new, Some(rule), expected).expect_err("no seed shows the broken rule");
    println!("{failure}");
    assert!(expected(&failure.violation));
    assert!(failure.shrunk.events.len() < Scenario::new(failure.seed).events.len(), "nothing was shrunk");
    assert_eq!(Simulator::default().run(&failure.shrunk, false).1, Ok(()));
}

#[test]
#[ignore = "slow: tests/run simulation runs it"]
fn catches_enforcing_before_recording() {
    assert_caught(BrokenRule::EnforceBeforeRecording, |found| matches!(found, Violation::TooFewCopies { .. }));
}

#[test]
#[ignore = "slow: tests/run simulation runs it"]
fn catches_electing_by_position_only() {
    assert_caught(BrokenRule::ElectByPositionOnly, |found| matches!(found, Violation::CouldElect(_)));
}

#[test]
#[ignore = "slow: tests/run simulation runs it"]
fn catches_adopting_the_first_record_found() {
    assert_caught(BrokenRule::AdoptFirstRecordFound, |found| matches!(found, Violation::PrimaryLacksCommit(_)));
}

#[test]
#[ignore = "slow: tests/run simulation runs it"]
fn catches_a_replica_that_decides_whether_it_acknowledges() {
    assert_caught(BrokenRule::ReplicaDecides, |found| matches!(found, Violation::TooFewCopies { .. }));
}

#[test]
#[ignore = "slow: tests/run simulation runs it"]
fn catches_an_election_in_which_the_previous_primary_does_not_count() {
    assert_caught(BrokenRule::PreviousPrimaryDoesNotCount, |found| matches!(found, Violation::Stuck(_)));
}

#[test]
#[ignore = "slow: tests/run simulation runs it"]
fn catches_counting_strays() {
    assert_caught(BrokenRule::CountStrays, |found| matches!(found, Violation::PrimaryLacksCommit(_)));
}

#[test]
#[ignore = "slow: tests/run simulation runs it"]
fn catches_trusting_a_volume_that_was_rolled_back() {
    assert_caught(BrokenRule::TrustEveryVolume, |found| {
        matches!(found, Violation::ForkedHistory { .. } | Violation::PrimaryLacksCommit(_))
    });
}
