//! Takes what is wrong with a member, an election or a rollout, and gives the words for it, with the cure.

use std::time::Duration;

use chrono::SecondsFormat;

use super::conditions::Explanation;
use crate::api::names::{FORCE_PROMOTE_ANNOTATION, Names};
use crate::api::{BlockedStatus, Problem, Reason};
use crate::plan::Snapshot;
use crate::plan::children::is_older;
use crate::plan::facts::pod_trouble::{self, BINDING_GRACE};
use crate::plan::replication::rollout::RolloutWait;
use crate::plan::replication::{Blocked, Cluster};
use crate::protocol::{Ordinal, ServerState};

/// How long a member may be without a pod.
const CREATION_GRACE: Duration = Duration::from_secs(20);

/// What keeps a member from serving, if that won't pass by itself.
pub fn of_member(snapshot: &Snapshot, cluster: &Cluster, ordinal: Ordinal) -> Option<Problem> {
    let (names, children) = (&cluster.names, &snapshot.children);
    let (name, claim) = (names.pod(ordinal), names.claim(ordinal));
    if cluster.trusted_record().is_some_and(|record| cluster.is_foreign(record, ordinal)) {
        let cure = format!("save what you need, then delete the claim {claim} and the pod {name}");
        return Some(Problem::new(
            Reason::ForeignData,
            format!("the claim {claim} holds data of another database; {cure}"),
        ));
    }
    if let Some(state) = cluster.answering(ordinal) {
        return Some(Problem::new(Reason::MemberFailing, format!("{name}: {}", state.problem.as_ref()?)));
    }
    let Some(pod) = children.pod(ordinal) else {
        let set = children.stateful_set()?;
        let is_wanted = set.spec.as_ref()?.replicas > Some(ordinal.into());
        // The StatefulSet may be left over from an earlier Database of this name.
        let ages = [&set.metadata.creation_timestamp, &snapshot.database.metadata.creation_timestamp];
        let is_late = cluster.members.get(&ordinal)?.silence >= CREATION_GRACE
            && ages.iter().all(|created| is_older(created.as_ref(), BINDING_GRACE, cluster.now));
        let message = format!(
            "the pod {name} is not being created; check spec.pod, and see the events of the StatefulSet {}",
            names.name
        );
        return (is_wanted && is_late).then(|| Problem::new(Reason::PodMissing, message));
    };
    if snapshot.node_trouble(pod).not_ready_since.is_some() {
        let cure = "if it is lost for good, delete the Node, and the claim too if its volume was on that node";
        return Some(Problem::new(Reason::NodeNotReady, format!("the node of the pod {name} is not ready; {cure}")));
    }
    pod_trouble::of(pod, children, cluster.now)
}

/// What a member that doesn't serve is doing.
pub fn activity(cluster: &Cluster, ordinal: Ordinal) -> String {
    let Some(state) = cluster.answering(ordinal) else { return "its agent doesn't answer".into() };
    if let Some(changes) = &state.data.changed_collations {
        return format!(
            "its image sorts text differently; it serves once a primary with that image has rebuilt the indexes: {changes}"
        );
    }
    let is_upgrading = cluster.trusted_record().is_some_and(|record| record.upgrade.is_some());
    let activity = match state.server {
        _ if state.leaving => "it is stopping",
        ServerState::Building => "its data is being built",
        ServerState::Running if state.standby.is_some() => "it is applying the source's logs",
        _ if !state.has_data => "it is empty, and waits for a primary",
        ServerState::Stopped if is_upgrading => "it is stopped for the upgrade",
        ServerState::Stopped | ServerState::Starting => "its server is starting",
        ServerState::Unresponsive => "its server doesn't answer",
        ServerState::Running if state.is_stalled() => "its commits wait for replicas",
        ServerState::Running if state.stale => "its rows are older than spec.replication.maxLagSeconds allows",
        ServerState::Running => "it is taking up its role",
    };
    activity.into()
}

/// What an election waits for, and how a person can end the wait.
pub fn of_blocked(blocked: &Blocked, names: &Names) -> Explanation {
    let mut why = cause_of(blocked, names);
    if let Some(epoch) = blocked.forceable_epoch() {
        let price = match blocked {
            Blocked::AwaitingHandover { .. } => {
                "If the source is lost, make sure that it stays off; then to lose its later commits"
            }
            Blocked::Closing { .. } => "To take writes again, make sure that it doesn't, and to say so",
            _ => "To go on without them, and lose the commits that only they hold",
        };
        why.message += &format!(". {price}, annotate the Database with {FORCE_PROMOTE_ANNOTATION}=POD@{epoch}");
    }
    why
}

