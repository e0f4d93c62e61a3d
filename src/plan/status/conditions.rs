//! Takes what holds of one aspect and gives its condition, which keeps its time while its status stays.

use chrono::{DateTime, SubsecRound, Utc};

use crate::api::{Condition, ConditionType, DatabaseStatus, Problem, Reason, Truth};
use crate::util::truncate;

const LONGEST_MESSAGE: usize = 1000;

/// Why a condition is as it is. Unlike a `Problem`, it may well pass by itself.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub reason: Reason,
    pub message: String,
}

impl Explanation {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl From<Problem> for Explanation {
    fn from(Problem { reason, message }: Problem) -> Self {
        Self { reason, message }
    }
}

impl<M: Into<String>> From<(Reason, M)> for Explanation {
    fn from((reason, message): (Reason, M)) -> Self {
        Self::new(reason, message)
    }
}

#[derive(Clone, Debug)]
pub struct ConditionValue {
    pub status: Truth,
    pub why: Explanation,
}

impl ConditionValue {
    pub fn new(status: impl Into<Truth>, why: impl Into<Explanation>) -> Self {
        Self { status: status.into(), why: why.into() }
    }
}

/// Sets one condition of `status`, at its observed generation.
pub fn set(status: &mut DatabaseStatus, kind: ConditionType, value: ConditionValue, now: DateTime<Utc>) {
    let unchanged = status.condition(kind).filter(|known| known.status == value.status);
    let condition = Condition {
        kind: kind.as_ref().into(),
        status: value.status,
        reason: value.why.reason.to_string(),
        message: truncate(&value.why.message, LONGEST_MESSAGE).into(),
        observed_generation: status.observed_generation,
        last_transition_time: unchanged.map_or(now.trunc_subsecs(0), |known| known.last_transition_time),
    };
    match status.conditions.iter_mut().find(|known| known.kind == condition.kind) {
        Some(known) => *known = condition,
        None => status.conditions.push(condition),
    }
}

/// For the conditions that a Database has only while they apply.
pub fn set_or_remove(
    status: &mut DatabaseStatus,
    kind: ConditionType,
    value: Option<ConditionValue>,
    now: DateTime<Utc>,
) {
    match value {
        Some(value) => set(status, kind, value, now),
        None => status.conditions.retain(|condition| condition.kind != kind.as_ref()),
    }
}
