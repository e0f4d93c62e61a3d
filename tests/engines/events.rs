//! MySQL's scheduled events, through each way in which another server comes to hold the primary's data.

use chrono::Utc;
use database_operator::api::Engine;
use database_operator::backup::access::{Keys, Target};

use crate::accounts;
use crate::common::group::{Group, Setup};
use crate::common::vault::{Vault, await_archive, await_window_past};
use crate::common::{eventually, same};

const SHAPE: &str = "SELECT event_name, definer, character_set_client, sql_mode, time_zone, event_definition \
                     FROM information_schema.events ORDER BY 1";

/// An event that adds a row each second, with its name and its server.
fn create(name: &str, status: &str) -> String {
    format!(
        "CREATE EVENT {name} ON SCHEDULE EVERY 1 SECOND {status} DO INSERT INTO ticks VALUES ('{name}', @@server_id)"
    )
}

/// Checks that just these events run, each at least twice, and all on the primary.
async fn only_these_run(group: &Group, names: &str) {
    let user = group.user("AppUser");
    eventually("it takes writes", 60, async || user.run("DELETE FROM ticks").await).await;
    let twice = "SELECT name FROM ticks GROUP BY name HAVING count(*) > 1 ORDER BY name";
    eventually("they run", 30, async || same(user.run(twice).await?.replace('\n', " "), names)).await;
    let all = user.run("SELECT DISTINCT name, server = @@server_id FROM ticks ORDER BY name").await.unwrap();
    assert_eq!(all.replace("|1", "").replace('\n', " "), names);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_runs_exactly_the_enabled_events_whoever_is_the_primary() {
    let (engine, version) = (Engine::Mysql, "8.4.2");
    let mut group = Group::start(engine, version, 2).await;
    group.sync(&accounts::basic()).await;
    let made = [create("a", ""), create("b", "DISABLE"), create("c", "DISABLE ON SLAVE")].join("; ");
    let table = "CREATE TABLE ticks (name char(1), server int unsigned); SET NAMES latin1";
    group.user("AppUser").run(&format!("{table}; {made}")).await.unwrap();
    let vault = Vault::beside(&group, Keys::default());
    vault.attach(&group);
    await_archive(&group, "archiving begins", |state| state.caught_up.is_some()).await;
    vault.back_up(&group).await;
    let shape = group.user("AppUser").run(SHAPE).await.unwrap();
    group.switch_over(1).await;
    only_these_run(&group, "a").await;
    assert_eq!(group.user("AppUser").run(SHAPE).await.unwrap(), shape);

    // The former primary is cloned, and then takes over from one that had no time to note these changes.
    group.stop(0).await;
    std::fs::remove_dir_all(group.volume(0).join("data")).unwrap();
    let former = group.state(0).id;
    group.start_agent(0);
    eventually("it is another member", 60, async || same(group.state(0).id != former, true)).await;
    group.await_whole().await;
    // A clone has no log from before it was made, so that must be in the archive first.
    await_window_past(&group, Utc::now()).await;
    let changes =
        format!("ALTER EVENT a DISABLE; ALTER EVENT b ENABLE; {}; ALTER EVENT d COMMENT 'x'", create("d", ""));
    group.user("AppUser").run(&changes).await.unwrap();
    let moment = Utc::now();
    group.crash(1);
    eventually("it is replaced", 60, async || same(group.record().primary_ordinal() == Some(0), true)).await;
    group.start_agent(1);
    group.await_whole().await;
    only_these_run(&group, "b d").await;

    await_window_past(&group, moment).await;
    let setup = Setup { origin: Some(vault.origin(Target::Time(moment))), ..Setup::default() };
    let mut restored = Group::launch(engine, version, 1, setup);
    restored.await_whole().await;
    drop(group);
    only_these_run(&restored, "b d").await;
    restored.stop(0).await;
    restored.start_agent(0);
    only_these_run(&restored, "b d").await;
}
