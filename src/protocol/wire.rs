//! The connection to an agent: one JSON message a line in each direction, inside TLS.
//!
//! Each side sends its current message when it changes, and an empty line in between to show that it is alive.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use rustls::ClientConfig;
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::tls::{Holder, Identity};

pub const AGENT_PORT: u16 = 7432;
/// How often an agent shows that it is alive. Its silence starts a failover, so several fit into the shortest timeout.
pub const HEARTBEAT: Duration = Duration::from_millis(400);
/// The operator does so less often, since it has every agent of the fleet to tell, and its silence moves no primary.
pub const OPERATOR_HEARTBEAT: Duration = Duration::from_secs(1);
/// After this much silence the connection is made anew, since TCP would back off for minutes.
const DEAD_AFTER: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_MESSAGE: usize = 1 << 20;
const CONVERSION: &[u8] = b"database-operator-conversion";

/// Connects to the agent at `address`.
pub async fn connect(address: IpAddr, tls: Arc<ClientConfig>) -> io::Result<TlsStream<TcpStream>> {
    connect_to(Holder::Member, address, tls).await
}

/// A gateway hears from the others on the same port.
pub async fn connect_to(holder: Holder, address: IpAddr, tls: Arc<ClientConfig>) -> io::Result<TlsStream<TcpStream>> {
    let connecting = async {
        let socket = TcpStream::connect((address, AGENT_PORT)).await?;
        socket.set_nodelay(true)?;
        TlsConnector::from(tls).connect(holder.server_name(), socket).await
    };
    timeout(CONNECT_TIMEOUT, connecting).await?
}

/// Connects to the primary's agent for its converted data, which then comes in place of its state.
pub async fn connect_for_conversion(address: IpAddr, tls: Arc<ClientConfig>) -> io::Result<TlsStream<TcpStream>> {
    let mut tls = Arc::unwrap_or_clone(tls);
    tls.alpn_protocols = vec![CONVERSION.into()];
    connect(address, Arc::new(tls)).await
}

pub fn asks_for_conversion(stream: &tokio_rustls::server::TlsStream<TcpStream>) -> bool {
    stream.get_ref().1.alpn_protocol() == Some(CONVERSION)
}

/// Takes a connection from one of `holders`, and says which. The certificate in `tls_dir` is read each time, so that
/// one which has expired can be replaced.
pub async fn accept(
    socket: TcpStream,
    tls_dir: &Path,
    holders: &[Holder],
) -> io::Result<(tokio_rustls::server::TlsStream<TcpStream>, Holder)> {
    socket.set_nodelay(true)?;
    let config = Identity::read(tls_dir).and_then(|identity| identity.server_config()).map_err(io::Error::other)?;
    let mut config = Arc::unwrap_or_clone(config);
    config.alpn_protocols = vec![CONVERSION.into()];
    let stream = timeout(Duration::from_secs(3), TlsAcceptor::from(Arc::new(config)).accept(socket)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let holder = holders.iter().find(|holder| certificate.is_some_and(|certificate| holder.holds(certificate)));
    let holder = *holder.ok_or(io::ErrorKind::PermissionDenied)?;
    Ok((stream, holder))
}

/// Sends each value of `outgoing`, and calls `receive` for each line that arrives: with `None` for a heartbeat.
/// Returns why the connection ended.
pub async fn exchange<Out: Serialize, In: DeserializeOwned>(
    stream: impl AsyncRead + AsyncWrite,
    heartbeat: Duration,
    mut outgoing: watch::Receiver<Out>,
    mut receive: impl FnMut(Option<In>) -> io::Result<()>,
) -> io::Result<Infallible> {
    let (reader, mut writer) = tokio::io::split(stream);
    let sending = async {
        outgoing.mark_changed();
        loop {
            let mut line = match timeout(heartbeat, outgoing.changed()).await {
                Ok(Ok(())) => serde_json::to_vec(&*outgoing.borrow_and_update())?,
                Ok(Err(closed)) => return Err(io::Error::other(closed)),
                Err(_) => Vec::new(),
            };
            line.push(b'\n');
            writer.write_all(&line).await?;
            writer.flush().await?;
        }
    };
    let receiving = async {
        let mut lines = FramedRead::with_capacity(reader, LinesCodec::new_with_max_length(LONGEST_MESSAGE), 1024);
        loop {
            let line = timeout(DEAD_AFTER, lines.next()).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
            let line = line.map_err(io::Error::other)?;
            receive(if line.is_empty() { None } else { Some(serde_json::from_str(&line)?) })?;
        }
    };
    tokio::select! {
        ended = sending => ended,
        ended = receiving => ended,
    }
}
