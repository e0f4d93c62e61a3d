//! Three applications of different kinds, with nothing but a manifest and their Secrets, through a failover, a backup
//! and a restore. Their code is in tests/applications.

use chrono::{SecondsFormat, Utc};
use database_operator::api::Engine::{self, Mysql, Postgresql};
use database_operator::api::Truth;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::app::App;
use crate::common::azure::{ACCOUNT, Azurite, CONTAINER, KEY};
use crate::common::kube::{Db, program};
use crate::common::lab::{CLIENT_NODE, SERVERS, Subject, processes, signal};
use crate::common::{eventually, local, refused, same};

crate::on_both_engines!(they_keep_working_through_a_failover_a_backup_and_a_restore);

/// Each one's file, the user who migrates, and the user who works.
const APPLICATIONS: [(&str, &str, &str); 3] =
    [("cms.py", "cms", "cms"), ("shop.js", "deploy", "shop"), ("tenants.py", "alembic", "tenant")];

/// Runs a command with the applications' tools, where it can reach the Services, and with `user`'s Secret mounted.
pub async fn as_application(db: &Db, user: &str, command: &[&str]) -> Result<String, String> {
    let (secret, tools) = (db.mounted_secret(user).await, local::tools().join("applications").display().to_string());
    let variables = [
        format!("SECRET={}", secret.path().display()),
        format!("PATH={tools}/bin:/usr/bin:/bin"),
        format!("NODE_PATH={tools}/node_modules"),
        format!("LD_LIBRARY_PATH={tools}/lib"),
    ];
    // Java finds its libraries through /proc/self, which the node's /proc doesn't have for a visitor.
    let words =
        [&["run", "unshare", "--mount-proc", "env"], &variables.each_ref().map(String::as_str)[..], command].concat();
    Ok(String::from_utf8(program("tests/lab/lab", &words, "").await?).unwrap().trim().into())
}

async fn run(db: &Db, file: &str, user: &str, command: &str) -> Result<String, String> {
    let interpreter = if file.ends_with(".py") { "python" } else { "node" };
    as_application(db, &format!("user-{user}"), &[interpreter, &format!("tests/applications/{file}"), command]).await
}

/// Each adds one item, and must then see `count`.
async fn all_work(db: &Db, count: u32) {
    for (file, _, user) in APPLICATIONS {
        assert_eq!(run(db, file, user, "work").await, Ok(count.to_string()), "{file}");
    }
    if db.engine == Postgresql {
        assert_eq!(run(db, "shop.js", "deploy", "job").await.as_deref(), Ok("greeted"));
    }
}

async fn plugin(db: &Db, line: &str) -> Result<Vec<u8>, String> {
    let words: Vec<_> = ["-n", &db.namespace].into_iter().chain(line.split(' ')).collect();
    program(env!("CARGO_BIN_EXE_kubectl-db"), &words, "").await
}

async fn await_service(subject: &Subject) {
    eventually("the Service leads to the primary", 30, async || subject.user.run("SELECT 1").await).await;
}

async fn they_keep_working_through_a_failover_a_backup_and_a_restore(engine: Engine) {
    let (azurite, db) = tokio::join!(Azurite::start(CLIENT_NODE.into()), Db::prepare(engine, "frameworks"));
    db.put_secret("azure", json!({"AZURE_STORAGE_KEY": KEY})).await;
    let azure = json!({"account": ACCOUNT, "container": CONTAINER, "endpoint": azurite.endpoint, "credentialsSecretRef": {"name": "azure"}});
    db.apply(json!({
        "replicas": 3,
        "databases": [{"name": "cms"}, {"name": "shop"}, {"name": "tenants"}],
        "users": [
            {"name": "cms", "privileges": "readwrite", "databases": ["cms"], "allow": ["createDatabases"]},
            {"name": "deploy", "privileges": "readwrite", "databases": ["shop"]},
            {"name": "shop", "privileges": "runtime", "databases": ["shop"]},
            {"name": "alembic", "privileges": "readwrite", "databases": ["tenants"]},
            {"name": "tenant", "privileges": "runtime", "databases": ["tenants"]},
            {"name": "exporter", "databases": ["shop"], "allow": ["dump"]},
        ],
        "backup": {"schedule": "@yearly", "azure": azure},
    }))
    .await;
    db.await_ready().await;
    let subject = Subject::new(db).await;
    let db = &subject.db;
    await_service(&subject).await;
    for (file, user, _) in APPLICATIONS {
        run(db, file, user, "migrate").await.unwrap();
    }
    run(db, "cms.py", "cms", "test").await.unwrap();
    all_work(db, 1).await;
    if engine == Postgresql {
        let dump = as_application(
            db,
            "user-exporter",
            &["sh", "-c", &format!("{}/pg_dump $(cat $SECRET/uri)", local::programs(engine, "17.10").display())],
        )
        .await;
        assert!(dump.unwrap().contains("COPY graphile_worker._private_jobs"));
    }

    db.await_condition("BackupHealthy", Truth::True, "BackupSucceeded").await;
    let before = db.await_ready().await;
    signal(&processes(&subject.pods().await[0], SERVERS)[..1], Signal::SIGKILL);
    subject.await_successor(&before).await;
    await_service(&subject).await;
    all_work(db, 2).await;
    db.await_ready().await;
    plugin(db, "backup db").await.unwrap();
    all_work(db, 3).await;

    let (app, deploy) = (App::start(db).await, db.secret("user-deploy").await);
    let moment = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
    app.sql(&deploy, if engine == Mysql { "DROP TABLE `lines`" } else { "DROP TABLE lines" }).await;
    plugin(db, &format!("restore db copy --replicas 1 --time {moment}")).await.unwrap();
    let copy = Subject::new(db.neighbour("copy")).await;
    await_service(&copy).await;
    all_work(&copy.db, 4).await;
    db.kubectl("delete db copy").await;
    a_dropped_table_comes_back_from_a_dump(db, &moment).await;
    all_work(db, 4).await;
}

async fn a_dropped_table_comes_back_from_a_dump(db: &Db, moment: &str) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("dump.sql");
    let dump = async |table: &str| {
        plugin(db, &format!("dump db --time {moment} -d shop -t {table} -f {}", file.display())).await
    };
    refused(dump("absent").await, &["the dump failed"]).unwrap();
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    dump("lines").await.unwrap();
    refused(dump("lines").await, &["dump.sql exists"]).unwrap();
    eventually("nothing is left of the temporary Databases", 90, async || {
        let all = db.kubectl("get db,pvc,secrets,pods -o name").await;
        same(all.lines().filter(|name| name.contains("-dump-")).collect::<Vec<_>>(), [""; 0])
    })
    .await;

    let (client, stop) = if db.engine == Mysql { ("mysql", "--batch") } else { ("psql", "--set=ON_ERROR_STOP=1") };
    let load = [&format!("--namespace={}", db.namespace), "connect", "db", "deploy", "--", stop];
    let sql = std::fs::read_to_string(&file).unwrap();
    program(env!("CARGO_BIN_EXE_kubectl-db"), &load, &sql).await.unwrap_or_else(|error| panic!("{client}: {error}"));
    assert!(!sql.contains("Zoë"), "it must hold no other table");
}