/// The same for programs, if a forced promotion would end the wait.
pub fn of_forceable(blocked: &Blocked, names: &Names) -> Option<BlockedStatus> {
    blocked
        .forceable_epoch()
        .map(|epoch| BlockedStatus { message: cause_of(blocked, names).message, epoch: epoch.0.into() })
}

/// Goes after the word "waiting". `None` for a wait that is over in a moment, or is explained elsewhere.
pub fn of_rollout_wait(wait: RolloutWait, names: &Names) -> Option<String> {
    match wait {
        RolloutWait::Member(ordinal) => Some(format!("for {} to serve and to catch up", names.pod(ordinal))),
        RolloutWait::Template => Some("for the StatefulSet to take up the new template".into()),
        RolloutWait::Primary => Some("for a primary".into()),
        RolloutWait::Copies => Some("until each commit has its full number of copies".into()),
        RolloutWait::Transactions => Some("up to five minutes for a long transaction to end".into()),
        RolloutWait::Routing | RolloutWait::Handover => Some("for the primary to hand over".into()),
        RolloutWait::NothingToReplace | RolloutWait::Suspended | RolloutWait::Scaling => None,
    }
}

fn cause_of(blocked: &Blocked, names: &Names) -> Explanation {
    let list = |pods: &[Ordinal]| pods.iter().map(|ordinal| names.pod(*ordinal)).collect::<Vec<_>>().join(", ");
    let (reason, message) = match blocked {
        Blocked::Unseen(pods) => {
            (Reason::WaitingForMembers, format!("waiting to see what the volumes of {} hold", list(pods)))
        }
        Blocked::MixedData(pods) => (
            Reason::ForeignData,
            format!(
                "the volumes of {} don't all hold the same database; delete the claims that don't belong",
                list(pods)
            ),
        ),
        Blocked::DataExists(pods) => (
            Reason::DataExists,
            format!(
                "spec.restore: the volumes of {} hold data already; restore under another name, or remove spec.restore \
                 to use that data",
                list(pods)
            ),
        ),
        Blocked::LostMembers { pods, .. } => {
            (Reason::MembersLost, format!("the data of {} is gone, and may have been the newest", list(pods)))
        }
        Blocked::PrimaryStarting(pod) => {
            (Reason::PrimaryStarting, format!("waiting for the primary {}", names.pod(*pod)))
        }
        Blocked::HandingOver(pod) => (Reason::SwitchingOver, format!("waiting for {} to step down", names.pod(*pod))),
        Blocked::Fencing => (Reason::Electing, "waiting for the members to apply what they have received".into()),
        Blocked::CannotFence { pods, furthest, .. } => {
            let best = furthest.map(|pod| format!("; of the others, {} has the most", names.pod(pod)));
            let cause =
                "can't apply what they have received, or have data of another major version; see status.members";
            (Reason::Electing, format!("{} {cause}{}", list(pods), best.unwrap_or_default()))
        }
        Blocked::AgentTooOld { pods, lacks } => (
            Reason::AgentTooOld,
            format!("the agents of {} are too old: they lack {lacks:?}; delete those pods, one at a time", list(pods)),
        ),
        Blocked::Upgrading => {
            (Reason::Upgrading, "the members are stopped for a major upgrade; see status.upgrade".into())
        }
        Blocked::Closing { take_back_at: None } => {
            (Reason::HandingOver, "it takes no more writes, and archives the end of its log".into())
        }
        Blocked::Closing { .. } => {
            (Reason::HandingOver, "it has begun to hand over, so its source may take over".into())
        }
        Blocked::AwaitingHandover { until, other, .. } => {
            let wait = match other {
                Some(other) => format!("the source has handed over to {other}, which isn't this Database"),
                None => "waiting for the source to hand over; give it a spec.standby that names this Database".into(),
            };
            let data = until.map_or("No member has its data yet".into(), |until| {
                format!("This one has its commits up to {}", until.to_rfc3339_opts(SecondsFormat::Secs, true))
            });
            (Reason::AwaitingHandover, format!("{wait}. {data}"))
        }
        Blocked::Suspended => (Reason::Paused, "there is no working primary, and spec.paused holds up the cure".into()),
        Blocked::CheckingParameters => (Reason::Initializing, "the server is checking the parameters".into()),
        Blocked::TooFewVoters { answering, needed, .. } => (
            Reason::TooFewVoters,
            format!("a safe failover needs {needed} members and has {answering}; waiting for the others to return"),
        ),
        Blocked::NoSynchronousCopy { primary, .. } => (
            Reason::NoSynchronousCopy,
            format!("no other member is sure to hold every commit; waiting for {}", names.pod(*primary)),
        ),
        Blocked::VotersLost { .. } => {
            (Reason::MembersLost, "the members that were sure to hold every commit have lost their data".into())
        }
    };
    Explanation { reason, message }
}
