//! Takes what a member holds and the source's archives, and gives which to follow, and whether that goes on from it.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use crate::backup::history::History;
use crate::backup::swaps::Swaps;
use crate::protocol::{Handover, Head, Lineage};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    GoesOn,
    /// The two have a past in common, and the member may hold commits that the source lacks.
    Diverged,
    /// The source is a standby too, and has yet to be promoted.
    NotYetPromoted,
    /// It is another database, for which no data is given up.
    Unrelated,
}

/// The archive that the source writes to, or last did. Fails with those among which a person must choose.
///
/// `named` is the spec's `archiveID`, which also stands for whatever goes on from it.
pub fn current(
    with_backups: &BTreeSet<String>,
    swaps: &Swaps,
    named: Option<&str>,
    held: Option<&Lineage>,
) -> Result<Option<Lineage>, Vec<String>> {
    let archives: BTreeSet<_> = with_backups.iter().chain(swaps.ancestors.keys()).collect();
    let mut all: Vec<_> = archives.into_iter().map(|archive| swaps.lineage(archive)).collect();
    all.retain(|lineage| named.is_none_or(|named| lineage.includes(named)));
    let is_last = |lineage: &&Lineage| all.iter().all(|other| other.ancestor(&lineage.archive).is_none());
    let mut last: Vec<_> = all.iter().filter(is_last).collect();
    if let Some(held) = held {
        prefer(&mut last, |lineage| lineage.is_related_to(held));
        prefer(&mut last, |lineage| lineage.includes(&held.archive));
    }
    // A site that was promoted twice from one archive, as after a drill, has gone on with the later of the two.
    let began = |lineage: &Lineage| lineage.ancestors.last().map(|ancestor| ancestor.left_at);
    if last.iter().all(|lineage| lineage.is_related_to(last[0])) {
        let latest = last.iter().filter_map(|lineage| began(lineage)).max();
        prefer(&mut last, |lineage| began(lineage) == latest);
    }
    match last.as_slice() {
        [] => Ok(None),
        [only] => Ok(Some((*only).clone())),
        several => Err(several.iter().map(|lineage| lineage.archive.clone()).collect()),
    }
}

fn prefer(candidates: &mut Vec<&Lineage>, is_better: impl Fn(&&Lineage) -> bool) {
    if candidates.iter().any(&is_better) {
        candidates.retain(is_better);
    }
}

/// Whether the source's archive ended in an earlier swap, and so says nothing of what the source holds now.
/// `closed_at` is when this Database last took writes, if it ever has.
pub fn is_spent(
    source: &Lineage,
    handover: Option<&Handover>,
    held: Option<&Lineage>,
    closed_at: Option<DateTime<Utc>>,
) -> bool {
    handover.is_some_and(|handover| match closed_at {
        Some(closed_at) => handover.at <= closed_at,
        None => held.is_some_and(|held| !source.includes(&held.archive)),
    })
}

/// `head` is `None` if it isn't known where the member's data ends. `history` is that of `source`.
pub fn of(held: &Lineage, head: Option<Head>, source: &Lineage, history: &History, is_spent: bool) -> Relation {
    // After a forced promotion both sites go on counting epochs, so a number alone doesn't say whose it is.
    let is_shared = |head: &Head| {
        source.archive == held.archive || source.ancestor(&held.archive).is_some_and(|it| head.epoch < it.left_at)
    };
    if !source.is_related_to(held) {
        Relation::Unrelated
    } else if is_spent {
        Relation::NotYetPromoted
    } else if head.filter(is_shared).is_some_and(|head| history.goes_on_from(head)) {
        Relation::GoesOn
    } else {
        Relation::Diverged
    }
}
