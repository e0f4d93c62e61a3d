//! Picks the pod to replace: one that doesn't run, else a replica while all serve and have caught up, and the primary
//! last, after it has handed over.

use super::cluster::{Cluster, Member, follows, has_caught_up};
use crate::protocol::{MemberState, Ordinal, Origin, Record, ServerState};

/// Why no pod is replaced just now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RolloutWait {
    NothingToReplace,
    Suspended,
    /// The StatefulSet would make the pod again as it was.
    Template,
    Primary,
    Scaling,
    /// It doesn't serve yet, or is behind. Taking another member away meanwhile could stop the commits.
    Member(Ordinal),
    /// A commit waits for fewer replicas than it should, so one more loss could leave no safe election.
    Copies,
    /// kube-proxy is still busy with a pod that has just become ready, which would lengthen the handover.
    Routing,
    Transactions,
    Handover,
}

pub fn pod_to_delete(cluster: &Cluster) -> Result<Ordinal, RolloutWait> {
    // A primary that has replicas is replaced as one of them.
    let primary = cluster.trusted_record().and_then(Record::primary_ordinal).filter(|_| cluster.replicas > 1);
    match next(cluster)? {
        ordinal if Some(ordinal) == primary && !is_down(cluster, ordinal) => Err(RolloutWait::Handover),
        ordinal => Ok(ordinal),
    }
}

/// A trial is a new revision, with which no member has caught up at first. That must not call the switchover off.
pub(super) fn is_primary_next(cluster: &Cluster, record: &Record) -> bool {
    let is_due = |member: &Member| member.outdated || member.claim_deleted;
    let is_behind = |ordinal| cluster.answering(ordinal).is_some_and(|state| !has_caught_up(state, record));
    let primary = record.primary_ordinal();
    let trial_goes_on = record.trial.is_some()
        && primary.and_then(|ordinal| cluster.members.get(&ordinal)).is_some_and(is_due)
        && (0..cluster.replicas).any(is_behind);
    trial_goes_on || next(cluster).ok() == primary
}

fn next(cluster: &Cluster) -> Result<Ordinal, RolloutWait> {
    if cluster.suspended || cluster.trusted_record().is_some_and(|record| record.upgrade.is_some()) {
        return Err(RolloutWait::Suspended);
    }
    if !cluster.may_replace_pods {
        return Err(RolloutWait::Template);
    }
    if let Some(ordinal) = outdated(cluster)
        .find(|ordinal| is_lost(cluster, *ordinal) || awaits_restore(cluster, *ordinal))
        .or_else(|| false_start(cluster))
    {
        return Ok(ordinal);
    }
    if let Some(record) = cluster.trusted_record().filter(|record| record.follows_source()) {
        return next_of_standby(cluster, record);
    }
    let record =
        cluster.trusted_record().filter(|record| record.change.is_none() && cluster.acting_primary(record).is_some());
    let record = record.ok_or(RolloutWait::Primary)?;
    let at_once = holder_of_spent_claim(cluster, record).or_else(|| idle_replica(cluster, record));
    at_once.map_or_else(|| next_that_serves(cluster, record), Ok)
}

/// No member of a standby needs another, so only its clients are to be spared.
fn next_of_standby(cluster: &Cluster, record: &Record) -> Result<Ordinal, RolloutWait> {
    let is_staying = |ordinal: &Ordinal| !cluster.members[ordinal].pod_going;
    if let Some(idle) = outdated(cluster).filter(is_staying).find(|ordinal| {
        !cluster.members[ordinal].pod_ready && cluster.answering(*ordinal).is_some_and(|state| !state.open)
    }) {
        return Ok(idle);
    }
    let is_sound = |ordinal: &Ordinal| {
        is_staying(ordinal) && cluster.serves(record, *ordinal) && cluster.members[ordinal].pod_ready
    };
    if let Some(ordinal) = (0..cluster.replicas).find(|ordinal| !is_sound(ordinal)) {
        return Err(RolloutWait::Member(ordinal));
    }
    let losing_claim =
        (0..cluster.replicas).filter(|ordinal| cluster.replicas > 1 && cluster.members[ordinal].claim_deleted);
    outdated(cluster).chain(losing_claim).max().ok_or(RolloutWait::NothingToReplace)
}

fn outdated(cluster: &Cluster) -> impl Iterator<Item = Ordinal> {
    let members = cluster.members.iter().filter(|(_, member)| member.outdated && !member.claim_deleted);
    members.map(|(ordinal, _)| *ordinal)
}

/// While a new pod doesn't run, an old one that is only restarting is worth more than another like the new one.
fn is_lost(cluster: &Cluster, ordinal: Ordinal) -> bool {
    let new_ones_run = cluster.members.iter().all(|(ordinal, member)| member.outdated || !is_down(cluster, *ordinal));
    let member = &cluster.members[&ordinal];
    is_down(cluster, ordinal) && !member.pod_going && (new_ones_run || member.pod_stuck)
}

/// A backup of an earlier major version needs another image, and there is no data yet to lose.
fn awaits_restore(cluster: &Cluster, ordinal: Ordinal) -> bool {
    let is_idle = |state: &MemberState| {
        let has_failed = state.restore.as_ref().is_some_and(|restore| restore.problem.is_some());
        !state.has_data && (state.server != ServerState::Building || has_failed)
    };
    cluster.trusted_record().is_some_and(|record| record.is_creating() && record.origin == Origin::Restore)
        && cluster.answering(ordinal).is_some_and(is_idle)
        && !cluster.members[&ordinal].pod_going
}

