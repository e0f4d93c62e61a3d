//! Reads the sizes of claims, and says whether and how one can grow.

use std::ops::Range;

use chrono::{DateTime, Utc};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimCondition, Pod};
use kube::ResourceExt;
use serde_json::json;

use crate::api::names::GROWN_FROM_ANNOTATION;
use crate::api::{Desired, Problem, quantity};
use crate::manifests::claims;
use crate::plan::children::{is_deleted, is_older};
use crate::plan::replication::Cluster;
use crate::plan::{Children, Step};
use crate::protocol::Ordinal;

/// Seconds after which a file system that hasn't followed its volume is taken to need a new mount.
const ONLINE_GROWTH: i64 = 180;

pub fn requested_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    quantity::bytes(&claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

fn capacity(claim: &PersistentVolumeClaim) -> Option<u64> {
    quantity::bytes(&claim.status.as_ref()?.capacity.as_ref()?.get("storage")?.0)
}

/// What a claim really has, which after a failed expansion is less than it asks for.
pub fn real_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    requested_bytes(claim).map(|requested| requested.min(capacity(claim).unwrap_or(requested)))
}

/// What a bound claim has or is about to get. A storage class may give more than was asked for.
pub fn size(claim: &PersistentVolumeClaim) -> Option<u64> {
    Some(requested_bytes(claim)?.max(capacity(claim)?))
}

/// The sizes that a file system can have if it is on a volume of `size`, and on nothing else.
pub fn expected_disk_bytes(size: u64) -> Range<u64> {
    size / 4 * 3..size / 4 * 5
}

pub fn largest(children: &Children) -> Option<u64> {
    children.data_claims().filter_map(|(_, claim)| real_bytes(claim)).max()
}

/// The claims of the members that stay.
pub fn kept<'a>(
    desired: &'a Desired,
    children: &'a Children,
) -> impl Iterator<Item = (Ordinal, &'a PersistentVolumeClaim)> {
    children.data_claims().filter(|(ordinal, claim)| *ordinal < desired.replicas && !is_deleted(*claim))
}

/// A claim on a much larger file system, as with a directory of its node. `storageAutoGrow` never grows it.
pub fn shared(desired: &Desired, children: &Children, cluster: &Cluster) -> Option<String> {
    let is_shared = |(ordinal, claim): &(Ordinal, &PersistentVolumeClaim)| {
        let disk = cluster.answering(*ordinal).and_then(|state| state.disk);
        disk.zip(requested_bytes(claim).max(capacity(claim)))
            .is_some_and(|(disk, size)| disk.bytes >= expected_disk_bytes(size).end)
    };
    kept(desired, children).find(is_shared).map(|(_, claim)| claim.name_any())
}

pub fn has_grown(claim: &PersistentVolumeClaim) -> bool {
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
) -> Option<Problem> {
    let (least, name) = all.into_iter().filter_map(|claim| Some((floor(claim)?, claim.name_any()))).min()?;
    let problem = format!("the claim {name} can't shrink; set it to {} or more", claims::quantity(least));
    (size < least).then(|| Problem::invalid(field, problem))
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
    is_due.then(|| Step::patch(claim, patch))
}

pub fn condition<'a>(claim: &'a PersistentVolumeClaim, kinds: &[&str]) -> Option<&'a PersistentVolumeClaimCondition> {
    claim
        .status
        .as_ref()?
        .conditions
        .iter()
        .flatten()
        .find(|found| found.status == "True" && kinds.contains(&&*found.type_))
}

/// A claim that is still smaller than the spec asks for.
pub fn growing(desired: &Desired, children: &Children) -> Option<String> {
    let asked = *desired.storage_size.get()?;
    kept(desired, children)
        .find(|(_, claim)| real_bytes(claim).is_some_and(|real| real < asked))
        .map(|(_, claim)| claim.name_any())
}

/// Some drivers grow a file system only when it is mounted anew.
pub fn awaits_new_pod(claim: &PersistentVolumeClaim, pod: &Pod, now: DateTime<Utc>) -> bool {
    let since =
        condition(claim, &["FileSystemResizePending"]).and_then(|pending| pending.last_transition_time.as_ref());
    is_older(since, ONLINE_GROWTH, now) && pod.metadata.creation_timestamp.as_ref() < since
}

/// Says so if the claim has another storage class than `wanted`. It keeps the one that it was made with.
pub fn other_class(children: &Children, name: &str, wanted: &str) -> Option<String> {
    let claim = children.claims.get(name).filter(|claim| !is_deleted(&***claim))?;
    let class = claim.spec.as_ref()?.storage_class_name.as_ref()?;
    (class != wanted).then(|| format!("the claim {name} has the class {class}, which can't change"))
}
