//! What applications and their administrators do besides transfers. None of it may cost a primary or a member.

use std::time::{Duration, Instant};

use database_operator::api::Engine;
use database_operator::util::lock;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::sleep;

use crate::common::archived::ArchivedBank;
use crate::common::bank::schema::{TELLERS, TOTAL};
use crate::common::bank::{self, account};
use crate::common::kube::try_kubectl;
use crate::common::sql::{Session, Target};
use crate::common::{eventually, refused};
use crate::migrations;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chore {
    /// `ANALYZE`, `VACUUM`, `OPTIMIZE` and `FLUSH`, on every member.
    Maintenance,
    /// A pool takes every connection of every member, and a user is added meanwhile.
    FullPool,
    /// Transactions stay open on the replicas, and lock what they have read.
    OpenReads,
    /// The same, for longer than every timeout, while a migration needs their table.
    LongReads,
    /// The lock of backup and capture tools, which stops all writes for longer than every timeout.
    GlobalLock,
    LongAlter,
    /// It writes a fifth of the volume.
    LargeTransaction,
    Backup,
}

#[derive(Clone, Copy)]
pub struct Scale {
    pub volume_mib: usize,
    /// How long the long chores last.
    pub long: Duration,
}

impl Chore {
    /// Gives the sessions that are to stay open through the fault that follows.
    pub async fn run(self, site: &ArchivedBank, scale: Scale) -> Vec<Session> {
        match self {
            Self::FullPool => return fill_connections(site).await,
            Self::OpenReads => return open_reads(site).await,
            Self::Maintenance => maintain(site).await,
            Self::LongReads => read_for(site, scale.long).await,
            Self::GlobalLock => lock_for(site, scale.long).await,
            Self::LongAlter => migrations::alter_for(&site.bank, scale.long).await,
            Self::LargeTransaction => migrations::load(&site.bank, (scale.volume_mib << 20) / 5).await,
            Self::Backup => drop(site.back_up().await),
        }
        Vec::new()
    }
}

async fn log_in(site: &ArchivedBank, user: &Target, pod: &Pod) -> Session {
    let member = Target {
        user: user.user.clone(),
        password: user.password.clone(),
        database: user.database.clone(),
        ..site.subject.at(pod)
    };
    eventually(&format!("{} logs in at {}", user.user, pod.name_any()), 30, async || member.connect().await).await
}

/// No managed user may `FLUSH` or `CHECKPOINT`, so an administrator does those in the pod, as the manual says.
async fn as_superuser(site: &ArchivedBank, pod: &Pod, sql: &str) {
    let (db, name) = (&site.subject.db, pod.name_any());
    let client = match db.engine {
        Engine::Postgresql => "psql -h /run/database -U postgres -d app -c",
        Engine::Mysql => "mysql -S /run/database/mysql.sock -u root app -e",
    };
    let line = format!("-n {} exec {name} -c database -- {client}", db.namespace);
    try_kubectl(&line.split(' ').chain([sql]).collect::<Vec<_>>(), "").await.expect(sql);
}

async fn maintain(site: &ArchivedBank) {
    let (statements, privileged): (&[&str], _) = match site.subject.db.engine {
        Engine::Postgresql => {
            (&["ANALYZE accounts", "VACUUM journal", "VACUUM FULL tallies", "REINDEX TABLE accounts"], "CHECKPOINT")
        }
        Engine::Mysql => (
            &[
                "ANALYZE TABLE accounts, journal",
                "ANALYZE TABLE accounts UPDATE HISTOGRAM ON balance",
                "OPTIMIZE TABLE tallies, receipt_lines",
            ],
            "FLUSH STATUS; FLUSH PRIVILEGES; FLUSH LOGS; FLUSH TABLES",
        ),
    };
    for (place, pod) in site.subject.pods().await.iter().enumerate() {
        for user in [&site.bank.migrator, &site.bank.keeper] {
            let mut session = log_in(site, user, pod).await;
            for sql in statements {
                // MySQL reports the failure of such a statement in its rows.
                let result = session.run(sql).await;
                let result =
                    result.and_then(|rows| if rows.to_lowercase().contains("|error|") { Err(rows) } else { Ok(()) });
                // A replica may refuse it for being one. Tools that visit every member try all the same.
                if place == 0 {
                    result.expect(sql);
                } else if result.is_err() {
                    refused(result, &["read-only", "read only", "during recovery"]).expect(sql);
                }
            }
        }
        as_superuser(site, pod, privileged).await;
    }
}

