//! What going into hibernation, and waking from it, depend on.

use chrono::{DateTime, Utc};

use crate::api::{Desired, Problem, Reason};
use crate::plan::Children;
use crate::plan::children::{is_deleted, is_older};
use crate::plan::replication::Cluster;

/// For this many seconds after waking, a primary that doesn't serve yet is waited for and not replaced.
const WAKING_GRACE: i64 = 30;

/// A deleted claim goes as soon as its pod stops, and may hold the only copy.
pub fn problem(desired: &Desired, children: &Children, cluster: &Cluster) -> Option<Problem> {
    let record = cluster.record.as_ref().filter(|_| desired.hibernate)?;
    if record.importing {
        return Some(Problem::new(
            Reason::Importing,
            "spec.hibernate: waiting for the import to end, whose source would keep its log for us",
        ));
    }
    if record.upgrade.is_some() {
        let message =
            "spec.hibernate: waiting for the major upgrade to end; if it is held, let it go on or take it back";
        return Some(Problem::new(Reason::Upgrading, message));
    }
    let mut deleted = children.data_claims().filter(|(_, claim)| is_deleted(*claim)).map(|(ordinal, _)| ordinal);
    let ordinal = deleted
        .find(|ordinal| record.votes_from(*ordinal) && children.pod(*ordinal).is_some_and(|pod| !is_deleted(pod)))?;
    let message =
        format!("spec.hibernate: waiting until the deleted claim {} is replaced", desired.names.claim(ordinal));
    Some(Problem::new(Reason::ClaimDeleted, message))
}

pub fn is_stopped(children: &Children) -> bool {
    let size = children.stateful_set().and_then(|set| set.spec.as_ref()?.replicas);
    size == Some(0) && children.member_pods().next().is_none()
}

pub fn has_had_time(children: &Children, now: DateTime<Utc>) -> bool {
    children.member_pods().any(|(_, pod)| is_older(pod.metadata.creation_timestamp.as_ref(), WAKING_GRACE, now))
}
