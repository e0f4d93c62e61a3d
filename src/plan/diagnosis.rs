//! Takes what is wrong with a pod, a claim or an election, and gives the words for it, with the cure.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

use super::replication::{Blocked, Cluster};
use super::{NodeTrouble, Snapshot};
use crate::api::Refusal;
use crate::api::names::{FORCE_PROMOTE_ANNOTATION, Names};
use crate::protocol::{Epoch, Ordinal, Server};

/// Seconds for which a pod may wait for a node, and a claim for a volume, before that counts as trouble.
const SCHEDULING_GRACE: i64 = 15;
const BINDING_GRACE: i64 = 45;
/// How long a member may be without a pod.
const CREATION_GRACE: Duration = Duration::from_secs(20);
/// Why a container waits when CRI-O refuses an image name that has no registry in it.
const IMAGE_NAME_REFUSED: &str = "ImageInspectError";

fn trouble(reason: &'static str, message: String) -> Option<Refusal> {
    Some(Refusal { reason, message })
}

/// What keeps a pod from running, if that won't pass by itself.
pub fn of_pod(snapshot: &Snapshot, pod: &Pod) -> Option<Refusal> {
    let (name, status) = (pod.name_any(), pod.status.as_ref()?);
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    if let Some(trouble) = containers.filter_map(|container| of_container(&name, container)).next() {
        return Some(trouble);
    }
    if pod.spec.as_ref()?.node_name.is_some() {
        return None;
    }
    let created = pod.metadata.creation_timestamp.as_ref();
    let complaint =
        status.conditions.iter().flatten().find(|c| c.type_ == "PodScheduled").and_then(|c| c.message.clone());
    let claims = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let unbound = claims
        .filter_map(|volume| snapshot.children.claims.get(&volume.persistent_volume_claim.as_ref()?.claim_name))
        .find(|claim| claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_none()));
    // A claim that waits for its first consumer is also unbound when the fault is the pod's.
    let blames_volume = complaint.as_ref().is_none_or(|text| text.to_lowercase().contains("volume"));
    let grace = if complaint.is_some() { SCHEDULING_GRACE } else { BINDING_GRACE };
    match unbound.filter(|_| blames_volume) {
        _ if !snapshot.is_older(created, grace) => None,
        Some(claim) => {
            let class = claim.spec.as_ref()?.storage_class_name.as_deref().unwrap_or("(none is the default)");
            let claim = claim.name_any();
            let cure = "check storageClassName and storageSize, and the claim's events";
            trouble("ClaimUnbound", format!("the claim {claim} gets no volume from the storage class {class}; {cure}"))
        }
        None => {
            let cure = "lower spec.resources.requests, check spec.pod, or add or uncordon a node";
            trouble("Unschedulable", format!("the pod {name} fits no node; {cure}. The scheduler says: {}", complaint?))
        }
    }
}

pub fn is_image_name_refused(pod: &Pod) -> bool {
    let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let mut reasons = containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    reasons.any(|reason| reason == IMAGE_NAME_REFUSED)
}

fn of_container(pod: &str, container: &ContainerStatus) -> Option<Refusal> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    match waiting.reason.as_deref()? {
        IMAGE_NAME_REFUSED => trouble(
            "ImageUnavailable",
            format!(
                "the node of the pod {pod} refuses the image {}; begin its name with its registry, such as docker.io/, \
                 in spec.image or the chart's values. The node says: {}",
                container.image,
                waiting.message.as_deref().unwrap_or(IMAGE_NAME_REFUSED)
            ),
        ),
        "ErrImagePull"
        | "ImagePullBackOff"
        | "InvalidImageName"
        | "ErrImageNeverPull"
        | "RegistryUnavailable"
        | "SignatureValidationFailed" => trouble(
            "ImageUnavailable",
            format!(
                "the pod {pod} can't pull the image {}; check spec.version, spec.image and spec.imagePullSecrets",
                container.image
            ),
        ),
        "CrashLoopBackOff" if container.restart_count < 2 => None,
        "CrashLoopBackOff" | "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            let last = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
            // The message is the end of the log. Only our own error may be shown: the server's lines quote statements.
            let own_error =
                last.and_then(|last| Some(last.message.as_ref()?.lines().last()?.split_once("Z ERROR ")?.1));
            let said = own_error.or(last.and_then(|last| last.reason.as_deref())).or(waiting.message.as_deref());
            let said = said.unwrap_or_default();
            let cure = "see its log, and check spec.image and spec.resources";
            trouble(
                "ContainerFailing",
                format!("the container {} of the pod {pod} fails; {cure}: {said}", container.name),
            )
        }
        _ => None,
    }
}

