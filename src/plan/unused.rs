//! Takes a snapshot, and gives the parts of the spec that are valid and have no effect.
//!
//! What a person asked for and can't have is a refusal. What another field or the storage makes idle is only named.

use super::conditions::Verdict;
use super::replication::Cluster;
use super::{Snapshot, storage};
use crate::api::extensions::{OTHER_PREFIXES, PRELOADED, library_names};
use crate::api::{DatabaseStatus, Engine, Refusal, is_older};
use crate::protocol::Parameters;

/// A claim keeps the storage class that it was made with.
fn other_class(snapshot: &Snapshot, name: &str, wanted: Option<&String>) -> Option<String> {
    let claim = snapshot.children.claims.get(name).filter(|claim| !storage::is_deleted(claim))?;
    let class = claim.spec.as_ref()?.storage_class_name.as_ref()?;
    (class != wanted?).then(|| format!("the claim {name} has the class {class}, which can't change"))
}

pub fn refuse_backup_class(snapshot: &Snapshot) -> Option<Refusal> {
    let volume = snapshot.database.spec.backup.as_ref().filter(|backup| backup.s3.is_none())?.volume.as_ref()?;
    let problem = other_class(snapshot, &snapshot.names().backup(), volume.storage_class_name.as_ref())?;
    let cure = "set it back, or copy the backups away and delete that claim";
    Some(Refusal::invalid("backup.volume.storageClassName", format!("{problem}; {cure}")))
}

/// It is no refusal, since the field can't be edited.
fn data_class(snapshot: &Snapshot) -> Option<String> {
    let wanted = snapshot.database.spec.storage_class_name.as_ref();
    let mut claims = (0..snapshot.desired.replicas).map(|ordinal| snapshot.names().claim(ordinal));
    let problem = claims.find_map(|claim| other_class(snapshot, &claim, wanted))?;
    Some(format!(
        "spec.storageClassName: {problem}; to move it, delete that claim and its pod while other members serve"
    ))
}

/// `None` when every field has its effect.
pub fn observe(snapshot: &Snapshot, cluster: &Cluster, status: &DatabaseStatus) -> Option<Verdict> {
    let idle = [
        backup_volume(snapshot),
        data_class(snapshot),
        version(snapshot, cluster, status),
        auto_grow(snapshot, cluster),
        prefixes(snapshot, cluster),
        preloads(cluster),
    ];
    let message = idle.into_iter().flatten().collect::<Vec<_>>().join(". ");
    (!message.is_empty()).then(|| Verdict::new(true, "NoEffect", message))
}

fn backup_volume(snapshot: &Snapshot) -> Option<String> {
    let backup = snapshot.database.spec.backup.as_ref()?;
    (backup.s3.is_some() && backup.volume.is_some())
        .then(|| "spec.backup.volume: the backups go to spec.backup.s3; remove one of the two".into())
}

fn version(snapshot: &Snapshot, cluster: &Cluster, status: &DatabaseStatus) -> Option<String> {
    let (spec, running) = (&snapshot.database.spec, status.version.as_ref()?);
    let is_rolled_out = status.is(super::conditions::READY) && !cluster.settings.hibernating;
    let differs = is_older(&spec.version, running) || is_older(running, &spec.version);
    (spec.image.is_some() && is_rolled_out && differs)
        .then(|| format!("spec.version: spec.image decides what runs, and it holds {running}; make the two agree"))
}

fn auto_grow(snapshot: &Snapshot, cluster: &Cluster) -> Option<String> {
    snapshot.desired.auto_grow?;
    let claim = storage::shared_claim(snapshot, cluster)?;
    Some(format!(
        "spec.storageAutoGrow: the claim {claim} shares a larger file system, so its use can't be told; remove the field"
    ))
}

/// The libraries that the parameters have PostgreSQL load.
fn listed_libraries(parameters: &Parameters) -> impl Iterator<Item = &str> {
    parameters.iter().filter(|(name, _)| name.ends_with("_libraries")).flat_map(|(_, list)| library_names(list))
}

/// PostgreSQL takes any name with a dot. An application may read it, so it is set, and only named here.
fn prefixes(snapshot: &Snapshot, cluster: &Cluster) -> Option<String> {
    let (desired, parameters) = (&snapshot.desired, &cluster.settings.parameters);
    let extensions = desired.databases.iter().flat_map(|database| &database.extensions).map(String::as_str);
    let loaded: Vec<_> = extensions.chain(listed_libraries(parameters)).chain(["plpgsql", "app"]).collect();
    let is_of = |prefix: &str, library: &str| {
        library == prefix
            || library.strip_prefix("pg_") == Some(prefix)
            || OTHER_PREFIXES.iter().chain(&PRELOADED).any(|own| *own == (library, prefix))
    };
    let is_idle = |name: &&String| {
        name.split_once('.').is_some_and(|(prefix, _)| !loaded.iter().any(|library| is_of(prefix, library)))
    };
    let idle: Vec<_> = parameters.keys().filter(is_idle).map(|name| format!("spec.parameters.{name}")).collect();
    let cure = "correct it, declare the extension or preload the library. An application's own may have the prefix app";
    (desired.engine == Engine::Postgresql && !idle.is_empty())
        .then(|| format!("{}: no declared extension or preloaded library has that prefix; {cure}", idle.join(", ")))
}

/// An upgrade of the operator restarts no server, so a member's agent may be one that preloads nothing by itself.
fn preloads(cluster: &Cluster) -> Option<String> {
    let is_unlisted = |name: &&String| !listed_libraries(&cluster.settings.parameters).any(|own| own == *name);
    let library = cluster.settings.libraries.iter().find(is_unlisted)?;
    let mut running = cluster.members.values().filter_map(|member| member.state.as_ref()?.configuration.as_ref());
    running.any(|own| own.predates_libraries()).then(|| {
        format!("spec.databases: the extension {library} needs its library, which a member loads only after a restart; run kubectl db restart")
    })
}
