//! Takes a snapshot, its plan and the steps that failed, and gives the whole status.

use chrono::{DateTime, SubsecRound, Utc};

use super::conditions::{
    self, ARCHIVING_HEALTHY, AVAILABLE, BACKUP_HEALTHY, DEGRADED, READY, RECONCILING, STALLED, Verdict,
};
use super::replication::{Blocked, Cluster, Decision};
use super::{Plan, Snapshot, archiving, backups, diagnosis, members, phase, requests, restore};
use crate::api::{Action, ConnectionInfo, DatabaseStatus, MemberStatus, Phase, Refusal, RestoreProgress, UserStatus};
use crate::manifests::services;
use crate::protocol::{Ordinal, Record};

/// In seconds.
const ELECTION_GRACE: i64 = 20;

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

    let backups = backups::observe(snapshot, record.map(|record| record.archive.as_str()));
    if let Some(record) = record {
        status.archive_id = Some(record.archive.clone());
        status.last_backup = backups.latest.first().map(|backup| backup.time);
        (status.backups, status.backup_location) = (backups.latest, backups.location);
    }
    status.observed_generation = snapshot.database.metadata.generation.unwrap_or_default();
    status.members = cluster.members.keys().map(|ordinal| member(snapshot, cluster, *ordinal)).collect();
    status.replicas = snapshot.member_pods().count().try_into().unwrap_or_default();
    status.ready_replicas = status.members.iter().filter(|member| member.ready).count().try_into().unwrap_or_default();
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
    status.phase = phase::next(status.phase, assessment.phase(snapshot, plan, backups.running));
    assessment.set_conditions(&mut status, snapshot.now);
    let (window, archiving) = archiving::observe(snapshot, cluster, status.backup_location.as_ref());
    status.recovery_window = window;
    for (kind, health) in [(BACKUP_HEALTHY, backups.health), (ARCHIVING_HEALTHY, archiving)] {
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

/// Each field is the reason why something is not as it should be.
struct Assessment {
    unavailable: Option<Refusal>,
    /// With the phase that describes the change.
    changing: Option<(Phase, Refusal)>,
    degraded: Option<Refusal>,
    stalled: Option<Refusal>,
}

fn cause(reason: &'static str, message: impl Into<String>) -> Refusal {
    Refusal { reason, message: message.into() }
}

impl Assessment {
    fn of(
        snapshot: &Snapshot,
        plan: &Plan,
        status: &DatabaseStatus,
        refused: &[Refusal],
        failed: Option<&str>,
    ) -> Self {
        let blocked = match &plan.decision {
            Decision::Wait(blocked) => Some(diagnosis::of_blocked(blocked, snapshot.names())),
            _ => None,
        };
        let unavailable = blocked.clone().map(|(why, _)| why).or_else(|| unavailable(snapshot, &plan.cluster));
        let degraded = degraded(&plan.cluster, status);
        let changing = changing(snapshot, plan, status, degraded.is_some())
            .or_else(|| Some((Phase::Running, cause("Retrying", failed?))));

        let mut causes: Vec<_> = plan.refusals.iter().chain(refused).cloned().collect();
        causes.extend(blocked.filter(|(_, needs_person)| *needs_person).map(|(why, _)| why));
        // A database that serves as asked is only degraded by a member in trouble.
        if unavailable.is_some() || changing.as_ref().is_some_and(|(phase, _)| *phase != Phase::Running) {
            let ordinals = plan.cluster.members.keys();
            let troubles = ordinals.filter_map(|ordinal| diagnosis::of_member(snapshot, &plan.cluster, *ordinal));
            // The member that is being replaced is in trouble too, and that needs nobody unless the election drags on.
            let change = plan.cluster.trusted_record().and_then(|record| record.change.as_ref());
            let is_electing = change.is_some_and(|change| (snapshot.now - change.since).num_seconds() < ELECTION_GRACE);
            causes.extend(troubles.filter(|_| !is_electing).take(1));
        }
        let messages = causes.iter().map(|cause| cause.message.as_str()).collect::<Vec<_>>().join(". ");
        let stalled = causes.first().map(|first| cause(first.reason, messages));
        Self { unavailable, changing, degraded, stalled }
    }

    fn phase(&self, snapshot: &Snapshot, plan: &Plan, backing_up: bool) -> Phase {
        let awaits_election = matches!(plan.decision, Decision::Wait(Blocked::TooFewVoters { .. }));
        let is_electing =
            awaits_election || plan.cluster.trusted_record().is_some_and(|record| record.change.is_some());
        match &self.changing {
            _ if self.stalled.is_some() && self.unavailable.is_some() => Phase::Failed,
            _ if snapshot.stateful_set().is_none() && plan.cluster.record.is_none() => Phase::Pending,
            Some((phase @ (Phase::Initializing | Phase::Restoring), _)) => *phase,
            _ if is_electing => Phase::FailingOver,
            Some((phase, _)) if *phase != Phase::Running => *phase,
            _ if self.degraded.is_some() || self.unavailable.is_some() => Phase::Degraded,
            _ if backing_up => Phase::BackingUp,
            _ => Phase::Running,
        }
    }

    fn set_conditions(&self, status: &mut DatabaseStatus, now: DateTime<Utc>) {
        let changing = self.changing.as_ref().map(|(_, why)| why);
        let unready = self.stalled.as_ref().or(self.unavailable.as_ref()).or(changing);
        // kstatus takes Reconciling before Stalled, so the two are never true together.
        let reconciling = changing.or(self.unavailable.as_ref()).filter(|_| self.stalled.is_none());
        let degraded = self.degraded.as_ref().filter(|_| self.unavailable.is_none());
        for (kind, problem, when_fine, reason, message) in [
            (AVAILABLE, self.unavailable.as_ref(), true, "PrimaryServing", "the primary accepts writes"),
            (READY, unready, true, "Applied", "the spec is applied and the primary accepts writes"),
            (RECONCILING, reconciling, false, "NothingInProgress", "no change is being carried out"),
            (STALLED, self.stalled.as_ref(), false, "NothingRefused", "nothing waits for a person"),
            (DEGRADED, degraded, false, "NotDegraded", "it isn't serving with fewer members or copies than asked for"),
        ] {
            let verdict =
                problem.map_or(Verdict::new(when_fine, reason, message), |why| Verdict::because(!when_fine, why));
            conditions::set(status, kind, verdict, now);
        }
    }
}

fn unavailable(snapshot: &Snapshot, cluster: &Cluster) -> Option<Refusal> {
    let record = cluster.trusted_record()?;
    let pod = snapshot.names().pod(record.primary_ordinal()?);
    let service = snapshot.children.services.get(&snapshot.names().primary_service());
    if !cluster.leader(record).is_some_and(|leader| leader.open) {
        Some(cause("PrimaryStarting", format!("waiting for the first commit of {pod} to be acknowledged")))
    } else if service.and_then(|service| services::selected_pod(service)) != Some(&pod) {
        Some(cause("PrimaryStarting", format!("waiting for the primary Service to lead to {pod}")))
    } else {
        None
    }
}

fn degraded(cluster: &Cluster, status: &DatabaseStatus) -> Option<Refusal> {
    let record = cluster.trusted_record().filter(|record| record.size > 0)?;
    // Members that are being added don't count until they have served.
    let expected = cluster.replicas.min(record.size);
    let members = status.members.iter().take(expected.into());
    let faults: Vec<_> =
        members.filter_map(|m| Some(format!("{} doesn't serve: {}", m.name, m.message.as_ref()?))).collect();
    if !faults.is_empty() {
        return Some(cause("MembersDown", faults.join(". ")));
    }
    let message = format!("a commit waits for {} replicas, not {}", record.acks, expected / 2);
    (record.acks < expected / 2).then(|| cause("FewerCopies", message))
}

fn changing(snapshot: &Snapshot, plan: &Plan, status: &DatabaseStatus, degraded: bool) -> Option<(Phase, Refusal)> {
    let cluster = &plan.cluster;
    let size = cluster.trusted_record().map_or(0, |record| record.size);
    let progress = format!("{} of {} members serve", status.ready_replicas, cluster.replicas);
    let last_pod_is_restarting = status.phase == Phase::Updating && degraded;
    if let Some(restore) = status.restore.as_ref().filter(|restore| restore.state != RestoreProgress::Completed) {
        Some((Phase::Restoring, cause("Restoring", format!("{}: {}%", restore.message, restore.percent))))
    } else if size == 0 {
        Some((Phase::Initializing, cause("Initializing", progress)))
    } else if size != cluster.replicas || cluster.members.len() != usize::from(size) {
        Some((Phase::Scaling, cause("Scaling", progress)))
    } else if !members::outdated(snapshot).is_empty() || last_pod_is_restarting {
        Some((Phase::Updating, cause("Updating", "the pods are being replaced one at a time")))
    } else if plan.applied_accounts.is_none() {
        let failure = snapshot.accounts.outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
        let message =
            failure.map_or("users and databases are being applied".into(), |error| format!("will retry: {error}"));
        let phase = if status.applied_accounts.is_none() { Phase::Initializing } else { Phase::Running };
        Some((phase, cause("ApplyingAccounts", message)))
    } else {
        None
    }
}
