//! Makes a Database a standby, and a standby the one that takes writes.
//!
//! A demotion is a switchover that elects nobody: the member that would have won archives the end of the log, and
//! publishes the handover. A promotion is an election among the members that have applied all of that log.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cluster::{Cluster, belongs};
use super::revision::{FORKS_KEPT, revise};
use super::{Blocked, Decision};
use crate::protocol::{
    Ancestor, Capability, ChangeKind, Closing, Epoch, Handover, Head, Holding, Lineage, MemberState, Ordinal, Quorum,
    Record, Role, Standby, StandbyStep,
};

/// How long a demotion waits for the former primary, which is the surest to have all the log that isn't archived.
const FORMER_PRIMARY_GRACE: Duration = Duration::from_secs(15);
/// A member that is away may have had log of later epochs than any other. A forced promotion must not use those again.
const UNSEEN_EPOCHS: u32 = 16;

/// The record in which the primary is to step down, if that is asked for and can be finished.
pub fn demote(cluster: &Cluster, record: &Record, primary: &MemberState) -> Option<Record> {
    let request = cluster.standby.as_ref().filter(|request| request.obstacle.is_none())?;
    let is_ready = primary.open && record.change.is_none() && cluster.all_can(&Capability::Standby);
    let cause = format!("it hands over to {}", request.source.database);
    is_ready.then(|| {
        revise(record, |next| {
            next.requires.insert(Capability::Standby);
            (next.change, next.trial) = (Some(cluster.change(ChangeKind::Demotion, cause, Some(primary.id))), None);
        })
    })
}

/// Ends a demotion's election. `safe` are the fenced members that have every acknowledged commit.
pub fn close(cluster: &Cluster, record: &Record, safe: &[(&MemberState, Head)]) -> Decision {
    let Some(request) = &cluster.standby else {
        let cause = "spec.standby was removed in time".into();
        let change = cluster.change(ChangeKind::Switchover, cause, record.previous);
        return Decision::Write(revise(record, |next| next.change = Some(change)));
    };
    let is_previous = |state: &MemberState| Some(state.id) == record.previous;
    let is_coming = record.previous.and_then(|previous| cluster.answering_voter(record, previous)).is_some()
        && cluster.elapsed(record) < FORMER_PRIMARY_GRACE;
    let best = safe.iter().max_by_key(|(state, head)| (*head, is_previous(state)));
    let Some((member, head)) = best.filter(|_| !is_coming || safe.iter().any(|(state, _)| is_previous(state))) else {
        return Decision::Wait(Blocked::Fencing);
    };
    let closing = Closing {
        member: member.id,
        handover: Handover { head: *head, at: cluster.now, successor: request.source.clone() },
    };
    let former = record.members().into_keys().filter(|id| !record.rolled_back.contains(id)).collect();
    Decision::Write(revise(record, |next| {
        let (closed_at, holds) = (Some(cluster.now), Some(record.lineage()));
        next.standby = Some(Standby { since: record.epoch, former, closed_at, holds, closing: Some(closing) });
        (next.previous, next.change, next.enforce) = (None, None, Quorum::default());
        next.strays = record.strays.with(&member.strays);
    }))
}

pub fn decide(cluster: &Cluster, record: &Record) -> Decision {
    if let Some(closing) = record.closing() {
        return await_handover(cluster, record, closing);
    }
    if let Some(promoted) = cluster.standby.is_none().then(|| take_over(cluster, record)).flatten() {
        return Decision::Write(promoted);
    }
    if let Some(noted) = note_lineage(cluster, record) {
        return Decision::Write(noted);
    }
    if record.size != cluster.replicas && (0..cluster.replicas).all(|ordinal| cluster.serves(record, ordinal)) {
        return Decision::Write(revise(record, |next| next.size = cluster.replicas));
    }
    if cluster.standby.is_some() {
        return Decision::Keep;
    }
    let states = || members(cluster, record).filter_map(|(_, state)| state.standby.as_ref());
    Decision::Wait(Blocked::AwaitingHandover {
        epoch: record.epoch,
        until: states().filter_map(|state| Some(state.holding.as_ref()?.until)).max(),
        other: states().find_map(|state| state.successor.clone()).filter(|it| cluster.site != *it),
    })
}

fn members<'a>(cluster: &'a Cluster, record: &'a Record) -> impl Iterator<Item = (Ordinal, &'a MemberState)> {
    let answering = cluster.members.keys().filter_map(|ordinal| Some((*ordinal, cluster.answering(*ordinal)?)));
    answering.filter(|(_, state)| belongs(state, record) && state.has_data)
}

/// It waits until the members agree, so that two of them don't take turns.
fn note_lineage(cluster: &Cluster, record: &Record) -> Option<Record> {
    let mut held =
        members(cluster, record).filter_map(|(_, state)| Some(&state.standby.as_ref()?.holding.as_ref()?.lineage));
    let lineage = held.next().filter(|first| held.all(|other| other == *first))?;
    let is_news =
        record.standby.as_ref()?.holds.as_ref().is_none_or(|known| known != lineage && known.is_related_to(lineage));
    is_news.then(|| revise(record, |next| next.standby.iter_mut().for_each(|it| it.holds = Some(lineage.clone()))))
}

fn is_forced(cluster: &Cluster, record: &Record) -> bool {
    cluster.standby.is_none() && cluster.force_promote.is_some_and(|request| request.epoch == record.epoch)
}

