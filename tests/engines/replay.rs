//! What a replay of archived logs runs with, and how a backup's verification tries one out.

use std::fs;
use std::sync::atomic::Ordering;

use chrono::Utc;
use database_operator::api::Engine::{self, Mysql, Postgresql};
use database_operator::backup::access::{Keys, Target};
use database_operator::protocol::Parameters;

use crate::accounts;
use crate::common::group::{Group, Setup};
use crate::common::vault::{Vault, await_archive, await_window_past};
use crate::common::{eventually, refused, same};

/// A server that has `parameters` from its start.
fn launch(engine: Engine, version: &str, setup: Setup, parameters: &Parameters) -> Group {
    let group = Group::launch(engine, version, 1, setup);
    group.cluster.lock().unwrap().settings.parameters = parameters.clone();
    group
}

/// The operator holds a restored server closed until then. Here a hibernation does, which closes it in the same way.
async fn its_accounts_are_replaced_while_it_is_closed(restored: &Group) {
    restored.cluster.lock().unwrap().settings.hibernating = true;
    let leads = || {
        let cluster = restored.cluster.lock().unwrap();
        cluster.record.as_ref().is_some_and(|record| cluster.acting_primary(record).is_some())
    };
    eventually("the restored server runs", 120, async || same(leads(), true)).await;
    assert_eq!(restored.sync(&accounts::full()).await, [""; 0]);
    assert!(restored.record().is_creating());
    refused(restored.user("AppUser").run("SELECT 1").await, &["rejects connection", "offline mode"]).unwrap();
    restored.cluster.lock().unwrap().settings.hibernating = false;
}

async fn logs_are_replayed_with_the_parameters_and_verified(engine: Engine, version: &str) {
    let (parameter, table, query) = match engine {
        Mysql => (
            ("innodb_ft_min_token_size", "2"),
            "CREATE TABLE words (word varchar(9), FULLTEXT (word))",
            "SELECT word FROM words WHERE MATCH (word) AGAINST ('ab')",
        ),
        Postgresql => (
            ("track_commit_timestamp", "on"),
            "CREATE TABLE words (word text)",
            "SELECT word FROM words WHERE pg_xact_commit_timestamp(xmin) IS NOT NULL",
        ),
    };
    let parameters = Parameters::from([(parameter.0.into(), parameter.1.into())]);
    let group = launch(engine, version, Setup::default(), &parameters);
    group.await_whole().await;
    group.sync(&accounts::basic()).await;
    let (user, mut vault) = (group.user("AppUser"), Vault::beside(&group, Keys::default()));
    vault.0.parameters = parameters.clone();
    user.run(table).await.unwrap();
    vault.attach(&group);
    await_archive(&group, "archiving begins", |state| state.caught_up.is_some()).await;
    vault.back_up(&group).await;
    user.run("INSERT INTO words VALUES ('ab')").await.unwrap();
    assert_eq!(user.run(query).await.unwrap(), "ab");
    await_window_past(&group, Utc::now()).await;

    let setup = Setup { origin: Some(vault.origin(Target::End)), ..Setup::default() };
    let restored = launch(engine, version, setup, &parameters);
    its_accounts_are_replaced_while_it_is_closed(&restored).await;
    restored.await_whole().await;
    assert_eq!(restored.user("AppUser").run(query).await.unwrap(), "ab");
    drop(restored);

    vault.back_up(&group).await;
    assert!(group.log("job").contains("verifying the logs since"));
    user.run("INSERT INTO words VALUES ('cd')").await.unwrap();
    await_window_past(&group, Utc::now()).await;
    let catalog = vault.catalog().await;
    let piece = catalog.pieces.iter().find(|piece| piece.to > catalog.backups[0].to).unwrap().file();
    let file = group.workspace.path().join("claim/test/m/archive").join(&piece);
    let mut bytes = fs::read(&file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();

    let report = vault.try_back_up(&group).await;
    assert!(report.unsound_logs.as_ref().is_some_and(|cause| cause.contains(&piece)), "{report:?}");
    assert_eq!((report.error, report.backups.len()), (None, 3), "the new backup counts");
    let is_narrowed = |window: database_operator::protocol::Window| window.from > report.backups[0].time;
    await_archive(&group, "the window leaves the damage out", |state| state.window.is_some_and(is_narrowed)).await;
    assert_eq!(fs::read_dir(group.workspace.path().join("job/volume")).unwrap().count(), 0, "no data is left behind");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_replays_with_its_parameters_and_verifies_logs() {
    logs_are_replayed_with_the_parameters_and_verified(Postgresql, "17.10").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_replays_with_its_parameters_and_verifies_logs() {
    logs_are_replayed_with_the_parameters_and_verified(Mysql, "8.4.2").await;
}

/// To its agent, a pod on a copy of a volume is like any other new pod.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_pod_archives_only_where_the_operator_says() {
    let mut group = Group::start(Postgresql, "17.10", 1).await;
    let vault = Vault::beside(&group, Keys::default());
    vault.attach(&group);
    await_archive(&group, "archiving begins", |state| state.caught_up.is_some()).await;
    group.stop(0).await;
    let before = vault.catalog().await.pieces;

    group.stands_by.store(true, Ordering::Relaxed);
    let run_dir = group.workspace.path().join("m-0/run");
    fs::remove_file(run_dir.join("archive-id")).unwrap();
    group.start_agent(0);
    // The maintenance that would start an archiver comes every two of these commits.
    let (user, mut beats) = (group.superuser(0).in_database("postgres"), std::collections::BTreeSet::new());
    eventually("it has served for a while", 60, async || {
        beats.insert(user.run("SELECT xmin FROM database_operator.marker").await?);
        same(beats.len() > 5 && group.state(0).open, true)
    })
    .await;
    assert_eq!((group.state(0).archive, vault.catalog().await.pieces), (None, before.clone()));

    group.cluster.lock().unwrap().uid = "copy".into();
    group.cluster.lock().unwrap().fresh_archive = "own".into();
    group.stands_by.store(false, Ordering::Relaxed);
    let mut own = vault.clone();
    own.0.archive = "own".into();
    eventually("it is adopted", 60, async || same(group.record().archive_id(), "own")).await;
    group.await_whole().await;
    own.attach(&group);
    await_archive(&group, "it archives", |state| state.caught_up.is_some() && state.location.ends_with("/own")).await;
    assert_eq!(vault.catalog().await.pieces, before);
}
