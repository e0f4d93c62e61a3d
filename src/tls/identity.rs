//! A certificate with its key, as files and as the configuration of a connection.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, ServerConfig};

use super::x509::{certificates, end_point_hash, provider, roots};
use super::{Custom, Error, Holder};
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
        let generated = [(CA_FILE, &*self.ca), (CERTIFICATE_FILE, &self.certificate), (KEY_FILE, &self.key)];
        generated.into_iter().chain(CUSTOM_FILES.into_iter().zip(custom))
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
        let (certificate, key) = self.shown();
        let server = [
            (SERVER_CA_FILE, &*ca),
            (CHAIN_CA_FILE, &chain),
            (SERVER_CERTIFICATE_FILE, certificate),
            (SERVER_KEY_FILE, key),
        ];
        let mut all = server.into_iter().chain(self.files());
        Ok(all.try_for_each(|(name, text)| write_atomically(&directory.join(name), text))?)
    }

    /// The certificate that clients of the database see, and its key.
    fn shown(&self) -> (&String, &String) {
        self.custom.as_ref().map_or((&self.certificate, &self.key), |custom| (&custom.certificate, &custom.key))
    }

    /// For a gateway's ports, where a client shows no certificate.
    pub fn config_for_clients(&self) -> Result<ServerConfig, Error> {
        let (chain, key) = self.shown();
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = builder
            .with_no_client_auth()
            .with_single_cert(certificates(chain)?, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
        // Drivers resume no session, and some take a ticket that arrives unasked for the server's answer.
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    /// What binds a login to the certificate that clients see. `None` if its kind of signature has no such hash.
    pub fn channel_binding(&self) -> Result<Option<Vec<u8>>, Error> {
        end_point_hash(&CertificateDer::from_pem_slice(self.shown().0.as_bytes())?)
    }

    /// For a connection to the database's port on behalf of a user.
    pub fn anonymous_client_config(&self) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_root_certificates(roots(&self.server_ca())?).with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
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

    pub(super) fn verifier(&self) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        Ok(WebPkiClientVerifier::builder_with_provider(roots(&self.ca)?.into(), provider()).build()?)
    }

    pub(super) fn leaf(&self) -> Result<CertificateDer<'static>, Error> {
        Ok(CertificateDer::from_pem_slice(self.certificate.as_bytes())?)
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        Ok(PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)
    }
}
