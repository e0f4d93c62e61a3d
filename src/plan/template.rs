//! Gives what the member pods should run with, and which of them run with something else.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;

use super::Snapshot;
use crate::api::names::{POD_SETTINGS_ANNOTATION, RESTARTED_AT_ANNOTATION, SERVER_CONTAINER};
use crate::manifests::PodSettings;

pub fn server_container(spec: &PodSpec) -> Option<&Container> {
    spec.containers.iter().find(|container| container.name == SERVER_CONTAINER)
}

fn stored_annotation<'a>(snapshot: &'a Snapshot, key: &str) -> Option<&'a String> {
    snapshot.stateful_set()?.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?.get(key)
}

/// A refused setting keeps the value that is in force, and so does the time of a restart that is no longer asked for.
pub fn pod_settings(snapshot: &Snapshot) -> Option<PodSettings> {
    let stored = snapshot.stateful_set().and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
    let mut specs = stored.into_iter().chain(snapshot.member_pods().filter_map(|(_, pod)| pod.spec.as_ref()));
    let (live, desired) = (specs.find_map(server_container), &snapshot.desired);
    let restarted_at = desired.restarted_at.as_ref().or_else(|| stored_annotation(snapshot, RESTARTED_AT_ANNOTATION));
    Some(PodSettings {
        image: desired.image.clone().or_else(|| live?.image.clone())?,
        resources: desired.resources.clone().or_else(|| live?.resources.clone())?,
        pull_secrets: desired.image_pull_secrets.clone(),
        options: desired.pod.clone(),
        restarted_at: restarted_at.cloned(),
        platform_assigns_user: snapshot.platform_assigns_user,
    })
}

/// Whether the StatefulSet has the wanted template.
pub fn is_stored(snapshot: &Snapshot) -> bool {
    let wanted = pod_settings(snapshot).map(|settings| settings.hash());
    wanted.is_some() && stored_annotation(snapshot, POD_SETTINGS_ANNOTATION) == wanted.as_ref()
}

/// Until the StatefulSet's controller has seen the template, it would make a deleted pod as it was.
pub fn is_in_force(snapshot: &Snapshot) -> bool {
    let seen = |set: &k8s_openapi::api::apps::v1::StatefulSet| {
        set.status.as_ref().is_some_and(|status| status.observed_generation == set.metadata.generation)
    };
    is_stored(snapshot) && snapshot.stateful_set().is_some_and(seen)
}

/// `wanted` is the hash of the settings.
pub fn differs(pod: &Pod, wanted: Option<&String>) -> bool {
    wanted.is_some() && pod.annotations().get(POD_SETTINGS_ANNOTATION) != wanted
}
