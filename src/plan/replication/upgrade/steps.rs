//! The writes and the questions that both ways of upgrading share.

use std::time::Duration;

use crate::plan::replication::Cluster;
use crate::plan::replication::revision::revise;
use crate::protocol::{MemberState, Ordinal, Record, Step, Upgrade, UpgradeProgress};

/// The next revision, with the deadline running anew.
pub fn take_step(cluster: &Cluster, record: &Record, edit: impl FnOnce(&mut Upgrade)) -> Record {
    revise(record, |next| {
        let Some(upgrade) = &mut next.upgrade else { return };
        upgrade.since = cluster.now;
        edit(upgrade);
        if upgrade.step.is_past_return() {
            (next.series, next.upgraded_in) = (Some(cluster.engine.series(&upgrade.to.version)), Some(upgrade.attempt));
        }
    })
}

pub fn go_to(cluster: &Cluster, record: &Record, step: Step) -> Record {
    take_step(cluster, record, |upgrade| upgrade.step = step)
}

/// `failure` is `None` if the spec asks for it.
pub fn revert(cluster: &Cluster, record: &Record, failure: Option<String>) -> Record {
    take_step(cluster, record, |upgrade| {
        (upgrade.step, upgrade.failure) = (Step::Reverting, failure);
        // Their old data is whole, so they all go back at once.
        if upgrade.stops_all {
            upgrade.pods.clear();
        }
    })
}

pub fn time_in_step(cluster: &Cluster, upgrade: &Upgrade) -> Duration {
    (cluster.now - upgrade.since).to_std().unwrap_or_default()
}

pub fn is_overdue(cluster: &Cluster, upgrade: &Upgrade) -> bool {
    time_in_step(cluster, upgrade).as_secs() >= upgrade.deadline_seconds.into()
}

pub fn progress<'a>(state: &'a MemberState, upgrade: &Upgrade) -> Option<&'a UpgradeProgress> {
    state.upgrade.as_ref().filter(|progress| progress.attempt == upgrade.attempt)
}

/// Each member's pod, and how far it has got if it says so.
pub fn members_progress<'a>(
    cluster: &'a Cluster,
    record: &'a Record,
    upgrade: &'a Upgrade,
) -> impl Iterator<Item = (Ordinal, Option<&'a UpgradeProgress>)> {
    record.members().into_iter().map(move |(id, ordinal)| {
        let state = cluster.answering(ordinal).filter(|_| !cluster.is_gone(record, id));
        (ordinal, state.and_then(|state| progress(state, upgrade)))
    })
}
