//! MySQL's backups beside a plain CLONE, and its commits beside plain semi-synchronous servers. It runs on loopback.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use database_operator::api::Engine::Mysql;
use database_operator::backup::access::{Keys, Target};
use database_operator::util::remove_path;
use futures::future::join_all;

use crate::backup::measure;
use crate::common::group::{Group, Setup, password};
use crate::common::plain::Plain;
use crate::common::steady::{run, sysbench, sysbench_directory};
use crate::common::vault::{Vault, restore_command};
use crate::common::{eventually, same};
use crate::{median, runs};

const VERSION: &str = "8.4.2";
const LONG: Duration = Duration::from_mins(20);

async fn ours(members: u8) -> Group {
    let setup = Setup { binary: Some(crate::release_binary()), storage_bytes: 20 << 30, ..Setup::default() };
    let group = Group::launch(Mysql, VERSION, members, setup);
    group.await_whole().await;
    let user =
        format!("CREATE USER bench IDENTIFIED BY '{}'", password("bench").replace('\\', "\\\\").replace('\'', "''"));
    let root = group.superuser(group.primary()).in_database("mysql");
    root.run(&format!("CREATE DATABASE app; {user}; GRANT ALL ON app.* TO bench; GRANT BACKUP_ADMIN ON *.* TO bench"))
        .await
        .unwrap();
    group
}

/// It has the plugins that a clone of ours needs, and keeps what it acknowledges as ours do.
async fn plain(number: u8, group: &Group) -> Plain {
    let mut server = Plain::start(Mysql, VERSION, IpAddr::from([127, 0, 9, number]), true).await;
    server.flags.extend([
        "--plugin-load-add=mysql_clone.so;semisync_source.so;semisync_replica.so".into(),
        "--rpl-semi-sync-replica-enabled".into(),
        "--sync-relay-log=1".into(),
        format!("--server-id={number}"),
    ]);
    // sysbench always shows a certificate, which both sides must accept.
    let tls = group.workspace.path().join("m-0/run/tls");
    let files = [("ca", "ca.crt"), ("cert", "tls.crt"), ("key", "tls.key")];
    server.flags.extend(files.map(|(flag, file)| format!("--ssl-{flag}={}", tls.join(file).display())));
    server.restart().await;
    server
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_backup() {
    let group = ours(1).await;
    let recipient = plain(1, &group).await;
    let (root, mut session) = (group.workspace.path(), group.superuser(0).connect().await.unwrap());
    let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000) \
                SELECT a.i * 1000 + b.i id, md5(a.i * 1000 + b.i) hash, concat(repeat('text ', 8), rand()) rest FROM n a, n b";
    for table in 0..8 {
        let create =
            format!("CREATE TABLE t{table} (PRIMARY KEY (id)) {}", if table == 0 { rows } else { "SELECT * FROM t0" });
        session.run_within(LONG, &format!("SET sql_log_bin = 0; {create}")).await.unwrap();
    }
    let (mut peer, donor) = (recipient.beside().connect().await.unwrap(), format!("{}", group.addresses[&0]));
    let (copy, secret) = (root.join("clone"), password("bench").replace('\\', "\\\\").replace('\'', "''"));
    let clone = format!(
        "SET GLOBAL clone_valid_donor_list = '{donor}:3306'; \
         CLONE INSTANCE FROM bench@'{donor}':3306 IDENTIFIED BY '{secret}' DATA DIRECTORY = '{}' REQUIRE SSL",
        copy.display()
    );
    let (vault, mut times) = (Vault::beside(&group, Keys::default()), [Vec::new(), Vec::new(), Vec::new()]);
    for _ in 0..runs().min(3) {
        times[0].push(measure(vault.job(&group).0.arg("--no-verify")).await.0);
        times[1].push(measure(&mut restore_command(&group, &vault.origin(Target::LatestBackup))).await.0);
        nix::unistd::sync();
        let began = Instant::now();
        peer.run_within(LONG, &clone).await.unwrap();
        times[2].push(began.elapsed());
        println!("{} MiB", database_operator::util::size_of_tree(&copy).unwrap() >> 20);
        ["claim", "clone", "restore/volume/staging"].iter().for_each(|name| remove_path(&root.join(name)).unwrap());
    }
    let [backup, restore, clone] = times.map(|times| median(&times));
    for (what, took) in [("backup", backup), ("restore", restore)] {
        println!("{what}: {took:.2?}; {:.2} of CLONE's speed ({clone:.2?})", clone.div_duration_f64(took));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_commits() {
    let group = ours(3).await;
    let servers = join_all([1, 2, 3].map(|number| plain(number, &group))).await;
    let (source, own) = (&servers[0].user, group.user("bench"));
    let executed = servers[0].beside().run("SELECT @@global.gtid_executed").await.unwrap();
    for replica in &servers[1..] {
        let change = format!(
            "RESET BINARY LOGS AND GTIDS; SET GLOBAL gtid_purged = '{executed}'; CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{}', \
             SOURCE_USER = '{}', SOURCE_PASSWORD = '{}', SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1; START REPLICA",
            source.host, source.user, source.password
        );
        replica.beside().run(&change).await.unwrap();
    }
    let root = servers[0].beside();
    root.run("SET GLOBAL rpl_semi_sync_source_timeout = 1000000, GLOBAL rpl_semi_sync_source_enabled = ON")
        .await
        .unwrap();
    let acknowledging = "SHOW STATUS LIKE 'Rpl_semi_sync_source_clients'";
    eventually("both acknowledge", 30, async || same(root.run(acknowledging).await?.ends_with("|2"), true)).await;

    let directory = sysbench_directory(&own, &group.authority);
    let mut rates = [Vec::new(), Vec::new()];
    for user in [&own, source] {
        run(sysbench(user, &directory, "oltp_read_write prepare")).await;
    }
    for _ in 0..runs() {
        for (user, rates) in [&own, source].into_iter().zip(&mut rates) {
            let said = run(sysbench(user, &directory, "oltp_read_write --threads=8 --time=10 run")).await;
            let line = said.lines().find(|line| line.trim().starts_with("transactions:")).unwrap();
            rates.push(line.split(['(', ' ']).rev().nth(2).unwrap().parse::<f64>().unwrap());
            // Its replicas would otherwise catch up in the other's turn.
            tokio::time::sleep(Duration::from_secs(4)).await;
        }
    }
    let (own, peer) = (median(&rates[0]), median(&rates[1]));
    println!("sysbench: {own:.0} a second, {:.2} of the plain servers' {peer:.0} (medians of {rates:.0?})", own / peer);
}
