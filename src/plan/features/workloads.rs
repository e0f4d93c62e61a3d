//! Gives the writes that bring the StatefulSet and the disruption budget into line.

use std::time::Duration;

use chrono::{DateTime, Utc};
use k8s_openapi::api::core::v1::PersistentVolumeClaimSpec;
use kube::ResourceExt;
use serde_json::json;

use crate::api::Desired;
use crate::api::names::NUDGED_AT_ANNOTATION;
use crate::manifests::{AgentImage, budget, claims, stateful_set};
use crate::plan::children::is_deleted;
use crate::plan::drift::converge;
use crate::plan::facts::template::Template;
use crate::plan::replication::Cluster;
use crate::plan::step::Contribution;
use crate::plan::{Children, Step};

const NUDGE_EVERY: Duration = Duration::from_secs(15);

pub fn plan(
    desired: &Desired,
    children: &Children,
    cluster: &Cluster,
    template: Option<&Template>,
    agent: &AgentImage,
) -> Contribution {
    let (live, size) = (children.stateful_set(), pod_count(children, cluster));
    let running = live.and_then(|set| set.spec.as_ref()?.replicas?.try_into().ok()).unwrap_or(0);
    // A new pod would mount whatever has the name of its claim or its Secret, ours or not.
    let has_volumes = (running..cluster.replicas)
        .all(|ordinal| children.claims.contains_key(&desired.names.claim(ordinal)))
        && children.secrets.contains_key(&desired.names.member_tls_secret());
    let write = template.filter(|_| has_volumes).and_then(|template| {
        let set = stateful_set::render(desired, &template.settings, agent, size, claim_template(desired, children)?);
        converge(set, &children.stateful_sets)
    });
    // If the API server refuses a new template, the number of pods still follows.
    let is_resized =
        write.is_some() && size != running && !template.is_some_and(|template| template.is_stored(children));
    let resize = live.filter(|_| is_resized).map(|set| {
        Step::patch(set, json!({"metadata": {"resourceVersion": set.resource_version()}, "spec": {"replicas": size}}))
    });
    Contribution::of_steps([
        write.or_else(|| nudge(children, cluster, running)),
        resize,
        converge(budget::render(desired, size.max(cluster.replicas)), &children.budgets),
    ])
}

/// A pod that is scaled away runs until its claim is deleted, and without a record every retained claim gets a pod.
fn pod_count(children: &Children, cluster: &Cluster) -> u8 {
    if cluster.may_stop_all() {
        return 0;
    }
    let claimed = children.data_claims().filter(|(_, claim)| !is_deleted(*claim)).map(|(ordinal, _)| ordinal);
    let voting = cluster.trusted_record().into_iter().flat_map(|record| record.voters.values().copied());
    claimed.chain(voting).map(|ordinal| ordinal.saturating_add(1)).fold(cluster.replicas, u8::max)
}

/// The claim template can't change, so the operator makes and grows the claims itself.
fn claim_template(desired: &Desired, children: &Children) -> Option<PersistentVolumeClaimSpec> {
    match children.stateful_set().and_then(|set| set.spec.as_ref()?.volume_claim_templates.as_ref()) {
        Some(templates) => templates.first()?.spec.clone(),
        None => Some(claims::spec(*desired.storage_size.get()?, desired.storage_class.as_deref())),
    }
}

/// After a pod couldn't be made, as while a former set's pod had its name or a quota was used up, the StatefulSet's
/// controller waits for up to a quarter of an hour. Any write makes it try again at once.
fn nudge(children: &Children, cluster: &Cluster, running: u8) -> Option<Step> {
    let set = children.stateful_set()?;
    let mut wanted = cluster.members.range(..running);
    let lacks_pod = wanted.any(|(ordinal, member)| member.silence >= NUDGE_EVERY && children.pod(*ordinal).is_none());
    let last = set.annotations().get(NUDGED_AT_ANNOTATION).and_then(|time| time.parse::<DateTime<Utc>>().ok());
    let is_due = last.is_none_or(|last| (cluster.now - last).abs().to_std().is_ok_and(|age| age >= NUDGE_EVERY));
    (lacks_pod && is_due)
        .then(|| Step::patch(set, json!({"metadata": {"annotations": {NUDGED_AT_ANNOTATION: cluster.now}}})))
}
