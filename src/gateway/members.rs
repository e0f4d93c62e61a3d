//! The gateway's connection to each agent. Down comes the member's route, and up goes the gateway's report.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Gateway;
use crate::protocol::{GatewayReport, MemberRoute, Move, wire};
use crate::util::{Task, describe, lock};

const RETRY: Duration = Duration::from_millis(200);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Clients are held meanwhile.
const LOOK_WHILE_DRAINING: Duration = Duration::from_millis(2);

/// Runs until it is dropped. The agents know of a new pod before DNS does, and DNS works without the operator.
pub async fn follow(gateway: Arc<Gateway>) {
    let (mut links, named) = (BTreeMap::new(), watch::Sender::new(BTreeSet::new()));
    let resolving = async {
        loop {
            let lookup = tokio::net::lookup_host((gateway.options.members_host.as_str(), 0));
            if let Ok(found) = lookup.await {
                named.send_replace(found.map(|address| address.ip()).collect());
            }
            sleep(LOOK_EVERY).await;
        }
    };
    let linking = async {
        loop {
            let wanted = &lock(&gateway.routes).member_addresses() | &named.borrow();
            links.retain(|address, _| wanted.contains(address));
            for address in wanted {
                links.entry(address).or_insert_with(|| Task::spawn(keep_link(Arc::clone(&gateway), address)));
            }
            let _ = timeout(RETRY, gateway.news.notified()).await;
        }
    };
    tokio::join!(resolving, linking);
}

async fn keep_link(gateway: Arc<Gateway>, member: IpAddr) {
    loop {
        let Err(error) = link(&gateway, member).await;
        tracing::debug!("no word from the agent at {member}: {}", describe(&error));
        gateway.hear(member, None);
        sleep(RETRY).await;
    }
}

async fn link(gateway: &Gateway, member: IpAddr) -> io::Result<Infallible> {
    let stream = wire::connect(member, Arc::clone(&gateway.settings().for_our_programs)).await?;
    let reports = watch::Sender::new(report(gateway, None));
    let exchanging = wire::exchange(stream, wire::OPERATOR_HEARTBEAT, reports.subscribe(), |route| {
        if let Some(route) = route {
            gateway.hear(member, Some(route));
        }
        Ok(())
    });
    tokio::select! {
        ended = exchanging => ended,
        never = keep_reporting(gateway, member, &reports) => Ok(never),
    }
}

async fn keep_reporting(gateway: &Gateway, member: IpAddr, reports: &watch::Sender<GatewayReport>) -> Infallible {
    let mut drained = None;
    loop {
        let news = gateway.news.notified();
        let route = lock(&gateway.routes).of(member).cloned().unwrap_or_default();
        if route.drain != drained && has_left(gateway, member, &route) {
            if route.drain.is_some() && route.is_primary {
                note_move(gateway, &route);
            }
            drained = route.drain;
        }
        let new = report(gateway, drained);
        reports.send_if_modified(|sent| std::mem::replace(sent, new) != *sent);
        let is_draining = route.drain.is_some() && route.drain != drained;
        let _ = timeout(if is_draining { LOOK_WHILE_DRAINING } else { LOOK_EVERY }, news).await;
    }
}

/// A change of primary ends the replicas' sessions too.
fn has_left(gateway: &Gateway, member: IpAddr, route: &MemberRoute) -> bool {
    gateway.sessions.count_where(|session| session.member.is_some_and(|at| route.is_primary || at == member)) == 0
}

fn note_move(gateway: &Gateway, route: &MemberRoute) {
    let moved = gateway.sessions.count_where(|session| session.proof.is_some());
    let mut totals = lock(&gateway.totals);
    let closed = std::mem::take(&mut totals.closed_in_drain);
    tracing::info!(moved, ?closed, "the primary is drained");
    totals.moved += moved as u64;
    totals.last_move = Some(Move { epoch: route.epoch.0.into(), moved: moved.try_into().unwrap_or(i32::MAX), closed });
}

fn report(gateway: &Gateway, drained: Option<u64>) -> GatewayReport {
    let loaded = gateway.settings();
    let is_long = |since: std::time::Instant| since.elapsed() > loaded.drain_time();
    GatewayReport {
        pod: gateway.options.pod.clone(),
        address: gateway.options.address(),
        digest: loaded.digest.clone(),
        drain_seconds: loaded.settings.drain_seconds,
        drained,
        has_long_transaction: gateway.sessions.count_where(|session| session.busy_since.is_some_and(is_long)) > 0,
        last_move: lock(&gateway.totals).last_move.clone(),
    }
}
