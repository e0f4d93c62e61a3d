//! Gives up a voter whose volume is an older copy of itself, as soon as another member's marker shows that.

use super::cluster::{Cluster, belongs};
use super::failover;
use super::revision::revise;
use crate::protocol::{ChangeKind, Record, lost_by};

/// The record in which that voter counts as lost. If it is the primary, an election begins.
pub fn give_up_member(cluster: &Cluster, record: &Record) -> Option<Record> {
    let answering = cluster.members.keys().filter_map(|ordinal| cluster.answering(*ordinal));
    let held = answering.filter(|state| belongs(state, record)).filter_map(|state| {
        let (epoch, beat) = (state.marker?.epoch, state.beat?);
        (record.primary_of(epoch) != Some(state.id)).then_some((epoch, beat))
    });
    // The member that was elected has newer markers by now, and the record remembers the one that it had.
    let elected_with = record.forks.iter().filter_map(|fork| Some((fork.from.epoch, fork.beat?)));
    let lost = held.chain(elected_with).find_map(|(epoch, beat)| {
        let writer = cluster.answering_voter(record, record.primary_of(epoch)?)?;
        // Once it has served, either side holds commits that the other lacks, and the other member stands aside.
        lost_by(writer, record, epoch, beat).filter(|gap| !gap.served).map(|_| writer.id)
    })?;
    let mut next = if record.primary == Some(lost) {
        let pod = cluster.names.pod(record.voters[&lost]);
        let cause = format!("{pod} was replaced because its volume is an older copy, which lacks commits");
        failover::begin_election(record, cluster.change(ChangeKind::Failover, cause, None))
    } else {
        revise(record, |_| {})
    };
    next.previous.take_if(|previous| *previous == lost);
    next.rolled_back.insert(lost);
    Some(next)
}
