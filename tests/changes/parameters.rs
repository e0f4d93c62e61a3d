//! Parameters are checked, reloaded or rolled out, and derived from the resources.

use database_operator::api::Engine::{self, Mysql, Postgresql};
use futures::future::join_all;
use serde_json::json;

use crate::common::kube::Db;
use crate::common::lab::Subject;

crate::on_both_engines!(they_are_reloaded_refused_or_rolled_out, a_small_limit_holds_under_load);

const TEXT: &str = "it's \"a\" \\ # b";

async fn they_are_reloaded_refused_or_rolled_out(engine: Engine) {
    let (reloaded, fixed) = match engine {
        Postgresql => ("default_statistics_target", "max_connections"),
        Mysql => ("max_connections", "innodb_open_files"),
    };
    // Clones and backups must work under these too.
    let mut awkward = match engine {
        Postgresql => {
            json!({"idle_session_timeout": "1s", "default_transaction_isolation": "serializable", "app.text": TEXT})
        }
        Mysql => json!({"collation_server": "utf8mb4_unicode_ci", "mysql_native_password": true, "report_user": TEXT}),
    };
    awkward[fixed] = 150.into();
    let spec = json!({"replicas": 3, "parameters": awkward, "backup": {"schedule": "@yearly"}});
    let subject = Subject::start(engine, "parameters", spec).await;
    let (db, ledger, pods) = (&subject.db, subject.ledger().await, subject.incarnations().await);
    let holds = async |name, value: &str| assert_eq!(subject.variable(name).await.unwrap(), [value; 3]);
    assert_eq!(db.status().await.epoch, Some(1), "the first start has them");
    holds(fixed, "150").await;
    holds(if engine == Mysql { "report_user" } else { "app.text" }, TEXT).await;
    db.await_status("there is a backup", 180, |status| status.last_backup.is_some()).await;
    assert_eq!(subject.change(json!({"parameters": {reloaded: 77}})).await, 0);
    holds(reloaded, "77").await;

    db.patch(json!({"parameters": {reloaded: 88, "max_conections": 200}})).await;
    db.await_stalled(
        "InvalidSpec",
        "spec.parameters.max_conections: the server has no such parameter; the nearest is max_connections",
    )
    .await;
    assert_eq!(subject.incarnations().await, pods);
    db.kubectl("delete pod db-2").await;
    db.await_status("the replica is away", 30, |status| status.ready_replicas == 2).await;
    db.await_status("the replica is back", 90, |status| status.ready_replicas == 3).await;
    holds(reloaded, "77").await;

    // Only a running server finds these wrong.
    match engine {
        Postgresql => {
            let library = json!({"max_conections": null, "shared_preload_libraries": "auto_explain", "auto_explain.log_analize": true});
            db.patch(json!({"parameters": library})).await;
            db.await_stalled("InvalidSpec", "the nearest is auto_explain.log_analyze").await;
            let unstartable =
                json!({"shared_preload_libraries": null, "auto_explain.log_analize": null, "huge_pages": true});
            db.patch(json!({"parameters": unstartable})).await;
            db.await_stalled("InvalidSpec", "the server doesn't start with them").await;
        }
        Mysql => {
            db.patch(json!({"parameters": {"max_conections": null, "default_time_zone": "Mars/Olympus"}})).await;
            db.await_stalled("InvalidSpec", "spec.parameters.default_time_zone: the server refuses the value").await;
        }
    }
    db.await_status("all serve", 90, |status| status.ready_replicas == 3).await;
    crate::common::eventually("the last good ones are in force", 30, async || {
        crate::common::same(subject.variable(reloaded).await?, ["77"; 3])
    })
    .await;
    let cure = json!({"huge_pages": null, "default_time_zone": null, "default_transaction_isolation": null});
    assert_eq!(subject.change(json!({"parameters": cure})).await, 0);
    holds(reloaded, "88").await;

    // A PostgreSQL standby must have at least its primary's value, so the way down differs from the way up.
    for value in [200, 60] {
        assert_eq!(subject.change(json!({"parameters": {fixed: value}})).await, 1);
        holds(fixed, &value.to_string()).await;
    }
    subject.verify(ledger).await;
}

async fn a_small_limit_holds_under_load(engine: Engine) {
    let (cache, sizes, admitted) = match engine {
        Postgresql => ("shared_buffers", ["128MB", "256MB"], 10..20),
        Mysql => ("innodb_buffer_pool_size", ["89128960", "402653184"], 25..45),
    };
    let db = Db::prepare(engine, "limit").await;
    db.apply(json!({"replicas": 2, "resources": {"limits": {"memory": "512Mi"}}, "parameters": {"no_such": 1}})).await;
    db.await_status("it starts without the bad parameter", 120, |status| {
        status.is("Stalled") && status.ready_replicas == 2
    })
    .await;
    db.patch(json!({"parameters": null})).await;
    db.await_ready().await;
    let subject = Subject::new(db).await;
    let pods = subject.incarnations().await;
    assert_eq!(subject.variable(cache).await.unwrap(), [sizes[0]; 2]);
    subject.user.run("CREATE TABLE t (n int, s text); INSERT INTO t VALUES (1, repeat('x', 1500))").await.unwrap();
    for round in 0..16 {
        subject.user.run(&format!("INSERT INTO t SELECT n + {}, s FROM t", 1 << round)).await.unwrap();
    }
    let sort = "SELECT count(*) FROM (SELECT DISTINCT concat(n, left(s, 200)) AS k FROM t ORDER BY k) sorted";
    let mut sessions = Vec::new();
    while let Ok(session) = subject.user.connect().await {
        sessions.push(session);
    }
    assert!(admitted.contains(&sessions.len()), "{}", sessions.len());
    let patience = std::time::Duration::from_mins(5);
    for count in join_all(sessions.iter_mut().map(|session| session.run_within(patience, sort))).await {
        assert_eq!(count.unwrap(), "65536");
    }
    drop(sessions);
    assert_eq!((subject.incarnations().await, subject.db.status().await.epoch), (pods, Some(1)));
    let ledger = subject.ledger().await;
    assert_eq!(subject.change(json!({"resources": {"limits": {"memory": "1Gi"}}})).await, 1);
    assert_eq!(subject.variable(cache).await.unwrap(), [sizes[1]; 2]);
    subject.verify(ledger).await;
}
