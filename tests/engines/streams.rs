//! A real consumer, through the gate, while the primary changes.

use std::time::Duration;

use database_operator::api::{Allowance, Engine, Privileges, User};
use database_operator::engine::accounts::Login;
use database_operator::protocol::{GATE_ADDRESS, Ordinal, STREAM_PORT, Stream, StreamState};
use serde_json::json;

use crate::accounts::{basic, login, may};
use crate::common::consumer::Consumer;
use crate::common::group::{Group, Setup};
use crate::common::ledger::Ledger;
use crate::common::{eventually, same};

const ACCOUNT: &str = "dbop_stream_feed";

fn state(group: &Group, ordinal: Ordinal) -> Option<StreamState> {
    group.state(ordinal).streams.get("feed").copied()
}

/// Restarts the replicas that ask for it, as the operator's rollout would.
async fn await_protection(group: &mut Group) {
    group.await_whole().await;
    for replica in group.replicas() {
        let is_known = |state| matches!(state, Some(StreamState::Covered | StreamState::NeedsRestart));
        eventually("the replica has looked", 30, async || same(is_known(state(group, replica)), true)).await;
        if state(group, replica) == Some(StreamState::NeedsRestart) {
            group.stop(replica).await;
            group.start_agent(replica);
            eventually("it has its copy", 60, async || same(state(group, replica), Some(StreamState::Covered))).await;
            group.await_whole().await;
        }
    }
}

pub async fn no_event_is_missing_or_discarded(engine: Engine, version: &str) {
    let mut group = Group::launch(engine, version, 3, Setup { storage_bytes: 2 << 30, ..Setup::default() });
    {
        let settings = &mut group.cluster.lock().unwrap().settings;
        settings.streams = vec![Stream { name: "feed".into(), database: "app".into() }];
        settings.networks.insert(ACCOUNT.into(), [format!("{GATE_ADDRESS}/32").parse().unwrap()].into());
    }
    group.await_whole().await;
    let mut accounts = basic();
    let user = User {
        name: ACCOUNT.into(),
        allow: vec![Allowance::Dump],
        networks: Some(vec![format!("{GATE_ADDRESS}/32")]),
        ..User::default()
    };
    accounts.logins.extend([
        login("writer", Privileges::Readwrite, &[]),
        Login { old_password: None, user, password: "plain".into() },
    ]);
    assert_eq!(group.sync(&accounts).await, [""; 0]);
    eventually("the stream is made", 30, async || same(state(&group, group.primary()), Some(StreamState::Idle))).await;
    await_protection(&mut group).await;
    let direct = crate::common::sql::Target { password: "plain".into(), ..group.user(ACCOUNT) };
    assert!(direct.connect().await.is_err(), "a consumer must not get past the gate");

    let hosts: Vec<_> = group.addresses.values().map(ToString::to_string).collect();
    let consumer = Consumer::start(json!({
        "type": engine.profile().name, "hosts": hosts, "port": STREAM_PORT, "database": "app", "username": ACCOUNT,
        "password": "plain", "slot": ACCOUNT, "publication": ACCOUNT,
    }))
    .await;
    // A stream must not keep a table without a key from being changed.
    let keyless = [
        "CREATE TABLE keyless (id INT, twice INT GENERATED ALWAYS AS (id * 2) STORED)",
        "INSERT INTO keyless (id) VALUES (1)",
        "UPDATE keyless SET id = 2",
        "DELETE FROM keyless",
    ];
    may(&group.user("writer"), &keyless).await;
    let (cluster, addresses, writer) = (group.cluster.clone(), group.addresses.clone(), group.user("writer"));
    let primary =
        move || writer.at(addresses[&cluster.lock().unwrap().record.as_ref().unwrap().primary_ordinal().unwrap_or(0)]);
    let ledger = Ledger::start(primary).await;

    a_commit_that_no_replica_has_is_held_back(&mut group, &consumer).await;
    if engine == Engine::Postgresql {
        a_new_copy_takes_over_amid_transactions(&mut group, &consumer, &ledger).await;
    }
    for round in 0..std::env::var("STREAM_FAILOVERS").map_or(3, |rounds| rounds.parse().unwrap()) {
        ledger.await_commits(60).await;
        await_protection(&mut group).await;
        if round % 10 == 1 {
            // The successor is a fresh clone, and the consumer is behind it.
            let rebuilt = group.replicas()[0];
            freeze_while_it_reads(&group, &consumer).await;
            end_sender(&group).await;
            group.crash(rebuilt);
            std::fs::remove_dir_all(group.volume(rebuilt).join("data")).unwrap();
            group.start_agent(rebuilt);
            tokio::time::sleep(Duration::from_secs(2)).await;
            group.await_whole().await;
            await_protection(&mut group).await;
            group.switch_over(rebuilt).await;
            consumer.freeze(false);
        }
        ledger.await_commits(60).await;
        await_protection(&mut group).await;
        let former = group.primary();
        group.crash(former);
        group.await_primary_other_than(former).await;
        group.start_agent(former);
    }
    await_protection(&mut group).await;
    ledger.await_commits(60).await;
    ledger.verify(&[group.user("writer")]).await;
    println!("{} events", consumer.assert_has_exactly(&group.user("writer"), "ledger").await);
    assert_eq!(consumer.inserted("keyless"), ["1".to_owned()].into());

    freeze_while_it_reads(&group, &consumer).await;
    let superuser = group.superuser(group.primary());
    let loss = match engine {
        Engine::Postgresql => {
            "SELECT pg_terminate_backend(active_pid), pg_sleep(0.3), pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE plugin IS NOT NULL"
        }
        Engine::Mysql => {
            end_sender(&group).await;
            "DO sleep(2); FLUSH BINARY LOGS; DO sleep(3); PURGE BINARY LOGS BEFORE now()"
        }
    };
    superuser.run(loss).await.unwrap();
    eventually("the loss is told", 20, async || same(state(&group, group.primary()), Some(StreamState::Lost))).await;
    group.cluster.lock().unwrap().settings.streams.clear();
    let left = if engine == Engine::Mysql {
        "SELECT name FROM database_operator.managed WHERE kind = 'stream'"
    } else {
        "SELECT pubname FROM pg_publication"
    };
    eventually("the stream is removed", 20, async || same(superuser.run(left).await?, "")).await;
}

