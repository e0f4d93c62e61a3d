//! The kinds of volume that our pods have, and their mounts.

use k8s_openapi::api::core::v1::{
    EmptyDirVolumeSource, EphemeralVolumeSource, KeyToPath, PersistentVolumeClaimSpec, PersistentVolumeClaimTemplate,
    PersistentVolumeClaimVolumeSource, SecretVolumeSource, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

fn named(name: &str) -> Volume {
    Volume { name: name.into(), ..Default::default() }
}

pub fn on_node_disk(name: &str, size_limit: Option<String>) -> Volume {
    let source = EmptyDirVolumeSource { medium: None, size_limit: size_limit.map(Quantity) };
    Volume { empty_dir: Some(source), ..named(name) }
}

pub fn in_memory(name: &str) -> Volume {
    Volume { empty_dir: Some(EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit: None }), ..named(name) }
}

/// A claim that is made for the pod, and goes with it.
pub fn ephemeral(name: &str, spec: PersistentVolumeClaimSpec) -> Volume {
    let template = PersistentVolumeClaimTemplate { metadata: None, spec };
    Volume { ephemeral: Some(EphemeralVolumeSource { volume_claim_template: Some(template) }), ..named(name) }
}

pub fn claim(name: &str, claim: &str, read_only: bool) -> Volume {
    let source = PersistentVolumeClaimVolumeSource { claim_name: claim.into(), read_only: read_only.then_some(true) };
    Volume { persistent_volume_claim: Some(source), ..named(name) }
}

fn secret_source(secret: &str) -> SecretVolumeSource {
    SecretVolumeSource { secret_name: Some(secret.into()), default_mode: Some(0o440), ..Default::default() }
}

pub fn secret(name: &str, secret: &str) -> Volume {
    Volume { secret: Some(secret_source(secret)), ..named(name) }
}

/// Some keys of a Secret that needn't exist yet.
pub fn optional_secret(name: &str, secret: &str, keys: &[&str]) -> Volume {
    let items = keys.iter().map(|key| KeyToPath { key: (*key).into(), path: (*key).into(), mode: None }).collect();
    let source = SecretVolumeSource { optional: Some(true), items: Some(items), ..secret_source(secret) };
    Volume { secret: Some(source), ..named(name) }
}

pub fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.into(), mount_path: path.into(), ..Default::default() }
}

pub fn mount_read_only(name: &str, path: &str) -> VolumeMount {
    VolumeMount { read_only: Some(true), ..mount(name, path) }
}
