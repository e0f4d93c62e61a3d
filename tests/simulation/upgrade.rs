//! Major upgrades: the images and Jobs, what a conversion does to a volume, and the person who asked for it.

use database_operator::agent::machine::{Action, Conversion, Failure, Outcome};
use database_operator::api::names::{RETRY_UPGRADE_ANNOTATION, SERVER_CONTAINER};
use database_operator::api::{ConditionType, Hold, Rehearsal, UpgradeOptions, UpgradeStep};
use database_operator::backup::rehearsal::Verdict;
use database_operator::plan::Kind;
use database_operator::protocol::{Position, Step};
use serde_json::json;

use crate::check::{Checked, Violation};
use crate::scenario::Dice;
use crate::world::{World, note};

pub const OLD: &str = "17";
pub const NEW: &str = "18";

/// An image of the new version has this at the end of its name.
const NEW_SUFFIX: &str = "-new";

pub fn version_of(image: &str) -> &'static str {
    if image.ends_with(NEW_SUFFIX) { NEW } else { OLD }
}

impl World {
    /// Gives the spec an image of that name and of the spec's version.
    pub fn set_image(&mut self, name: &str) {
        let suffix = if self.api.database.spec.version == NEW { NEW_SUFFIX } else { "" };
        self.api.edit().spec.image = Some(format!("{}{suffix}", name.trim_end_matches(NEW_SUFFIX)));
    }

    pub fn ask_for_version(&mut self, version: &str, holds: bool) {
        let spec = &mut self.api.edit().spec;
        spec.version = version.into();
        spec.upgrade = holds.then_some(UpgradeOptions { hold_at: Some(Hold::Switched), deadline_seconds: None });
        let image = spec.image.clone().unwrap();
        self.set_image(&image);
    }

    /// What a person does on reading the status: try a failed upgrade again, and give up a way back that is closed.
    pub fn attend_to_upgrade(&mut self) {
        let Some(status) = self.api.status().filter(|status| status.is(ConditionType::Stalled)) else { return };
        let message = &status.condition(ConditionType::Stalled).unwrap().message;
        let has_failed = status.upgrade.as_ref().is_some_and(|upgrade| upgrade.step == UpgradeStep::Failed);
        if message.contains("can't be lowered") && self.api.database.spec.version == OLD {
            self.ask_for_version(NEW, false);
        } else if message.contains("spec.image: it holds") {
            self.ask_for_version(OLD, false);
        } else if has_failed {
            let value = self.api.version.to_string();
            self.api.edit().metadata.annotations.get_or_insert_default().insert(RETRY_UPGRADE_ANNOTATION.into(), value);
        }
    }

    pub fn run_until(&mut self, step: Step, seed: u64) -> Checked {
        let mut dice = Dice::new(seed);
        for _ in 0..150 {
            if self.api.record().and_then(|record| record.upgrade.as_ref()).is_some_and(|upgrade| upgrade.step == step)
            {
                self.counts.add("faults in the midst of an upgrade", 1);
                break;
            }
            self.apply(dice.round())?;
        }
        Ok(())
    }

    pub fn run_jobs(&mut self) {
        let running = self.api.children.jobs.iter().filter(|(_, job)| job.status.is_none());
        for name in running.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let verdict = match self.mishap(20) {
                true => Verdict::Refused("it fails".into()),
                false => Verdict::Passed { version: NEW.into(), rehearsal: Rehearsal::default() },
            };
            let end = json!({"terminated": {"exitCode": 0, "message": json!(verdict).to_string()}});
            let pod = json!({
                "metadata": {"ownerReferences": [{"uid": name}]},
                "status": {"containerStatuses": [{"name": SERVER_CONTAINER, "state": end}]},
            });
            self.api.put(Kind::Pod, &name, &pod, true);
            let complete =
                json!({"metadata": {"uid": name}, "status": {"conditions": [{"type": "Complete", "status": "True"}]}});
            self.api.put(Kind::Job, &name, &complete, false);
        }
    }

    /// The version of the agent that runs there, which may not yet be that of the pod's image.
    pub fn running_version(&self, pod: usize) -> String {
        self.pods[pod].agent.as_ref().expect("the agent runs").published.version.clone()
    }

    pub fn can_open_data(&mut self, pod: usize) -> bool {
        let version = self.running_version(pod);
        self.volume(pod).format.series == Some(version)
    }

    fn checkpoint(&mut self, pod: usize) -> Option<Position> {
        self.data(pod).filter(|_| self.volume(pod).is_clean).map(|log| self.history.head(log).position)
    }

    pub fn stop_for_upgrade(&mut self, pod: usize, as_primary: bool) -> Result<Result<Outcome, Failure>, Violation> {
        if self.running(pod).is_some() {
            if as_primary {
                self.append(pod, None);
                self.step_down(pod, true)?;
            }
            self.volume(pod).is_clean = true;
        }
        self.pods[pod].server = None;
        Ok(self.checkpoint(pod).map(Outcome::StoppedAt).ok_or(Failure::other("it was not shut down cleanly")))
    }

    /// The primary's old server runs once more meanwhile, and writes to its log.
    pub fn finish_conversion(&mut self, pod: usize, action: &Action) -> Result<Result<Outcome, Failure>, Violation> {
        let Action::Convert { attempt, checkpoint, like } = *action else { unreachable!() };
        if self.checkpoint(pod) != Some(checkpoint) || self.mishap(30) {
            return Ok(Err(Failure::other("it fails")));
        }
        let converted = match like {
            None => {
                let old = self.append(pod, None);
                Some(self.history.append(old, None))
            }
            Some(primary) => self.dial(pod, primary).and_then(|primary| self.volume(primary).converted),
        };
        let Some(converted) = converted else { return Ok(Err(Failure::other("it has no source"))) };
        if !self.history.holds(converted, self.data(pod).unwrap()) {
            return Err(Violation::LinkedOtherData { pod });
        }
        let volume = self.volume(pod);
        (volume.converted, volume.format.conversion) = (Some(converted), Some(Conversion { attempt, is_whole: true }));
        Ok(Ok(Outcome::Done))
    }

    pub fn change_format(&mut self, pod: usize, action: &Action) -> Checked {
        let volume = self.volume(pod);
        volume.format.conversion = None;
        let converted = volume.converted.take();
        if *action == Action::DropConverted {
            return Ok(());
        }
        volume.format.series = Some(NEW.into());
        note!(self, "pod {pod} has the new version's data");
        let Some(converted) = converted else { return Ok(()) };
        self.set_data(pod, converted);
        let is_decided = self.api.latest().is_some_and(|record| record.series.as_deref() == Some(NEW));
        if is_decided { Ok(()) } else { Err(Violation::ConvertedBeforeItsTime { pod }) }
    }
}
