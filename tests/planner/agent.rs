//! The agent's machine, in the cases that the simulator's model doesn't bring about.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use database_operator::agent::machine::{
    Action, Ended, Failure, FailureKind, MemberMachine, Outcome, Remembered, Surroundings,
};
use database_operator::api::Engine;
use database_operator::engine::{Fence, Observation};
use database_operator::protocol::{
    Assignment, Capability, Disk, Epoch, MemberState, Ordinal, Record, Release, Role, ServerState, Settings, Step,
    Upgrade, UpgradeProgress,
};

use crate::world::{id, record, serving};

const PRIMARY: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

/// One member of three, in sight of pod 0, which is the primary.
struct Member {
    machine: MemberMachine,
    around: Surroundings,
}

impl Member {
    fn stopped(ordinal: Ordinal) -> Self {
        let assignment =
            Assignment { record: record(3), settings: Settings { failover_timeout_ms: 3000, ..Settings::default() } };
        let volume = Remembered {
            id: id(ordinal),
            ordinal,
            has_data: true,
            format: Default::default(),
            assignment: Some(assignment),
            gaps: Vec::new(),
            set_aside: false,
        };
        let primary = Some((PRIMARY, Arc::new(serving(&record(3), 0)))).filter(|_| ordinal != 0);
        let around = Surroundings { primary, hears_operator: true, ..Surroundings::default() };
        Self { machine: MemberMachine::new(Engine::Mysql, "17.6".into(), volume), around }
    }

    fn running(ordinal: Ordinal) -> Self {
        let mut member = Self::stopped(ordinal);
        member.act(Action::Start { as_primary: ordinal == 0 }, Ok(Outcome::Done));
        member.see(Observation::default());
        member
    }

    fn following() -> Self {
        let mut member = Self::running(1);
        let seen = Observation { marker: Some(record(3).stamp()), ..Observation::default() };
        member.act(Action::Fence, Ok(Outcome::Fenced { fence: Fence::default(), seen }));
        member.act(Action::Follow { epoch: Epoch(1), address: PRIMARY, as_reader: false }, Ok(Outcome::Done));
        member
    }

    fn leading() -> Self {
        let mut member = Self::running(0);
        member.act(Action::Promote(Epoch(1)), Ok(Outcome::Done));
        member.see(Observation { acknowledgers: 2, ..Observation::default() });
        member.act(Action::Enforce(record(3).enforce), Ok(Outcome::Done));
        member.act(Action::Mark(record(3).stamp()), Ok(Outcome::Done));
        member.machine.mark_ended(Ok(()), member.around.now);
        member
    }

    fn next(&self) -> Option<Action> {
        self.machine.next(&self.around)
    }

    fn see(&mut self, seen: Observation) {
        self.machine.observed(Some(Observation { marker: Some(record(3).stamp()), ..seen }), self.around.now);
    }

    /// The action must be the one that the machine chooses.
    fn act(&mut self, action: Action, result: Result<Outcome, Failure>) {
        assert_eq!(self.next(), Some(action.clone()));
        self.machine.begin(&action, self.around.now);
        let failed_to_start = matches!(action, Action::Start { .. }) && result.is_err();
        let has_server = !(action.replaces_data() || failed_to_start || matches!(action, Action::Stop | Action::Kill));
        let ended = Ended {
            format: Default::default(),
            result,
            id: self.machine.volume.id,
            has_data: action != Action::Discard,
            has_server,
        };
        self.machine.end(&action, ended, &self.around);
    }

    fn offer(&mut self, assignment: Assignment) -> bool {
        self.around.offered = Some(Arc::new(assignment));
        self.machine.to_store(&self.around).is_some()
    }
}

fn disk(free_bytes: u64) -> Option<Disk> {
    Some(Disk { bytes: 1 << 30, used_percent: 0, free_bytes })
}

#[test]
fn a_replica_that_broke_for_want_of_space_is_restarted_and_one_that_had_room_is_cloned() {
    let broken = || Observation { broken: true, ..Observation::default() };
    let mut starved = Member::following();
    starved.machine.saw_disk(disk(0));
    starved.see(broken());
    assert_eq!(starved.next(), None);
    starved.machine.saw_disk(disk(1 << 29));
    starved.see(broken());
    starved.act(Action::Stop, Ok(Outcome::Done));
    assert_eq!(starved.next(), Some(Action::Start { as_primary: false }));

    let mut roomy = Member::following();
    roomy.see(broken());
    assert_eq!(roomy.next(), Some(Action::Clone { from: PRIMARY, donor: None }));
}

