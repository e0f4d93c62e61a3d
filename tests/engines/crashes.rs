//! Members that start on what a crash or a bad disk has left.

use std::fs;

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

/// Nobody can tell what it holds, so it may have the only copy of a commit.
pub async fn a_damaged_member_keeps_its_files_and_says_why(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 3).await;
    group.sync(&accounts::basic()).await;
    let (name, cause) = match engine {
        Engine::Postgresql => ("global/pg_control", "incorrect checksum in control file"),
        Engine::Mysql => ("ibdata1", "Corrupted page"),
    };
    let replica = group.replicas()[0];
    let (id, path) = (group.state(replica).id, group.volume(replica).join("data").join(name));
    group.crash(replica);
    let mut damaged = fs::read(&path).unwrap();
    damaged[32..].fill(0x5a);
    fs::write(&path, &damaged).unwrap();
    group.start_agent(replica);
    // A member that can't go on would be cloned by then.
    eventually("it has failed four times", 60, async || {
        same(group.log(&format!("m-{replica}")).matches("the server stopped").count() >= 4, true)
    })
    .await;
    let state = group.state(replica);
    assert!(state.problem.as_ref().is_some_and(|problem| problem.contains(cause)), "{:?}", state.problem);
    assert!(state.id == id && fs::read(&path).unwrap() == damaged);
    group.user("AppUser").run("CREATE TABLE t (n int PRIMARY KEY)").await.unwrap();
}
