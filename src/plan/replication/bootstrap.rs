//! Gives the first record: for a new database, or for volumes that outlived their record.

use super::cluster::belongs;
use super::revision::revise;
use super::{Beginning, Blocked, Cluster, Decision, failover};
use crate::protocol::{
    Capability, ChangeKind, Epoch, HistoryId, MemberId, MemberState, Mode, Ordinal, Origin, Quorum, Record, Standby,
};

type Seen<'a> = Vec<(Ordinal, &'a MemberState)>;

pub fn without_record(cluster: &Cluster) -> Decision {
    let seen = match see_all(cluster) {
        Ok(seen) => seen,
        Err(blocked) => return Decision::Wait(blocked),
    };
    let stored = || seen.iter().filter_map(|(_, state)| state.record.as_ref());
    let holders: Seen = seen.iter().copied().filter(|(_, state)| state.has_data).collect();
    // An initialisation that made no data says nothing about the data that is there.
    let is_void = |record: &Record| {
        record.is_creating() && !holders.is_empty() && !holders.iter().any(|(_, state)| belongs(state, record))
    };
    let newest = stored().filter(|record| !is_void(record)).max_by_key(|record| record.stamp());
    // Two higher, since the next epoch may have been recorded and still be on its way to the agents.
    let epoch = stored().map(|record| record.epoch.next().next()).max().unwrap_or(Epoch(1));
    let of_newest = |record: &Record| newest.is_some_and(|newest| newest.history == record.history);
    if holders.iter().any(|(_, state)| !state.record.as_ref().is_some_and(of_newest)) {
        return Decision::Wait(Blocked::MixedData(holders.iter().map(|(ordinal, _)| *ordinal).collect()));
    }
    // The volumes may be copies, whose original still archives. Two that write to one archive would spoil it.
    let adopted_as = newest.and_then(|newest| match newest.uid == cluster.uid {
        true => newest.adopted_as.clone(),
        false => Some(cluster.fresh_archive.clone()),
    });
    let Some(newest) = newest.filter(|newest| !newest.is_creating() || !holders.is_empty()) else {
        // An agent that is still initialising under the lost record keeps that history's name.
        let history = newest.map_or(HistoryId(cluster.fresh_archive.clone()), |newest| newest.history.clone());
        return first(cluster, &seen, epoch, history, adopted_as);
    };

    // No member of a standby has promised anything, and it writes to its archive only what is the same in any copy.
    if newest.standby.is_some() {
        let adopted = Record { uid: cluster.uid.clone(), size: 0, ..newest.clone() };
        return Decision::Write(revise(&adopted, |next| next.epoch = epoch));
    }
    let is_ours = newest.uid == cluster.uid;
    if cluster.beginning == Beginning::Restore && !is_ours && !holders.is_empty() {
        return Decision::Wait(Blocked::DataExists(holders.iter().map(|(ordinal, _)| *ordinal).collect()));
    }
    let origin = if is_ours { newest.origin } else { Origin::Empty };
    let adopted = Record { uid: cluster.uid.clone(), size: 0, origin, adopted_as, ..newest.clone() };
    let is_held = |id: &MemberId| holders.iter().any(|(_, state)| state.id == *id);
    let lost: Vec<_> = newest.voters.iter().filter(|(id, _)| !is_held(id)).map(|(_, ordinal)| *ordinal).collect();
    if !lost.is_empty() {
        return match failover::force(cluster, &adopted) {
            Some(forced) => Decision::Write(Record { epoch, ..forced }),
            None => Decision::Wait(Blocked::LostMembers { pods: lost, epoch: newest.epoch }),
        };
    }
    Decision::Write(revise(&adopted, |next| {
        next.epoch = epoch;
        (next.primary, next.previous) = (None, None);
        // With no promise of copies, the election needs the report of every voter.
        next.acks = 0;
        next.mode = Mode::Serving;
        next.change = Some(cluster.change(ChangeKind::Recovery, "the volumes had data and no record".into(), None));
    }))
}

