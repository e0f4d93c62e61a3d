//! Takes a plan, and gives the phase and the five conditions that every Database has.

use chrono::{DateTime, Utc};

use super::conditions::{self, ConditionValue, Explanation};
use super::{diagnosis, progress, upgrade};
use crate::api::names::ACCEPT_COLLATION_ANNOTATION;
use crate::api::{ConditionType, DatabaseStatus, Operation, Phase, Problem, Reason};
use crate::plan::replication::{Blocked, Cluster, Decision};
use crate::plan::{Facts, Plan};

/// In seconds.
const ELECTION_GRACE: i64 = 20;
const HIBERNATED: (Reason, &str) = (Reason::Hibernated, "all members are stopped, as spec.hibernate asks");

const STANDBY: (Reason, &str) = (Reason::Standby, "it serves reads and takes no writes, as spec.standby asks");

/// Each explanation says why something is not as it should be.
pub struct Assessment {
    operation: Operation,
    unavailable: Option<Explanation>,
    changing: Option<Explanation>,
    degraded: Option<Explanation>,
    stalled: Option<Explanation>,
    is_paused: bool,
    is_standby: bool,
    holds_upgrade: bool,
    pub awaits_window: bool,
}

impl Assessment {
    /// `refused` are the steps that need a person, and `failed` one that will be tried again.
    pub fn of(plan: &Plan, status: &DatabaseStatus, refused: &[Problem], failed: Option<&str>) -> Self {
        let facts = &plan.facts;
        let changing = progress::of(facts, status);
        let unavailable = match facts.operation {
            Operation::Hibernated => Some(HIBERNATED.into()),
            Operation::Hibernating => changing.clone(),
            Operation::Waking => unavailable(plan).and(changing.clone()),
            _ => unavailable(plan)
                .or_else(|| progress::of_import(facts).filter(|_| facts.is_importing()))
                .or_else(|| without_gateway(facts)),
        };
        let is_awake = !facts.cluster.settings.hibernating;
        let mut assessment = Self {
            operation: facts.operation,
            unavailable,
            changing: changing.or_else(|| Some(Explanation::new(Reason::Retrying, failed?))),
            degraded: degraded(&facts.cluster, status).or_else(|| short_of_gateways(facts)).filter(|_| is_awake),
            stalled: None,
            is_paused: facts.snapshot.desired.paused,
            is_standby: facts.cluster.is_standby(),
            holds_upgrade: status.upgrade.as_ref().is_some_and(|status| upgrade::is_held(facts, status)),
            awaits_window: status.maintenance.as_ref().is_some_and(|status| !status.pending.is_empty()),
        };
        let problems = assessment.problems(plan, refused);
        let messages = problems.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>().join(". ");
        assessment.stalled = problems.first().map(|first| Explanation::new(first.reason, messages));
        assessment
    }

    /// All that waits for a person. The first gives `Stalled` its reason.
    fn problems(&self, plan: &Plan, refused: &[Problem]) -> Vec<Problem> {
        let (facts, mut problems) = (&plan.facts, Vec::new());
        let has_work = plan.is_held || self.changing.is_some() || plan.decision == Decision::Wait(Blocked::Suspended);
        if self.is_paused && has_work {
            let message = "spec.paused: there is something to do, and nothing is done; set it to false";
            problems.push(Problem::new(Reason::Paused, message));
        }
        problems.extend(plan.problems.iter().chain(&facts.restore.failure).chain(refused).cloned());
        if facts.cluster.settings.hibernating {
            return problems;
        }
        if let Decision::Wait(blocked) = &plan.decision
            && blocked.needs_person()
        {
            let Explanation { reason, message } = diagnosis::of_blocked(blocked, &facts.cluster.names);
            problems.push(Problem { reason, message });
        }
        // A member in trouble only degrades a database that serves as asked, but it holds up any operation.
        let awaits_replicas = self.changing.as_ref().is_some_and(|why| why.reason == Reason::ReplicasLag);
        if self.unavailable.is_some() || (self.operation != Operation::Idle && !awaits_replicas) {
            problems.extend(member_trouble(facts));
        }
        problems
    }

