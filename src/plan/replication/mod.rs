//! Takes the record and what the members say, and gives the next record, or the reason to wait.
//!
//! Every decision here is one write of the record. Nothing else happens until that write has succeeded.

mod bootstrap;
mod cluster;
mod decision;
mod failover;
mod quorum;
mod revision;
mod rollback;
pub mod rollout;
mod seats;
mod standby;
pub mod switchover;
mod upgrade;

use self::cluster::follows;
pub use self::cluster::{Beginning, Cluster, Member, Permit, Request, StandbyRequest, UpgradeRequest};
pub use self::decision::{Blocked, Decision};
use self::revision::revise;
use crate::protocol::{Capability, MemberId, MemberState, Record, ServerState};

pub fn decide(cluster: &Cluster) -> Decision {
    let decision = decide_unless_suspended(cluster);
    let record = if let Decision::Write(next) = &decision { Some(next) } else { cluster.trusted_record() };
    record.and_then(|record| too_old_agents(cluster, record)).map_or(decision, Decision::Wait)
}

/// An agent gets the record as soon as it connects. So before a record first needs something, every agent must have
/// said that it has it, and one that hasn't been heard counts as too old.
fn too_old_agents(cluster: &Cluster, record: &Record) -> Option<Blocked> {
    record.requires.iter().find_map(|needed| {
        let is_new = !cluster.trusted_record().is_some_and(|stored| stored.requires.contains(needed));
        let is_too_old =
            |member: &Member| member.state.as_ref().map_or(is_new, |state| !state.capabilities.contains(needed));
        let too_old = cluster.members.iter().filter(|(_, member)| is_too_old(member));
        let pods: Vec<_> = too_old.map(|(ordinal, _)| *ordinal).collect();
        (!pods.is_empty()).then(|| Blocked::AgentTooOld { pods, lacks: needed.clone() })
    })
}

fn decide_unless_suspended(cluster: &Cluster) -> Decision {
    let (decision, record) = (decide_freely(cluster), cluster.trusted_record());
    let is_held = cluster.suspended && !record.is_some_and(Record::is_in_transition);
    if !is_held || !matches!(decision, Decision::Write(_)) {
        return decision;
    }
    let works = |acting: &MemberState| acting.server == ServerState::Running && !acting.is_stalled();
    let has_primary = record.and_then(|record| cluster.acting_primary(record)).is_some_and(works);
    if has_primary { Decision::Keep } else { Decision::Wait(Blocked::Suspended) }
}

fn decide_freely(cluster: &Cluster) -> Decision {
    let Some(record) = cluster.trusted_record() else {
        return bootstrap::without_record(cluster);
    };
    if record.standby.is_some() {
        return standby::decide(cluster, record);
    }
    if let Some(distrusting) = rollback::give_up_member(cluster, record) {
        return Decision::Write(distrusting);
    }
    if let Some(decision) = upgrade::overrule(cluster, record) {
        return decision;
    }
    let decision = match record.primary {
        None => failover::elect(cluster, record),
        Some(primary) if record.is_creating() => bootstrap::initialise(cluster, record, primary),
        Some(primary) if record.handing_over() => switchover::finish(cluster, record, primary),
        Some(primary) => with_primary(cluster, record, primary),
    };
    match decision {
        Decision::Wait(ref blocked) if blocked.forceable_epoch().is_some() => {
            failover::force(cluster, record).map_or(decision, Decision::Write)
        }
        decision => decision,
    }
}

fn with_primary(cluster: &Cluster, record: &Record, primary: MemberId) -> Decision {
    let acting = cluster.acting_primary(record);
    // Only a primary that answers can be told. Lowering `acks` for a dead one would give up its failover.
    if let Some(adjusted) = acting.and_then(|acting| quorum::adjust(cluster, record, acting)) {
        return Decision::Write(adjusted);
    }
    if let Some(cause) = failover::suspicion(cluster, record, primary) {
        return failover::begin(cluster, record, primary, cause);
    }
    let Some(acting) = acting else {
        return Decision::Wait(Blocked::PrimaryStarting(record.primary_ordinal().unwrap_or_default()));
    };
    // A rebuild of indexes may take hours, and pods must be replaceable meanwhile.
    if record.change.is_some() && (acting.open || acting.data.changed_collations.is_some()) {
        return Decision::Write(revise(record, |next| next.change = None));
    }
    if record.importing && acting.import.as_ref().is_some_and(|import| import.step.is_open()) {
        return Decision::Write(revise(record, |next| next.importing = false));
    }
    if cluster.wants_readers && !record.requires.contains(&Capability::Readers) && cluster.all_can(&Capability::Readers)
    {
        return Decision::Write(revise(record, |next| next.requires.extend([Capability::Readers])));
    }
    if let Some(next) = standby::demote(cluster, record, acting) {
        return Decision::Write(next);
    }
    if let Some(next) = switchover::advance(cluster, record, acting) {
        return Decision::Write(next);
    }
    if record.size != cluster.replicas && quorum::is_complete(cluster, record) {
        return Decision::Write(revise(record, |next| next.size = cluster.replicas));
    }
    if let Some(next) = upgrade::advance(cluster, record, acting) {
        return Decision::Write(next);
    }
    if needs_marker(cluster, record) {
        return Decision::Write(revise(record, |_| {}));
    }
    Decision::Keep
}

/// Whether a rollout or a higher `acks` waits for a new revision, whose marker shows when a replica has caught up.
fn needs_marker(cluster: &Cluster, record: &Record) -> bool {
    let is_rolling =
        record.upgrade.is_some() || cluster.members.values().any(|member| member.outdated || member.claim_deleted);
    let is_unproven = |state: &MemberState| follows(state, record) && state.joined >= Some(record.stamp());
    let mut replicas = cluster.answering_replicas(record).chain(cluster.answering_readers(record));
    (is_rolling || record.enforce.acks < cluster.full_acks()) && replicas.any(is_unproven)
}
