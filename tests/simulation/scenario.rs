//! Takes a seed and gives a scenario: a Database, and what happens to it.
//!
//! No event depends on another, so a scenario stays valid when some are left out.

use database_operator::api::{Durability, Engine};
use database_operator::protocol::Step;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

pub const PODS: usize = 5;
pub const OPERATORS: usize = 2;

#[derive(Clone)]
pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.0.next_u64() >> 32) as usize % limit
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    pub fn round(&mut self) -> Event {
        Event::Round(self.0.next_u64())
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setup {
    /// On MySQL waiting commits block replicas, nothing is rewound, and a replica that has diverged gets no error.
    pub engine: Engine,
    pub durability: Durability,
    pub replicas: u8,
    /// Fewer than the product's five make readers of the pods that the model has.
    pub most_voters: u8,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub setup: Setup,
    /// Otherwise the faults begin before the database is initialised.
    pub starts_healthy: bool,
    pub operator_dies_after_each_write: bool,
    pub events: Vec<Event>,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// Time passes, and nearly everybody gets a turn, in an order that the seed decides.
    Round(u64),
    /// Rounds pass until an upgrade has come to that step, if it soon does.
    Until(Step, u64),
    /// `rounds` is how long it lasts, if it is of a kind that lasts.
    Fault { fault: Fault, who: Who, rounds: u32 },
}

#[derive(Clone, Copy, Debug)]
pub enum Who {
    /// The latest one.
    Primary,
    /// Counted round the pods that there are, or round the operators.
    Number(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CrashServer,
    FreezeServer,
    /// The server goes with it.
    CrashAgent,
    /// The server goes on.
    FreezeAgent,
    FailActions,
    StopPod,
    Cordon,
    LoseVolume,
    /// A person does it, and the volume stays until its pod stops. Only stories use it, since it may rightly never heal.
    DeleteClaim,
    /// The primary's volume is replaced by an older copy.
    RollBack,
    /// As many as it has rounds.
    LogStrays,
    /// A replica receives and acknowledges, and applies nothing.
    Lag,
    /// The logs that this replica needs are purged.
    FallOffLog,
    /// From the pods and then the operators whose bits are set.
    Cut(u8),
    DelayAssignments,
    /// One that was sent this many assignments ago arrives now.
    LateAssignment(usize),
    /// This operator hears its heartbeats and none of its news.
    StaleMember(usize),
    StaleRecord,
    CrashOperator,
    SecondOperator,
    RefuseWrites,
    LoseStatus,
    /// The Database comes back from a copy this many writes old, with a new UID.
    RestoreStatus(usize),
    Scale(u8),
    AskForSwitchover,
    ToggleDurability,
    /// A new version, image or parameter, which needs new pods. With a bad one they don't start.
    Roll {
        is_bad: bool,
    },
    Hibernate,
    Pause,
    /// A person asks for the next major version, and perhaps for a hold after the switch.
    Upgrade {
        holds: bool,
    },
    TakeBackUpgrade,
}

pub const EVERYBODY: u8 = (1 << (PODS + OPERATORS)) - 1;
pub const ALL_PODS: u8 = (1 << PODS) - 1;

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let setup = Setup {
            engine: dice.pick(&[Engine::Postgresql, Engine::Mysql]),
            durability: dice.pick(&[Durability::Required, Durability::Preferred]),
            replicas: dice.pick(&[1, 2, 2, 3, 3, 3, 4, 5]),
            most_voters: 5,
        };
        let mut events = Vec::new();
        // A few kinds of fault, again and again, reach states that an even mix hardly ever does.
        let kinds: Vec<_> = (0..dice.pick(&[2, 3, 4, 6, 30])).map(|_| dice.below(126)).collect();
        let mut has_lost_volume = false;
        let rolls_back = setup.durability == Durability::Required && dice.one_in(8);
        for _ in 0..2 + dice.below(14) {
            let fault = match fault(dice.pick(&kinds), &mut dice) {
                // Only the members that hold what a rolled-back primary has lost can tell on it. So none is added or
                // lost, and commits go on needing them.
                Fault::LoseVolume | Fault::Scale(_) | Fault::ToggleDurability if rolls_back => Fault::RollBack,
                _ if rolls_back && dice.one_in(3) => Fault::RollBack,
                fault => fault,
            };
            // Nothing can be asked of a run that loses them all.
            if matches!(fault, Fault::LoseVolume) && std::mem::replace(&mut has_lost_volume, true) && !dice.one_in(3) {
                continue;
            }
            let who = if dice.one_in(2) { Who::Primary } else { Who::Number(dice.below(60)) };
            events.push(Event::Fault { fault, who, rounds: dice.pick(&[1, 3, 6, 10, 20, 40, 80]) });
            let pause = dice.pick(&[0, 0, 1, 2, 3, 5, 8, 16]);
            events.extend((0..pause).map(|_| dice.round()));
        }
        Self { setup, starts_healthy: !dice.one_in(10), operator_dies_after_each_write: dice.one_in(6), events }
    }

    /// The same faults with three seats, and mostly more members. Every fifth is in the midst of an upgrade.
    pub fn with_readers(seed: u64) -> Self {
        let mut scenario = if seed.is_multiple_of(5) { Self::upgrading(seed) } else { Self::new(seed) };
        (scenario.setup.most_voters, scenario.setup.replicas) = (3, Dice::new(!seed).pick(&[3, 4, 5, 5]));
        // A reader that takes a seat is a new voter, which can't tell on a primary that was rolled back.
        scenario.events.retain(|event| !matches!(event, Event::Fault { fault: Fault::RollBack, .. }));
        scenario
    }

    /// The same faults, beginning at some step of a major upgrade.
    pub fn upgrading(seed: u64) -> Self {
        let (mut scenario, mut dice) = (Self::new(seed), Dice::new(!seed));
        let by_person = |fault| Event::Fault { fault, who: Who::Primary, rounds: 0 };
        // With pods that don't start, an upgrade rightly waits until a person has taken both changes back.
        scenario.events.retain(|event| !matches!(event, Event::Fault { fault: Fault::Roll { is_bad: true }, .. }));
        if dice.one_in(3) {
            let place = dice.pick(&[0, 1, 5, usize::MAX]).min(dice.below(scenario.events.len() + 1));
            scenario.events.insert(place, by_person(Fault::TakeBackUpgrade));
        }
        let step = dice.pick(match scenario.setup.engine {
            Engine::Postgresql => {
                &[Step::Preparing, Step::Stopping, Step::Converting, Step::Committed, Step::Starting, Step::Finishing]
            }
            Engine::Mysql => &[Step::Preparing, Step::Rolling, Step::Switching, Step::Switched, Step::Finishing],
        });
        let holds = scenario.setup.engine == Engine::Mysql && step != Step::Finishing && dice.one_in(2);
        let mut start = vec![by_person(Fault::Upgrade { holds }), Event::Until(step, dice.0.next_u64())];
        start.extend((0..dice.pick(&[0, 0, 1, 2, 4, 8])).map(|_| dice.round()));
        scenario.events.splice(0..0, start);
        scenario
    }
}

