//! The phase state machine. A phase describes what is observed, and never holds up a step.

use crate::api::Phase::{self, *};

/// Each phase, and those that may follow it. Where the observed phase isn't listed, the first is taken instead.
pub const TRANSITIONS: &[(Phase, &[Phase])] = &[
    (Pending, &[Initializing, Restoring, Failed, Hibernated, Terminating]),
    (Restoring, &[Initializing, Failed, Hibernated, Terminating]),
    (Initializing, BEGUN),
    (Running, SERVING),
    (BackingUp, SERVING),
    (Updating, SERVING),
    (Scaling, SERVING),
    (FailingOver, SERVING),
    (Degraded, SERVING),
    (Failed, BEGUN),
    (Hibernated, BEGUN),
    (Terminating, &[Terminating]),
];

/// A database that has served is never again `Pending` or `Initializing`, even if it loses its record.
const SERVING: &[Phase] =
    &[Degraded, Running, BackingUp, Updating, Scaling, FailingOver, Failed, Hibernated, Terminating];
/// After a phase that doesn't tell whether it has served.
const BEGUN: &[Phase] = &[
    Initializing,
    Restoring,
    Running,
    BackingUp,
    Updating,
    Scaling,
    FailingOver,
    Degraded,
    Failed,
    Hibernated,
    Terminating,
];

pub fn next(current: Phase, observed: Phase) -> Phase {
    let allowed = TRANSITIONS.iter().find(|(phase, _)| *phase == current).map_or(&[][..], |(_, allowed)| allowed);
    if observed == current || allowed.contains(&observed) { observed } else { *allowed.first().unwrap_or(&current) }
}
