//! Takes the facts, and gives the parts of the spec that are valid and have no effect.
//!
//! What a person asked for and can't have is a `Problem`. What another field or the storage makes idle is only named.

use super::conditions::ConditionValue;
use crate::api::extensions::{OTHER_PREFIXES, PRELOADED, library_names};
use crate::api::{Engine, Reason, is_older};
use crate::plan::facts::claims;
use crate::plan::replication::Cluster;
use crate::plan::{Facts, Snapshot};
use crate::protocol::{Capability, Parameters};

/// It is no `Problem`, since the field can't be edited.
fn data_class(snapshot: &Snapshot) -> Option<String> {
    let (desired, children) = (&snapshot.desired, &snapshot.children);
    let mut names = (0..desired.replicas).map(|ordinal| desired.names.claim(ordinal));
    let problem = names.find_map(|name| claims::other_class(children, &name, desired.storage_class.as_ref()?))?;
    Some(format!(
        "spec.storageClassName: {problem}; to move it, delete that claim and its pod while other members serve"
    ))
}

/// `None` when every field has its effect. `running` is the server's version, once the spec is rolled out.
pub fn observe(facts: &Facts, running: Option<&str>) -> Option<ConditionValue> {
    let (snapshot, cluster) = (facts.snapshot, &facts.cluster);
    let idle = [
        backup_volume(snapshot),
        autoscaler(snapshot),
        data_class(snapshot),
        running.filter(|_| !cluster.settings.hibernating).and_then(|running| version(snapshot, running)),
        auto_grow(snapshot, cluster),
        prefixes(snapshot, cluster),
        preloads(cluster),
    ];
    let message = idle.into_iter().flatten().collect::<Vec<_>>().join(". ");
    (!message.is_empty()).then(|| ConditionValue::new(true, (Reason::NoEffect, message)))
}

fn autoscaler(snapshot: &Snapshot) -> Option<String> {
    let (asked, kept) = (snapshot.database.spec.replicas, snapshot.desired.replicas);
    (asked < kept.into()).then(|| {
        format!(
            "spec.replicas: an autoscaler asks for {asked}, and {kept} stay for a safe quorum; raise its minReplicas"
        )
    })
}

fn backup_volume(snapshot: &Snapshot) -> Option<String> {
    let backup = snapshot.database.spec.backup.as_ref()?;
    let field = backup.bucket().filter(|_| backup.volume.is_some())?.field();
    Some(format!("spec.backup.volume: the backups go to spec.backup.{field}; remove one of the two"))
}

fn version(snapshot: &Snapshot, running: &str) -> Option<String> {
    let spec = &snapshot.database.spec;
    let differs = is_older(&spec.version, running) || is_older(running, &spec.version);
    (spec.image.is_some() && differs)
        .then(|| format!("spec.version: spec.image decides what runs, and it holds {running}; make the two agree"))
}

fn auto_grow(snapshot: &Snapshot, cluster: &Cluster) -> Option<String> {
    snapshot.desired.auto_grow.get()?;
    let claim = claims::shared(&snapshot.desired, &snapshot.children, cluster)?;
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
            || OTHER_PREFIXES.iter().chain(&PRELOADED).any(|known| *known == (library, prefix))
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
    let is_unlisted = |name: &&String| !listed_libraries(&cluster.settings.parameters).any(|listed| listed == *name);
    let library = cluster.settings.libraries.iter().find(is_unlisted)?;
    let mut running = cluster.members.values().filter_map(|member| member.state.as_ref());
    running.any(|state| !state.capabilities.contains(&Capability::Libraries)).then(|| {
        format!("spec.databases: the extension {library} needs its library, which a member loads only after a restart; run kubectl db restart")
    })
}
