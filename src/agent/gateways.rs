//! The agent's side of the gateways: it tells them its member's route, and has them move their sessions away.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Shared, watchdog};
use crate::protocol::{GatewayReport, MemberRoute, MemberState, Role, ServerState, wire};
use crate::util::lock;

/// A gateway closes what is left when its time is up, and this lets it do so before the server does.
const MARGIN: Duration = Duration::from_millis(500);

/// Runs until the connection ends.
pub async fn serve(stream: impl AsyncRead + AsyncWrite, shared: &Shared) -> io::Result<Infallible> {
    let (connection, routes) = (rand::random(), watch::Sender::new(route(shared)));
    let exchanging = wire::exchange(stream, wire::HEARTBEAT, routes.subscribe(), |report: Option<GatewayReport>| {
        if watchdog::hangs(shared) {
            return Err(io::Error::other("the volume hangs"));
        }
        if let Some(report) = report {
            shared.gateways.send_modify(|all| drop(all.insert(connection, report)));
        }
        Ok(())
    });
    let ended = tokio::select! {
        ended = exchanging => ended,
        never = keep_route(shared, &routes) => Ok(never),
    };
    shared.gateways.send_modify(|all| drop(all.remove(&connection)));
    ended
}

async fn keep_route(shared: &Shared, routes: &watch::Sender<MemberRoute>) -> Infallible {
    let (mut state, mut drain, mut gateways) =
        (shared.state.subscribe(), shared.drain.subscribe(), shared.gateways.subscribe());
    loop {
        let new = route(shared);
        routes.send_if_modified(|sent| std::mem::replace(sent, new) != *sent);
        tokio::select! {
            _ = state.changed() => {}
            _ = drain.changed() => {}
            _ = gateways.changed() => {}
            // The pods' addresses change unannounced.
            () = tokio::time::sleep(wire::HEARTBEAT) => {}
        }
    }
}

fn route(shared: &Shared) -> MemberRoute {
    // The drain ends only after the state says that the member is closed, so it is read first.
    let drain = *shared.drain.borrow();
    let state = shared.state.borrow();
    let record = state.record.as_ref();
    let is_primary = matches!(state.role, Role::Primary { .. });
    let is_promoting = !is_primary && record.is_some_and(|record| record.primary == Some(state.id));
    MemberRoute {
        epoch: record.map(|record| record.epoch).unwrap_or_default(),
        is_primary,
        is_open: state.open
            && state.server == ServerState::Running
            && !is_promoting
            && record.is_some_and(|record| !record.importing),
        drain,
        version: state.version.clone(),
        members: lock(&shared.addresses).values().copied().collect(),
        gateways: shared.gateways.borrow().values().filter_map(|report| report.address).collect(),
    }
}

/// Returns once no gateway has a session left that stopping this server would end, or each has had its time.
pub async fn drain(shared: &Shared) {
    let (id, mut gateways) = (rand::random(), shared.gateways.subscribe());
    let Some(patience) = gateways.borrow().values().map(GatewayReport::drain_time).max() else { return };
    if !shared.state.borrow().open {
        return;
    }
    shared.drain.send_replace(Some(id));
    let drained = gateways.wait_for(|all| all.values().all(|report| report.drained == Some(id)));
    if timeout(patience + MARGIN, drained).await.is_err() {
        tracing::warn!("going on without a gateway's word that it has moved its sessions");
    }
}

/// What the operator is told. One member's word is enough, and each change causes a pass.
pub fn reports(shared: &Shared, state: &MemberState) -> BTreeMap<String, GatewayReport> {
    let all = shared.gateways.borrow();
    let reports = all.values().filter(|_| matches!(state.role, Role::Primary { .. }));
    reports.map(|report| (report.pod.clone(), GatewayReport { drained: None, ..report.clone() })).collect()
}
