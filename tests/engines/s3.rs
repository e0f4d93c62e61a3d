//! Backups and logs in a real S3 server, and all that can be wrong with them.

use std::io::Read;
use std::net::Ipv4Addr;

use chrono::{TimeDelta, Utc};
use database_operator::api::Engine;
use database_operator::backup::access::{Bucket, Keys, RestoreSource, StoreAddress, Target};
use database_operator::backup::store::Store;
use futures::StreamExt;

use crate::accounts;
use crate::common::group::{Group, Setup};
use crate::common::relay::Network;
use crate::common::s3::{KEY_ID, S3, SECRET_KEY};
use crate::common::vault::{Vault, await_archive, await_window_past, keygen, new_identity, try_restore};
use crate::common::{eventually, local, refused, same};

pub async fn download(store: &Store, file: &str) -> Vec<u8> {
    let mut reader = store.read(file).await.unwrap();
    let mut bytes = Vec::new();
    tokio::task::spawn_blocking(move || reader.read_to_end(&mut bytes).map(|_| bytes)).await.unwrap().unwrap()
}

/// Adds about 5 MB that compress by half.
async fn write_noise(group: &Group) {
    let rows = match group.engine {
        Engine::Postgresql => "SELECT md5(random()::text) || md5(random()::text) FROM generate_series(1, 40000)",
        Engine::Mysql => {
            "WITH RECURSIVE r (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 200) \
             SELECT hex(random_bytes(60)) FROM r a, r b"
        }
    };
    group.user("AppUser").run(&format!("INSERT INTO noise (text) {rows}")).await.unwrap();
}

pub async fn works(engine: Engine, version: &str) {
    let (s3, group) = tokio::join!(S3::start(Ipv4Addr::LOCALHOST.into()), Group::start(engine, version, 1));
    group.sync(&accounts::basic()).await;
    let tables = "CREATE TABLE noise (id serial PRIMARY KEY, text text); CREATE TABLE saved (n int PRIMARY KEY)";
    group.user("AppUser").run(&format!("{tables}; INSERT INTO saved VALUES (1)")).await.unwrap();
    if engine == Engine::Postgresql {
        // A vacuum would write more WAL during a backup than this small volume keeps.
        group.user("AppUser").run("ALTER TABLE noise SET (autovacuum_enabled = off)").await.unwrap();
    }
    // Both kinds of key get their turn.
    let identity = keygen(if engine == Engine::Mysql { &["-pq"] } else { &[] }).await;
    let vault = Vault::new(StoreAddress::S3(s3.bucket(true)), Keys::parse(&identity).unwrap());

    a_wrong_store_is_named(&s3, &group).await;
    vault.attach(&group);
    for _ in 0..4 {
        write_noise(&group).await;
    }
    await_archive(&group, "archiving begins", |state| state.caught_up.is_some() && state.problem.is_none()).await;
    let name = vault.back_up(&group).await;
    let manifest = vault.catalog().await.backups.remove(0);
    assert!(manifest.size > 8 << 20, "it must take several parts");
    let data = download(&vault.store(), &manifest.data_file()).await;
    let rows = local::query_backup(&group.programs, &manifest, &data, &identity, "SELECT n FROM saved").await;
    assert_eq!(rows, "1");

    one_flipped_byte_fails_the_verification(&s3, &group, &vault).await;
    group.user("AppUser").run("INSERT INTO saved VALUES (2)").await.unwrap();
    await_window_past(&group, Utc::now()).await;
    a_restore_that_cannot_be_done_says_why(&group, &vault).await;
    assert_eq!(vault.catalog().await.backups[0].name, name);
    an_outage_fills_nothing_and_leaves_a_gap_that_shows(&s3, &group, &vault).await;

    // The first key encrypts, and all decrypt.
    let keys = Keys::parse(&format!("{}{identity}", new_identity().await)).unwrap();
    let origin = RestoreSource { keys, ..vault.origin(Target::Backup(name)) };
    let restored = Group::launch(engine, version, 1, Setup { origin: Some(origin), ..Setup::default() });
    restored.await_whole().await;
    assert_eq!(restored.user("AppUser").run("SELECT n FROM saved").await.unwrap(), "1");
    for log in ["m-0", "job", "restore"].map(|name| group.log(name)) {
        assert!([SECRET_KEY, KEY_ID, "AGE-SECRET-KEY"].iter().all(|secret| !log.contains(secret)));
    }
}

