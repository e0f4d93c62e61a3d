//! Takes `spec.restore`, and gives what the first member is to restore, the Job that it needs, and the progress.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::replication::{Beginning, Cluster};
use super::{Kind, Snapshot, Step, accounts, diagnosis, members, stores};
use crate::api::names::{COMPONENT_LABEL, Names, RENDERED_ANNOTATION, RESTORE};
use crate::api::{Database, Refusal, Restore, RestoreProgress, RestoreStatus};
use crate::backup::access::{Bucket, Keys, Origin, Place, Target};
use crate::manifests::restore_job;
use crate::protocol::Record;
use crate::util::short_hash;

const NO_LOGS: &str = "a backup claim has no archived logs; use restore.backup instead";

pub fn is_complete(database: &Database) -> bool {
    let status = database.status.as_ref().and_then(|status| status.restore.as_ref());
    status.is_some_and(|restore| restore.state == RestoreProgress::Completed)
}

fn pending(snapshot: &Snapshot) -> Option<&Restore> {
    snapshot.database.spec.restore.as_ref().filter(|_| !is_complete(&snapshot.database))
}

pub fn beginning(snapshot: &Snapshot) -> Beginning {
    match pending(snapshot) {
        Some(_) => Beginning::Restore,
        None if snapshot.status().is_some_and(|status| status.restore.is_some()) => Beginning::FormerRestore,
        None => Beginning::Empty,
    }
}

/// The source, wherever the spec has it from.
struct Source {
    /// Without one, the claim holds the backups.
    bucket: Option<Bucket>,
    claim: String,
    database: String,
    archive: Option<String>,
    keys: Keys,
}

fn source(snapshot: &Snapshot, restore: &Restore) -> Result<Source, Refusal> {
    let namespace = &snapshot.names().namespace;
    let mut keys = ("restore.encryptionSecretRef", restore.encryption_secret_ref.as_ref());
    let (s3, claim, database, archive) = match (&restore.database, &restore.source) {
        (Some(name), _) => {
            let refuse = |problem: &str| Refusal::invalid("restore.database", format!("{name} {problem}"));
            let from_store = "or restore from its store, with restore.s3 or restore.claimName";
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
            (backup.s3.as_ref().map(|s3| ("restore.database", s3)), claim, format!("{namespace}/{name}"), Some(archive))
        }
        (None, Some(source)) => (
            restore.s3.as_ref().map(|s3| ("restore.s3", s3)),
            restore.claim_name.clone().unwrap_or_default(),
            format!("{}/{}", source.namespace.as_ref().unwrap_or(namespace), source.name),
            source.archive_id.clone(),
        ),
        (None, None) => {
            return Err(Refusal::invalid("restore.source", "is missing; name the Database that made the backups"));
        }
    };
    let bucket = s3.map(|(field, s3)| stores::bucket(snapshot, field, s3)).transpose()?;
    Ok(Source { bucket, claim, database, archive, keys: stores::keys(snapshot, keys.0, keys.1)? })
}

fn target(restore: &Restore) -> Result<Target, Refusal> {
    match (restore.time.as_deref(), restore.backup.as_deref()) {
        (Some(text), _) => text.trim().parse().map(Target::Time).map_err(|_| {
            let form = "write it with its zone, like \"2026-05-01T12:00:00Z\" or \"2026-05-01T14:00:00+02:00\"";
            Refusal::invalid("restore.time", format!("\"{text}\" is not a moment; {form}"))
        }),
        (None, Some("latest")) => Ok(Target::LatestBackup),
        (None, Some(name)) => Ok(Target::Backup(name.into())),
        (None, None) => Ok(Target::End),
    }
}

/// `None` if nothing is to be restored, or not yet.
pub fn origin(snapshot: &Snapshot, cluster: &Cluster) -> Result<Option<Origin>, Refusal> {
    let Some(restore) = pending(snapshot) else { return Ok(None) };
    let (Source { bucket, claim, database, archive, keys }, target) = (source(snapshot, restore)?, target(restore)?);
    let place = match bucket {
        Some(bucket) => Some(Place::S3(bucket)),
        None if restore.time.is_some() => return Err(Refusal::invalid("restore.time", NO_LOGS)),
        None => claim_server(snapshot, &claim)?.map(Place::Served),
    };
    // No server can judge new parameters while the only member restores, and the replay mustn't go on without them.
    let parameters = snapshot.desired.parameters.as_ref().unwrap_or(&cluster.settings.parameters).clone();
    Ok(place.map(|place| Origin { place, database, archive, keys, target, parameters }))
}

/// Whether the restored server runs, and is still closed to clients.
pub fn is_staged(cluster: &Cluster) -> bool {
    let record = cluster.trusted_record().filter(|record| record.initialising && record.from_backup);
    record.and_then(|record| cluster.leader(record)).is_some_and(|leader| leader.marker.is_some())
}

