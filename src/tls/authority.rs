//! Takes a Database's CA, or makes one, and gives certificates.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::UnixTime;

use super::{Error, Holder, Identity};

const DAY: Duration = Duration::from_hours(24);
const CA_DAYS: u32 = 20 * 365;
const CERTIFICATE_DAYS: u32 = 365;
const RENEW_DAYS_BEFORE: u32 = 120;

/// A CA's certificate and key, in PEM form.
#[derive(Clone, PartialEq)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
}

fn params(common_name: &str, names: Vec<String>, now: SystemTime, days: u32) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // A day early, for nodes whose clocks are behind.
    params.not_before = (now - DAY).into();
    params.not_after = (now + DAY * days).into();
    Ok(params)
}

/// P-256, since every client's login pays for a handshake, and larger curves cost several times as much.
fn new_key() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn ca_params(now: SystemTime) -> Result<CertificateParams, Error> {
    let mut params = params("database-operator CA", Vec::new(), now, CA_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

impl Authority {
    pub fn generate(now: SystemTime) -> Result<Self, Error> {
        let key = new_key()?;
        Ok(Self { certificate: ca_params(now)?.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Gives `current` while it is good, and otherwise a new certificate, valid also for `hosts`.
    /// Fails if this CA is damaged.
    pub fn renew(
        &self,
        current: Option<Identity>,
        holder: Holder,
        hosts: &[String],
        now: SystemTime,
    ) -> Result<Identity, Error> {
        if let Some(current) = current.filter(|current| current.ca == self.certificate && lasts(current, holder, now)) {
            return Ok(current);
        }
        let names = hosts.iter().cloned().chain([holder.dns_name().into()]).collect();
        let mut params = params(holder.common_name(), names, now, CERTIFICATE_DAYS)?;
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if holder == Holder::Member {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let (key, issuer) = (new_key()?, Issuer::new(ca_params(now)?, KeyPair::from_pem(&self.key)?));
        let certificate = params.signed_by(&key, &issuer)?.pem();
        let issued = Identity { ca: self.certificate.clone(), certificate, key: key.serialize_pem() };
        verify(&issued, now)?;
        Ok(issued)
    }
}

fn verify(identity: &Identity, at: SystemTime) -> Result<(), Error> {
    let at = UnixTime::since_unix_epoch(at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
    identity.verifier()?.verify_client_cert(&identity.leaf()?, &[], at)?;
    // Building a configuration checks that the key is the certificate's.
    identity.client_config().map(drop)
}

fn lasts(identity: &Identity, holder: Holder, now: SystemTime) -> bool {
    verify(identity, now + DAY * RENEW_DAYS_BEFORE).is_ok() && identity.leaf().is_ok_and(|leaf| holder.holds(&leaf))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_kept_until_it_is_old_damaged_or_someone_elses() {
        let now = SystemTime::now();
        let ca = Authority::generate(now).unwrap();
        let issued = ca.renew(None, Holder::Member, &[], now).unwrap();
        let keeps = |ca: &Authority, current: &Identity, holder, days| {
            ca.renew(Some(current.clone()), holder, &[], now + DAY * days).unwrap() == *current
        };
        assert!(keeps(&ca, &issued, Holder::Member, 200));
        assert!(!keeps(&ca, &issued, Holder::Member, 250));
        assert!(!keeps(&ca, &issued, Holder::Operator, 0));
        assert!(!keeps(&ca, &Identity { key: ca.key.clone(), ..issued.clone() }, Holder::Member, 0));
        assert!(!keeps(&Authority::generate(now).unwrap(), &issued, Holder::Member, 0));
    }

    #[test]
    fn a_ca_with_another_key_issues_nothing() {
        let now = SystemTime::now();
        let ca = Authority { key: Authority::generate(now).unwrap().key, ..Authority::generate(now).unwrap() };
        assert!(matches!(ca.renew(None, Holder::Member, &[], now), Err(Error::Rustls(_))));
    }
}