async fn a_wrong_store_is_named(s3: &S3, group: &Group) {
    for (bucket, cause) in [
        (Bucket { credentials: Some((KEY_ID.into(), "wrong".into())), ..s3.bucket(true) }, "refuses the credentials"),
        (Bucket { name: "absent".into(), ..s3.bucket(true) }, "the bucket absent doesn't exist"),
        (Bucket { ca: None, ..s3.bucket(true) }, "UnknownIssuer"),
    ] {
        let vault = Vault::new(StoreAddress::S3(bucket), Keys::default());
        vault.attach(group);
        let says = |problem: &Option<String>| problem.as_ref().is_some_and(|text| text.contains(cause));
        let (report, _) =
            tokio::join!(vault.try_back_up(group), await_archive(group, cause, |state| says(&state.problem)));
        assert!(says(&report.error), "{report:?}");
    }
}

async fn one_flipped_byte_fails_the_verification(s3: &S3, group: &Group, vault: &Vault) {
    let before = vault.store().list("backups").await.unwrap();
    s3.network.send_replace(Network::Flips(2_000_000));
    let report = Vault::new(StoreAddress::S3(s3.bucket(false)), Keys::default()).try_back_up(group).await;
    s3.network.send_replace(Network::Fine);
    let error = report.error.unwrap();
    assert!(error.starts_with("the backup failed its verification") && error.contains("is damaged"), "{error}");
    assert_eq!((report.backups.len(), vault.store().list("backups").await.unwrap()), (1, before));
}

async fn a_restore_that_cannot_be_done_says_why(group: &Group, vault: &Vault) {
    let (store, catalog, all) = (vault.store(), vault.catalog().await, vault.origin(Target::End));
    let fails =
        async |origin: &RestoreSource, cause: &str| refused(try_restore(group, origin).await, &[cause]).unwrap();
    let backup = &catalog.backups[0];
    fails(&RestoreSource { keys: Keys::parse(&new_identity().await).unwrap(), ..all.clone() }, "no key fits it").await;
    fails(&RestoreSource { keys: Keys::default(), ..all.clone() }, "no key fits it").await;
    fails(&RestoreSource { database: "test/other".into(), ..all.clone() }, "the store has no backup under test/other")
        .await;
    fails(&vault.origin(Target::Backup("x".into())), &format!("set restore.backup to one of {}", backup.name)).await;
    for time in [backup.started, Utc::now() + TimeDelta::hours(1)] {
        fails(&vault.origin(Target::Time(time)), "restore.time can't be reached: the archive covers").await;
    }

    // It has a later one, so that it can be missed.
    let piece = catalog.pieces.iter().find(|piece| piece.to > backup.to).unwrap().file();
    await_window_past(group, Utc::now()).await;
    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    let flip: Damage = |mut bytes| {
        let in_the_data = bytes.len() - 20;
        bytes[in_the_data] ^= 1;
        Some(bytes)
    };
    let other_share: Damage = |mut bytes| {
        let in_the_share = "age-encryption.org/v1\n-> X25519 ".len() + 10;
        bytes[in_the_share] = if bytes[in_the_share] == b'A' { b'B' } else { b'A' };
        Some(bytes)
    };
    let other_version: Damage =
        |bytes| Some(String::from_utf8(bytes).unwrap().replace("\"version\": \"", "\"version\": \"2").into());
    let other_engine: Damage = |bytes| {
        let mut manifest: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
        manifest["engine"] = if manifest["engine"] == "mysql" { "postgresql" } else { "mysql" }.into();
        Some(manifest.to_string().into())
    };
    let table: [(String, Damage, &str); 9] = [
        (backup.data_file(), flip, "is damaged"),
        (backup.data_file(), |bytes| Some(bytes[..1000].into()), "it has 1000 bytes"),
        (backup.data_file(), |_| None, "is missing from the store"),
        (backup.own_file(), |bytes| Some(bytes[..50].into()), "backup.json is damaged"),
        (backup.own_file(), other_version, "give the Database that engine and version"),
        (backup.own_file(), other_engine, "give the Database that engine and version"),
        (piece.clone(), flip, "is damaged"),
        (piece.clone(), other_share, "If it is there already, the file is damaged"),
        (piece, |_| None, "are missing; set restore.backup to latest"),
    ];
    for (file, damage, cause) in table {
        let whole = download(&store, &file).await;
        match damage(whole.clone()) {
            Some(damaged) => store.put(&file, damaged).await.unwrap(),
            None => store.remove([file.clone()]).await.unwrap(),
        }
        fails(&all, cause).await;
        store.put(&file, whole).await.unwrap();
    }
    assert_eq!(try_restore(group, &all).await.as_ref(), Ok(&backup.name));
    damage_beyond_the_target_does_no_harm(group, vault, flip).await;
}