async fn fill_connections(site: &ArchivedBank) -> Vec<Session> {
    let fill = async |pod: &Pod| {
        let (member, mut pool) = (Target { host: site.subject.at(pod).host, ..site.bank.teller.clone() }, Vec::new());
        let full =
            ["Too many connections", "too many clients", "too many connections", "connection slots", "max_user_"];
        eventually("the server has no connection left", 120, async || {
            loop {
                match member.connect().await {
                    Ok(session) => pool.push(session),
                    Err(error) => return refused::<()>(Err(error), &full),
                }
            }
        })
        .await;
        pool
    };
    let pools = join_all(site.subject.pods().await.iter().map(fill)).await;

    let (db, visitor) = (&site.subject.db, format!("visitor{}", chrono::Utc::now().timestamp()));
    let users = [bank::users(), vec![json!({"name": visitor})]].concat();
    db.patch(json!({"users": users})).await;
    db.await_status("a user is added though the connections are taken", 60, |status| status.is("Ready")).await;
    let mut sessions: Vec<_> = pools.into_iter().flatten().collect();
    let visitor = account(&site.subject, &visitor).await;
    let mut attempts = 0;
    let session = eventually("the new user logs in", 30, async || {
        // The primary's sessions come first, and make room. Tellers that were waiting for a place may take it.
        if attempts <= TELLERS + 1 {
            sessions.remove(0);
        }
        attempts += 1;
        visitor.connect().await
    })
    .await;
    sessions.push(session);
    sessions
}

async fn open_reads(site: &ArchivedBank) -> Vec<Session> {
    // PostgreSQL has no row locks on a replica. There the table's lock and the snapshot are in the way of replay.
    let sql = match site.subject.db.engine {
        Engine::Postgresql => "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT sum(balance) FROM accounts",
        Engine::Mysql => "BEGIN; SELECT sum(balance) FROM accounts FOR SHARE",
    };
    let read = async |pod| {
        // The applier locks the same rows, and the server may end the reader to break a deadlock.
        let (session, sum) = eventually("a replica is read", 60, async || {
            let mut session = log_in(site, &site.bank.analyst, pod).await;
            session.run(sql).await.map(|sum| (session, sum))
        })
        .await;
        assert_eq!(sum, TOTAL.to_string());
        session
    };
    join_all(site.subject.pods().await[1..].iter().map(read)).await
}

/// The readers may be ended, but never get a wrong answer. They stay until every replica has gone on in spite of them.
async fn read_for(site: &ArchivedBank, long: Duration) {
    let (started, mut readers) = (Instant::now(), open_reads(site).await);
    migrations::migrate(&site.bank).await;
    while started.elapsed() < long {
        for reader in &mut readers {
            if let Ok(sum) = reader.run("SELECT sum(balance) FROM accounts").await {
                assert_eq!(sum, TOTAL.to_string());
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
    let migrated = format!("SELECT min(extra_{}) FROM accounts", lock(&site.bank.shape).migrations);
    for pod in &site.subject.pods().await[1..] {
        let member = site.subject.at(pod);
        eventually("the replica applies the migration", 120, async || member.run(&migrated).await).await;
    }
}

async fn lock_for(site: &ArchivedBank, long: Duration) {
    let seconds = long.as_secs();
    let sql = match site.subject.db.engine {
        Engine::Postgresql => format!("LOCK TABLE tallies, accounts IN EXCLUSIVE MODE; SELECT pg_sleep({seconds})"),
        Engine::Mysql => format!("FLUSH TABLES WITH READ LOCK; DO SLEEP({seconds})"),
    };
    as_superuser(site, &site.subject.pods().await[0], &sql).await;
}
