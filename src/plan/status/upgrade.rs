//! Takes the record's upgrade, or else how its rehearsal stands, and gives `status.upgrade`.

use chrono::SubsecRound;

use super::conditions::Explanation;
use crate::api::{Hold, Reason, UpgradeStatus, UpgradeStep};
use crate::plan::Facts;
use crate::plan::facts::rehearsal::failure_message;
use crate::protocol::{Record, Step, Upgrade};

/// `record` is the one that this pass writes or leaves standing.
pub fn of(facts: &Facts, record: Option<&Record>) -> Option<UpgradeStatus> {
    let (cluster, known) = (&facts.cluster, facts.rehearsal.status.clone());
    let before = cluster.trusted_record().and_then(|record| record.upgrade.as_ref());
    let (upgrade, (step, message)) = match (before, record.and_then(|record| record.upgrade.as_ref())) {
        (_, Some(upgrade)) => (upgrade, under_way(facts, upgrade)),
        (Some(upgrade), None) => (upgrade, ended(facts, upgrade)),
        // A Database that is put back from a copy brings that copy's status.
        (None, None) => return known.filter(|known| record.is_none() || !is_recorded(known.step)),
    };
    let (from, to, now) = (upgrade.from.version.clone(), upgrade.to.version.clone(), cluster.now.trunc_subsecs(0));
    let fresh = UpgradeStatus {
        from,
        to,
        step,
        since: now,
        message: String::new(),
        committed_at: None,
        rehearsal: None,
        request: None,
    };
    let mut status = known.filter(|known| known.to == fresh.to).unwrap_or(fresh).entering(step, message, now);
    status.committed_at = upgrade.step.is_past_return().then(|| status.committed_at.unwrap_or(now));
    // Only a failure is remembered, so that it isn't repeated.
    status.request.take_if(|_| matches!(step, UpgradeStep::Completed | UpgradeStep::Reverted));
    Some(status)
}

/// Whether only a record can be at this step.
fn is_recorded(step: UpgradeStep) -> bool {
    use UpgradeStep::{Completed, Failed, Rehearsed, Rehearsing, Reverted, Waiting};
    !matches!(step, Waiting | Rehearsing | Rehearsed | Completed | Reverted | Failed)
}

fn under_way(facts: &Facts, upgrade: &Upgrade) -> (UpgradeStep, String) {
    let (step, doing) = match upgrade.step {
        Step::Preparing => (UpgradeStep::Preparing, "the members are getting ready, and go on serving"),
        Step::Stopping => (UpgradeStep::Stopping, "the members are being stopped"),
        Step::Converting => {
            (UpgradeStep::Converting, "the data is being converted; setting spec.version back still loses nothing")
        }
        Step::Committed => (UpgradeStep::Committed, "the data is converted, and there is no way back"),
        Step::Starting => (UpgradeStep::Starting, "the members are starting on the new version"),
        Step::Rolling => (UpgradeStep::Rolling, "the replicas take the new version one at a time"),
        Step::Switching => (UpgradeStep::Switching, "the primary is handing over to a member of the new version"),
        Step::Switched if facts.snapshot.desired.upgrade.hold_at.is_some() => (
            UpgradeStep::Switched,
            "it serves on the new version; remove spec.upgrade.holdAt to go on, or set spec.version back to return",
        ),
        Step::Switched => (UpgradeStep::Switched, "it serves on the new version; waiting for every member to catch up"),
        Step::Finishing => (UpgradeStep::Finishing, "the last members and the statistics follow; there is no way back"),
        Step::Reverting => (UpgradeStep::Reverting, "it is going back to the old version"),
    };
    let cause = upgrade.failure.as_ref().filter(|_| step == UpgradeStep::Reverting);
    (step, cause.map_or(doing.into(), |cause| format!("{doing}: {cause}")))
}

fn ended(facts: &Facts, upgrade: &Upgrade) -> (UpgradeStep, String) {
    let back = format!("it went back to {}, with nothing lost", upgrade.from.version);
    let has_archive = facts.snapshot.desired.backup.get().is_some_and(|backup| backup.spec.bucket().is_some());
    match (upgrade.step, &upgrade.failure) {
        (Step::Reverting, Some(cause)) => (UpgradeStep::Failed, failure_message(&back, cause)),
        (Step::Reverting, None) => (UpgradeStep::Reverted, back),
        _ if has_archive && facts.cluster.engine.profile().upgrades_offline => {
            let hole = "the moments from committedAt until the next backup has ended can't be restored";
            (UpgradeStep::Completed, format!("it runs {}; {hole}", upgrade.to.version))
        }
        _ => (UpgradeStep::Completed, format!("it runs {}", upgrade.to.version)),
    }
}

/// Whether it rests where the spec asks it to.
pub fn is_held(facts: &Facts, status: &UpgradeStatus) -> bool {
    match (status.step, facts.snapshot.desired.upgrade.hold_at) {
        (UpgradeStep::Rehearsed, hold) => hold == Some(Hold::Rehearsed),
        (step, hold) => step == UpgradeStep::Switched && hold.is_some(),
    }
}

/// For `Reconciling`. `None` once it has ended, and while it is held.
pub fn progress(facts: &Facts, status: &UpgradeStatus) -> Option<Explanation> {
    let reason = match status.step {
        UpgradeStep::Completed | UpgradeStep::Reverted | UpgradeStep::Failed => return None,
        _ if is_held(facts, status) => return None,
        UpgradeStep::Waiting | UpgradeStep::Rehearsed if facts.maintenance.is_closed => return None,
        UpgradeStep::Rehearsing => Reason::Rehearsing,
        _ => Reason::Upgrading,
    };
    Some(Explanation::new(reason, format!("upgrading from {} to {}: {}", status.from, status.to, status.message)))
}
