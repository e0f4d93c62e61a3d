//! Keeps the Job that serves a backup claim, for as long as a restore reads from that claim.

use kube::ResourceExt;

use crate::api::Desired;
use crate::api::names::{RENDERED_ANNOTATION, RESTORE};
use crate::manifests::{AgentImage, restore_job};
use crate::plan::children::is_component;
use crate::plan::drift::with_hash;
use crate::plan::facts::backups::ending;
use crate::plan::facts::template::Template;
use crate::plan::step::Contribution;
use crate::plan::{Children, Step};

/// A Job's pods can't be changed, so one that differs is deleted, and made again by the next pass.
pub fn plan(
    desired: &Desired,
    children: &Children,
    template: Option<&Template>,
    agent: &AgentImage,
    claim: Option<&str>,
) -> Contribution {
    let wanted = claim.zip(template);
    let wanted =
        wanted.map(|(claim, template)| with_hash(restore_job::render(desired, &template.settings, agent, claim)));
    let Some(live) = children.jobs.get(&desired.names.restore_job()).map(|job| &**job) else {
        return Contribution::of_steps([wanted.as_ref().map(Step::create)]);
    };
    let is_current = wanted
        .is_some_and(|job| job.annotations().get(RENDERED_ANNOTATION) == live.annotations().get(RENDERED_ANNOTATION));
    let is_spent = !is_current || ending(live).is_some();
    Contribution::of_steps([Step::delete(live).filter(|_| is_spent && is_component(live, RESTORE))])
}
