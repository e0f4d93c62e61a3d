//! The gateway's HTTP port, for probes and metrics.

use std::future::ready;
use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use axum::routing::get;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::Gateway;
use super::registry::Activity;
use super::routes::Wanted;
use crate::metrics::{Metric, Samples};
use crate::util::lock;

const CLIENTS: Metric = Metric("clients", "The clients' connections");
const MAX_CLIENTS: Metric = Metric("max_clients", "The most connections that it takes");
const ATTACHED: Metric = Metric("attached_sessions", "The sessions that have a connection to a server");
const WAITING: Metric =
    Metric("waiting_sessions", "The sessions that wait for a member, or for a connection of their pool");
const HAS_PRIMARY: Metric = Metric("has_primary", "1 if it knows of a primary that admits clients");
const LOGINS: Metric = Metric("logins_total", "The clients that logged in");
const REFUSED: Metric = Metric("refused_logins_total", "The clients that were turned away");
const SERVER_LOGINS: Metric = Metric("server_logins_total", "The connections that it made to servers");
const MOVED: Metric = Metric("moved_sessions_total", "The sessions that were kept when a primary stepped down");
const CLOSED: Metric = Metric("closed_sessions_total", "The sessions that it had to close, by reason");
const WAITED: Metric = Metric("wait_seconds_total", "The time that sessions have waited");

pub async fn serve(listener: TcpListener, gateway: Arc<Gateway>) {
    let scraped = Arc::clone(&gateway);
    // It stays ready through a failover, since that is when clients are to wait in it.
    let is_ready = move || {
        let has_seen_a_server = lock(&gateway.routes).version.is_some();
        ready(if has_seen_a_server { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let routes = axum::Router::new()
        .route("/healthz", get(async || StatusCode::OK))
        .route("/readyz", get(is_ready))
        .route("/metrics", get(move || ready(samples(&scraped).page("database_gateway", &Registry::default()))));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("the HTTP port failed: {error}");
    }
}

fn samples(gateway: &Gateway) -> Samples {
    let (mut samples, totals) = (Samples::default(), lock(&gateway.totals).clone());
    let sessions = |holds: fn(&Activity) -> bool| gateway.sessions.count_where(holds) as f64;
    let has_primary = lock(&gateway.routes).pick(Wanted::Primary, 0, Instant::now()).is_some();
    for (metric, value) in [
        (CLIENTS, sessions(|_| true)),
        (MAX_CLIENTS, gateway.settings().settings.max_clients.into()),
        (ATTACHED, sessions(|session| session.member.is_some())),
        (WAITING, sessions(|session| session.is_waiting)),
        (HAS_PRIMARY, has_primary.into()),
        (LOGINS, totals.logins as f64),
        (REFUSED, totals.refused_logins as f64),
        (SERVER_LOGINS, totals.server_logins as f64),
        (MOVED, totals.moved as f64),
        (WAITED, totals.waited.as_secs_f64()),
    ] {
        samples.add(metric, &[], value);
    }
    for (reason, count) in totals.closed {
        samples.add(CLOSED, &[("reason", reason)], count as f64);
    }
    samples
}
