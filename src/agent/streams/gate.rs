//! The port for consumers. Both engines send a commit before any replica has it, and a failover may then discard it.
//! So this holds back what the server sends until the quorum has all that was logged by then. TLS passes through.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::agent::Options;
use crate::engine::stream_keeper;
use crate::engine::streams::Keeper;
use crate::protocol::{GATE_ADDRESS, STREAM_PORT};
use crate::util::{describe, listen};

const MOST_CONNECTIONS: usize = 64;
/// The most that is held for one connection. Beyond that the server waits.
const HELD: usize = 1 << 20;
const RETRY: Duration = Duration::from_millis(200);

type Quorum = Arc<Mutex<Box<dyn Keeper>>>;

/// Runs on a primary that is open, until it is dropped.
pub async fn serve(options: Options) {
    let quorum = Arc::new(Mutex::new(stream_keeper(options.engine, options.paths.clone())));
    let server = (options.listen.unwrap_or(Ipv4Addr::LOCALHOST.into()), options.engine.profile().port);
    let listener = loop {
        match listen(options.listen, STREAM_PORT).await {
            Ok(listener) => break listener,
            Err(error) => tracing::warn!("can't open the port for change streams: {error}"),
        }
        tokio::time::sleep(RETRY * 5).await;
    };
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((consumer, peer)) if connections.len() < MOST_CONNECTIONS => {
                let passing = pass(consumer, server, Arc::clone(&quorum));
                connections.spawn(async move {
                    if let Err(error) = passing.await {
                        tracing::debug!("the stream to {peer} ended: {}", describe(&error));
                    }
                });
            }
            Ok(_) => tracing::warn!("a consumer is turned away, since {MOST_CONNECTIONS} are connected"),
            Err(_) => tokio::time::sleep(RETRY).await,
        }
    }
}

async fn pass(mut consumer: TcpStream, address: (IpAddr, u16), quorum: Quorum) -> io::Result<()> {
    // The server sees only us, and would keep a vanished consumer's snapshot open for ever.
    crate::util::keep_alive(&consumer)?;
    let socket = TcpSocket::new_v4()?;
    socket.bind((GATE_ADDRESS, 0).into())?;
    let mut server = socket.connect(address.into()).await?;
    server.set_nodelay(true).and(consumer.set_nodelay(true))?;
    let ((mut from_consumer, mut to_consumer), (mut from_server, mut to_server)) = (consumer.split(), server.split());
    let holding = async {
        let mut held = Vec::new();
        while from_server.read_buf(&mut held).await? > 0 {
            // The wait costs the same for much as for little.
            while held.len() < HELD && from_server.try_read_buf(&mut held).is_ok_and(|read| read > 0) {}
            quorum.lock().await.await_quorum().await.map_err(io::Error::other)?;
            to_consumer.write_all(&held).await?;
            held.clear();
        }
        Ok(())
    };
    tokio::select! {
        ended = holding => ended,
        ended = tokio::io::copy(&mut from_consumer, &mut to_server) => ended.map(drop),
    }
}
