//! The PodDisruptionBudget: one member down at most.

use serde_json::{Value, json};

use super::{member_selector, owned_metadata};
use crate::api::Desired;
use crate::api::names::MEMBER;

pub fn render(desired: &Desired, pods: u8) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": owned_metadata(desired, &desired.names.name, MEMBER),
        "spec": {
            "selector": {"matchLabels": member_selector(desired)},
            "maxUnavailable": 1,
            // A single member never blocks a drain, even while it is down.
            "unhealthyPodEvictionPolicy": if pods == 1 { "AlwaysAllow" } else { "IfHealthyBudget" },
        },
    })
}