/// The first record waits for a claim that a person has deleted, which goes only with its pod.
fn false_start(cluster: &Cluster) -> Option<Ordinal> {
    let is_empty = |ordinal| cluster.answering(ordinal).is_some_and(|state| !state.has_data && state.record.is_none());
    let mut members = cluster.members.iter().filter(|_| cluster.record.is_none());
    members
        .find(|(ordinal, member)| member.claim_deleted && !member.pod_going && is_empty(**ordinal))
        .map(|(ordinal, _)| *ordinal)
}

/// Scaling down and straight up again leaves a pod on a deleted claim, which no member can use and which goes only
/// with that pod. No commit rests on it, since it doesn't vote.
fn holder_of_spent_claim(cluster: &Cluster, record: &Record) -> Option<Ordinal> {
    (0..cluster.replicas).find(|ordinal| {
        let member = &cluster.members[ordinal];
        member.claim_deleted
            && !member.pod_going
            && !record.votes_from(*ordinal)
            && !cluster.is_foreign(record, *ordinal)
    })
}

/// A replica that runs and doesn't serve may be waiting for this very change, and replacing it takes nothing away.
fn idle_replica(cluster: &Cluster, record: &Record) -> Option<Ordinal> {
    // An agent of an earlier release would go on serving from indexes that its image can't read.
    let is_rebuilding = cluster.acting_primary(record).is_some_and(|primary| primary.data.changed_collations.is_some());
    let is_idle = |ordinal: Ordinal| {
        outdated(cluster).any(|outdated| outdated == ordinal)
            // One that is catching up acknowledges commits, and a restart would only set it back.
            && cluster.answering(ordinal).is_some_and(|state| !(state.stale && state.is_streaming()))
            && (is_rebuilding || !cluster.serves(record, ordinal))
            && !cluster.members[&ordinal].pod_going
    };
    let replicas = || (0..cluster.replicas).filter(|ordinal| Some(*ordinal) != record.primary_ordinal());
    let are_others_sound = replicas().all(|ordinal| is_idle(ordinal) || is_sound(cluster, record, ordinal));
    replicas().rfind(|ordinal| are_others_sound && is_idle(*ordinal))
}

fn next_that_serves(cluster: &Cluster, record: &Record) -> Result<Ordinal, RolloutWait> {
    if record.size != cluster.replicas {
        return Err(RolloutWait::Scaling);
    }
    if let Some(ordinal) = (0..cluster.replicas).find(|ordinal| !is_sound(cluster, record, *ordinal)) {
        return Err(RolloutWait::Member(ordinal));
    }
    // A deleted claim goes once its pod does. That is safe only while others hold every commit.
    let losing_claim =
        (0..cluster.replicas).filter(|ordinal| record.acks > 0 && cluster.members[ordinal].claim_deleted);
    let primary = record.primary_ordinal();
    let is_routing_busy = cluster.members.values().any(|member| member.just_ready);
    match outdated(cluster).chain(losing_claim).max_by_key(|ordinal| (Some(*ordinal) != primary, *ordinal)) {
        None => Err(RolloutWait::NothingToReplace),
        Some(_) if record.acks != cluster.full_acks() => Err(RolloutWait::Copies),
        // Only a rollout is looked at again when this wait ends. For a deleted claim alone, the Database is at rest.
        Some(ordinal) if Some(ordinal) == primary && cluster.members[&ordinal].outdated && is_routing_busy => {
            Err(RolloutWait::Routing)
        }
        Some(ordinal) if cluster.members[&ordinal].outdated && cluster.members[&ordinal].awaits_transactions => {
            Err(RolloutWait::Transactions)
        }
        Some(ordinal) => Ok(ordinal),
    }
}

pub(super) fn is_sound(cluster: &Cluster, record: &Record, ordinal: Ordinal) -> bool {
    let member = &cluster.members[&ordinal];
    let is_current = cluster.answering(ordinal).is_some_and(|state| has_caught_up(state, record));
    // One that hasn't taken up new parameters may yet ask for a restart, and its turn is before the primary's.
    let is_settled = is_current && !member.configuring;
    // It can serve only once a primary with its image has rebuilt the indexes, and acknowledges commits meanwhile.
    let awaits_rebuild = |state: &MemberState| state.data.could_rebuild && follows(state, record) && !state.leaving;
    if !member.outdated && cluster.answering(ordinal).is_some_and(awaits_rebuild) {
        return is_settled;
    }
    // The primary's image may be the very reason why it can't rebuild them.
    let fails_to_rebuild = |state: &MemberState| state.data.changed_collations.is_some() && state.problem.is_some();
    if member.outdated && cluster.answering(ordinal).is_some_and(|state| state.leads(record) && fails_to_rebuild(state))
    {
        return true;
    }
    // A sidecar that fails keeps its pod unready, and this rollout may be its cure.
    cluster.serves(record, ordinal) && is_settled && (member.pod_ready || (member.pod_stuck && member.outdated))
}

fn is_down(cluster: &Cluster, ordinal: Ordinal) -> bool {
    let runs = cluster.answering(ordinal).is_some_and(|state| state.problem.is_none());
    !runs && !cluster.members[&ordinal].pod_ready
}
