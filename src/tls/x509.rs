//! Reads certificates.

use std::sync::Arc;
use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, SHA384, SHA512, digest};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::Error;

pub(super) fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

pub(super) fn parse(certificate: &CertificateDer<'_>) -> Result<x509_cert::Certificate, Error> {
    Ok(x509_cert::Certificate::from_der(certificate)?)
}

/// When the first certificate in `pem` ends.
pub fn expiry(pem: &str) -> Option<SystemTime> {
    let certificate = parse(&CertificateDer::from_pem_slice(pem.as_bytes()).ok()?).ok()?;
    Some(certificate.tbs_certificate.validity.not_after.to_system_time())
}

pub(super) fn dns_names(certificate: &CertificateDer<'_>) -> Result<Vec<String>, Error> {
    let names = parse(certificate)?.tbs_certificate.get::<SubjectAltName>()?.into_iter().flat_map(|(_, names)| names.0);
    Ok(names
        .filter_map(|name| if let GeneralName::DnsName(name) = name { Some(name.to_string()) } else { None })
        .collect())
}

/// The certificate's hash by the function in its signature, as RFC 5929 has it for `tls-server-end-point`.
pub(super) fn end_point_hash(certificate: &CertificateDer<'_>) -> Result<Option<Vec<u8>>, Error> {
    // RSA's and ECDSA's, for each.
    let function = match parse(certificate)?.signature_algorithm.oid.to_string().as_str() {
        "1.2.840.113549.1.1.11" | "1.2.840.10045.4.3.2" => &SHA256,
        "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" => &SHA384,
        "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" => &SHA512,
        _ => return Ok(None),
    };
    Ok(Some(digest(function, certificate).as_ref().into()))
}

pub(super) fn unix_time(time: SystemTime) -> UnixTime {
    UnixTime::since_unix_epoch(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

pub(super) fn roots(pem: &str) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}

pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
