//! Members beyond the five that vote, and what an autoscaler sees and may do.

use database_operator::api::ConditionType::SpecUnused;
use database_operator::api::names::READS_LABEL;
use database_operator::plan::{self, Step};
use database_operator::protocol::{Capability, Configuration, Ordinal, Record, digest};
use kube::ResourceExt;
use serde_json::json;

use crate::world::{World, id};

fn record(world: &World) -> Record {
    world.status().replication.unwrap()
}

fn measured(world: &World) -> Vec<Ordinal> {
    let pods = world.0.children.member_pods();
    pods.filter(|(_, pod)| pod.labels()[READS_LABEL] == "true").map(|(ordinal, _)| ordinal).collect()
}

#[test]
fn sixteen_members_are_ready_with_five_votes() {
    let status = World::healthy(16).status();
    assert!(status.is("Ready") && !status.is("Degraded"), "{:?}", status.conditions);
    let (record, readers) = (status.replication.unwrap(), status.members.iter().filter(|it| it.reader).count());
    assert_eq!((status.ready_replicas, readers, record.voters.len(), record.enforce.acks), (16, 11, 5, 2));
}

#[test]
fn a_reader_takes_the_seat_of_a_lost_voter_which_counts_until_a_marker_shows_that_it_neednt() {
    let mut world = World::healthy(7);
    world.silence(2);
    world.pass();
    let seated = record(&world);
    assert_eq!(seated.enforce.members, [1, 3, 4, 5].map(id).into());
    assert_eq!((seated.voters.len(), seated.enforce.readers.len()), (6, 1));
    for ordinal in [0, 1, 3] {
        assert_eq!(record(&world).voters.len(), 6);
        world.state(ordinal).marker = Some(seated.stamp());
    }
    assert_eq!(Vec::from_iter(record(&world).voters.into_values()), [0, 1, 3, 4, 5]);
}

#[test]
fn only_replicas_that_serve_reads_and_nothing_else_are_measured() {
    assert_eq!(measured(&World::healthy(1)), [0]);
    let mut world = World::healthy(4);
    assert_eq!(measured(&world), [1, 2, 3]);
    assert!(world.status().read_selector.unwrap().ends_with(&format!("{READS_LABEL}=true")));

    (world.state(3).open, world.state(3).donor) = (false, Some(1));
    world.settle();
    assert_eq!(measured(&world), [2]);
    let Step::Send(orders) = &plan::plan(&world.0).steps[0] else { panic!("the orders come first") };
    assert_eq!(orders.donors, [1, 2]);
}

#[test]
fn an_autoscaler_takes_no_member_below_three_and_a_person_may() {
    for (size, manager, kept) in
        [(5, "kube-controller-manager", 3), (2, "kube-controller-manager", 2), (5, "kubectl", 1)]
    {
        let mut world = World::healthy(size);
        let by = json!([{"manager": manager, "subresource": "scale"}]);
        world.edit(json!({"metadata": {"managedFields": by}, "spec": {"replicas": 1}}));
        assert_eq!(world.0.desired.replicas, kept);
        world.settle();
        let unused = world.status().condition(SpecUnused).map(|condition| condition.message.clone());
        assert_eq!(unused.is_some_and(|message| message.contains("raise its minReplicas")), kept > 1);
    }
}

#[test]
fn servers_of_an_earlier_release_are_given_room_before_any_reader_is_made() {
    let mut world = World::healthy(5);
    let running = Configuration { parameters: Some(digest(&Default::default())), ..Configuration::default() };
    (0..5).for_each(|ordinal| world.state(ordinal).configuration = Some(running.clone()));
    world.state(4).capabilities.remove(&Capability::Readers);
    world.edit(json!({"spec": {"replicas": 6}}));
    world.settle();
    let cluster = plan::plan(&world.0).facts.cluster;
    assert!(cluster.members[&4].outdated && record(&world).requires.is_empty());

    world.state(4).capabilities = Capability::all();
    world.settle();
    assert!(plan::plan(&world.0).facts.cluster.settings.room_for_readers);
    assert!(!world.0.children.claims.contains_key("data-db-5") && !world.status().is("Ready"));

    (0..5).for_each(|ordinal| world.state(ordinal).configuration.as_mut().unwrap().room_for_readers = true);
    world.settle();
    assert!(world.0.children.claims.contains_key("data-db-5"));
}
