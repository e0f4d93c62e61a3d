//! Takes the mounted Secret, and gives the settings and the configurations of TLS.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};

use crate::protocol::{GATEWAY_FILE, GatewaySettings, gateway_digest};
use crate::tls::{self, Identity};

pub struct Loaded {
    pub settings: GatewaySettings,
    pub digest: String,
    pub for_clients: Arc<ServerConfig>,
    /// What binds a SCRAM login to the certificate that clients see.
    pub channel_binding: Option<Vec<u8>>,
    /// It has no certificate of ours, so that a server takes a connection for no more than its user's.
    pub for_servers: Arc<ClientConfig>,
    pub server_name: ServerName<'static>,
    /// For the agents and the other gateways.
    pub for_our_programs: Arc<ClientConfig>,
    pub salt: [u8; 16],
    /// Each user's passwords as SCRAM hashes them, once that user has tried to log in.
    pub salted: BTreeMap<String, OnceLock<Vec<[u8; 32]>>>,
}

fn files(directory: &Path) -> io::Result<(String, Identity)> {
    Ok((std::fs::read_to_string(directory.join(GATEWAY_FILE))?, Identity::read(directory).map_err(io::Error::other)?))
}

impl Loaded {
    pub fn read(directory: &Path) -> io::Result<Self> {
        let (file, identity) = files(directory)?;
        // The parser's own error would quote a password.
        let settings =
            serde_json::from_str(&file).map_err(|_| io::Error::other(format!("{GATEWAY_FILE} is damaged")))?;
        Self::new(settings, gateway_digest(&file, &identity), &identity).map_err(io::Error::other)
    }

    /// `None` while the Secret is as it was.
    pub fn successor(&self, directory: &Path) -> io::Result<Option<Self>> {
        let (file, identity) = files(directory)?;
        (gateway_digest(&file, &identity) != self.digest).then(|| Self::read(directory)).transpose()
    }

    pub fn new(settings: GatewaySettings, digest: String, identity: &Identity) -> Result<Self, tls::Error> {
        let mut for_clients = identity.config_for_clients()?;
        for_clients.alpn_protocols = vec![b"postgresql".into()];
        Ok(Self {
            digest,
            for_clients: Arc::new(for_clients),
            channel_binding: identity.channel_binding()?,
            for_servers: Arc::new(identity.anonymous_client_config()?),
            server_name: identity.server_host()?.try_into().map_err(|_| tls::Error::NoDnsName)?,
            for_our_programs: identity.client_config()?,
            salt: rand::random(),
            salted: settings.passwords.keys().map(|user| (user.clone(), OnceLock::new())).collect(),
            settings,
        })
    }

    pub fn drain_time(&self) -> Duration {
        Duration::from_secs(self.settings.drain_seconds.into())
    }
}
