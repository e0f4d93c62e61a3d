//! A healthy primary stays unless another member could do better, and a sick one goes.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use database_operator::api::Engine;
use database_operator::plan::replication::Request;

use crate::accounts;
use crate::common::group::Group;
use crate::common::{eventually, local, same};

/// The stall timeout, and time for a failover to show.
const PAST_THE_STALL_TIMEOUT: Duration = Duration::from_secs(16);

/// A replica applies the long statement as slowly as the primary did. A lock does the same on no processor.
pub async fn lag_holds_up_a_switchover_and_ends_reads(engine: Engine, version: &str) {
    let group = Group::start(engine, version, 3).await;
    group.sync(&accounts::basic()).await;
    group.bound_lag(Duration::from_secs(3600));
    let (user, replicas, epoch) = (group.user("AppUser"), group.replicas(), group.record().epoch);
    user.run("CREATE TABLE big (n serial, b text)").await.unwrap();
    let mut holders = Vec::new();
    for replica in &replicas {
        let mut holder = group.superuser(*replica).connect().await.unwrap();
        eventually("it has the table", 20, async || holder.run("SELECT 1 FROM big").await).await;
        let pause = if engine == Engine::Mysql { "LOCK TABLES big READ" } else { "SELECT pg_wal_replay_pause()" };
        holder.run(pause).await.unwrap();
        holders.push(holder);
    }
    user.run("ALTER TABLE big ADD m int").await.unwrap();
    group.cluster.lock().unwrap().switchover_to = Some(Request { ordinal: replicas[0], epoch });
    tokio::time::sleep(Duration::from_secs(5)).await;
    user.run("INSERT INTO big (b) VALUES ('it serves')").await.unwrap();
    assert_eq!((group.record().epoch, group.record().handing_over()), (epoch, false));

    if engine == Engine::Mysql {
        // It is more than the relay logs take, so commits wait until the replicas go on.
        let mut session = user.connect().await.unwrap();
        let filling = tokio::spawn(async move {
            let rows = vec!["(repeat('x', 60000))"; 50].join(", ");
            session.run(&vec![format!("INSERT INTO big (b) VALUES {rows}"); 30].join("; ")).await
        });
        eventually("commits wait", 40, async || same(group.state(group.primary()).is_stalled(), true)).await;
        tokio::time::sleep(PAST_THE_STALL_TIMEOUT).await;
        assert!(!filling.is_finished() && group.record().epoch == epoch, "{:?}", group.record());
        group.cluster.lock().unwrap().switchover_to = None;
        holders.clear();
        filling.await.unwrap().unwrap();
        group.cluster.lock().unwrap().switchover_to = Some(Request { ordinal: replicas[0], epoch });
    } else {
        group.bound_lag(Duration::from_secs(4));
        let closed = || replicas.iter().all(|replica| !group.state(*replica).open);
        eventually("replicas that are behind serve no reads", 20, async || same(closed(), true)).await;
        assert!(user.at(group.addresses[&replicas[0]]).connect().await.is_err());
        for holder in &mut holders {
            holder.run("SELECT pg_wal_replay_resume()").await.unwrap();
        }
    }
    eventually("it switches over", 60, async || same(group.record().primary_ordinal(), Some(replicas[0]))).await;
    group.await_whole().await;
    assert_eq!(group.record().epoch, epoch.next());
}

pub async fn a_long_lock_moves_no_primary(engine: Engine, version: &str) {
    let group = Group::start(engine, version, 2).await;
    group.sync(&accounts::basic()).await;
    let (epoch, mut holder) = (group.record().epoch, group.superuser(0).in_database("app").connect().await.unwrap());
    if engine == Engine::Mysql {
        holder.run("FLUSH TABLES WITH READ LOCK").await.unwrap();
    } else {
        holder = group.superuser(0).in_database("postgres").connect().await.unwrap();
        holder.run("BEGIN; LOCK database_operator.marker IN SHARE MODE").await.unwrap();
    }
    tokio::time::sleep(PAST_THE_STALL_TIMEOUT).await;
    holder.run("SELECT 1").await.expect("the lock is still held");
    assert_eq!(group.record().epoch, epoch);
}

fn run(command: &str, path: &Path) -> bool {
    Command::new("sh").args(["-ec", command, "sh"]).arg(path).status().unwrap().success()
}

/// A file system of its own under a member's volume.
struct Freezable<'a>(&'a Path);

impl<'a> Freezable<'a> {
    fn mount(volume: &'a Path) -> Self {
        let copy_in = r#"truncate -s 1G "$1.img"; mkfs.ext4 -q -d "$1" "$1.img"; mount -o loop "$1.img" "$1""#;
        assert!(run(copy_in, volume), "this test needs root, and loop devices");
        local::hand_over(volume);
        Self(volume)
    }
}

impl Drop for Freezable<'_> {
    fn drop(&mut self) {
        run(r#"fsfreeze -u "$1" || true; umount --lazy "$1""#, self.0);
    }
}

pub async fn a_primary_whose_volume_hangs_is_replaced(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 3).await;
    let sick = group.replicas()[0];
    group.stop(sick).await;
    let volume = group.volume(sick);
    let _mounted = Freezable::mount(&volume);
    group.start_agent(sick);
    group.switch_over(sick).await;
    group.await_whole().await;
    assert!(run(r#"fsfreeze -f "$1""#, &volume));
    // The agent stores each change of its settings, and so blocks on the volume.
    group.cluster.lock().unwrap().settings.failover_timeout_ms = 2000;
    group.await_primary_other_than(sick).await;
}

/// Sessions at `READ COMMITTED` change different rows of a table without a key side by side. A replica's workers scan
/// that table, deadlock, and each time sleep for a second, so that this load would take them minutes.
pub async fn replicas_keep_up_with_a_table_without_a_key(engine: Engine, version: &str) {
    const SESSIONS: usize = 4;
    const COMMITS: usize = 300;
    let group = Group::start(engine, version, 3).await;
    group.sync(&accounts::basic()).await;
    let (user, voters) = (group.user("AppUser"), group.record().voters);
    user.run("CREATE TABLE tallies (n int, done int); INSERT INTO tallies VALUES (0, 0), (1, 0), (2, 0), (3, 0)")
        .await
        .unwrap();
    futures::future::join_all((0..SESSIONS).map(async |number| {
        let mut session = user.connect().await.unwrap();
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await.unwrap();
        for _ in 0..COMMITS {
            session.run(&format!("UPDATE tallies SET done = done + 1 WHERE n = {number}")).await.unwrap();
        }
    }))
    .await;
    for replica in group.replicas() {
        let sum = async || group.superuser(replica).run("SELECT sum(done) FROM tallies").await;
        eventually("the replica has it all", 30, async || {
            crate::common::same(sum().await?, (SESSIONS * COMMITS).to_string())
        })
        .await;
    }
    assert_eq!(group.record().voters, voters, "no replica is cloned for it");
}
