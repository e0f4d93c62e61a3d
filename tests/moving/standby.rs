//! A bank with a second site: followed through a failover, swapped there and back, lost, and upgraded.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use chrono::Utc;
use database_operator::api::{DatabaseStatus, Engine, StandbyProgress, Truth};
use serde_json::{Value, json};

use crate::common::archived::{ArchivedBank, give_bucket};
use crate::common::bank::{self, Bank};
use crate::common::faults::{Fault, Load};
use crate::common::kube::{Db, program, version};
use crate::common::lab::{CLIENT_NODE, Subject, service_address};
use crate::common::s3::S3;
use crate::common::sql::Target;
use crate::common::standby::{self, await_following, following};
use crate::common::{eventually, refused, same};

crate::on_both_engines!(sites_swap_without_a_loss_and_one_outlives_the_other, it_follows_a_major_upgrade);

async fn start(engine: Engine, version: &str, s3: &S3) -> (ArchivedBank, Subject) {
    let first = ArchivedBank::start(engine, "site", json!({"version": version}), s3, 1).await;
    await_backup(&first.subject.db).await;
    let second = standby::start(&first, s3, 2).await;
    (first, second)
}

async fn await_backup(db: &Db) {
    db.await_status("it has a backup", 300, |status| status.last_backup.is_some() && status.is("Ready")).await;
}

/// A user who may write, at the read Service.
async fn reader(site: &Subject) -> Target {
    bank::account(site, "teller").await.at(service_address(&site.db.namespace, "db-replicas").await)
}

/// Whether any member has made a copy since its pod started.
async fn has_copied(db: &Db) -> bool {
    db.kubectl("logs -l db.example.com/component=member -c database --tail -1").await.contains("CopySource")
}

/// The tellers write to whichever side lets them, so two writable sides would show as a difference from their record.
async fn swap(bank: &mut Bank, from: &Subject, to: &Subject, s3: &S3, promotes_first: bool) {
    let demotion = json!({"standby": following(&from.db, &to.db, s3).await});
    bank.move_to(to).await;
    if promotes_first {
        to.db.patch(json!({"standby": null})).await;
        to.db.await_condition("Available", Truth::False, "AwaitingHandover").await;
        bank.rush(Duration::from_secs(2)).await;
    }
    let began = Utc::now();
    from.db.patch(demotion).await;
    if !promotes_first {
        from.db
            .await_status("it has handed over", 60, |status| {
                status.standby.as_ref().is_some_and(|it| it.state == StandbyProgress::Waiting)
            })
            .await;
        assert!(to.db.status().await.primary_instance.is_none());
        to.db.patch(json!({"standby": null})).await;
    }
    to.db.await_status("it takes writes", 120, |status| status.primary_instance.is_some() && status.is("Ready")).await;
    bank.await_commits(60).await;
    println!("{:?}: the swap's gap in writes was {:.1} s", to.db.engine, bank.longest_gap(began));
    await_following(&from.db).await;
    bank.verify(to).await;
    bank.verify(from).await;
}

