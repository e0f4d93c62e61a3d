//! The PodDisruptionBudgets: one member down at most, and one gateway.

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::metadata;
use crate::api::Desired;
use crate::api::names::{GATEWAY, MEMBER};

pub fn render(desired: &Desired, pods: u8) -> PodDisruptionBudget {
    // A single member never blocks a drain, even while it is down.
    let eviction_policy = if pods == 1 { "AlwaysAllow" } else { "IfHealthyBudget" };
    one_at_a_time(desired, &desired.names.name, MEMBER, eviction_policy)
}

pub fn for_gateway(desired: &Desired) -> PodDisruptionBudget {
    one_at_a_time(desired, &desired.names.gateway(), GATEWAY, "AlwaysAllow")
}

fn one_at_a_time(desired: &Desired, name: &str, component: &str, eviction_policy: &str) -> PodDisruptionBudget {
    PodDisruptionBudget {
        metadata: metadata::owned(desired, name, component),
        spec: Some(PodDisruptionBudgetSpec {
            selector: Some(metadata::matching(metadata::selector(desired, component))),
            max_unavailable: Some(IntOrString::Int(1)),
            unhealthy_pod_eviction_policy: Some(eviction_policy.into()),
            ..Default::default()
        }),
        status: None,
    }
}
