//! Each cloud's client, locked buckets, and bad links.

use std::net::Ipv4Addr;
use std::time::Duration;

use chrono::Utc;
use database_operator::api::Engine;
use database_operator::backup::access::{Bucket, Keys, StoreAddress, Target};
use database_operator::backup::catalog::Manifest;
use database_operator::backup::store::Store;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::accounts::{basic, may};
use crate::common::azure::Azurite;
use crate::common::group::{Group, Setup};
use crate::common::relay::Network;
use crate::common::s3::S3;
use crate::common::vault::{Vault, await_window_past};
use crate::s3::download;

fn open(place: StoreAddress) -> Store {
    Store::open(&place, "ns/db".into(), "unused".as_ref()).unwrap()
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    StdRng::seed_from_u64(1).fill_bytes(&mut noise);
    noise
}

async fn keeps_files(store: &Store) {
    let large = noise(9 << 20);
    for (name, contents) in [("a/empty", &[][..]), ("a/b/parts", &large), ("other", &large[..100_000])] {
        store.put(name, contents.into()).await.unwrap();
        assert!(download(store, name).await == contents, "{name}");
    }
    assert_eq!(store.list("a").await.unwrap(), [("a/b/parts".into(), 9 << 20), ("a/empty".into(), 0)].into());
    store.remove(["a/empty", "a/b/parts", "absent", "other"].map(String::from)).await.unwrap();
    assert_eq!(store.list("").await.unwrap().len(), 0);
    assert_eq!(store.read("other").await.err().unwrap().to_string(), "the file other is missing from the store");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn azure_keeps_files_and_an_archive() {
    let (azurite, group) =
        tokio::join!(Azurite::start(Ipv4Addr::LOCALHOST.into()), Group::start(Engine::Postgresql, "17.10", 1));
    keeps_files(&open(StoreAddress::Azure(azurite.bucket()))).await;
    keeps_files(&open(StoreAddress::Azure(Bucket {
        key: None,
        sas_token: Some(azurite.sas_token.clone()),
        ..azurite.bucket()
    })))
    .await;
    for (bucket, cure) in [
        (Bucket { key: Some("d3Jvbmc=".into()), ..azurite.bucket() }, "check azure.credentialsSecretRef"),
        (Bucket { name: "absent".into(), ..azurite.bucket() }, "create it, or correct azure.container"),
    ] {
        let said = open(StoreAddress::Azure(bucket)).list("").await.unwrap_err().to_string();
        assert!(said.ends_with(cure), "{said}");
    }

    group.sync(&basic()).await;
    let vault = Vault::new(StoreAddress::Azure(azurite.bucket()), Keys::default());
    vault.attach(&group);
    vault.back_up(&group).await;
    may(&group.user("AppUser"), &["CREATE TABLE later AS SELECT 7 AS n"]).await;
    await_window_past(&group, Utc::now()).await;
    let restored =
        Group::launch(group.engine, "17.10", 1, Setup { origin: Some(vault.origin(Target::End)), ..Setup::default() });
    restored.await_whole().await;
    assert_eq!(restored.user("AppUser").run("TABLE later").await.unwrap(), "7");
}

/// Google publishes no emulator as a package. Its XML interface is modelled on S3's, so an open S3 server stands in.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn googles_client_keeps_files() {
    let s3 = S3::start_open(Ipv4Addr::LOCALHOST.into()).await;
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem();
    let file = |key: &str| {
        Some(json!({"private_key": key, "private_key_id": "1", "client_email": "test@invalid"}).to_string())
    };
    let bucket = Bucket { credentials: None, key: file(&key), ..s3.bucket(true) };
    keeps_files(&open(StoreAddress::Gcs(bucket.clone()))).await;
    let damaged =
        Store::open(&StoreAddress::Gcs(Bucket { key: file("hunter2"), ..bucket }), "".into(), "unused".as_ref());
    assert_eq!(
        damaged.err().unwrap().to_string(),
        "the gcs settings are unusable: check the key in gcs.credentialsSecretRef"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_a_transfer_that_stands_still_fails() {
    let s3 = S3::start(Ipv4Addr::LOCALHOST.into()).await;
    let (store, contents) =
        (open(StoreAddress::S3(Bucket { stall_seconds: Some(6), ..s3.bucket(false) })), noise(8 << 20));
    // The part takes 8 s. The kernel's buffers hide the last 4 MiB or so from the client.
    s3.network.send_replace(Network::Slow(1 << 20));
    store.put("slow", contents.clone()).await.unwrap();
    // Over thirty times, where the client alone would try ten.
    s3.network.send_replace(Network::Breaks(200_000));
    assert!(download(&store, "slow").await == contents);

    s3.network.send_replace(Network::Still);
    let impatient = open(StoreAddress::S3(Bucket { stall_seconds: Some(1), ..s3.bucket(false) }));
    let stuck = tokio::time::timeout(Duration::from_mins(2), impatient.put("stuck", contents)).await.unwrap();
    assert!(stuck.unwrap_err().to_string().contains("an upload stands still"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_locked_bucket_takes_backups_and_is_pruned_later() {
    let (s3, group) = tokio::join!(S3::start(Ipv4Addr::LOCALHOST.into()), Group::start(Engine::Postgresql, "17.10", 1));
    s3.network.send_replace(Network::ObjectLock);
    let unchecked = open(StoreAddress::S3(Bucket { omits_checksums: true, ..s3.bucket(false) }));
    assert!(unchecked.put("file", Vec::new()).await.is_err());
    let vault = Vault::new(StoreAddress::S3(s3.bucket(false)), Keys::default());
    vault.attach(&group);
    vault.back_up(&group).await;
    await_window_past(&group, Utc::now()).await;
    let (store, newest) = (vault.store(), vault.catalog().await.backups.remove(0));
    for days in [20, 30] {
        let old = Manifest {
            name: format!("old-{days}"),
            ended: newest.ended - Duration::from_hours(24 * days),
            size: 1,
            ..newest.clone()
        };
        store.put(&old.data_file(), vec![0]).await.unwrap();
        store.put(&old.own_file(), json!(old).to_string().into()).await.unwrap();
    }
    let has_expired = async || vault.catalog().await.backups.iter().any(|backup| backup.name == "old-30");
    vault.back_up(&group).await;
    assert!(has_expired().await);
    s3.network.send_replace(Network::Fine);
    vault.back_up(&group).await;
    assert!(!has_expired().await);
}
