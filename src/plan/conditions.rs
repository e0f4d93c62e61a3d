//! Takes a verdict on one aspect and gives its condition, which keeps its time while its status stays.

use chrono::{DateTime, SubsecRound, Utc};

use crate::api::{Condition, DatabaseStatus, Refusal, Truth};
use crate::util::truncate;

pub const AVAILABLE: &str = "Available";
pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const DEGRADED: &str = "Degraded";
pub const BACKUP_HEALTHY: &str = "BackupHealthy";
pub const ARCHIVING_HEALTHY: &str = "ArchivingHealthy";
pub const SPEC_UNUSED: &str = "SpecUnused";

const LONGEST_MESSAGE: usize = 1000;

#[derive(Clone, Debug)]
pub struct Verdict {
    pub status: Truth,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn new(status: impl Into<Truth>, reason: &'static str, message: impl Into<String>) -> Self {
        Self { status: status.into(), reason, message: message.into() }
    }

    pub fn because(status: bool, cause: &Refusal) -> Self {
        Self::new(status, cause.reason, &cause.message)
    }
}

/// Sets one condition of `status`, at its observed generation.
pub fn set(status: &mut DatabaseStatus, kind: &str, verdict: Verdict, now: DateTime<Utc>) {
    let unchanged = status.condition(kind).filter(|known| known.status == verdict.status);
    let condition = Condition {
        kind: kind.into(),
        status: verdict.status,
        reason: verdict.reason.into(),
        message: truncate(&verdict.message, LONGEST_MESSAGE).into(),
        observed_generation: status.observed_generation,
        last_transition_time: unchanged.map_or(now.trunc_subsecs(0), |known| known.last_transition_time),
    };
    match status.conditions.iter_mut().find(|known| known.kind == kind) {
        Some(known) => *known = condition,
        None => status.conditions.push(condition),
    }
}
