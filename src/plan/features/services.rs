//! Gives the writes that bring the Services into line.

use crate::api::Desired;
use crate::manifests::services;
use crate::plan::drift::converge;
use crate::plan::replication::Cluster;
use crate::plan::step::Contribution;
use crate::plan::{Children, Step};

pub fn plan(desired: &Desired, children: &Children, cluster: &Cluster) -> Contribution {
    let (primary, live) = (cluster.routed_primary(), &children.services);
    let has_replica = cluster.members.iter().any(|(ordinal, member)| Some(*ordinal) != primary && member.pod_ready);
    Contribution::of_steps([
        route(children, cluster).or_else(|| converge(services::primary(desired, primary), live)),
        converge(services::replicas(desired, primary, has_replica), live),
        converge(services::members(desired), live),
        restore_service(desired, children),
    ])
}

/// The selector moves in a write of its own, so that a quota or a policy that refuses `spec.services` can't prolong
/// an outage.
fn route(children: &Children, cluster: &Cluster) -> Option<Step> {
    let service = children.names.primary_service();
    let (live, pod) = (children.services.get(&service)?, children.names.pod(cluster.routed_primary()?));
    let resource_version = live.metadata.resource_version.clone();
    (services::selected_pod(live) != Some(&pod)).then_some(Step::Route { service, resource_version, pod })
}

/// It exists for as long as the restore Job does.
fn restore_service(desired: &Desired, children: &Children) -> Option<Step> {
    let name = desired.names.restore_job();
    if children.jobs.contains_key(&name) {
        converge(services::restore(desired), &children.services)
    } else {
        Step::delete(&**children.services.get(&name)?)
    }
}
