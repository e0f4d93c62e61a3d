//! Gives the steps that create, grow and delete the members' claims.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use crate::api::names::GROWN_FROM_ANNOTATION;
use crate::api::{Desired, Problem, Reason};
use crate::manifests::{annotate, claims};
use crate::plan::drift::converge_metadata;
use crate::plan::facts::claims::{
    condition, expected_disk_bytes, grow, has_grown, kept, largest, real_bytes, refuse_shrinking, requested_bytes, size,
};
use crate::plan::replication::Cluster;
use crate::plan::step::Contribution;
use crate::plan::{Children, Step};
use crate::protocol::{Ordinal, ServerState};

/// `source_bytes` is what the volumes of a Database that is being restored here have grown to.
pub fn plan(desired: &Desired, children: &Children, cluster: &Cluster, source_bytes: Option<u64>) -> Contribution {
    let spare = children.data_claims().filter(|(ordinal, _)| cluster.is_spare(*ordinal));
    let Contribution { mut steps, mut problems } = Contribution::of_steps(spare.map(|(_, claim)| Step::delete(claim)));
    problems.extend(only_copy_deleted(cluster));
    let backups = children.claims.get(&desired.names.backup()).map(|claim| &**claim);
    let labelled = kept(desired, children).map(|(_, claim)| claim).chain(backups);
    steps.extend(labelled.filter_map(|claim| converge_metadata(claim, &desired.claim_metadata)));
    // A new member must have room for all that another holds, also while `storageSize` is refused.
    let largest = largest(children);
    let Some(asked) = desired.storage_size.get().copied().or(largest) else { return Contribution { steps, problems } };
    let kept = || kept(desired, children).map(|(_, claim)| claim);
    problems.extend(refuse_shrinking(kept(), asked, "storageSize"));
    problems.extend(kept().find_map(|claim| failed_growth(claim, asked)));
    problems.extend(full_disk(cluster).filter(|_| !cluster.settings.hibernating));
    let size = grown_size(desired, children, cluster, source_bytes).max(asked);
    for ordinal in 0..cluster.replicas {
        let name = desired.names.claim(ordinal);
        match children.claims.get(&name) {
            Some(claim) => steps.extend(desired.storage_size.get().and_then(|_| grow(claim, size, asked))),
            None => {
                let size = size.max(largest.unwrap_or_default());
                let mut claim = claims::data(desired, &name, size);
                if asked < size && (source_bytes > Some(asked) || kept().any(has_grown)) {
                    annotate(&mut claim.metadata, GROWN_FROM_ANNOTATION, claims::quantity(asked));
                }
                steps.push(Step::create(&claim));
            }
        }
    }
    Contribution { steps, problems }
}

fn only_copy_deleted(cluster: &Cluster) -> Option<Problem> {
    cluster.trusted_record().filter(|record| cluster.replicas == 1 && record.size == 1)?;
    cluster.answering(0).filter(|state| state.has_data && cluster.members[&0].claim_deleted)?;
    let (claim, cure) = (cluster.names.claim(0), "raise spec.replicas to copy the data first");
    let message =
        format!("the claim {claim} was deleted, and the only copy of the data goes when its pod stops; {cure}");
    Some(Problem::new(Reason::ClaimDeleted, message))
}

/// What `storageAutoGrow` makes of the claims: the largest that it has asked for, or half as much again.
fn grown_size(desired: &Desired, children: &Children, cluster: &Cluster, source_bytes: Option<u64>) -> u64 {
    let Some(growth) = desired.auto_grow.get() else { return 0 };
    let wanted = |(ordinal, claim): (Ordinal, &PersistentVolumeClaim)| {
        let size = size(claim)?;
        let disk = cluster.answering(ordinal).and_then(|state| state.disk);
        // A file system of another size has yet to follow the last growth, or is shared and won't.
        if disk.is_some_and(|disk| {
            disk.used_percent >= growth.threshold_percent && expected_disk_bytes(size).contains(&disk.bytes)
        }) {
            Some((size + size / 2).next_multiple_of(1 << 20))
        } else {
            requested_bytes(claim).filter(|_| has_grown(claim))
        }
    };
    kept(desired, children).filter_map(wanted).chain(source_bytes).max().unwrap_or_default().min(growth.limit)
}

fn failed_growth(claim: &PersistentVolumeClaim, asked: u64) -> Option<Problem> {
    let failure =
        condition(claim, &["ControllerResizeError", "NodeResizeError"]).filter(|_| real_bytes(claim) < Some(asked))?;
    let (name, said) = (claim.name_any(), failure.message.as_deref().unwrap_or_default());
    let message = format!("the claim {name} doesn't grow; set spec.storageSize back, or mend the storage: {said}");
    Some(Problem { reason: Reason::GrowthFailed, message })
}

/// PostgreSQL goes on serving while only its tables can't grow.
fn full_disk(cluster: &Cluster) -> Option<Problem> {
    let is_full = |ordinal: &&Ordinal| {
        cluster.answering(**ordinal).is_some_and(|state| {
            let fails = state.problem.is_some() || state.is_stalled() || state.server == ServerState::Unresponsive;
            state.disk.is_some_and(|disk| disk.is_exhausted() || (fails && disk.is_full()))
        })
    };
    let pod = cluster.names.pod(*cluster.members.keys().find(is_full)?);
    Some(Problem { reason: Reason::DiskFull, message: format!("the volume of {pod} is full; raise spec.storageSize") })
}
