//! Gives the steps that create, grow and delete the members' claims, and says how their growth is doing.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimCondition, Pod};
use kube::ResourceExt;
use serde_json::json;

use super::replication::Cluster;
use super::{Kind, Snapshot, Step, restore};
use crate::api::names::GROWN_FROM_ANNOTATION;
use crate::api::{Refusal, quantity};
use crate::manifests::claims;
use crate::protocol::{Ordinal, Server};

/// Seconds after which a file system that hasn't followed its volume is taken to need a new mount.
const ONLINE_GROWTH: i64 = 180;

pub fn is_deleted(claim: &PersistentVolumeClaim) -> bool {
    claim.metadata.deletion_timestamp.is_some()
}

fn requested_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    quantity::bytes(&claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

fn capacity(claim: &PersistentVolumeClaim) -> Option<u64> {
    quantity::bytes(&claim.status.as_ref()?.capacity.as_ref()?.get("storage")?.0)
}

/// What a claim really has, which after a failed expansion is less than it asks for.
pub fn real_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    requested_bytes(claim).map(|requested| requested.min(capacity(claim).unwrap_or(requested)))
}

pub fn largest(snapshot: &Snapshot) -> Option<u64> {
    snapshot.data_claims().filter_map(|(_, claim)| real_bytes(claim)).max()
}

/// The claims of the members that stay.
fn kept(snapshot: &Snapshot) -> impl Iterator<Item = (Ordinal, &PersistentVolumeClaim)> {
    snapshot.data_claims().filter(|(ordinal, claim)| *ordinal < snapshot.desired.replicas && !is_deleted(claim))
}

pub fn claims(snapshot: &Snapshot, cluster: &Cluster, refusals: &mut Vec<Refusal>) -> Vec<Step> {
    let desired = &snapshot.desired;
    let spare = snapshot.data_claims().filter(|(ordinal, _)| cluster.is_spare(*ordinal));
    let mut steps: Vec<_> =
        spare.filter_map(|(_, claim)| Step::delete(Kind::PersistentVolumeClaim, &claim.metadata)).collect();
    let is_only_copy = cluster.replicas == 1 && cluster.trusted_record().is_some_and(|record| record.size == 1);
    if is_only_copy && cluster.members[&0].claim_deleted && cluster.answering(0).is_some_and(|state| state.has_data) {
        let (claim, cure) = (desired.names.claim(0), "raise spec.replicas to copy the data first");
        let message =
            format!("the claim {claim} was deleted, and the only copy of the data goes when its pod stops; {cure}");
        refusals.push(Refusal { reason: "ClaimDeleted", message });
    }
    // A new member must have room for all that another holds, also while `storageSize` is refused.
    let largest = largest(snapshot);
    let Some(asked) = desired.storage_size.or(largest) else { return steps };
    refusals.extend(refuse_shrinking(kept(snapshot).map(|(_, claim)| claim), asked, "storageSize"));
    refusals.extend(kept(snapshot).find_map(|(_, claim)| failed_growth(claim, asked)));
    refusals.extend(full_disk(cluster).filter(|_| !cluster.settings.hibernating));
    let size = grown_size(snapshot, cluster).max(asked);
    for ordinal in 0..cluster.replicas {
        let name = desired.names.claim(ordinal);
        steps.extend(match snapshot.children.claims.get(&name) {
            Some(claim) => desired.storage_size.and_then(|_| grow(claim, size, asked)),
            None => {
                let size = size.max(largest.unwrap_or_default());
                let mut claim = claims::data(desired, &name, size);
                let is_grown =
                    size_of_source(snapshot) > Some(asked) || kept(snapshot).any(|(_, claim)| has_grown(claim));
                if is_grown && asked < size {
                    claim["metadata"]["annotations"][GROWN_FROM_ANNOTATION] = claims::quantity(asked).into();
                }
                Some(Step::Create(Kind::PersistentVolumeClaim, claim))
            }
        });
    }
    steps
}

/// What `storageAutoGrow` makes of the claims: the largest that it has asked for, or half as much again.
fn grown_size(snapshot: &Snapshot, cluster: &Cluster) -> u64 {
    let Some(growth) = snapshot.desired.auto_grow else { return 0 };
    let wanted = |(ordinal, claim): (Ordinal, &PersistentVolumeClaim)| {
        let requested = requested_bytes(claim)?;
        let size = requested.max(capacity(claim)?);
        // A file system of another size has yet to follow the last growth, or is shared and won't.
        let is_filling = cluster.answering(ordinal).and_then(|state| state.disk).is_some_and(|disk| {
            disk.used_percent >= growth.threshold_percent && (size / 4 * 3..size / 4 * 5).contains(&disk.bytes)
        });
        if is_filling {
            Some((size + size / 2).next_multiple_of(1 << 20))
        } else {
            has_grown(claim).then_some(requested)
        }
    };
    kept(snapshot).filter_map(wanted).chain(size_of_source(snapshot)).max().unwrap_or_default().min(growth.limit)
}