/// Ends the initialisation once the primary has committed, or starts it again if the primary's volume was replaced.
pub fn initialise(cluster: &Cluster, record: &Record, primary: MemberId) -> Decision {
    if cluster.acting_primary(record).is_some_and(|acting| acting.marker.is_some()) {
        return Decision::Write(revise(record, |next| next.mode = Mode::Serving));
    }
    // The primary may have carried out an earlier record, which was lost before anybody had reported it.
    if record.primary_ordinal().is_some_and(|ordinal| cluster.is_foreign(record, ordinal)) {
        return without_record(cluster);
    }
    let waiting = Decision::Wait(Blocked::PrimaryStarting(record.primary_ordinal().unwrap_or_default()));
    let Some(seen) = see_all(cluster).ok().filter(|_| cluster.is_gone(record, primary)) else { return waiting };
    let holders: Seen = seen.iter().copied().filter(|(_, state)| state.has_data).collect();
    let again = |among| first(cluster, among, record.epoch.next(), record.history.clone(), record.adopted_as.clone());
    match holders.as_slice() {
        [] => again(&seen),
        // It initialised under an earlier epoch, and a stale view then named the member that it had replaced.
        [(_, holder)] if belongs(holder, record) => again(&holders),
        _ => waiting,
    }
}

fn see_all(cluster: &Cluster) -> Result<Seen<'_>, Blocked> {
    // Deleted claims may be left over from an earlier Database of this name. Where the data goes on, they aren't.
    let data_goes_on = cluster.members.values().any(|member| {
        let stored = member.state.as_ref().and_then(|state| state.record.as_ref());
        stored.is_some_and(|record| !member.claim_deleted || record.uid == cluster.uid)
    });
    let (mut seen, mut unseen) = (Vec::new(), Vec::new());
    for (ordinal, member) in &cluster.members {
        // A deleted claim goes with its pod, and is waited for if that is about to stop. Any other pod is replaced only
        // under a record, so that wait would never end.
        let is_scaled_away =
            *ordinal >= cluster.replicas && cluster.members.range(ordinal..).all(|(_, later)| later.claim_deleted);
        let counts = !member.claim_deleted || (data_goes_on && !member.pod_going && !is_scaled_away);
        match cluster.answering(*ordinal).filter(|state| counts && !state.leaving) {
            Some(state) => seen.push((*ordinal, state)),
            None => unseen.push(*ordinal),
        }
    }
    if unseen.is_empty() { Ok(seen) } else { Err(Blocked::Unseen(unseen)) }
}

fn first(cluster: &Cluster, seen: &Seen, epoch: Epoch, history: HistoryId, adopted_as: Option<String>) -> Decision {
    let Some((ordinal, state)) = seen.first() else {
        return Decision::Wait(Blocked::Unseen(vec![0]));
    };
    // Making room for readers later would take a restart.
    let requires =
        [cluster.imports.then_some(Capability::Imports), Some(Capability::Readers).filter(|it| cluster.all_can(it))];
    let record = Record {
        uid: cluster.uid.clone(),
        history,
        adopted_as,
        epoch,
        revision: 1,
        primary: Some(state.id),
        previous: None,
        voters: [(state.id, *ordinal)].into(),
        acks: 0,
        enforce: Quorum::default(),
        mode: Mode::Creating,
        origin: if cluster.beginning == Beginning::Empty { Origin::Empty } else { Origin::Restore },
        size: 0,
        forks: Vec::new(),
        change: None,
        trial: None,
        strays: Default::default(),
        former_primaries: Vec::new(),
        rolled_back: Default::default(),
        upgrade: None,
        series: None,
        upgraded_in: None,
        importing: cluster.imports,
        standby: None,
        ancestors: Vec::new(),
        requires: requires.into_iter().flatten().collect(),
        unknown: Default::default(),
    };
    Decision::Write(if cluster.standby.is_some() { as_standby(record) } else { record })
}

fn as_standby(mut record: Record) -> Record {
    record.requires.insert(Capability::Standby);
    let standby = Standby { since: record.epoch, ..Standby::default() };
    Record { primary: None, voters: Default::default(), mode: Mode::Serving, standby: Some(standby), ..record }
}
