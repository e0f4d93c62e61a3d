//! Certificates. Each Database has its own CA, and each certificate names the part that its holder plays.

mod authority;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, DnsName, PrivateKeyDer, ServerName};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub use authority::Authority;

use crate::util::write_atomically;

pub const CA_FILE: &str = "ca.crt";
pub const CA_KEY_FILE: &str = "ca.key";
pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't read or write a certificate: {0}")]
    Io(#[from] std::io::Error),
    #[error("a certificate or key is not in PEM form")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("a certificate is unusable: {0}")]
    Rustls(#[from] rustls::Error),
    #[error("the CA is unusable: {0}")]
    Verifier(#[from] rustls::server::VerifierBuilderError),
    #[error("can't issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Whose certificate it is. Only the operator may assign, and only a member may act as a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Operator,
    Member,
    Backup,
}

impl Holder {
    /// The certificate's common name, by which the database servers know it.
    pub fn common_name(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Member => "member",
            Self::Backup => "backup",
        }
    }

    /// The name by which our own programs know it. They connect by address, so it never resolves.
    pub fn dns_name(self) -> &'static str {
        match self {
            Self::Operator => "operator.database-operator.invalid",
            Self::Member => "member.database-operator.invalid",
            Self::Backup => "backup.database-operator.invalid",
        }
    }

    pub fn server_name(self) -> ServerName<'static> {
        ServerName::DnsName(DnsName::try_from(self.dns_name()).expect("the names above are valid"))
    }

    /// Whether a certificate that has been verified is this holder's.
    pub fn holds(self, certificate: &CertificateDer<'_>) -> bool {
        ParsedCertificate::try_from(certificate)
            .is_ok_and(|parsed| rustls::client::verify_server_name(&parsed, &self.server_name()).is_ok())
    }
}

/// A certificate, its key and the CAs that it trusts, all in PEM form.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

impl Identity {
    /// Builds one from wherever `file` finds the three files.
    pub fn gather<E>(file: impl Fn(&str) -> Result<String, E>) -> Result<Self, E> {
        Ok(Self { ca: file(CA_FILE)?, certificate: file(CERTIFICATE_FILE)?, key: file(KEY_FILE)? })
    }

    pub fn files(&self) -> [(&'static str, &str); 3] {
        [(CA_FILE, &self.ca), (CERTIFICATE_FILE, &self.certificate), (KEY_FILE, &self.key)]
    }

    pub fn read(directory: &Path) -> Result<Self, Error> {
        Ok(Self::gather(|name| std::fs::read_to_string(directory.join(name)))?)
    }

    /// Writes a private copy. PostgreSQL refuses a key that others can read, as they can in a mounted Secret.
    pub fn write(&self, directory: &Path) -> Result<(), Error> {
        std::fs::create_dir_all(directory)?;
        Ok(self.files().iter().try_for_each(|(name, text)| write_atomically(&directory.join(name), text))?)
    }

    pub fn client_config(&self) -> Result<Arc<ClientConfig>, Error> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(self.roots()?);
        Ok(Arc::new(builder.with_client_auth_cert(vec![self.leaf()?], self.private_key()?)?))
    }

    /// For a server that demands a certificate from the same CA.
    pub fn server_config(&self) -> Result<Arc<ServerConfig>, Error> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.with_client_cert_verifier(self.verifier()?);
        Ok(Arc::new(builder.with_single_cert(vec![self.leaf()?], self.private_key()?)?))
    }

    fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(self.ca.as_bytes()) {
            roots.add(certificate?)?;
        }
        Ok(roots)
    }

    fn verifier(&self) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        Ok(WebPkiClientVerifier::builder_with_provider(self.roots()?.into(), provider()).build()?)
    }

    fn leaf(&self) -> Result<CertificateDer<'static>, Error> {
        Ok(CertificateDer::from_pem_slice(self.certificate.as_bytes())?)
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        Ok(PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)
    }
}
