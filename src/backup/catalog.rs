//! Takes the files of one archive, and gives its backups and its logs.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, NaiveDateTime, Utc};
use serde::{Deserialize, Serialize};

use super::store::{Listing, Store};
use super::{Error, Result};
use crate::api::Engine;
use crate::protocol::{Epoch, Fork, GtidSet, Head, Position};

pub const FORMAT: u32 = 1;
pub const BACKUPS: &str = "backups";
const LOGS: &str = "logs";
/// Written last and removed first, so a directory without it is no backup.
pub const MANIFEST_FILE: &str = "backup.json";
const PIECE_TIME: &str = "%Y%m%dT%H%M%S%.3fZ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    pub name: String,
    pub engine: Engine,
    pub version: String,
    /// The image that made it, and so can open it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The host that was copied.
    pub member: String,
    pub started: DateTime<Utc>,
    pub ended: DateTime<Utc>,
    /// Its data ends in this epoch, somewhere between the two positions.
    pub epoch: Epoch,
    pub from: Position,
    pub to: Position,
    pub file: String,
    pub size: u64,
    pub sha256: String,
    pub verified: bool,
    /// The data was made with MySQL's `lower_case_table_names`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lower_case_names: bool,
    /// MySQL's transactions that the data may hold, and that are no part of the history. Not in the earliest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strays: Option<GtidSet>,
}

impl Manifest {
    pub fn data_file(&self) -> String {
        format!("{BACKUPS}/{}/{}", self.name, self.file)
    }

    pub fn own_file(&self) -> String {
        manifest_file(&self.name)
    }

    /// An empty file, which is there if the logs from the previous backup to this one failed their verification.
    pub fn damage_file(&self) -> String {
        format!("{BACKUPS}/{}/logs-damaged", self.name)
    }
}

fn manifest_file(backup: &str) -> String {
    format!("{BACKUPS}/{backup}/{MANIFEST_FILE}")
}

/// A stretch of the log, in one file. Its name says all that is here.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub from: Position,
    pub to: Position,
    /// That of the primary which archived it.
    pub epoch: Epoch,
    /// The log up to its end holds a commit of this time or later.
    pub time: DateTime<Utc>,
    pub extension: String,
    pub size: u64,
}

impl Piece {
    pub fn file(&self) -> String {
        let Self { from, to, epoch, time, extension, .. } = self;
        format!("{LOGS}/{:016x}-{:016x}-{epoch}-{}.{extension}", from.0, to.0, time.format(PIECE_TIME))
    }

    fn parse(file: &str, size: u64) -> Option<Self> {
        let [from, to, epoch, rest] = fields(file.strip_prefix(LOGS)?.strip_prefix('/')?)?;
        let (time, extension) = NaiveDateTime::parse_and_remainder(rest, PIECE_TIME).ok()?;
        let extension = extension.strip_prefix('.').filter(|text| ["tar.zst", "tar.zst.age"].contains(text))?.into();
        let (from, to, epoch) = (position(from)?, position(to)?, Epoch(epoch.parse().ok()?));
        Some(Self { from, to, epoch, time: time.and_utc(), extension, size }).filter(|piece| piece.file() == file)
    }
}

/// The empty file which says where an epoch left an earlier one.
pub fn fork_file(Fork { epoch, from, .. }: &Fork) -> String {
    format!("{LOGS}/fork-{epoch}-{}-{:016x}", from.epoch, from.position.0)
}

fn parse_fork(file: &str) -> Option<(Epoch, Head)> {
    let [epoch, parent, at] = fields(file.strip_prefix(LOGS)?.strip_prefix("/fork-")?)?;
    Some((Epoch(epoch.parse().ok()?), Head { epoch: Epoch(parent.parse().ok()?), position: position(at)? }))
}

fn fields<const N: usize>(name: &str) -> Option<[&str; N]> {
    name.split('-').collect::<Vec<_>>().try_into().ok()
}

fn position(hex: &str) -> Option<Position> {
    u64::from_str_radix(hex, 16).ok().map(Position)
}

/// The archives that have a backup, in a Database's directory. `only` spares listing the others.
pub async fn archives_with_backups(database: &Store, only: Option<&str>) -> Result<BTreeSet<String>> {
    let files = database.list(&only.map_or(String::new(), |archive| format!("{archive}/{BACKUPS}"))).await?;
    let archive = |file: &String| match file.split('/').collect::<Vec<_>>()[..] {
        [archive, BACKUPS, _, MANIFEST_FILE] => Some(archive.to_owned()),
        _ => None,
    };
    Ok(files.keys().filter_map(archive).collect())
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The good ones, newest first.
    pub backups: Vec<Manifest>,
    /// Why each other that has a manifest can't be used. These are never removed.
    pub unusable: BTreeMap<String, String>,
    /// The files of each that has none.
    pub unfinished: BTreeMap<String, Vec<String>>,
    /// The backups that have a `Manifest::damage_file`.
    pub after_damage: BTreeSet<String>,
    pub pieces: Vec<Piece>,
    pub forks: BTreeMap<Epoch, Head>,
}

