//! The clients of the API server: a paced one for the work, and one for the Lease that never waits behind it.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::Request;
use kube::client::{Body, ClientBuilder};
use kube::{Client, Config};
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;
use tower::util::{MapFutureLayer, MapRequestLayer};

use super::Error;
use super::metrics::Labelled;
use crate::util::lock;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// After a quiet time, the requests of this long may go at once.
const BURST: Duration = Duration::from_secs(2);

pub async fn connect(requests_per_second: NonZeroU32, requests: Labelled<Counter>) -> Result<(Client, Client), Error> {
    let mut config = Config::infer().await?;
    // The client's own retries would hold up a pass, and with it a failover. The queue retries instead.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(2));
    let pace = Arc::new(Pace::new(requests_per_second, Instant::now()));
    let paced = MapFutureLayer::new(move |response| {
        let turn = pace.reserve(Instant::now());
        async move {
            tokio::time::sleep_until(turn).await;
            std::future::IntoFuture::into_future(response).await
        }
    });
    let counted = MapRequestLayer::new(move |request: Request<Body>| {
        requests.get_or_create(&[("method", request.method().to_string())]).inc();
        request
    });
    let client = ClientBuilder::try_from(config.clone())?.with_layer(&paced).with_layer(&counted).build();
    Ok((client, Client::try_from(config)?))
}

/// Gives one call a deadline, and sets conflicts apart.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await.map_err(|_| Error::Timeout)? {
        Err(kube::Error::Api(status)) if status.is_conflict() => Err(Error::Conflict),
        result => Ok(result?),
    }
}

/// A token bucket, kept as the time at which it will be full again.
struct Pace {
    interval: Duration,
    full_at: Mutex<Instant>,
}

impl Pace {
    fn new(per_second: NonZeroU32, now: Instant) -> Self {
        Self { interval: Duration::from_secs(1) / per_second.get(), full_at: Mutex::new(now) }
    }

    /// When one more request may go.
    fn reserve(&self, now: Instant) -> Instant {
        let mut full_at = lock(&self.full_at);
        *full_at = now.max(*full_at) + self.interval;
        now + full_at.duration_since(now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_requests_go_at_the_rate() {
        let now = Instant::now();
        let pace = Pace::new(NonZeroU32::new(2).unwrap(), now);
        let waits: Vec<_> = (0..7).map(|_| (pace.reserve(now) - now).as_millis()).collect();
        assert_eq!(waits, [0, 0, 0, 0, 500, 1000, 1500]);
        let later = now + Duration::from_secs(60);
        assert_eq!(pace.reserve(later), later);
    }
}
