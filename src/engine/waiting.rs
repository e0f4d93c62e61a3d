//! Waiting for a server, never without end.

use std::net::IpAddr;
use std::time::Duration;

use super::{Error, Result};

pub(super) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const POLL: Duration = Duration::from_millis(5);

pub(super) async fn within<T, E: Into<Error>>(
    limit: Duration,
    call: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    tokio::time::timeout(limit, call).await.map_err(|_| Error::Stuck)?.map_err(Into::into)
}

pub(super) async fn resolve(host: &str) -> Result<IpAddr> {
    let found = tokio::net::lookup_host((host, 0)).await?.next();
    Ok(found.ok_or_else(|| Error::Unexpected(format!("{host} has no address")))?.ip())
}

/// Asks `done` until it says yes.
pub(super) async fn poll(limit: Duration, mut done: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    within(limit, async {
        while !done().await? {
            tokio::time::sleep(POLL).await;
        }
        Ok::<_, Error>(())
    })
    .await
}
