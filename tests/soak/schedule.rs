//! Takes a seed, and gives the application soak's rounds.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::chores::Chore::{self, *};
use crate::common::faults::ALL;
use crate::common::faults::Fault::{self, *};

/// Some chores, one after the other, and straight after them a fault, with a migration beside it.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub chores: &'static [Chore],
    pub fault: Option<Fault>,
}

/// The heavy chores come last, so that only one restore has to replay them.
pub const SHORT: [Round; 4] = [
    Round { chores: &[Maintenance, OpenReads], fault: Some(KillServer) },
    Round { chores: &[FullPool], fault: Some(KillServer) },
    Round { chores: &[], fault: Some(Rollout) },
    Round { chores: &[LongAlter, LargeTransaction], fault: Some(Switchover) },
];

/// These heal in seconds, so they come more often than the other faults.
const QUICK: [Fault; 8] =
    [Switchover, Switchover, Switchover, KillServer, KillServer, KillServer, DeletePod, FailDuringFailover];

const LIGHT: [&[Chore]; 8] =
    [&[], &[], &[], &[Maintenance], &[Maintenance], &[OpenReads], &[Maintenance, OpenReads], &[FullPool]];

const HEAVY: [&[Chore]; 5] =
    [&[LongAlter, LargeTransaction], &[LargeTransaction], &[LongReads], &[GlobalLock], &[FullPool, Backup]];

const FAULTS_BETWEEN_HEAVY_CHORES: usize = 8;

/// Goes through `items` in one random order after another, so that each comes up.
pub fn shuffled<T: Clone>(items: &[T], seed: u64) -> impl Iterator<Item = T> + use<T> {
    let (mut items, mut random) = (items.to_vec(), StdRng::seed_from_u64(seed));
    let passes = std::iter::repeat_with(move || {
        items.shuffle(&mut random);
        items.clone()
    });
    passes.flatten()
}

pub fn rounds(seed: u64, faults: usize) -> Vec<Round> {
    let (mut light, mut heavy) = (shuffled(&LIGHT, seed ^ 1), shuffled(&HEAVY, seed ^ 2).enumerate());
    let mut rounds = Vec::new();
    for (number, fault) in shuffled(&[&ALL[..], &QUICK].concat(), seed).take(faults).enumerate() {
        let mut chores = light.next().unwrap();
        if number % FAULTS_BETWEEN_HEAVY_CHORES == 1 {
            // A fault would excuse a failover that the chore caused, so in every other pass the chores come alone.
            match heavy.next().unwrap() {
                (count, alone) if (count / HEAVY.len()).is_multiple_of(2) => {
                    rounds.push(Round { chores: alone, fault: None })
                }
                (_, before_fault) => chores = before_fault,
            }
        }
        rounds.push(Round { chores, fault: Some(fault) });
    }
    rounds
}

/// Gives the places of `count` rounds: the last one, the first with a large transaction, and others by the seed.
pub fn rounds_to_restore(played: &[Round], seed: u64, count: usize) -> Vec<usize> {
    let large = played.iter().position(|round| round.chores.contains(&LargeTransaction));
    let others = shuffled(&Vec::from_iter(0..played.len()), seed).take(played.len());
    let mut chosen = Vec::new();
    for place in [played.len() - 1].into_iter().chain(large).chain(others) {
        if chosen.len() < count && !chosen.contains(&place) {
            chosen.push(place);
        }
    }
    chosen
}
