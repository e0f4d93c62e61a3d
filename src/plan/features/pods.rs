//! Gives the steps that label the members' pods, that replace one, and that change their images.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use crate::api::names::{CERTIFICATE_ANNOTATION, READS_LABEL, ROLE_LABEL, STORE_ANNOTATION};
use crate::plan::facts::images::ImageChange;
use crate::plan::replication::{Cluster, rollout};
use crate::plan::step::Contribution;
use crate::plan::{Children, Step};
use crate::protocol::Ordinal;

pub fn plan(children: &Children, cluster: &Cluster) -> Contribution {
    let primary = cluster.routed_primary();
    let certificate = children.identity(&children.names.member_tls_secret()).map(|identity| identity.digest());
    let store = children.store_secret().and_then(|secret| secret.resource_version());
    let label = |(ordinal, pod): (Ordinal, &Pod)| {
        let role = if Some(ordinal) == primary { "primary" } else { "replica" };
        let reads = is_measured(cluster, ordinal).to_string();
        let is_current = pod.labels().get(ROLE_LABEL).is_some_and(|label| label == role)
            && pod.labels().get(READS_LABEL) == Some(&reads)
            && pod.annotations().get(CERTIFICATE_ANNOTATION) == certificate.as_ref()
            && pod.annotations().get(STORE_ANNOTATION) == store.as_ref();
        (!is_current).then(|| {
            let annotations = json!({CERTIFICATE_ANNOTATION: certificate, STORE_ANNOTATION: store});
            Step::patch(
                pod,
                json!({"metadata": {"labels": {ROLE_LABEL: role, READS_LABEL: reads}, "annotations": annotations}}),
            )
        })
    };
    let deletion = rollout::pod_to_delete(cluster).ok().and_then(|ordinal| Step::delete(children.pod(ordinal)?));
    Contribution::of_steps(children.member_pods().map(label).chain([deletion]))
}

/// Whether the pod's load comes from reads. That of a member which copies, or is copied, would call for yet more members.
fn is_measured(cluster: &Cluster, ordinal: Ordinal) -> bool {
    let is_copied =
        cluster.members.keys().any(|other| cluster.answering(*other).and_then(|it| it.donor) == Some(ordinal));
    let is_open =
        cluster.members.get(&ordinal).and_then(|member| member.state.as_ref()).is_some_and(|state| state.open);
    let takes_reads = Some(ordinal) != cluster.routed_primary() || cluster.replicas == 1;
    takes_reads && !is_copied && ordinal < cluster.replicas && is_open
}

pub fn change_images(changes: &[ImageChange]) -> Contribution {
    Contribution::of_steps(
        changes
            .iter()
            .cloned()
            .map(|ImageChange { pod, image, settings_hash }| Some(Step::SetImage { pod, image, settings_hash })),
    )
}
