//! Reads the annotations by which a person asks for a change of primary, and says why one isn't carried out.

use kube::ResourceExt;

use super::Snapshot;
use super::replication::{Cluster, Decision, Request};
use crate::api::names::{FORCE_PROMOTE_ANNOTATION, SWITCHOVER_ANNOTATION};
use crate::protocol::{ChangeKind, Epoch};

/// `None` if the annotation isn't set.
pub fn parse(snapshot: &Snapshot, annotation: &str) -> Option<Result<Request, String>> {
    let (text, names) = (snapshot.database.annotations().get(annotation)?, snapshot.names());
    let request = text.trim().split_once('@').and_then(|(pod, epoch)| {
        Some(Request { ordinal: names.ordinal_of_pod(pod)?, epoch: Epoch(epoch.parse().ok()?) })
    });
    Some(
        request.ok_or_else(|| format!("{annotation} must be POD@EPOCH, such as {}@1, with status.epoch", names.pod(1))),
    )
}

/// Why a request is not being carried out. One for an earlier epoch is spent, and says nothing.
pub fn refused(snapshot: &Snapshot, cluster: &Cluster, decision: &Decision) -> Option<(ChangeKind, String)> {
    let record = cluster.trusted_record().filter(|_| *decision == Decision::Keep && !cluster.suspended)?;
    if record.trial.is_some() {
        return None;
    }
    let refusal = |annotation: &str, otherwise: &str| match parse(snapshot, annotation)? {
        Err(message) => Some(message),
        Ok(request) if request.epoch < record.epoch => None,
        Ok(request) if request.epoch > record.epoch => {
            Some(format!("{annotation} names an epoch after {}", record.epoch))
        }
        Ok(request) if Some(request.ordinal) == record.primary_ordinal() => {
            Some(format!("{annotation} names the pod that is the primary already"))
        }
        Ok(_) => Some(format!("{annotation} {otherwise}")),
    };
    let forced = refusal(FORCE_PROMOTE_ANNOTATION, "is not needed while the primary works; remove it");
    let switchover =
        refusal(SWITCHOVER_ANNOTATION, "names no streaming replica on a usable node; it stands until removed");
    forced.map(|why| (ChangeKind::ForcedPromotion, why)).or(switchover.map(|why| (ChangeKind::Switchover, why)))
}