fn fault(kind: usize, dice: &mut Dice) -> Fault {
    match kind {
        0..9 => Fault::CrashServer,
        9..12 => Fault::FreezeServer,
        12..21 => Fault::CrashAgent,
        21..24 => Fault::FreezeAgent,
        24..27 => Fault::FailActions,
        27..33 => Fault::StopPod,
        33..35 => Fault::Cordon,
        35..37 => Fault::LoseVolume,
        37..39 => Fault::FallOffLog,
        39..47 => Fault::Cut(EVERYBODY),
        47..50 => Fault::Cut(ALL_PODS),
        50..52 => Fault::Cut(EVERYBODY - ALL_PODS),
        52..57 => Fault::Cut(dice.below(EVERYBODY.into()) as u8),
        57..62 => Fault::DelayAssignments,
        62..66 => Fault::LateAssignment(dice.below(6)),
        66..70 => Fault::StaleMember(dice.pick(&[0, 0, 1])),
        70..73 => Fault::StaleRecord,
        73..75 => Fault::CrashOperator,
        75..79 => Fault::SecondOperator,
        79..81 => Fault::RefuseWrites,
        81..83 => Fault::LoseStatus,
        83..84 => Fault::RestoreStatus(dice.below(12)),
        84..93 => Fault::Scale(dice.pick(&[1, 2, 3, 4, 5])),
        93..99 => Fault::AskForSwitchover,
        99..100 => Fault::ToggleDurability,
        100..108 => Fault::Roll { is_bad: dice.one_in(4) },
        108..112 => Fault::Hibernate,
        112..118 => Fault::LogStrays,
        118..124 => Fault::Lag,
        _ => Fault::Pause,
    }
}
