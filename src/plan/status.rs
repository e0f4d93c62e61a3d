//! Takes a snapshot, its plan and the steps that failed, and gives the whole status.

use chrono::{DateTime, SubsecRound, Utc};

use super::assessment::Assessment;
use super::conditions::{
    self, ARCHIVING_HEALTHY, AVAILABLE, BACKUP_HEALTHY, READY, RECONCILING, SPEC_UNUSED, STALLED, Verdict,
};
use super::replication::{Cluster, Decision};
use super::{Plan, Snapshot, archiving, backups, diagnosis, phase, requests, restore, storage, unused};
use crate::api::{Action, ConnectionInfo, DatabaseStatus, MemberStatus, Phase, Refusal, UserStatus};
use crate::manifests::claims;
use crate::protocol::{Ordinal, Record};

/// `refused` are the steps that need a person, and `failed` one that will be tried again.
pub fn report(snapshot: &Snapshot, plan: &Plan, refused: &[Refusal], failed: Option<&str>) -> DatabaseStatus {
    let (desired, cluster, names) = (&snapshot.desired, &plan.cluster, snapshot.names());
    let mut status = snapshot.status().cloned().unwrap_or_default();
    let record = match &plan.decision {
        Decision::Write(record) => Some(record),
        _ => cluster.trusted_record(),
    };
    // A pass that writes the record carries out no steps, so it can't judge the rest.
    let judges = !matches!(plan.decision, Decision::Write(_));
    if let Some(record) = record {
        status.last_action = last_action(snapshot, plan, record).or(status.last_action);
        status.replication = Some(record.clone());
        status.epoch = Some(record.epoch.0.into());
        status.primary_instance = record.primary_ordinal().map(|ordinal| names.pod(ordinal));
        status.version = cluster.leader(record).map(|leader| leader.version.clone()).or(status.version);
        if !judges && record.change.is_some() && record.size > 0 {
            let cause = Verdict::new(false, "Electing", "the primary is being replaced");
            conditions::set(&mut status, AVAILABLE, cause.clone(), snapshot.now);
            conditions::set(&mut status, READY, cause, snapshot.now);
            status.phase = phase::next(status.phase, Phase::FailingOver);
        }
    }
    // Also with the first record, so that no restore is under way without the status saying so.
    let (progress, restore_failure) = restore::observe(snapshot, cluster);
    status.restore = progress;
    if !judges {
        return status;
    }

    let backups = backups::observe(snapshot, record.map(|record| record.archive_id()));
    if let Some(record) = record {
        status.archive_id = Some(record.archive_id().into());
        status.last_backup = backups.latest.first().map(|backup| backup.time);
        (status.backups, status.backup_location) = (backups.latest, backups.location);
    }
    status.observed_generation = snapshot.database.metadata.generation.unwrap_or_default();
    status.members = cluster.members.keys().map(|ordinal| member(snapshot, cluster, *ordinal)).collect();
    status.replicas = snapshot.member_pods().count().try_into().unwrap_or_default();
    status.ready_replicas = status.members.iter().filter(|member| member.ready).count().try_into().unwrap_or_default();
    status.storage_size = storage::largest(snapshot).map(claims::quantity);
    status.selector = Some(names.member_selector());
    status.connection_info = Some(ConnectionInfo {
        host: names.host(&names.primary_service()),
        read_host: names.host(&names.replicas_service()),
        port: desired.engine.profile().port.into(),
        secret_name: names.credentials_secret(),
    });
    let declared = desired.accounts.iter().skip(1);
    status.users =
        declared.map(|a| UserStatus { name: a.user.name.clone(), secret_name: a.secret_name.clone() }).collect();

    let refused: Vec<_> = restore_failure.into_iter().chain(refused.iter().cloned()).collect();
    let assessment = Assessment::of(snapshot, plan, &status, &refused, failed);
    status.applied_accounts = plan.applied_accounts.clone().or(status.applied_accounts);
    status.applied_parameters = plan.parameters.proven.clone();
    status.phase = phase::next(status.phase, assessment.phase(snapshot, plan, backups.running));
    assessment.set_conditions(&mut status, snapshot.now);
    let (window, archiving) = archiving::observe(snapshot, cluster, status.backup_location.as_ref());
    status.recovery_window = window;
    let unused = unused::observe(snapshot, cluster, &status);
    for (kind, health) in [(BACKUP_HEALTHY, backups.health), (ARCHIVING_HEALTHY, archiving), (SPEC_UNUSED, unused)] {
        match health {
            Some(health) => conditions::set(&mut status, kind, health, snapshot.now),
            None => status.conditions.retain(|condition| condition.kind != kind),
        }
    }
    status
}

/// The status of a Database that can't be planned at all. What is known of it stays.
pub fn report_refusal(
    status: &DatabaseStatus,
    generation: i64,
    refusal: &Refusal,
    now: DateTime<Utc>,
) -> DatabaseStatus {
    let mut status = DatabaseStatus { observed_generation: generation, ..status.clone() };
    for (kind, holds) in [(READY, false), (RECONCILING, false), (STALLED, true)] {
        conditions::set(&mut status, kind, Verdict::because(holds, refusal), now);
    }
    status
}

/// The status of a Database that is being deleted.
pub fn report_terminating(status: &DatabaseStatus, now: DateTime<Utc>) -> DatabaseStatus {
    let mut status = DatabaseStatus { phase: phase::next(status.phase, Phase::Terminating), ..status.clone() };
    conditions::set(&mut status, READY, Verdict::new(false, "Terminating", "the Database is being deleted"), now);
    status
}

fn member(snapshot: &Snapshot, cluster: &Cluster, ordinal: Ordinal) -> MemberStatus {
    let record = cluster.trusted_record();
    let ready = record.is_some_and(|record| cluster.serves(record, ordinal));
    let is_primary = record.and_then(Record::primary_ordinal) == Some(ordinal);
    let message = (!ready).then(|| match diagnosis::of_member(snapshot, cluster, ordinal) {
        _ if cluster.settings.hibernating => "it is hibernated".into(),
        Some(trouble) => trouble.message,
        None => diagnosis::activity(cluster, ordinal).into(),
    });
    MemberStatus {
        name: snapshot.names().pod(ordinal),
        role: if is_primary { "primary" } else { "replica" }.into(),
        ready,
        message,
    }
}

/// A change of primary that ends with this record, or a request that is newly refused.
fn last_action(snapshot: &Snapshot, plan: &Plan, record: &Record) -> Option<Action> {
    let action = |kind, result: &str, message| Action {
        kind: format!("{kind:?}"),
        result: result.into(),
        message,
        time: snapshot.now.trunc_subsecs(0),
    };
    if let Some(change) = plan.cluster.trusted_record()?.change.as_ref().filter(|_| record.change.is_none()) {
        let (winner, took) =
            (snapshot.names().pod(record.primary_ordinal()?), (snapshot.now - change.since).as_seconds_f32());
        let message = format!("{}; {winner} is the primary of epoch {}, after {took:.2} s", change.cause, record.epoch);
        return Some(action(change.kind, "Succeeded", message));
    }
    let (kind, message) = requests::refused(snapshot, &plan.cluster, &plan.decision)?;
    let is_known = snapshot.status()?.last_action.as_ref().is_some_and(|known| known.message == message);
    (!is_known).then(|| action(kind, "Refused", message))
}
