//! Takes a snapshot and its plan, and gives the phase and the five conditions that every Database has.

use chrono::{DateTime, Utc};

use super::conditions::{self, AVAILABLE, DEGRADED, READY, RECONCILING, STALLED, Verdict};
use super::hibernation::{self, Stage};
use super::replication::{Blocked, Cluster, Decision};
use super::{Plan, Snapshot, diagnosis, members, storage};
use crate::api::{DatabaseStatus, Phase, Refusal, RestoreProgress, Truth};
use crate::manifests::services;

/// In seconds.
const ELECTION_GRACE: i64 = 20;
/// The reasons of the changes that replace no pod, and so wait for no member that is down.
const IN_PLACE: [&str; 2] = ["Reloading", "Growing"];
/// The reasons of `Reconciling` while pods are being replaced, and while that waits for a person. Once the last old
/// pod is gone, nothing else tells its successor from a member that is down for another cause.
const ROLLING_OUT: &str = "Updating";
const ROLLOUT_STALLED: &str = "RolloutStalled";

/// Each field is the reason why something is not as it should be.
pub struct Assessment {
    unavailable: Option<Refusal>,
    /// With the phase that describes the change.
    changing: Option<(Phase, Refusal)>,
    degraded: Option<Refusal>,
    stalled: Option<Refusal>,
    stage: Option<Stage>,
    is_paused: bool,
}

fn cause(reason: &'static str, message: impl Into<String>) -> Refusal {
    Refusal { reason, message: message.into() }
}

impl Assessment {
    pub fn of(
        snapshot: &Snapshot,
        plan: &Plan,
        status: &DatabaseStatus,
        refused: &[Refusal],
        failed: Option<&str>,
    ) -> Self {
        let (cluster, stage, is_paused) = (&plan.cluster, hibernation::stage(snapshot), snapshot.database.spec.paused);
        let blocked = match &plan.decision {
            Decision::Wait(blocked) => Some(diagnosis::of_blocked(blocked, snapshot.names())),
            _ => None,
        };
        let mut causes: Vec<_> = plan.refusals.iter().chain(refused).cloned().collect();
        let mut unavailable = blocked.clone().map(|(why, _)| why).or_else(|| unavailable(snapshot, cluster));
        let (degraded, changing) = match stage {
            Some(stage @ (Stage::Stopping | Stage::Stopped)) => {
                unavailable = Some(stage.cause());
                (None, (stage == Stage::Stopping).then(|| (Phase::Updating, stage.cause())))
            }
            Some(Stage::Waking) | None => {
                unavailable = unavailable.map(|why| stage.map_or(why, Stage::cause));
                let degraded = degraded(cluster, status);
                let changing = stage.map(|stage| (Phase::Updating, stage.cause()));
                let changing = changing.or_else(|| self::changing(snapshot, plan, status, degraded.is_some()));
                causes.extend(blocked.filter(|(_, needs_person)| *needs_person).map(|(why, _)| why));
                // A database that serves as asked is only degraded by a member in trouble.
                if unavailable.is_some()
                    || changing
                        .as_ref()
                        .is_some_and(|(phase, why)| *phase != Phase::Running && !IN_PLACE.contains(&why.reason))
                {
                    causes.extend(member_trouble(snapshot, cluster));
                }
                (degraded, changing)
            }
        };
        let changing = changing.or_else(|| Some((Phase::Running, cause("Retrying", failed?))));
        if is_paused && (plan.is_held || changing.is_some() || plan.decision == Decision::Wait(Blocked::Suspended)) {
            causes.insert(
                0,
                cause("Paused", "spec.paused: there is something to do, and nothing is done; set it to false"),
            );
        }
        let messages = causes.iter().map(|cause| cause.message.as_str()).collect::<Vec<_>>().join(". ");
        let stalled = causes.first().map(|first| cause(first.reason, messages));
        Self { unavailable, changing, degraded, stalled, stage, is_paused }
    }

    pub fn phase(&self, snapshot: &Snapshot, plan: &Plan, backing_up: bool) -> Phase {
        let awaits_election = matches!(plan.decision, Decision::Wait(Blocked::TooFewVoters { .. }));
        let is_electing =
            awaits_election || plan.cluster.trusted_record().is_some_and(|record| record.change.is_some());
        match &self.changing {
            _ if self.stage == Some(Stage::Stopped) => Phase::Hibernated,
            _ if self.stalled.is_some() && self.unavailable.is_some() => Phase::Failed,
            _ if snapshot.stateful_set().is_none() && plan.cluster.record.is_none() => Phase::Pending,
            _ if self.stage.is_some() => Phase::Updating,
            Some((phase @ (Phase::Initializing | Phase::Restoring), _)) => *phase,
            _ if is_electing => Phase::FailingOver,
            Some((phase, _)) if *phase != Phase::Running => *phase,
            _ if self.degraded.is_some() || self.unavailable.is_some() => Phase::Degraded,
            _ if backing_up => Phase::BackingUp,
            _ => Phase::Running,
        }
    }

