//! The steps in which all members stop, convert their data side by side with the old, and start again.

use std::collections::BTreeSet;
use std::time::Duration;

use super::steps::{go_to, members_progress, revert, time_in_step};
use crate::plan::replication::revision::revise;
use crate::plan::replication::{Blocked, Cluster, Decision};
use crate::protocol::{MemberState, Record, Step, Upgrade};

/// How long a member may be silent while its container is started again with the new image.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);

/// Why the stopped members shouldn't wait any longer.
pub fn failure(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<String> {
    if record.primary.is_none() || (record.change.is_some() && upgrade.step.is_offline()) {
        return Some("the primary changed meanwhile".into());
    }
    let patience = if upgrade.step == Step::Stopping { cluster.settings.failover_timeout() } else { RESTART_PATIENCE };
    let members = record.members();
    let (_, lost) = members.iter().filter(|_| upgrade.step.is_offline()).find(|(id, ordinal)| {
        let member = cluster.members.get(ordinal);
        cluster.is_gone(record, **id) || member.is_none_or(|member| member.pod_going || member.silence >= patience)
    })?;
    Some(format!("{} was lost while the members were stopped", cluster.names.pod(*lost)))
}

pub fn decide(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<Decision> {
    let mut all = members_progress(cluster, record, upgrade).map(|(_, progress)| progress);
    let next = match upgrade.step {
        Step::Stopping => convert(cluster, record, upgrade),
        Step::Converting => {
            all.all(|its| its.is_some_and(|its| its.is_converted)).then(|| go_to(cluster, record, Step::Committed))
        }
        Step::Committed => is_stored(cluster, record).then(|| go_to(cluster, record, Step::Starting)),
        Step::Starting | Step::Reverting if is_starting_again(cluster, record, upgrade) => None,
        _ => return None,
    };
    Some(next.map_or(Decision::Wait(Blocked::Upgrading), Decision::Write))
}

/// A replica's files can stand in for the primary's only if it has replayed all the same log.
fn convert(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<Record> {
    let checkpoints = members_progress(cluster, record, upgrade).map(|(_, progress)| progress?.checkpoint);
    let checkpoints = checkpoints.collect::<Option<BTreeSet<_>>>()?;
    if checkpoints.len() > 1 {
        return Some(revert(cluster, record, Some("a replica stopped before it had all of the primary's log".into())));
    }
    // The deadline goes on running, since clients have been out since the last step.
    let (checkpoint, pods) = (checkpoints.first().copied(), cluster.members.keys().copied().collect());
    let converting = Upgrade { step: Step::Converting, checkpoint, pods, ..upgrade.clone() };
    Some(revise(record, |next| next.upgrade = Some(converting)))
}

/// A record that is lost is found again on the voters' volumes. If all of those are gone, the usual rules say so.
fn is_stored(cluster: &Cluster, record: &Record) -> bool {
    let has_it = |state: &MemberState| state.stamp() >= Some(record.stamp());
    record.voters.keys().any(|id| cluster.answering_voter(record, *id).is_some_and(has_it))
        || record.voters.keys().all(|id| cluster.is_gone(record, *id))
}

/// The members start together. That the primary or a replica is a moment late calls for no failover, and for no fewer
/// acknowledgements.
fn is_starting_again(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> bool {
    let Some(primary) = record.primary.filter(|_| record.change.is_none()) else { return false };
    let is_on_its_way = match cluster.answering_voter(record, primary) {
        Some(state) => !state.open && state.problem.is_none(),
        // Its container is started again with the old image.
        None => upgrade.step == Step::Reverting && upgrade.checkpoint.is_some(),
    };
    is_on_its_way && time_in_step(cluster, upgrade) < cluster.settings.stall_timeout()
}
