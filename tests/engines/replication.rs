//! Synchronous replication, and every way in which the primary changes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use database_operator::api::Engine;
use database_operator::protocol::ROUTING_PAUSE;

use crate::accounts;
use crate::common::group::Group;
use crate::common::ledger::Ledger;
use crate::common::sql::Target;
use crate::common::{eventually, same};

fn everywhere(group: &Group) -> Vec<Target> {
    group.addresses.values().map(|address| group.user("AppUser").at(*address)).collect()
}

async fn ledger(group: &Group) -> Ledger {
    let (user, cluster, addresses) = (group.user("AppUser"), Arc::clone(&group.cluster), group.addresses.clone());
    Ledger::start(move || {
        let primary = cluster.lock().unwrap().record.as_ref().and_then(|record| record.primary_ordinal());
        user.at(addresses[&primary.unwrap_or(0)])
    })
    .await
}

/// Starts a commit, and gives it once the server shows that it waits for a replica.
async fn waiting_commit(group: &Group, sql: &'static str) -> tokio::task::JoinHandle<Result<String, String>> {
    let mut session = group.user("AppUser").connect().await.unwrap();
    let commit = tokio::spawn(async move { session.run(sql).await });
    // On MySQL it may be queued behind a marker that waits.
    let waiters = match group.engine {
        Engine::Postgresql => {
            "SELECT count(*) FROM pg_stat_activity WHERE usename = 'AppUser' AND wait_event = 'SyncRep'"
        }
        Engine::Mysql => {
            "SELECT count(*) FROM information_schema.processlist WHERE user = 'AppUser' AND time >= 1 AND state LIKE '%aiting for%'"
        }
    };
    eventually("the commit waits", 20, async || same(group.superuser(group.primary()).run(waiters).await?, "1")).await;
    assert!(!commit.is_finished());
    commit
}

/// The primary alone gets this commit, so after the failover it has diverged. It is left down.
async fn fail_over_without(group: &mut Group, sql: &'static str) {
    let (primary, replicas) = (group.primary(), group.replicas());
    replicas.iter().for_each(|replica| group.crash(*replica));
    let commit = waiting_commit(group, sql).await;
    group.crash(primary);
    assert!(commit.await.unwrap().is_err());
    replicas.iter().for_each(|replica| group.start_agent(*replica));
    group.await_primary_other_than(primary).await;
}

pub async fn a_commit_waits_for_a_replica(group: &mut Group) {
    let (primary, replicas) = (group.primary(), group.replicas());
    group.user("AppUser").run("CREATE TABLE waits (n int PRIMARY KEY)").await.unwrap();
    group.stop(replicas[0]).await;
    group.stop(replicas[1]).await;
    let commit = waiting_commit(group, "INSERT INTO waits VALUES (1)").await;
    group.stop(primary).await;
    assert!(commit.await.unwrap().is_err(), "a commit that no replica has was acknowledged");

    // Recovery shows that commit, so no client may see the primary until a replica has it too.
    group.start_agent(primary);
    eventually("the primary runs", 60, async || {
        same(group.state(primary).leads(&group.record()) && !group.state(primary).leaving, true)
    })
    .await;
    crate::common::refused(group.user("AppUser").run("SELECT 1").await, &["rejects connection", "offline mode"])
        .unwrap();
    replicas.iter().for_each(|replica| group.start_agent(*replica));
    group.await_whole().await;
    group.user("AppUser").run("INSERT INTO waits VALUES (2)").await.unwrap();
}

pub async fn no_change_of_primary_loses_a_commit(group: &mut Group) {
    let ledger = ledger(group).await;
    let (target, voters) = (group.replicas()[1], group.record().voters);
    group.switch_over(target).await;
    assert_eq!(group.primary(), target);
    group.await_whole().await;
    assert_eq!(group.record().voters, voters, "a switchover must rebuild no member");
    ledger.await_commits(30).await;

    group.crash(target);
    group.await_primary_other_than(target).await;
    ledger.await_commits(30).await;
    group.start_agent(target);
    group.await_whole().await;
    ledger.verify(&everywhere(group)).await;

    let primary = group.primary();
    let old_id = group.state(primary).id;
    fail_over_without(group, "INSERT INTO waits VALUES (3)").await;
    group.user("AppUser").run("INSERT INTO waits VALUES (4)").await.unwrap();
    group.start_agent(primary);
    group.await_whole().await;
    assert_ne!(group.state(primary).id, old_id);
    for member in everywhere(group) {
        eventually("it has the new history alone", 20, async || {
            same(member.run("SELECT n FROM waits WHERE n > 1 ORDER BY n").await?, "2\n4")
        })
        .await;
    }
    if group.engine == Engine::Postgresql {
        assert!(!group.log(&format!("m-{primary}")).contains("the rewind failed"));
    }
}

