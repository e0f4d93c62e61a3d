//! What a Database's pods are made from.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::json;

use crate::api::{PodAdditions, PodOptions, quantity};
use crate::util::short_hash;

/// The operator's own image, from which pods copy the binary.
#[derive(Clone, Debug)]
pub struct AgentImage {
    pub name: String,
    pub pull_policy: String,
}

/// The part of the spec that only a new pod can change.
#[derive(Clone, Debug)]
pub struct PodSettings {
    pub image: String,
    /// The name of that image in the hash. Pods that run it under another name are then not replaced for that.
    pub hashed_image: String,
    pub resources: ResourceRequirements,
    pub pull_secrets: Vec<String>,
    pub options: PodOptions,
    /// What `options` adds, decoded.
    pub additions: PodAdditions,
    pub restarted_at: Option<String>,
    pub platform_assigns_user: bool,
}

impl PodSettings {
    /// A pod is replaced when this changes. It leaves out the operator's image, so that an upgrade restarts nothing.
    pub fn hash(&self) -> String {
        let values = |map: &Option<BTreeMap<String, Quantity>>| -> Vec<_> {
            map.iter()
                .flatten()
                .map(|(name, amount)| format!("{name}={}", quantity::millis(&amount.0).unwrap_or_default()))
                .collect()
        };
        let resources = [values(&self.resources.requests), values(&self.resources.limits)];
        // A setting that isn't used is left out, so that a release which adds one restarts nothing.
        let options = (self.options != PodOptions::default()).then(|| json!(self.options).to_string());
        let optional: String = options.into_iter().chain(self.restarted_at.clone()).collect();
        short_hash(format!("{}{optional}", json!([self.hashed_image, resources, self.pull_secrets])))
    }

    /// What the server is tuned for. A small request without a limit leaves it the engine's own defaults.
    pub fn memory_bytes(&self) -> Option<u64> {
        let [limit, request] = [&self.resources.limits, &self.resources.requests]
            .map(|amounts| quantity::bytes(&amounts.as_ref()?.get("memory")?.0));
        limit.or(request.filter(|bytes| *bytes >= 1 << 30))
    }
}
