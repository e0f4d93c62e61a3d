//! Takes a range of seeds and runs their scenarios. Gives what they exercised, or a failure with a shrunk trace.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crate::check::{Checked, Violation};
use crate::operator::describe;
use crate::rules::BrokenRule;
use crate::scenario::{Scenario, Setup};
use crate::world::{Counts, World, note};

pub struct Failure {
    pub seed: u64,
    pub violation: Violation,
    pub shrunk: Scenario,
    trace: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, violation, shrunk, trace } = self;
        writeln!(f, "seed {seed}, {:?}, shrunk to {} events:", shrunk.setup, shrunk.events.len())?;
        trace.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        write!(f, "{violation:?}")
    }
}

#[derive(Default)]
pub struct Simulator {
    broken_rule: Option<BrokenRule>,
    /// Starting from nothing would take as long as the rest of a run, so it is done once for each setup.
    healthy: Vec<(Setup, World)>,
}

impl Simulator {
    fn healthy_world(&mut self, setup: Setup) -> World {
        if let Some((_, world)) = self.healthy.iter().find(|(known, _)| *known == setup) {
            return world.clone();
        }
        let mut world = World::new(setup);
        assert_eq!(world.settle(), Ok(()), "{setup:?} must start without any fault");
        (world.is_calm, world.counts, world.commits) = (false, Counts::default(), 0);
        self.healthy.push((setup, world.clone()));
        world
    }

    pub fn run(&mut self, scenario: &Scenario, traced: bool) -> (World, Checked) {
        let mut world =
            if scenario.starts_healthy { self.healthy_world(scenario.setup) } else { World::new(scenario.setup) };
        (world.broken_rule, world.trace) = (self.broken_rule, traced.then(Vec::new));
        world.operator_dies_after_each_write = scenario.operator_dies_after_each_write;
        note!(world, "the record is {:?}", world.api.latest().map(|record| describe(record)));
        let outcome = scenario.events.iter().try_for_each(|event| world.apply(*event)).and_then(|()| world.settle());
        (world, outcome)
    }

    /// Leaves out events for as long as a violation of the same kind remains.
    fn shrink(&mut self, seed: u64, mut shrunk: Scenario) -> Failure {
        let mut kind_of = |scenario: &Scenario| self.run(scenario, false).1.err().as_ref().map(std::mem::discriminant);
        let kind = kind_of(&shrunk);
        for size in [16, 8, 4, 2, 1, 2, 1] {
            for start in (0..shrunk.events.len()).step_by(size).rev() {
                let mut shorter = shrunk.clone();
                shorter.events.drain(start..shrunk.events.len().min(start + size));
                if kind_of(&shorter) == kind {
                    shrunk = shorter;
                }
            }
        }
        let (world, outcome) = self.run(&shrunk, true);
        let violation = outcome.expect_err("a scenario runs the same way each time");
        Failure { seed, violation, shrunk, trace: world.trace.unwrap_or_default() }
    }
}

/// Gives the failure with the lowest seed among those that `matters`, however the threads are scheduled.
pub fn search(
    seeds: Range<u64>,
    scenario: impl Fn(u64) -> Scenario + Sync,
    broken_rule: Option<BrokenRule>,
    matters: fn(&Violation) -> bool,
) -> Result<Counts, Box<Failure>> {
    let (next, end) = (AtomicU64::new(seeds.start), AtomicU64::new(seeds.end));
    let work = || {
        let (mut simulator, mut counts) = (Simulator { broken_rule, ..Simulator::default() }, Counts::default());
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= end.load(Ordering::Relaxed) {
                return counts;
            }
            let (world, outcome) = simulator.run(&scenario(seed), false);
            if outcome.is_err_and(|violation| matters(&violation)) {
                end.fetch_min(seed, Ordering::Relaxed);
            }
            counts.merge(&world.counts);
            counts.add("acknowledged commits", world.commits);
        }
    };
    let mut counts = Counts::default();
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(2, usize::from);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().for_each(|worker| counts.merge(&worker.join().expect("no run panics")));
    });
    match end.into_inner() {
        seed if seed < seeds.end => {
            Err(Box::new(Simulator { broken_rule, ..Simulator::default() }.shrink(seed, scenario(seed))))
        }
        _ => Ok(counts),
    }
}
