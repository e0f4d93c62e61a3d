//! Takes the maintenance windows and the clock, and gives what may begin now.

use chrono::{DateTime, TimeDelta, Utc};

use super::claims;
use crate::api::{DatabaseStatus, MaintenanceStatus, Operation};
use crate::plan::Snapshot;
use crate::plan::replication::{Cluster, rollout};

/// An upgrade's rehearsal touches no member, so it begins this long before a window. It stays fresh for an hour.
const REHEARSAL_LEAD: TimeDelta = TimeDelta::minutes(45);

#[derive(Default)]
pub struct MaintenanceFacts {
    /// `None` without windows. Its `pending` has only the rollout.
    pub status: Option<MaintenanceStatus>,
    pub is_closed: bool,
    pub holds_rehearsal: bool,
    /// It is closed, and no rollout has begun.
    pub holds_rollout: bool,
    /// The next moment at which that changes.
    pub alarm: Option<DateTime<Utc>>,
}

/// A pod whose replacement has to wait no longer counts as outdated in `cluster`.
pub fn apply(snapshot: &Snapshot, stored: &DatabaseStatus, cluster: &mut Cluster) -> MaintenanceFacts {
    let Snapshot { desired, children, now, .. } = snapshot;
    if !desired.maintenance.is_given() {
        return MaintenanceFacts::default();
    }
    // While the windows are refused, there is none.
    let windows = desired.maintenance.get();
    let next_window = windows.and_then(|windows| windows.schedule.after(*now));
    let open_until = windows.and_then(|windows| {
        let starts =
            windows.schedule.after(*now - windows.duration).into_iter().chain(desired.maintain_at.get().copied());
        // A person's clock may be a little ahead of ours.
        let has_begun = |start: &DateTime<Utc>| {
            start <= now || (Some(start) == desired.maintain_at.get() && *start - *now < TimeDelta::minutes(1))
        };
        starts.filter(has_begun).map(|start| start + windows.duration).filter(|end| end > now).max()
    });
    let next_window = next_window.into_iter().chain(desired.maintain_at.get().copied().filter(|at| at > now)).min();
    // No client depends on a Database that has yet to be complete.
    let is_closed = open_until.is_none() && stored.is_established();
    let was_rolling = stored.maintenance.as_ref().is_some_and(|status| status.rolling);
    let goes_on = was_rolling && stored.lifecycle.is_some_and(|lifecycle| lifecycle.operation != Operation::Idle);
    let holds_rollout = is_closed && !goes_on;
    let mut deferred = Vec::new();
    for (ordinal, member) in cluster.members.iter_mut().filter(|(_, member)| holds_rollout && member.outdated) {
        let claim = children.claims.get(&desired.names.claim(*ordinal)).zip(children.pod(*ordinal));
        // A pod that doesn't serve may need this very change, and a full volume can't wait to grow.
        member.outdated =
            !member.pod_ready || claim.is_some_and(|(claim, pod)| claims::awaits_new_pod(claim, pod, *now));
        deferred.extend((!member.outdated).then(|| desired.names.pod(*ordinal)));
    }
    let pending = (!deferred.is_empty()).then(|| format!("replacing {}", deferred.join(", "))).into_iter().collect();
    let lead = next_window.map(|start| start - REHEARSAL_LEAD);
    MaintenanceFacts {
        status: Some(MaintenanceStatus {
            pending,
            next_window,
            open_until,
            rolling: goes_on || (!holds_rollout && rollout::pod_to_delete(cluster).is_ok()),
        }),
        is_closed,
        holds_rehearsal: is_closed && lead.is_none_or(|lead| lead > *now),
        holds_rollout,
        alarm: [lead, next_window, open_until].into_iter().flatten().filter(|alarm| alarm > now).min(),
    }
}
