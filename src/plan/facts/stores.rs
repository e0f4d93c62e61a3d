//! Takes the spec and the Secrets that it refers to, and gives where the backups are to go.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::api::{Backup, Desired, Problem, S3, SecretKey};
use crate::backup::access::{BACKUP_FILE, Bucket, Destination, Keys, StoreAddress};
use crate::manifests::cron_job;
use crate::plan::replication::Cluster;
use crate::plan::{Children, Referenced, read_referenced, secret_text};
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

pub fn of(desired: &Desired, children: &Children, referenced: &Referenced, cluster: &Cluster) -> StoreFacts {
    let wanted = desired.backup.get().map_or(Ok(None), |backup| destination(referenced, cluster, &backup.spec));
    let in_force =
        children.store_secret().and_then(|secret| serde_json::from_str(secret_text(secret, BACKUP_FILE)?).ok());
    StoreFacts { problem: wanted.as_ref().err().cloned(), wanted: wanted.ok().flatten(), in_force }
}

fn destination(referenced: &Referenced, cluster: &Cluster, backup: &Backup) -> Result<Option<Destination>, Problem> {
    let place = match &backup.s3 {
        Some(s3) => StoreAddress::S3(bucket(referenced, "backup.s3", s3)?),
        None => StoreAddress::Directory(cron_job::CLAIM.into()),
    };
    let keys = keys(referenced, "backup.encryptionSecretRef", backup.encryption_secret_ref.as_ref())?;
    let database = cluster.names.to_string();
    let (archive, parameters) = (cluster.trusted_record().map(Record::archive_id), cluster.settings.parameters.clone());
    Ok(archive.map(|archive| Destination { place, database, archive: archive.into(), keys, parameters }))
}

pub(super) fn bucket(referenced: &Referenced, field: &str, s3: &S3) -> Result<Bucket, Problem> {
    let credentials = s3.credentials_secret_ref.as_ref().map(|secret| {
        let field = format!("{field}.credentialsSecretRef");
        // The client would put anything else into a header, and fail on it.
        let word = |text: &str| Some(text.trim().to_owned()).filter(|text| text.bytes().all(|c| c.is_ascii_graphic()));
        let value = |key| read_referenced(referenced, &field, &secret.name, key, "a key without spaces", word);
        Ok((value("AWS_ACCESS_KEY_ID")?, value("AWS_SECRET_ACCESS_KEY")?))
    });
    let ca = s3.ca_secret_ref.as_ref().map(|SecretKey { name, key }| {
        let pem = |text: &str| CertificateDer::from_pem_slice(text.as_bytes()).is_ok().then(|| text.to_owned());
        read_referenced(referenced, &format!("{field}.caSecretRef"), name, key, "a certificate in PEM form", pem)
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
