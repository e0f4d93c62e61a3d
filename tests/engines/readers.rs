//! A member beyond the seats, and new members that copy a replica. Three seats spare the test two servers.

use std::time::Duration;

use database_operator::api::Engine;
use database_operator::protocol::Ordinal;

use crate::common::group::{Group, Setup};
use crate::common::{eventually, refused, same};
use crate::{accounts, strays};

async fn await_rows(group: &Group, ordinal: Ordinal, rows: &str) {
    let member = group.user("AppUser").at(group.addresses[&ordinal]);
    eventually("it has the rows", 60, async || same(member.run("SELECT id FROM t ORDER BY id").await?, rows)).await;
}

/// Gives what it has logged since.
async fn wipe(group: &mut Group, ordinal: Ordinal) -> String {
    let (name, id) = (format!("m-{ordinal}"), group.state(ordinal).id);
    group.stop(ordinal).await;
    let logged = group.log(&name).len();
    std::fs::remove_dir_all(group.volume(ordinal).join("data")).unwrap();
    group.start_agent(ordinal);
    eventually("it is another member", 30, async || same(group.state(ordinal).id == id, false)).await;
    group.await_whole().await;
    group.log(&name).split_off(logged)
}

pub async fn they_acknowledge_nothing_until_they_take_a_seat(engine: Engine, version: &str) {
    let mut group = Group::launch(engine, version, 4, Setup { most_voters: 3, ..Setup::default() });
    group.await_whole().await;
    group.sync(&accounts::basic()).await;
    let user = group.user("AppUser");
    user.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await.unwrap();
    let reader = group.record().enforce.readers.into_values().next().unwrap();
    let voters: Vec<_> = group.replicas().into_iter().filter(|ordinal| *ordinal != reader).collect();
    await_rows(&group, reader, "1").await;

    voters.iter().for_each(|voter| group.crash(*voter));
    let mut waiting = user.connect().await.unwrap();
    refused(waiting.run_within(Duration::from_secs(3), "INSERT INTO t VALUES (2)").await, &["no answer"]).unwrap();
    assert!(group.state(reader).is_streaming());
    if engine == Engine::Mysql {
        // It would acknowledge after its next reconnection.
        let offers = "SELECT @@global.rpl_semi_sync_replica_enabled";
        assert_eq!(group.superuser(reader).run(offers).await.unwrap(), "0");
    }
    eventually("the reader acknowledges", 90, async || {
        group.user("AppUser").run("UPDATE t SET id = 0 WHERE id = 1").await
    })
    .await;
    assert!(group.record().votes_from(reader));
    voters.iter().for_each(|voter| group.start_agent(*voter));
    group.await_whole().await;

    let reader = group.record().enforce.readers.into_values().next().unwrap();
    assert!(voters.contains(&reader));
    let log = wipe(&mut group, reader).await;
    assert!(
        log.contains("donor: Some") && !log.contains("donor: None") && !log.contains("copying the primary"),
        "{log}"
    );
    if engine == Engine::Mysql {
        for donor in group.replicas().into_iter().filter(|ordinal| *ordinal != reader) {
            strays::log_strays(&group, donor, 3).await;
        }
        assert!(wipe(&mut group, reader).await.contains("copying the primary"));
    }

    let former = group.primary();
    group.crash(former);
    group.await_primary_other_than(former).await;
    assert_ne!(group.primary(), reader);
    group.user("AppUser").run("INSERT INTO t VALUES (3)").await.unwrap();
    await_rows(&group, reader, "0\n2\n3").await;
}