    pub fn set_conditions(&self, status: &mut DatabaseStatus, now: DateTime<Utc>) {
        let changing = self.changing.as_ref().map(|(_, why)| why);
        let down = self.unavailable.as_ref().filter(|_| self.stage != Some(Stage::Stopped));
        let unready = self.stalled.as_ref().or(down).or(changing);
        let ready = match self.stage {
            _ if self.is_paused => cause("Paused", "the spec is applied, and nothing is changed or failed over"),
            Some(stage) => stage.cause(),
            None => cause("Applied", "the spec is applied and the primary accepts writes"),
        };
        // kstatus takes Reconciling before Stalled, so the two are never true together.
        let reconciling = changing.or(down).filter(|_| self.stalled.is_none());
        let (idle_reason, idle_message) = match changing {
            Some(why) if why.reason == ROLLING_OUT => (ROLLOUT_STALLED, "the pods aren't all replaced; see Stalled"),
            _ => ("NothingInProgress", "no change is being carried out"),
        };
        let degraded = self.degraded.as_ref().filter(|_| self.unavailable.is_none());
        for (kind, problem, when_fine, reason, message) in [
            (AVAILABLE, self.unavailable.as_ref(), true, "PrimaryServing", "the primary accepts writes"),
            (READY, unready, true, ready.reason, &ready.message),
            (RECONCILING, reconciling, false, idle_reason, idle_message),
            (STALLED, self.stalled.as_ref(), false, "NothingRefused", "nothing waits for a person"),
            (DEGRADED, degraded, false, "NotDegraded", "it isn't serving with fewer members or copies than asked for"),
        ] {
            let verdict =
                problem.map_or(Verdict::new(when_fine, reason, message), |why| Verdict::because(!when_fine, why));
            conditions::set(status, kind, verdict, now);
        }
    }
}

fn member_trouble(snapshot: &Snapshot, cluster: &Cluster) -> Option<Refusal> {
    // The member that is being replaced is in trouble too, and that needs nobody unless the election drags on.
    let change = cluster.trusted_record().and_then(|record| record.change.as_ref());
    let is_electing = change.is_some_and(|change| (snapshot.now - change.since).num_seconds() < ELECTION_GRACE);
    cluster
        .members
        .keys()
        .find_map(|ordinal| diagnosis::of_member(snapshot, cluster, *ordinal))
        .filter(|_| !is_electing)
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
    let was_rolling_out =
        status.condition(RECONCILING).is_some_and(|own| [ROLLING_OUT, ROLLOUT_STALLED].contains(&&*own.reason));
    let last_pod_is_restarting = status.phase == Phase::Updating && was_rolling_out && degraded;
    let updating = |reason, message: String| Some((Phase::Updating, cause(reason, message)));
    let configurations = || cluster.members.keys().filter_map(|n| cluster.answering(*n)?.configuration.as_ref());
    let is_held_back = configurations().any(|own| own.awaits_primary);
    // A renewed certificate, or a server that has just started, is no change of the spec.
    let was_ready = status
        .condition(READY)
        .is_some_and(|own| own.status == Truth::True && own.observed_generation == status.observed_generation);
    // One that doesn't serve takes them up when it starts.
    let is_configuring =
        cluster.members.values().zip(&status.members).any(|(member, shown)| member.configuring && shown.ready);
    if let Some(restore) = status.restore.as_ref().filter(|restore| restore.state != RestoreProgress::Completed) {
        Some((Phase::Restoring, cause("Restoring", format!("{}: {}%", restore.message, restore.percent))))
    } else if size == 0 {
        Some((Phase::Initializing, cause("Initializing", progress)))
    } else if cluster.switchover_waits() {
        let message =
            "a switchover waits until a replica can take over within the failover timeout; the primary serves";
        Some((Phase::Running, cause("ReplicasLag", message)))
    } else if size != cluster.replicas || cluster.members.len() != usize::from(size) {
        Some((Phase::Scaling, cause("Scaling", progress)))
    } else if cluster.members.values().any(|member| member.outdated) || is_held_back || last_pod_is_restarting {
        updating(ROLLING_OUT, "the pods are being replaced one at a time".into())
    } else if let Some(claim) = storage::growing(snapshot) {
        updating("Growing", format!("waiting for the claim {claim} to grow"))
    } else if plan.parameters.is_open {
        updating("Reloading", "the server is checking the parameters".into())
    } else if !was_ready && (is_configuring || members::lack_certificates(snapshot, cluster)) {
        let failure = configurations().find_map(|own| own.problem.as_ref()).map(|error| format!("will retry: {error}"));
        updating("Reloading", failure.unwrap_or("the servers are taking up their settings".into()))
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
