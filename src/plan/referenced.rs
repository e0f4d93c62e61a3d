//! The users' own Secrets: which of them a Database refers to, and what to say of one that can't be used.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;

use super::secret_text;
use crate::api::{BucketSpec, Database, DatabaseStatus, Problem, Reason};

/// By name: `None` if one doesn't exist, or why it can't be read.
pub type Referenced = BTreeMap<String, Result<Option<Arc<Secret>>, String>>;

/// Those for stores, keys and certificates. `source` is the Database in `restore`.
pub fn referenced_secrets<'a>(database: &'a Database, source: Option<&'a Database>) -> Vec<&'a str> {
    let backups = [Some(database), source].into_iter().filter_map(|database| database?.spec.backup.as_ref());
    let restore =
        database.spec.restore.iter().filter(|_| !database.status.as_ref().is_some_and(DatabaseStatus::is_restored));
    let settings = backups
        .map(|backup| (backup.bucket(), &backup.encryption_secret_ref))
        .chain(restore.map(|restore| (restore.bucket(), &restore.encryption_secret_ref)))
        .chain(database.spec.standby.iter().map(|standby| (standby.bucket(), &standby.encryption_secret_ref)));
    let names = settings.flat_map(|(bucket, keys)| {
        let (credentials, ca) = (bucket.and_then(BucketSpec::credentials_secret), bucket.and_then(BucketSpec::ca));
        credentials.into_iter().chain(ca.into_iter().chain(keys).map(|reference| &reference.name))
    });
    let certificate = database.spec.tls.as_ref().and_then(|tls| tls.secret_name.as_ref());
    let is_imported =
        database.status.as_ref().and_then(|status| status.import.as_ref()).is_some_and(|import| import.step.is_over());
    let import = database.spec.import.iter().filter(|_| !is_imported).map(|import| &import.secret_ref.name);
    names.chain(certificate).chain(import).map(String::as_str).collect()
}

/// One key of a Secret, which `parse` must take for `what`.
pub fn read_referenced<T>(
    referenced: &Referenced,
    field: &str,
    name: &str,
    key: &str,
    what: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, Problem> {
    let refuse = |reason, problem: String| Problem { reason, ..Problem::invalid(field, problem) };
    match referenced.get(name).unwrap_or(&Ok(None)) {
        Ok(Some(secret)) => {
            secret_text(secret, key).filter(|text| !text.trim().is_empty()).and_then(parse).ok_or_else(|| {
                refuse(Reason::InvalidSecret, format!("put {what} under the key {key} of the Secret {name}"))
            })
        }
        Ok(None) => {
            Err(refuse(Reason::SecretMissing, format!("the Secret {name} doesn't exist; create it in this namespace")))
        }
        Err(error) => Err(refuse(Reason::SecretMissing, format!("can't read the Secret {name}: {error}"))),
    }
}
