//! Replaces a primary: suspect it, record an epoch that fences the voters, and elect one that has every commit.

use std::cmp::Reverse;
use std::time::Duration;

use super::cluster::{belongs, has_moved_on};
use super::revision::{FORKS_KEPT, revise};
use super::{Blocked, Cluster, Decision, standby};
use crate::api::VersionChange;
use crate::protocol::{Change, ChangeKind, Fork, Head, MemberId, MemberState, Mode, Quorum, Record, Role, ServerState};

/// How long an election that is already safe waits for a better winner that is about to report.
const GRACE: Duration = Duration::from_secs(2);
const SWITCHOVER_GRACE: Duration = Duration::from_secs(30);

/// Why the primary should be replaced, if it should.
pub fn suspicion(cluster: &Cluster, record: &Record, primary: MemberId) -> Option<&'static str> {
    if cluster.is_gone(record, primary) {
        return Some("its data is gone");
    }
    let missed = |state: &MemberState| state.primary_silent || !state.in_epoch_of(record);
    if let Some(state) = cluster.answering_voter(record, primary) {
        // The stall may be for want of the very replica that has just come back.
        let mut running = cluster.answering_replicas(record).filter(|state| state.server == ServerState::Running);
        // A problem may date from before the election, and two members that have one would take turns for ever.
        let has_had_time = record.change.is_none() || cluster.elapsed(record) >= cluster.settings.stall_timeout();
        return match state.server {
            ServerState::Stopped | ServerState::Starting => Some("its server stopped"),
            _ if state.is_stalled() && running.all(missed) => Some("it commits nothing"),
            _ if state.problem.is_some() && !state.leads(record) && has_had_time => Some("it can't take up its role"),
            _ => None,
        };
    }
    let member = cluster.members.get(record.voters.get(&primary)?);
    if member.is_some_and(|member| member.state.as_ref().is_some_and(|state| state.id == primary && state.leaving)) {
        return Some("its pod stopped");
    }
    // If a replica still hears from it, only the operator is cut off.
    let unheard = member.is_none_or(|member| member.silence >= cluster.settings.failover_timeout());
    (unheard && cluster.answering_replicas(record).all(missed)).then_some("it is silent")
}

/// Starts a failover, unless it couldn't finish: a fence without an election would only keep the primary down.
pub fn begin(cluster: &Cluster, record: &Record, primary: MemberId, cause: &str) -> Decision {
    if let Err(blocked) = check_replicas(cluster, record, primary) {
        return Decision::Wait(blocked);
    }
    let cause = format!("{} was replaced because {cause}", cluster.names.pod(record.voters[&primary]));
    Decision::Write(begin_election(record, cluster.change(ChangeKind::Failover, cause, None)))
}

/// Whether the voters other than `primary` could elect one of themselves.
pub fn check_replicas(cluster: &Cluster, record: &Record, primary: MemberId) -> Result<(), Blocked> {
    let answering = cluster.answering_replicas(record).filter(|state| state.server == ServerState::Running).count();
    let (needed, epoch) = (reports_needed(record), record.epoch);
    if answering >= needed {
        Ok(())
    } else if is_hopeless(cluster, record) {
        Err(Blocked::VotersLost { epoch })
    } else if record.acks == 0 {
        Err(Blocked::NoSynchronousCopy { primary: record.voters[&primary], epoch })
    } else {
        Err(Blocked::TooFewVoters { answering, needed, epoch })
    }
}

/// The record of a new epoch with no primary, on which the voters fence themselves.
/// `voters` and `acks` stay, since the election rests on them.
pub fn begin_election(record: &Record, change: Change) -> Record {
    revise(record, |next| {
        next.epoch = record.epoch.next();
        next.previous = next.primary.take();
        (next.change, next.trial) = (Some(change), None);
    })
}

/// Every acknowledged commit is on `acks + 1` voters, so this many include one that has it.
fn reports_needed(record: &Record) -> usize {
    // In a recovery `acks` is 0, so every voter must report, but for those known to be rolled back. Snapshots of
    // running members are never of one moment, so even the primary's may be among these.
    let is_recovery = record.change.as_ref().is_some_and(|change| change.kind == ChangeKind::Recovery);
    let older = record.rolled_back.iter().filter(|id| is_recovery && record.voters.contains_key(id)).count();
    record.voters.len().saturating_sub(older.max(record.acks.into())).max(1)
}

fn is_hopeless(cluster: &Cluster, record: &Record) -> bool {
    let remaining = record.voters.keys().filter(|id| !cluster.is_gone(record, **id)).count();
    let last_primary = record.primary.or(record.previous);
    remaining < reports_needed(record) && last_primary.is_none_or(|id| cluster.is_gone(record, id))
}

/// Whether its data is of a major version that no server will open, like a snapshot from before an upgrade.
fn never_starts(cluster: &Cluster, record: &Record, state: &MemberState) -> bool {
    let (Some(wanted), Some(held)) = (&record.series, &state.data.series) else { return false };
    let is_converted = state.upgrade.as_ref().is_some_and(|progress| progress.is_converted);
    state.server == ServerState::Stopped
        && match cluster.engine.version_change(wanted, held) {
            VersionChange::WithinSeries => false,
            VersionChange::Upgrade => cluster.engine.profile().upgrades_offline && !is_converted,
            VersionChange::Skips(_) => true,
            // During an upgrade, replicas are ahead of the record's series.
            VersionChange::Downgrade => record.upgrade.is_none(),
        }
}

