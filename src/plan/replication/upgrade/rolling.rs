//! The steps in which the replicas take the new version one at a time, the primary hands over, and it follows last.
//!
//! All members replicate as ever, so a failover works throughout. The way back is open while one has the old version.

use super::steps::{go_to, take_step};
use crate::plan::replication::revision::revise;
use crate::plan::replication::{Cluster, rollout};
use crate::protocol::{MemberState, Ordinal, Record, ServerState, Step, Upgrade};

/// A member that can't start on the new version.
pub fn failure(cluster: &Cluster, upgrade: &Upgrade) -> Option<String> {
    upgrade.pods.iter().filter(|_| upgrade.step == Step::Rolling).find_map(|ordinal| {
        let is_down = |state: &&MemberState| matches!(state.server, ServerState::Stopped | ServerState::Starting);
        let state = cluster.answering(*ordinal).filter(is_down).filter(|state| runs_new(cluster, upgrade, state))?;
        Some(format!("{}: {}", cluster.names.pod(*ordinal), state.problem.as_ref()?))
    })
}

/// A voter that was to be copied anew still has its data, and an election may need its word.
pub fn call_back_voter(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<Record> {
    let is_stranded = |(id, ordinal): &(_, &Ordinal)| {
        let state = cluster.answering_voter(record, *id);
        upgrade.release_for(**ordinal) == &upgrade.from && state.is_some_and(|state| holds_new(cluster, upgrade, state))
    };
    let mut voters = record.voters.iter().map(|(id, ordinal)| (*id, ordinal));
    let (_, ordinal) =
        voters.find(|voter| is_stranded(voter) && record.primary.is_none_or(|primary| primary == voter.0))?;
    Some(with_image(record, *ordinal, true))
}

pub fn advance(cluster: &Cluster, record: &Record, upgrade: &Upgrade, primary: &MemberState) -> Option<Record> {
    let is_primary_new = runs_new(cluster, upgrade, primary);
    if is_primary_new && !has_way_back(cluster, record, upgrade) {
        return Some(go_to(cluster, record, Step::Finishing));
    }
    // Only a server of the primary's series can copy it.
    let needs_other_image = |ordinal: &Ordinal| {
        cluster.answering(*ordinal).is_some_and(|state| state.data.needs_copy && state.in_epoch_of(record))
            && upgrade.pods.contains(ordinal) != is_primary_new
    };
    if let Some(ordinal) = (0..cluster.replicas).find(needs_other_image) {
        return Some(with_image(record, ordinal, is_primary_new));
    }

    let is_settled = |ordinal: Ordinal| {
        let has_its_image = |state: &MemberState| runs_new(cluster, upgrade, state) == upgrade.pods.contains(&ordinal);
        cluster.answering(ordinal).is_some_and(has_its_image) && rollout::is_sound(cluster, record, ordinal)
    };
    let are_all_settled = (0..cluster.replicas).all(is_settled) && record.acks == cluster.full_acks();
    let may_go_on = are_all_settled && !cluster.upgrade.as_ref().is_some_and(|request| request.holds);
    match upgrade.step {
        Step::Rolling if !is_primary_new && are_all_settled => next_replica(cluster, record, upgrade),
        Step::Switching if is_primary_new => Some(go_to(cluster, record, Step::Switched)),
        Step::Switched if is_primary_new && may_go_on => Some(go_to(cluster, record, Step::Finishing)),
        Step::Reverting if !is_primary_new => {
            // One that doesn't serve takes nothing away.
            let mut old = (0..cluster.replicas).filter(|ordinal| !upgrade.pods.contains(ordinal));
            let idle =
                upgrade.pods.iter().find(|ordinal| !cluster.serves(record, **ordinal)).filter(|_| old.all(is_settled));
            let unconverted = record.primary_ordinal().filter(|ordinal| upgrade.pods.contains(ordinal));
            let next = unconverted.or(idle.or(upgrade.pods.last().filter(|_| are_all_settled)).copied())?;
            Some(take_step(cluster, record, |upgrade| upgrade.pods.retain(|ordinal| *ordinal != next)))
        }
        _ => None,
    }
}

fn next_replica(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<Record> {
    let is_due = |ordinal: &Ordinal| !upgrade.pods.contains(ordinal) && Some(*ordinal) != record.primary_ordinal();
    match (0..cluster.replicas).rfind(is_due) {
        Some(ordinal) => Some(take_step(cluster, record, |upgrade| upgrade.pods.extend([ordinal]))),
        // kube-proxy is still busy with a pod that has just become ready, which would lengthen the handover.
        None => {
            (!cluster.members.values().any(|member| member.just_ready)).then(|| go_to(cluster, record, Step::Switching))
        }
    }
}

/// Whether a voter has the old version's data, and can follow the primary with it. One that is silent may.
fn has_way_back(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> bool {
    record.voters.iter().any(|(id, ordinal)| {
        let is_spent = |state: &MemberState| {
            (state.data.needs_copy && state.in_epoch_of(record)) || holds_new(cluster, upgrade, state)
        };
        !upgrade.pods.contains(ordinal)
            && !cluster.is_gone(record, *id)
            && !cluster.answering_voter(record, *id).is_some_and(is_spent)
    })
}

/// It leaves the deadline running, so that a member which is copied again and again can't hold the upgrade for ever.
fn with_image(record: &Record, ordinal: Ordinal, is_new: bool) -> Record {
    revise(record, |next| {
        let Some(Upgrade { pods, .. }) = &mut next.upgrade else { return };
        pods.retain(|other| *other != ordinal);
        pods.extend(is_new.then_some(ordinal));
    })
}

fn runs_new(cluster: &Cluster, upgrade: &Upgrade, state: &MemberState) -> bool {
    cluster.engine.series(&state.version) == cluster.engine.series(&upgrade.to.version)
}

fn holds_new(cluster: &Cluster, upgrade: &Upgrade, state: &MemberState) -> bool {
    state.data.series == Some(cluster.engine.series(&upgrade.to.version))
}
