//! Members that start on what a crash or a bad disk has left.

use std::fs;
use std::os::unix::fs::FileExt;

use database_operator::api::Engine;
use database_operator::protocol::Ordinal;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::accounts;
use crate::common::group::Group;
use crate::common::{eventually, same};

/// Holds up or lets go a server's checkpointer, as a checkpoint that is spread over minutes does.
async fn signal_checkpointer(group: &Group, member: Ordinal, signal: Signal) {
    let sql = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'";
    kill(Pid::from_raw(group.superuser(member).run(sql).await.unwrap().parse().unwrap()), signal).unwrap();
}

pub async fn a_primary_killed_before_its_first_checkpoint_starts(engine: Engine, version: &str) {
    for is_replaced in [true, false] {
        kill_a_new_primary(engine, version, is_replaced).await;
    }
}

async fn kill_a_new_primary(engine: Engine, version: &str, is_replaced: bool) {
    let mut group = Group::start(engine, version, 3).await;
    group.sync(&accounts::basic()).await;
    let second = group.replicas()[0];
    group.user("AppUser").run("CREATE TABLE gone AS SELECT n FROM generate_series(1, 1000) n").await.unwrap();
    // A new primary that has yet to begin a checkpoint logs changes without their pages, so a replay needs the table.
    signal_checkpointer(&group, second, Signal::SIGSTOP).await;
    group.switch_over(second).await;
    group.await_whole().await;
    for replica in group.replicas() {
        group.superuser(replica).run("CHECKPOINT").await.unwrap();
        signal_checkpointer(&group, replica, Signal::SIGSTOP).await;
    }
    group.user("AppUser").run("DELETE FROM gone").await.unwrap();
    group.crash(second);
    group.await_primary_other_than(second).await;

    let third = group.primary();
    group.user("AppUser").run("DROP TABLE gone; CREATE TABLE kept AS SELECT 7 AS n").await.unwrap();
    let other = group.replicas().into_iter().find(|replica| *replica != second).unwrap();
    signal_checkpointer(&group, other, Signal::SIGCONT).await;
    group.crash(third);
    if is_replaced {
        group.start_agent(second);
        group.await_primary_other_than(third).await;
    }
    group.start_agent(third);
    let member = group.user("AppUser").at(group.addresses[&third]);
    eventually("it serves again", 30, async || {
        assert!(!group.log(&format!("m-{third}")).contains("PANIC"), "its server takes sound data for damaged");
        same(member.run("SELECT n FROM kept").await?, "7")
    })
    .await;
}

pub async fn a_member_with_damaged_files_is_cloned(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 3).await;
    group.sync(&accounts::basic()).await;
    let (replica, user) = (group.replicas()[0], group.user("AppUser"));
    user.run("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (7)").await.unwrap();
    // What is overwritten, and from which byte on.
    let damaged: &[(&str, u64)] = match engine {
        Engine::Postgresql => &[("global/pg_control", 32)],
        Engine::Mysql => &[("#innodb_redo", 32), ("ibdata1", 32), ("mysql.ibd", 40_000)],
    };
    for (name, from) in damaged {
        let old_id = group.state(replica).id;
        group.crash(replica);
        let files = walkdir::WalkDir::new(group.volume(replica).join("data").join(name)).into_iter().flatten();
        for file in files.filter(|entry| entry.file_type().is_file()) {
            let length = file.metadata().unwrap().len().min(32 << 20).saturating_sub(*from);
            let file = fs::OpenOptions::new().write(true).open(file.path()).unwrap();
            file.write_all_at(&vec![0x5a; length as usize], *from).unwrap();
        }
        group.start_agent(replica);
        eventually(&format!("{name} is replaced"), 120, async || same(group.state(replica).id != old_id, true)).await;
        group.await_whole().await;
        assert_eq!(user.at(group.addresses[&replica]).run("SELECT n FROM t").await.unwrap(), "7");
    }
}
