//! Changes who may acknowledge a commit and how many must, without ever breaking the record's invariant.
//!
//! Whatever the primary may be enforcing, old or new, has its members among `voters` and needs at least `acks`.
//! So adding a voter and lowering `acks` are recorded at once. The reverse is recorded only after a marker proves
//! that the primary enforces it, and that enough voters hold all that came before.

use super::cluster::{Cluster, follows, has_caught_up};
use super::revision::revise;
use super::seats;
use crate::api::Durability;
use crate::protocol::{MemberState, Record, ServerState};

pub fn adjust(cluster: &Cluster, record: &Record, primary: &MemberState) -> Option<Record> {
    let wanted = revise(record, |next| {
        next.enforce.members.retain(|id| !cluster.is_gone(record, *id));
        seats::assign(cluster, primary, next);
        drop_scaled_away(cluster, record, primary, next);
        next.enforce.acks = acks_to_enforce(cluster, record, primary, next);
        next.acks = next.acks.min(next.enforce.acks);
    });
    if wanted.enforce != record.enforce {
        return Some(wanted);
    }
    let holds_marker = |state: &&MemberState| state.marker >= Some(record.stamp());
    let is_proven =
        holds_marker(&primary) && count(acknowledgers(cluster, record).filter(holds_marker)) >= record.enforce.acks;
    (!is_settled(record) && is_proven).then(|| {
        revise(record, |next| {
            next.voters.retain(|id, _| *id == primary.id || record.enforce.members.contains(id));
            next.acks = record.enforce.acks;
        })
    })
}

/// Whether exactly the members asked for serve, and as many vote as may, with the full number of acknowledgements.
pub fn is_complete(cluster: &Cluster, record: &Record) -> bool {
    // A sidecar that fails keeps the pod of a sound member unready.
    let has_started =
        |ordinal| cluster.members.get(&ordinal).is_some_and(|member| member.pod_ready || member.pod_stuck);
    let in_place = |ordinal| cluster.serves(record, ordinal) && has_started(ordinal);
    is_settled(record)
        && record.acks == cluster.full_acks()
        && record.voters.len() == usize::from(cluster.seats())
        && (0..cluster.replicas).all(in_place)
}

fn is_settled(record: &Record) -> bool {
    record.acks == record.enforce.acks && record.voters.len() == record.enforce.members.len() + 1
}

fn count<T>(items: impl Iterator<Item = T>) -> u8 {
    items.count().try_into().unwrap_or(u8::MAX)
}

fn acknowledgers<'a>(cluster: &'a Cluster, record: &'a Record) -> impl Iterator<Item = &'a MemberState> {
    cluster.answering_replicas(record).filter(|state| record.enforce.members.contains(&state.id))
}

/// Members that are scaled away go on acknowledging until those that stay can do without them.
fn drop_scaled_away(cluster: &Cluster, record: &Record, primary: &MemberState, next: &mut Record) {
    let stays = |id| !cluster.is_scaled_away(record, id);
    let staying = count(acknowledgers(cluster, record).filter(|state| stays(state.id) && follows(state, record)));
    if stays(primary.id) && staying >= record.enforce.acks.min(cluster.full_acks()) {
        next.enforce.members.retain(|id| stays(*id));
    }
}

fn acks_to_enforce(cluster: &Cluster, record: &Record, primary: &MemberState, next: &Record) -> u8 {
    let target = cluster.full_acks();
    let replicas = || acknowledgers(cluster, next).filter(|state| !state.leaving);
    // Raising it for a replica that is still catching up would stall every commit until it has.
    let caught_up = count(replicas().filter(|state| follows(state, record) && has_caught_up(state, record)));
    // While members are added, commits wait for no more than those that are there call for.
    let is_growing = (1..cluster.seats()).contains(&record.size);
    let acks = record.enforce.acks.max(if is_growing { caught_up.div_ceil(2) } else { caught_up }).min(target);

    // If several miss the primary, the primary is what was cut off, and a failover is the better cure. The operator
    // counts among them well before its own timeout, which a lone replica's may precede by a heartbeat.
    let silence =
        record.primary_ordinal().and_then(|ordinal| cluster.members.get(&ordinal)).map(|member| member.silence);
    let operator_misses = silence >= Some(cluster.settings.failover_timeout() / 2);
    let primary_cut_off = replicas().filter(|state| state.primary_silent).count() + usize::from(operator_misses) >= 2;
    if cluster.durability == Durability::Required || primary_cut_off {
        return acks;
    }
    let can_acknowledge = |state: &&MemberState| {
        let in_touch = if primary.is_stalled() { state.is_streaming() } else { !state.primary_silent };
        state.server == ServerState::Running && in_touch
    };
    acks.min(count(replicas().filter(can_acknowledge)))
}
