//! Takes a GTID set as MySQL prints it, and gives the number of its transactions.
//!
//! Members of one epoch hold beginnings of the same log, so that number orders them.

use crate::engine::{Error, Result};
use crate::protocol::Position;

pub fn position(set: &str) -> Result<Position> {
    count(set).ok_or_else(|| Error::Unexpected(format!("\"{set}\" is no GTID set")))
}

fn count(set: &str) -> Option<Position> {
    let sources = set.split(',').map(str::trim).filter(|source| !source.is_empty());
    // After the source's UUID come intervals, and tags, which never begin with a digit.
    let intervals = sources.flat_map(|source| source.split(':').skip(1));
    let mut intervals = intervals.filter(|part| part.starts_with(|c: char| c.is_ascii_digit()));
    let total = intervals.try_fold(0u64, |total, interval| {
        let (first, last) = interval.split_once('-').unwrap_or((interval, interval));
        total.checked_add(last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)?)?.checked_add(1)
    });
    total.map(Position)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_the_transactions_of_every_source_interval_and_tag() {
        let (a, b) = ("3e11fa47-71ca-11e1-9e33-c80aa9429562", "8eed0f5b-6f9b-11e9-94a9-005056a57a4e");
        assert_eq!(count(""), Some(Position(0)));
        assert_eq!(count(&format!("{a}:1-5:7,\n{b}:1-3:tag_1:1-2")), Some(Position(11)));
        assert_eq!(count(&format!("{a}:5-1")), None);
        assert_eq!(count(&format!("{a}:1-x")), None);
    }

    #[test]
    fn any_set_counts_its_members() {
        use rand::{RngExt, SeedableRng};
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        for _ in 0..1000 {
            let (mut set, mut members) = (String::new(), 0);
            for source in 0..random.random_range(0..4) {
                set += if source > 0 { ",\n" } else { "" };
                set += &format!("{:08x}-71ca-11e1-9e33-c80aa9429562", random.random::<u32>());
                for _ in 0..random.random_range(1..5) {
                    let (first, more) = (random.random_range(1..1u64 << 60), random.random_range(0..3));
                    set += if random.random() { ":tag_7" } else { "" };
                    set += &if more == 0 { format!(":{first}") } else { format!(":{first}-{}", first + more) };
                    members += more + 1;
                }
            }
            assert_eq!(count(&set), Some(Position(members)), "{set}");
        }
    }
}
