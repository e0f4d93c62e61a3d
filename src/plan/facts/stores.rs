//! Takes the spec and the Secrets that it refers to, and gives where the backups are to go.

use super::buckets;
use crate::api::{Backup, Problem, SecretKey};
use crate::backup::access::{BACKUP_FILE, Destination, Keys, StoreAddress};
use crate::manifests::cron_job;
use crate::plan::replication::Cluster;
use crate::plan::{Referenced, Snapshot, read_referenced, secret_text};
use crate::protocol::Record;

pub struct StoreFacts {
    /// `None` without backups, while their settings are refused, and while there is no archive yet.
    pub wanted: Option<Destination>,
    /// Where a backup that began now would go.
    pub in_force: Option<Destination>,
    pub problem: Option<Problem>,
}

impl StoreFacts {
    /// Whether a Job would find in the Secret what the spec asks for, and above all its key.
    pub fn is_ready(&self) -> bool {
        self.wanted.is_some() && self.in_force == self.wanted
    }
}

pub fn of(snapshot: &Snapshot, cluster: &Cluster) -> StoreFacts {
    let Snapshot { desired, children, .. } = snapshot;
    let wanted = desired.backup.get().map_or(Ok(None), |backup| destination(snapshot, cluster, &backup.spec));
    let in_force =
        children.store_secret().and_then(|secret| serde_json::from_str(secret_text(secret, BACKUP_FILE)?).ok());
    StoreFacts { problem: wanted.as_ref().err().cloned(), wanted: wanted.ok().flatten(), in_force }
}

fn destination(snapshot: &Snapshot, cluster: &Cluster, backup: &Backup) -> Result<Option<Destination>, Problem> {
    let place = match backup.bucket() {
        Some(bucket) => buckets::address(snapshot, &format!("backup.{}", bucket.field()), bucket)?,
        None => StoreAddress::Directory(cron_job::CLAIM.into()),
    };
    let keys = keys(&snapshot.referenced, "backup.encryptionSecretRef", backup.encryption_secret_ref.as_ref())?;
    let database = cluster.names.to_string();
    let (archive, parameters) = (cluster.trusted_record().map(Record::archive_id), cluster.settings.parameters.clone());
    Ok(archive.map(|archive| Destination { place, database, archive: archive.into(), keys, parameters }))
}

pub(super) fn keys(referenced: &Referenced, field: &str, reference: Option<&SecretKey>) -> Result<Keys, Problem> {
    let Some(SecretKey { name, key }) = reference else { return Ok(Keys::default()) };
    read_referenced(
        referenced,
        field,
        name,
        key,
        "lines that start with AGE-SECRET-KEY-, as from age-keygen,",
        Keys::parse,
    )
}
