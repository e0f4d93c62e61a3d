//! The reference manifest, line by line.

use std::collections::BTreeSet;

use database_operator::api::{Engine, Truth};
use kube::ResourceExt;

use crate::common::app::App;
use crate::common::kube::{Db, OPERATOR, kubectl, leader, try_kubectl};
use crate::common::{eventually, refused, same};

crate::together_on_both_engines!(the_reference_manifest_takes_effect);

async fn the_reference_manifest_takes_effect(engine: Engine) {
    let mut text = include_str!("../../examples/reference.yaml").to_string();
    let mut namespace = "production";
    if engine == Engine::Mysql {
        namespace = "production-mysql";
        text = text.replace("postgresql", "mysql").replace("13.4", "8.4").replace(": production", ": production-mysql");
    }
    let db = Db::in_namespace(engine, namespace, "my-production-db").await;
    try_kubectl(&["apply", "-f", "-"], &text).await.unwrap();
    let app = App::start(&db).await;
    db.kubectl("wait db/my-production-db --for condition=Ready --timeout 240s").await;

    db.await_status("the first backup is taken by itself", 300, |status| status.is("BackupHealthy")).await;
    let status = db.await_ready().await;
    let truths: Vec<_> =
        status.conditions.iter().map(|condition| (condition.kind.as_str(), condition.status)).collect();
    let (yes, no) = (Truth::True, Truth::False);
    let expected = [
        ("Available", yes),
        ("Ready", yes),
        ("Reconciling", no),
        ("Stalled", no),
        ("Degraded", no),
        ("BackupHealthy", yes),
    ];
    assert_eq!(truths, expected);
    assert_eq!((status.replicas, status.ready_replicas, status.replication.as_ref().unwrap().acks), (3, 3, 1));
    assert!(status.version.unwrap().starts_with(if engine == Engine::Mysql { "8.4" } else { "13." }));
    let table = db.kubectl("get db").await;
    let header: Vec<_> = table.lines().next().unwrap().split_whitespace().collect();
    assert_eq!(header.join(" "), "NAME ENGINE VERSION STATUS READY PRIMARY LAST BACKUP AGE");
    // The first backup may begin before the phase has been Running.
    db.await_event("PhaseChanged", "BackingUp to Running").await;

    let labels = "db.example.com/database=my-production-db,app.kubernetes.io/managed-by=database-operator";
    // The backup's pod goes with its Job.
    db.kubectl("delete jobs --all --cascade=foreground --timeout 60s").await;
    let children = db
        .kubectl(&format!("get sts,pod,pvc,svc,secret,cronjob,pdb -l {labels} -o name"))
        .await
        .replace("my-production-db", "N");
    let expected = "statefulset.apps/N pod/N-0 pod/N-1 pod/N-2 persistentvolumeclaim/data-N-0 persistentvolumeclaim/data-N-1 \
        persistentvolumeclaim/data-N-2 persistentvolumeclaim/N-backup service/N-members service/N-primary service/N-replicas \
        secret/N-backup-tls secret/N-ca secret/N-credentials secret/N-member-tls secret/N-store secret/N-user-app \
        secret/N-user-reporter cronjob.batch/N-backup poddisruptionbudget.policy/N";
    assert_eq!(children.lines().collect::<BTreeSet<_>>(), expected.split(' ').collect());
    assert_eq!(
        db.kubectl("get pvc data-my-production-db-2 -o jsonpath={.spec.resources.requests.storage}").await,
        "10Gi"
    );
    assert_eq!(db.kubectl("get cronjob -o jsonpath={.items[0].spec.schedule}").await, "0 2 * * *");
    eventually("one member may be disrupted", 30, async || {
        same(db.kubectl("get pdb -o jsonpath={.items[0].status.disruptionsAllowed}").await, "1")
    })
    .await;
    let members = db.members().await;
    let roles: Vec<_> = members.iter().map(|pod| pod.labels()["db.example.com/role"].as_str()).collect();
    assert_eq!((roles, status.primary_instance), (vec!["primary", "replica", "replica"], Some(members[0].name_any())));

    let (writer, reader) = (db.secret("user-app").await, db.secret("user-reporter").await);
    let keys = "ca.crt database host jdbc-uri node-uri password port read-host read-uri type uri username";
    assert_eq!(writer.keys().cloned().collect::<Vec<_>>().join(" "), keys);
    let info = status.connection_info.unwrap();
    assert_eq!(
        (&info.host, &info.read_host),
        (&format!("my-production-db-primary.{namespace}.svc"), &writer["read-host"])
    );
    app.sql(&writer, "CREATE TABLE notes (note text); INSERT INTO notes VALUES ('hello')").await;
    assert_eq!(info.secret_name, "my-production-db-credentials");
    app.sql(&db.secret("credentials").await, "UPDATE notes SET note = 'hello again'").await;
    let (is_replica, encrypted_replicas) = match engine {
        Engine::Postgresql => {
            ("pg_is_in_recovery()", "SELECT count(*) FROM pg_stat_replication JOIN pg_stat_ssl USING (pid) WHERE ssl")
        }
        Engine::Mysql => (
            "@@super_read_only",
            "SELECT count(*) FROM performance_schema.threads WHERE processlist_command LIKE 'Binlog Dump%' AND connection_type = 'SSL/TLS'",
        ),
    };
    let on_replica = format!("SELECT note FROM notes WHERE {is_replica}");
    eventually("a replica has the row", 30, async || {
        same(app.try_sql(&reader, "read-uri", &on_replica).await?, "hello again")
    })
    .await;
    refused(app.try_sql(&reader, "uri", "DELETE FROM notes").await, &["denied"]).unwrap();

    let (host, password) = (&writer["host"], &writer["password"]);
    let without_tls = match engine {
        Engine::Postgresql => format!("psql {} -c 'SELECT 1'", writer["uri"].replace("=require", "=disable")),
        Engine::Mysql => format!("mysql --ssl-mode=DISABLED -h {host} -u app -p{password} -e 'SELECT 1'"),
    };
    let attempt = try_kubectl(&["-n", namespace, "exec", "app", "--", "sh", "-c", &without_tls], "").await;
    refused(attempt, &["no pg_hba.conf entry", "insecure transport are prohibited"]).unwrap();

    let superuser: &[&str] = match engine {
        Engine::Postgresql => &["psql", "-h", "/run/database", "-U", "postgres", "-Atc"],
        Engine::Mysql => &["mysql", "-S", "/run/database/mysql.sock", "-u", "root", "-Ne"],
    };
    let exec =
        [&["-n", namespace, "exec", "my-production-db-0", "-c", "database", "--"], superuser, &[encrypted_replicas]]
            .concat();
    assert_eq!(try_kubectl(&exec, "").await.unwrap(), "2");

    let logs = db.kubectl(&format!("logs -l {labels} --tail -1 -c database")).await;
    let operator_logs =
        kubectl("-n database-operator logs -l app.kubernetes.io/name=database-operator --tail -1").await;
    let mut visible = [logs, operator_logs, db.kubectl("get db,events,sts,pods,cronjob -o json").await].concat();
    for (namespace, port) in [(namespace, "my-production-db-0:9187".into()), (OPERATOR, leader().await + ":8080")] {
        visible += &kubectl(&format!("get --raw /api/v1/namespaces/{namespace}/pods/{port}/proxy/metrics")).await;
    }
    let arguments = ["-n", namespace, "exec", "my-production-db-1", "--", "sh", "-c", "cat /proc/[0-9]*/cmdline; true"];
    visible += &try_kubectl(&arguments, "").await.unwrap();
    for sign in ["agent started", "create Secret", "database_up", "database_operator_leader", "agent\0"] {
        assert!(visible.contains(sign), "{sign}");
    }
    assert!(!visible.contains(&writer["password"]) && !visible.contains("PRIVATE KEY"));
}
