//! Takes a snapshot, and gives where the Database is on its way into or out of hibernation.

use super::Snapshot;
use super::conditions::AVAILABLE;
use crate::api::Refusal;

/// For this many seconds after waking, a primary that doesn't serve yet is waited for and not replaced.
const WAKING_GRACE: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Stopping,
    Stopped,
    Waking,
}

impl Stage {
    /// Why it isn't available.
    pub fn cause(self) -> Refusal {
        let (reason, message) = match self {
            Self::Stopping => ("Hibernating", "the members are being stopped"),
            Self::Stopped => ("Hibernated", "all members are stopped, as spec.hibernate asks"),
            Self::Waking => ("Waking", "the members are being started"),
        };
        Refusal { reason, message: message.into() }
    }
}

/// A deleted claim goes as soon as its pod stops, and may hold the only copy.
pub fn refusal(snapshot: &Snapshot) -> Option<Refusal> {
    let mut deleted = snapshot.data_claims().filter(|(_, claim)| claim.metadata.deletion_timestamp.is_some());
    let is_held = |ordinal| snapshot.pod(ordinal).is_some_and(|pod| pod.metadata.deletion_timestamp.is_none());
    let record = snapshot.status()?.replication.as_ref()?;
    let (ordinal, _) =
        deleted.find(|(ordinal, _)| record.voters.values().any(|own| own == ordinal) && is_held(*ordinal))?;
    let message =
        format!("spec.hibernate: waiting until the deleted claim {} is replaced", snapshot.names().claim(ordinal));
    snapshot.database.spec.hibernate.then_some(Refusal { reason: "ClaimDeleted", message })
}

/// `None` while it is awake.
pub fn stage(snapshot: &Snapshot) -> Option<Stage> {
    let mut pods = snapshot.member_pods().map(|(_, pod)| pod);
    if snapshot.database.spec.hibernate && refusal(snapshot).is_none() {
        let makes_pods =
            snapshot.stateful_set().is_none_or(|set| set.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0)));
        return Some(if makes_pods || pods.next().is_some() { Stage::Stopping } else { Stage::Stopped });
    }
    let status = snapshot.status().filter(|status| status.is_established())?;
    let reason = &status.condition(AVAILABLE)?.reason;
    let slept = [Stage::Stopped, Stage::Waking].iter().any(|stage| stage.cause().reason == reason);
    (slept && !pods.any(|pod| snapshot.is_older(pod.metadata.creation_timestamp.as_ref(), WAKING_GRACE)))
        .then_some(Stage::Waking)
}
