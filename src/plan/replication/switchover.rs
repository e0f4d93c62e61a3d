//! Moves a working primary: it steps down and sends all that it has, and then the usual election follows.

use std::time::Duration;

use super::{Blocked, Cluster, Decision, failover, follows, revise, rollout};
use crate::protocol::{ChangeKind, MemberId, MemberState, Record};

/// After this the election goes on without the primary's word. The fence keeps that safe.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(60);

pub fn begin(cluster: &Cluster, record: &Record, leader: &MemberState) -> Option<Record> {
    let candidates = || {
        let fit = |state: &&MemberState| follows(state, record) && cluster.unfit(record, state).is_none();
        cluster.answering_replicas(record).filter(fit)
    };
    let request = cluster.switchover_to.filter(|request| request.epoch == record.epoch);
    let requested = request.and_then(|request| candidates().find(|state| record.voters[&state.id] == request.ordinal));
    let (target, cause) = match requested {
        Some(target) => (target, "a person asked for it"),
        None => {
            let is_next = || rollout::next(cluster) == record.primary_ordinal();
            let cause = cluster.unfit(record, leader).or_else(|| is_next().then_some("its pod is to be replaced"))?;
            // One whose own pod is still to be replaced would have to hand over again.
            let is_outdated = |ordinal| cluster.members[&ordinal].outdated;
            (candidates().min_by_key(|state| (is_outdated(record.voters[&state.id]), record.voters[&state.id]))?, cause)
        }
    };
    let cause = format!("{} handed over because {cause}", cluster.names.pod(record.voters[&leader.id]));
    Some(revise(record, |next| next.change = Some(cluster.change(ChangeKind::Switchover, cause, Some(target.id)))))
}

pub fn finish(cluster: &Cluster, record: &Record, primary: MemberId) -> Decision {
    let waiting = Decision::Wait(Blocked::HandingOver(record.primary_ordinal().unwrap_or_default()));
    match cluster.answering_voter(record, primary) {
        Some(state) if state.leads(record) && cluster.elapsed(record) < HANDOVER_TIMEOUT => return waiting,
        Some(_) => {}
        None => {
            if let Err(blocked) = failover::check_replicas(cluster, record, primary) {
                return Decision::Wait(blocked);
            }
        }
    }
    record.change.clone().map_or(waiting, |change| Decision::Write(failover::fence(record, change)))
}
