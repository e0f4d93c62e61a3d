//! Gives the members as replication sees them, and the steps that concern their pods.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Pod, PodCondition};
use kube::ResourceExt;
use serde_json::json;

use super::hibernation::{self, Stage};
use super::replication::{Cluster, Member, rollout};
use super::storage::{self, is_deleted};
use super::{Kind, NodeTrouble, Snapshot, Step, diagnosis, requests, restore, template, tls_mode};
use crate::api::extensions::libraries_to_preload;
use crate::api::names::{
    ACCEPT_COLLATION_ANNOTATION, CERTIFICATE_ANNOTATION, FORCE_PROMOTE_ANNOTATION, ROLE_LABEL, STORE_ANNOTATION,
    SWITCHOVER_ANNOTATION,
};
use crate::protocol::{Ordinal, Parameters, Role, Settings, digest};

/// Seconds. A pod that becomes ready uses up kube-proxy's one change a second, which the handover would wait for.
const SETTLING: i64 = 2;

pub fn cluster(snapshot: &Snapshot, parameters: &Parameters) -> Cluster {
    let (desired, stage) = (&snapshot.desired, hibernation::stage(snapshot));
    let claimed = snapshot.data_claims().map(|(ordinal, _)| ordinal);
    let ordinals: BTreeSet<_> = (0..desired.replicas).chain(claimed).collect();
    let smallest_claim = snapshot.data_claims().filter_map(|(_, claim)| storage::real_bytes(claim)).min();
    let settings = Settings {
        storage_bytes: smallest_claim.or(desired.storage_size).unwrap_or_default(),
        failover_timeout_ms: desired.failover_timeout.as_secs() * 1000,
        max_lag_seconds: desired.max_lag_seconds,
        parameters: parameters.clone(),
        libraries: libraries_to_preload(&desired.databases),
        requires_tls: tls_mode::is_required(snapshot),
        hibernating: matches!(stage, Some(Stage::Stopping | Stage::Stopped)),
        accepts_collation_change: (snapshot.database.annotations().get(ACCEPT_COLLATION_ANNOTATION))
            .is_some_and(|value| value.trim().eq_ignore_ascii_case("true")),
    };
    let template = template::pod_settings(snapshot).map(|settings| settings.hash());
    Cluster {
        names: desired.names.clone(),
        uid: desired.uid.clone(),
        now: snapshot.now,
        replicas: desired.replicas,
        durability: desired.durability,
        record: snapshot.status().and_then(|status| status.replication.clone()),
        members: ordinals.into_iter().map(|n| (n, member(snapshot, n, &settings, template.as_ref()))).collect(),
        settings,
        fresh_archive: snapshot.fresh_archive.clone(),
        beginning: restore::beginning(snapshot),
        switchover_to: requests::parse(snapshot, SWITCHOVER_ANNOTATION).and_then(Result::ok),
        force_promote: requests::parse(snapshot, FORCE_PROMOTE_ANNOTATION).and_then(Result::ok),
        suspended: snapshot.database.spec.paused || stage.is_some(),
        may_replace_pods: template::is_in_force(snapshot),
    }
}

