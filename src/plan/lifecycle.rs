//! The phase state machine. Takes the stored operation and what is observed, and gives the next operation.
//!
//! `status.phase` and the conditions are derived from the result. docs/architecture.md has this table as a diagram.

use crate::api::Operation::{self, *};
use Cause::*;

/// Why one operation gives way to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    MembersCreated,
    RestoreBegun,
    RestoreEnded,
    /// Every member and every user has been in place.
    Completed,
    RecordLost,
    SizeChanged,
    SizeReached,
    PodsOutdated,
    PodsReplaced,
    UpgradeBegun,
    UpgradeEnded,
    HibernationAsked,
    PodsStopped,
    Resumed,
    /// It was hibernated before it was complete.
    ResumedIncomplete,
    Awake,
    Deleted,
    /// The status was restored from a copy of a Database that was being deleted.
    Undeleted,
}

/// The operations during which members may run.
const AWAKE: &[Operation] =
    &[Pending, Initializing, Restoring, Idle, Recovering, Scaling, RollingOut, Upgrading, Waking];

/// Every legal transition: from any of these, for this cause, to that.
pub const TRANSITIONS: &[(&[Operation], Cause, Operation)] = &[
    (&[Pending], MembersCreated, Initializing),
    (&[Initializing], RestoreBegun, Restoring),
    (&[Restoring], RestoreEnded, Initializing),
    (&[Initializing, Recovering], Completed, Idle),
    // Clients depend on a Database that has served, so it is never again said to be initializing.
    (&[Idle, Scaling, RollingOut, Upgrading], RecordLost, Recovering),
    (&[Idle, RollingOut], SizeChanged, Scaling),
    (&[Scaling], SizeReached, Idle),
    (&[Idle], PodsOutdated, RollingOut),
    (&[RollingOut], PodsReplaced, Idle),
    (&[Idle, Scaling, RollingOut], UpgradeBegun, Upgrading),
    (&[Upgrading], UpgradeEnded, Idle),
    (AWAKE, HibernationAsked, Hibernating),
    // Somebody has started pods although the spec still asks for none.
    (&[Hibernated], HibernationAsked, Hibernating),
    (&[Hibernating], PodsStopped, Hibernated),
    (&[Hibernating], Resumed, Idle),
    (&[Hibernated], Resumed, Waking),
    (&[Hibernating, Hibernated], ResumedIncomplete, Pending),
    (&[Waking], Awake, Idle),
    (AWAKE, Deleted, Terminating),
    (&[Hibernating, Hibernated], Deleted, Terminating),
    (&[Terminating], Undeleted, Pending),
];

/// What the transitions depend on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observed {
    pub is_deleted: bool,
    /// The spec asks for it, and stopping the pods would lose nothing.
    pub may_hibernate: bool,
    /// There is no member pod, and the StatefulSet makes none.
    pub is_stopped: bool,
    /// There is a StatefulSet or a record.
    pub has_members: bool,
    pub is_restoring: bool,
    /// The record says that all members have once been in place.
    pub was_complete: bool,
    /// The declared users have once been in force.
    pub has_had_accounts: bool,
    pub has_other_size: bool,
    pub has_outdated_pods: bool,
    /// The record has one.
    pub has_upgrade: bool,
    pub is_degraded: bool,
    /// The primary serves, or has had its time to start.
    pub is_awake: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("the operator has no transition from {from:?} for {cause:?}; please report this as a bug")]
pub struct IllegalTransition {
    pub from: Operation,
    pub cause: Cause,
}

pub fn transition(from: Operation, cause: Cause) -> Result<Operation, IllegalTransition> {
    let row = TRANSITIONS.iter().find(|(sources, listed, _)| *listed == cause && sources.contains(&from));
    row.map(|(_, _, to)| *to).ok_or(IllegalTransition { from, cause })
}

/// Takes one transition after another, until nothing calls for one more.
pub fn advance(mut operation: Operation, observed: &Observed) -> Result<Operation, IllegalTransition> {
    while let Some(cause) = cause(operation, observed) {
        operation = transition(operation, cause)?;
    }
    Ok(operation)
}

/// What ends `operation`, if anything does.
pub fn cause(operation: Operation, seen: &Observed) -> Option<Cause> {
    match operation {
        Terminating => (!seen.is_deleted).then_some(Undeleted),
        _ if seen.is_deleted => Some(Deleted),

        Hibernating if seen.may_hibernate => seen.is_stopped.then_some(PodsStopped),
        Hibernated if seen.may_hibernate => (!seen.is_stopped).then_some(HibernationAsked),
        Hibernating | Hibernated => Some(if seen.was_complete { Resumed } else { ResumedIncomplete }),
        _ if seen.may_hibernate => Some(HibernationAsked),
        Waking => seen.is_awake.then_some(Awake),

        Pending => seen.has_members.then_some(MembersCreated),
        Initializing if seen.is_restoring => Some(RestoreBegun),
        Initializing => (seen.was_complete && seen.has_had_accounts).then_some(Completed),
        Restoring => (!seen.is_restoring).then_some(RestoreEnded),

        Recovering => seen.was_complete.then_some(Completed),
        _ if !seen.was_complete => Some(RecordLost),
        Upgrading => (!seen.has_upgrade).then_some(UpgradeEnded),
        _ if seen.has_upgrade => Some(UpgradeBegun),
        Scaling => (!seen.has_other_size).then_some(SizeReached),
        _ if seen.has_other_size => Some(SizeChanged),
        Idle => seen.has_outdated_pods.then_some(PodsOutdated),
        // Once the last old pod is gone, only this operation tells its successor from a member that is merely down.
        RollingOut => (!seen.has_outdated_pods && !seen.is_degraded).then_some(PodsReplaced),
    }
}
