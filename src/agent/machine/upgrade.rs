//! The machine's choices in a major upgrade, and about data whose major version isn't the image's.

use std::ops::ControlFlow::{self, Break, Continue};

use super::member::Stage;
use super::{Action, MemberMachine, SideTask, Surroundings};
use crate::api::VersionChange;
use crate::protocol::{MemberState, Record, ServerState, Step, Upgrade, UpgradeProgress};

/// `Continue` leaves the choice to the usual rules.
type Choice = ControlFlow<Option<Action>>;

impl MemberMachine {
    /// Converted data shares its files with the old. So no server starts on either until one of the two is gone.
    pub(super) fn settle_conversion(&self, record: &Record) -> Choice {
        let Some(conversion) = self.volume.format.conversion else { return Continue(()) };
        let step =
            record.upgrade.as_ref().filter(|upgrade| upgrade.attempt == conversion.attempt).map(|upgrade| upgrade.step);
        Break(match step {
            Some(Step::Converting | Step::Committed) => None,
            _ if conversion.is_whole && record.upgraded_in == Some(conversion.attempt) => Some(Action::AdoptConverted),
            _ => Some(Action::DropConverted),
        })
    }

    pub(super) fn take_part_in_upgrade(&self, record: &Record, around: &Surroundings) -> Choice {
        match &record.upgrade {
            Some(upgrade) if upgrade.step == Step::Stopping => {
                // The new image can arrive before the record that names it. Its programs would misread the old data.
                if self.image_series() != self.engine.series(&upgrade.from.version) {
                    return Break(None);
                }
                self.stop_with_the_others(record, around)?;
            }
            Some(upgrade) if upgrade.step.is_offline() => {
                return Break(self.stop_server().or_else(|| self.convert(record, upgrade, around)));
            }
            _ => {}
        }
        self.match_series(record, around)
    }

    /// A replica stops last, once it has applied all that the primary wrote.
    fn stop_with_the_others(&self, record: &Record, around: &Surroundings) -> Choice {
        let has_primary_stopped = self.progress_of_primary(record, around).is_some_and(|its| its.checkpoint.is_some());
        match (self.server, &self.stage) {
            _ if self.upgrade.checkpoint.is_some() || self.upgrade.failure.is_some() => Break(None),
            _ if record.primary == Some(self.volume.id) => {
                Break(Some(Action::StopForUpgrade { as_primary: self.may_be_writable() }))
            }
            _ if !has_primary_stopped => Continue(()),
            (ServerState::Stopped, _) | (_, Stage::Fenced(_)) => {
                Break(Some(Action::StopForUpgrade { as_primary: false }))
            }
            (ServerState::Running, _) => Break(Some(Action::Fence)),
            _ => Continue(()),
        }
    }

    /// A primary that has had no commit acknowledged since its agent started may be on an older copy of its volume. Its
    /// log could then end at the same position as the replicas', and yet be another.
    pub(super) fn may_be_behind_replicas(&self) -> bool {
        let has_served = self.has_noted_gap && self.volume.gaps.iter().all(|gap| gap.served);
        !has_served
            && self.record().is_some_and(|record| record.primary == Some(self.volume.id) && record.members().len() > 1)
    }

    fn convert(&self, record: &Record, upgrade: &Upgrade, around: &Surroundings) -> Option<Action> {
        let is_ready = upgrade.step == Step::Converting
            && self.upgrade.failure.is_none()
            && self.image_series() == self.engine.series(&upgrade.to.version);
        let (attempt, checkpoint) = (upgrade.attempt, upgrade.checkpoint.filter(|_| is_ready)?);
        if record.primary == Some(self.volume.id) {
            return Some(Action::Convert { attempt, checkpoint, like: None });
        }
        self.progress_of_primary(record, around).filter(|its| its.is_converted)?;
        Some(Action::Convert { attempt, checkpoint, like: Some(around.primary.as_ref()?.0) })
    }

