//! Takes the gateway's pods and what they have told the primary, and gives how it stands.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::pod_trouble;
use crate::api::names::GATEWAY;
use crate::api::{DatabaseStatus, GatewayStatus, Problem};
use crate::manifests::secrets::DIRECT_URI_KEY;
use crate::plan::children::{is_component, is_ready};
use crate::plan::replication::Cluster;
use crate::plan::{Children, Snapshot, secret_text};
use crate::protocol::{GATEWAY_FILE, GatewayReport, GatewaySettings, Move, gateway_digest};

#[derive(Default)]
pub struct GatewayFacts {
    /// `None` if the spec asks for no gateway.
    pub status: Option<GatewayStatus>,
    /// What its Secret holds, and the digest of that.
    pub stored: Option<(GatewaySettings, String)>,
    /// Some pod is heard, and all that are heard run with that Secret.
    pub is_current: bool,
    /// Also, every pod that takes clients is heard.
    pub is_current_everywhere: bool,
    /// The users' Secrets lead through it.
    pub is_in_use: bool,
    pub trouble: Option<Problem>,
}

pub fn pods(children: &Children) -> impl Iterator<Item = &Pod> {
    children.pods.values().map(|pod| &**pod).filter(|pod| is_component(*pod, GATEWAY))
}

pub fn of(snapshot: &Snapshot, stored: &DatabaseStatus, cluster: &Cluster) -> GatewayFacts {
    let Snapshot { desired, children, now, .. } = snapshot;
    let Some(spec) = &desired.gateway else { return GatewayFacts::default() };
    let (names, record) = (&desired.names, cluster.trusted_record());
    let primary = record.and_then(|record| cluster.acting_primary(record));
    let reports: Vec<_> = primary.iter().flat_map(|primary| primary.gateways.values()).collect();
    let in_secret = in_secret(children);
    let has_digest = |report: &&GatewayReport| in_secret.as_ref().is_some_and(|(_, digest)| report.digest == *digest);
    let is_current = !reports.is_empty() && reports.iter().all(has_digest);
    let ready: Vec<_> = pods(children).filter(|pod| is_ready(pod)).map(ResourceExt::name_any).collect();
    let is_current_everywhere = is_current && ready.iter().all(|pod| reports.iter().any(|report| report.pod == *pod));
    let (replicas, ready_replicas) = (spec.pods(), ready.len().try_into().unwrap_or(i32::MAX));
    // An application that starts beside a new Database must not keep a direct URI. One that runs must not get a dead one.
    let was_in_use = children
        .secrets
        .get(&names.credentials_secret())
        .is_none_or(|secret| secret_text(secret, DIRECT_URI_KEY).is_some());
    let known = stored.gateway.as_ref().and_then(|status| status.last_move.clone());
    let is_over = |latest: &Move| record.is_some_and(|record| latest.epoch < record.epoch.0.into());
    let is_news = |latest: &Move| is_over(latest) && known.as_ref().is_none_or(|known| known.epoch < latest.epoch);
    GatewayFacts {
        status: Some(GatewayStatus {
            host: names.host(&names.gateway()),
            read_host: names.host(&names.gateway_read_service()),
            replicas,
            ready_replicas,
            last_move: latest_move(&reports).filter(is_news).or(known),
        }),
        stored: in_secret,
        is_current,
        is_current_everywhere,
        is_in_use: was_in_use || !stored.is_established() || (is_current_everywhere && ready_replicas >= replicas),
        trouble: pods(children).find_map(|pod| pod_trouble::of(pod, children, *now)),
    }
}

fn in_secret(children: &Children) -> Option<(GatewaySettings, String)> {
    let name = children.names.gateway();
    let file = secret_text(children.secrets.get(&name)?, GATEWAY_FILE)?;
    Some((serde_json::from_str(file).ok()?, gateway_digest(file, &children.identity(&name)?)))
}

/// The sum over all pods.
fn latest_move(reports: &[&GatewayReport]) -> Option<Move> {
    let moves = || reports.iter().filter_map(|report| report.last_move.as_ref());
    let mut sum = Move { epoch: moves().map(|one| one.epoch).max()?, ..Move::default() };
    for one in moves().filter(|one| one.epoch == sum.epoch).collect::<Vec<_>>() {
        sum.moved += one.moved;
        one.closed.iter().for_each(|(reason, count)| *sum.closed.entry(reason.clone()).or_default() += count);
    }
    Some(sum)
}
