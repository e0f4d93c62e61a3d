//! Takes an object store as the spec names it and the Secrets that it refers to, and gives how a pod reaches it.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use crate::api::{Azure, BucketSpec, Gcs, Problem, S3, SecretKey};
use crate::backup::access::{Bucket, StoreAddress};
use crate::plan::{Referenced, Snapshot, read_referenced};

const AZURE_KEY: &str = "AZURE_STORAGE_KEY";
const AZURE_TOKEN: &str = "AZURE_STORAGE_SAS_TOKEN";

/// `field` is the part of the spec that a problem names.
pub fn address(snapshot: &Snapshot, field: &str, spec: BucketSpec) -> Result<StoreAddress, Problem> {
    let secrets = Secrets { referenced: &snapshot.referenced, field: format!("{field}.credentialsSecretRef") };
    let ca = spec.ca().map(|SecretKey { name, key }| {
        let pem = |text: &str| CertificateDer::from_pem_slice(text.as_bytes()).is_ok().then(|| text.to_owned());
        read_referenced(
            secrets.referenced,
            &format!("{field}.caSecretRef"),
            name,
            key,
            "a certificate in PEM form",
            pem,
        )
    });
    let service_account = snapshot.desired.pod.service_account_name.clone();
    let base = Bucket {
        ca: ca.transpose()?,
        service_account: service_account.filter(|_| spec.credentials_secret().is_none()),
        ..Bucket::default()
    };
    Ok(match spec {
        BucketSpec::S3(spec) => StoreAddress::S3(s3(spec, &secrets, base)?),
        BucketSpec::Gcs(spec) => StoreAddress::Gcs(gcs(spec, &secrets, base)?),
        BucketSpec::Azure(spec) => StoreAddress::Azure(azure(spec, &secrets, base)?),
    })
}

struct Secrets<'a> {
    referenced: &'a Referenced,
    field: String,
}

impl Secrets<'_> {
    /// The client would put anything but one word into a header, and fail on it.
    fn word(&self, secret: &str, key: &str) -> Result<String, Problem> {
        let word = |text: &str| {
            let text = text.trim_start_matches('\u{feff}').trim();
            text.bytes().all(|c| c.is_ascii_graphic()).then(|| text.to_owned())
        };
        read_referenced(self.referenced, &self.field, secret, key, "a key without spaces", word)
    }
}

fn prefix(given: Option<&String>) -> String {
    given.iter().flat_map(|prefix| prefix.split('/')).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}

fn s3(spec: &S3, secrets: &Secrets, base: Bucket) -> Result<Bucket, Problem> {
    let credentials = spec.credentials_secret_ref.as_ref().map(|secret| {
        Ok((secrets.word(&secret.name, "AWS_ACCESS_KEY_ID")?, secrets.word(&secret.name, "AWS_SECRET_ACCESS_KEY")?))
    });
    Ok(Bucket {
        name: spec.bucket.clone(),
        prefix: prefix(spec.prefix.as_ref()),
        endpoint: spec.endpoint.clone(),
        region: spec.region.clone(),
        credentials: credentials.transpose()?,
        omits_checksums: spec.checksums == Some(false),
        ..base
    })
}

fn gcs(spec: &Gcs, secrets: &Secrets, base: Bucket) -> Result<Bucket, Problem> {
    let key_file = |text: &str| {
        let file: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
        let is_whole = ["private_key", "private_key_id", "client_email"].iter().all(|name| file[name].is_string());
        is_whole.then(|| file.to_string())
    };
    let key = spec.credentials_secret_ref.as_ref().map(|SecretKey { name, key }| {
        read_referenced(secrets.referenced, &secrets.field, name, key, "a service account's JSON key file", key_file)
    });
    let (name, endpoint) = (spec.bucket.clone(), spec.endpoint.clone());
    Ok(Bucket { name, prefix: prefix(spec.prefix.as_ref()), endpoint, key: key.transpose()?, ..base })
}

fn azure(spec: &Azure, secrets: &Secrets, base: Bucket) -> Result<Bucket, Problem> {
    let secret = spec.credentials_secret_ref.as_ref().map(|secret| &secret.name);
    let sas_token = secret.and_then(|secret| secrets.word(secret, AZURE_TOKEN).ok());
    let key = secret.filter(|_| sas_token.is_none()).map(|secret| secrets.word(secret, AZURE_KEY));
    Ok(Bucket {
        name: spec.container.clone(),
        account: Some(spec.account.clone()),
        prefix: prefix(spec.prefix.as_ref()),
        endpoint: spec.endpoint.clone(),
        key: key.transpose()?,
        sas_token,
        ..base
    })
}
