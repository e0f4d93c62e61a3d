//! Takes a plan and the steps that failed, and gives the whole status.

mod archiving;
mod assessment;
mod backups;
mod conditions;
mod diagnosis;
pub mod events;
mod last_action;
pub mod patience;
mod progress;
mod unused;
mod upgrade;

use chrono::{DateTime, Utc};

use self::assessment::Assessment;
use self::conditions::ConditionValue;
use super::facts::claims;
use super::features::gateway;
use super::replication::Decision;
use super::{Facts, Plan};
use crate::api::ConditionType::{ArchivingHealthy, Available, BackupHealthy, Ready, Reconciling, SpecUnused, Stalled};
use crate::api::{
    ConnectionInfo, DatabaseStatus, Lifecycle, MaintenanceStatus, MemberStatus, Operation, Phase, Problem, Reason,
    UserStatus,
};
use crate::manifests;
use crate::protocol::{Ordinal, Record};

/// `refused` are the steps that need a person, and `failed` one that will be tried again.
pub fn report(plan: &Plan, refused: &[Problem], failed: Option<&str>) -> DatabaseStatus {
    let (facts, now) = (&plan.facts, plan.facts.cluster.now);
    let mut status = facts.stored.clone();
    status.lifecycle.get_or_insert_default().operation = facts.operation;
    // Also with the first record, so that no restore is under way without the status saying so.
    status.restore.clone_from(&facts.restore.progress);
    status.import.clone_from(&facts.import.status);
    status.standby.clone_from(&facts.standby.status);
    status.blocked = None;
    // A pass that writes the record carries out no steps, so it can't judge the rest.
    if let Decision::Write(record) = &plan.decision {
        show_record(&mut status, plan, record);
        status.upgrade = upgrade::of(facts, Some(record));
        status.standby.take_if(|_| record.standby.is_none());
        if record.change.is_some() && record.was_complete() {
            show_election(&mut status, now);
        }
        return status;
    }
    if let Some(record) = facts.cluster.trusted_record() {
        show_record(&mut status, plan, record);
        show_backups(&mut status, facts, record);
    }
    if let Decision::Wait(blocked) = &plan.decision {
        status.blocked = diagnosis::of_forceable(blocked, &facts.cluster.names);
    }
    status.upgrade = upgrade::of(facts, facts.cluster.trusted_record());
    show_members(&mut status, facts);
    show_spec(&mut status, facts);

    let assessment = Assessment::of(plan, &status, refused, failed);
    let settled_generation = assessment.is_ready().then_some(status.observed_generation);
    status.lifecycle = Some(Lifecycle { operation: facts.operation, settled_generation });
    status.phase = assessment.phase(plan);
    assessment.set_conditions(&mut status, now);
    let (window, archiving) = archiving::observe(facts, status.backup_location.as_ref());
    status.recovery_window = window;
    let unused = unused::observe(
        facts,
        status.version.as_deref().filter(|_| {
            assessment.is_ready()
                && facts.rehearsal.request.is_none()
                && !assessment.awaits_window
                && !facts.cluster.is_standby()
        }),
    );
    for (kind, value) in [(BackupHealthy, backups::health(facts)), (ArchivingHealthy, archiving), (SpecUnused, unused)]
    {
        conditions::set_or_remove(&mut status, kind, value, now);
    }
    status
}

/// The status of a Database that can't be planned at all. What is known of it stays.
pub fn report_problem(
    status: &DatabaseStatus,
    generation: i64,
    problem: &Problem,
    now: DateTime<Utc>,
) -> DatabaseStatus {
    let mut status = DatabaseStatus { observed_generation: generation, ..status.clone() };
    for (kind, holds) in [(Ready, false), (Reconciling, false), (Stalled, true)] {
        conditions::set(&mut status, kind, ConditionValue::new(holds, problem.clone()), now);
    }
    status
}

/// The status of a Database that is being deleted. Every operation gives way to that.
pub fn report_terminating(status: &DatabaseStatus, now: DateTime<Utc>) -> DatabaseStatus {
    let lifecycle = Some(Lifecycle { operation: Operation::Terminating, settled_generation: None });
    let mut status = DatabaseStatus { phase: Phase::Terminating, lifecycle, ..status.clone() };
    conditions::set(
        &mut status,
        Ready,
        ConditionValue::new(false, (Reason::Terminating, "the Database is being deleted")),
        now,
    );
    status
}

