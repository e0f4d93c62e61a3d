//! Takes a Database's CA, or makes one, and gives certificates.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::x509::{dns_names, expiry, unix_time};
use super::{Error, Holder, Identity};

const DAY: Duration = Duration::from_hours(24);
const CA_DAYS: u32 = 10 * 365;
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
        Self::of_key(&new_key()?, now)
    }

    fn of_key(key: &KeyPair, now: SystemTime) -> Result<Self, Error> {
        Ok(Self { certificate: ca_params(now)?.self_signed(key)?.pem(), key: key.serialize_pem() })
    }

    /// This CA, with a new certificate once half of its time is over. The key and the name stay, so whoever still
    /// has the old certificate trusts all that is signed later, and nobody has to change first.
    pub fn prolonged(self, now: SystemTime) -> Result<Self, Error> {
        if expiry(&self.certificate).ok_or(Error::NoRoot)? > now + DAY * (CA_DAYS / 2) {
            return Ok(self);
        }
        Self::of_key(&KeyPair::from_pem(&self.key)?, now)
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
        let names: Vec<_> = hosts.iter().cloned().chain([holder.dns_name().into()]).collect();
        if let Some(current) = current.filter(|current| current.ca == self.certificate && lasts(current, &names, now)) {
            return Ok(current);
        }
        let mut params = params(holder.common_name(), names, now, CERTIFICATE_DAYS)?;
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if matches!(holder, Holder::Member | Holder::Gateway) {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let (key, issuer) = (new_key()?, Issuer::new(ca_params(now)?, KeyPair::from_pem(&self.key)?));
        let certificate = params.signed_by(&key, &issuer)?.pem();
        let issued = Identity { ca: self.certificate.clone(), certificate, key: key.serialize_pem(), custom: None };
        verify(&issued, now)?;
        Ok(issued)
    }
}

fn verify(identity: &Identity, at: SystemTime) -> Result<(), Error> {
    identity.verifier()?.verify_client_cert(&identity.leaf()?, &[], unix_time(at))?;
    // Building a configuration checks that the key is the certificate's.
    identity.client_config().map(drop)
}

fn lasts(identity: &Identity, names: &[String], now: SystemTime) -> bool {
    let named = identity.leaf().and_then(|leaf| dns_names(&leaf));
    verify(identity, now + DAY * RENEW_DAYS_BEFORE).is_ok() && named.is_ok_and(|found| found == names)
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
    fn a_certificate_has_exactly_the_names_asked_for() {
        let (now, hosts) = (SystemTime::now(), ["*.example.org".to_string()]);
        let ca = Authority::generate(now).unwrap();
        let named = ca.renew(None, Holder::Member, &hosts, now).unwrap();
        assert_eq!(ca.renew(Some(named.clone()), Holder::Member, &hosts, now).unwrap(), named);
        assert_ne!(ca.renew(Some(named.clone()), Holder::Member, &[], now).unwrap(), named);
    }

    #[test]
    fn a_prolonged_ca_signs_what_its_old_certificate_trusts() {
        let now = SystemTime::now();
        let ca = Authority::generate(now).unwrap();
        assert!(ca.clone().prolonged(now + DAY * 4 * 365).unwrap() == ca);
        let later = now + DAY * 6 * 365;
        let issued = ca.clone().prolonged(later).unwrap().renew(None, Holder::Member, &[], later).unwrap();
        assert_ne!(issued.ca, ca.certificate);
        verify(&Identity { ca: ca.certificate, ..issued }, later).unwrap();
    }

    #[test]
    fn a_ca_with_another_key_issues_nothing() {
        let now = SystemTime::now();
        let ca = Authority { key: Authority::generate(now).unwrap().key, ..Authority::generate(now).unwrap() };
        assert!(matches!(ca.renew(None, Holder::Member, &[], now), Err(Error::Rustls(_))));
    }
}
