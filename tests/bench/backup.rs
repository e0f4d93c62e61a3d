//! The speed of a backup and of a restore beside the plain tools, and our memory. It runs on loopback.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use database_operator::api::Engine;
use database_operator::backup::access::{Keys, StoreAddress, Target};
use database_operator::util::remove_path;
use tokio::process::Command;

use crate::common::group::{Group, Setup};
use crate::common::local;
use crate::common::s3::S3;
use crate::common::vault::{Vault, new_identity, restore_command};
use crate::{median, runs};

/// Gives the time, and the process's own peak of resident memory in MiB. Earlier writes are on disk before it starts.
pub async fn measure(command: &mut Command) -> (Duration, u64) {
    nix::unistd::sync();
    let (started, mut child, mut peak) = (Instant::now(), command.spawn().unwrap(), 0);
    let file = format!("/proc/{}/status", child.id().unwrap());
    loop {
        let status = std::fs::read_to_string(&file).unwrap_or_default();
        let kib =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().trim_end_matches(" kB").parse().ok());
        peak = peak.max(kib.unwrap_or(0));
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(20), child.wait()).await {
            assert!(status.unwrap().success(), "{command:?}");
            return (started.elapsed(), peak / 1024);
        }
    }
}

/// Gives the time of a pipeline, and that with what it wrote on disk.
pub async fn peer(group: &Group, pipeline: &str) -> [Duration; 2] {
    let path = format!("{}:{}:/usr/bin:/bin", group.programs.display(), local::store_tools().display());
    let mut shell = local::unprivileged("/bin/bash");
    shell.args(["-eo", "pipefail", "-c", pipeline]).env("PATH", path).current_dir(group.workspace.path());
    let (took, _) = measure(&mut shell).await;
    let syncing = Instant::now();
    nix::unistd::sync();
    [took, took + syncing.elapsed()]
}

fn compare(what: &str, times: &[[Duration; 3]]) {
    let [ours, plain, synced] =
        [0, 1, 2].map(|column| median(&times.iter().map(|run| run[column]).collect::<Vec<_>>()));
    println!(
        "{what}: {ours:.2?}; {:.2} of the pipeline's speed ({plain:.2?}), and {:.2} with a sync after it ({synced:.2?})",
        plain.div_duration_f64(ours),
        synced.div_duration_f64(ours)
    );
}

async fn speeds(group: &Group, runs: usize) {
    let (root, vault) = (group.workspace.path(), Vault::beside(group, Keys::default()));
    let tls = root.join("job/run/tls").display().to_string();
    let server = format!(
        "host={} user=dbop_backup sslmode=verify-ca sslrootcert={tls}/ca.crt sslcert={tls}/tls.crt sslkey={tls}/tls.key",
        group.addresses[&0]
    );
    let (mut backups, mut restores) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        let (ours, _) = measure(vault.job(group).0.arg("--no-verify")).await;
        let pipeline = format!("pg_basebackup -d '{server}' -c fast -F tar -X fetch -D - | zstd -q >peer.zst");
        let [plain, synced] = peer(group, &pipeline).await;
        backups.push([ours, plain, synced]);
        let (ours, _) = measure(&mut restore_command(group, &vault.origin(Target::LatestBackup))).await;
        remove_path(&root.join("restore/volume/staging")).unwrap();
        let [plain, synced] = peer(group, "mkdir peer; zstd -dc peer.zst | tar -x -C peer").await;
        restores.push([ours, plain, synced]);
        ["claim", "peer", "peer.zst"].iter().for_each(|name| remove_path(&root.join(name)).unwrap());
    }
    compare("backup", &backups);
    compare("restore", &restores);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn backup() {
    let binary = Some(crate::release_binary());
    let group =
        Group::launch(Engine::Postgresql, "17.10", 1, Setup { binary, storage_bytes: 20 << 30, ..Setup::default() });
    group.await_whole().await;
    let (s3, keys) = (S3::start(Ipv4Addr::LOCALHOST.into()).await, Keys::parse(&new_identity().await).unwrap());
    let (user, vault) =
        (group.superuser(0).in_database("postgres"), Vault::new(StoreAddress::S3(s3.bucket(true)), keys));
    let mut tables = 0;
    for (wanted, runs) in [(2, runs()), (20, runs().min(3))] {
        // Each is 256 MiB, and compresses to about a quarter.
        for table in tables..wanted {
            let rows =
                "SELECT i, md5(i::text), repeat('text ', 8) || random() AS rest FROM generate_series(1, 2050000) i";
            user.run(&format!("CREATE TABLE t{table} AS {}", if table == 0 { rows } else { "TABLE t0" }))
                .await
                .unwrap();
            user.run(&format!("VACUUM FREEZE t{table}")).await.unwrap();
        }
        tables = wanted;
        println!("{}", user.run("CHECKPOINT; SELECT pg_size_pretty(pg_database_size('postgres'))").await.unwrap());
        speeds(&group, runs).await;
        let (took, backing_up) = measure(&mut vault.job(&group).0).await;
        let (_, restoring) = measure(&mut restore_command(&group, &vault.origin(Target::LatestBackup))).await;
        remove_path(&group.workspace.path().join("restore/volume/staging")).unwrap();
        println!(
            "encrypted, to S3 and verified, in {took:.1?}: a peak of {backing_up} MiB, and {restoring} MiB to restore"
        );
    }
}
