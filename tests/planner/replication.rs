//! Single decisions about the record. The simulation checks how they add up.

use std::time::Duration;

use database_operator::api::{Durability, Engine};
use database_operator::plan::replication::{Cluster, Decision, Request, decide};
use database_operator::plan::{self};
use database_operator::protocol::{
    Beat, ChangeKind, Epoch, Fork, Gap, Head, MemberId, MemberState, Ordinal, Position, Record, Role, ServerState,
};

use crate::world::{World, id, record};

type Change = fn(&mut Cluster);

fn check(table: &[(&str, u8, Change, &str)]) {
    for (what, size, change, expected) in table {
        let mut cluster = plan::plan(&World::healthy(*size).0).facts.cluster;
        change(&mut cluster);
        let decision = match decide(&cluster) {
            Decision::Write(Record { epoch, primary, voters, acks, enforce, change, .. }) => {
                let target =
                    change.and_then(|change| change.target).map(|id| format!(" to {id:?}")).unwrap_or_default();
                let (voters, members) = (voters.len(), enforce.members.len());
                format!("epoch {epoch} {primary:?}{target}, {acks} of {voters}, enforce {} of {members}", enforce.acks)
            }
            other => format!("{other:?}"),
        };
        assert!(decision.starts_with(expected), "{what}: got {decision}, wanted {expected}");
    }
}

fn state(cluster: &mut Cluster, ordinal: Ordinal) -> &mut MemberState {
    cluster.members.get_mut(&ordinal).unwrap().state.as_mut().unwrap()
}

fn silence(cluster: &mut Cluster, ordinal: Ordinal) {
    cluster.members.get_mut(&ordinal).unwrap().silence = Duration::from_secs(60);
}

fn lose_primary(cluster: &mut Cluster) {
    silence(cluster, 0);
    (1..cluster.replicas).for_each(|ordinal| state(cluster, ordinal).primary_silent = true);
}

fn empty(cluster: &mut Cluster, ordinal: Ordinal) {
    let old = state(cluster, ordinal).clone();
    let id = MemberId(0x10 + u64::from(ordinal));
    *state(cluster, ordinal) = MemberState {
        id,
        has_data: false,
        record: None,
        server: ServerState::Stopped,
        role: Role::None,
        marker: None,
        ..old
    };
}

/// With a trial that began so many seconds ago.
fn ask_for_switchover(cluster: &mut Cluster, trial: Option<i64>) {
    cluster.switchover_to = Some(Request { ordinal: 2, epoch: Epoch(1) });
    cluster.record.as_mut().unwrap().trial = trial.map(|age| cluster.now - chrono::TimeDelta::seconds(age));
}

fn head(epoch: u32, position: u64) -> Head {
    Head { epoch: Epoch(epoch), position: Position(position) }
}

/// Epoch 3 is recorded, and only these members answer, fenced.
fn fenced(cluster: &mut Cluster, reports: &[(Ordinal, Head)]) {
    let fencing = Record { epoch: Epoch(3), primary: None, previous: Some(id(0)), ..record(cluster.replicas) };
    for ordinal in 0..cluster.replicas {
        match reports.iter().find(|(own, _)| *own == ordinal) {
            Some((_, head)) => {
                let state = state(cluster, ordinal);
                (state.record, state.role) = (Some(fencing.clone()), Role::Fenced { head: *head });
            }
            None => silence(cluster, ordinal),
        }
    }
    cluster.record = Some(fencing);
}

