//! Takes `spec.restore`, and gives what the first member is to restore, and how far it has got.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{buckets, pod_trouble, stores, version};
use crate::api::names::{Names, RESTORE};
use crate::api::{
    DatabaseStatus, Desired, Problem, Reason, Restore, RestoreProgress, RestoreStatus, VersionChange, quantity,
};
use crate::backup::access::{Keys, RestoreSource, StoreAddress, Target};
use crate::plan::Snapshot;
use crate::plan::children::{address, is_component, is_ready};
use crate::plan::replication::{Beginning, Cluster};
use crate::protocol::{Origin, RestoreState};

const NO_LOGS: &str = "a backup claim has no archived logs; use restore.backup instead";

#[derive(Default)]
pub struct RestoreFacts {
    /// `None` if nothing is to be restored, or not yet.
    pub source: Option<RestoreSource>,
    pub source_problem: Option<Problem>,
    /// The backup claim that a Job must serve.
    pub claim: Option<String>,
    /// What the volumes of the Database that is being restored have grown to.
    pub source_bytes: Option<u64>,
    pub progress: Option<RestoreStatus>,
    /// What keeps a restore that has begun from going on.
    pub failure: Option<Problem>,
}

impl RestoreFacts {
    pub fn is_under_way(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.state != RestoreProgress::Completed)
    }
}

pub fn beginning(desired: &Desired, stored: &DatabaseStatus) -> Beginning {
    match (&desired.restore, &stored.restore) {
        (Some(_), _) if !stored.is_restored() => Beginning::Restore,
        (_, Some(_)) => Beginning::FormerRestore,
        (_, None) => Beginning::Empty,
    }
}

pub fn of(snapshot: &Snapshot, stored: &DatabaseStatus, cluster: &Cluster) -> RestoreFacts {
    let progress = progress(snapshot, stored, cluster);
    let failed = progress.as_ref().filter(|progress| progress.state == RestoreProgress::Failed);
    let failure = failed.map(|progress| Problem::new(Reason::RestoreFailed, &progress.message));
    let mut facts = RestoreFacts { progress, failure, ..RestoreFacts::default() };
    let Some(restore) = snapshot.desired.restore.as_ref().filter(|_| cluster.beginning == Beginning::Restore) else {
        return facts;
    };
    let source_size = snapshot.source.as_ref().and_then(|source| source.status.as_ref()?.storage_size.as_ref());
    facts.source_bytes = source_size.and_then(|size| quantity::bytes(size));
    let located = locate(snapshot, restore);
    facts.claim = located.as_ref().ok().filter(|found| found.bucket.is_none()).map(|found| found.claim.clone());
    match located.and_then(|located| source(snapshot, cluster, restore, located)) {
        Ok(source) => facts.source = source,
        Err(problem) => facts.source_problem = Some(problem),
    }
    facts
}

/// The backups, wherever the spec has them from.
struct Located {
    /// Without one, the claim holds the backups.
    bucket: Option<StoreAddress>,
    claim: String,
    database: String,
    archive: Option<String>,
    keys: Keys,
}

fn locate(snapshot: &Snapshot, restore: &Restore) -> Result<Located, Problem> {
    let namespace = &snapshot.desired.names.namespace;
    let mut keys = ("restore.encryptionSecretRef", restore.encryption_secret_ref.as_ref());
    let (bucket, claim, database, archive) = match (&restore.database, &restore.source) {
        (Some(name), _) => {
            let refuse = |problem: &str| Problem::invalid("restore.database", format!("{name} {problem}"));
            let from_store = "or restore from its store, with restore.s3, gcs, azure or claimName";
            let source = snapshot.source.as_ref().filter(|source| source.uid() != snapshot.database.uid());
            let source =
                source.ok_or_else(|| refuse(&format!("is no other Database here; correct it, {from_store}")))?;
            if source.spec.engine != snapshot.desired.engine {
                return Err(refuse("is of another engine; create this Database with that one"));
            }
            let backup = source.spec.backup.as_ref();
            let backup =
                backup.ok_or_else(|| refuse(&format!("has no spec.backup; add it and take one, {from_store}")))?;
            let archive = source.status.as_ref().and_then(|status| status.archive_id.clone());
            keys = keys.1.map_or(("restore.database", backup.encryption_secret_ref.as_ref()), |_| keys);
            let claim = Names::of(&source.metadata).backup();
            let archive = archive.ok_or_else(|| refuse("has no data yet; wait for its first backup"))?;
            (
                backup.bucket().map(|bucket| ("restore.database".into(), bucket)),
                claim,
                format!("{namespace}/{name}"),
                Some(archive),
            )
        }
        (None, Some(source)) => (
            restore.bucket().map(|bucket| (format!("restore.{}", bucket.field()), bucket)),
            restore.claim_name.clone().unwrap_or_default(),
            format!("{}/{}", source.namespace.as_ref().unwrap_or(namespace), source.name),
            source.archive_id.clone(),
        ),
        (None, None) => {
            return Err(Problem::invalid("restore.source", "is missing; name the Database that made the backups"));
        }
    };
    let bucket = bucket.map(|(field, bucket)| buckets::address(snapshot, &field, bucket)).transpose()?;
    Ok(Located { bucket, claim, database, archive, keys: stores::keys(&snapshot.referenced, keys.0, keys.1)? })
}

