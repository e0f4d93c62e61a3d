//! No member's data is given up on a guess.

use std::process::Command;
use std::time::Duration;

use database_operator::api::Engine;
use database_operator::plan::replication::{Blocked, Decision, Request, decide};
use database_operator::protocol::{Ordinal, ServerState};

use crate::accounts;
use crate::common::group::Group;
use crate::common::{eventually, same};

async fn hibernate(group: &mut Group) {
    group.cluster.lock().unwrap().settings.hibernating = true;
    group.cluster.lock().unwrap().suspended = true;
    eventually("the primary closes", 20, async || same(group.cluster.lock().unwrap().may_stop_all(), true)).await;
    for ordinal in 0..3 {
        group.stop(ordinal).await;
    }
    let mut cluster = group.cluster.lock().unwrap();
    (cluster.settings.hibernating, cluster.suspended) = (false, false);
    cluster.members.values_mut().for_each(|member| member.state = None);
}

async fn await_server(group: &Group, ordinal: Ordinal) {
    let server = || group.cluster.lock().unwrap().members[&ordinal].state.as_ref().map(|state| state.server);
    eventually("its server runs", 60, async || same(server(), Some(ServerState::Running))).await;
}

pub async fn a_primary_whose_volume_was_rolled_back_never_serves(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 3).await;
    group.sync(&accounts::basic()).await;
    group.user("AppUser").run("CREATE TABLE t (n int PRIMARY KEY)").await.unwrap();
    hibernate(&mut group).await;
    let (record, primary, copy) = (group.record(), group.primary(), group.workspace.path().join("copy"));
    assert!(Command::new("cp").arg("-a").arg(group.volume(primary)).arg(&copy).status().unwrap().success());
    // The operator begins no failover while a Database wakes, since the replicas may start first.
    group.cluster.lock().unwrap().suspended = true;
    (0..3).for_each(|ordinal| group.start_agent(ordinal));
    eventually("the primary serves", 60, async || same(group.cluster.lock().unwrap().serves(&record, primary), true))
        .await;
    group.cluster.lock().unwrap().suspended = false;
    group.await_whole().await;
    group.user("AppUser").run("INSERT INTO t VALUES (1)").await.unwrap();
    assert_eq!(group.primary(), primary, "a wake-up moves no primary");
    let holders = group.replicas().into_iter().map(|replica| (replica, group.state(replica).id)).collect::<Vec<_>>();
    hibernate(&mut group).await;
    std::fs::remove_dir_all(group.volume(primary)).unwrap();
    std::fs::rename(copy, group.volume(primary)).unwrap();

    // Each start lets it write more log of its own, which must not pass for what it has lost.
    for _ in 0..2 {
        group.start_agent(primary);
        await_server(&group, primary).await;
        eventually("it leads", 20, async || same(group.state(primary).leads(&group.record()), true)).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        group.crash(primary);
        eventually("it is gone", 20, async || same(group.cluster.lock().unwrap().members[&primary].connected, false))
            .await;
        group.cluster.lock().unwrap().members.get_mut(&primary).unwrap().state = None;
    }
    group.start_agent(primary);
    await_server(&group, primary).await;
    holders.iter().for_each(|(replica, _)| group.start_agent(*replica));
    let reader = group.user("AppUser").at(group.addresses[&primary]);
    let first_answer = eventually("it serves", 120, async || reader.run("SELECT count(*) FROM t").await).await;
    assert_eq!(first_answer, "1");
    group.await_whole().await;
    for (replica, id) in holders {
        assert_eq!(group.state(replica).id, id, "a member that held the row was rebuilt");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_believes_no_log_line_that_a_client_wrote() {
    let group = Group::start(Engine::Postgresql, "17.10", 2).await;
    let (replica, name) = (group.replicas()[0], "\n] startup: can no longer");
    let id = group.state(replica).id;
    assert!(group.user(name).at(group.addresses[&replica]).connect().await.is_err());
    eventually("it is logged", 10, async || same(group.log(&format!("m-{replica}")).contains(name.trim()), true)).await;
    // Two sessions that log at once can splice a line in any case, so even a perfect one must prove nothing.
    let line = "x [1] walreceiver: FATAL:  requested WAL segment has already been removed";
    let forge = format!("COPY (SELECT) TO PROGRAM 'echo \"{line}\" >&2'");
    group.superuser(replica).in_database("postgres").run(&forge).await.unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!((group.state(replica).id, group.state(replica).open), (id, true));
}

pub async fn a_reader_in_the_way_is_ended_and_nobody_is_cloned(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 3).await;
    group.sync(&accounts::basic()).await;
    group.bound_lag(Duration::from_secs(8));
    let (user, replicas, voters) = (group.user("AppUser"), group.replicas(), group.record().voters);
    user.run("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)").await.unwrap();
    let (hold, conflict) = match engine {
        Engine::Postgresql => ("BEGIN; SELECT * FROM t", "BEGIN; LOCK t; UPDATE t SET n = n + 1; COMMIT"),
        Engine::Mysql => ("BEGIN; SELECT * FROM t FOR SHARE", "UPDATE t SET n = n + 1"),
    };
    if engine == Engine::Mysql {
        // The applier gives up after two seconds in place of nine minutes.
        let hurry = "SET GLOBAL innodb_lock_wait_timeout = 1, GLOBAL replica_transaction_retries = 1";
        for member in 0..3 {
            group.superuser(member).run(hurry).await.unwrap();
        }
        group.superuser(replicas[0]).run("STOP REPLICA SQL_THREAD; START REPLICA SQL_THREAD").await.unwrap();
        group.superuser(replicas[1]).run("STOP REPLICA SQL_THREAD; START REPLICA SQL_THREAD").await.unwrap();
    }
    let reader = user.at(group.addresses[&replicas[0]]);
    eventually("it has the row", 20, async || same(reader.run("SELECT n FROM t").await?, "1")).await;
    let mut holder = reader.connect().await.unwrap();
    holder.run(hold).await.unwrap();
    user.run(conflict).await.unwrap();
    eventually("the reader is ended", 25, async || same(holder.run("SELECT 1").await.is_err(), true)).await;
    eventually("the replica goes on", 30, async || same(reader.run("SELECT n FROM t").await?, "2")).await;
    group.await_whole().await;
    assert_eq!(group.record().voters, voters);

    // No reader holds up a switchover for as long as the bound allows.
    group.bound_lag(Duration::from_secs(3600));
    let mut holder = eventually("it serves", 20, async || reader.connect().await).await;
    holder.run(hold).await.unwrap();
    user.run(conflict).await.unwrap();
    group.cluster.lock().unwrap().switchover_to = Some(Request { ordinal: replicas[0], epoch: group.record().epoch });
    eventually("it switches over", 20, async || same(group.record().primary_ordinal(), Some(replicas[0]))).await;
    group.await_whole().await;
    let (user, primary, replicas) = (group.user("AppUser"), group.primary(), group.replicas());
    let voters = group.record().voters;

    // The superuser holds up both replicas, and then the primary is lost.
    let mut holders = Vec::new();
    for replica in &replicas {
        holders.push(group.superuser(*replica).connect().await.unwrap());
        holders.last_mut().unwrap().run(hold).await.unwrap();
    }
    user.run(conflict).await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    group.crash(primary);
    group.await_primary_other_than(primary).await;
    assert_eq!(group.user("AppUser").run("SELECT n FROM t").await.unwrap(), "4");
    assert!(replicas.iter().all(|replica| voters.contains_key(&group.state(*replica).id)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_clones_nobody_when_a_former_primary_leads_again() {
    let group = Group::start(Engine::Postgresql, "18.6", 3).await;
    group.sync(&accounts::basic()).await;
    let (first, voters) = (group.primary(), group.record().voters);
    group.switch_over(group.replicas()[0]).await;
    group.await_whole().await;
    let slots = "SELECT count(*) FROM pg_replication_slots WHERE starts_with(slot_name, 'dbop_m_')";
    eventually("a replica keeps no slots", 20, async || same(group.superuser(first).run(slots).await?, "0")).await;
    group.switch_over(first).await;
    group.await_whole().await;
    assert_eq!(group.record().voters, voters);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_takes_no_acknowledgement_from_a_hand_made_replica() {
    let mut group = Group::start(Engine::Mysql, "8.4.2", 2).await;
    group.sync(&accounts::basic()).await;
    let (root, primary) = (group.superuser(group.primary()), group.addresses[&group.primary()]);
    root.run("CREATE USER mine IDENTIFIED BY 'x'; GRANT REPLICATION SLAVE ON *.* TO mine").await.unwrap();
    group.user("AppUser").run("CREATE TABLE t (n int PRIMARY KEY)").await.unwrap();
    let (executed, mut outsider) =
        (root.run("SELECT @@gtid_executed").await.unwrap(), Group::start(Engine::Mysql, "8.4.2", 1).await);
    outsider.abandon_server(0);
    let attach = format!(
        "SET GLOBAL rpl_semi_sync_source_enabled = OFF; RESET BINARY LOGS AND GTIDS; SET GLOBAL gtid_purged = '{executed}'; \
         CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{primary}', SOURCE_USER = 'mine', SOURCE_PASSWORD = 'x', \
         SOURCE_SSL = 1, SOURCE_AUTO_POSITION = 1, SOURCE_CONNECT_RETRY = 1; START REPLICA IO_THREAD"
    );
    outsider.superuser(0).in_database("mysql").run(&attach).await.unwrap();
    let is_refused = "SELECT account_locked FROM mysql.user WHERE user = 'mine'";
    eventually("its account is locked", 10, async || same(root.run(is_refused).await?, "Y")).await;
    group.stop(group.replicas()[0]).await;
    let mut session = group.user("AppUser").connect().await.unwrap();
    let commit = session.run_within(Duration::from_secs(3), "INSERT INTO t VALUES (1)").await;
    assert_eq!(commit, Err("no answer in time".into()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_clones_for_a_transaction_that_never_applies_and_can_be_forced_past_it() {
    let mut group = Group::start(Engine::Mysql, "8.4.2", 2).await;
    group.sync(&accounts::basic()).await;
    let (user, primary, replica) = (group.user("AppUser"), group.primary(), group.replicas()[0]);
    user.run("CREATE TABLE t (n int PRIMARY KEY)").await.unwrap();
    let root = group.superuser(replica);
    let plant = async |row: u8| {
        let unlogged = "SET sql_log_bin = 0; SET GLOBAL super_read_only = OFF";
        let sql = format!("{unlogged}; REPLACE t VALUES ({row}); SET GLOBAL super_read_only = ON");
        eventually("the replica takes the row", 20, async || root.run(&sql).await).await;
    };
    let id = group.state(replica).id;
    plant(1).await;
    user.run("INSERT INTO t VALUES (1)").await.unwrap();
    eventually("it is cloned", 90, async || same(group.state(replica).id == id, false)).await;
    group.await_whole().await;

    plant(2).await;
    user.run("INSERT INTO t VALUES (2), (3)").await.unwrap();
    group.crash(primary);
    let epoch =
        eventually("the election asks for a person", 60, async || match decide(&group.cluster.lock().unwrap()) {
            Decision::Wait(Blocked::CannotFence { epoch, .. }) => Ok(epoch),
            other => Err(other),
        })
        .await;
    group.cluster.lock().unwrap().force_promote = Some(Request { ordinal: replica, epoch });
    group.await_primary_other_than(primary).await;
    assert_eq!(group.user("AppUser").run("SELECT n FROM t").await.unwrap(), "1\n2");
}