#[test]
fn starts_only_when_every_volume_has_been_seen() {
    fn blank(cluster: &mut Cluster) {
        cluster.record = None;
        (0..3).for_each(|ordinal| empty(cluster, ordinal));
    }
    fn lose_record_and_delete(cluster: &mut Cluster, claims: std::ops::Range<u8>) {
        cluster.record = None;
        cluster.members.range_mut(claims).for_each(|(_, member)| member.claim_deleted = true);
    }
    check(&[
        ("all are empty", 3, blank, "epoch 1 Some(#10), 0 of 1"),
        (
            "one is unseen",
            3,
            |c| {
                blank(c);
                silence(c, 2)
            },
            "Wait(Unseen([2]))",
        ),
        (
            "one has data of unknown origin",
            3,
            |c| {
                blank(c);
                state(c, 1).has_data = true
            },
            "Wait(MixedData([1]))",
        ),
        ("the record is lost", 3, |c| c.record = None, "epoch 3 None, 0 of 3"),
        ("the record is another Database's", 3, |c| c.uid = "new".into(), "epoch 3 None, 0 of 3"),
        (
            "the record is lost, and one claim is deleted",
            3,
            |c| lose_record_and_delete(c, 1..2),
            "epoch 3 None, 0 of 3",
        ),
        (
            "the record is lost, and all claims are deleted",
            3,
            |c| lose_record_and_delete(c, 0..3),
            "epoch 3 None, 0 of 3",
        ),
        (
            "the record is lost, and a member that is scaled away is about to stop",
            3,
            |c| {
                c.replicas = 2;
                lose_record_and_delete(c, 2..3)
            },
            "Wait(Unseen([2]))",
        ),
        (
            "the claims of an earlier Database are going",
            3,
            |c| {
                c.uid = "new".into();
                lose_record_and_delete(c, 0..3)
            },
            "Wait(Unseen([0, 1, 2]))",
        ),
        (
            "the record and a volume are lost",
            3,
            |c| {
                c.record = None;
                empty(c, 1)
            },
            "Wait(LostMembers { pods: [1]",
        ),
        ("all volumes are lost but not the record", 3, |c| (0..3).for_each(|n| empty(c, n)), "Wait(VotersLost"),
    ]);
}

#[test]
fn fails_over_only_when_the_election_can_finish() {
    check(&[
        ("all is well", 3, |_| {}, "Keep"),
        (
            "the server is dead",
            3,
            |c| {
                state(c, 0).server = ServerState::Stopped;
                state(c, 0).role = Role::None
            },
            "epoch 2 None, 1 of 3",
        ),
        ("nobody hears the primary", 3, lose_primary, "epoch 2 None, 1 of 3"),
        ("only the operator doesn't hear it", 3, |c| silence(c, 0), "Wait(PrimaryStarting"),
        (
            "a replica that may hold a commit is silent too",
            3,
            |c| {
                lose_primary(c);
                silence(c, 1)
            },
            "Wait(TooFewVoters",
        ),
        (
            "five lose two",
            5,
            |c| {
                lose_primary(c);
                silence(c, 1)
            },
            "epoch 2 None, 2 of 5",
        ),
        ("a lone member", 1, lose_primary, "Wait(NoSynchronousCopy"),
        (
            "a person forces it",
            3,
            |c| {
                lose_primary(c);
                silence(c, 1);
                c.force_promote = Some(Request { ordinal: 2, epoch: Epoch(1) })
            },
            "epoch 2 None, 0 of 1",
        ),
        (
            "a spent request",
            3,
            |c| {
                lose_primary(c);
                silence(c, 1);
                c.force_promote = Some(Request { ordinal: 2, epoch: Epoch(0) })
            },
            "Wait(TooFewVoters",
        ),
        (
            "force while the primary works",
            3,
            |c| c.force_promote = Some(Request { ordinal: 2, epoch: Epoch(1) }),
            "Keep",
        ),
        ("a switchover", 3, |c| ask_for_switchover(c, Some(0)), "epoch 1 Some(#0) to #2"),
        ("but a trial comes first", 3, |c| ask_for_switchover(c, None), "epoch 1 Some(#0), "),
        ("and is repeated if it took too long", 3, |c| ask_for_switchover(c, Some(4)), "epoch 1 Some(#0), "),
        (
            "but not to the end by a pod that is stopping",
            3,
            |c| {
                ask_for_switchover(c, Some(16));
                state(c, 2).marker.as_mut().unwrap().revision -= 1;
                state(c, 0).leaving = true
            },
            "epoch 1 Some(#0) to #2",
        ),
        (
            "and waited for while the target lags",
            3,
            |c| {
                ask_for_switchover(c, Some(4));
                state(c, 2).marker.as_mut().unwrap().revision -= 1
            },
            "Keep",
        ),
        (
            "a switchover to a silent member",
            3,
            |c| {
                silence(c, 2);
                c.switchover_to = Some(Request { ordinal: 2, epoch: Epoch(1) })
            },
            "Keep",
        ),
    ]);
}