    pub fn phase(&self, plan: &Plan) -> Phase {
        let is_electing = matches!(plan.decision, Decision::Wait(Blocked::TooFewVoters { .. }))
            || plan.facts.cluster.trusted_record().is_some_and(|record| record.change.is_some());
        let awaits_other_site =
            matches!(plan.decision, Decision::Wait(Blocked::Closing { .. } | Blocked::AwaitingHandover { .. }));
        let is_updating = self.changing.as_ref().is_some_and(|why| {
            matches!(
                why.reason,
                Reason::Growing
                    | Reason::Reloading
                    | Reason::Rehearsing
                    | Reason::Upgrading
                    | Reason::PreparingStreams
                    | Reason::PreparingGateway
            )
        });
        match self.operation {
            Operation::Terminating => Phase::Terminating,
            Operation::Hibernated => Phase::Hibernated,
            _ if self.stalled.is_some() && self.unavailable.is_some() => Phase::Failed,
            Operation::Pending => Phase::Pending,
            Operation::Initializing => Phase::Initializing,
            Operation::Restoring => Phase::Restoring,
            Operation::Recovering => Phase::Degraded,
            Operation::Hibernating | Operation::Waking => Phase::Updating,
            _ if is_electing => Phase::FailingOver,
            _ if plan.facts.is_importing() => Phase::Importing,
            Operation::Scaling => Phase::Scaling,
            Operation::RollingOut => Phase::Updating,
            Operation::Idle | Operation::Upgrading if is_updating => Phase::Updating,
            Operation::Idle if awaits_other_site => Phase::Standby,
            Operation::Idle | Operation::Upgrading if self.degraded.is_some() || self.unavailable.is_some() => {
                Phase::Degraded
            }
            Operation::Idle | Operation::Upgrading if self.is_standby => Phase::Standby,
            Operation::Idle | Operation::Upgrading if plan.facts.backups.is_running() => Phase::BackingUp,
            Operation::Idle | Operation::Upgrading => Phase::Running,
        }
    }

    /// Why it is down, unless that is what the spec asks for.
    fn down(&self) -> Option<&Explanation> {
        self.unavailable.as_ref().filter(|_| self.operation != Operation::Hibernated)
    }

    fn unready(&self) -> Option<&Explanation> {
        self.stalled.as_ref().or(self.down()).or(self.changing.as_ref())
    }

    pub fn is_ready(&self) -> bool {
        self.unready().is_none()
    }

    pub fn set_conditions(&self, status: &mut DatabaseStatus, now: DateTime<Utc>) {
        let ready = match self.operation {
            _ if self.is_paused => (Reason::Paused, "the spec is applied, and nothing is changed or failed over"),
            Operation::Hibernated => HIBERNATED,
            _ if self.holds_upgrade => {
                (Reason::UpgradeHeld, "it serves, and its upgrade rests as spec.upgrade.holdAt asks")
            }
            _ if self.awaits_window => {
                (Reason::MaintenancePending, "it serves, and a change waits; see status.maintenance")
            }
            _ if self.is_standby => STANDBY,
            _ => (Reason::Applied, "the spec is applied and the primary accepts writes"),
        };
        let idle = match self.operation {
            Operation::RollingOut => (Reason::RolloutStalled, "the pods aren't all replaced; see Stalled"),
            _ => (Reason::NothingInProgress, "no change is being carried out"),
        };
        // kstatus takes Reconciling before Stalled, so the two are never true together.
        let reconciling = self.changing.as_ref().or(self.down()).filter(|_| self.stalled.is_none());
        let degraded = self
            .degraded
            .as_ref()
            .filter(|_| self.unavailable.as_ref().is_none_or(|why| why.reason == Reason::Importing));
        let serving = if self.is_standby { STANDBY } else { (Reason::PrimaryServing, "the primary accepts writes") };
        let whole = (Reason::NotDegraded, "it isn't serving with fewer members or copies than asked for");
        for (kind, why_not_fine, when_fine, why_fine) in [
            (ConditionType::Available, self.unavailable.as_ref(), true, serving),
            (ConditionType::Ready, self.unready(), true, ready),
            (ConditionType::Reconciling, reconciling, false, idle),
            (
                ConditionType::Stalled,
                self.stalled.as_ref(),
                false,
                (Reason::NothingRefused, "nothing waits for a person"),
            ),
            (ConditionType::Degraded, degraded, false, whole),
        ] {
            let value = match why_not_fine {
                Some(why) => ConditionValue::new(!when_fine, why.clone()),
                None => ConditionValue::new(when_fine, why_fine),
            };
            conditions::set(status, kind, value, now);
        }
    }
}

