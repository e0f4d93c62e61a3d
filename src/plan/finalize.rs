//! Takes the objects of a deleted Database, and gives the deletions that its `deletionPolicy` asks for.
//!
//! The garbage collector removes all that has an ownerReference. Claims and Secrets have none.

use kube::api::ObjectMeta;

use super::{Kind, Step};
use crate::api::DeletionPolicy;
use crate::api::names::Names;

/// The objects that carry the Database's labels, read live.
#[derive(Default)]
pub struct Remains {
    pub stateful_sets: Vec<ObjectMeta>,
    pub claims: Vec<ObjectMeta>,
    pub secrets: Vec<ObjectMeta>,
}

/// With no steps left, the finalizer can go.
pub fn plan(names: &Names, policy: DeletionPolicy, remains: &Remains) -> Vec<Step> {
    if policy == DeletionPolicy::Retain {
        return Vec::new();
    }
    // The StatefulSet goes first, since it would make the claims again.
    let sets: Vec<_> =
        remains.stateful_sets.iter().filter_map(|set| Step::delete_by_metadata(Kind::StatefulSet, set)).collect();
    if !sets.is_empty() {
        return sets;
    }
    let holds_data =
        |claim: &&ObjectMeta| claim.name.as_ref().is_some_and(|name| names.ordinal_of_claim(name).is_some());
    let claims = remains.claims.iter().filter(holds_data).map(|claim| (Kind::PersistentVolumeClaim, claim));
    let secrets = remains.secrets.iter().map(|secret| (Kind::Secret, secret));
    claims.chain(secrets).filter_map(|(kind, metadata)| Step::delete_by_metadata(kind, metadata)).collect()
}