/// The new primary's first marker waits for the only other member, which has to be rewound or cloned first.
pub async fn a_diverged_member_is_the_only_one_to_acknowledge(engine: Engine, version: &str) {
    let ways: &[bool] = if engine == Engine::Postgresql { &[true, false] } else { &[false] };
    for can_rewind in ways {
        let mut group = Group::start(engine, version, 3).await;
        group.sync(&accounts::basic()).await;
        group.user("AppUser").run("CREATE TABLE waits (n int PRIMARY KEY)").await.unwrap();
        let (first, replicas) = (group.primary(), group.replicas());
        fail_over_without(&mut group, "INSERT INTO waits VALUES (1)").await;
        group.user("AppUser").run("INSERT INTO waits VALUES (2)").await.unwrap();

        let second = group.primary();
        if engine == Engine::Postgresql && !can_rewind {
            // pg_rewind gives up where one side has a file and the other a directory.
            std::fs::create_dir(group.volume(first).join("data/odd")).unwrap();
            replicas.iter().for_each(|replica| std::fs::write(group.volume(*replica).join("data/odd"), "").unwrap());
        }
        group.crash(second);
        group.start_agent(first);
        group.await_primary_other_than(second).await;
        group.user("AppUser").run("INSERT INTO waits VALUES (3)").await.unwrap();
        let member = group.user("AppUser").at(group.addresses[&first]);
        eventually("it serves", 20, async || same(member.run("SELECT n FROM waits ORDER BY n").await?, "2\n3")).await;
        let log = group.log(&format!("m-{first}"));
        let copies = log.matches("INFO Rewind {").count() + log.matches("INFO Clone {").count();
        assert!(copies <= 3, "it was copied {copies} times");
    }
}

pub async fn a_replica_that_fell_off_the_log_is_cloned(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 3).await;
    group.sync(&accounts::basic()).await;
    let (behind, user, superuser) = (group.replicas()[0], group.user("AppUser"), group.superuser(group.primary()));
    let old_id = group.state(behind).id;
    group.stop(behind).await;

    // The volume is said to hold 256 MiB, and the logs may take a quarter of it.
    let (create, fill, is_gone) = match engine {
        Engine::Postgresql => (
            "CREATE TABLE big (b text); ALTER TABLE big ALTER b SET STORAGE EXTERNAL",
            "INSERT INTO big VALUES (repeat('x', 20000000)); TRUNCATE big",
            "CHECKPOINT; SELECT count(*) FROM pg_replication_slots WHERE wal_status = 'lost'",
        ),
        Engine::Mysql => (
            "CREATE TABLE big (b longtext)",
            "INSERT INTO big VALUES (repeat('x', 20000000)); TRUNCATE big",
            "SELECT gtid_subset(concat(@@server_uuid, ':1-' , @boundary), @@gtid_purged)",
        ),
    };
    let mut watcher = superuser.connect().await.unwrap();
    user.run(create).await.unwrap();
    if engine == Engine::Mysql {
        watcher.run("SET @boundary = substring_index(@@gtid_executed, '-', -1)").await.unwrap();
    }
    eventually("the primary drops the logs", 120, async || {
        user.run(fill).await.unwrap();
        same(watcher.run(is_gone).await?, "1")
    })
    .await;
    user.run("INSERT INTO big VALUES ('last')").await.unwrap();
    group.start_agent(behind);
    group.await_whole().await;
    assert_ne!(group.state(behind).id, old_id);
    assert_eq!(user.at(group.addresses[&behind]).run("SELECT b FROM big").await.unwrap(), "last");
}