    fn progress_of_primary<'a>(&self, record: &Record, around: &'a Surroundings) -> Option<&'a UpgradeProgress> {
        let (_, primary) = around.primary.as_ref().filter(|(_, state)| Some(state.id) == record.primary)?;
        primary.upgrade.as_ref().filter(|progress| progress.attempt == self.upgrade.attempt)
    }

    fn match_series(&self, record: &Record, around: &Surroundings) -> Choice {
        let (Some(data), Some(wanted)) = (&self.volume.format.series, self.wanted_series(record)) else {
            return Continue(());
        };
        let (image, is_upgrading) = (self.image_series(), record.upgrade.is_some());
        if *data == image {
            // While members are converted one at a time, either version may run.
            let is_mixed = record.upgrade.as_ref().is_some_and(|upgrade| !upgrade.stops_all);
            return if image == wanted || is_mixed { Continue(()) } else { Break(self.stop_server()) };
        }
        match (image == wanted, self.is_leftover(record)) {
            // The operator is about to change the image. At any other time, the failing start tells the user.
            (false, _) if is_upgrading => Break(None),
            (false, _) => Continue(()),
            (true, false) => Break(Some(Action::AllowConversion)),
            (true, true) if self.trusted_source(around).is_some() => Continue(()),
            (true, true) => Break(None),
        }
    }

    /// Whether the data is of another series than this pod is to run, and can't be brought there.
    pub(super) fn is_leftover(&self, record: &Record) -> bool {
        let (Some(data), Some(wanted)) = (&self.volume.format.series, self.wanted_series(record)) else { return false };
        let converts_itself = !self.engine.profile().upgrades_offline
            && self.engine.version_change(&wanted, data) == VersionChange::Upgrade;
        *data != wanted
            && self.image_series() == wanted
            && !converts_itself
            && self.volume.format.conversion.is_none()
            && !record.upgrade.as_ref().is_some_and(|upgrade| upgrade.step.is_offline())
    }

    /// Where all members stop for an upgrade, any data of the later series has every commit of the earlier one.
    pub(super) fn was_converted_into(&self, primary: &MemberState) -> bool {
        let (Some(ours), Some(its)) = (&self.volume.format.series, &primary.data.series) else { return false };
        self.engine.profile().upgrades_offline && self.engine.version_change(its, ours) == VersionChange::Upgrade
    }

    fn wanted_series(&self, record: &Record) -> Option<String> {
        let release = record.upgrade.as_ref().map(|upgrade| upgrade.release_for(self.volume.ordinal));
        release.map(|release| self.engine.series(&release.version)).or_else(|| record.series.clone())
    }

    pub(super) fn image_series(&self) -> String {
        self.engine.series(&self.version)
    }

    /// No server copies one of another series. The operator gives this pod the primary's image first.
    pub(super) fn awaits_image_to_copy(&self, around: &Surroundings) -> bool {
        let is_other = |version: &str| self.engine.series(version) != self.image_series();
        self.record().is_some_and(|record| record.upgrade.is_some())
            && self.source(around).is_some_and(|(_, primary)| is_other(&primary.version))
    }

    fn stop_server(&self) -> Option<Action> {
        match self.server {
            ServerState::Stopped => None,
            _ if self.may_be_writable() => Some(Action::StepDown { gently: false }),
            _ => Some(Action::Stop),
        }
    }

    pub(super) fn task_for_upgrade(&self, record: &Record) -> Option<SideTask> {
        let upgrade = record.upgrade.as_ref().filter(|_| self.upgrade.failure.is_none())?;
        match upgrade.step {
            Step::Preparing if !self.upgrade.is_prepared => Some(SideTask::Prepare(upgrade.attempt)),
            Step::Finishing if self.serves_writes() && !self.upgrade.is_analysed => Some(SideTask::Analyse),
            _ => None,
        }
    }

    pub(super) fn upgrade_progress(&self) -> Option<UpgradeProgress> {
        let attempt = self.record()?.upgrade.as_ref()?.attempt;
        let conversion = self.volume.format.conversion.filter(|conversion| conversion.attempt == attempt);
        let cut_short =
            conversion.filter(|conversion| !conversion.is_whole).map(|_| "its conversion was cut short".into());
        Some(UpgradeProgress {
            attempt,
            is_converted: conversion.is_some_and(|conversion| conversion.is_whole),
            failure: self.upgrade.failure.clone().or(cut_short),
            ..self.upgrade.clone()
        })
    }
}
