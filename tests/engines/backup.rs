//! Backups, archived logs and restores, with the store in a directory.

use std::fs;
use std::path::Path;

use chrono::{TimeDelta, Utc};
use database_operator::api::Engine;
use database_operator::backup::access::{Keys, StoreAddress, Target};
use database_operator::backup::catalog::{MANIFEST_FILE, Manifest};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::common::group::{Group, Setup};
use crate::common::vault::{Vault, await_archive, await_window_past, new_identity, try_restore};
use crate::common::{eventually, local, refused, same};
use crate::{accounts, replication};

/// Takes a backup, of a replica, that the changes of primary then follow.
pub async fn begin_archiving(group: &Group) -> Vault {
    let vault = Vault::beside(group, Keys::default());
    vault.attach(group);
    await_archive(group, "archiving begins", |state| state.caught_up.is_some()).await;
    vault.back_up(group).await;
    assert_ne!(vault.catalog().await.backups[0].member, group.addresses[&group.primary()].to_string());
    vault
}

/// One of the primaries in between had a commit that its successor never got.
pub async fn a_dropped_table_comes_back_across_failovers(group: Group, vault: Vault, version: &str) {
    let (user, query) = (
        group.user("AppUser"),
        "SELECT count(*), sum(id) FROM ledger; SELECT n FROM waits ORDER BY n; SELECT n FROM dumped",
    );
    user.run("INSERT INTO waits VALUES (5)").await.unwrap();
    // As in a dump. The member makes an InnoDB table, and so must the replay.
    let engine = if group.engine == Engine::Mysql { ("SET sql_mode = ''; ", " ENGINE = MEMORY") } else { ("", "") };
    user.run(&format!("{}CREATE TABLE dumped (n int){}; INSERT INTO dumped VALUES (7)", engine.0, engine.1))
        .await
        .unwrap();
    let (rows, moment) = (user.run(query).await.unwrap(), Utc::now());
    user.run("INSERT INTO waits VALUES (6)").await.unwrap();
    user.run("DROP TABLE ledger").await.unwrap();
    assert!(!await_window_past(&group, moment).await.has_gap);
    assert!(vault.catalog().await.forks.len() >= 3);

    let setup = Setup { origin: Some(vault.origin(Target::Time(moment))), ..Setup::default() };
    let restored = Group::launch(group.engine, version, 1, setup);
    restored.await_whole().await;
    assert_eq!(restored.user("AppUser").run(query).await.unwrap(), rows);
}

pub async fn a_failover_fails_a_backup_at_worst(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 3).await;
    group.sync(&accounts::basic()).await;
    group.user("AppUser").run("CREATE TABLE saved (n int PRIMARY KEY); INSERT INTO saved VALUES (1)").await.unwrap();
    let (vault, primary) = (Vault::beside(&group, Keys::default()), group.primary());
    let mut job = vault.job(&group).0.spawn().unwrap();
    let pid = Pid::from_raw(job.id().unwrap().cast_signed());
    eventually("the backup begins", 60, async || same(group.log("job").contains("taking the backup"), true)).await;
    kill(pid, Signal::SIGSTOP).unwrap();
    group.crash(primary);
    group.await_primary_other_than(primary).await;
    group.user("AppUser").run("INSERT INTO saved VALUES (2)").await.unwrap();
    kill(pid, Signal::SIGCONT).unwrap();
    let counts = job.wait().await.unwrap().success();
    let catalog = vault.catalog().await;
    assert_eq!((catalog.backups.len(), catalog.unfinished.len()), (counts.into(), 0), "{}", group.log("job"));

    let name = vault.back_up(&group).await;
    assert_eq!(try_restore(&group, &vault.origin(Target::LatestBackup)).await, Ok(name));
}

pub async fn a_restore_never_holds_half_a_dropped_database(version: &str) {
    let group = Group::start(Engine::Postgresql, version, 1).await;
    let (vault, user) = (Vault::beside(&group, Keys::default()), group.superuser(0).in_database("postgres"));
    user.run("CREATE DATABASE doomed").await.unwrap();
    vault.attach(&group);
    await_archive(&group, "archiving begins", |state| state.caught_up.is_some()).await;
    vault.back_up(&group).await;
    // While this lock is held, no marker commits between the moment and the drop.
    let mut holder = user.connect().await.unwrap();
    let earlier = Utc::now();
    user.run("CREATE TABLE between_them ()").await.unwrap();
    holder.run("BEGIN; LOCK database_operator.marker IN EXCLUSIVE MODE").await.unwrap();
    let moment = Utc::now();
    user.run("DROP DATABASE doomed").await.unwrap();
    drop(holder);
    await_window_past(&group, moment).await;
    refused(try_restore(&group, &vault.origin(Target::Time(moment))).await, &["doomed was being dropped"]).unwrap();
    try_restore(&group, &vault.origin(Target::Time(earlier))).await.unwrap();
}

/// A backup's two files, of some age.
fn plant(archive: &Path, name: &str, days: i64) {
    let fixture: Manifest = serde_json::from_str(include_str!("../fixtures/backup-1.json")).unwrap();
    let directory = archive.join("backups").join(name);
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join(&fixture.file), "x").unwrap();
    let manifest = Manifest { name: name.into(), ended: Utc::now() - TimeDelta::days(days), size: 1, ..fixture };
    fs::write(directory.join(MANIFEST_FILE), serde_json::to_vec(&manifest).unwrap()).unwrap();
}

