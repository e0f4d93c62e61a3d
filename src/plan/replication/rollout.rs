//! Picks the pod to replace: one that doesn't run, else a replica while all serve and have caught up, and the primary
//! last, after it has handed over.

use super::{Cluster, has_caught_up};
use crate::protocol::{Ordinal, Record};

pub fn pod_to_delete(cluster: &Cluster) -> Option<Ordinal> {
    // A primary that has replicas is replaced as one of them.
    let primary = cluster.trusted_record().and_then(Record::primary_ordinal).filter(|_| cluster.replicas > 1);
    next(cluster).filter(|ordinal| Some(*ordinal) != primary || is_down(cluster, *ordinal))
}

/// A trial is a new revision, with which no member has caught up at first. That must not call the switchover off.
pub(super) fn is_primary_next(cluster: &Cluster, record: &Record) -> bool {
    let is_due = |member: &super::Member| member.outdated || member.claim_deleted;
    let is_behind = |ordinal| cluster.answering(ordinal).is_some_and(|state| !has_caught_up(state, record));
    let primary = record.primary_ordinal();
    let trial_goes_on = record.trial.is_some()
        && primary.and_then(|ordinal| cluster.members.get(&ordinal)).is_some_and(is_due)
        && (0..cluster.replicas).any(is_behind);
    trial_goes_on || next(cluster) == primary
}

fn next(cluster: &Cluster) -> Option<Ordinal> {
    if cluster.suspended || !cluster.may_replace_pods {
        return None;
    }
    let outdated = cluster.members.iter().filter(|(_, member)| member.outdated && !member.claim_deleted);
    let mut wanted: Vec<_> = outdated.map(|(ordinal, _)| *ordinal).collect();
    // While a new pod doesn't run, an old one that is only restarting is worth more than another like it.
    let new_ones_run = cluster.members.iter().all(|(ordinal, member)| member.outdated || !is_down(cluster, *ordinal));
    let is_lost = |ordinal: &&Ordinal| {
        let member = &cluster.members[ordinal];
        is_down(cluster, **ordinal) && !member.pod_going && (new_ones_run || member.pod_stuck)
    };
    if let Some(lost) = wanted.iter().find(is_lost) {
        return Some(*lost);
    }
    let record =
        cluster.trusted_record().filter(|record| record.change.is_none() && cluster.leader(record).is_some())?;
    let is_sound = |ordinal| {
        let member = &cluster.members[&ordinal];
        let is_current = cluster.answering(ordinal).is_some_and(|state| has_caught_up(state, record));
        // One that hasn't taken up new parameters may yet ask for a restart, and its turn is before the primary's.
        cluster.serves(record, ordinal) && member.pod_ready && is_current && !member.configuring
    };
    // A replica that runs and doesn't serve may be waiting for this very change, and takes nothing away.
    let replicas = || (0..cluster.replicas).filter(|ordinal| Some(*ordinal) != record.primary_ordinal());
    let is_idle = |ordinal: &Ordinal| {
        wanted.contains(ordinal)
            // One that is catching up acknowledges commits, and a restart would only set it back.
            && cluster.answering(*ordinal).is_some_and(|state| !(state.stale && state.is_streaming()))
            && !cluster.serves(record, *ordinal)
            && !cluster.members[ordinal].pod_going
    };
    if replicas().all(|ordinal| is_idle(&ordinal) || is_sound(ordinal))
        && let Some(idle) = replicas().rfind(is_idle)
    {
        return Some(idle);
    }
    if record.size != cluster.replicas {
        return None;
    }
    // A deleted claim goes once its pod does. That is safe only while others hold every commit.
    if record.acks > 0 {
        wanted.extend((0..cluster.replicas).filter(|ordinal| cluster.members[ordinal].claim_deleted));
    }
    let next = wanted.into_iter().max_by_key(|ordinal| (Some(*ordinal) != record.primary_ordinal(), *ordinal))?;
    let is_early = Some(next) == record.primary_ordinal() && cluster.members.values().any(|member| member.just_ready);
    ((0..cluster.replicas).all(is_sound) && record.acks == cluster.replicas / 2 && !is_early).then_some(next)
}

fn is_down(cluster: &Cluster, ordinal: Ordinal) -> bool {
    let runs = cluster.answering(ordinal).is_some_and(|state| state.problem.is_none());
    !runs && !cluster.members[&ordinal].pod_ready
}