pub async fn a_lone_replica_is_replaced_while_commits_wait(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 2).await;
    group.sync(&accounts::basic()).await;
    let (ledger, replica) = (ledger(&group).await, group.replicas()[0]);
    group.crash(replica);
    eventually("commits wait", 20, async || {
        same(ledger.longest_gap(std::time::Instant::now()) > Duration::from_secs(1), true)
    })
    .await;
    std::fs::remove_dir_all(group.volume(replica).join("data")).unwrap();
    group.start_agent(replica);
    group.await_whole().await;
    ledger.await_commits(60).await;
    ledger.verify(&everywhere(&group)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_clones_a_replica_during_a_transaction_with_many_savepoints() {
    let group = Group::start(Engine::Postgresql, "17.10", 3).await;
    group.sync(&accounts::basic()).await;
    let (replica, mut session) = (group.replicas()[0], group.user("AppUser").connect().await.unwrap());
    session
        .run(&format!("BEGIN; CREATE TABLE s (n int); {}", "SAVEPOINT p; INSERT INTO s VALUES (1);".repeat(100)))
        .await
        .unwrap();
    // A copy begins at its donor's last checkpoint, which has to lie within the transaction.
    let (primary, donor) = (group.superuser(group.primary()), group.superuser(group.replicas()[1]));
    let redo = "CHECKPOINT; SELECT redo_lsn FROM pg_control_checkpoint()";
    let within = primary.run(redo).await.unwrap();
    eventually("the donor has that checkpoint", 30, async || same(donor.run(redo).await?, within.as_str())).await;
    std::fs::rename(group.volume(replica).join("data"), group.volume(replica).join("wiped")).unwrap();
    let recovering = "SELECT count(*) FROM pg_stat_replication WHERE application_name = 'recovering'";
    eventually("the clone reads on", 60, async || same(primary.run(recovering).await?, "1")).await;
    session.run("COMMIT").await.unwrap();
    group.await_whole().await;
    assert_eq!(group.user("AppUser").at(group.addresses[&replica]).run("SELECT count(*) FROM s").await.unwrap(), "100");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_operator_pod_that_does_not_lead_is_awaited_for_a_handover_only() {
    let mut group = Group::start(Engine::Postgresql, "17.10", 3).await;
    group.sync(&accounts::basic()).await;
    let (first, user, stands_by) = (group.primary(), group.user("AppUser"), Arc::clone(&group.stands_by));
    let takeover = group.cluster.lock().unwrap().settings.stall_timeout();
    stands_by.store(true, Relaxed);
    tokio::time::sleep(takeover).await;
    let leads_late = async {
        tokio::time::sleep(ROUTING_PAUSE * 3).await;
        user.run("CREATE TABLE t (n int)").await.expect("the leaving primary serves on");
        stands_by.store(false, Relaxed);
    };
    tokio::join!(group.stop(first), leads_late);
    group.await_primary_other_than(first).await;

    let mut reader = group.user("AppUser").connect().await.unwrap();
    stands_by.store(true, Relaxed);
    group.crash(group.replicas().into_iter().find(|replica| *replica != first).unwrap());
    reader.run("SELECT * FROM t").await.unwrap();
    eventually("the lone primary ends its sessions", 40, async || same(reader.run("SELECT 1").await.is_err(), true))
        .await;
}

/// A server that is killed while it is promoted, or told whom to follow, has removed its relay logs and not yet said so.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mysql_replica_whose_relay_logs_are_gone_follows_again() {
    let mut group = Group::start(Engine::Mysql, "8.4.2", 2).await;
    let replica = group.replicas()[0];
    let superuser = group.superuser(replica).in_database("mysql");
    // The server's note must name a file that the next start doesn't make again.
    superuser.run(&["FLUSH LOCAL RELAY LOGS"; 9].join("; ")).await.unwrap();
    let noted = "SELECT relay_log_name > './relay.000009' FROM mysql.slave_relay_log_info";
    eventually("the applier has got there", 30, async || same(superuser.run(noted).await?, "1")).await;
    let epoch = group.record().epoch;
    group.crash(replica);
    for file in std::fs::read_dir(group.volume(replica).join("data")).unwrap().flatten() {
        if file.file_name().to_string_lossy().starts_with("relay.") {
            std::fs::remove_file(file.path()).unwrap();
        }
    }
    group.start_agent(replica);
    eventually("it serves again", 30, async || same(superuser.run("SELECT @@offline_mode").await?, "0")).await;
    let clones = group.log(&format!("m-{replica}")).matches("INFO Clone {").count();
    assert_eq!((clones, group.record().epoch), (1, epoch), "it needs neither a second copy nor a failover");
}
