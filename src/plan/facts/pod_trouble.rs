//! Takes a pod that doesn't run, and gives the cause and the cure.

use chrono::{DateTime, Utc};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

use crate::api::{Problem, Reason};
use crate::plan::Children;
use crate::plan::children::is_older;
use crate::protocol::ExitReport;

/// Seconds for which a pod may wait for a node, and a claim for a volume, before that counts as trouble.
const SCHEDULING_GRACE: i64 = 15;
pub const BINDING_GRACE: i64 = 45;
/// Why a container waits when CRI-O refuses an image name that has no registry in it.
const IMAGE_NAME_REFUSED: &str = "ImageInspectError";

/// What keeps a pod from running, if that won't pass by itself.
pub fn of(pod: &Pod, children: &Children, now: DateTime<Utc>) -> Option<Problem> {
    let (name, status) = (pod.name_any(), pod.status.as_ref()?);
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    if let Some(trouble) = containers.filter_map(|container| of_container(&name, container)).next() {
        return Some(trouble);
    }
    if pod.spec.as_ref()?.node_name.is_some() {
        return None;
    }
    let created = pod.metadata.creation_timestamp.as_ref();
    let complaint = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "PodScheduled")
        .and_then(|condition| condition.message.clone());
    let claims = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let unbound = claims
        .filter_map(|volume| children.claims.get(&volume.persistent_volume_claim.as_ref()?.claim_name))
        .find(|claim| claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_none()));
    // A claim that waits for its first consumer is also unbound when the fault is the pod's.
    let blames_volume = complaint.as_ref().is_none_or(|text| text.to_lowercase().contains("volume"));
    let grace = if complaint.is_some() { SCHEDULING_GRACE } else { BINDING_GRACE };
    match unbound.filter(|_| blames_volume) {
        _ if !is_older(created, grace, now) => None,
        Some(claim) => {
            let class = claim.spec.as_ref()?.storage_class_name.as_deref().unwrap_or("(none is the default)");
            let claim = claim.name_any();
            let cure = "check storageClassName and storageSize, and the claim's events";
            Some(Problem::new(
                Reason::ClaimUnbound,
                format!("the claim {claim} gets no volume from the storage class {class}; {cure}"),
            ))
        }
        None => {
            let cure = "lower spec.resources.requests, check spec.pod, or add or uncordon a node";
            Some(Problem::new(
                Reason::Unschedulable,
                format!("the pod {name} fits no node; {cure}. The scheduler says: {}", complaint?),
            ))
        }
    }
}

pub fn is_image_name_refused(pod: &Pod) -> bool {
    let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let mut reasons = containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    reasons.any(|reason| reason == IMAGE_NAME_REFUSED)
}

fn of_container(pod: &str, container: &ContainerStatus) -> Option<Problem> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    match waiting.reason.as_deref()? {
        IMAGE_NAME_REFUSED => Some(Problem::new(
            Reason::ImageUnavailable,
            format!(
                "the node of the pod {pod} refuses the image {}; begin its name with its registry, such as docker.io/, \
                 in spec.image or the chart's values. The node says: {}",
                container.image,
                waiting.message.as_deref().unwrap_or(IMAGE_NAME_REFUSED)
            ),
        )),
        "ErrImagePull"
        | "ImagePullBackOff"
        | "InvalidImageName"
        | "ErrImageNeverPull"
        | "RegistryUnavailable"
        | "SignatureValidationFailed" => Some(Problem::new(
            Reason::ImageUnavailable,
            format!(
                "the pod {pod} can't pull the image {}; check spec.version, spec.image and spec.imagePullSecrets",
                container.image
            ),
        )),
        "CrashLoopBackOff" if container.restart_count < 2 => None,
        "CrashLoopBackOff" | "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            let last = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
            // Without a report the message is the end of the log, which may not be shown: it can quote statements.
            let report = last.and_then(|last| ExitReport::parse(last.message.as_ref()?));
            let said = report
                .map(|report| report.error)
                .or(last.and_then(|last| last.reason.clone()))
                .or(waiting.message.clone());
            let said = said.unwrap_or_default();
            let cure = "see its log, and check spec.image and spec.resources";
            Some(Problem::new(
                Reason::ContainerFailing,
                format!("the container {} of the pod {pod} fails; {cure}: {said}", container.name),
            ))
        }
        _ => None,
    }
}
