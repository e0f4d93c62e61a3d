//! When a Database stops and begins to take writes, and which archive a standby's member goes on with.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use database_operator::backup::catalog::Catalog;
use database_operator::backup::history::History;
use database_operator::backup::standby::relation::{self, Relation};
use database_operator::backup::swaps::Swaps;
use database_operator::plan::replication::{Blocked, Cluster, Decision, Request, StandbyRequest, decide};
use database_operator::plan::{self};
use database_operator::protocol::{
    Ancestor, ArchiveState, ChangeKind, Epoch, Handover, Head, Holding, Lineage, MemberState, Ordinal, Position,
    Record, Role, Site, StandbyState, StandbyStep,
};
use serde_json::json;

use crate::world::{NOW, World, id};

fn head(epoch: u32, position: u64) -> Head {
    Head { epoch: Epoch(epoch), position: Position(position) }
}

fn lineage(archive: &str, ancestors: &[(&str, u32)]) -> Lineage {
    let ancestor = |(archive, epoch): &(&str, u32)| Ancestor { archive: archive.to_string(), left_at: Epoch(*epoch) };
    Lineage { archive: archive.into(), ancestors: ancestors.iter().map(ancestor).collect() }
}

fn site(bucket: &str) -> Site {
    Site { database: "ns/db".into(), bucket: Some(bucket.into()) }
}

fn state(cluster: &mut Cluster, ordinal: Ordinal) -> &mut MemberState {
    cluster.members.get_mut(&ordinal).unwrap().state.as_mut().unwrap()
}

/// Takes the next write, which every member then stores.
fn write(cluster: &mut Cluster) -> Record {
    let Decision::Write(record) = decide(cluster) else { panic!("{:?}", decide(cluster)) };
    (0..3).for_each(|ordinal| state(cluster, ordinal).record = Some(record.clone()));
    cluster.record.insert(record).clone()
}

/// Pod 0 was the primary, and is to archive the end of its log. The replicas have `received` that far.
fn closing(received: u64) -> Cluster {
    let mut cluster = plan::plan(&World::healthy(3).0).facts.cluster;
    (cluster.site, cluster.standby) = (site("here"), Some(StandbyRequest { source: site("there"), obstacle: None }));
    assert!(write(&mut cluster).handing_over());
    state(&mut cluster, 0).role = Role::None;
    write(&mut cluster);
    (1..3).for_each(|ordinal| state(&mut cluster, ordinal).role = Role::Fenced { head: head(1, received) });
    assert_eq!(decide(&cluster), Decision::Wait(Blocked::Fencing));
    state(&mut cluster, 0).role = Role::Fenced { head: head(1, 100) };
    let record = write(&mut cluster);
    assert_eq!((record.primary, record.closing().unwrap().member), (None, id(0)));
    cluster
}

/// The members have followed the other site up to these positions, and `spec.standby` is removed.
fn awaiting(positions: [u64; 3], successor: Option<Site>) -> Cluster {
    let mut cluster = closing(100);
    state(&mut cluster, 0).archive = Some(ArchiveState { has_handed_over: true, ..ArchiveState::default() });
    write(&mut cluster);
    for (ordinal, position) in (0..).zip(positions) {
        let until = cluster.now + TimeDelta::seconds(position.cast_signed());
        let holding = Holding {
            lineage: lineage("other", &[("archive", 2)]),
            head: head(5, position),
            newest_epoch: Epoch(5),
            until,
        };
        let successor = successor.clone().filter(|_| position == 900);
        let report =
            StandbyState { step: StandbyStep::Following, holding: Some(holding), successor, ..StandbyState::default() };
        state(&mut cluster, ordinal).standby = Some(report);
    }
    write(&mut cluster);
    cluster.standby = None;
    cluster
}

fn force(cluster: &mut Cluster) -> Record {
    cluster.force_promote = Some(Request { ordinal: 1, epoch: decide_epoch(cluster) });
    write(cluster)
}

fn decide_epoch(cluster: &Cluster) -> Epoch {
    let Decision::Wait(blocked) = decide(cluster) else { panic!("{:?}", decide(cluster)) };
    blocked.forceable_epoch().unwrap()
}

#[test]
fn it_takes_writes_until_its_archive_could_be_taken_over() {
    let bucket = json!({"bucket": "b"});
    let mut world = World::healthy(3);
    world.edit(json!({"spec": {"standby": {"s3": bucket, "source": {"name": "other"}}}}));
    world.settle();
    assert!(world.status().condition("Stalled").unwrap().message.contains("give spec.backup a bucket"));
    world.edit(json!({"spec": {"backup": {"s3": bucket}}}));
    world.settle();
    let status = world.status();
    assert!(status.is("Available") && status.replication.as_ref().unwrap().change.is_none());
    assert!(status.condition("Reconciling").unwrap().message.contains("waits for archiving to work"));
}

