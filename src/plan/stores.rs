//! Takes the spec and the Secrets that it refers to, and gives the Secret by which pods reach their stores.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::drift::converge;
use super::replication::Cluster;
use super::{Kind, Snapshot, Step, read_referenced, restore, secret_text};
use crate::api::{Backup, Refusal, S3, SecretKey};
use crate::backup::access::{ARCHIVE_FILE, BACKUP_FILE, Bucket, Destination, Keys, Place, RESTORE_FILE};
use crate::manifests::{cron_job, secrets};
use crate::protocol::{Parameters, Record};

/// A file that is refused keeps what it holds.
pub fn secret(snapshot: &Snapshot, cluster: &Cluster, refusals: &mut Vec<Refusal>) -> Option<Step> {
    let (desired, stored) = (&snapshot.desired, snapshot.children.secrets.get(&snapshot.names().store_secret()));
    let kept = |file| stored.and_then(|secret| secret_text(secret, file)).unwrap_or_default().to_owned();
    let text = |value: serde_json::Value| if value.is_null() { String::new() } else { value.to_string() };

    let wanted = desired.backup.as_ref().map(|backup| destination(snapshot, cluster, &backup.spec));
    let (backup, archive) = match wanted.and_then(|wanted| wanted.map_err(|refusal| refusals.push(refusal)).ok()?) {
        Some(destination) => {
            let keys = Keys { identities: Vec::new(), ..destination.keys.clone() };
            // A change of this file starts the archiver anew, so it has only what that needs.
            let archive = matches!(destination.place, Place::S3(_)).then(|| Destination {
                keys,
                parameters: Parameters::new(),
                ..destination.clone()
            });
            (text(serde_json::json!(destination)), text(serde_json::json!(archive)))
        }
        None if desired.wants_backups && holds_own_archive(snapshot, cluster) => {
            (kept(BACKUP_FILE), kept(ARCHIVE_FILE))
        }
        None => Default::default(),
    };
    // What a person no longer asks for must not be restored, so this one isn't kept.
    let origin = restore::origin(snapshot, cluster).map_err(|refusal| refusals.push(refusal)).ok().flatten();
    let files = [(BACKUP_FILE, backup), (ARCHIVE_FILE, archive), (RESTORE_FILE, text(serde_json::json!(origin)))];
    let is_needed = stored.is_some() || files.iter().any(|(_, text)| !text.is_empty());
    converge(Kind::Secret, secrets::store(desired, &files), &snapshot.children.secrets).filter(|_| is_needed)
}

/// The Secret may have come with adopted volumes, and then leads to the archive of another Database.
fn holds_own_archive(snapshot: &Snapshot, cluster: &Cluster) -> bool {
    let stored = cluster.members.values().filter_map(|member| member.state.as_ref()?.record.as_ref());
    let mut own = cluster.record.iter().chain(stored).filter(|record| record.uid == cluster.uid);
    in_force(snapshot).is_some_and(|destination| own.any(|record| record.archive_id() == destination.archive))
}

/// Where a backup would go now.
pub(super) fn in_force(snapshot: &Snapshot) -> Option<Destination> {
    serde_json::from_str(secret_text(snapshot.children.secrets.get(&snapshot.names().store_secret())?, BACKUP_FILE)?)
        .ok()
}

/// `None` while there is no archive yet.
pub(super) fn destination(
    snapshot: &Snapshot,
    cluster: &Cluster,
    backup: &Backup,
) -> Result<Option<Destination>, Refusal> {
    let place = match &backup.s3 {
        Some(s3) => Place::S3(bucket(snapshot, "backup.s3", s3)?),
        None => Place::Directory(cron_job::CLAIM.into()),
    };
    let keys = keys(snapshot, "backup.encryptionSecretRef", backup.encryption_secret_ref.as_ref())?;
    let database = snapshot.names().to_string();
    let (archive, parameters) = (cluster.trusted_record().map(Record::archive_id), cluster.settings.parameters.clone());
    Ok(archive.map(|archive| Destination { place, database, archive: archive.into(), keys, parameters }))
}

pub(super) fn bucket(snapshot: &Snapshot, field: &str, s3: &S3) -> Result<Bucket, Refusal> {
    let credentials = s3.credentials_secret_ref.as_ref().map(|secret| {
        let field = format!("{field}.credentialsSecretRef");
        // The client would put anything else into a header, and fail on it.
        let word = |text: &str| Some(text.trim().to_owned()).filter(|text| text.bytes().all(|c| c.is_ascii_graphic()));
        let value =
            |key| read_referenced(&snapshot.referenced, &field, &secret.name, key, "a key without spaces", word);
        Ok((value("AWS_ACCESS_KEY_ID")?, value("AWS_SECRET_ACCESS_KEY")?))
    });
    let ca = s3.ca_secret_ref.as_ref().map(|SecretKey { name, key }| {
        let pem = |text: &str| CertificateDer::from_pem_slice(text.as_bytes()).is_ok().then(|| text.to_owned());
        read_referenced(
            &snapshot.referenced,
            &format!("{field}.caSecretRef"),
            name,
            key,
            "a certificate in PEM form",
            pem,
        )
    });
    let parts = s3.prefix.iter().flat_map(|prefix| prefix.split('/')).filter(|part| !part.is_empty());
    Ok(Bucket {
        name: s3.bucket.clone(),
        prefix: parts.collect::<Vec<_>>().join("/"),
        endpoint: s3.endpoint.clone(),
        region: s3.region.clone(),
        credentials: credentials.transpose()?,
        ca: ca.transpose()?,
    })
}

pub(super) fn keys(snapshot: &Snapshot, field: &str, reference: Option<&SecretKey>) -> Result<Keys, Refusal> {
    let Some(SecretKey { name, key }) = reference else { return Ok(Keys::default()) };
    read_referenced(
        &snapshot.referenced,
        field,
        name,
        key,
        "lines that start with AGE-SECRET-KEY-, as from age-keygen,",
        Keys::parse,
    )
}
