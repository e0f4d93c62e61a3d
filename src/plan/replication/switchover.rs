//! Moves a working primary: it steps down and sends all that it has, and then the usual election follows.
//!
//! A replica's lag says nothing of a long statement that it has only just begun to apply. So a trial comes first: a
//! new revision, whose marker the successor must apply within the failover timeout.

use std::time::Duration;

use super::cluster::follows;
use super::revision::revise;
use super::{Blocked, Cluster, Decision, failover, rollout};
use crate::protocol::{ChangeKind, MemberId, MemberState, Record, StreamState};

/// After this the election goes on without the primary's word. The fence keeps that safe.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(60);
/// A primary whose pod is stopping goes soon in any case, and a handover is then the shorter outage.
const LEAVING_TRIAL: Duration = Duration::from_secs(15);

/// The record that begins, repeats or drops the trial, or that hands over.
pub(super) fn advance(cluster: &Cluster, record: &Record, primary: &MemberState) -> Option<Record> {
    let with_trial = |trial| Some(revise(record, |next| next.trial = trial));
    let Some((candidates, cause)) = wanted(cluster, record, primary) else {
        return record.trial.and_then(|_| with_trial(None));
    };
    if record.trial.is_none() {
        return with_trial(Some(cluster.now));
    }
    let is_out_of_time = primary.leaving && trial_time(cluster, record) > Some(LEAVING_TRIAL);
    let has_passed = |state: &&MemberState| state.marker >= Some(record.stamp()) || is_out_of_time;
    // One whose own pod is still to be replaced would have to hand over again.
    let target = candidates.into_iter().filter(has_passed).min_by_key(|state| {
        let ordinal = record.voters[&state.id];
        (state.lacks_stream(), cluster.members[&ordinal].outdated, ordinal)
    })?;
    // The successor's first commit waits for that many others, of which the old primary is one.
    if cluster.answering_replicas(record).filter(has_passed).count() < record.enforce.acks.into() {
        return None;
    }
    if is_overdue(cluster, record) && !primary.leaving {
        return with_trial(Some(cluster.now));
    }
    let cause = format!("{} handed over because {cause}", cluster.names.pod(record.voters[&primary.id]));
    let change = cluster.change(ChangeKind::Switchover, cause, Some(target.id));
    Some(revise(record, |next| (next.change, next.trial) = (Some(change), None)))
}

fn trial_time(cluster: &Cluster, record: &Record) -> Option<Duration> {
    (cluster.now - record.trial?).to_std().ok()
}

/// Whether a switchover is due, and waits because the replicas haven't applied a marker in time.
pub fn is_overdue(cluster: &Cluster, record: &Record) -> bool {
    trial_time(cluster, record) > Some(cluster.settings.failover_timeout())
}

/// If the primary should hand over: to which members it could, and why.
fn wanted<'a>(
    cluster: &'a Cluster,
    record: &'a Record,
    primary: &MemberState,
) -> Option<(Vec<&'a MemberState>, &'static str)> {
    // A primary that is leaving goes in any case, and a stream that is lost has nothing more to lose.
    let is_live = |stream: &StreamState| matches!(stream, StreamState::Idle | StreamState::Active);
    let keeps_streams = |state: &MemberState| {
        let mut live = primary.streams.iter().filter(|(_, stream)| is_live(stream));
        primary.leaving || live.all(|(name, _)| state.streams.get(name) == Some(&StreamState::Covered))
    };
    let fit =
        |state: &&MemberState| follows(state, record) && cluster.unfit(record, state).is_none() && keeps_streams(state);
    let candidates: Vec<_> = cluster.answering_replicas(record).filter(fit).collect();
    let request = cluster.switchover_to.filter(|request| request.epoch == record.epoch);
    let is_requested =
        |state: &&&MemberState| request.is_some_and(|request| request.ordinal == record.voters[&state.id]);
    if let Some(requested) = candidates.iter().find(is_requested) {
        return Some((vec![requested], "a person asked for it"));
    }
    let is_next = || rollout::is_primary_next(cluster, record);
    let cause = cluster.unfit(record, primary).or_else(|| is_next().then_some("its pod is to be replaced"))?;
    (!candidates.is_empty()).then_some((candidates, cause))
}

pub(super) fn finish(cluster: &Cluster, record: &Record, primary: MemberId) -> Decision {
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
    record.change.clone().map_or(waiting, |change| Decision::Write(failover::begin_election(record, change)))
}
