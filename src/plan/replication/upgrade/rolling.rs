//! The steps in which the replicas take the new version one at a time, the primary hands over, and it follows last.
//!
//! All members replicate as ever, so a failover works throughout. The way back is open while one has the old version.

use super::steps::{go_to, revert, take_step};
use crate::plan::replication::revision::revise;
use crate::plan::replication::{Cluster, failover, rollout};
use crate::protocol::{MemberId, MemberState, Ordinal, Record, ServerState, Step, Upgrade};

/// A member that can't start on the new version.
pub fn failure(cluster: &Cluster, upgrade: &Upgrade) -> Option<String> {
    upgrade.pods.iter().filter(|_| upgrade.step == Step::Rolling).find_map(|ordinal| {
        let is_down = |state: &&MemberState| matches!(state.server, ServerState::Stopped | ServerState::Starting);
        let state = cluster.answering(*ordinal).filter(is_down).filter(|state| runs_new(cluster, upgrade, state))?;
        Some(format!("{}: {}", cluster.names.pod(*ordinal), state.problem.as_ref()?))
    })
}

/// A voter that was to be copied anew still has its data. An election may need its word, and a primary that has
/// restarted its acknowledgement.
pub fn call_back_voter(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<Record> {
    let is_stranded = |(id, ordinal): &(_, &Ordinal)| {
        let state = cluster.answering_voter(record, *id);
        upgrade.release_for(**ordinal) == &upgrade.from && state.is_some_and(|state| holds_new(cluster, upgrade, state))
    };
    let is_needed = |id: MemberId| match (record.primary, cluster.acting_primary(record)) {
        (None, _) => true,
        (Some(primary), None) => primary == id || failover::suspicion(cluster, record, primary).is_some(),
        (_, Some(primary)) => {
            let is_copying = cluster.answering_voter(record, id).is_some_and(|it| it.server == ServerState::Building);
            primary.is_stalled() && !has_served_since_start(primary) && !is_copying
        }
    };
    let mut voters = record.voters.iter().map(|(id, ordinal)| (*id, ordinal));
    let (_, ordinal) = voters.find(|voter| is_stranded(voter) && is_needed(voter.0))?;
    Some(with_image(record, *ordinal, true))
}

/// A primary that isn't open yet may be waiting for the acknowledgement of the very member that has to be copied.
pub fn help_primary_open(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<Record> {
    let primary = cluster.acting_primary(record).filter(|primary| !primary.open)?;
    let would_copy = |state: &MemberState| {
        has_served_since_start(primary) || !state.has_data || record.rolled_back.contains(&state.id)
    };
    let next =
        image_for_copy(cluster, record, upgrade, primary, would_copy).filter(|_| !upgrade.step.is_past_return())?;
    // With the last old data the way back goes, and the record must say so.
    let ends_way_back = runs_new(cluster, upgrade, primary) && !has_way_back(cluster, record, upgrade);
    Some(if ends_way_back { go_to(cluster, record, Step::Finishing) } else { next })
}

/// Until then, a member whose server can't start doesn't give up its data for the primary's.
fn has_served_since_start(primary: &MemberState) -> bool {
    primary.gaps.iter().all(|gap| gap.served)
}

/// Only a server of the primary's series can copy it.
fn image_for_copy(
    cluster: &Cluster,
    record: &Record,
    upgrade: &Upgrade,
    primary: &MemberState,
    would_copy: impl Fn(&MemberState) -> bool,
) -> Option<Record> {
    let is_primary_new = runs_new(cluster, upgrade, primary);
    let needs_other_image = |ordinal: &Ordinal| {
        cluster
            .answering(*ordinal)
            .is_some_and(|state| state.data.needs_copy && state.in_epoch_of(record) && would_copy(state))
            && upgrade.pods.contains(ordinal) != is_primary_new
    };
    (0..cluster.replicas).find(needs_other_image).map(|ordinal| with_image(record, ordinal, is_primary_new))
}

pub fn advance(cluster: &Cluster, record: &Record, upgrade: &Upgrade, primary: &MemberState) -> Option<Record> {
    let is_primary_new = runs_new(cluster, upgrade, primary);
    if is_primary_new && !has_way_back(cluster, record, upgrade) {
        return Some(go_to(cluster, record, Step::Finishing));
    }
    if let Some(next) = image_for_copy(cluster, record, upgrade, primary, |_| true) {
        return Some(next);
    }

    let is_settled = |ordinal: Ordinal| {
        let has_its_image = |state: &MemberState| runs_new(cluster, upgrade, state) == upgrade.pods.contains(&ordinal);
        cluster.answering(ordinal).is_some_and(has_its_image) && rollout::is_sound(cluster, record, ordinal)
    };
    let are_all_settled = (0..cluster.replicas).all(is_settled) && record.acks == cluster.full_acks();
    let may_go_on = are_all_settled && !cluster.upgrade.as_ref().is_some_and(|request| request.holds);
    let has_yet_to_switch = !is_primary_new && are_all_settled;
    match upgrade.step {
        Step::Rolling | Step::Switching | Step::Switched if has_yet_to_switch && cluster.replicas == 1 => {
            Some(revert(cluster, record, Some("no replica is left to hand over to".into())))
        }
        Step::Rolling if has_yet_to_switch => next_replica(cluster, record, upgrade),
        // A replica was copied anew from an old primary, and there may be no other to hand over to.
        Step::Switching | Step::Switched if has_yet_to_switch && due_replica(cluster, record, upgrade).is_some() => {
            Some(go_to(cluster, record, Step::Rolling))
        }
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

fn due_replica(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<Ordinal> {
    (0..cluster.replicas).rfind(|ordinal| !upgrade.pods.contains(ordinal) && Some(*ordinal) != record.primary_ordinal())
}

fn next_replica(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<Record> {
    match due_replica(cluster, record, upgrade) {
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
