//! Sets of MySQL's transaction ids, read and written as the server prints them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One transaction.
#[derive(Clone, Debug, PartialEq)]
pub struct Gtid {
    /// The UUID of the server that first logged it, followed by `:TAG` if it has a tag.
    pub source: String,
    pub number: u64,
}

/// For each source, ranges that are in order, not empty, and don't touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GtidSet(BTreeMap<String, Vec<Range<u64>>>);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("\"{0}\" is no GTID set")]
pub struct MalformedGtidSet(String);

impl GtidSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.ranges().map(|(_, range)| range.end - range.start).fold(0, u64::saturating_add)
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        self.0.get(&gtid.source).is_some_and(|ranges| ranges.iter().any(|range| range.contains(&gtid.number)))
    }

    pub fn is_subset_of(&self, other: &Self) -> bool {
        self.without(other).is_empty()
    }

    pub fn insert(&mut self, gtid: &Gtid) {
        self.add(&gtid.source, gtid.number..gtid.number.saturating_add(1));
    }

    pub fn with(&self, other: &Self) -> Self {
        let mut union = self.clone();
        other.ranges().for_each(|(source, range)| union.add(source, range));
        union
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (source, mut range) in self.ranges() {
            for hole in other.0.get(source).into_iter().flatten() {
                rest.add(source, range.start..hole.start.min(range.end));
                range.start = range.start.max(hole.end);
            }
            rest.add(source, range);
        }
        rest
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    /// Those that the server with this UUID first logged.
    pub fn logged_by(&self, uuid: &str) -> Self {
        let mut logged = self.clone();
        logged.0.retain(|source, _| source.starts_with(uuid));
        logged
    }

    fn ranges(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        self.0.iter().flat_map(|(source, ranges)| ranges.iter().map(|range| (source.as_str(), range.clone())))
    }

    fn add(&mut self, source: &str, mut new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let ranges = self.0.entry(source.into()).or_default();
        let touching = ranges.partition_point(|range| range.end < new.start)
            ..ranges.partition_point(|range| range.start <= new.end);
        for range in &ranges[touching.clone()] {
            new = new.start.min(range.start)..new.end.max(range.end);
        }
        ranges.splice(touching, [new]);
    }
}

fn interval(text: &str) -> Option<Range<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?).filter(|range| !range.is_empty())
}

impl FromStr for GtidSet {
    type Err = MalformedGtidSet;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut set = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (uuid, parts) = entry.split_once(':').ok_or_else(|| MalformedGtidSet(text.into()))?;
            let mut source = uuid.to_owned();
            for part in parts.split(':') {
                // A tag never begins with a digit, and holds for the intervals after it.
                if part.starts_with(|c: char| c.is_ascii_digit()) {
                    set.add(&source, interval(part).ok_or_else(|| MalformedGtidSet(text.into()))?);
                } else {
                    source = format!("{uuid}:{part}");
                }
            }
        }
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (source, ranges)) in self.0.iter().enumerate() {
            write!(f, "{}{source}", if index == 0 { "" } else { "," })?;
            ranges.iter().try_for_each(|range| write!(f, ":{}-{}", range.start, range.end - 1))?;
        }
        Ok(())
    }
}

impl TryFrom<String> for GtidSet {
    type Error = MalformedGtidSet;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn reads_every_source_interval_and_tag() {
        let set: GtidSet = "a:1-5:7,\nb:1-3:tag_1:1-2".parse().unwrap();
        assert_eq!((set.len(), set.to_string()), (11, "a:1-5:7-7,b:1-3,b:tag_1:1-2".into()));
        assert_eq!(set.logged_by("b").len(), 5);
        assert_eq!("".parse(), Ok(GtidSet::default()));
        for malformed in ["a:5-1", "a:1-x", "a"] {
            assert_eq!(malformed.parse::<GtidSet>(), Err(MalformedGtidSet(malformed.into())));
        }
    }

    type Plain = BTreeSet<(&'static str, u64)>;

    fn of<'a>(members: impl IntoIterator<Item = &'a (&'static str, u64)>) -> GtidSet {
        let mut set = GtidSet::default();
        members
            .into_iter()
            .for_each(|(source, number)| set.insert(&Gtid { source: (*source).into(), number: *number }));
        set
    }

    #[test]
    fn agrees_with_a_plain_set() {
        let mut random = StdRng::seed_from_u64(1);
        let mut sample = || {
            let size = random.random_range(0..30);
            let member = |_| (["a", "a:tag", "b"][random.random_range(0..3)], random.random_range(1..12));
            let members: Vec<_> = (0..size).map(member).collect();
            (of(&members), Plain::from_iter(members))
        };
        for _ in 0..1000 {
            let ((left, plain_left), (right, plain_right)) = (sample(), sample());
            assert_eq!(left.len(), plain_left.len() as u64);
            assert_eq!(left.to_string().parse().as_ref(), Ok(&left));
            assert_eq!(left.with(&right), of(plain_left.union(&plain_right)));
            assert_eq!(left.without(&right), of(plain_left.difference(&plain_right)));
            assert_eq!(left.shared_with(&right), of(plain_left.intersection(&plain_right)));
        }
    }
}
