//! The PodDisruptionBudget: one member down at most.

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::metadata;
use crate::api::Desired;
use crate::api::names::MEMBER;

pub fn render(desired: &Desired, pods: u8) -> PodDisruptionBudget {
    // A single member never blocks a drain, even while it is down.
    let eviction_policy = if pods == 1 { "AlwaysAllow" } else { "IfHealthyBudget" };
    PodDisruptionBudget {
        metadata: metadata::owned(desired, &desired.names.name, MEMBER),
        spec: Some(PodDisruptionBudgetSpec {
            selector: Some(metadata::matching_members(desired)),
            max_unavailable: Some(IntOrString::Int(1)),
            unhealthy_pod_eviction_policy: Some(eviction_policy.into()),
            ..Default::default()
        }),
        status: None,
    }
}
