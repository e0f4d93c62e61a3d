//! Decides which members are to acknowledge commits, and which only read.
//!
//! It adds voters, which is safe at once, and removes none: `quorum` does that when a marker has proven it safe.

use super::cluster::{Cluster, belongs, follows, has_moved_on};
use crate::protocol::{Capability, MemberId, MemberState, Ordinal, Record, ServerState};

pub fn assign(cluster: &Cluster, primary: &MemberState, next: &mut Record) {
    let mut unseated: Vec<_> = (0..cluster.replicas)
        .filter_map(|ordinal| Some((ordinal, cluster.answering(ordinal)?)))
        .filter(|(ordinal, state)| state.id != primary.id && may_join(cluster, next, *ordinal, state))
        .filter(|(_, state)| !next.enforce.members.contains(&state.id))
        .collect();
    // One that streams can acknowledge at once.
    unseated.sort_by_key(|(_, state)| !follows(state, next));

    let is_over = |(id, ordinal): (&MemberId, &Ordinal)| {
        cluster.is_gone(next, *id) || cluster.members.get(ordinal).is_none_or(|pod| pod.claim_deleted && pod.pod_going)
    };
    let readers = next.enforce.readers.iter().filter(|reader| !is_over(*reader));
    next.enforce.readers = readers.map(|(id, ordinal)| (*id, *ordinal)).collect();

    for (ordinal, state) in unseated {
        // It may miss the primary, whose commits may be waiting for this very member.
        let can_stand_in = state.is_streaming() && !state.leaving;
        if !has_free_seat(cluster, next)
            && let Some(lost) = lost_voter(cluster, next).filter(|_| can_stand_in)
        {
            next.enforce.members.remove(&lost);
        }
        if has_free_seat(cluster, next) {
            next.voters.insert(state.id, ordinal);
            next.enforce.members.insert(state.id);
            next.enforce.readers.remove(&state.id);
        } else if next.requires.contains(&Capability::Readers) {
            next.enforce.readers.insert(state.id, ordinal);
        }
    }
    // An election lets in every voter, also one that was about to lose its seat.
    if seated(cluster, next).count() > usize::from(cluster.most_voters) {
        let is_idle = |id: &MemberId| !cluster.answering_voter(next, *id).is_some_and(|state| follows(state, next));
        let replicas = seated(cluster, next).filter(|id| *id != primary.id);
        let surplus = replicas.max_by_key(|id| (is_idle(id), next.voters[id]));
        next.enforce.members.retain(|id| Some(*id) != surplus);
    }
}

fn may_join(cluster: &Cluster, record: &Record, ordinal: Ordinal, state: &MemberState) -> bool {
    // A deleted claim gets no new member, but one that is rebuilt there may be needed to acknowledge.
    (!cluster.members[&ordinal].claim_deleted || record.votes_from(ordinal))
        && state.has_data
        && state.server != ServerState::Building
        && belongs(state, record)
        && !record.rolled_back.contains(&state.id)
        && has_moved_on(state, record.epoch)
}

/// Those that are scaled away hold none, so that others take over from them before they go.
fn seated<'a>(cluster: &'a Cluster, record: &'a Record) -> impl Iterator<Item = MemberId> {
    record.enforce.members.iter().chain(&record.primary).copied().filter(|id| !cluster.is_scaled_away(record, *id))
}

fn has_free_seat(cluster: &Cluster, record: &Record) -> bool {
    seated(cluster, record).count() < usize::from(cluster.most_voters)
}

/// A replica that has been silent for longer than a restart takes, or that keeps failing. During an upgrade it keeps
/// its seat, since it may hold the way back.
fn lost_voter(cluster: &Cluster, record: &Record) -> Option<MemberId> {
    let is_lost = |id: &MemberId| match cluster.answering_voter(record, *id) {
        Some(state) => state.problem.is_some() && !follows(state, record),
        None => {
            let member = record.voters.get(id).and_then(|ordinal| cluster.members.get(ordinal));
            member.is_some_and(|member| member.silence >= cluster.settings.stall_timeout())
        }
    };
    let staying = record.enforce.members.iter().copied().filter(|id| !cluster.is_scaled_away(record, *id));
    staying.filter(|_| record.upgrade.is_none()).find(is_lost)
}