pub fn elect(cluster: &Cluster, record: &Record) -> Decision {
    let answering: Vec<_> = record.voters.keys().filter_map(|id| cluster.answering_voter(record, *id)).collect();
    let fenced_head = |state: &MemberState| match state.role {
        Role::Fenced { head } if state.in_epoch_of(record) => Some(head),
        _ => None,
    };
    let reports: Vec<_> = answering.iter().filter_map(|state| Some((*state, fenced_head(state)?))).collect();
    let suffices = |ids: Vec<MemberId>| {
        ids.len() >= reports_needed(record) || record.previous.is_some_and(|previous| ids.contains(&previous))
    };
    // A member has every acknowledged commit if it has as much as each of a sufficient set of fenced voters.
    let is_safe =
        |head: Head| suffices(reports.iter().filter(|(_, other)| *other <= head).map(|(s, _)| s.id).collect());

    let target = record.change.as_ref().and_then(|change| change.target);
    let is_fit = |state: &MemberState| Some(state.id) != record.previous && cluster.unfit(record, state).is_none();
    let winner = reports.iter().filter(|(_, head)| is_safe(*head)).max_by_key(|(state, head)| {
        (is_fit(state), !state.lacks_stream(), *head, Some(state.id) == target, Reverse(record.voters[&state.id]))
    });
    let Some((winner, head)) = winner else {
        return Decision::Wait(if suffices(answering.iter().map(|state| state.id).collect()) {
            // One that is only slow will finish, and forcing a promotion would save no time.
            let unfenced = answering.iter().filter(|state| fenced_head(state).is_none());
            let failing = unfenced.filter(|state| state.problem.is_some() || never_starts(cluster, record, state));
            let pods: Vec<_> = failing.map(|state| record.voters[&state.id]).collect();
            let is_stuck = !pods.is_empty() && cluster.elapsed(record) >= cluster.settings.stall_timeout();
            let furthest = reports.iter().max_by_key(|(_, head)| *head).map(|(state, _)| record.voters[&state.id]);
            if is_stuck { Blocked::CannotFence { pods, furthest, epoch: record.epoch } } else { Blocked::Fencing }
        } else if is_hopeless(cluster, record) {
            Blocked::VotersLost { epoch: record.epoch }
        } else {
            Blocked::TooFewVoters { answering: answering.len(), needed: reports_needed(record), epoch: record.epoch }
        });
    };

    if record.change.as_ref().is_some_and(|change| change.kind == ChangeKind::Demotion) {
        let safe: Vec<_> = reports.iter().copied().filter(|(_, head)| is_safe(*head)).collect();
        return standby::close(cluster, record, &safe);
    }
    let mut about_to_report = answering.iter().filter(|s| s.server == ServerState::Running && fenced_head(s).is_none());
    let waits = match target {
        Some(target) => cluster.elapsed(record) < SWITCHOVER_GRACE && about_to_report.any(|state| state.id == target),
        None => cluster.elapsed(record) < GRACE && !is_fit(winner) && about_to_report.next().is_some(),
    };
    if waits { Decision::Wait(Blocked::Fencing) } else { Decision::Write(promote(cluster, record, winner, *head)) }
}

fn promote(cluster: &Cluster, record: &Record, elected: &MemberState, head: Head) -> Record {
    let winner = elected.id;
    // A member that may have slept through the last election too is let in once it has been heard from.
    let members = record.members();
    let is_awake = |id: &MemberId| {
        let state = cluster.members.get(&members[id]).and_then(|member| member.state.as_ref());
        let has_seen = |fork: &Fork| state.is_some_and(|state| state.id == *id && has_moved_on(state, fork.epoch));
        record.previous == Some(*id) || record.forks.last().is_none_or(has_seen)
    };
    revise(record, |next| {
        (next.primary, next.previous) = (Some(winner), None);
        next.enforce.members = record.voters.keys().copied().filter(|id| *id != winner && is_awake(id)).collect();
        next.enforce.readers.retain(|id, _| !record.voters.contains_key(id) && is_awake(id));
        next.strays = record.strays.with(&elected.strays);
        next.forks.push(Fork { epoch: record.epoch, from: head, beat: elected.beat });
        next.forks.drain(..next.forks.len().saturating_sub(FORKS_KEPT));
        if let Some(change) = &mut next.change {
            change.target = None;
        }
    })
}

/// Makes the member that a person named the only voter. Commits that it lacks are lost.
pub fn force(cluster: &Cluster, record: &Record) -> Option<Record> {
    let request = cluster.force_promote.filter(|request| request.epoch == record.epoch)?;
    let could_lead =
        |state: &&MemberState| state.has_data && belongs(state, record) && !never_starts(cluster, record, state);
    let chosen = cluster.answering(request.ordinal).filter(could_lead)?;
    let cause = format!("a person forced the promotion of {}", cluster.names.pod(request.ordinal));
    Some(Record {
        previous: None,
        voters: [(chosen.id, request.ordinal)].into(),
        acks: 0,
        enforce: Quorum::default(),
        mode: Mode::Serving,
        // The person accepts whatever the chosen member lacks.
        former_primaries: Vec::new(),
        rolled_back: record.rolled_back.iter().copied().filter(|id| *id != chosen.id).collect(),
        ..begin_election(record, cluster.change(ChangeKind::ForcedPromotion, cause, None))
    })
}
