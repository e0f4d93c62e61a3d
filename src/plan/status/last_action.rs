//! Gives the latest change of primary, or says why a person's request for one isn't carried out.

use chrono::SubsecRound;

use crate::api::LastAction;
use crate::api::names::{FORCE_PROMOTE_ANNOTATION, SWITCHOVER_ANNOTATION};
use crate::plan::Plan;
use crate::plan::facts::requests;
use crate::plan::replication::Decision;
use crate::protocol::{ChangeKind, Record};

/// A change of primary that ends with `record`, or a request that is newly refused.
pub fn of(plan: &Plan, record: &Record) -> Option<LastAction> {
    let cluster = &plan.facts.cluster;
    let action = |kind: &ChangeKind, result: &str, message| LastAction {
        kind: format!("{kind:?}"),
        result: result.into(),
        message,
        time: cluster.now.trunc_subsecs(0),
    };
    if let Some(change) = cluster.trusted_record()?.change.as_ref().filter(|_| record.change.is_none()) {
        let (winner, took) =
            (cluster.names.pod(record.primary_ordinal()?), (cluster.now - change.since).as_seconds_f32());
        let message = format!("{}; {winner} is the primary of epoch {}, after {took:.2} s", change.cause, record.epoch);
        return Some(action(&change.kind, "Succeeded", message));
    }
    let (kind, message) = refused(plan, record)?;
    let is_known = plan.facts.stored.last_action.as_ref().is_some_and(|known| known.message == message);
    (!is_known).then(|| action(&kind, "Refused", message))
}

/// A request for an earlier epoch is spent, and says nothing.
fn refused(plan: &Plan, record: &Record) -> Option<(ChangeKind, String)> {
    let cluster = &plan.facts.cluster;
    if plan.decision != Decision::Keep || cluster.suspended {
        return None;
    }
    let refusal = |annotation: &str, otherwise: Option<&str>| match requests::parse(
        &plan.facts.snapshot.database,
        &cluster.names,
        annotation,
    )? {
        Err(message) => Some(message),
        Ok(request) if request.epoch < record.epoch => None,
        Ok(request) if request.epoch > record.epoch => {
            Some(format!("{annotation} names an epoch after {}", record.epoch))
        }
        Ok(request) if Some(request.ordinal) == record.primary_ordinal() => {
            Some(format!("{annotation} names the pod that is the primary already"))
        }
        Ok(_) => Some(format!("{annotation} {}", otherwise?)),
    };
    let why_not = match record.standby {
        Some(_) => "takes effect only once spec.standby is removed",
        None => "is not needed while the primary works; remove it",
    };
    let forced = refusal(FORCE_PROMOTE_ANNOTATION, Some(why_not));
    // During a trial, the switchover is being carried out.
    let unfit = record.trial.is_none().then_some("names no streaming voter on a usable node; it stands until removed");
    let switchover = refusal(SWITCHOVER_ANNOTATION, unfit);
    forced.map(|why| (ChangeKind::ForcedPromotion, why)).or(switchover.map(|why| (ChangeKind::Switchover, why)))
}
