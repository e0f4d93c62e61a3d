//! The clients of the API server.

use std::sync::Arc;
use std::time::Duration;

use axum::http::Request;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ApiResource;
use kube::client::{Body, ClientBuilder};
use kube::{Client, Config};
use prometheus_client::metrics::counter::Counter;
use tower::util::{MapFutureLayer, MapRequestLayer};

use super::Error;
use super::metrics::Labelled;
use super::rate_limiter::RateLimiter;
use crate::plan::Kind;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Clients {
    /// For watches and reads. Each request takes its own turn.
    pub reader: Client,
    /// For whoever has waited for a turn already.
    pub writer: Client,
    /// It is neither counted nor limited.
    pub lease: Client,
}

pub async fn connect(rate_limiter: Arc<RateLimiter>, requests: Labelled<Counter>) -> Result<Clients, Error> {
    let mut config = Config::infer().await?;
    // The client's own retries would hold up a pass, and with it a failover. The queue retries instead.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(2));
    let paced = MapFutureLayer::new(move |response| {
        let rate_limiter = Arc::clone(&rate_limiter);
        async move {
            rate_limiter.take_first().await;
            std::future::IntoFuture::into_future(response).await
        }
    });
    let counted = MapRequestLayer::new(move |request: Request<Body>| {
        requests.get_or_create(&[("method", request.method().to_string())]).inc();
        request
    });
    Ok(Clients {
        reader: ClientBuilder::try_from(config.clone())?.with_layer(&paced).with_layer(&counted).build(),
        writer: ClientBuilder::try_from(config.clone())?.with_layer(&counted).build(),
        lease: Client::try_from(config)?,
    })
}

/// Gives one call a deadline, and sets conflicts apart.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await.map_err(|_| Error::Timeout)? {
        Err(kube::Error::Api(status)) if status.is_conflict() => Err(Error::Conflict),
        result => Ok(result?),
    }
}

pub fn resource(kind: Kind) -> ApiResource {
    match kind {
        Kind::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
        Kind::Pod => ApiResource::erase::<Pod>(&()),
        Kind::PersistentVolumeClaim => ApiResource::erase::<PersistentVolumeClaim>(&()),
        Kind::Service => ApiResource::erase::<Service>(&()),
        Kind::Secret => ApiResource::erase::<Secret>(&()),
        Kind::PodDisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
        Kind::CronJob => ApiResource::erase::<CronJob>(&()),
        Kind::Job => ApiResource::erase::<Job>(&()),
        Kind::Deployment => ApiResource::erase::<Deployment>(&()),
    }
}