async fn damage_beyond_the_target_does_no_harm(group: &Group, vault: &Vault, damage: fn(Vec<u8>) -> Option<Vec<u8>>) {
    let (store, before) = (vault.store(), vault.catalog().await);
    let last_needed = before.pieces.last().unwrap();
    await_window_past(group, Utc::now()).await;
    let next = vault.catalog().await.pieces.iter().find(|piece| piece.from >= last_needed.to).unwrap().file();
    let whole = download(&store, &next).await;
    store.put(&next, damage(whole.clone()).unwrap()).await.unwrap();
    try_restore(group, &vault.origin(Target::Time(last_needed.time - TimeDelta::milliseconds(1)))).await.unwrap();
    store.put(&next, whole).await.unwrap();
}

async fn an_outage_fills_nothing_and_leaves_a_gap_that_shows(s3: &S3, group: &Group, vault: &Vault) {
    let outage = async |writes| {
        s3.network.send_replace(Network::Down);
        let failing = await_archive(group, "the outage shows", |state| state.problem.is_some()).await;
        let began = Utc::now();
        assert!(failing.problem.unwrap().starts_with("can't reach the bucket") && failing.window.unwrap().to < began);
        for _ in 0..writes {
            write_noise(group).await;
        }
        if group.engine == Engine::Postgresql {
            group.superuser(0).run("CHECKPOINT").await.unwrap();
        }
        began
    };
    let began = outage(1).await;
    s3.network.send_replace(Network::Fine);
    assert!(!await_window_past(group, began).await.has_gap);

    // Over twice the 64 MiB that logs may take.
    let began = outage(30).await;
    let logs = match group.engine {
        Engine::Postgresql => "SELECT name, size FROM pg_ls_waldir()",
        Engine::Mysql => "SHOW BINARY LOGS",
    };
    eventually("the logs stay within bounds", 30, async || {
        let rows = group.superuser(0).run(logs).await?;
        let bytes: u64 = rows.lines().map(|row| row.split('|').nth(1).unwrap().parse::<u64>().unwrap()).sum();
        same(bytes.max(96 << 20), 96 << 20)
    })
    .await;
    s3.network.send_replace(Network::Fine);
    let state = await_archive(group, "the gap shows", |state| state.has_gap && state.problem.is_none()).await;
    assert!(state.window.unwrap().to < began);
    refused(try_restore(group, &vault.origin(Target::End)).await, &["are missing"]).unwrap();
    let report = vault.try_back_up(group).await;
    assert_eq!(
        (report.error, report.unsound_logs.as_deref()),
        (None, Some("some of the logs are missing from the store"))
    );
    let state = await_window_past(group, Utc::now()).await;
    assert!(!state.has_gap && state.window.unwrap().from > began);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_listing_goes_past_its_first_page_and_stays_in_its_directory() {
    let s3 = S3::start(Ipv4Addr::LOCALHOST.into()).await;
    let (store, neighbour) = (s3.store("ns/db"), s3.store("ns/db2"));
    let backups: Vec<_> = (0..1100).map(|n| format!("archive/backups/{:03}/{}", n / 2, n % 2)).collect();
    let logs: Vec<_> = (0..1100).map(|n| format!("archive/logs/{n:04}")).collect();
    let all = [&backups[..], &logs].concat();
    futures::stream::iter(&all).for_each_concurrent(8, async |name| store.put(name, Vec::new()).await.unwrap()).await;
    neighbour.put("archive/logs/other", Vec::new()).await.unwrap();
    for (directory, names) in [("", &all), ("archive", &all), ("archive/backups", &backups), ("archive/logs", &logs)] {
        let listed: Vec<_> = store.list(directory).await.unwrap().into_keys().collect();
        assert!(listed == *names, "{directory:?} has {} files, and {} were listed", names.len(), listed.len());
    }
}
