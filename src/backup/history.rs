//! Takes a catalog, and gives what can be restored from it.
//!
//! A primary that was replaced may have archived commits that its successor never had. So only the newest epoch
//! counts whole, and each of its ancestors up to where the next one left it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat, SubsecRound, TimeDelta, Utc};

use super::access::Target;
use super::catalog::{Catalog, Manifest, Piece};
use crate::protocol::{Epoch, Head, Position, Window};

pub struct History<'a> {
    catalog: &'a Catalog,
    /// How far each epoch counts.
    ends: BTreeMap<Epoch, Position>,
    /// Those that count, in order.
    pieces: Vec<&'a Piece>,
}

/// A backup, and the logs that follow it without a gap.
pub struct Run<'a> {
    pub backup: &'a Manifest,
    pub pieces: Vec<&'a Piece>,
    /// Those that lead up to the backup without a gap.
    pub earlier: Vec<&'a Piece>,
    /// The latest moment that it can restore.
    pub until: DateTime<Utc>,
    /// There are logs after a gap.
    pub is_broken: bool,
}

impl<'a> History<'a> {
    pub fn of(catalog: &'a Catalog) -> Self {
        let newest = catalog.pieces.iter().map(|piece| piece.epoch).chain(catalog.forks.keys().copied()).max();
        let lineage = std::iter::successors(newest.map(|epoch| (epoch, Position(u64::MAX))), |(epoch, end)| {
            let parent = catalog.forks.get(epoch).filter(|parent| parent.epoch < *epoch)?;
            Some((parent.epoch, parent.position.min(*end)))
        });
        let ends: BTreeMap<_, _> = lineage.collect();
        let mut pieces: Vec<_> =
            catalog.pieces.iter().filter(|piece| Some(&piece.to) <= ends.get(&piece.epoch)).collect();
        pieces.sort_by_key(|piece| (piece.from, Reverse(piece.epoch)));
        Self { catalog, ends, pieces }
    }

    pub fn newest_epoch(&self) -> Option<Epoch> {
        self.ends.keys().next_back().copied()
    }

    /// Where the newest epoch's primary goes on archiving.
    pub fn resume_at(&self) -> Position {
        let Some(last) = self.pieces.iter().max_by_key(|piece| (piece.to, piece.epoch)) else { return Position(0) };
        // PostgreSQL forks before a record that it has only half of, which may be in the piece before the recorded fork.
        // That segment is then the new timeline's, so a successor archives the last piece again.
        Position(last.to.0.saturating_sub((Some(last.epoch) != self.newest_epoch()).into()))
    }

    /// Whether a backup holds no commit that a later primary is known to lack.
    pub fn includes(&self, backup: &Manifest) -> bool {
        self.goes_on_from(Head { epoch: backup.epoch, position: backup.to })
    }

    /// The same for any data that ends at `head`.
    pub fn goes_on_from(&self, head: Head) -> bool {
        Some(head.epoch) > self.newest_epoch() || Some(&head.position) <= self.ends.get(&head.epoch)
    }

    /// The pieces that follow `position` without a gap, and whether there are more after one.
    pub fn after(&self, mut position: Position) -> (Vec<&'a Piece>, bool) {
        let mut pieces = Vec::new();
        for piece in &self.pieces {
            if piece.from > position {
                return (pieces, true);
            } else if piece.to > position {
                pieces.push(*piece);
                position = piece.to;
            }
        }
        (pieces, false)
    }

    fn run(&self, backup: &'a Manifest) -> Run<'a> {
        let mut run =
            Run { backup, pieces: Vec::new(), earlier: Vec::new(), until: DateTime::UNIX_EPOCH, is_broken: false };
        let mut end = backup.from;
        for piece in self.pieces.iter().filter(|_| self.ends.contains_key(&backup.epoch)) {
            if run.pieces.is_empty() && run.earlier.last().is_some_and(|last| last.to < piece.from) {
                run.earlier.clear();
            }
            if piece.from > end {
                run.is_broken = true;
                break;
            } else if piece.to > end {
                run.pieces.push(piece);
                (end, run.until) = (piece.to, piece.time.max(run.until));
            } else if run.pieces.is_empty() {
                run.earlier.push(piece);
            }
        }
        if end <= backup.to {
            (run.pieces, run.until) = (Vec::new(), DateTime::UNIX_EPOCH);
        }
        run
    }

    /// Newest first.
    fn runs(&self) -> impl Iterator<Item = Run<'a>> {
        self.catalog.backups.iter().filter(|backup| self.includes(backup)).map(|backup| self.run(backup))
    }

