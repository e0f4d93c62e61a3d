//! Certificates. Each Database has its own CA, and each certificate names the part that its holder plays.

mod authority;
mod custom;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, DnsName, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

pub use authority::Authority;
pub use custom::Custom;

use crate::util::{short_hash, write_atomically};

pub const CA_FILE: &str = "ca.crt";
pub const CA_KEY_FILE: &str = "ca.key";
pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";
/// In a private copy: what the database's port shows, and the CAs by which to trust it.
pub const SERVER_CA_FILE: &str = "server-ca.crt";
pub const SERVER_CERTIFICATE_FILE: &str = "server.crt";
pub const SERVER_KEY_FILE: &str = "server.key";
/// In a private copy, for a server that checks its own certificate against the CAs of its clients. Only ours counts
/// for clients.
pub const CHAIN_CA_FILE: &str = "chain-ca.crt";
/// In a Secret: the user's own certificate, or nothing.
const CUSTOM_FILES: [&str; 3] = ["custom-ca.crt", "custom.crt", "custom.key"];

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
    #[error("a certificate is damaged: {0}")]
    Der(#[from] x509_cert::der::Error),
    #[error("the certificate has no DNS name among its subject alternative names")]
    NoDnsName,
    #[error("ca.crt holds no root certificate")]
    NoRoot,
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

fn parse(certificate: &CertificateDer<'_>) -> Result<x509_cert::Certificate, Error> {
    Ok(x509_cert::Certificate::from_der(certificate)?)
}

/// When the first certificate in `pem` ends.
pub fn expiry(pem: &str) -> Option<SystemTime> {
    let certificate = parse(&CertificateDer::from_pem_slice(pem.as_bytes()).ok()?).ok()?;
    Some(certificate.tbs_certificate.validity.not_after.to_system_time())
}

fn dns_names(certificate: &CertificateDer<'_>) -> Result<Vec<String>, Error> {
    let names = parse(certificate)?.tbs_certificate.get::<SubjectAltName>()?.into_iter().flat_map(|(_, names)| names.0);
    Ok(names
        .filter_map(|name| if let GeneralName::DnsName(name) = name { Some(name.to_string()) } else { None })
        .collect())
}

fn unix_time(time: SystemTime) -> UnixTime {
    UnixTime::since_unix_epoch(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

fn roots(pem: &str) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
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
    pub custom: Option<Custom>,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

impl Identity {
    /// Builds one from wherever `file` finds its files.
    pub fn gather<E>(file: impl Fn(&str) -> Result<String, E>) -> Result<Self, E> {
        let [ca, certificate, key] = CUSTOM_FILES.map(|name| file(name).unwrap_or_default());
        let custom = (!certificate.is_empty()).then_some(Custom { ca, certificate, key });
        Ok(Self { ca: file(CA_FILE)?, certificate: file(CERTIFICATE_FILE)?, key: file(KEY_FILE)?, custom })
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let custom = self.custom.as_ref().map_or([""; 3], |custom| [&*custom.ca, &custom.certificate, &custom.key]);
        let own = [(CA_FILE, &*self.ca), (CERTIFICATE_FILE, &self.certificate), (KEY_FILE, &self.key)];
        own.into_iter().chain(CUSTOM_FILES.into_iter().zip(custom))
    }

    /// It changes with any of its certificates. Agents of every release work it out in this way.
    pub fn digest(&self) -> String {
        let custom = self.custom.as_ref().map_or("", |custom| &custom.certificate);
        short_hash(format!("{}{}{custom}", self.server_ca(), self.certificate))
    }

    /// The CAs by which to trust the database's port. Ours is always among them, so a client outlasts a change.
    pub fn server_ca(&self) -> String {
        self.custom.as_ref().map_or(self.ca.clone(), |custom| format!("{}\n{}", custom.ca.trim_end(), self.ca))
    }

    /// The name by which to ask for the database's port.
    pub fn server_host(&self) -> Result<String, Error> {
        self.custom.as_ref().map_or(Ok(Holder::Member.dns_name().into()), Custom::host)
    }

    pub fn read(directory: &Path) -> Result<Self, Error> {
        Ok(Self::gather(|name| std::fs::read_to_string(directory.join(name)))?)
    }

    /// Writes a private copy. PostgreSQL refuses a key that others can read, as they can in a mounted Secret.
    pub fn write(&self, directory: &Path) -> Result<(), Error> {
        std::fs::create_dir_all(directory)?;
        let issuers = self.custom.as_ref().map(Custom::issuers_of_servers_only).transpose()?;
        let (ca, chain) = (self.server_ca(), format!("{}{}", self.ca, issuers.unwrap_or_default()));
        let (certificate, key) =
            self.custom.as_ref().map_or((&self.certificate, &self.key), |custom| (&custom.certificate, &custom.key));
        let server = [
            (SERVER_CA_FILE, &*ca),
            (CHAIN_CA_FILE, &chain),
            (SERVER_CERTIFICATE_FILE, certificate),
            (SERVER_KEY_FILE, key),
        ];
        let mut all = server.into_iter().chain(self.files());
        Ok(all.try_for_each(|(name, text)| write_atomically(&directory.join(name), text))?)
    }

    /// For a connection to one of our own programs.
    pub fn client_config(&self) -> Result<Arc<ClientConfig>, Error> {
        self.client_trusting(&self.ca).map(Arc::new)
    }

    /// For a connection to the database's port.
    pub fn database_client_config(&self) -> Result<ClientConfig, Error> {
        self.client_trusting(&self.server_ca())
    }

    fn client_trusting(&self, ca: &str) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(roots(ca)?);
        let mut config = builder.with_client_auth_cert(vec![self.leaf()?], self.private_key()?)?;
        // No agent resumes a session, and the operator would keep a cache of them for each Database.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
    }

    /// For a server that demands a certificate from the same CA.
    pub fn server_config(&self) -> Result<Arc<ServerConfig>, Error> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.with_client_cert_verifier(self.verifier()?);
        Ok(Arc::new(builder.with_single_cert(vec![self.leaf()?], self.private_key()?)?))
    }

    fn verifier(&self) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        Ok(WebPkiClientVerifier::builder_with_provider(roots(&self.ca)?.into(), provider()).build()?)
    }

    fn leaf(&self) -> Result<CertificateDer<'static>, Error> {
        Ok(CertificateDer::from_pem_slice(self.certificate.as_bytes())?)
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        Ok(PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)
    }
}
