//! A MySQL replica applies a transaction while it arrives, so a lost connection can leave it with half of one.

use std::time::Duration;

use database_operator::api::Engine;
use database_operator::protocol::Ordinal;

use crate::accounts;
use crate::common::group::Group;
use crate::common::{eventually, same};

const SENDERS: &str = "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";

/// The megabytes of three transactions, of which the second is cut in half. The relay logs may take 32 MiB.
pub type Sizes = [u32; 3];
pub const TOO_LARGE_TO_FIT: Sizes = [0, 40, 0];
/// The second fits when it comes again, so the replica has acknowledged more than it can apply.
pub const WITH_A_BACKLOG: Sizes = [18, 18, 18];

fn rows(megabytes: u32) -> u32 {
    1 + megabytes * 20
}

fn insert(table: &str, megabytes: u32) -> String {
    let numbers = format!("SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {}", rows(megabytes));
    format!("INSERT INTO {table} WITH RECURSIVE s(n) AS ({numbers}) SELECT n, repeat('x', 50000) FROM s")
}

async fn await_thread(group: &Group, member: Ordinal, state: &str) {
    let sql = format!("SELECT count(*) > 0 FROM information_schema.processlist WHERE state LIKE '{state}'");
    eventually(state, 30, async || same(group.superuser(member).run(&sql).await?, "1")).await;
}

async fn await_senders(group: &Group, count: usize) {
    let primary = group.superuser(group.primary());
    eventually("the senders", 30, async || same(primary.run(SENDERS).await?.lines().count(), count)).await;
}

/// Gives a replica whose worker holds the first half of a transaction, while its receiver waits for space.
async fn stall_a_replica(group: &Group, sizes: Sizes) -> Ordinal {
    group.sync(&accounts::basic()).await;
    let (user, primary, member) = (group.user("AppUser"), group.superuser(group.primary()), group.replicas()[0]);
    let replica = group.superuser(member);
    let tables = ["t1", "t2", "t3"];
    for table in tables {
        user.run(&format!("CREATE TABLE {table} (n int PRIMARY KEY, b blob)")).await.unwrap();
    }
    // Both settings count for the threads that start after them. The second keeps the coordinator behind the receiver.
    primary.run("SET GLOBAL net_write_timeout = 1").await.unwrap();
    replica.run("SET GLOBAL replica_pending_jobs_size_max = 65536; STOP REPLICA SQL_THREAD").await.unwrap();
    for sender in primary.run(SENDERS).await.unwrap().lines() {
        primary.run(&format!("KILL {sender}")).await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    await_senders(group, 2).await;

    let (mut first_lock, mut second_lock) = (replica.connect().await.unwrap(), replica.connect().await.unwrap());
    first_lock.run("LOCK TABLES app.t1 READ").await.unwrap();
    second_lock.run("LOCK TABLES app.t2 READ").await.unwrap();
    for (table, megabytes) in tables.into_iter().zip(sizes) {
        user.run(&insert(table, megabytes)).await.unwrap();
    }
    // The primary drops a receiver that doesn't read. What the socket still holds is the half.
    await_senders(group, 1).await;
    first_lock.run("UNLOCK TABLES").await.unwrap();
    eventually("it has the first", 30, async || same(replica.run("SELECT count(*) > 0 FROM app.t1").await?, "1")).await;
    await_thread(group, member, "%free pending events").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    await_thread(group, member, "%free relay log space").await;
    second_lock.run("UNLOCK TABLES").await.unwrap();
    member
}

async fn await_the_whole(group: &Group, member: Ordinal, [_, second, third]: Sizes) {
    let counts = "SELECT (SELECT count(*) FROM app.t2) + (SELECT count(*) FROM app.t3)";
    let (replica, wanted) = (group.superuser(member), (rows(second) + rows(third)).to_string());
    eventually("it has the whole", 60, async || same(replica.run(counts).await?, wanted.as_str())).await;
    let log = group.log(&format!("m-{member}"));
    assert!(!log.contains("INFO Kill"), "the server was killed");
    assert_eq!(log.matches("INFO Clone {").count(), 1, "the member was copied again");
}

pub async fn a_stalled_replica_goes_on(engine: Engine, (version, sizes): (&str, Sizes)) {
    let group = Group::start(engine, version, 3).await;
    let member = stall_a_replica(&group, sizes).await;
    await_the_whole(&group, member, sizes).await;
}

pub async fn a_failover_does_not_wait_for_the_other_half(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 3).await;
    let (member, primary) = (stall_a_replica(&group, TOO_LARGE_TO_FIT).await, group.primary());
    group.crash(primary);
    group.await_primary_other_than(primary).await;
    await_the_whole(&group, member, TOO_LARGE_TO_FIT).await;
}