/// Whether `next` would admit clients to restored data that still takes the source's passwords.
pub fn awaits_accounts(snapshot: &Snapshot, cluster: &Cluster, next: &Record) -> bool {
    is_staged(cluster) && !next.initialising && !accounts::are_logins_in_force(snapshot, next)
}

/// The address of the Job's pod, once it is ready.
fn claim_server(snapshot: &Snapshot, claim: &str) -> Result<Option<IpAddr>, Refusal> {
    let mounts_claim = |pod: &&Pod| {
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        volumes.any(|volume| volume.persistent_volume_claim.as_ref().is_some_and(|own| own.claim_name == claim))
    };
    let pods = snapshot.children.pods.values().map(|pod| &**pod).filter(mounts_claim);
    let pods: Vec<_> = pods.filter(|pod| pod.labels().get(COMPONENT_LABEL).is_some_and(|own| own == RESTORE)).collect();
    if let Some(trouble) = pods.iter().find_map(|pod| diagnosis::of_pod(snapshot, pod)) {
        let message = format!("can't read the claim {claim}; check that it exists. Otherwise: {}", trouble.message);
        return Err(Refusal { reason: "RestoreFailed", message });
    }
    let address = |pod: &&Pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok().filter(|_| members::is_ready(pod));
    Ok(pods.iter().find_map(address))
}

/// A Job's pods can't be changed, so one that differs is deleted, and made again by the next pass.
pub fn job(snapshot: &Snapshot) -> Option<Step> {
    let source = pending(snapshot).and_then(|restore| source(snapshot, restore).ok());
    let claim = source.filter(|source| source.bucket.is_none()).map(|source| source.claim);
    let wanted = claim.zip(super::template::pod_settings(snapshot)).map(|(claim, settings)| {
        let mut job = restore_job::render(&snapshot.desired, &settings, &snapshot.agent_image, &claim);
        job["metadata"]["annotations"][RENDERED_ANNOTATION] = short_hash(job.to_string()).into();
        job
    });
    let Some(live) = snapshot.children.jobs.get(&snapshot.names().restore_job()) else {
        return wanted.map(|job| Step::Create(Kind::Job, job));
    };
    let hash = wanted.as_ref().and_then(|job| job["metadata"]["annotations"][RENDERED_ANNOTATION].as_str());
    let is_ours = live.labels().get(COMPONENT_LABEL).is_some_and(|own| own == RESTORE);
    let is_current = hash.is_some() && live.annotations().get(RENDERED_ANNOTATION).map(String::as_str) == hash;
    let is_spent = !is_current || super::backups::ending(live).is_some();
    Step::delete(Kind::Job, &live.metadata).filter(|_| is_ours && is_spent)
}

/// The progress, and what keeps it from going on.
pub fn observe(snapshot: &Snapshot, cluster: &Cluster) -> (Option<RestoreStatus>, Option<Refusal>) {
    let (known, record) = (snapshot.status().and_then(|status| status.restore.clone()), cluster.trusted_record());
    if is_complete(&snapshot.database) || cluster.beginning == Beginning::Empty {
        return (known, None);
    }
    let agent =
        record.and_then(|record| cluster.answering(record.primary_ordinal()?)?.restore.clone()).unwrap_or_default();
    let status = |state, percent: u8, message: &str| RestoreStatus {
        state,
        backup: agent.backup.clone().or_else(|| known.clone().filter(|_| percent == 100)?.backup),
        percent: percent.into(),
        message: message.into(),
    };
    let failure = match record {
        // The data that was there has been adopted instead.
        Some(record) if !record.from_backup => return (None, None),
        Some(record) if !record.initialising => {
            return (
                Some(status(
                    RestoreProgress::Completed,
                    100,
                    &format!("restored {}", agent.target.as_deref().unwrap_or("the data")),
                )),
                None,
            );
        }
        _ if pending(snapshot).is_none() => record.map(|_| {
            "spec.restore was removed before it was done; put it back, or delete the Database and its claims".into()
        }),
        _ => agent.problem.as_ref().map(|problem| format!("can't restore: {problem}")),
    };
    let status = match &failure {
        Some(message) => status(RestoreProgress::Failed, agent.percent, message),
        None if is_staged(cluster) => {
            let failure = snapshot.accounts.outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
            let retry = failure.map(|error| format!(" (will retry: {error})")).unwrap_or_default();
            let message = format!("no client is admitted until this Database's own users are in force{retry}");
            status(RestoreProgress::Running, agent.percent, &message)
        }
        None if agent.backup.is_some() => {
            status(RestoreProgress::Running, agent.percent, "the backup is being restored")
        }
        None => status(RestoreProgress::Waiting, 0, "waiting for the members and the source"),
    };
    (Some(status), failure.map(|message| Refusal { reason: "RestoreFailed", message }))
}
