//! Takes a user's own certificate, and gives whether members can show it and our own clients can trust it.

use std::time::{Duration, SystemTime};

use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::CertifiedKey;

use super::Error;
use super::x509::{certificates, dns_names, parse, provider, unix_time};

/// Replicas can't connect to a primary whose certificate has expired, so it is given up this much earlier.
pub const MARGIN: Duration = Duration::from_mins(20);

/// The certificate that the database's port shows in place of ours, in PEM form. It plays no part in who may log in.
#[derive(Clone, PartialEq)]
pub struct Custom {
    pub ca: String,
    /// With any intermediate ones after it.
    pub certificate: String,
    /// Empty for all but the members and the gateways.
    pub key: String,
}

impl Custom {
    /// A name by which our own clients, which connect by address, can ask for it.
    pub fn host(&self) -> Result<String, Error> {
        let names = dns_names(&CertificateDer::from_pem_slice(self.certificate.as_bytes())?)?;
        Ok(names.first().ok_or(Error::NoDnsName)?.replace('*', "any"))
    }

    /// Its CAs in OpenSSL's own form, which marks them as unfit to vouch for a client.
    pub fn issuers_of_servers_only(&self) -> Result<String, Error> {
        /// X509_CERT_AUX, with clientAuth as the one rejected use.
        const NO_CLIENTS: &[u8] = &[0x30, 0x0c, 0xa0, 0x0a, 0x06, 0x08, 0x2b, 0x06, 0x01, 0x05, 0x05, 0x07, 0x03, 0x02];
        let issuers = certificates(&self.ca)?.into_iter().chain(certificates(&self.certificate)?.into_iter().skip(1));
        Ok(issuers.map(|der| pem::encode(&pem::Pem::new("TRUSTED CERTIFICATE", [&der, NO_CLIENTS].concat()))).collect())
    }

    pub fn check(&self, now: SystemTime) -> Result<(), Error> {
        let (chain, host) = (certificates(&self.certificate)?, self.host()?);
        let (leaf, mut intermediates) =
            chain.split_first().map(|(leaf, rest)| (leaf, rest.to_vec())).ok_or(Error::NoDnsName)?;
        // The servers' OpenSSL, unlike our own TLS, follows a chain all the way to a root that signed itself.
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&self.ca)? {
            let signed = parse(&certificate)?.tbs_certificate;
            if signed.subject == signed.issuer { roots.add(certificate)? } else { intermediates.push(certificate) }
        }
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
        let (verifier, name) = (verifier.map_err(|_| Error::NoRoot)?, ServerName::try_from(host));
        let name = name.map_err(|_| Error::NoDnsName)?;
        for time in [now, now + MARGIN] {
            verifier.verify_server_cert(leaf, &intermediates, &name, &[], unix_time(time))?;
        }
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())?;
        Ok(CertifiedKey::from_der(chain, key, &provider()).map(drop)?)
    }
}