/// What keeps a member from serving, if that won't pass by itself.
pub fn of_member(snapshot: &Snapshot, cluster: &Cluster, ordinal: Ordinal) -> Option<Refusal> {
    let names = snapshot.names();
    let (name, claim) = (names.pod(ordinal), names.claim(ordinal));
    if cluster.trusted_record().is_some_and(|record| cluster.is_foreign(record, ordinal)) {
        let cure = format!("save what you need, then delete the claim {claim} and the pod {name}");
        return trouble("ForeignData", format!("the claim {claim} holds data of another database; {cure}"));
    }
    if let Some(state) = cluster.answering(ordinal) {
        return trouble("MemberFailing", format!("{name}: {}", state.problem.as_ref()?));
    }
    let Some(pod) = snapshot.pod(ordinal) else {
        let set = snapshot.stateful_set()?;
        let is_wanted = set.spec.as_ref()?.replicas > Some(ordinal.into());
        // The StatefulSet may be left over from an earlier Database of this name.
        let ages = [&set.metadata.creation_timestamp, &snapshot.database.metadata.creation_timestamp];
        let is_late = cluster.members.get(&ordinal)?.silence >= CREATION_GRACE
            && ages.iter().all(|created| snapshot.is_older(created.as_ref(), BINDING_GRACE));
        let message = format!(
            "the pod {name} is not being created; check spec.pod, and see the events of the StatefulSet {}",
            names.name
        );
        return trouble("PodMissing", message).filter(|_| is_wanted && is_late);
    };
    if snapshot.node_trouble(pod) == Some(NodeTrouble::NotReady) {
        let cure = "if it is lost for good, delete the Node, and the claim too if its volume was on that node";
        return trouble("NodeNotReady", format!("the node of the pod {name} is not ready; {cure}"));
    }
    of_pod(snapshot, pod)
}

/// What a member that doesn't serve is doing.
pub fn activity(cluster: &Cluster, ordinal: Ordinal) -> &'static str {
    let Some(state) = cluster.answering(ordinal) else { return "its agent doesn't answer" };
    match state.server {
        _ if state.leaving => "it is stopping",
        Server::Building => "its data is being built",
        _ if !state.has_data => "it is empty, and waits for a primary",
        Server::Stopped | Server::Starting => "its server is starting",
        Server::Unresponsive => "its server doesn't answer",
        Server::Running if state.is_stalled() => "its commits wait for replicas",
        Server::Running if state.stale => "its rows are older than spec.replication.maxLagSeconds allows",
        Server::Running => "it is taking up its role",
    }
}

/// The reason and message for an election that waits, and whether only a person can end the wait.
pub fn of_blocked(blocked: &Blocked, names: &Names) -> (Refusal, bool) {
    let list = |pods: &[Ordinal]| pods.iter().map(|ordinal| names.pod(*ordinal)).collect::<Vec<_>>().join(", ");
    let force = |epoch: &Epoch| {
        format!(
            "To go on without them, and lose the commits that only they hold, annotate the Database with \
             {FORCE_PROMOTE_ANNOTATION}=POD@{epoch}"
        )
    };
    let (reason, message) = match blocked {
        Blocked::Unseen(pods) => {
            ("WaitingForMembers", format!("waiting to see what the volumes of {} hold", list(pods)))
        }
        Blocked::MixedData(pods) => (
            "ForeignData",
            format!(
                "the volumes of {} don't all hold the same database; delete the claims that don't belong",
                list(pods)
            ),
        ),
        Blocked::DataExists(pods) => (
            "DataExists",
            format!(
                "spec.restore: the volumes of {} hold data already; restore under another name, or remove spec.restore \
                 to use that data",
                list(pods)
            ),
        ),
        Blocked::LostMembers { pods, epoch } => (
            "MembersLost",
            format!("the data of {} is gone, and may have been the newest. {}", list(pods), force(epoch)),
        ),
        Blocked::PrimaryStarting(pod) => ("PrimaryStarting", format!("waiting for the primary {}", names.pod(*pod))),
        Blocked::HandingOver(pod) => ("SwitchingOver", format!("waiting for {} to step down", names.pod(*pod))),
        Blocked::Fencing => ("Electing", "waiting for the members to apply what they have received".into()),
        Blocked::CannotFence { pods, epoch } => (
            "Electing",
            format!("{} can't apply what they have received; see status.members. {}", list(pods), force(epoch)),
        ),
        Blocked::Suspended => ("Paused", "there is no working primary, and spec.paused holds up the cure".into()),
        Blocked::CheckingParameters => ("Initializing", "the server is checking the parameters".into()),
        Blocked::TooFewVoters { answering, needed, epoch } => (
            "TooFewVoters",
            format!(
                "a safe failover needs {needed} members and has {answering}; waiting for the others to return. {}",
                force(epoch)
            ),
        ),
        Blocked::NoSynchronousCopy { primary, epoch } => (
            "NoSynchronousCopy",
            format!(
                "no other member is sure to hold every commit; waiting for {}. {}",
                names.pod(*primary),
                force(epoch)
            ),
        ),
        Blocked::VotersLost { epoch } => (
            "MembersLost",
            format!("the members that were sure to hold every commit have lost their data. {}", force(epoch)),
        ),
    };
    let needs_person = matches!(
        blocked,
        Blocked::MixedData(_) | Blocked::DataExists(_) | Blocked::LostMembers { .. } | Blocked::VotersLost { .. }
    );
    (Refusal { reason, message }, needs_person)
}
