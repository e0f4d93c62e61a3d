//! Takes a catalog, and gives what is no longer needed to restore any moment of the last days.

use chrono::{DateTime, TimeDelta, Utc};

use super::catalog::{Catalog, Manifest, Piece};
use super::history::History;

pub struct Expired<'a> {
    pub backups: Vec<&'a Manifest>,
    pub pieces: Vec<&'a Piece>,
}

/// Every backup of the last `days` stays, and the newest before them, which is where those days begin. So the newest
/// of all always stays. So do the logs from the oldest that stays.
pub fn expired(catalog: &Catalog, days: u16, now: DateTime<Utc>) -> Expired<'_> {
    let (start, history) = (now - TimeDelta::days(days.into()), History::of(catalog));
    let anchor = catalog.backups.iter().find(|backup| backup.ended <= start && history.includes(backup));
    // One that began after the anchor may begin after a gap in the logs.
    let is_replaced =
        |backup: &&Manifest| anchor.is_some_and(|kept| backup.ended < kept.ended && backup.from <= kept.from);
    let (backups, kept): (Vec<_>, Vec<_>) = catalog.backups.iter().partition(is_replaced);
    let needed_from = kept.iter().map(|backup| backup.from).min();
    Expired { backups, pieces: catalog.pieces.iter().filter(|piece| Some(piece.to) < needed_from).collect() }
}
