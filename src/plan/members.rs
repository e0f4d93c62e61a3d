//! Gives the members as replication sees them, and the steps that concern their claims and pods.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::json;

use super::replication::{Cluster, Member};
use super::{Kind, NodeTrouble, Snapshot, Step, requests, restore, secret_text};
use crate::api::names::{
    CERTIFICATE_ANNOTATION, FORCE_PROMOTE_ANNOTATION, POD_SETTINGS_ANNOTATION, ROLE_LABEL, SERVER_CONTAINER,
    STORE_ANNOTATION, SWITCHOVER_ANNOTATION,
};
use crate::api::{Refusal, quantity};
use crate::manifests::{PodSettings, claims};
use crate::protocol::{Ordinal, Role, Settings};
use crate::tls::CERTIFICATE_FILE;
use crate::util::short_hash;

pub fn cluster(snapshot: &Snapshot) -> Cluster {
    let desired = &snapshot.desired;
    let claimed = snapshot.data_claims().map(|(ordinal, _)| ordinal);
    let ordinals: BTreeSet<_> = (0..desired.replicas).chain(claimed).collect();
    let smallest_claim = snapshot.data_claims().filter_map(|(_, claim)| real_bytes(claim)).min();
    let mut cluster = Cluster {
        names: desired.names.clone(),
        uid: desired.uid.clone(),
        now: snapshot.now,
        replicas: desired.replicas,
        durability: desired.durability,
        settings: Settings {
            storage_bytes: smallest_claim.or(desired.storage_size).unwrap_or_default(),
            failover_timeout_ms: desired.failover_timeout.as_secs() * 1000,
        },
        record: snapshot.status().and_then(|status| status.replication.clone()),
        members: ordinals.into_iter().map(|ordinal| (ordinal, member(snapshot, ordinal))).collect(),
        fresh_archive: snapshot.fresh_archive.clone(),
        beginning: restore::beginning(snapshot),
        switchover_to: requests::parse(snapshot, SWITCHOVER_ANNOTATION).and_then(Result::ok),
        force_promote: requests::parse(snapshot, FORCE_PROMOTE_ANNOTATION).and_then(Result::ok),
    };
    if let Some(primary) = cluster.trusted_record().and_then(|record| record.primary_ordinal())
        && next_to_replace(snapshot, &cluster) == Some(primary)
        && let Some(member) = cluster.members.get_mut(&primary)
    {
        member.unfit.get_or_insert("its pod is to be replaced");
    }
    cluster
}

fn member(snapshot: &Snapshot, ordinal: Ordinal) -> Member {
    let (contact, pod) = (snapshot.agents.get(&ordinal).cloned().unwrap_or_default(), snapshot.pod(ordinal));
    let leads = contact.state.as_ref().is_some_and(|state| matches!(state.role, Role::Primary { .. }));
    let unfit = pod.and_then(|pod| match snapshot.node_trouble(pod) {
        // A primary's own agent says when it is time.
        _ if pod.metadata.deletion_timestamp.is_some() => (!leads).then_some("its pod was told to stop"),
        Some(NodeTrouble::Cordoned) => Some("its node is cordoned"),
        Some(NodeTrouble::NotReady) => Some("its node is not ready"),
        None => None,
    });
    Member {
        state: contact.state,
        connected: contact.connected,
        silence: contact.silence,
        pod_ready: pod.is_some_and(is_ready),
        claim_deleted: snapshot.data_claims().any(|(own, claim)| own == ordinal && is_deleted(claim)),
        unfit,
    }
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|c| c.type_ == "Ready" && c.status == "True")
}

fn is_deleted(claim: &PersistentVolumeClaim) -> bool {
    claim.metadata.deletion_timestamp.is_some()
}

fn requested_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    quantity::bytes(&claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

/// What a claim really has, which after a failed expansion is less than it asks for.
fn real_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    let capacity =
        claim.status.as_ref().and_then(|status| quantity::bytes(&status.capacity.as_ref()?.get("storage")?.0));
    requested_bytes(claim).map(|requested| requested.min(capacity.unwrap_or(requested)))
}

