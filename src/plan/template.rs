//! Gives what the member pods should run with, and which of them run with something else.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;

use super::{Snapshot, diagnosis};
use crate::api::names::{POD_SETTINGS_ANNOTATION, RESTARTED_AT_ANNOTATION, SERVER_CONTAINER, STOCK_IMAGES};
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
    let image = desired.image.clone().or_else(|| live?.image.clone())?;
    let settings = PodSettings {
        hashed_image: image.clone(),
        image,
        resources: desired.resources.clone().or_else(|| live?.resources.clone())?,
        pull_secrets: desired.image_pull_secrets.clone(),
        options: desired.pod.clone(),
        restarted_at: restarted_at.cloned(),
        platform_assigns_user: snapshot.platform_assigns_user,
    };
    let by_short_name = PodSettings { hashed_image: short_name(&settings.image).into(), ..settings.clone() };
    Some(if is_in_use(snapshot, &by_short_name.hash()) { by_short_name } else { settings })
}

/// `postgres:17` and `docker.io/library/postgres:17` are one image.
pub fn short_name(image: &str) -> &str {
    image.strip_prefix(STOCK_IMAGES).unwrap_or(image)
}

/// Whether the members have the settings of that hash, and there is no reason to replace them.
fn is_in_use(snapshot: &Snapshot, hash: &String) -> bool {
    let mut holders = snapshot.member_pods().map(|(_, pod)| pod).filter(|pod| !differs(pod, Some(hash))).peekable();
    match holders.peek() {
        Some(_) => !holders.all(diagnosis::is_image_name_refused),
        None => stored_annotation(snapshot, POD_SETTINGS_ANNOTATION) == Some(hash),
    }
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