fn member_trouble(facts: &Facts) -> Option<Problem> {
    let cluster = &facts.cluster;
    // The member that is being replaced is in trouble too, and that needs nobody unless the election drags on.
    let change = cluster.trusted_record().and_then(|record| record.change.as_ref());
    if change.is_some_and(|change| (cluster.now - change.since).num_seconds() < ELECTION_GRACE) {
        return None;
    }
    cluster.members.keys().find_map(|ordinal| diagnosis::of_member(facts.snapshot, cluster, *ordinal))
}

fn unavailable(plan: &Plan) -> Option<Explanation> {
    let cluster = &plan.facts.cluster;
    if let Decision::Wait(blocked) = &plan.decision {
        return Some(diagnosis::of_blocked(blocked, &cluster.names));
    }
    if let Some(record) = cluster.trusted_record().filter(|record| record.standby.is_some()) {
        let none_serves = cluster.members.keys().all(|ordinal| !cluster.serves(record, *ordinal));
        let why =
            || progress::of_standby(&plan.facts).unwrap_or((Reason::MembersDown, "no member serves reads").into());
        return none_serves.then(why);
    }
    let pod = cluster.names.pod(cluster.trusted_record()?.primary_ordinal()?);
    let rebuild =
        cluster.acting_primary(cluster.trusted_record()?).and_then(|primary| primary.data.changed_collations.as_ref());
    if let Some(changes) = rebuild {
        let escape = format!("to serve without that, annotate the Database with {ACCEPT_COLLATION_ANNOTATION}=true");
        return Some(Explanation::new(
            Reason::RebuildingIndexes,
            format!("{pod} rebuilds indexes, since {changes}; {escape}"),
        ));
    }
    let message = if cluster.open_primary().is_none() {
        format!("waiting for the first commit of {pod} to be acknowledged")
    } else if !plan.facts.is_primary_routed() {
        format!("waiting for the primary Service to lead to {pod}")
    } else {
        return None;
    };
    Some(Explanation::new(Reason::PrimaryStarting, message))
}

fn without_gateway(facts: &Facts) -> Option<Explanation> {
    let is_down = facts.gateway.is_in_use && facts.gateway.status.as_ref()?.ready_replicas == 0;
    is_down
        .then(|| Explanation::new(Reason::GatewayDown, "no pod of the gateway is ready; the Secrets' direct-uri works"))
}

fn short_of_gateways(facts: &Facts) -> Option<Explanation> {
    // A pod becomes ready only once it has seen a member that admits clients.
    let is_expected = facts.stored.is_established() && !facts.is_importing();
    let status = facts.gateway.status.as_ref().filter(|_| facts.gateway.is_in_use && is_expected)?;
    let cause = facts.gateway.trouble.as_ref().map(|trouble| format!(": {}", trouble.message)).unwrap_or_default();
    let message = format!("{} of the gateway's {} pods are ready{cause}", status.ready_replicas, status.replicas);
    (status.ready_replicas < status.replicas).then(|| Explanation::new(Reason::GatewayDown, message))
}

fn degraded(cluster: &Cluster, status: &DatabaseStatus) -> Option<Explanation> {
    let record = cluster.trusted_record().filter(|_| cluster.is_degraded())?;
    let expected = cluster.expected_members(record);
    let members = status.members.iter().take(expected.into());
    let down: Vec<_> = members
        .filter_map(|member| Some(format!("{} doesn't serve: {}", member.name, member.message.as_ref()?)))
        .collect();
    Some(if down.is_empty() {
        Explanation::new(
            Reason::FewerCopies,
            format!("a commit waits for {} replicas, not {}", record.acks, cluster.expected_acks(record)),
        )
    } else {
        Explanation::new(Reason::MembersDown, down.join(". "))
    })
}