/// The size of the StatefulSet. A pod that is scaled away runs until its claim is deleted, and without a record
/// every retained claim gets a pod.
pub fn pod_count(snapshot: &Snapshot, cluster: &Cluster) -> u8 {
    let claimed = snapshot.data_claims().filter(|(_, claim)| !is_deleted(claim)).map(|(ordinal, _)| ordinal);
    let voting = cluster.trusted_record().into_iter().flat_map(|record| record.voters.values().copied());
    claimed.chain(voting).map(|ordinal| ordinal.saturating_add(1)).fold(cluster.replicas, u8::max)
}

/// What the member pods should run with. A refused setting keeps the value that is in force.
pub fn pod_settings(snapshot: &Snapshot) -> Option<PodSettings> {
    let templates = snapshot.stateful_set().and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
    let specs = templates.into_iter().chain(snapshot.member_pods().filter_map(|(_, pod)| pod.spec.as_ref()));
    let live = specs.flat_map(|spec| &spec.containers).find(|container| container.name == SERVER_CONTAINER);
    let desired = &snapshot.desired;
    Some(PodSettings {
        image: desired.image.clone().or_else(|| live?.image.clone())?,
        resources: desired.resources.clone().or_else(|| live?.resources.clone())?,
        pull_secrets: desired.image_pull_secrets.clone(),
        service_account: desired.service_account.clone(),
    })
}

/// The pods that run with other settings than those wanted.
pub fn outdated(snapshot: &Snapshot) -> Vec<Ordinal> {
    let Some(wanted) = pod_settings(snapshot).map(|settings| settings.hash()) else { return Vec::new() };
    let differs = |pod: &Pod| pod.annotations().get(POD_SETTINGS_ANNOTATION) != Some(&wanted);
    snapshot.member_pods().filter(|(_, pod)| differs(pod)).map(|(ordinal, _)| ordinal).collect()
}

/// The pod to replace now: one that doesn't run, else a replica while all serve, and the primary last.
fn next_to_replace(snapshot: &Snapshot, cluster: &Cluster) -> Option<Ordinal> {
    let set = snapshot.stateful_set()?;
    let annotations = set.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?;
    // Until the StatefulSet's controller has seen the new template, it would make the old pod again.
    if annotations.get(POD_SETTINGS_ANNOTATION) != Some(&pod_settings(snapshot)?.hash())
        || set.status.as_ref()?.observed_generation != set.metadata.generation
    {
        return None;
    }
    // A deleted claim goes once its pod does. That is safe only while others hold every commit.
    let drops_claim = |ordinal: &Ordinal| cluster.members.get(ordinal).is_some_and(|member| member.claim_deleted);
    let mut wanted: Vec<_> = outdated(snapshot).into_iter().filter(|ordinal| !drops_claim(ordinal)).collect();
    let is_down = |ordinal: &Ordinal| {
        let runs = cluster.answering(*ordinal).is_some_and(|state| state.problem.is_none());
        !runs && cluster.members.get(ordinal).is_some_and(|member| !member.pod_ready)
    };
    let is_going =
        |ordinal: &Ordinal| snapshot.pod(*ordinal).is_none_or(|pod| pod.metadata.deletion_timestamp.is_some());
    if let Some(down) = wanted.iter().find(|ordinal| is_down(ordinal) && !is_going(ordinal)) {
        return Some(*down);
    }
    let record =
        cluster.trusted_record().filter(|record| record.change.is_none() && record.size == cluster.replicas)?;
    if record.acks > 0 {
        wanted.extend((0..cluster.replicas).filter(drops_claim));
    }
    let serves = |ordinal| cluster.serves(record, ordinal) && cluster.members[&ordinal].pod_ready;
    let all_serve = (0..cluster.replicas).all(serves) && record.acks == cluster.replicas / 2;
    wanted
        .into_iter()
        .filter(|_| all_serve)
        .max_by_key(|ordinal| (Some(*ordinal) != record.primary_ordinal(), *ordinal))
}