    /// Whether there are backups, and the newest logs can't be reached from them.
    pub fn has_gap(&self) -> bool {
        self.runs().next().map_or(!self.catalog.backups.is_empty(), |run| run.is_broken)
    }

    /// The latest stretch of time of which every moment can be restored, in whole seconds.
    pub fn window(&self) -> Option<Window> {
        let damaged = self.catalog.backups.iter().find(|backup| self.catalog.after_damage.contains(&backup.name));
        let sound = self.runs().filter(|run| damaged.is_none_or(|damaged| run.backup.ended >= damaged.ended));
        let mut spans = sound.filter(|run| run.backup.ended <= run.until).map(|run| (run.backup.ended, run.until));
        let latest = spans.next()?;
        let (from, to) = spans.fold(latest, |(from, to), (start, end)| (if end >= from { start } else { from }, to));
        let window = Window { from: from.trunc_subsecs(0) + TimeDelta::seconds(1), to: to.trunc_subsecs(0) };
        (window.from <= window.to).then_some(window)
    }

    /// What to restore for `target`, or why that can't be done.
    pub fn choose(&self, target: &Target) -> Result<Run<'a>, String> {
        let (backups, unusable) = (&self.catalog.backups, &self.catalog.unusable);
        let alone = |backup| Run { pieces: Vec::new(), is_broken: false, ..self.run(backup) };
        let run = match target {
            Target::Time(time) => return self.reach(*time),
            Target::Backup(name) => {
                let missing = || format!("there is no backup {name}; set restore.backup to {}", self.names());
                let found = backups.iter().find(|backup| backup.name == *name).map(alone);
                return found.ok_or_else(|| unusable.get(name).cloned().unwrap_or_else(missing));
            }
            Target::LatestBackup => backups.first().map(alone),
            Target::End => self.runs().next(),
        };
        // Names begin with the time. An older backup in place of the newest would lose data in silence.
        if let Some((name, cause)) = unusable.last_key_value()
            && run.as_ref().is_none_or(|run| run.backup.name < *name)
        {
            return Err(format!("{cause}; mend it, or set restore.time, or restore.backup to {}", self.names()));
        }
        match run {
            Some(run) if run.is_broken => Err(format!(
                "logs after the backup {} are missing; set restore.backup to latest, or restore.time: {}",
                run.backup.name,
                self.describe_window()
            )),
            Some(run) => Ok(run),
            None if backups.is_empty() => Err("the source has no backup".into()),
            None => Err(format!("no backup leads to the newest logs; set restore.backup to {}", self.names())),
        }
    }

    fn reach(&self, time: DateTime<Utc>) -> Result<Run<'a>, String> {
        self.runs().find(|run| (run.backup.ended..=run.until).contains(&time)).ok_or_else(|| {
            let damage: String = self.catalog.unusable.values().take(1).map(|cause| format!(", and {cause}")).collect();
            format!("restore.time can't be reached: {}{damage}", self.describe_window())
        })
    }

    fn describe_window(&self) -> String {
        let text = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Secs, true);
        match self.window() {
            Some(Window { from, to }) => format!("the archive covers {} to {}", text(from), text(to)),
            None => "no backup has archived logs after it, so only restore.backup works".into(),
        }
    }

    fn names(&self) -> String {
        let names: Vec<_> = self.catalog.backups.iter().take(5).map(|backup| backup.name.as_str()).collect();
        if names.is_empty() { "a backup, once there is one".into() } else { format!("one of {}", names.join(", ")) }
    }
}
