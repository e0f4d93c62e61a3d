//! What must hold after any upgrade, whichever way it ended.

use database_operator::api::{DatabaseStatus, Engine, UpgradeStatus, UpgradeStep};
use kube::ResourceExt;

use crate::common::bank::Bank;
use crate::common::faults::Load;
use crate::common::kube::{Db, try_kubectl};
use crate::common::lab::Subject;

pub async fn await_step(db: &Db, steps: &[UpgradeStep]) -> UpgradeStatus {
    let has_it = |status: &DatabaseStatus| {
        let step = status.upgrade.as_ref().map(|upgrade| upgrade.step);
        assert!(step != Some(UpgradeStep::Failed) || steps.contains(&UpgradeStep::Failed), "{:?}", status.upgrade);
        step.is_some_and(|step| steps.contains(&step))
    };
    db.await_status(&format!("the upgrade comes to {steps:?}"), 400, has_it).await.upgrade.unwrap()
}

/// Runs `sql` in the database `app`, as the superuser of one member.
pub async fn as_superuser(db: &Db, pod: &str, sql: &str) -> Result<String, String> {
    let client = match db.engine {
        Engine::Postgresql => "psql -h /run/database -U postgres -d app -At -v ON_ERROR_STOP=1 -c",
        Engine::Mysql => "mysql --socket=/run/database/mysql.sock -u root -N app -e",
    };
    let exec = ["-n", &db.namespace, "exec", pod, "-c", "database", "--"];
    try_kubectl(&exec.into_iter().chain(client.split(' ')).chain([sql]).collect::<Vec<_>>(), "").await
}

/// Every member serves on `version`, equals the clients' record, and has sound tables and indexes.
pub async fn all_is_whole(subject: &Subject, bank: &Bank, version: &str) {
    let db = &subject.db;
    db.await_status("every member serves", 300, |status| {
        status.ready_replicas == status.replicas && !status.is("Degraded")
    })
    .await;
    bank.await_commits(120).await;
    if db.engine == Engine::Postgresql {
        let install = "CREATE SCHEMA IF NOT EXISTS checks; CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA checks";
        as_superuser(db, &db.status().await.primary_instance.unwrap(), install).await.unwrap();
    }
    bank.verify(subject).await;
    for pod in db.members().await {
        let run = async |sql: &str| as_superuser(db, &pod.name_any(), sql).await.unwrap();
        if db.engine == Engine::Postgresql {
            assert!(run("SHOW server_version").await.starts_with(version));
            let check = "SELECT count(checks.bt_index_check(oid, true)) FROM pg_class \
                         WHERE relam = 403 AND relkind = 'i' AND relpersistence = 'p'";
            assert!(run(check).await.parse::<u32>().unwrap() > 100);
        } else {
            assert!(run("SELECT version()").await.starts_with(version));
            let verdicts = run("CHECK TABLE accounts, transfers, receipts, receipt_lines, journal, tallies").await;
            assert_eq!(verdicts.lines().filter(|line| line.ends_with("status\tOK")).count(), 6, "{verdicts}");
        }
    }
}