fn target(restore: &Restore) -> Result<Target, Problem> {
    match (restore.time.as_deref(), restore.backup.as_deref()) {
        (Some(text), _) => text.trim().parse().map(Target::Time).map_err(|_| {
            let form = "write it with its zone, like \"2026-05-01T12:00:00Z\" or \"2026-05-01T14:00:00+02:00\"";
            Problem::invalid("restore.time", format!("\"{text}\" is not a moment; {form}"))
        }),
        (None, Some("latest")) => Ok(Target::LatestBackup),
        (None, Some(name)) => Ok(Target::Backup(name.into())),
        (None, None) => Ok(Target::End),
    }
}

/// `None` until the Job that serves a claim is ready.
fn source(
    snapshot: &Snapshot,
    cluster: &Cluster,
    restore: &Restore,
    located: Located,
) -> Result<Option<RestoreSource>, Problem> {
    let (Located { bucket, claim, database, archive, keys }, target) = (located, target(restore)?);
    let place = match bucket {
        Some(bucket) => Some(bucket),
        None if restore.time.is_some() => return Err(Problem::invalid("restore.time", NO_LOGS)),
        None => claim_server(snapshot, &claim)?.map(StoreAddress::Served),
    };
    // No server can judge new parameters while the only member restores, and the replay mustn't go on without them.
    let parameters = snapshot.desired.parameters.get().unwrap_or(&cluster.settings.parameters).clone();
    Ok(place.map(|place| RestoreSource { place, database, archive, keys, target, parameters }))
}

/// The address of the Job's pod, once it is ready.
fn claim_server(snapshot: &Snapshot, claim: &str) -> Result<Option<IpAddr>, Problem> {
    let mounts_claim = |pod: &&Pod| {
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        volumes.any(|volume| volume.persistent_volume_claim.as_ref().is_some_and(|source| source.claim_name == claim))
    };
    let pods = snapshot.children.pods.values().map(|pod| &**pod).filter(mounts_claim);
    let pods: Vec<_> = pods.filter(|pod| is_component(*pod, RESTORE)).collect();
    if let Some(trouble) = pods.iter().find_map(|pod| pod_trouble::of(pod, &snapshot.children, snapshot.now)) {
        let message = format!("can't read the claim {claim}; check that it exists. Otherwise: {}", trouble.message);
        return Err(Problem { reason: Reason::RestoreFailed, message });
    }
    Ok(pods.into_iter().filter(|pod| is_ready(pod)).find_map(address))
}

fn progress(snapshot: &Snapshot, stored: &DatabaseStatus, cluster: &Cluster) -> Option<RestoreStatus> {
    if stored.is_restored() || cluster.beginning == Beginning::Empty {
        return stored.restore.clone();
    }
    let record = cluster.trusted_record();
    let agent =
        record.and_then(|record| cluster.answering(record.primary_ordinal()?)?.restore.clone()).unwrap_or_default();
    let known_image = stored.restore.as_ref().and_then(|restore| restore.image.clone());
    let image =
        agent.version.as_ref().map_or(known_image.clone(), |version| earlier_image(&snapshot.desired, &agent, version));
    let is_outdated =
        record.and_then(|record| cluster.members.get(&record.primary_ordinal()?)).is_some_and(|first| first.outdated);
    let (state, percent, message) = match (record, &agent.problem) {
        // The data that was there has been adopted instead.
        (Some(record), _) if record.origin != Origin::Restore => return None,
        (Some(record), _) if !record.is_creating() => {
            (RestoreProgress::Completed, 100, format!("restored {}", agent.target.as_deref().unwrap_or("the data")))
        }
        (Some(_), _) if cluster.beginning != Beginning::Restore => {
            let message =
                "spec.restore was removed before it was done; put it back, or delete the Database and its claims";
            (RestoreProgress::Failed, agent.percent, message.into())
        }
        (_, Some(_)) if image.is_some() && (is_outdated || image != known_image) => (
            RestoreProgress::Waiting,
            0,
            "the backup is of an earlier major version, so the pods get its image first".into(),
        ),
        (_, Some(problem)) => (RestoreProgress::Failed, agent.percent, format!("can't restore: {problem}")),
        _ if cluster.is_restore_staged() => {
            let failure = snapshot.accounts.outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
            let retry = failure.map(|error| format!(" (will retry: {error})")).unwrap_or_default();
            let message = format!("no client is admitted until this Database's own users are in force{retry}");
            (RestoreProgress::Running, agent.percent, message)
        }
        _ if agent.backup.is_some() => (RestoreProgress::Running, agent.percent, "the backup is being restored".into()),
        _ => (RestoreProgress::Waiting, 0, "waiting for the members and the source".into()),
    };
    // An agent that has restarted since it restored the data no longer knows which backup that was.
    let backup = agent.backup.or_else(|| stored.restore.clone().filter(|_| percent == 100)?.backup);
    Some(RestoreStatus { state, backup, image, percent: percent.into(), message })
}

/// The image for a backup of that version, if it is to be upgraded afterwards.
fn earlier_image(desired: &Desired, agent: &RestoreState, version: &str) -> Option<String> {
    let restore = desired.restore.as_ref()?;
    let image = restore.image.clone().or(agent.image.clone()).or_else(|| version::stock_image(desired, version));
    image.filter(|_| desired.engine.version_change(&desired.version, version) == VersionChange::Upgrade)
}