fn listed(archive: &Path) -> Vec<String> {
    let entries = fs::read_dir(archive.join("backups")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub async fn only_a_sound_backup_counts_and_prunes(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 1).await;
    group.sync(&accounts::basic()).await;
    let table = "CREATE TABLE saved (n int PRIMARY KEY, word varchar(20)); INSERT INTO saved VALUES (1, 'needle')";
    group.user("AppUser").run(table).await.unwrap();
    let (vault, claim) = (Vault::beside(&group, Keys::default()), group.workspace.path().join("claim"));
    let (ours, theirs) = (claim.join("test/m/archive"), claim.join("test/m/earlier"));
    for (archive, name, days) in
        [(&ours, "a", 3), (&ours, "b", 8), (&ours, "c", 9), (&theirs, "d", 20), (&theirs, "e", 30)]
    {
        plant(archive, name, days);
    }
    plant(&ours, "20200101-000000-cut", 0);
    fs::remove_file(ours.join("backups/20200101-000000-cut").join(MANIFEST_FILE)).unwrap();
    local::hand_over(&claim);
    let name = vault.back_up(&group).await;
    assert_eq!(
        (listed(&ours), listed(&theirs)),
        (vec![name.clone(), "a".into(), "b".into()], vec!["d".into(), "e".into()])
    );
    refused(
        try_restore(&group, &vault.origin(Target::End)).await,
        &["set restore.source.archiveID to one of archive, earlier"],
    )
    .unwrap();

    let file = match engine {
        Engine::Postgresql => group.superuser(0).run("SELECT pg_relation_filepath('saved')").await.unwrap(),
        Engine::Mysql => "app/saved.ibd".into(),
    };
    group.stop(0).await;
    let failed = vault.try_back_up(&group).await;
    assert!(failed.error.unwrap().starts_with("can't copy the database: no primary answers"));

    // The disk under the database changes one letter of a row that nobody reads.
    let file = group.volume(0).join("data").join(file);
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes.windows(6).position(|window| window == b"needle").unwrap();
    bytes[at] ^= 1;
    fs::write(file, bytes).unwrap();
    group.start_agent(0);
    eventually("it serves", 90, async || group.user("AppUser").run("SELECT 1").await).await;
    let failed = vault.try_back_up(&group).await;
    refused(Err::<(), _>(failed.error.unwrap()), &["checksum", "the table `app`.`saved` is damaged"]).unwrap();
    assert_eq!((&failed.backups[0].name, listed(&ours)), (&name, vec![name.clone(), "a".into(), "b".into()]));
}

fn fixture(engine: Engine) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/archive-1").join(engine.profile().name)
}

fn copy(from: &Path, to: &Path) {
    assert!(std::process::Command::new("cp").arg("-rT").arg(from).arg(to).status().unwrap().success());
}

/// The fixture has the row 1 in its backup, and the row 2 in logs after a switchover.
pub async fn a_released_archive_becomes_a_database_that_fails_over(engine: Engine, version: &str) {
    let workspace = local::workspace();
    copy(&fixture(engine), workspace.path());
    local::hand_over(workspace.path());
    let keys = Keys::parse(&fs::read_to_string(workspace.path().join("identity.txt")).unwrap()).unwrap();
    let origin = Vault::new(StoreAddress::Directory(workspace.path().into()), keys).origin(Target::End);
    let mut group = Group::launch(engine, version, 3, Setup { origin: Some(origin), ..Setup::default() });

    let staging = group.volume(0).join("staging");
    eventually("the restore is under way", 60, async || same(staging.exists(), true)).await;
    group.crash(0);
    assert!(!group.volume(0).join("data").exists());
    group.start_agent(0);
    group.await_whole().await;
    assert_eq!(group.user("AppUser").run("SELECT n FROM saved ORDER BY n").await.unwrap(), "1\n2");

    let vault = Vault::beside(&group, Keys::default());
    vault.attach(&group);
    await_archive(&group, "archiving begins", |state| state.caught_up.is_some()).await;
    vault.back_up(&group).await;
    group.user("AppUser").run("CREATE TABLE waits (n int PRIMARY KEY); INSERT INTO waits VALUES (2)").await.unwrap();
    // A switchover in the middle of a backup fails that backup at worst.
    let switching = async {
        eventually("the backup is under way", 60, async || same(group.log("job").matches("taking").count(), 2)).await;
        group.switch_over(group.replicas()[0]).await;
    };
    let (report, ()) = tokio::join!(vault.try_back_up(&group), switching);
    assert_eq!(vault.catalog().await.backups.len(), if report.error.is_some() { 1 } else { 2 });
    group.await_whole().await;
    replication::no_change_of_primary_loses_a_commit(&mut group).await;
    a_dropped_table_comes_back_across_failovers(group, vault, version).await;
}

/// Makes the fixture of a new format.
pub async fn write_fixture(engine: Engine, version: &str) {
    let (group, identity) = (Group::start(engine, version, 2).await, new_identity().await);
    group.sync(&accounts::basic()).await;
    group.user("AppUser").run("CREATE TABLE saved (n int PRIMARY KEY); INSERT INTO saved VALUES (1)").await.unwrap();
    let vault = Vault::beside(&group, Keys::parse(&identity).unwrap());
    vault.attach(&group);
    await_archive(&group, "archiving begins", |state| state.caught_up.is_some()).await;
    vault.back_up(&group).await;
    group.switch_over(1).await;
    group.user("AppUser").run("INSERT INTO saved VALUES (2)").await.unwrap();
    await_window_past(&group, Utc::now()).await;
    fs::remove_file(group.workspace.path().join("claim/test/m/archive/lock")).unwrap();
    fs::create_dir_all(fixture(engine).parent().unwrap()).unwrap();
    fs::create_dir(fixture(engine)).expect("a released fixture is never replaced");
    copy(&group.workspace.path().join("claim"), &fixture(engine));
    fs::write(fixture(engine).join("identity.txt"), identity).unwrap();
}
