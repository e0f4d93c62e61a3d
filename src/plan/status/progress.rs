//! Takes the operation and the facts, and gives the change that is under way, in words.

use super::conditions::Explanation;
use super::{diagnosis, upgrade};
use crate::api::{ChangeStreamStatus, DatabaseStatus, Engine, Operation, Reason, StandbyProgress, StreamProgress};
use crate::plan::Facts;
use crate::plan::facts::claims;
use crate::plan::replication::{rollout, switchover};

/// `status` has the members already.
pub fn of(facts: &Facts, status: &DatabaseStatus) -> Option<Explanation> {
    let cluster = &facts.cluster;
    let serving = || format!("{} of {} members serve", status.ready_replicas, cluster.replicas);
    let (record, of_upgrade) = (cluster.trusted_record(), || upgrade::progress(facts, status.upgrade.as_ref()?));
    let (reason, message) = match (facts.operation, facts.restore.progress.as_ref()) {
        (Operation::Hibernated | Operation::Terminating, _) => return None,
        (Operation::Hibernating, _) => (Reason::Hibernating, "the members are being stopped".into()),
        (Operation::Waking, _) => (Reason::Waking, "the members are being started".into()),
        (Operation::Pending | Operation::Restoring, Some(restore)) if facts.restore.is_under_way() => {
            (Reason::Restoring, format!("{}: {}%", restore.message, restore.percent))
        }
        (Operation::Pending | Operation::Initializing | Operation::Idle, _) if of_standby(facts).is_some() => {
            return of_standby(facts);
        }
        _ if !record.is_some_and(|record| record.was_complete()) => (Reason::Initializing, serving()),
        _ if record.is_some_and(|record| switchover::is_overdue(cluster, record)) => (
            Reason::ReplicasLag,
            "a switchover waits until a replica can take over within the failover timeout; the primary serves".into(),
        ),
        (Operation::Scaling, _) => (Reason::Scaling, serving()),
        (Operation::RollingOut, _) => {
            let wait =
                rollout::pod_to_delete(cluster).err().and_then(|wait| diagnosis::of_rollout_wait(wait, &cluster.names));
            let wait = wait.map(|wait| format!("; waiting {wait}")).unwrap_or_default();
            let unprotected =
                facts.streams.iter().find(|stream| !stream.protected && stream.state != StreamProgress::Lost);
            let stream = unprotected
                .map(|stream| format!("; no replica takes over while it would lose the change stream {}", stream.name));
            (Reason::Updating, format!("the pods are being replaced one at a time{wait}{}", stream.unwrap_or_default()))
        }
        (Operation::Idle, _) if cluster.replicas < facts.snapshot.desired.replicas => {
            (Reason::Scaling, "readers are added once the members have been restarted with room for them".into())
        }
        _ => return of_import(facts).or_else(of_upgrade).or_else(|| in_place(facts, status)),
    };
    Some(Explanation::new(reason, message))
}

/// `None` once a standby follows its source.
pub fn of_standby(facts: &Facts) -> Option<Explanation> {
    let Some(standby) = &facts.standby.status else {
        let obstacle = facts.standby.request.as_ref()?.obstacle.filter(|_| facts.stored.is_established())?;
        return Some(Explanation::new(Reason::HandingOver, format!("it takes writes, and waits for {obstacle}")));
    };
    let reason = match standby.state {
        StandbyProgress::Following => return None,
        StandbyProgress::HandingOver => Reason::HandingOver,
        StandbyProgress::Copying => Reason::Restoring,
        StandbyProgress::Waiting | StandbyProgress::Failing => Reason::AwaitingSource,
    };
    Some(Explanation::new(reason, &standby.message))
}

pub fn of_import(facts: &Facts) -> Option<Explanation> {
    let import = facts.import.status.as_ref().filter(|import| !import.step.is_over())?;
    Some(Explanation::new(Reason::Importing, &import.message))
}

/// The changes that replace no pod. They end by themselves and hold nothing up, so no operation stands for them.
fn in_place(facts: &Facts, status: &DatabaseStatus) -> Option<Explanation> {
    let retrying = |error: Option<&String>, otherwise: &str| {
        error.map_or(otherwise.into(), |error| format!("will retry: {error}"))
    };
    // Once it has been protected, a replica that is rebuilt is no change of the spec.
    let is_unprepared = |stream: &&ChangeStreamStatus| {
        stream.state == StreamProgress::Pending
            || (!stream.protected && !is_settled(facts, status) && facts.snapshot.desired.engine == Engine::Postgresql)
    };
    let (reason, message) = if let Some(claim) = claims::growing(&facts.snapshot.desired, &facts.snapshot.children) {
        (Reason::Growing, format!("waiting for the claim {claim} to grow"))
    } else if facts.parameters.is_open {
        (Reason::Reloading, "the server is checking the parameters".into())
    } else if is_reloading(facts, status) {
        let error = facts.cluster.configurations().find_map(|configuration| configuration.problem.as_ref());
        (Reason::Reloading, retrying(error, "the servers are taking up their settings"))
    } else if facts.cluster.is_standby() {
        return None;
    } else if let Some(stream) = facts.streams.iter().find(is_unprepared) {
        (
            Reason::PreparingStreams,
            format!("the change stream {} is being made, and copied to the replicas", stream.name),
        )
    } else if facts.accounts.applied_digest().is_none() {
        (Reason::ApplyingAccounts, retrying(facts.accounts.failure.as_ref(), "users and databases are being applied"))
    } else if is_preparing_gateway(facts, status) {
        (Reason::PreparingGateway, "the gateway's pods are starting, or taking up their settings".into())
    } else {
        return None;
    };
    Some(Explanation::new(reason, message))
}

fn is_preparing_gateway(facts: &Facts, status: &DatabaseStatus) -> bool {
    let gateway = &facts.gateway;
    gateway.status.is_some() && !(gateway.is_in_use && (gateway.is_current || is_settled(facts, status)))
}

fn is_settled(facts: &Facts, status: &DatabaseStatus) -> bool {
    facts.stored.lifecycle.and_then(|lifecycle| lifecycle.settled_generation) == Some(status.observed_generation)
}

fn is_reloading(facts: &Facts, status: &DatabaseStatus) -> bool {
    // A renewed certificate, or a server that has just started, is no change of the spec.
    if is_settled(facts, status) {
        return false;
    }
    let cluster = &facts.cluster;
    // One that doesn't serve takes up its settings when it starts.
    let is_configuring =
        cluster.members.values().zip(&status.members).any(|(member, shown)| member.configuring && shown.ready);
    let open = cluster.members.keys().filter_map(|ordinal| cluster.answering(*ordinal)).filter(|state| state.open);
    let wanted = facts.snapshot.certificates.member.digest();
    is_configuring || open.filter_map(|state| state.configuration.as_ref()).any(|loaded| loaded.certificates != wanted)
}