/// The election began longer ago than the stall timeout.
fn stall(cluster: &mut Cluster, kind: ChangeKind) {
    let since = cluster.now - chrono::TimeDelta::seconds(10);
    let change = database_operator::protocol::Change { kind, cause: String::new(), since, target: None };
    cluster.record.as_mut().unwrap().change = Some(change);
}

#[test]
fn a_recovery_that_waits_for_data_of_another_version_names_the_best_member() {
    fn with_stopped_data(cluster: &mut Cluster, engine: Engine, [wanted, held]: [&str; 2]) {
        fenced(cluster, &[(0, head(1, 6)), (1, head(1, 5)), (2, head(1, 1))]);
        stall(cluster, ChangeKind::Recovery);
        let record = cluster.record.as_mut().unwrap();
        (record.acks, record.previous, record.series, cluster.engine) = (0, None, Some(wanted.into()), engine);
        let old = state(cluster, 2);
        (old.role, old.server, old.data.series) = (Role::None, ServerState::Stopped, Some(held.into()));
    }
    fn forcing(cluster: &mut Cluster, ordinal: Ordinal) {
        with_stopped_data(cluster, Engine::Postgresql, ["18", "17"]);
        cluster.force_promote = Some(Request { ordinal, epoch: Epoch(3) });
    }
    let stuck = "Wait(CannotFence { pods: [2], furthest: Some(0)";
    check(&[
        ("PostgreSQL opens no older data", 3, |c| with_stopped_data(c, Engine::Postgresql, ["18", "17"]), stuck),
        ("MySQL converts it", 3, |c| with_stopped_data(c, Engine::Mysql, ["8.4", "8.0"]), "Wait(Fencing)"),
        ("but opens no newer data", 3, |c| with_stopped_data(c, Engine::Mysql, ["8.0", "8.4"]), stuck),
        ("the best member can be forced", 3, |c| forcing(c, 0), "epoch 4 None, 0 of 1"),
        ("the one that never starts can't", 3, |c| forcing(c, 2), stuck),
    ]);
}

#[test]
fn elects_a_member_that_has_every_commit() {
    check(&[
        ("the highest position", 3, |c| fenced(c, &[(1, head(1, 5)), (2, head(1, 6))]), "epoch 3 Some(#2)"),
        ("the epoch before the position", 3, |c| fenced(c, &[(1, head(2, 5)), (2, head(1, 9))]), "epoch 3 Some(#1)"),
        (
            "one that keeps failing only if no other can",
            3,
            |c| {
                fenced(c, &[(1, head(1, 5)), (2, head(1, 5))]);
                (state(c, 1).open, state(c, 1).problem) = (false, Some("can't admit clients".into()))
            },
            "epoch 3 Some(#2)",
        ),
        (
            "a person can end an election that a voter holds up",
            3,
            |c| {
                fenced(c, &[(1, head(1, 5)), (2, head(1, 5))]);
                (state(c, 2).role, state(c, 2).problem) = (Role::None, Some("it doesn't apply".into()));
                stall(c, ChangeKind::Failover);
                c.force_promote = Some(Request { ordinal: 1, epoch: Epoch(3) })
            },
            "epoch 4 None, 0 of 1",
        ),
        ("one report is too few", 3, |c| fenced(c, &[(1, head(1, 5))]), "Wait(TooFewVoters"),
        ("but the previous primary's is enough", 3, |c| fenced(c, &[(0, head(1, 5))]), "epoch 3 Some(#0)"),
        (
            "a report of an older epoch",
            3,
            |c| {
                fenced(c, &[(1, head(1, 5)), (2, head(1, 5))]);
                state(c, 2).record = Some(record(3))
            },
            "Wait(Fencing)",
        ),
    ]);
}