/// During an election the Services and the labels stay with the previous primary. Then it takes one write to move
/// them, and kube-proxy isn't busy with an earlier change.
pub fn routed_primary(cluster: &Cluster) -> Option<Ordinal> {
    let record = cluster.trusted_record()?;
    record.voters.get(&record.primary.or(record.previous)?).copied()
}

pub fn pods(snapshot: &Snapshot, cluster: &Cluster) -> Vec<Step> {
    let primary = routed_primary(cluster);
    let secret = snapshot.children.secrets.get(&snapshot.names().member_tls_secret());
    let certificate = secret.and_then(|secret| secret_text(secret, CERTIFICATE_FILE)).map(short_hash);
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
    // A primary that has replicas hands over first, and is then replaced as one of them.
    let waits_for_switchover =
        |ordinal| Some(ordinal) == primary && cluster.replicas > 1 && cluster.members[&ordinal].pod_ready;
    let replace = next_to_replace(snapshot, cluster)
        .filter(|ordinal| !waits_for_switchover(*ordinal))
        .and_then(|ordinal| Step::delete(Kind::Pod, &snapshot.pod(ordinal)?.metadata));
    snapshot.member_pods().filter_map(label).chain(replace).collect()
}

pub fn claims(snapshot: &Snapshot, cluster: &Cluster, refusals: &mut Vec<Refusal>) -> Vec<Step> {
    let desired = &snapshot.desired;
    let is_spare = |ordinal: Ordinal| {
        cluster.trusted_record().is_some_and(|record| {
            ordinal >= cluster.replicas
                && record.size == cluster.replicas
                && cluster.leader(record).is_some()
                && !record.voters.values().any(|voting| *voting == ordinal)
                && !cluster.is_foreign(record, ordinal)
        })
    };
    let spare = snapshot.data_claims().filter(|(ordinal, _)| is_spare(*ordinal));
    let mut steps: Vec<_> =
        spare.filter_map(|(_, claim)| Step::delete(Kind::PersistentVolumeClaim, &claim.metadata)).collect();
    let is_only_copy = cluster.replicas == 1 && cluster.trusted_record().is_some_and(|record| record.size == 1);
    if is_only_copy && cluster.members[&0].claim_deleted && cluster.answering(0).is_some_and(|state| state.has_data) {
        let (claim, cure) = (desired.names.claim(0), "raise spec.replicas to copy the data first");
        let message =
            format!("the claim {claim} was deleted, and the only copy of the data goes when its pod stops; {cure}");
        refusals.push(Refusal { reason: "ClaimDeleted", message });
    }
    let Some(size) = desired.storage_size else { return steps };
    for ordinal in 0..cluster.replicas {
        let name = desired.names.claim(ordinal);
        steps.extend(match snapshot.children.claims.get(&name) {
            Some(claim) => resize(claim, size, "storageSize", refusals),
            None => Some(Step::Create(Kind::PersistentVolumeClaim, claims::data(desired, &name, size))),
        });
    }
    steps
}

/// Grows a claim to `size`, or refuses `field` if that would shrink it.
pub fn resize(claim: &PersistentVolumeClaim, size: u64, field: &str, refusals: &mut Vec<Refusal>) -> Option<Step> {
    let (name, requested, real) = (claim.name_any(), requested_bytes(claim)?, real_bytes(claim)?);
    if size < real {
        let least = claims::quantity(real);
        refusals.push(Refusal::invalid(field, format!("the claim {name} can't shrink; set it to {least} or more")));
    }
    // The API server accepts a new size only once the claim is bound.
    let is_bound = claim.status.as_ref()?.phase.as_deref() == Some("Bound");
    let patch = json!({"spec": {"resources": {"requests": {"storage": claims::quantity(size)}}}});
    (size > real && size != requested && is_bound && !is_deleted(claim)).then_some(Step::Patch {
        kind: Kind::PersistentVolumeClaim,
        name,
        patch,
    })
}