async fn sites_swap_without_a_loss_and_one_outlives_the_other(engine: Engine) {
    let s3 = S3::start(Ipv4Addr::from(CLIENT_NODE).into()).await;
    let (mut first, second) = start(engine, version(engine), &s3).await;
    let read_only = eventually("the standby answers", 30, async || {
        let reader = reader(&second).await;
        reader.run("SELECT 1").await.map(|_| reader)
    });
    refused(read_only.await.run("DELETE FROM transfers").await, &["read-only", "read only"]).unwrap();
    first.trial().await.endure(Fault::KillServer).await;
    first.recover_from(Some(Fault::KillServer)).await;
    first.bank.verify(&second).await;
    println!("{engine:?}: the longest lag was {:.0} s", longest_lag(&second.db).await);

    swap(&mut first.bank, &first.subject, &second, &s3, true).await;
    await_backup(&second.db).await;
    swap(&mut first.bank, &second, &first.subject, &s3, false).await;
    assert!(!has_copied(&first.subject.db).await, "the former primary was copied anew");
    first.bank.close(&first.subject).await;
    await_backup(&first.subject.db).await;

    // The second site hears no more of the first, which goes on taking writes.
    let (lost, kept) = (&first.subject, &second);
    lost.user.run("CREATE TABLE notes (n int PRIMARY KEY); INSERT INTO notes VALUES (1)").await.unwrap();
    let committed = Utc::now();
    kept.db.patch(json!({"standby": null})).await;
    let has_it = |status: &DatabaseStatus| {
        status.standby.as_ref().unwrap().data_until > Some(committed) && status.blocked.is_some()
    };
    let status = kept.db.await_status("it says how much it has", 90, has_it).await;
    let (blocked, until) = (status.blocked.unwrap(), status.standby.unwrap().data_until.unwrap());
    assert!(blocked.message.contains(&until.format("%FT%TZ").to_string()), "{}", blocked.message);
    let promote = ["-n", &kept.db.namespace, "promote", "db", "0", "--force", "--yes"];
    program(env!("CARGO_BIN_EXE_kubectl-db"), &promote, "").await.unwrap();
    await_backup(&kept.db).await;
    lost.user.run("INSERT INTO notes VALUES (2)").await.unwrap();
    kept.user.run("INSERT INTO notes VALUES (3)").await.unwrap();

    // What only the first has is given up when it becomes the standby, and stays in its own archive.
    let (archive, demotion) = (lost.db.status().await.archive_id, following(&lost.db, &kept.db, &s3).await);
    lost.db.patch(json!({"standby": demotion})).await;
    let notes = "SELECT n FROM notes ORDER BY n";
    eventually("it follows the second", 300, async || same(reader(lost).await.run(notes).await?, "1\n3")).await;
    await_following(&lost.db).await;
    kept.user.run("DROP TABLE notes").await.unwrap();
    let (copy, source) = (lost.db.neighbour("copy"), json!({"name": "db", "archiveID": archive}));
    copy.apply(json!({"restore": {"s3": give_bucket(&lost.db, &s3).await, "source": source}})).await;
    copy.await_ready().await;
    let copy = Subject::new(copy).await;
    eventually("the copy has what was given up", 30, async || same(copy.user.run(notes).await?, "1\n2")).await;
    let rebuilt = async || first.bank.compare(&reader(lost).await, &first.bank.moment()).await;
    eventually("the first site equals the record", 90, rebuilt).await;
}

/// By a member's metric, over more than two of the source's intervals.
async fn longest_lag(db: &Db) -> f64 {
    let (began, mut longest) = (Instant::now(), 0.0_f64);
    while began.elapsed() < Duration::from_secs(70) {
        let page =
            db.kubectl(&format!("get --raw /api/v1/namespaces/{}/pods/db-0:9187/proxy/metrics", db.namespace)).await;
        let line = page.lines().find(|line| line.starts_with("database_standby_lag_seconds{")).unwrap();
        longest = longest.max(line.rsplit(' ').next().unwrap().parse().unwrap());
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    longest
}

async fn it_follows_a_major_upgrade(engine: Engine) {
    let [old, new] = if engine == Engine::Mysql { ["8.0", "8.4"] } else { ["17.6", "18.6"] };
    let s3 = S3::start(Ipv4Addr::from(CLIENT_NODE).into()).await;
    let (mut first, second) = start(engine, old, &s3).await;
    let runs = |version| {
        move |status: &DatabaseStatus| status.version.as_ref().unwrap().starts_with(version) && status.is("Ready")
    };
    // One site's manifest is raised before the source's upgrade, and the other's after it.
    let raised: Value = json!({"version": new});
    if engine == Engine::Mysql {
        second.db.patch(raised.clone()).await;
        second.db.await_status("it stays on the old version", 60, runs(old)).await;
    }
    first.subject.db.patch(raised.clone()).await;
    first.subject.db.await_status("the source is upgraded", 900, runs(new)).await;
    if engine == Engine::Postgresql {
        second.db.await_stalled("InvalidSpec", "the source has been upgraded to 18").await;
        reader(&second).await.run("SELECT count(*) FROM transfers").await.unwrap();
        second.db.patch(raised).await;
    }
    second.db.await_status("the standby runs the new version", 600, runs(new)).await;
    await_following(&second.db).await;
    first.bank.await_commits(60).await;
    first.bank.close(&second).await;
}
