//! The dashboard has data, and each fault raises its alert.

use std::time::Duration;

use database_operator::api::Engine::{self, Mysql};
use database_operator::api::Truth;
use futures::future::join_all;
use kube::ResourceExt;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::common::kube::{Db, OPERATOR, image, kubectl, leader, program, version};
use crate::common::lab::{CLIENT_NODE, OUR_PROGRAM, SERVERS, Subject, processes, signal};
use crate::common::relay::Network;
use crate::common::s3::{BUCKET, KEY_ID, S3, SECRET_KEY};
use crate::common::{eventually, refused, same};
use crate::prometheus::{Prometheus, render};

#[tokio::test]
async fn each_alert_links_to_its_runbook_and_can_be_left_out() {
    let rules = async |flags| {
        let objects = render(flags).await?;
        let rule = objects.iter().find(|object| object["kind"] == "PrometheusRule").unwrap();
        Ok::<_, String>(rule["spec"]["groups"][0]["rules"].as_array().unwrap().clone())
    };
    let all = rules("--set monitoring.alerts.runbookUrl=https://wiki.example/db").await.unwrap();
    for rule in &all {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(rule["annotations"]["runbook_url"], format!("https://wiki.example/db#{}", name.to_lowercase()));
        assert!(include_str!("../../docs/runbooks.md").contains(&format!("\n## {name}\n")), "{name} has no runbook");
    }
    assert_eq!(rules("--set monitoring.alerts.disabled={DatabaseFailedOver}").await.unwrap().len(), all.len() - 1);
    refused(rules("--set monitoring.alerts.disabled={Failed}").await, &["there is no alert Failed"]).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn prometheus_sees_both_engines_and_their_faults() {
    let (prometheus, s3) = tokio::join!(Prometheus::start(), S3::start(CLIENT_NODE.into()));
    let subjects = join_all([Engine::Postgresql, Mysql].map(|engine| start(engine, &s3))).await;
    let watch = async |subject| {
        let watched = Watched { prometheus: &prometheus, subject };
        watched.await_only(&[]).await;
        watched.sessions_show().await;
        watched.a_crowded_gateway_shows().await;
        watched.a_failover_shows().await;
        watched.the_dashboard_has_data().await;
        watched.lost_replicas_show().await;
        watched.a_failed_upgrade_shows().await;
        watched.a_bad_spec_and_a_full_disk_show().await;
        watched
    };
    let all = join_all(subjects.iter().map(watch)).await;

    s3.network.send_replace(Network::Down);
    join_all(all.iter().map(async |watched| {
        watched.subject.db.kubectl("create job failing --from cronjob/db-backup").await;
        watched.await_alert("DatabaseArchivingFailing", "/db doesn't reach").await;
        watched.subject.db.await_status("the backup fails", 400, |status| !status.is("BackupHealthy")).await;
        watched.await_alert("DatabaseBackupFailing", "/db failed").await;
    }))
    .await;

    subjects[1].db.patch(json!({"changeStreams": [{"name": "unread"}]})).await;
    all[1]
        .await_true("max(database_stream_lag_seconds{}) > 1 and max(database_operator_database_stream_state{}) == 1")
        .await;

    prometheus.await_only(OPERATOR, &[]).await;
    kubectl(&format!("-n {OPERATOR} scale deployment {OPERATOR} --replicas 0")).await;
    prometheus.await_alert(OPERATOR, "DatabaseOperatorDown", "nothing fails over").await;
    kubectl(&format!("-n {OPERATOR} scale deployment {OPERATOR} --replicas 2")).await;
    leader().await;
    prometheus.await_only(OPERATOR, &[]).await;
    // Those whose fault takes too long to inject at least read series that exist.
    for name in
        ["DatabaseLongTransaction", "DatabaseTransactionIdAge", "DatabaseStreamLagging", "DatabaseCertificateExpiring"]
    {
        let rule = prometheus.rules.iter().find(|rule| rule["alert"] == name).unwrap();
        prometheus.await_data(rule["expr"].as_str().unwrap().split(['<', '>']).next().unwrap()).await;
    }
}

async fn start(engine: Engine, s3: &S3) -> Subject {
    let db = Db::prepare(engine, "monitoring").await;
    db.put_secret("own", json!({"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_KEY})).await;
    let bucket = json!({"bucket": BUCKET, "endpoint": s3.endpoint(false), "credentialsSecretRef": {"name": "own"}});
    let mut parameters = match engine {
        Mysql => json!({"slow_query_log": true, "long_query_time": 1}),
        _ => json!({"log_min_duration_statement": "1s"}),
    };
    parameters["max_connections"] = json!(50);
    let backup = json!({"schedule": "@yearly", "s3": bucket});
    db.apply(json!({"replicas": 3, "storageClassName": "sized", "storageSize": "1Gi", "parameters": parameters, "backup": backup, "gateway": {"replicas": 1, "poolSize": 1, "maxClients": 4}})).await;
    assert_eq!(health(&db).await, "Progressing");
    db.await_ready().await;
    db.await_condition("BackupHealthy", Truth::True, "BackupSucceeded").await;
    db.await_ready().await;
    assert_eq!(health(&db).await, "Healthy");
    Subject::new(db).await
}

/// What the example for Argo CD makes of the Database.
async fn health(db: &Db) -> String {
    fn lua(value: &Value) -> String {
        match value {
            Value::Object(map) => {
                format!("{{{}}}", map.iter().map(|(key, own)| format!("[{key:?}]={},", lua(own))).collect::<String>())
            }
            Value::Array(list) => format!("{{{}}}", list.iter().map(|own| lua(own) + ",").collect::<String>()),
            other => other.to_string(),
        }
    }
    let example: Value = serde_saphyr::from_str(include_str!("../../examples/argocd-health.yaml")).unwrap();
    let check = example["data"]["resource.customizations.health.db.example.com_Database"].as_str().unwrap();
    let object = lua(&serde_json::from_str(&db.kubectl("get db db -o json").await).unwrap());
    let script = format!("obj = {object}\nio.write((function()\n{check}\nend)().status)");
    String::from_utf8(program(crate::tool("lua").to_str().unwrap(), &["-"], &script).await.unwrap()).unwrap()
}

struct Watched<'a> {
    prometheus: &'a Prometheus,
    subject: &'a Subject,
}

impl Watched<'_> {
    async fn await_alert(&self, alert: &str, saying: &str) {
        self.prometheus.await_alert(&self.subject.db.namespace, alert, saying).await;
    }

    async fn await_only(&self, alerts: &[&str]) {
        self.prometheus.await_only(&self.subject.db.namespace, alerts).await;
    }

    /// `{}` in it selects this Database.
    async fn await_true(&self, expression: &str) {
        let own = format!("{{namespace=\"{}\", database=\"db\"}}", self.subject.db.namespace);
        self.prometheus.await_data(&expression.replace("{}", &own)).await;
    }

    async fn sessions_show(&self) {
        let Subject { db, user } = self.subject;
        user.run("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)").await.unwrap();
        self.await_true("sum(database_primary{}) == 1 and sum(database_replication_streaming{}) == 2").await;
        self.await_true("count(database_replication_lag_seconds{} < 2) == 2 and sum(database_lock_waits{}) == 0").await;
        let (mut holder, mut waiter) = (user.connect().await.unwrap(), user.connect().await.unwrap());
        holder.run("BEGIN; UPDATE t SET n = 2").await.unwrap();
        let seeing = async {
            self.await_true("sum(database_lock_waits{}) == 1 and max(database_longest_transaction_seconds{}) > 2")
                .await;
            self.await_true("sum by (state) (database_connections{}) == 1 and label_replace(vector(1), 'state', 'idle_in_transaction', '', '')").await;
            holder.run("ROLLBACK").await.unwrap();
        };
        tokio::join!(waiter.run("UPDATE t SET n = 3"), seeing).0.unwrap();
        self.await_true("sum(database_rollbacks_total{}) > 0 and max(database_longest_transaction_seconds{}) == 0")
            .await;

        user.run(if db.engine == Mysql { "SELECT sleep(1.5) AS dawdle" } else { "SELECT pg_sleep(1.5) AS dawdle" })
            .await
            .unwrap();
        let logs = format!("logs {}", self.subject.pods().await[0].name_any());
        eventually("the slow query is in the pod's log", 10, async || {
            same(db.kubectl(&logs).await.contains("AS dawdle"), true)
        })
        .await;

        let mut sessions = Vec::new();
        for _ in 0..39 {
            sessions.push(user.connect().await.unwrap());
        }
        self.await_alert("DatabaseConnectionsHigh", "uses 82%").await;
    }

    async fn a_crowded_gateway_shows(&self) {
        let user = self.subject.as_in_secret(&self.subject.user, "host").await;
        let mut sessions = Vec::new();
        for _ in 0..4 {
            sessions.push(user.connect().await.unwrap());
        }
        self.await_alert("DatabaseGatewayFull", "has 100%").await;
        sessions[0].run("BEGIN").await.unwrap();
        tokio::select! {
            answer = sessions[1].run_within(Duration::from_secs(100), "SELECT 1") => panic!("it didn't wait: {answer:?}"),
            () = self.await_alert("DatabaseGatewayWaiting", "/db-gateway-") => {}
        }
    }

    async fn a_failover_shows(&self) {
        let before = self.subject.db.status().await;
        signal(&processes(&self.subject.pods().await[0], SERVERS)[..1], SIGKILL);
        self.subject.await_successor(&before).await;
        self.subject.db.await_ready().await;
        self.await_only(&["DatabaseFailedOver"]).await;
    }

    async fn the_dashboard_has_data(&self) {
        let (db, dashboard) = (&self.subject.db, &self.prometheus.dashboard);
        let fill = |text: &str| {
            let own = text.replace("$namespace", &db.namespace).replace("$database", "db");
            own.replace("$__rate_interval", "1m").replace("$__range", "3h")
        };
        for (variable, wanted) in
            dashboard["templating"]["list"].as_array().unwrap()[1..].iter().zip([&*db.namespace, "db"])
        {
            let query = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
            let (series, label) = query.trim_end_matches(')').rsplit_once(", ").unwrap();
            assert!(
                self.prometheus.query(&fill(series)).await.unwrap().iter().any(|(labels, _)| labels[label] == wanted)
            );
        }
        let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
        for panel in
            panels.filter(|panel| db.engine != Mysql || !panel["title"].as_str().unwrap().ends_with("(PostgreSQL)"))
        {
            for target in panel["targets"].as_array().unwrap() {
                self.prometheus.await_data(&fill(target["expr"].as_str().unwrap())).await;
            }
        }
    }

    async fn lost_replicas_show(&self) {
        let pods = self.subject.pods().await;
        // A replica that can't apply: its server answers, and falls behind.
        let (db, replica) = (&self.subject.db, pods[1].name_any());
        let (hold, release) = match db.engine {
            Mysql => (
                "STOP REPLICA SQL_THREAD; CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 3600; START REPLICA SQL_THREAD",
                "STOP REPLICA SQL_THREAD; CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 0; START REPLICA SQL_THREAD",
            ),
            _ => ("SELECT pg_wal_replay_pause()", "SELECT pg_wal_replay_resume()"),
        };
        crate::plugin::as_superuser(db, &replica, hold).await;
        self.await_alert("DatabaseReplicaLagging", &format!("/{replica} is 3")).await;
        crate::plugin::as_superuser(db, &replica, release).await;
        self.await_only(&["DatabaseFailedOver"]).await;

        let frozen = |index: usize| [processes(&pods[index], SERVERS), processes(&pods[index], OUR_PROGRAM)].concat();
        let (first, second) = (frozen(1), frozen(2));
        signal(&first, SIGSTOP);
        self.await_alert("DatabaseDegraded", "/db serves with fewer").await;
        self.await_alert("DatabaseMemberDown", &replica).await;
        signal(&second, SIGSTOP);
        self.await_alert("DatabaseCommitsStalled", &pods[0].name_any()).await;
        self.await_alert("DatabaseUnavailable", "/db takes no writes").await;
        signal(&[first, second].concat(), SIGCONT);
        db.await_ready().await;
        self.await_only(&["DatabaseFailedOver"]).await;
    }

    /// The image is the old one under another name.
    async fn a_failed_upgrade_shows(&self) {
        let db = &self.subject.db;
        db.patch(json!({"version": if db.engine == Mysql { "9" } else { "18" }, "image": image(db.engine)})).await;
        db.await_status("the rehearsal fails", 400, |status| status.is("Stalled")).await;
        self.await_alert("DatabaseUpgradeFailed", "/db stays on").await;
        db.patch(json!({"version": version(db.engine), "image": null})).await;
    }

    async fn a_bad_spec_and_a_full_disk_show(&self) {
        let (db, replica) = (&self.subject.db, self.subject.pods().await[1].name_any());
        db.patch(json!({"parameters": {"no_such": 1}})).await;
        self.await_alert("DatabaseStalled", "because of InvalidSpec").await;
        assert_eq!(health(db).await, "Degraded");
        db.patch(json!({"parameters": {"no_such": null}})).await;

        let free = format!("database_disk_free_bytes{{namespace=\"{}\", pod=\"{replica}\"}}", db.namespace);
        let megabytes = self.prometheus.query(&free).await.unwrap()[0].1 as u64 / (1 << 20) - 120;
        db.kubectl(&format!("exec {replica} -- dd if=/dev/zero of=/var/lib/database/filler bs=1M count={megabytes}"))
            .await;
        self.await_alert("DatabaseDiskFilling", &replica).await;
        db.kubectl(&format!("exec {replica} -- rm /var/lib/database/filler")).await;
        self.await_only(&["DatabaseFailedOver"]).await;
    }
}
