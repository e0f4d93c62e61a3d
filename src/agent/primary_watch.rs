//! A replica's connection to its primary's agent. It shows where the primary is, and whether it works.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use crate::protocol::{MemberId, MemberState, Ordinal, wire};
use crate::tls::Identity;
use crate::util::{describe, lock};

const RETRY: Duration = Duration::from_millis(200);

/// Runs until it is dropped. `host` is the pod's name in DNS.
pub async fn watch(shared: Arc<Shared>, primary: MemberId, ordinal: Ordinal, host: String) {
    let hint = || lock(&shared.addresses).get(&ordinal).copied();
    // The operator's hint is quicker than DNS, but goes stale while the operator is away.
    let mut use_hint = true;
    loop {
        let address = match hint().filter(|_| use_hint) {
            Some(address) => Some(address),
            None => resolve(&host).await,
        };
        if let Some(address) = address {
            let Err(error) = listen(&shared, primary, address).await;
            tracing::debug!("no word from the primary at {address}: {}", describe(&error));
        }
        use_hint = !use_hint;
        tokio::time::sleep(RETRY).await;
        lock(&shared.inbox).lost_primary();
    }
}

async fn resolve(host: &str) -> Option<IpAddr> {
    let found = tokio::time::timeout(Duration::from_secs(1), tokio::net::lookup_host((host, 0))).await;
    found.ok()?.ok()?.next().map(|address| address.ip())
}

async fn listen(shared: &Shared, primary: MemberId, address: IpAddr) -> io::Result<std::convert::Infallible> {
    let config = Identity::read(&shared.paths.tls_dir).and_then(|identity| identity.client_config());
    let stream = wire::connect(address, config.map_err(io::Error::other)?).await?;
    wire::exchange(stream, wire::HEARTBEAT, shared.word_to_primary.subscribe(), |news: Option<MemberState>| {
        let news = news.map(|state| (address, Arc::new(state)));
        let is_news = news.is_some();
        let is_there = lock(&shared.inbox).heard_primary(primary, news, shared.now());
        if is_news {
            shared.wake.notify_one();
        }
        if is_there { Ok(()) } else { Err(io::Error::other("another member answers there")) }
    })
    .await
}
