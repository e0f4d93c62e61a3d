//! Gives what the member pods should run with, and tells which of them run with something else.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;

use super::pod_trouble;
use crate::api::Desired;
use crate::api::names::{POD_SETTINGS_ANNOTATION, RESTARTED_AT_ANNOTATION, SERVER_CONTAINER, STOCK_IMAGES};
use crate::manifests::PodSettings;
use crate::plan::Children;

pub struct Template {
    pub settings: PodSettings,
    hash: String,
}

/// A refused setting keeps the value that is in force, and so does the time of a restart that is no longer asked for.
pub fn wanted(desired: &Desired, children: &Children, image: &str, platform_assigns_user: bool) -> Option<Template> {
    let live = live_servers(children).next();
    let restarted_at = desired.restarted_at.get().or_else(|| stored_annotation(children, RESTARTED_AT_ANNOTATION));
    let settings = PodSettings {
        hashed_image: image.into(),
        image: image.into(),
        resources: desired.resources.get().or_else(|| live?.resources.as_ref())?.clone(),
        pull_secrets: desired.image_pull_secrets.clone(),
        options: desired.pod.clone(),
        // A live pod has the API server's defaults in it, and so can't show which of these were asked for.
        additions: desired.pod_additions.get()?.clone(),
        restarted_at: restarted_at.cloned(),
        platform_assigns_user,
    };
    let by_short_name = Template::new(PodSettings { hashed_image: short_name(image).into(), ..settings.clone() });
    Some(if by_short_name.is_in_use(children) { by_short_name } else { Template::new(settings) })
}

impl Template {
    fn new(settings: PodSettings) -> Self {
        Self { hash: settings.hash(), settings }
    }

    pub fn has_made(&self, pod: &Pod) -> bool {
        pod.annotations().get(POD_SETTINGS_ANNOTATION) == Some(&self.hash)
    }

    /// Whether the pod runs the wanted image. A webhook may have changed that image's name.
    pub fn shares_image_with(&self, pod: &Pod) -> bool {
        has_image(pod, &self.settings.image) || self.has_made(pod)
    }

    /// Whether all member pods run the wanted image. Under a moving tag, two nodes may have pulled different ones.
    pub fn is_image_everywhere(&self, children: &Children) -> bool {
        let statuses = children.member_pods().filter_map(|(_, pod)| pod.status.as_ref()?.container_statuses.as_ref());
        let servers =
            statuses.flatten().filter(|status| status.name == SERVER_CONTAINER && !status.image_id.is_empty());
        let digests: BTreeSet<_> = servers.map(|status| status.image_id.rsplit(':').next()).collect();
        digests.len() <= 1 && children.member_pods().all(|(_, pod)| self.shares_image_with(pod))
    }

    /// Whether the StatefulSet has this template.
    pub fn is_stored(&self, children: &Children) -> bool {
        stored_annotation(children, POD_SETTINGS_ANNOTATION) == Some(&self.hash)
    }

    /// Until the StatefulSet's controller has seen the template, it would make a deleted pod as it was.
    pub fn is_in_force(&self, children: &Children) -> bool {
        let is_seen = |set: &StatefulSet| {
            set.status.as_ref().is_some_and(|status| status.observed_generation == set.metadata.generation)
        };
        self.is_stored(children) && children.stateful_set().is_some_and(is_seen)
    }

    /// Whether members have it, and there is no reason to replace them.
    fn is_in_use(&self, children: &Children) -> bool {
        let mut holders = children.member_pods().map(|(_, pod)| pod).filter(|pod| self.has_made(pod)).peekable();
        match holders.peek() {
            Some(_) => !holders.all(pod_trouble::is_image_name_refused),
            None => self.is_stored(children),
        }
    }
}

/// The StatefulSet's, and then the pods'.
fn live_servers(children: &Children) -> impl Iterator<Item = &Container> {
    let stored = children.stateful_set().and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
    stored
        .into_iter()
        .chain(children.member_pods().filter_map(|(_, pod)| pod.spec.as_ref()))
        .filter_map(server_container)
}

pub fn live_images(children: &Children) -> impl Iterator<Item = &String> {
    live_servers(children).filter_map(|server| server.image.as_ref())
}

pub fn has_image(pod: &Pod, image: &str) -> bool {
    let own = pod.spec.as_ref().and_then(server_container).and_then(|server| server.image.as_ref());
    own.is_some_and(|own| short_name(own) == short_name(image))
}

fn server_container(spec: &PodSpec) -> Option<&Container> {
    spec.containers.iter().find(|container| container.name == SERVER_CONTAINER)
}

fn stored_annotation<'a>(children: &'a Children, key: &str) -> Option<&'a String> {
    children.stateful_set()?.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?.get(key)
}

/// `postgres:17` and `docker.io/library/postgres:17` are one image.
fn short_name(image: &str) -> &str {
    image.strip_prefix(STOCK_IMAGES).unwrap_or(image)
}
