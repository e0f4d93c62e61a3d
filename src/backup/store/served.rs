//! A backup claim, read through the pod that mounts it. A member can't: its pod's volumes are fixed.
//!
//! Each connection carries one request and one answer, as a line of JSON each. A file's bytes follow its answer.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ClientConfig;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_util::io::SyncIoBridge;

use super::directory::Directory;
use super::{Download, Listing};
use crate::api::names::AGENT_PORT;
use crate::backup::{Error, Result};
use crate::protocol::wire;
use crate::tls::{Holder, Identity};
use crate::util::{is_plain_path, listen, termination};

#[derive(Serialize, Deserialize)]
enum Request {
    List(String),
    Read(String),
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Listing(Listing),
    File,
    Missing,
    Failed(String),
}

#[derive(Clone)]
pub struct Client {
    address: IpAddr,
    tls: Arc<ClientConfig>,
}

impl Client {
    pub fn new(address: IpAddr, identity: &Identity) -> Result<Self> {
        Ok(Self { address, tls: identity.client_config()? })
    }

    async fn ask(&self, request: Request) -> Result<(Answer, impl AsyncRead + Unpin + Send + use<>)> {
        let asking = async {
            let mut stream = BufReader::new(wire::connect(self.address, Arc::clone(&self.tls)).await?);
            stream.write_all(format!("{}\n", serde_json::json!(request)).as_bytes()).await?;
            stream.flush().await?;
            let mut line = String::new();
            stream.read_line(&mut line).await?;
            io::Result::Ok((serde_json::from_str(&line)?, stream))
        };
        match asking.await {
            Ok((Answer::Failed(cause), _)) => Err(Error::Store(cause)),
            result => {
                result.map_err(|error| Error::Store(format!("can't reach the pod that mounts the claim: {error}")))
            }
        }
    }

    pub async fn list(&self, directory: &str) -> Result<Listing> {
        match self.ask(Request::List(directory.into())).await? {
            (Answer::Listing(listing), _) => Ok(listing),
            _ => Err(Error::Store("the pod that mounts the claim gave no listing".into())),
        }
    }

    pub async fn read(&self, name: &str) -> Result<Option<Download>> {
        let (answer, stream) = self.ask(Request::Read(name.into())).await?;
        Ok(matches!(answer, Answer::File).then(|| Box::new(SyncIoBridge::new(stream)) as Download))
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Where the claim is mounted
    #[arg(long)]
    pub directory: PathBuf,
    /// The directory with ca.crt, tls.crt and tls.key
    #[arg(long)]
    pub tls_dir: PathBuf,
    /// Listen on this address only
    #[arg(long)]
    pub listen: Option<IpAddr>,
}

/// Serves the members of one Database until it is told to stop.
pub async fn run(options: Options) -> Result<()> {
    let listener = listen(options.listen, AGENT_PORT).await?;
    let mut terminated = std::pin::pin!(termination()?);
    loop {
        let (socket, peer) = tokio::select! {
            accepted = listener.accept() => accepted?,
            () = &mut terminated => return Ok(()),
        };
        let options = options.clone();
        tokio::spawn(async move {
            if let Err(error) = answer(socket, &options).await {
                tracing::warn!("can't answer {peer}: {error}");
            }
        });
    }
}

async fn answer(socket: TcpStream, options: &Options) -> io::Result<()> {
    let (stream, _) = wire::accept(socket, &options.tls_dir, &[Holder::Member]).await?;
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    (&mut stream).take(4096).read_line(&mut line).await?;
    let claim = Directory(options.directory.clone());
    let found = match serde_json::from_str(&line)? {
        Request::List(name) | Request::Read(name) if !is_plain_path(name.as_ref()) => {
            Err(Error::Store(format!("{name} is outside the claim")))
        }
        Request::List(directory) => claim.list(&directory).map(|listing| (Answer::Listing(listing), None)),
        Request::Read(name) => {
            claim.read(&name).map(|file| (if file.is_some() { Answer::File } else { Answer::Missing }, file))
        }
    };
    let (answer, file) = found.unwrap_or_else(|error| (Answer::Failed(error.to_string()), None));
    stream.write_all(format!("{}\n", serde_json::json!(answer)).as_bytes()).await?;
    if let Some(file) = file {
        tokio::io::copy_buf(&mut BufReader::with_capacity(1 << 20, tokio::fs::File::from_std(file)), &mut stream)
            .await?;
    }
    stream.shutdown().await
}
