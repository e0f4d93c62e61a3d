//! Takes the status before and after a write, and gives the events that tell what changed.

use crate::api::ConditionType::{ArchivingHealthy, BackupHealthy, Degraded, SpecUnused, Stalled};
use crate::api::{DatabaseStatus, Phase, RestoreProgress, StandbyProgress, Truth, UpgradeStep};
use crate::protocol::{ImportStep, Move};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

pub fn events(before: &DatabaseStatus, after: &DatabaseStatus) -> Vec<Event> {
    let mut events = Vec::new();
    let mut add = |warning, reason: &str, message| events.push(Event { warning, reason: reason.into(), message });
    if before.phase != after.phase {
        add(after.phase == Phase::Failed, "PhaseChanged", format!("{:?} to {:?}", before.phase, after.phase));
    }
    for (kind, bad) in [
        (Stalled, Truth::True),
        (Degraded, Truth::True),
        (SpecUnused, Truth::True),
        (BackupHealthy, Truth::False),
        (ArchivingHealthy, Truth::False),
    ] {
        let Some(now) = after.condition(kind).filter(|now| now.status == bad) else { continue };
        let was = before.condition(kind).filter(|was| was.status == bad && was.reason == now.reason);
        // A member that recovers goes through many messages, but each new refusal is news.
        if was.is_none_or(|was| kind != Degraded && was.message != now.message) {
            add(true, &now.reason, now.message.clone());
        }
    }
    if let Some(action) = after.last_action.as_ref().filter(|_| before.last_action != after.last_action) {
        let refused = action.result == "Refused";
        let reason = if refused { format!("{}Refused", action.kind) } else { action.kind.clone() };
        add(refused || !["Switchover", "Promotion"].contains(&action.kind.as_str()), &reason, action.message.clone());
    }
    if let Some(backup) = after.backups.first().filter(|_| before.last_backup != after.last_backup) {
        add(false, "BackupSucceeded", format!("the backup {} holds {} bytes", backup.name, backup.size));
    }
    let step = |status: &DatabaseStatus| status.upgrade.as_ref().map(|upgrade| upgrade.step);
    // A failure has the event of `Stalled`.
    if let Some(upgrade) =
        after.upgrade.as_ref().filter(|upgrade| step(before) != step(after) && upgrade.step != UpgradeStep::Failed)
    {
        let message = format!("from {} to {}: {}", upgrade.from, upgrade.to, upgrade.message);
        add(upgrade.step == UpgradeStep::Reverting, &format!("Upgrade{:?}", upgrade.step), message);
    }
    let step = |status: &DatabaseStatus| status.import.as_ref().map(|import| import.step);
    if let Some(import) = after.import.as_ref().filter(|import| {
        step(before) != step(after) && !matches!(import.step, ImportStep::Refused | ImportStep::Failed)
    }) {
        add(false, &format!("Import{:?}", import.step), import.message.clone());
    }
    let state = |status: &DatabaseStatus| status.standby.as_ref().map(|standby| standby.state);
    if let Some(standby) =
        after.standby.as_ref().filter(|it| state(before) != state(after) && it.state != StandbyProgress::Failing)
    {
        add(false, &format!("Standby{:?}", standby.state), standby.message.clone());
    }
    let last_move = |status: &DatabaseStatus| status.gateway.as_ref()?.last_move.clone();
    if let Some(Move { moved, closed, .. }) = last_move(after).filter(|new| last_move(before).as_ref() != Some(new)) {
        let reasons: String = closed.iter().map(|(reason, count)| format!("; {reason}: {count}")).collect();
        let message = format!("the gateway kept {moved} sessions and closed {}{reasons}", closed.values().sum::<i32>());
        add(!closed.is_empty(), "SessionsMoved", message);
    }
    let restored = after.restore.as_ref().filter(|restore| restore.state == RestoreProgress::Completed);
    if let Some(restore) = restored.filter(|_| before.restore != after.restore) {
        add(
            false,
            "Restored",
            format!("restored from the backup {}", restore.backup.as_deref().unwrap_or("that was asked for")),
        );
    }
    events
}