/// While another Database is being restored here, what its volumes have grown to.
fn size_of_source(snapshot: &Snapshot) -> Option<u64> {
    let source = snapshot.source.as_ref().filter(|_| !restore::is_complete(&snapshot.database))?;
    quantity::bytes(source.status.as_ref()?.storage_size.as_ref()?)
}

/// A claim on a much larger file system, as with a directory of its node. `storageAutoGrow` never grows it.
pub fn shared_claim(snapshot: &Snapshot, cluster: &Cluster) -> Option<String> {
    let is_shared = |(ordinal, claim): &(Ordinal, &PersistentVolumeClaim)| {
        let disk = cluster.answering(*ordinal).and_then(|state| state.disk);
        disk.zip(requested_bytes(claim).max(capacity(claim))).is_some_and(|(disk, size)| disk.bytes >= size / 4 * 5)
    };
    kept(snapshot).find(is_shared).map(|(_, claim)| claim.name_any())
}

fn has_grown(claim: &PersistentVolumeClaim) -> bool {
    claim.annotations().contains_key(GROWN_FROM_ANNOTATION)
}

/// The least that the spec may ask for. It needn't follow a growth that it didn't ask for.
fn floor(claim: &PersistentVolumeClaim) -> Option<u64> {
    let grown_from = claim.annotations().get(GROWN_FROM_ANNOTATION).and_then(|size| quantity::bytes(size));
    real_bytes(claim).map(|real| real.min(grown_from.unwrap_or(real)))
}

/// Refuses `field` if it is below every one of the claims.
pub fn refuse_shrinking<'a>(
    all: impl IntoIterator<Item = &'a PersistentVolumeClaim>,
    size: u64,
    field: &str,
) -> Option<Refusal> {
    let (least, name) = all.into_iter().filter_map(|claim| Some((floor(claim)?, claim.name_any()))).min()?;
    let problem = format!("the claim {name} can't shrink; set it to {} or more", claims::quantity(least));
    (size < least).then(|| Refusal::invalid(field, problem))
}

/// Grows a claim to `size`, of which the spec has `asked` for some or all.
pub fn grow(claim: &PersistentVolumeClaim, size: u64, asked: u64) -> Option<Step> {
    // The API server accepts a new size only once the claim is bound.
    let is_bound = claim.status.as_ref()?.phase.as_deref() == Some("Bound");
    let grown_from = (asked < size).then(|| floor(claim).map(|floor| claims::quantity(floor.min(asked))));
    let patch = json!({
        "metadata": {"annotations": {GROWN_FROM_ANNOTATION: grown_from}},
        "spec": {"resources": {"requests": {"storage": claims::quantity(size)}}},
    });
    let is_due = size > real_bytes(claim)? && size != requested_bytes(claim)? && is_bound && !is_deleted(claim);
    is_due.then(|| Step::Patch { kind: Kind::PersistentVolumeClaim, name: claim.name_any(), patch })
}

fn condition<'a>(claim: &'a PersistentVolumeClaim, kinds: &[&str]) -> Option<&'a PersistentVolumeClaimCondition> {
    claim.status.as_ref()?.conditions.iter().flatten().find(|own| own.status == "True" && kinds.contains(&&*own.type_))
}

fn failed_growth(claim: &PersistentVolumeClaim, asked: u64) -> Option<Refusal> {
    let failure =
        condition(claim, &["ControllerResizeError", "NodeResizeError"]).filter(|_| real_bytes(claim) < Some(asked))?;
    let (name, said) = (claim.name_any(), failure.message.as_deref().unwrap_or_default());
    let message = format!("the claim {name} doesn't grow; set spec.storageSize back, or mend the storage: {said}");
    Some(Refusal { reason: "GrowthFailed", message })
}

/// PostgreSQL goes on serving while only its tables can't grow.
fn full_disk(cluster: &Cluster) -> Option<Refusal> {
    let is_full = |ordinal: &&Ordinal| {
        cluster.answering(**ordinal).is_some_and(|state| {
            let fails = state.problem.is_some() || state.is_stalled() || state.server == Server::Unresponsive;
            state.disk.is_some_and(|disk| disk.is_exhausted() || (fails && disk.is_full()))
        })
    };
    let pod = cluster.names.pod(*cluster.members.keys().find(is_full)?);
    Some(Refusal { reason: "DiskFull", message: format!("the volume of {pod} is full; raise spec.storageSize") })
}

/// A claim that is still smaller than the spec asks for.
pub fn growing(snapshot: &Snapshot) -> Option<String> {
    let asked = snapshot.desired.storage_size?;
    kept(snapshot)
        .find(|(_, claim)| real_bytes(claim).is_some_and(|real| real < asked))
        .map(|(_, claim)| claim.name_any())
}

/// Some drivers grow a file system only when it is mounted anew.
pub fn awaits_new_pod(snapshot: &Snapshot, ordinal: Ordinal, pod: &Pod) -> bool {
    let claim = snapshot.children.claims.get(&snapshot.names().claim(ordinal));
    let since = claim.and_then(|claim| condition(claim, &["FileSystemResizePending"])?.last_transition_time.as_ref());
    snapshot.is_older(since, ONLINE_GROWTH) && pod.metadata.creation_timestamp.as_ref() < since
}