#[test]
fn data_makes_room_for_its_clone_only_while_the_primary_is_in_sight() {
    let mut member = Member::following();
    member.see(Observation { broken: true, ..Observation::default() });
    member.act(Action::Clone { from: PRIMARY, donor: None }, Ok(Outcome::NoRoom));
    let primary = member.around.primary.take();
    assert_eq!(member.next(), Some(Action::Start { as_primary: false }));
    member.around.primary = primary;
    member.act(Action::Discard, Ok(Outcome::Done));
    assert_eq!(member.next(), Some(Action::Clone { from: PRIMARY, donor: None }));
}

#[test]
fn data_that_is_too_new_for_the_image_is_replaced_only_by_data_that_is_not() {
    for (primary_version, next) in
        [("8.0.32", Action::Clone { from: PRIMARY, donor: None }), ("8.0.33", Action::Start { as_primary: false })]
    {
        let mut member = Member::stopped(1);
        member.machine = MemberMachine::new(Engine::Mysql, "8.0.32".into(), member.machine.volume);
        let primary = MemberState { version: primary_version.into(), ..serving(&record(3), 0) };
        member.around.primary = Some((PRIMARY, Arc::new(primary)));
        let too_new = Failure { kind: FailureKind::Downgrade, message: String::new() };
        member.act(Action::Start { as_primary: false }, Err(too_new));
        member.around.now += Duration::from_secs(10);
        assert_eq!(member.next(), Some(next));
    }
}

#[test]
fn a_primary_whose_data_has_vanished_is_disowned_even_during_a_pause() {
    let mut member = Member::running(0);
    member.act(Action::Promote(Epoch(1)), Err(Failure::other("it fails")));
    assert_eq!(member.next(), None);
    member.machine.saw_volume(false, None);
    assert_eq!(member.next(), Some(Action::Disown));
}

#[test]
fn a_clone_is_cancelled_when_its_source_is_no_longer_the_primary_and_a_fence_never_is() {
    let (mut member, clone) = (Member::following(), Action::Clone { from: PRIMARY, donor: None });
    assert_eq!(member.machine.reason_to_cancel(&clone, &member.around), None);
    let elsewhere = Action::Clone { from: [127, 0, 0, 9].into(), donor: None };
    assert_eq!(member.machine.reason_to_cancel(&elsewhere, &member.around), Some("the primary moved"));
    member.offer(Assignment { record: Record { epoch: Epoch(2), ..record(3) }, settings: Settings::default() });
    assert_eq!(member.machine.reason_to_cancel(&clone, &member.around), Some("the primary changed"));
    assert_eq!(member.machine.reason_to_cancel(&Action::Fence, &member.around), None);
}

#[test]
fn a_replica_does_not_miss_a_stalled_primary_whose_log_keeps_arriving() {
    let mut member = Member::running(1);
    let primary =
        MemberState { role: Role::Primary { followers: [id(1)].into(), stalled: true }, ..serving(&record(3), 0) };
    member.around.primary = Some((PRIMARY, Arc::new(primary)));
    let mut is_missed = |at: u64, received| {
        (member.around.now, member.around.primary_silence) = (Duration::from_secs(at), Duration::from_secs(at));
        member.see(Observation { received, ..Observation::default() });
        member.machine.state(&member.around).primary_silent
    };
    assert_eq!(
        [(0, 1), (20, 2), (40, 3), (42, 3), (43, 3)].map(|(at, received)| is_missed(at, received)),
        [false, false, false, false, true]
    );
}

#[test]
fn an_agent_takes_new_settings_although_an_older_one_stored_less_of_the_record() {
    let mut member = Member::stopped(1);
    let whole = Record { former_primaries: vec![(Epoch(0), id(1))], ..record(3) };
    let settings = Settings { requires_tls: true, ..Settings::default() };
    assert!(member.offer(Assignment { record: whole, settings: settings.clone() }));
    assert!(!member.offer(Assignment { record: Record { uid: "other".into(), ..record(3) }, settings }));
    assert!(!member.offer(member.machine.volume.assignment.clone().unwrap()));
}

#[test]
fn an_agent_refuses_an_assignment_that_needs_more_than_it_can_do() {
    let newer = Assignment { record: Record { revision: 10, ..record(3) }, settings: Settings::default() };
    let requires = [Capability::Unknown("Standby".into())].into();
    let demanding = Assignment { record: Record { requires, ..newer.record.clone() }, ..newer.clone() };
    assert_eq!([demanding, newer].map(|assignment| Member::stopped(1).offer(assignment)), [false, true]);
}

#[test]
fn a_primary_is_not_stalled_while_its_long_action_runs_but_is_once_that_has_failed() {
    let (mut member, open) = (Member::leading(), Action::Open { writable: true });
    member.machine.begin(&open, member.around.now);
    member.around.now += Duration::from_secs(60);
    member.machine.hear(&member.around);
    assert!(!member.machine.state(&member.around).is_stalled());
    let ended = Ended {
        format: Default::default(),
        result: Err(Failure::other("it fails")),
        id: id(0),
        has_data: true,
        has_server: true,
    };
    member.machine.end(&open, ended, &member.around);
    assert!(member.machine.state(&member.around).is_stalled());
}