fn show_record(status: &mut DatabaseStatus, plan: &Plan, record: &Record) {
    let cluster = &plan.facts.cluster;
    status.last_action = last_action::of(plan, record).or(status.last_action.take());
    status.replication = Some(record.clone());
    status.epoch = Some(record.epoch.0.into());
    status.primary_instance = record.primary_ordinal().map(|ordinal| cluster.names.pod(ordinal));
    let of_standby = || (0..cluster.replicas).find(|it| record.standby.is_some() && cluster.serves(record, *it));
    let member = cluster.acting_primary(record).or_else(|| cluster.answering(of_standby()?));
    status.version = member.map(|member| member.version.clone()).or(status.version.take());
}

fn show_election(status: &mut DatabaseStatus, now: DateTime<Utc>) {
    for kind in [Available, Ready] {
        conditions::set(
            status,
            kind,
            ConditionValue::new(false, (Reason::Electing, "the primary is being replaced")),
            now,
        );
    }
    status.phase = Phase::FailingOver;
    status.lifecycle.get_or_insert_default().settled_generation = None;
}

fn show_backups(status: &mut DatabaseStatus, facts: &Facts, record: &Record) {
    status.archive_id = Some(record.archive_id().into());
    status.last_backup = facts.backups.last();
    status.backups.clone_from(&facts.backups.latest);
    status.backup_location.clone_from(&facts.backups.location);
    status.backup_problem.clone_from(&facts.backups.problem);
}

fn show_members(status: &mut DatabaseStatus, facts: &Facts) {
    let children = &facts.snapshot.children;
    status.members = facts.cluster.members.keys().map(|ordinal| member(facts, *ordinal)).collect();
    status.replicas = children.member_pods().count().try_into().unwrap_or_default();
    status.ready_replicas = status.members.iter().filter(|member| member.ready).count().try_into().unwrap_or_default();
    status.storage_size = claims::largest(children).map(manifests::claims::quantity);
    status.selector = Some(children.names.member_selector());
    status.read_selector = Some(children.names.read_selector());
}

fn show_spec(status: &mut DatabaseStatus, facts: &Facts) {
    let (desired, names) = (&facts.snapshot.desired, &facts.cluster.names);
    status.observed_generation = facts.snapshot.database.metadata.generation.unwrap_or_default();
    status.connection_info = Some(ConnectionInfo {
        host: names.host(&names.primary_service()),
        read_host: names.host(&names.replicas_service()),
        port: desired.engine.profile().port.into(),
        secret_name: names.credentials_secret(),
    });
    let declared = desired.accounts.iter().skip(1).filter(|account| !account.user.is_consumer());
    status.users = declared
        .map(|account| UserStatus {
            name: account.user.name.clone(),
            secret_name: account.secret_name.clone(),
            next_rotation: facts.rotation.next.get(&account.user.name).copied(),
        })
        .collect();
    status.gateway.clone_from(&facts.gateway.status);
    status.maintenance = maintenance(facts);
    status.change_streams.clone_from(&facts.streams);
    status.applied_accounts = facts.accounts.applied_digest().cloned().or(status.applied_accounts.take());
    status.applied_parameters.clone_from(&facts.parameters.proven);
}

fn maintenance(facts: &Facts) -> Option<MaintenanceStatus> {
    let mut status = facts.maintenance.status.clone()?;
    let is_upgrading = facts.cluster.trusted_record().is_some_and(|record| record.upgrade.is_some());
    if facts.maintenance.is_closed && facts.rehearsal.request.is_some() && !is_upgrading {
        status.pending.push(format!("upgrading to {}", facts.snapshot.desired.version));
    }
    status.pending.extend(gateway::is_deferred(facts).then(|| "replacing the gateway's pods".into()));
    Some(status)
}

fn member(facts: &Facts, ordinal: Ordinal) -> MemberStatus {
    let (cluster, record) = (&facts.cluster, facts.cluster.trusted_record());
    let ready = record.is_some_and(|record| cluster.serves(record, ordinal));
    let is_primary = record.and_then(Record::primary_ordinal) == Some(ordinal);
    let message = (!ready).then(|| match diagnosis::of_member(facts.snapshot, cluster, ordinal) {
        _ if cluster.settings.hibernating => "it is hibernated".into(),
        Some(trouble) => trouble.message,
        None => diagnosis::activity(cluster, ordinal),
    });
    MemberStatus {
        name: cluster.names.pod(ordinal),
        role: if is_primary { "primary" } else { "replica" }.into(),
        reader: record.is_some_and(|record| record.enforce.readers.values().any(|reading| *reading == ordinal)),
        ready,
        message,
    }
}
