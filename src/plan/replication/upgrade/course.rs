//! An upgrade's beginning and its end, and when it is given up.

use std::time::Duration;

use super::steps::{go_to, is_overdue, members_progress, progress, revert, time_in_step};
use super::{offline, rolling};
use crate::plan::replication::cluster::has_caught_up;
use crate::plan::replication::revision::revise;
use crate::plan::replication::{Cluster, Decision, quorum};
use crate::protocol::{Capability, MemberState, Record, Step, Upgrade};

/// The members serve meanwhile, so the user's deadline doesn't count here.
const PREPARATION: Duration = Duration::from_mins(15);

/// What the upgrade decides in place of the usual rules, if anything.
pub fn overrule(cluster: &Cluster, record: &Record) -> Option<Decision> {
    let upgrade = record.upgrade.as_ref()?;
    if !upgrade.step.is_past_return() && upgrade.step != Step::Reverting {
        if cluster.upgrade.as_ref().is_none_or(|request| request.image != upgrade.to.image) {
            return Some(Decision::Write(revert(cluster, record, None)));
        }
        if let Some(failure) = failure(cluster, record, upgrade) {
            return Some(Decision::Write(revert(cluster, record, Some(failure))));
        }
    }
    // Other changes wait for its end, and one of them may be what lets a primary start.
    if cluster.acting_primary(record).is_none() && is_overdue(cluster, upgrade) && has_nothing_left(cluster, upgrade) {
        return Some(Decision::Write(end(record)));
    }
    match upgrade.stops_all {
        true => offline::decide(cluster, record, upgrade),
        false => rolling::call_back_voter(cluster, record, upgrade)
            .or_else(|| rolling::help_primary_open(cluster, record, upgrade))
            .map(Decision::Write),
    }
}

fn failure(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> Option<String> {
    let reported = members_progress(cluster, record, upgrade).find_map(|(ordinal, progress)| {
        Some(format!("{}: {}", cluster.names.pod(ordinal), progress?.failure.as_ref()?))
    });
    let late = match upgrade.step {
        Step::Preparing => {
            (time_in_step(cluster, upgrade) >= PREPARATION).then(|| "the members didn't get ready".into())
        }
        Step::Switched => None,
        _ => is_overdue(cluster, upgrade).then(|| {
            format!("it passed its deadline of {} s; raise spec.upgrade.deadlineSeconds", upgrade.deadline_seconds)
        }),
    };
    reported.or(late).or_else(|| match upgrade.stops_all {
        true => offline::failure(cluster, record, upgrade),
        false => rolling::failure(cluster, upgrade),
    })
}

/// The next step, while the primary serves and the usual rules have nothing to write.
pub fn advance(cluster: &Cluster, record: &Record, primary: &MemberState) -> Option<Record> {
    if !primary.open || record.change.is_some() {
        return None;
    }
    let Some(upgrade) = &record.upgrade else { return begin(cluster, record, primary) };
    match upgrade.step {
        Step::Preparing => is_prepared(cluster, record, upgrade)
            .then(|| go_to(cluster, record, if upgrade.stops_all { Step::Stopping } else { Step::Rolling })),
        Step::Starting => Some(go_to(cluster, record, Step::Finishing)),
        _ if is_done(cluster, record, upgrade, primary) => Some(end(record)),
        _ if upgrade.stops_all || upgrade.step.is_past_return() => None,
        _ => rolling::advance(cluster, record, upgrade, primary),
    }
}

fn begin(cluster: &Cluster, record: &Record, primary: &MemberState) -> Option<Record> {
    let request = cluster.upgrade.as_ref()?;
    let rehearsed = request.rehearsed.clone().filter(|_| quorum::is_complete(cluster, record))?;
    let stops_all = cluster.engine.profile().upgrades_offline || cluster.replicas == 1;
    let spare_seconds = if stops_all { 120 } else { 600 };
    Some(revise(record, |next| {
        next.requires.insert(Capability::Upgrades);
        next.series = Some(cluster.engine.series(&primary.version));
        next.upgrade = Some(Upgrade {
            attempt: record.stamp(),
            from: rehearsed.from,
            to: rehearsed.to,
            stops_all,
            step: Step::Preparing,
            since: cluster.now,
            deadline_seconds: request
                .deadline_seconds
                .unwrap_or(rehearsed.seconds.saturating_mul(3).saturating_add(spare_seconds)),
            needs_bytes: rehearsed.needs_bytes,
            pods: Default::default(),
            checkpoint: None,
            failure: None,
        });
    }))
}

fn is_prepared(cluster: &Cluster, record: &Record, upgrade: &Upgrade) -> bool {
    quorum::is_complete(cluster, record)
        && members_progress(cluster, record, upgrade).all(|(_, progress)| progress.is_some_and(|its| its.is_prepared))
        && cluster
            .answering_replicas(record)
            .chain(cluster.answering_readers(record))
            .all(|state| has_caught_up(state, record))
}

/// A member that is down for long is not waited for. It finds its way by the record's `series`.
fn is_done(cluster: &Cluster, record: &Record, upgrade: &Upgrade, primary: &MemberState) -> bool {
    let series = cluster.engine.series(&upgrade.release_in_force().version);
    let has_series = |state: &MemberState| cluster.engine.series(&state.version) == series;
    let mut replicas = cluster.answering_replicas(record).chain(cluster.answering_readers(record));
    let is_whole = quorum::is_complete(cluster, record) && replicas.all(has_series);
    let is_analysed = upgrade.step == Step::Reverting || progress(primary, upgrade).is_some_and(|its| its.is_analysed);
    has_nothing_left(cluster, upgrade)
        && has_series(primary)
        && is_analysed
        && (is_whole || is_overdue(cluster, upgrade))
}

/// Whether every pod, and every pod to come, has the image on which it ends.
fn has_nothing_left(cluster: &Cluster, upgrade: &Upgrade) -> bool {
    let is_decided = match upgrade.step {
        Step::Starting | Step::Finishing => true,
        step => step == Step::Reverting && upgrade.pods.is_empty(),
    };
    is_decided && cluster.has_recorded_images && cluster.may_replace_pods
}

fn end(record: &Record) -> Record {
    revise(record, |next| next.upgrade = None)
}