impl Catalog {
    pub async fn load(store: &Store) -> Result<Self> {
        let mut catalog = Self::default();
        catalog.load_backups(store).await?;
        catalog.load_logs(store).await?;
        Ok(catalog)
    }

    pub async fn load_logs(&mut self, store: &Store) -> Result<()> {
        self.load_logs_from(store, Position(0)).await
    }

    /// All the forks, and the pieces that begin at `from` or later.
    pub async fn load_logs_from(&mut self, store: &Store, from: Position) -> Result<()> {
        let after = (from > Position(0)).then(|| format!("{LOGS}/{:016x}", from.0));
        let files = store.list_after(LOGS, after.as_deref()).await?;
        self.pieces = files.iter().filter_map(|(file, size)| Piece::parse(file, *size)).collect();
        self.forks = files.keys().filter_map(|file| parse_fork(file)).collect();
        Ok(())
    }

    /// A manifest never changes, so one that is known is not read again.
    pub async fn load_backups(&mut self, store: &Store) -> Result<()> {
        let files = store.list(BACKUPS).await?;
        let known = std::mem::take(&mut self.backups);
        (self.unusable, self.unfinished) = Default::default();
        let directory =
            |file: &String| Some(file.strip_prefix(BACKUPS)?.strip_prefix('/')?.split_once('/')?.0.to_owned());
        for name in files.keys().filter_map(directory).collect::<BTreeSet<_>>() {
            if !files.contains_key(&manifest_file(&name)) {
                let its_files = files.keys().filter(|file| directory(file).as_ref() == Some(&name)).cloned().collect();
                self.unfinished.insert(name, its_files);
                continue;
            }
            let manifest = match known.iter().find(|manifest| manifest.name == name) {
                Some(manifest) => Ok(manifest.clone()),
                None => read_manifest(store, &name).await,
            };
            match manifest.and_then(|manifest| check_whole(manifest, &files)) {
                Ok(manifest) => self.backups.push(manifest),
                Err(error @ (Error::Damaged { .. } | Error::Missing(_) | Error::Refused(_))) => {
                    self.unusable.insert(name, error.to_string());
                }
                Err(error) => return Err(error),
            }
        }
        let damaged = self.backups.iter().filter(|backup| files.contains_key(&backup.damage_file()));
        self.after_damage = damaged.map(|backup| backup.name.clone()).collect();
        self.backups.sort_by_key(|manifest| std::cmp::Reverse((manifest.ended, manifest.name.clone())));
        Ok(())
    }
}

async fn read_manifest(store: &Store, name: &str) -> Result<Manifest> {
    let file = manifest_file(name);
    let damaged = |cause: String| Error::Damaged { file: file.clone(), cause };
    let json: serde_json::Value = store.read_json(&file).await?;
    if let Some(format) = json["format"].as_u64().filter(|format| *format > FORMAT.into()) {
        return Err(Error::Refused(format!("the backup {name} is of format {format}, which needs a newer operator")));
    }
    let manifest: Manifest = serde_json::from_value(json).map_err(|error| damaged(error.to_string()))?;
    if manifest.name == name { Ok(manifest) } else { Err(damaged("it names another backup".into())) }
}

fn check_whole(manifest: Manifest, files: &Listing) -> Result<Manifest> {
    let file = manifest.data_file();
    match files.get(&file) {
        Some(size) if *size == manifest.size => Ok(manifest),
        Some(size) => Err(Error::Damaged { file, cause: format!("it has {size} bytes, not {}", manifest.size) }),
        None => Err(Error::Missing(file)),
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_name_gives_back_what_it_was_made_of_and_an_altered_one_never_names_another_file() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let (from, to, epoch) = (Position(random.random()), Position(random.random()), Epoch(random.random()));
            let time = DateTime::from_timestamp_millis(random.random_range(0..1 << 42)).unwrap();
            let piece = Piece { from, to, epoch, time, extension: "tar.zst.age".into(), size: 1 };
            let fork = Fork { epoch, from: Head { epoch: Epoch(random.random()), position: from }, beat: None };
            assert_eq!((Piece::parse(&piece.file(), 1), parse_fork(&piece.file())), (Some(piece.clone()), None));
            assert_eq!(parse_fork(&fork_file(&fork)), Some((epoch, fork.from)));

            let mut altered = piece.file();
            altered.insert(random.random_range(0..altered.len()), random.random_range('+'..='é'));
            assert!(Piece::parse(&altered, 1).is_none_or(|other| other.file() == altered), "{altered}");
        }
    }
}