#[test]
fn changes_the_quorum_in_the_safe_order() {
    check(&[
        (
            "Required lets commits wait",
            3,
            |c| {
                silence(c, 1);
                silence(c, 2)
            },
            "Keep",
        ),
        ("Preferred records fewer copies first", 2, |c| silence(c, 1), "epoch 1 Some(#0), 0 of 2, enforce 0 of 1"),
        (
            "but not when the operator is about to miss the primary too",
            2,
            |c| {
                state(c, 1).primary_silent = true;
                c.members.get_mut(&0).unwrap().silence = Duration::from_millis(2700);
            },
            "Keep",
        ),
        ("nor later", 2, lose_primary, "epoch 2 None, 1 of 2"),
        ("only if it hears the primary", 2, |c| state(c, 1).primary_silent = true, "epoch 1 Some(#0), 0 of 2"),
        (
            "and not for a primary that is gone",
            3,
            |c| {
                c.durability = Durability::Preferred;
                (0..3).for_each(|n| silence(c, n))
            },
            "Wait(TooFewVoters",
        ),
        (
            "more copies are enforced first",
            2,
            |c| {
                let r = c.record.as_mut().unwrap();
                (r.acks, r.enforce.acks) = (0, 0)
            },
            "epoch 1 Some(#0), 0 of 2, enforce 1 of 1",
        ),
        (
            "and recorded after the marker",
            2,
            |c| c.record.as_mut().unwrap().acks = 0,
            "epoch 1 Some(#0), 1 of 2, enforce 1 of 1",
        ),
        (
            "and not before",
            2,
            |c| {
                let r = c.record.as_mut().unwrap();
                (r.acks, r.revision) = (0, 10)
            },
            "Keep",
        ),
        (
            "a wiped replica stops acknowledging before it stops voting",
            3,
            |c| empty(c, 2),
            "epoch 1 Some(#0), 1 of 3, enforce 1 of 1",
        ),
    ]);
}

#[test]
fn data_has_diverged_unless_it_is_a_beginning_of_the_primarys() {
    // Epoch 2's primary wrote alone, and epoch 3's was elected from epoch 1 without it.
    let forks = [(2, head(1, 100)), (3, head(1, 120)), (4, head(3, 150))].map(|(epoch, from)| Fork {
        epoch: Epoch(epoch),
        from,
        beat: None,
    });
    let record = Record { epoch: Epoch(4), forks: forks.into(), ..record(3) };
    for (data, continues) in [
        (head(4, 999), true),
        (head(3, 150), true),
        (head(3, 151), false),
        (head(2, 101), false),
        (head(1, 120), true),
        (head(1, 121), false),
    ] {
        assert_eq!(record.continues(data), continues, "{data:?}");
    }
}

#[test]
fn snapshots_of_which_the_primarys_is_the_oldest_come_back_without_a_person() {
    let mut cluster = plan::plan(&World::healthy(3).0).facts.cluster;
    cluster.record = None;
    state(&mut cluster, 0).gaps = vec![Gap { after: Beat(10), before: Beat(99), served: false }];
    while let Decision::Write(next) = decide(&cluster) {
        for ordinal in 0..3 {
            let (state, position) = (state(&mut cluster, ordinal), 10 + ordinal);
            (state.role, state.beat) = (Role::Fenced { head: head(1, position.into()) }, Some(Beat(position.into())));
            state.record = Some(next.clone());
        }
        cluster.record = Some(next);
    }
    let record = cluster.record.unwrap();
    assert_eq!((record.primary, record.rolled_back), (Some(id(2)), [id(0)].into()));
}
