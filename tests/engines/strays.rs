//! Transactions that a MySQL replica logs by itself are no part of the history, in elections or in restores.

use chrono::Utc;
use database_operator::api::Engine;
use database_operator::backup::access::{Keys, Target};
use database_operator::backup::catalog::Manifest;
use database_operator::protocol::{Ordinal, Position};

use crate::accounts;
use crate::common::group::{Group, Setup};
use crate::common::vault::{Vault, await_archive, await_window_past};
use crate::common::{eventually, same};

const VERSION: &str = "8.4.2";

/// As an ordinary user. The statement is refused, and logged all the same.
pub async fn log_strays(group: &Group, replica: Ordinal, count: usize) {
    let mut session = group.user("AppUser").at(group.addresses[&replica]).connect().await.unwrap();
    eventually("it has the table", 20, async || session.run("SELECT 1 FROM t LIMIT 0").await).await;
    let before = session.run("SELECT @@gtid_executed").await.unwrap();
    for _ in 0..count {
        let _ = session.run("ANALYZE TABLE t UPDATE HISTOGRAM ON id").await;
    }
    let own = format!("SELECT locate(@@server_uuid, gtid_subtract(@@gtid_executed, '{before}')) > 0");
    assert_eq!(session.run(&own).await.unwrap(), "1", "the replica logged nothing of its own");
}

async fn insert_one_by_one(group: &Group, ids: std::ops::Range<u32>) {
    let mut session = group.user("AppUser").connect().await.unwrap();
    for id in ids {
        session.run(&format!("INSERT INTO t VALUES ({id})")).await.unwrap();
    }
}

async fn rows_after_a_restore(group: &Group, vault: &Vault) -> String {
    assert!(!await_window_past(group, Utc::now()).await.has_gap);
    let setup = Setup { origin: Some(vault.origin(Target::End)), ..Setup::default() };
    let restored = Group::launch(Engine::Mysql, VERSION, 1, setup);
    restored.await_whole().await;
    restored.superuser(0).run("SELECT count(*) FROM t").await.unwrap()
}

async fn start() -> Group {
    let group = Group::start(Engine::Mysql, VERSION, 3).await;
    group.sync(&accounts::basic()).await;
    group.user("AppUser").run("CREATE TABLE t (id int PRIMARY KEY)").await.unwrap();
    group
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_restores_every_row_although_replicas_logged_strays() {
    let group = start().await;
    let vault = Vault::beside(&group, Keys::default());
    vault.attach(&group);
    await_archive(&group, "archiving begins", |state| state.caught_up.is_some()).await;
    for replica in group.replicas() {
        log_strays(&group, replica, 50).await;
    }
    vault.back_up(&group).await;
    for ids in [0..50, 50..100] {
        insert_one_by_one(&group, ids).await;
        await_window_past(&group, Utc::now()).await;
    }

    // The first release counted strays in a backup's position, so its backups may claim to hold more than they do.
    let exact = vault.catalog().await.backups.remove(0);
    let (from, to) = (Position(exact.from.0 + 90), Position(exact.to.0 + 90));
    let store = async |manifest: &Manifest| {
        vault.store().put(&manifest.own_file(), serde_json::to_vec(manifest).unwrap()).await.unwrap()
    };
    store(&Manifest { from, to, ..exact.clone() }).await;
    assert_eq!(rows_after_a_restore(&group, &vault).await, "100");
    store(&exact).await;

    // Each successor goes on archiving from its own log, which has its strays among the rest.
    for (turn, successor) in (1..).zip(group.replicas()) {
        log_strays(&group, successor, 50).await;
        group.switch_over(successor).await;
        group.await_whole().await;
        insert_one_by_one(&group, turn * 100..turn * 100 + 100).await;
    }
    let root = group.superuser(group.primary());
    root.run("SET gtid_next = 'AUTOMATIC:tagged'; INSERT INTO t VALUES (300)").await.unwrap();
    assert_eq!(rows_after_a_restore(&group, &vault).await, "301");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_elects_the_replica_with_the_commit_and_not_the_one_with_strays() {
    let mut group = start().await;
    let (primary, behind, complete) = (group.primary(), group.replicas()[0], group.replicas()[1]);
    let ids = [behind, complete].map(|replica| group.state(replica).id);
    log_strays(&group, behind, 500).await;
    group.stop(behind).await;
    insert_one_by_one(&group, 0..1).await;
    group.crash(primary);
    group.start_agent(behind);
    group.await_primary_other_than(primary).await;
    assert_eq!(group.user("AppUser").run("SELECT count(*) FROM t").await.unwrap(), "1");
    group.start_agent(primary);
    group.await_whole().await;

    // Its strays are purged from its log by the time it leads, and no replica is cloned for want of them.
    let root = group.superuser(behind);
    root.run("FLUSH BINARY LOGS").await.unwrap();
    eventually("the strays are purged", 20, async || {
        root.run("PURGE BINARY LOGS BEFORE now()").await?;
        same(root.run("SELECT locate(@@server_uuid, @@gtid_purged) > 0").await?, "1")
    })
    .await;
    group.switch_over(behind).await;
    group.await_whole().await;
    assert_eq!([behind, complete].map(|replica| group.state(replica).id), ids);

    // Rows that the superuser writes on a replica are another matter: it no longer holds what the others do.
    let write = "SET GLOBAL super_read_only = OFF; INSERT INTO t VALUES (9); SET GLOBAL super_read_only = ON";
    group.superuser(complete).run(write).await.unwrap();
    eventually("it is cloned", 90, async || same(group.state(complete).id == ids[1], false)).await;
    group.await_whole().await;
    assert_eq!(group.superuser(complete).run("SELECT id FROM t").await.unwrap(), "0");
}
