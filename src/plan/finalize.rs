//! Takes the objects of a deleted Database, and gives the deletions that its `deletionPolicy` asks for.
//!
//! The garbage collector removes all that has an ownerReference. Claims and Secrets have none.

use chrono::TimeDelta;
use kube::api::ObjectMeta;

use super::{Kind, Step};
use crate::api::names::Names;
use crate::api::{Database, DeletionPolicy, Engine};

/// The objects that carry the Database's labels, read live.
#[derive(Default)]
pub struct Remains {
    pub stateful_sets: Vec<ObjectMeta>,
    pub claims: Vec<ObjectMeta>,
    pub secrets: Vec<ObjectMeta>,
}

/// How long a deletion waits for an importer to clear up at its source.
pub const IMPORT_PATIENCE: TimeDelta = TimeDelta::seconds(60);

/// What a person must do at the source, if the Database goes now. `None` if nothing of an import can be left there.
pub fn left_at_source(database: &Database) -> Option<String> {
    let (status, _) = database.status.as_ref().zip(database.spec.import.as_ref())?;
    let (import, record) = status.import.as_ref().zip(status.replication.as_ref())?;
    let cure = match database.spec.engine {
        Engine::Postgresql => format!(
            "drop the replication slots and the publications that begin with dbop_import_{}, and after a cutover that \
             didn't finish run ALTER DATABASE with ALLOW_CONNECTIONS true",
            record.archive_id()
        ),
        Engine::Mysql => {
            "after a cutover that didn't finish, run RESET PERSIST super_read_only and SET GLOBAL read_only = OFF"
                .into()
        }
    };
    (record.was_complete() && !import.step.is_over())
        .then(|| format!("the import couldn't clear up at its source; there, {cure}"))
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
