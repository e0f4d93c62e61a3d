//! What can be restored from an archive, and what retention leaves of it.

use chrono::{DateTime, TimeDelta, Utc};
use database_operator::backup::access::Target;
use database_operator::backup::catalog::{Catalog, Manifest, Piece};
use database_operator::backup::history::History;
use database_operator::backup::retention::expired;
use database_operator::protocol::{Epoch, Head, Position};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

fn hour(hour: u64) -> DateTime<Utc> {
    DateTime::UNIX_EPOCH + TimeDelta::days(100) + TimeDelta::hours(hour.cast_signed())
}

fn backup(epoch: u32, from: u64, to: u64, ended: u64) -> Manifest {
    let fixture: Manifest = serde_json::from_str(include_str!("../fixtures/backup-1.json")).unwrap();
    let (name, ended) = (format!("{ended:04}-{epoch}"), hour(ended));
    Manifest { name, epoch: Epoch(epoch), from: Position(from), to: Position(to), ended, ..fixture }
}

fn piece(epoch: u32, from: u64, to: u64, time: u64) -> Piece {
    let (from, to) = (Position(from), Position(to));
    Piece { from, to, epoch: Epoch(epoch), time: hour(time), extension: "tar.zst".into(), size: 1 }
}

/// The second epoch left the first at 20. The first's primary went on alone, and was even backed up.
fn forked() -> Catalog {
    Catalog {
        backups: vec![backup(1, 24, 25, 25), backup(1, 4, 5, 5)],
        pieces: vec![piece(1, 0, 10, 10), piece(1, 10, 20, 20), piece(1, 20, 30, 30), piece(2, 20, 28, 28)],
        forks: [(Epoch(2), Head { epoch: Epoch(1), position: Position(20) })].into(),
        ..Catalog::default()
    }
}

fn chosen(catalog: &Catalog, target: Target) -> String {
    let run = History::of(catalog).choose(&target);
    run.map_or_else(
        |refusal| refusal,
        |run| {
            run.pieces
                .iter()
                .fold(run.backup.name.clone(), |all, piece| format!("{all} {}:{}", piece.epoch, piece.to.0))
        },
    )
}

#[test]
fn what_a_replaced_primary_archived_alone_is_never_replayed() {
    let mut catalog = forked();
    assert_eq!(chosen(&catalog, Target::End), "0005-1 1:10 1:20 2:28");
    assert_eq!(chosen(&catalog, Target::Time(hour(26))), "0005-1 1:10 1:20 2:28");
    assert_eq!(chosen(&catalog, Target::Backup("0025-1".into())), "0025-1");
    assert!(chosen(&catalog, Target::Time(hour(29))).contains("can't be reached"));
    assert_eq!(History::of(&catalog).resume_at(), Position(28));
    catalog.pieces.pop();
    assert_eq!(History::of(&catalog).resume_at(), Position(19));
    catalog.forks.get_mut(&Epoch(2)).unwrap().position = Position(21);
    assert_eq!(History::of(&catalog).resume_at(), Position(19));
    catalog.backups.pop();
    assert!(History::of(&catalog).has_gap(), "no backup leads to the logs");
}

#[test]
fn a_gap_or_a_damaged_backup_is_never_passed_over_in_silence() {
    let mut catalog = forked();
    catalog.pieces.remove(1);
    assert!(History::of(&catalog).has_gap() && chosen(&catalog, Target::End).contains("are missing"));
    assert_eq!(History::of(&catalog).window().unwrap().to, hour(10));
    assert_eq!(chosen(&catalog, Target::Time(hour(8))), "0005-1 1:10");

    let catalog = Catalog { unusable: [("0026".into(), "it is torn".into())].into(), ..forked() };
    for target in [Target::End, Target::LatestBackup, Target::Backup("0026".into())] {
        assert!(chosen(&catalog, target).starts_with("it is torn"));
    }
    assert_eq!(chosen(&Catalog::default(), Target::End), "the source has no backup");
}

/// Ten days of hourly logs, with backups, gaps, and failovers that leave some of each behind.
fn random_catalog(random: &mut StdRng) -> Catalog {
    let (mut catalog, mut epoch, mut position) = (Catalog::default(), 1, 0);
    for time in 1..=240 {
        if random.random_ratio(1, 60) {
            catalog.pieces.push(piece(epoch, position, position + 50, time));
            catalog.backups.extend(random.random_bool(0.5).then(|| backup(epoch, position + 1, position + 2, time)));
            catalog.forks.insert(Epoch(epoch + 1), Head { epoch: Epoch(epoch), position: Position(position) });
            epoch += 1;
        }
        if random.random_ratio(1, 20) {
            catalog.backups.push(backup(epoch, position.saturating_sub(random.random_range(0..100)), position, time));
        }
        catalog.pieces.extend(random.random_ratio(79, 80).then(|| piece(epoch, position, position + 10, time)));
        position += 10;
    }
    catalog.backups.reverse();
    catalog
}

#[test]
fn retention_keeps_every_moment_of_its_days_and_the_newest_backup_and_little_else() {
    let (mut pruned_backups, mut restorable) = (0, 0);
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let (before, days) = (random_catalog(&mut random), random.random_range(1..8));
        let now = 240 + if seed % 10 == 0 { 1000 } else { 0 };
        let (gone, start) = (expired(&before, days, hour(now)), now - u64::from(days) * 24);
        let mut after = before.clone();
        after.backups.retain(|backup| !gone.backups.contains(&backup));
        after.pieces.retain(|piece| !gone.pieces.contains(&piece));
        pruned_backups += gone.backups.len();

        let (was, is) = (History::of(&before), History::of(&after));
        assert_eq!(after.backups.first(), before.backups.first(), "seed {seed}");
        for target in (start..=240).map(|time| Target::Time(hour(time))).chain([Target::End]) {
            restorable += usize::from(was.choose(&target).is_ok());
            assert_eq!(is.choose(&target).is_ok(), was.choose(&target).is_ok(), "seed {seed}: {target:?}");
        }
        // Two whole days before the anchor, nothing can still be needed.
        let anchor = after.backups.iter().find(|backup| backup.ended <= hour(start) && is.includes(backup));
        let oldest =
            after.backups.iter().map(|backup| backup.ended).chain(after.pieces.iter().map(|piece| piece.time)).min();
        assert!(anchor.is_none_or(|anchor| oldest > Some(anchor.ended - TimeDelta::days(2))), "seed {seed}");
        for time in was
            .window()
            .into_iter()
            .flat_map(|window| (0..=240).map(hour).filter(move |t| (window.from..=window.to).contains(t)))
        {
            assert!(was.choose(&Target::Time(time)).is_ok(), "seed {seed}: the window has {time}");
        }
    }
    assert!(pruned_backups > 1000 && restorable > 10_000, "{pruned_backups} {restorable}");
}