#[test]
fn a_primary_archives_although_it_fails_to_change_its_quorum_and_is_open_until_it_has_closed() {
    let mut member = Member::leading();
    member.act(Action::Open { writable: true }, Ok(Outcome::Done));
    let mut assignment = member.machine.volume.assignment.clone().unwrap();
    assignment.record.enforce.acks = 2;
    member.machine.stored(assignment.clone(), member.around.now);
    member.act(Action::Enforce(assignment.record.enforce), Err(Failure::other("it fails")));
    assert!(member.machine.should_archive(false));
    member.machine.begin(&Action::Close, member.around.now);
    assert!(member.machine.state(&member.around).open);
}

#[test]
fn a_mysql_replica_that_has_lost_its_primary_is_fenced_before_the_election_unless_it_has_a_backlog() {
    for (timeout, has_backlog, fenced_at) in [(3000, false, 1500), (3000, true, 3000), (60_000, false, 58_500)] {
        let mut member = Member::following();
        member.machine.volume.assignment.as_mut().unwrap().settings.failover_timeout_ms = timeout;
        member.see(Observation { has_backlog, ..Observation::default() });
        member.around.primary = None;
        member.around.primary_silence = Duration::from_millis(fenced_at - 1);
        assert_eq!(member.next(), None);
        member.around.primary_silence = Duration::from_millis(fenced_at);
        assert_eq!(member.next(), Some(Action::Fence));
    }
}

#[test]
fn a_primary_tries_again_within_a_second_however_often_it_has_failed() {
    let mut member = Member::leading();
    for _ in 0..10 {
        member.act(Action::Open { writable: true }, Err(Failure::other("it fails")));
        assert_eq!(member.next(), None);
        member.around.now += Duration::from_secs(1);
    }
}

#[test]
fn a_stuck_server_is_killed_at_once_and_soon_started_again() {
    let mut member = Member::running(1);
    member.act(Action::Fence, Err(Failure { kind: FailureKind::Stuck, message: String::new() }));
    member.act(Action::Kill, Ok(Outcome::Done));
    member.around.now += Duration::from_millis(500);
    assert_eq!(member.next(), Some(Action::Start { as_primary: false }));
}

#[test]
fn a_backlog_excuses_only_a_stalled_primary_whose_server_answers_and_ends_the_readers_behind_it() {
    for (server, is_missed) in [(ServerState::Running, false), (ServerState::Unresponsive, true)] {
        let mut member = Member::following();
        member.see(Observation { has_backlog: true, ..Observation::default() });
        member.machine.hear(&member.around);
        assert!(!member.machine.should_end_readers(&member.around));

        let role = Role::Primary { followers: [id(1)].into(), stalled: true };
        member.around.primary = Some((PRIMARY, Arc::new(MemberState { server, role, ..serving(&record(3), 0) })));
        (member.around.now, member.around.primary_silence) = (Duration::from_secs(10), Duration::from_secs(10));
        member.see(Observation { has_backlog: true, ..Observation::default() });
        assert_eq!(member.machine.state(&member.around).primary_silent, is_missed);
        assert!(member.machine.should_end_readers(&member.around));
    }
}

#[test]
fn an_agent_that_gets_the_new_image_before_the_record_that_names_it_waits_for_that_record() {
    let [from, to] = ["17.6", "18.6"].map(|version| Release { version: version.into(), image: version.into() });
    let attempt = record(3).stamp();
    let upgrade = Upgrade {
        attempt,
        from,
        to,
        stops_all: true,
        step: Step::Stopping,
        since: Default::default(),
        deadline_seconds: 120,
        needs_bytes: 0,
        pods: Default::default(),
        checkpoint: None,
        failure: None,
    };
    for (engine, ordinal) in [(Engine::Postgresql, 0), (Engine::Postgresql, 1), (Engine::Mysql, 0)] {
        let Member { machine, mut around } = Member::stopped(ordinal);
        let mut volume = machine.volume;
        volume.assignment.as_mut().unwrap().record.upgrade = Some(upgrade.clone());
        if let Some((_, primary)) = &mut around.primary {
            let stopped = UpgradeProgress { attempt, checkpoint: Some(Default::default()), ..Default::default() };
            Arc::make_mut(primary).upgrade = Some(stopped);
        }
        let next_on = |version: &str| MemberMachine::new(engine, version.into(), volume.clone()).next(&around);
        assert_eq!(next_on("17.6"), Some(Action::StopForUpgrade { as_primary: false }));
        assert_eq!(next_on("18.6"), None);
    }
}
