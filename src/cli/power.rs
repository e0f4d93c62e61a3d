//! `restart`, `maintain`, `hibernate` and `resume`.

use chrono::Utc;
use database_operator::api::names::{MAINTAIN_AT_ANNOTATION, RESTARTED_AT_ANNOTATION};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use crate::kubectl::Kubectl;
use crate::waiting::{Progress, STALL_GRACE, readiness};
use crate::{Change, Failure, Result};

pub fn restart(kubectl: &Kubectl, change: &Change) -> Result {
    let before = kubectl.database(&change.name)?;
    before.check_awake()?;
    if before.status.maintenance.as_ref().is_some_and(|status| status.open_until.is_none()) {
        let hint = format!("open one first: {}", before.command("maintain", ""));
        return Err(Failure::new("pods are replaced only in a maintenance window", hint));
    }
    let pods = || kubectl.list::<Pod>("pods", &before.names.member_selector());
    let old: Vec<_> = pods()?.iter().map(Pod::uid).collect();
    kubectl.patch(&change.name, &json!({"metadata": {"annotations": {RESTARTED_AT_ANNOTATION: Utc::now()}}}))?;
    // An annotation is no new generation, so `Ready` alone may be from before it.
    let mut was_replaced = false;
    let after = change.ending.wait(kubectl, &change.name, STALL_GRACE, |found| {
        let replaced = pods()?.iter().filter(|pod| !old.contains(&pod.uid())).count();
        let (wanted, serving) = (found.status.members.len(), found.status.ready_replicas);
        let is_whole =
            std::mem::replace(&mut was_replaced, replaced >= wanted) && serving == found.database.spec.replicas;
        Ok(match readiness(found) {
            Progress::Done if is_whole => Progress::Done,
            stalled @ Progress::Stalled(_) => stalled,
            _ => Progress::Doing(format!("{replaced} of {wanted} pods are replaced, and {serving} serve")),
        })
    })?;
    change.ending.conclude(&after, &format!("{} has restarted", change.name))
}

pub fn maintain(kubectl: &Kubectl, change: &Change) -> Result {
    let before = kubectl.database(&change.name)?;
    before.check_awake()?;
    if before.database.spec.maintenance.is_none() {
        return Err(Failure::new("it has no spec.maintenance, so no change waits", before.command("status", "")));
    }
    kubectl.patch(&change.name, &json!({"metadata": {"annotations": {MAINTAIN_AT_ANNOTATION: Utc::now()}}}))?;
    let after = change.ending.wait(kubectl, &change.name, STALL_GRACE, |found| {
        let has_begun = found
            .status
            .maintenance
            .as_ref()
            .is_none_or(|status| status.open_until.is_some() || status.pending.is_empty());
        Ok(if has_begun { readiness(found) } else { Progress::Doing("waiting for the operator".into()) })
    })?;
    change.ending.conclude(&after, &format!("{} has no change left that waits", change.name))
}

pub fn hibernate(kubectl: &Kubectl, change: &Change, hibernate: bool) -> Result {
    kubectl.database(&change.name)?.check_not_paused()?;
    kubectl.patch(&change.name, &json!({"spec": {"hibernate": hibernate.then_some(true)}}))?;
    let after = change.ending.wait(kubectl, &change.name, STALL_GRACE, |found| Ok(readiness(found)))?;
    change.ending.conclude(&after, &format!("{} {}", change.name, if hibernate { "hibernates" } else { "is awake" }))
}
