//! Keeps the Jobs of a major upgrade: its rehearsal, and those that bring the new image to the members' nodes.

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;

use super::prerequisites::Prerequisites;
use super::scratch;
use crate::api::names::{PURPOSE_ANNOTATION, UPGRADE};
use crate::api::{Desired, UpgradeStep};
use crate::backup::rehearsal::Script;
use crate::manifests::upgrade_jobs::UpgradePods;
use crate::plan::children::is_component;
use crate::plan::facts::rehearsal::RehearsalFacts;
use crate::plan::replication::Cluster;
use crate::plan::step::Contribution;
use crate::plan::{Children, Step};

/// `stored` is the step that the status has. A Job's pods can't be changed, so one for another purpose is deleted, and
/// made again by a later pass.
pub fn plan(
    desired: &Desired,
    children: &Children,
    cluster: &Cluster,
    (rehearsal, stored): (&RehearsalFacts, Option<UpgradeStep>),
    given: &Prerequisites,
) -> Contribution {
    let wanted = wanted(desired, cluster, rehearsal, given);
    let purpose = |job: &Job| job.annotations().get(PURPOSE_ANNOTATION).cloned();
    let is_spent = |live: &&Job| match wanted.iter().find(|job| job.metadata.name == live.metadata.name) {
        Some(job) => purpose(job) != purpose(live),
        // Its verdict must be in the status first, and the logs of one that failed are of use.
        None if live.name_any() == desired.names.rehearsal_job() => {
            !matches!(stored, Some(UpgradeStep::Rehearsing | UpgradeStep::Failed))
        }
        None => true,
    };
    let live = children.jobs.values().map(|job| &**job).filter(|job| is_component(*job, UPGRADE));
    let missing = wanted.iter().filter(|job| !children.jobs.contains_key(&job.name_any()));
    let steps = live.filter(is_spent).filter_map(Step::delete).chain(missing.map(Step::create)).collect();
    Contribution { steps, problems: rehearsal.problems.clone() }
}

fn wanted(desired: &Desired, cluster: &Cluster, rehearsal: &RehearsalFacts, given: &Prerequisites) -> Vec<Job> {
    let Some((template, status)) = given.template.zip(rehearsal.status.as_ref()) else { return Vec::new() };
    let pods = UpgradePods { desired, members: &template.settings, agent: given.agent_image };
    let job = rehearsal.job.as_ref().map(|purpose| {
        let settings = &cluster.settings;
        let script = Script {
            from: status.from.clone(),
            storage_bytes: settings.storage_bytes,
            memory_bytes: template.settings.memory_bytes(),
            libraries: settings.libraries.clone(),
            parameters: settings.parameters.clone(),
            later_parameters: desired.parameters.get().unwrap_or(&settings.parameters).clone(),
        };
        pods.rehearsal(purpose, &script, &scratch::choose(desired.storage_class.as_deref(), given.storage_classes))
    });
    rehearsal.pulls.iter().map(|pull| pods.pull(pull.ordinal, &pull.node, &pull.purpose)).chain(job).collect()
}
