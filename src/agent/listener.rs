//! The agent's two ports: its state for the operator and the other members, and HTTP for probes and metrics.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::get;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::metrics::Exporter;
use super::{Options, Shared, children, gateways, watchdog};
use crate::protocol::{Orders, ServerState, wire};
use crate::tls::Holder;
use crate::util::{describe, lock};

/// Gateways have as many again, so that they can't crowd out the operator.
const MOST_CONNECTIONS: usize = 64;

pub async fn serve_peers(listener: TcpListener, shared: Arc<Shared>) {
    let slots = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let Ok((socket, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let shared = Arc::clone(&shared);
        tokio::spawn(async move {
            if let Err(error) = serve_peer(socket, slot, &shared).await {
                tracing::debug!("the connection from {peer} ended: {}", describe(&error));
            }
        });
    }
}

async fn serve_peer(socket: TcpStream, slot: OwnedSemaphorePermit, shared: &Shared) -> io::Result<()> {
    let holders = [Holder::Operator, Holder::Member, Holder::Gateway];
    let (mut stream, holder) = wire::accept(socket, &shared.paths.tls_dir, &holders).await?;
    if holder == Holder::Gateway {
        drop(slot);
        let has_room = shared.gateways.borrow().len() < MOST_CONNECTIONS;
        return if has_room { gateways::serve(stream, shared).await.map(drop) } else { Ok(()) };
    }
    if wire::asks_for_conversion(&stream) {
        let parcel = tokio::fs::File::open(shared.paths.parcel()).await?;
        tokio::io::copy_buf(&mut BufReader::with_capacity(1 << 18, parcel), &mut stream).await?;
        return stream.shutdown().await;
    }
    let (connection, mut leads, mut is_reader) = (rand::random(), false, false);
    let hung = || io::Error::other("the volume hangs");
    if watchdog::hangs(shared) {
        return Err(hung());
    }
    let state = if holder == Holder::Member { &shared.state_for_members } else { &shared.state };
    let ended = wire::exchange(stream, wire::HEARTBEAT, state.subscribe(), |orders: Option<Orders>| {
        if watchdog::hangs(shared) {
            return Err(hung());
        }
        if let Some(orders) = orders {
            is_reader = orders.from_reader;
            leads = orders != Orders { from_reader: is_reader, ..Orders::default() };
            if leads && holder != Holder::Operator {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            if leads {
                orders.archive_id.as_ref().inspect(|archive_id| children::confirm_archive(&shared.paths, archive_id));
                shared.receive(orders);
            }
        }
        match is_reader {
            true => lock(&shared.inbox).lost_listener(connection),
            false => lock(&shared.inbox).heard_listener(connection, holder, leads, shared.now()),
        }
        Ok(())
    })
    .await;
    lock(&shared.inbox).lost_listener(connection);
    ended.map(drop)
}

pub async fn serve_http(listener: TcpListener, shared: Arc<Shared>, options: Options) {
    let (exporter, scraped) = (Arc::new(Exporter::new(options)), Arc::clone(&shared));
    // A scrape that its client gives up goes on, so that there is never more than one in the server.
    let scrape = move || {
        let (exporter, shared) = (Arc::clone(&exporter), Arc::clone(&scraped));
        let scraping = tokio::spawn(async move { exporter.scrape(&shared).await });
        async { scraping.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR) }
    };
    let ready = move || {
        let state = shared.state.borrow();
        let serves = state.open && state.server == ServerState::Running && !watchdog::hangs(&shared);
        std::future::ready(if serves { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let routes = axum::Router::new()
        .route("/healthz", get(async || StatusCode::OK))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("the HTTP port failed: {error}");
    }
}