#[test]
fn only_a_member_with_the_same_log_closes_in_anothers_place_and_only_a_person_takes_that_back() {
    for (received, stands_in) in [(100, true), (90, false)] {
        let mut cluster = closing(received);
        cluster.members.get_mut(&0).unwrap().connected = false;
        assert_eq!(matches!(decide(&cluster), Decision::Write(_)), stands_in);
        if stands_in {
            assert_eq!(write(&mut cluster).closing().unwrap().member, id(1));
        }
        cluster.standby = None;
        let record = force(&mut cluster);
        assert_eq!((record.archive_id(), record.voters.len()), ("fresh", 2));
        assert!(record.standby.is_none() && record.rolled_back.contains(&id(0)));
    }
}

#[test]
fn it_takes_over_only_by_a_handover_that_names_it_and_that_its_members_have_reached() {
    let nameless = Site { bucket: None, ..site("") };
    for (own, positions, successor) in [
        (site("here"), [900; 3], None),
        (site("here"), [900; 3], Some(site("third"))),
        (nameless, [900; 3], Some(site("here"))),
        (site("here"), [900, 800, 900], Some(site("here"))),
    ] {
        let cluster = Cluster { site: own, ..awaiting(positions, successor) };
        assert!(matches!(decide(&cluster), Decision::Wait(Blocked::AwaitingHandover { .. })));
    }
    let record = write(&mut awaiting([900; 3], Some(site("here"))));
    assert_eq!((record.epoch, record.voters.len(), record.acks), (Epoch(6), 3, 1));
    assert_eq!(record.lineage(), lineage("fresh", &[("archive", 2), ("other", 6)]));
}

#[test]
fn a_forced_promotion_elects_the_furthest_and_clones_one_that_is_not_accounted_for() {
    let mut cluster = awaiting([700, 600, 800], None);
    cluster.members.get_mut(&2).unwrap().connected = false;
    let record = force(&mut cluster);
    assert_eq!(record.change.unwrap().kind, ChangeKind::ForcedPromotion);
    assert_eq!((Vec::from_iter(record.voters.into_values()), record.rolled_back), (vec![0], [id(2)].into()));
}

#[test]
fn data_goes_on_only_in_an_archive_that_left_it_where_it_ends_or_later() {
    let catalog = Catalog { forks: [(Epoch(3), head(2, 100))].into(), ..Catalog::default() };
    let (held, child) = (lineage("a", &[]), lineage("b", &[("a", 3)]));
    for (head, source, is_spent, expected) in [
        (Some(head(2, 100)), &child, false, Relation::GoesOn),
        (Some(head(2, 101)), &child, false, Relation::Diverged),
        (Some(head(3, 100)), &child, false, Relation::Diverged),
        (None, &child, false, Relation::Diverged),
        (Some(head(2, 101)), &child, true, Relation::NotYetPromoted),
        (Some(head(2, 100)), &lineage("z", &[]), false, Relation::Unrelated),
    ] {
        assert_eq!(relation::of(&held, head, source, &History::of(&catalog), is_spent), expected, "{head:?}");
    }
}

#[test]
fn a_handover_from_before_its_own_is_spent() {
    let now: DateTime<Utc> = NOW.parse().unwrap();
    let (source, handover) = (lineage("a", &[]), Handover { head: head(1, 1), at: now, successor: site("here") });
    let is_spent = |held: &Lineage, closed_at| relation::is_spent(&source, Some(&handover), Some(held), closed_at);
    let later = lineage("b", &[("a", 2)]);
    assert!(is_spent(&source, Some(now)) && is_spent(&later, None));
    assert!(!is_spent(&later, Some(now - TimeDelta::seconds(1))) && !is_spent(&source, None));
}

#[test]
fn the_archive_to_follow_is_the_last_of_its_line_and_among_strangers_a_person_chooses() {
    let promoted = [lineage("drill", &[("a", 20)]), lineage("swap", &[("a", 22)])];
    let swaps =
        Swaps { ancestors: promoted.into_iter().map(|it| (it.archive, it.ancestors)).collect(), ..Swaps::default() };
    let current = |with_backups: &[&str], named, held: Option<&Lineage>| {
        let with_backups: BTreeSet<_> = with_backups.iter().map(ToString::to_string).collect();
        relation::current(&with_backups, &swaps, named, held)
            .map(|found| found.unwrap().archive)
            .map_err(|all| all.join(" "))
    };
    assert_eq!(current(&["a"], None, None).unwrap(), "swap");
    assert_eq!(current(&["a", "z"], None, None).unwrap_err(), "drill swap z");
    assert_eq!(current(&["a", "z"], Some("a"), None).unwrap(), "swap");
    assert_eq!(current(&["a", "z"], None, Some(&lineage("z", &[]))).unwrap(), "z");
}