fn member(snapshot: &Snapshot, ordinal: Ordinal, settings: &Settings, template: Option<&String>) -> Member {
    let (contact, pod) = (snapshot.agents.get(&ordinal).cloned().unwrap_or_default(), snapshot.pod(ordinal));
    let leads = contact.state.as_ref().is_some_and(|state| matches!(state.role, Role::Primary { .. }));
    let unfit = pod.and_then(|pod| match snapshot.node_trouble(pod) {
        // A primary's own agent says when it is time.
        _ if pod.metadata.deletion_timestamp.is_some() => (!leads).then_some("its pod was told to stop"),
        Some(NodeTrouble::Cordoned) => Some("its node is cordoned"),
        Some(NodeTrouble::NotReady) => Some("its node is not ready"),
        None => None,
    });
    let configuration =
        contact.state.as_ref().filter(|_| contact.connected).and_then(|state| state.configuration.as_ref());
    let configuring = configuration.is_some_and(|own| {
        own.parameters != Some(digest(&settings.parameters))
            || own.libraries.as_ref().is_some_and(|own| *own != settings.libraries)
            || own.requires_tls != settings.requires_tls
    });
    let needs_restart = !configuring && configuration.is_some_and(|own| own.needs_restart);
    // An agent that reports no libraries is too old to know an adopted archive's name, and would archive nothing.
    let is_adopted =
        snapshot.status().and_then(|own| own.replication.as_ref()).is_some_and(|own| own.adopted_as.is_some());
    let cannot_archive = is_adopted && configuration.is_some_and(|own| own.predates_libraries());
    let ready_since = pod.and_then(readiness).and_then(|ready| ready.last_transition_time.as_ref());
    Member {
        outdated: pod.is_some_and(|pod| {
            needs_restart
                || cannot_archive
                || template::differs(pod, template)
                || storage::awaits_new_pod(snapshot, ordinal, pod)
        }),
        configuring,
        just_ready: ready_since.is_some() && !snapshot.is_older(ready_since, SETTLING + 1),
        pod_going: pod.is_none_or(|pod| pod.metadata.deletion_timestamp.is_some()),
        pod_stuck: pod.is_some_and(|pod| diagnosis::of_pod(snapshot, pod).is_some()),
        state: contact.state,
        connected: contact.connected,
        silence: contact.silence,
        pod_ready: pod.is_some_and(is_ready),
        claim_deleted: snapshot.data_claims().any(|(own, claim)| own == ordinal && is_deleted(claim)),
        unfit,
    }
}

fn readiness(pod: &Pod) -> Option<&PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|own| own.type_ == "Ready" && own.status == "True")
}

pub fn is_ready(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && readiness(pod).is_some()
}

/// The size of the StatefulSet. A pod that is scaled away runs until its claim is deleted, and without a record
/// every retained claim gets a pod.
pub fn pod_count(snapshot: &Snapshot, cluster: &Cluster) -> u8 {
    if cluster.may_stop_all() {
        return 0;
    }
    let claimed = snapshot.data_claims().filter(|(_, claim)| !is_deleted(claim)).map(|(ordinal, _)| ordinal);
    let voting = cluster.trusted_record().into_iter().flat_map(|record| record.voters.values().copied());
    claimed.chain(voting).map(|ordinal| ordinal.saturating_add(1)).fold(cluster.replicas, u8::max)
}

/// During an election the Services and the labels stay with the previous primary. Then it takes one write to move
/// them, and kube-proxy isn't busy with an earlier change.
pub fn routed_primary(cluster: &Cluster) -> Option<Ordinal> {
    let record = cluster.trusted_record()?;
    record.voters.get(&record.primary.or(record.previous)?).copied()
}

/// Whether a member that serves has yet to load the certificates.
pub fn lack_certificates(snapshot: &Snapshot, cluster: &Cluster) -> bool {
    let states = cluster.members.keys().filter_map(|ordinal| cluster.answering(*ordinal)).filter(|state| state.open);
    let wanted = snapshot.certificates.member.digest();
    states.filter_map(|state| state.configuration.as_ref()).any(|own| own.certificates != wanted)
}

pub fn pods(snapshot: &Snapshot, cluster: &Cluster) -> Vec<Step> {
    let primary = routed_primary(cluster);
    let stored = snapshot.children.identity(&snapshot.names().member_tls_secret());
    let certificate = stored.map(|identity| identity.digest());
    let store = snapshot.children.secrets.get(&snapshot.names().store_secret()).and_then(|own| own.resource_version());
    let label = |(ordinal, pod): (Ordinal, &Pod)| {
        let role = if Some(ordinal) == primary { "primary" } else { "replica" };
        let is_current = pod.labels().get(ROLE_LABEL).is_some_and(|own| own == role)
            && pod.annotations().get(CERTIFICATE_ANNOTATION) == certificate.as_ref()
            && pod.annotations().get(STORE_ANNOTATION) == store.as_ref();
        let annotations = json!({CERTIFICATE_ANNOTATION: certificate, STORE_ANNOTATION: store});
        let metadata = json!({"labels": {ROLE_LABEL: role}, "annotations": annotations});
        (!is_current).then(|| Step::Patch {
            kind: Kind::Pod,
            name: pod.name_any(),
            patch: json!({"metadata": metadata}),
        })
    };
    let replace =
        rollout::pod_to_delete(cluster).and_then(|ordinal| Step::delete(Kind::Pod, &snapshot.pod(ordinal)?.metadata));
    snapshot.member_pods().filter_map(label).chain(replace).collect()
}
