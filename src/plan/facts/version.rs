//! Takes `spec.version` and the data's own version, and gives the image that new pods are to have.
//!
//! That is the spec's only if the data can take it as it is. For a later major version, the earlier image stays until
//! the upgrade has passed its point of no return.

use super::template;
use crate::api::{DatabaseStatus, Desired, Problem, VersionChange};
use crate::plan::children::is_deleted;
use crate::plan::{Children, Snapshot};
use crate::protocol::{Record, Upgrade};

pub struct VersionFacts {
    /// The data's version, if the spec asks for a later major one.
    pub upgrade_from: Option<String>,
    /// `None` while the spec's is refused, and no pod shows what is in force.
    pub image: Option<String>,
    pub problem: Option<Problem>,
}

/// The upgrade in the stored record, which is needed before it is known whether that record can be trusted.
pub fn stored_upgrade<'a>(desired: &Desired, stored: &'a DatabaseStatus) -> Option<&'a Upgrade> {
    own_record(desired, stored)?.upgrade.as_ref()
}

fn own_record<'a>(desired: &Desired, stored: &'a DatabaseStatus) -> Option<&'a Record> {
    stored.replication.as_ref().filter(|record| record.uid == desired.uid)
}

pub fn of(snapshot: &Snapshot, stored: &DatabaseStatus) -> VersionFacts {
    let (desired, children) = (&snapshot.desired, &snapshot.children);
    let Some(data) = of_data(snapshot, stored) else {
        let for_restore = stored.restore.as_ref().and_then(|restore| restore.image.clone());
        return VersionFacts { upgrade_from: None, image: for_restore.or(Some(desired.image.clone())), problem: None };
    };
    let (problem, is_upgrade) = match check(desired, &data) {
        Ok(is_upgrade) => (None, is_upgrade),
        Err(problem) => (Some(Problem::invalid("version", problem)), false),
    };
    // A standby upgrades nothing itself. It copies the source anew, once that has a backup of the later version.
    if is_upgrade && own_record(desired, stored).is_some_and(|record| record.standby.is_some()) {
        let source = stored.standby.as_ref().and_then(|standby| standby.source_version.as_ref());
        let is_there =
            source.is_some_and(|it| desired.engine.version_change(&desired.version, it) == VersionChange::WithinSeries);
        let image = if is_there { Some(desired.image.clone()) } else { image_of_data(desired, children, &data) };
        return VersionFacts { upgrade_from: None, image, problem };
    }
    let image = match stored_upgrade(desired, stored) {
        Some(upgrade) => Some(upgrade.release_in_force().image.clone()),
        None if is_upgrade || problem.is_some() => image_of_data(desired, children, &data),
        None => Some(desired.image.clone()),
    };
    VersionFacts { upgrade_from: is_upgrade.then_some(data), image, problem }
}

/// Gives whether the spec asks for an upgrade.
fn check(desired: &Desired, data: &str) -> Result<bool, String> {
    let (tag, series) = (&desired.version, desired.engine.series(data));
    match desired.engine.version_change(tag, data) {
        VersionChange::Upgrade => Ok(true),
        VersionChange::WithinSeries if desired.engine.can_open(tag, data) => Ok(false),
        VersionChange::WithinSeries => Err(format!("{tag} can't start on the data of {data}; use {data} or later")),
        VersionChange::Skips(between) => {
            Err(format!("the data is of major version {series}, and can't skip {between}; upgrade to {between} first"))
        }
        VersionChange::Downgrade => Err(format!(
            "the data is of major version {series}, which can't be lowered; use a tag of {series}, or restore a backup \
             of the earlier version into another Database"
        )),
    }
}

/// Without a status, the volumes tell. A deleted one may be what is left of an earlier Database.
fn of_data(snapshot: &Snapshot, stored: &DatabaseStatus) -> Option<String> {
    let (desired, children) = (&snapshot.desired, &snapshot.children);
    if let Some(upgrade) = stored_upgrade(desired, stored) {
        return Some(upgrade.release_in_force().version.clone());
    }
    let series = own_record(desired, stored).and_then(|record| record.series.clone());
    let is_current = |version: &String| series.as_ref().is_none_or(|series| *series == desired.engine.series(version));
    let kept = children.data_claims().filter(|(_, claim)| !is_deleted(*claim));
    let states = kept.filter_map(|(ordinal, _)| snapshot.agents.get(&ordinal)?.state.as_ref());
    let newest = || states.filter(|state| state.has_data).max_by_key(|state| state.stamp())?.data.series.clone();
    stored.version.clone().filter(is_current).or(series.clone()).or_else(newest)
}

/// The StatefulSet's, unless that was given the spec's before the data's version was known.
fn image_of_data(desired: &Desired, children: &Children, data: &str) -> Option<String> {
    let mut live = template::live_images(children).peekable();
    let first = live.peek().copied().cloned();
    live.find(|image| **image != desired.image).cloned().or_else(|| stock_image(desired, data)).or(first)
}

/// The stock image of a server's version, of the same variant as the spec's tag.
pub fn stock_image(desired: &Desired, version: &str) -> Option<String> {
    let (repository, number) = (desired.stock_repository.as_ref()?, version.split('-').next()?);
    let variant = desired.version.split_once('-').map(|(_, variant)| format!("-{variant}")).unwrap_or_default();
    Some(format!("{repository}:{number}{variant}"))
}
