//! The operator's HTTP port: /healthz, /readyz and /metrics.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use super::{Context, scrape};

pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    let routes = axum::Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(async |State(context): State<Arc<Context>>| scrape::page(&context)))
        .with_state(context);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("the HTTP port failed: {error}");
    }
}

/// The standby is ready too: it has all that it needs to take over.
async fn ready(State(context): State<Arc<Context>>) -> (StatusCode, &'static str) {
    if context.is_synced() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for the first list of each watch\n")
    }
}
