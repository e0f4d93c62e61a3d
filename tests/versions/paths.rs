//! One edit takes a Database to the next major version, with its users, its archive and its old backups.

use std::net::Ipv4Addr;
use std::time::Duration;

use chrono::Utc;
use database_operator::api::Engine::{self, Mysql, Postgresql};
use database_operator::api::{DatabaseStatus, Truth, UpgradeStep};
use serde_json::json;

use crate::checks::{all_is_whole, as_superuser, await_step};
use crate::common::archived::ArchivedBank;
use crate::common::faults::{Fault, Load};
use crate::common::lab::CLIENT_NODE;
use crate::common::s3::S3;

struct Path {
    engine: Engine,
    /// Each tag, and how the version of its server begins.
    from: (&'static str, &'static str),
    to: (&'static str, &'static str),
}

async fn start(path: &Path, s3: &S3) -> ArchivedBank {
    let site =
        ArchivedBank::start(path.engine, "versions", json!({"version": path.from.0, "storageSize": "2Gi"}), s3, 1)
            .await;
    site.subject.db.await_status("the first backup", 240, |status| status.last_backup.is_some()).await;
    site
}

/// Gives the rehearsal's notes.
async fn upgrade(site: &mut ArchivedBank, path: &Path) -> Vec<String> {
    let (subject, bank, db) = (&site.subject, &site.bank, &site.subject.db);
    let pods = subject.incarnations().await;
    db.patch(json!({"version": path.to.0, "upgrade": {"holdAt": "Rehearsed"}})).await;
    let rehearsal = await_step(db, &[UpgradeStep::Rehearsed]).await.rehearsal.unwrap();
    db.await_condition("Ready", Truth::True, "UpgradeHeld").await;
    assert_eq!(subject.incarnations().await, pods, "a rehearsal must touch no member");
    assert_eq!(db.status().await.backups.len(), 2, "its backup is kept");

    bank.rush(Duration::from_secs(1)).await;
    let (before, began) = (bank.moment(), Utc::now());
    bank.await_commits(30).await;
    db.patch(json!({"upgrade": null})).await;
    let committed = await_step(db, &[UpgradeStep::Completed]).await.committed_at;
    bank.await_commits(60).await;
    println!("{} to {}: {rehearsal:?}; the gap was {:.1} s", path.from.0, path.to.0, bank.longest_gap(began));
    db.await_event("UpgradeFinishing", "there is no way back").await;
    all_is_whole(subject, bank, path.to.1).await;
    site.account_for((path.engine == Mysql).then_some(Fault::Switchover)).await;

    let is_protected = |status: &DatabaseStatus| status.last_backup > committed && status.is("ArchivingHealthy");
    db.await_status("a backup of the new version follows", 300, is_protected).await;
    let restarted_once: Vec<_> = pods.into_iter().map(|(pod, restarts)| (pod, restarts + 1)).collect();
    assert_eq!(subject.incarnations().await, restarted_once, "no pod is replaced afterwards");

    site.trial().await.endure(Fault::KillServer).await;
    let after = site.recover_from(Some(Fault::KillServer)).await;
    site.bank.close(&site.subject).await;
    site.basis["version"] = json!(path.to.0);
    let (old, new) = tokio::join!(site.restore(&before), site.restore(&after));
    let (old, new) = (old.db.status().await, new.db.status().await);
    assert!(old.version.unwrap().starts_with(path.to.1) && old.upgrade.is_some() && new.upgrade.is_none());
    rehearsal.attention
}

async fn works(path: Path) {
    let s3 = S3::start(Ipv4Addr::from(CLIENT_NODE).into()).await;
    upgrade(&mut start(&path, &s3).await, &path).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_13_to_18() {
    works(Path { engine: Postgresql, from: ("13.4", "13."), to: ("18.6", "18.6") }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_17_to_18() {
    works(Path { engine: Postgresql, from: ("17.6", "17.6"), to: ("18.6", "18.6") }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_8_0_to_8_4() {
    works(Path { engine: Mysql, from: ("8.0", "8.0."), to: ("8.4", "8.4.") }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_8_4_to_9() {
    works(Path { engine: Mysql, from: ("8.4", "8.4."), to: ("9", "9.") }).await;
}

/// Debian 11 and 13 differ in every library, in their ICU, and in how C.UTF-8 sorts.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_between_two_debian_releases() {
    let path = Path { engine: Postgresql, from: ("13-bullseye", "13."), to: ("17-trixie", "17.") };
    let s3 = S3::start(Ipv4Addr::from(CLIENT_NODE).into()).await;
    let mut site = start(&path, &s3).await;
    let words = "CREATE SCHEMA words; CREATE TABLE words.list (plain text PRIMARY KEY, german text COLLATE \"de-x-icu\" UNIQUE); \
                 INSERT INTO words.list SELECT chr(n), chr(n) FROM generate_series(65536, 131071, 7) n UNION \
                 SELECT chr(n), chr(n) FROM generate_series(33, 9000) n";
    as_superuser(&site.subject.db, "db-0", words).await.unwrap();
    let attention = upgrade(&mut site, &path).await.join("\n");
    for collation in ["default", "de-x-icu"] {
        assert!(attention.contains(&format!("the collation {collation} of the database app")), "{attention}");
    }
}
