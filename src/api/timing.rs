//! What happens by the clock: maintenance windows and password rotation. The doc comments are what `kubectl explain` shows.

use std::time::Duration;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Problem, Schedule, time_zone};

const SHORTEST: Duration = Duration::from_mins(1);
const LONGEST: Duration = Duration::from_hours(24 * 3660);
const USUAL_OVERLAP: Duration = Duration::from_hours(24);

/// When rollouts and upgrades may begin. Failovers, drains and repairs never wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Maintenance {
    /// When each window opens, as for a CronJob, such as "0 3 * * sun".
    #[schemars(length(max = 128))]
    pub schedule: String,
    /// How long it stays open, such as 2h or 90m. What has begun in it is finished.
    #[schemars(length(max = 32))]
    pub duration: String,
    /// The schedule's time zone, such as Europe/Berlin. Default: UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

/// What waits for a maintenance window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceStatus {
    /// The changes that wait.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<String>,
    /// When the next window opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_window: Option<DateTime<Utc>>,
    /// When the window ends, while one is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_until: Option<DateTime<Utc>>,
    /// A rollout has begun in a window, and goes on to its end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rolling: bool,
}

/// How often a user gets a new password.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rotation {
    /// The age at which a password is replaced, such as 30d.
    #[schemars(length(max = 32))]
    pub every: String,
    /// How long the old one still works, such as 12h. Default: a day, or half of every if that is less.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub overlap: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Windows {
    pub schedule: Schedule,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RotationTimes {
    pub every: Duration,
    pub overlap: Duration,
}

fn duration(field: &str, text: &str) -> Result<Duration, Problem> {
    let refuse = |why: &str| Problem::invalid(field, format!("\"{text}\" {why}; write it like 90m, 12h or 30d"));
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(refuse("could mean minutes or months"));
    }
    let parsed =
        humantime::parse_duration(&text.trim().to_lowercase()).map_err(|_| refuse("is not a length of time"))?;
    if (SHORTEST..=LONGEST).contains(&parsed) {
        Ok(parsed)
    } else {
        Err(refuse("is not between a minute and ten years"))
    }
}

/// `parent` is the field that has the two.
pub(super) fn schedule(parent: &str, schedule: &str, zone: Option<&str>) -> Result<Schedule, Problem> {
    let name = zone.unwrap_or("UTC");
    let zone = time_zone(name).ok_or_else(|| {
        Problem::invalid(
            &format!("{parent}.timeZone"),
            format!("\"{name}\" is not a time zone; write it like Europe/Berlin"),
        )
    })?;
    Schedule::parse(schedule, zone).map_err(|error| Problem::invalid(&format!("{parent}.schedule"), error))
}

impl Maintenance {
    pub(super) fn windows(&self) -> Result<Windows, Problem> {
        Ok(Windows {
            schedule: schedule("maintenance", &self.schedule, self.time_zone.as_deref())?,
            duration: duration("maintenance.duration", &self.duration)?,
        })
    }
}

impl Rotation {
    pub(super) fn times(&self, user: &str) -> Result<RotationTimes, Problem> {
        let field = |part: &str| format!("users[{user}].rotation.{part}");
        let every = duration(&field("every"), &self.every)?;
        match self.overlap.as_ref().map(|text| duration(&field("overlap"), text)).transpose()? {
            Some(overlap) if overlap >= every => {
                Err(Problem::invalid(&field("overlap"), "must be shorter than every; shorten it"))
            }
            overlap => Ok(RotationTimes { every, overlap: overlap.unwrap_or(USUAL_OVERLAP.min(every / 2)) }),
        }
    }
}
