//! A restore that replays archived logs, beside a server that finds the same logs on its own disk. It runs on loopback.

use std::time::{Duration, Instant};

use chrono::Utc;
use database_operator::api::Engine;
use database_operator::backup::access::{Keys, Target};
use database_operator::util::remove_path;
use futures::future::join_all;

use crate::backup::{measure, peer};
use crate::common::group::{Group, Setup};
use crate::common::sql::Target as Server;
use crate::common::vault::{Vault, await_archive, await_window_past, restore_command};
use crate::common::{eventually, local, same};
use crate::{median, runs};

/// An hour at 20 transactions a second, each of which adds ten rows and changes one.
const TRANSACTIONS: u32 = 72_000;
const CLIENTS: u32 = 8;

crate::on_both_engines!(an_hour_of_logs);

async fn write(server: &Server, client: u32) {
    let mut session = server.connect().await.unwrap();
    for number in (client..TRANSACTIONS).step_by(CLIENTS as usize) {
        let rows: Vec<_> =
            (number * 10..number * 10 + 10).map(|id| format!("({id}, repeat(md5('{id}'), 6))")).collect();
        let update = format!("UPDATE t SET rest = 'changed' WHERE id = {}", number * 10);
        session.run(&format!("BEGIN; INSERT INTO t VALUES {}; {update}; COMMIT", rows.join(","))).await.unwrap();
    }
}

/// With the settings of our own recovery. The time runs from its start until it has every row.
async fn plain_replay(group: &Group) -> Duration {
    let (home, archive) = (group.workspace.path().join("peer"), "claim/test/m/archive");
    let logs = if group.engine == Engine::Mysql { "peer/data" } else { "peer/data/pg_wal" };
    let unpack = format!(
        "mkdir -p -m 700 peer peer/data; zstd -dc {archive}/backups/*/data.tar.zst | tar -x -C peer/data; \
         for piece in {archive}/logs/*.zst; do zstd -dc $piece | tar -x -C {logs}; done"
    );
    let as_relay_logs = "; cd peer/data; n=0; for log in *.binlog; do n=$((n + 1)); name=relay.$(printf %06d $n); \
                         mv $log $name; echo ./$name >>relay.index; done";
    peer(group, &(unpack + if group.engine == Engine::Mysql { as_relay_logs } else { "" })).await;
    let path = home.display();
    let (program, flags, host) = match group.engine {
        Engine::Postgresql => {
            let flags = "--listen_addresses= --fsync=off --huge_pages=off --max_wal_size=128MB --max_wal_senders=48";
            ("postgres", format!("-D {path}/data -k {path} {flags}"), path.to_string())
        }
        Engine::Mysql => {
            let flags = "--skip-networking --mysqlx=OFF --skip-log-bin --gtid-mode=ON --enforce-gtid-consistency --server-id=99 \
                         --relay-log=relay --skip-replica-start --replica-parallel-workers=1 --partial-revokes \
                         --innodb-flush-log-at-trx-commit=0 --innodb-redo-log-capacity=64M";
            (
                "mysqld",
                format!("--no-defaults --datadir={path}/data --socket={path}/socket {flags}"),
                format!("{path}/socket"),
            )
        }
    };
    let (began, server) = (Instant::now(), Server { host, ..group.superuser(0) });
    let mut command = local::unprivileged(group.programs.join(program));
    let mut process = command.args(flags.split(' ')).stderr(std::process::Stdio::null()).spawn().unwrap();
    let mut session = loop {
        assert!(process.try_wait().unwrap().is_none(), "the plain server has stopped");
        match server.connect().await {
            Ok(session) => break session,
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    };
    if group.engine == Engine::Mysql {
        let source = "SOURCE_HOST = 'unused.invalid', RELAY_LOG_FILE = './relay.000001', RELAY_LOG_POS = 4";
        session.run(&format!("CHANGE REPLICATION SOURCE TO {source}; START REPLICA SQL_THREAD")).await.unwrap();
    }
    eventually("it has the last row", 900, async || same(session.run("SELECT id FROM t WHERE id = -1").await?, "-1"))
        .await;
    let took = began.elapsed();
    assert_eq!(session.run("SELECT count(*) FROM t").await.unwrap(), (TRANSACTIONS * 10 + 1).to_string());
    let pid = nix::unistd::Pid::from_raw(process.id().unwrap().cast_signed());
    drop(session);
    nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGTERM).unwrap();
    process.wait().await.unwrap();
    remove_path(&home).unwrap();
    took
}

async fn an_hour_of_logs(engine: Engine) {
    let version = if engine == Engine::Mysql { "8.4.2" } else { "17.10" };
    let setup = Setup { binary: Some(crate::release_binary()), storage_bytes: 20 << 30, ..Setup::default() };
    let group = Group::launch(engine, version, 1, setup);
    group.await_whole().await;
    let (server, vault) = (group.superuser(0), Vault::beside(&group, Keys::default()));
    server
        .in_database(if engine == Engine::Mysql { "mysql" } else { "postgres" })
        .run("CREATE DATABASE app")
        .await
        .unwrap();
    server.run("CREATE TABLE t (id int PRIMARY KEY, rest text)").await.unwrap();
    vault.attach(&group);
    await_archive(&group, "archiving begins", |state| state.caught_up.is_some()).await;
    vault.back_up(&group).await;
    join_all((0..CLIENTS).map(|client| write(&server, client))).await;
    server.run("INSERT INTO t VALUES (-1, 'the last')").await.unwrap();
    await_window_past(&group, Utc::now()).await;

    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for _ in 0..runs().min(3) {
        ours.push(measure(&mut restore_command(&group, &vault.origin(Target::End))).await.0);
        plain.push(plain_replay(&group).await);
    }
    let (ours, plain, pieces) = (median(&ours), median(&plain), vault.catalog().await.pieces.len());
    println!(
        "{engine:?}: {pieces} pieces in {ours:.2?}; {:.2} of the plain server's speed ({plain:.2?})",
        plain.div_duration_f64(ours)
    );
}