async fn freeze_while_it_reads(group: &Group, consumer: &Consumer) {
    eventually("it reads", 60, async || same(state(group, group.primary()), Some(StreamState::Active))).await;
    consumer.freeze(true);
}

async fn end_sender(group: &Group) {
    let superuser = group.superuser(group.primary());
    if group.engine == Engine::Postgresql {
        return drop(
            superuser
                .run("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE plugin IS NOT NULL")
                .await
                .unwrap(),
        );
    }
    let sender =
        format!("SELECT id FROM performance_schema.processlist WHERE user = '{ACCOUNT}' AND command LIKE 'Binlog%'");
    let sender = eventually("it has one", 20, async || {
        superuser.run(&sender).await?.parse::<u64>().map_err(|error| error.to_string())
    })
    .await;
    superuser.run(&format!("KILL {sender}")).await.unwrap();
}

/// The replicas are down while the primary logs a commit, and come back only once it is gone.
async fn a_commit_that_no_replica_has_is_held_back(group: &mut Group, consumer: &Consumer) {
    let (former, replicas, writer) = (group.primary(), group.replicas(), group.user("writer"));
    let mut session = writer.connect().await.unwrap();
    replicas.iter().for_each(|replica| group.crash(*replica));
    assert!(session.run_within(Duration::from_secs(3), "INSERT INTO ledger VALUES (-1)").await.is_err());
    assert!(!consumer.inserted("ledger").contains("-1"), "the consumer got a commit that no replica has");
    group.crash(former);
    replicas.iter().for_each(|replica| group.start_agent(*replica));
    group.await_primary_other_than(former).await;
    group.start_agent(former);
}

/// Decoding that begins amid open transactions passes over commits in silence, unless it has the primary's saved snapshot.
async fn a_new_copy_takes_over_amid_transactions(group: &mut Group, consumer: &Consumer, ledger: &Ledger) {
    await_protection(group).await;
    let (superuser, mut open) = (group.superuser(group.primary()), Vec::new());
    let begins_at = "SELECT restart_lsn FROM pg_replication_slots WHERE plugin IS NOT NULL";
    for _ in 0..3 {
        let mut session = superuser.connect().await.unwrap();
        session.run("BEGIN; INSERT INTO keyless (id) VALUES (2)").await.unwrap();
        open = vec![session];
        superuser.run("SELECT pg_sleep(0.2); CHECKPOINT").await.unwrap();
        tokio::time::sleep(Duration::from_millis(1500)).await;
    }
    freeze_while_it_reads(group, consumer).await;
    end_sender(group).await;
    let (before, successor) = (superuser.run(begins_at).await, group.replicas()[0]);
    ledger.await_commits(60).await;
    drop(open);
    // As a replica is when a stream is added.
    group.stop(successor).await;
    let data = group.volume(successor).join("data");
    std::fs::remove_dir_all(data.join("pg_replslot").join(ACCOUNT)).unwrap();
    std::fs::read_dir(data.join("pg_logical/snapshots"))
        .unwrap()
        .for_each(|file| std::fs::remove_file(file.unwrap().path()).unwrap());
    group.start_agent(successor);
    tokio::time::sleep(Duration::from_secs(1)).await;
    await_protection(group).await;
    assert_eq!(superuser.run(begins_at).await, before);
    group.switch_over(successor).await;
    consumer.freeze(false);
}
