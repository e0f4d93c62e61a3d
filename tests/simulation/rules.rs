//! Takes a rule of the protocol to break, and gives the planner's decision with that rule broken.

use database_operator::plan::replication::{self, Cluster, Decision};
use database_operator::plan::{self, Facts, Plan, Snapshot};
use database_operator::protocol::{Epoch, MemberState, Record, Role};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BrokenRule {
    /// The model's operator sends an assignment before it has written the record.
    EnforceBeforeRecording,
    ElectByPositionOnly,
    AdoptFirstRecordFound,
    /// The model's primary counts whoever streams from it.
    ReplicaDecides,
    PreviousPrimaryDoesNotCount,
    /// The model's servers give the number of all their transactions as their position.
    CountStrays,
    /// The model's agents tell nobody of their gaps.
    TrustEveryVolume,
}

pub fn plan(broken: Option<BrokenRule>, snapshot: &Snapshot) -> Plan<'_> {
    if broken.is_none() {
        return plan::plan(snapshot);
    }
    let facts = Facts::of(snapshot);
    let decision = decide(broken, &facts.cluster);
    plan::plan_for(facts, decision)
}

pub fn decide(broken: Option<BrokenRule>, cluster: &Cluster) -> Decision {
    match broken {
        Some(BrokenRule::ElectByPositionOnly) => elect_by_position_only(cluster),
        Some(BrokenRule::AdoptFirstRecordFound) => adopt_first_record_found(cluster),
        Some(BrokenRule::PreviousPrimaryDoesNotCount) => ignore_previous_primary(cluster),
        _ => replication::decide(cluster),
    }
}

fn decide_with_states(cluster: &Cluster, tamper: impl Fn(&mut MemberState)) -> Decision {
    let mut cluster = cluster.clone();
    cluster.members.values_mut().filter_map(|member| member.state.as_mut()).for_each(tamper);
    replication::decide(&cluster)
}

fn elect_by_position_only(cluster: &Cluster) -> Decision {
    let mut decision = decide_with_states(cluster, |state| {
        if let Role::Fenced { head } = &mut state.role {
            head.epoch = Epoch(0);
        }
    });
    // The fork gets the winner's true head, so that only the election is wrong.
    if let Decision::Write(record) = &mut decision
        && cluster.record.as_ref().is_some_and(|before| before.primary.is_none())
        && let Some(winner) = record.primary_ordinal().and_then(|ordinal| cluster.answering(ordinal))
        && let (Role::Fenced { head }, Some(fork)) = (&winner.role, record.forks.last_mut())
    {
        fork.from = *head;
    }
    decision
}

fn adopt_first_record_found(cluster: &Cluster) -> Decision {
    let found = cluster.members.keys().find_map(|ordinal| cluster.answering(*ordinal)?.record.clone());
    match found.filter(|_| cluster.record.is_none()) {
        Some(found) => Decision::Write(Record { uid: cluster.uid.clone(), ..found }),
        None => replication::decide(cluster),
    }
}

fn ignore_previous_primary(cluster: &Cluster) -> Decision {
    let previous = cluster.record.as_ref().and_then(|record| record.previous);
    decide_with_states(cluster, |state| {
        if Some(state.id) == previous {
            state.role = Role::None;
        }
    })
}