/// The handover may be in the store at any moment, so only a person can take the demotion back.
fn await_handover<'a>(cluster: &'a Cluster, record: &'a Record, closing: &Closing) -> Decision {
    let closer = cluster.answering_voter(record, closing.member);
    if closer.and_then(|state| state.archive.as_ref()).is_some_and(|archive| archive.has_handed_over) {
        return Decision::Write(revise(record, |next| {
            next.standby.iter_mut().for_each(|standby| standby.closing = None);
            (next.voters, next.acks, next.series) = (BTreeMap::new(), 0, None);
        }));
    }
    let fenced = |(ordinal, state): Member<'a>| match state.role {
        Role::Fenced { head } if state.in_epoch_of(record) && record.voters.contains_key(&state.id) => {
            Some((head, (ordinal, state)))
        }
        _ => None,
    };
    let heads: Vec<_> = members(cluster, record).filter_map(fenced).collect();
    let best = heads.iter().map(|(head, _)| *head).max();
    let at_best: Vec<_> = heads.iter().filter(|(head, _)| Some(*head) == best).map(|(_, member)| *member).collect();
    match at_best.first() {
        Some(_) if is_forced(cluster, record) => {
            let origin = Origin { lineage: record.lineage(), newest_epoch: record.epoch };
            Decision::Write(promote(cluster, record, &at_best, &at_best, origin, ChangeKind::ForcedPromotion))
        }
        Some((_, other)) if closer.is_none() && best == Some(closing.handover.head) => {
            Decision::Write(revise(record, |next| {
                let closing = Closing { member: other.id, ..closing.clone() };
                next.standby.iter_mut().for_each(|standby| standby.closing = Some(closing.clone()));
            }))
        }
        _ => Decision::Wait(Blocked::Closing { take_back_at: cluster.standby.is_none().then_some(record.epoch) }),
    }
}

/// Whose data a promotion goes on from.
struct Origin {
    lineage: Lineage,
    newest_epoch: Epoch,
}

fn take_over(cluster: &Cluster, record: &Record) -> Option<Record> {
    let reports = members(cluster, record).filter_map(|(ordinal, state)| {
        let standby = state.standby.as_ref()?;
        Some(((ordinal, state), standby, standby.holding.as_ref()?))
    });
    let reports: Vec<_> = reports.collect();
    let ((_, best), its, holding) =
        reports.iter().max_by_key(|(_, its, it)| (its.successor.is_some(), it.until, it.head))?;
    let alike = || {
        let is_alike = |(member, _, it): &&(Member, _, &Holding)| {
            it.lineage.archive == holding.lineage.archive && member.1.data.series == best.data.series
        };
        reports.iter().filter(is_alike)
    };
    // The others are moments behind, and with them the first commit already has its copies.
    let is_handed_over = its.successor.as_ref() == Some(&cluster.site)
        && alike().all(|(_, other, it)| it.head == holding.head || other.step != StandbyStep::Following);
    let (kind, unseen) = match is_handed_over {
        true => (ChangeKind::Promotion, 0),
        false => is_forced(cluster, record).then_some((ChangeKind::ForcedPromotion, UNSEEN_EPOCHS))?,
    };
    let newest = reports.iter().map(|(_, _, it)| it.newest_epoch).max()?;
    let origin = Origin { lineage: holding.lineage.clone(), newest_epoch: Epoch(newest.0 + unseen) };
    let complete: Vec<_> = alike().filter(|(_, _, it)| it.head == holding.head).map(|(member, ..)| *member).collect();
    let sound: Vec<_> = alike().map(|(member, ..)| *member).collect();
    Some(promote(cluster, record, &complete, &sound, origin, kind))
}

type Member<'a> = (Ordinal, &'a MemberState);

/// The record of an election among the `complete` members. Any that isn't known to be `sound` may hold another
/// archive's epochs under the same numbers, and is cloned.
fn promote(
    cluster: &Cluster,
    record: &Record,
    complete: &[Member],
    sound: &[Member],
    origin: Origin,
    kind: ChangeKind,
) -> Record {
    let epoch = origin.newest_epoch.max(record.epoch).next();
    let Lineage { archive, mut ancestors } = origin.lineage;
    let cause = format!("it took over from the archive {archive}");
    ancestors.push(Ancestor { archive, left_at: epoch });
    ancestors.drain(..ancestors.len().saturating_sub(FORKS_KEPT));

    let named = cluster.force_promote.filter(|_| kind == ChangeKind::ForcedPromotion).map(|request| request.ordinal);
    let mut complete = complete.to_vec();
    complete.sort_by_key(|(ordinal, _)| Some(*ordinal) != named);
    complete.truncate(cluster.seats().into());
    let voters: BTreeMap<_, _> = complete.iter().map(|(ordinal, state)| (state.id, *ordinal)).collect();
    let acks = cluster.full_acks().min(u8::try_from(voters.len() - 1).unwrap_or(u8::MAX));

    let heard = cluster.members.values().filter_map(|member| member.state.as_ref()).filter(|state| state.has_data);
    let known = record.standby.iter().flat_map(|standby| standby.former.clone()).chain(heard.map(|state| state.id));
    let doubtful = known.filter(|id| sound.iter().all(|(_, state)| state.id != *id));
    let (_, first) = complete[0];
    Record {
        epoch,
        adopted_as: Some(cluster.fresh_archive.clone()),
        ancestors,
        standby: None,
        change: Some(cluster.change(kind, cause, Some(first.id))),
        enforce: Quorum { members: voters.keys().copied().collect(), acks, ..Quorum::default() },
        voters,
        acks,
        forks: Vec::new(),
        former_primaries: Vec::new(),
        rolled_back: doubtful.chain(record.rolled_back.iter().copied()).collect(),
        series: first.data.series.clone(),
        ..revise(record, |_| {})
    }
}
