//! Carries a cancel to the gateway that has its session. A client's second connection may reach any of them.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::Gateway;
use super::registry::{Cancel, SESSION_IDS};
use crate::protocol::wire;
use crate::tls::Holder;
use crate::util::lock;

const MOST_CONNECTIONS: usize = 256;
const LONGEST_MESSAGE: u64 = 1024;
const PATIENCE: Duration = Duration::from_secs(5);

/// Gives whether some gateway has that session.
pub async fn cancel(gateway: &Gateway, cancel: &Cancel) -> bool {
    if gateway.sessions.cancel(cancel).await {
        return true;
    }
    let peers = lock(&gateway.routes).gateway_addresses();
    let turn = timeout(PATIENCE, gateway.cancels_passed_on.acquire()).await;
    if turn.is_err() || !SESSION_IDS.contains(&cancel.session) {
        return false;
    }
    let asking = peers
        .into_iter()
        .filter(|peer| Some(*peer) != gateway.options.address())
        .map(|peer| timeout(PATIENCE, ask(gateway, peer, cancel)));
    asking.collect::<FuturesUnordered<_>>().any(async |answer| matches!(answer, Ok(Ok(true)))).await
}

async fn ask(gateway: &Gateway, peer: IpAddr, cancel: &Cancel) -> io::Result<bool> {
    let mut stream = wire::connect_to(Holder::Gateway, peer, Arc::clone(&gateway.settings().for_our_programs)).await?;
    stream.write_all(format!("{}\n", serde_json::to_string(cancel)?).as_bytes()).await?;
    stream.flush().await?;
    Ok(stream.read_u8().await? == 1)
}

pub async fn serve(listener: TcpListener, gateway: Arc<Gateway>) {
    let slots = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let gateway = Arc::clone(&gateway);
        tokio::spawn(async move {
            if let Ok(Err(error)) = timeout(PATIENCE, answer(socket, &gateway)).await {
                tracing::debug!("another gateway's cancel failed: {error}");
            }
            drop(slot);
        });
    }
}

async fn answer(socket: TcpStream, gateway: &Gateway) -> io::Result<()> {
    let (mut stream, _) = wire::accept(socket, &gateway.options.secret_dir, &[Holder::Gateway]).await?;
    let mut line = String::new();
    BufReader::new((&mut stream).take(LONGEST_MESSAGE)).read_line(&mut line).await?;
    let is_found = gateway.sessions.cancel(&serde_json::from_str(&line)?).await;
    stream.write_u8(is_found.into()).await?;
    stream.shutdown().await
}
