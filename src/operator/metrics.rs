//! The operator's HTTP port: /healthz, /readyz and /metrics.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use tokio::net::TcpListener;

use super::{Context, Error};

pub type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    registry: Registry,
    pub api_requests: Labelled<Counter>,
    passes: Labelled<Counter>,
    pass_duration: Histogram,
    leader: Gauge,
    databases: Gauge,
    queue_depth: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("database_operator"),
            api_requests: Family::default(),
            passes: Family::default(),
            pass_duration: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            leader: Gauge::default(),
            databases: Gauge::default(),
            queue_depth: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("reconciles", "Passes of the reconciler, by result", metrics.passes.clone());
        registry.register_with_unit(
            "reconcile_duration",
            "How long a pass takes",
            Unit::Seconds,
            metrics.pass_duration.clone(),
        );
        registry.register(
            "api_requests",
            "Requests to the API server, apart from the Lease's",
            metrics.api_requests.clone(),
        );
        registry.register("leader", "1 if this pod leads", metrics.leader.clone());
        registry.register("databases", "The Databases that this operator watches", metrics.databases.clone());
        registry.register("queue_depth", "The Databases that wait for a pass", metrics.queue_depth.clone());
        metrics
    }

    pub fn record_pass<T>(&self, result: &Result<T, Error>, took: Duration) {
        let result = match result {
            Ok(_) => "success",
            Err(Error::Conflict) => "conflict",
            Err(Error::Refused(_)) => "refused",
            Err(_) => "error",
        };
        self.passes.get_or_create(&[("result", result.into())]).inc();
        self.pass_duration.observe(took.as_secs_f64());
    }
}

pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    let routes = axum::Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state(context);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("the HTTP port failed: {error}");
    }
}

/// The standby is ready too: it has all that it needs to take over.
async fn ready(State(context): State<Arc<Context>>) -> (StatusCode, &'static str) {
    if context.caches.is_synced() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for the first list of each watch\n")
    }
}

async fn scrape(State(context): State<Arc<Context>>) -> Result<impl IntoResponse, StatusCode> {
    let metrics = &context.metrics;
    metrics.leader.set(context.leadership.holds().into());
    metrics.databases.set(context.caches.databases().len().try_into().unwrap_or_default());
    metrics.queue_depth.set(context.queue.depth().try_into().unwrap_or_default());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics.registry)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
