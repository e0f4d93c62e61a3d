//! Real applications, which get a user's Secret and the steps of the manual, and nothing else.

use std::collections::BTreeMap;

use database_operator::api::Engine::{self, Mysql, Postgresql};
use serde_json::json;

use crate::common::app::App;
use crate::common::kube::{Db, program, try_kubectl};
use crate::common::{eventually, local, refused, same};

crate::on_both_engines!(django_migrates_as_a_writer_and_reads_as_a_reader, a_dump_from_another_server_loads);

fn users() -> serde_json::Value {
    json!([{"name": "web", "privileges": "readwrite"}, {"name": "next", "privileges": "readwrite"}, {"name": "reader"}])
}

async fn django_migrates_as_a_writer_and_reads_as_a_reader(engine: Engine) {
    let db = Db::ready(engine, "django", json!({"replicas": 2, "users": users()})).await;
    let (project, python) = (tempfile::tempdir().unwrap(), local::tools().join("applications/bin/python"));
    let (directory, python) = (project.path().to_str().unwrap(), python.to_str().unwrap());
    program(python, &["-m", "django", "startproject", "site_", directory], "").await.unwrap();
    let settings = project.path().join("site_/settings.py");
    let from_uri = "\nimport dj_database_url\nDATABASES = {'default': dj_database_url.config()}\n";
    std::fs::write(&settings, std::fs::read_to_string(&settings).unwrap() + from_uri).unwrap();
    let manage = async |user: &str, key: &str, words: &[&str]| {
        let uri = format!("DATABASE_URL={}", db.secret(&format!("user-{user}")).await[key]);
        let command = ["run", "env", &uri, python, &format!("{directory}/manage.py")];
        program("tests/lab/lab", &[&command[..], words].concat(), "").await.map(|out| String::from_utf8(out).unwrap())
    };
    let shell = async |user, key, code: &str| {
        let code = format!("from django.contrib.auth.models import User; {code}");
        manage(user, key, &["shell", "-v0", "-c", &code]).await
    };

    eventually("it connects", 30, async || manage("web", "uri", &["showmigrations"]).await).await;
    assert!(manage("web", "uri", &["migrate", "auth", "0005"]).await.unwrap().contains("auth.0005"));
    // Another writer alters the first one's tables.
    assert!(manage("next", "uri", &["migrate"]).await.unwrap().contains("sessions.0001"));
    shell("web", "uri", "User.objects.create(username='Zoë 🙂')").await.unwrap();
    let read = async || same(shell("reader", "read-uri", "print(User.objects.get().username)").await?, "Zoë 🙂\n");
    eventually("a replica has it", 30, read).await;
    refused(shell("reader", "uri", "User.objects.all().delete()").await, &["denied"]).unwrap();
}

#[tokio::test]
async fn a_pgvector_table_is_loaded_and_searched() {
    let databases = json!([{"name": "app", "extensions": ["vector"]}]);
    let spec = json!({"replicas": 2, "image": "postgres:17.6-pgvector", "databases": databases, "users": users()});
    let db = Db::ready(Postgresql, "vector", spec).await;
    let (app, reader) = (App::start(&db).await, db.secret("user-reader").await);
    let load = "CREATE TABLE items AS SELECT n, ARRAY[n, 1, 1]::vector(3) AS v FROM generate_series(1, 2000) n; \
                CREATE INDEX ON items USING hnsw (v vector_l2_ops)";
    app.sql(&db.secret("user-web").await, load).await;
    let nearest = "SELECT n FROM items ORDER BY v <-> '[41.9,1,1]' LIMIT 1";
    eventually("a replica finds it", 30, async || same(app.try_sql(&reader, "read-uri", nearest).await?, "42")).await;
}

const OLD_POSTGRESQL: &str = r#"
initdb -U postgres /mnt/old && pg_ctl -D /mnt/old -o "-k /mnt -c listen_addresses=" -l /mnt/log start
SOURCE="host=/mnt user=postgres"
psql -v ON_ERROR_STOP=1 "$SOURCE" <<'SQL'
CREATE ROLE former; CREATE EXTENSION citext; CREATE SCHEMA shop AUTHORIZATION former; CREATE TYPE mood AS ENUM ('ok');
CREATE TABLE t (id serial PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, s citext, m mood); COMMENT ON TABLE t IS 'c';
CREATE TABLE shop.parts (id int REFERENCES t) PARTITION BY LIST (id); CREATE TABLE shop.one PARTITION OF shop.parts DEFAULT;
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.m = ''ok''; RETURN NEW; END';
CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stamp(); GRANT SELECT ON t TO former;
INSERT INTO t (s) VALUES ('DEFINER=`a`@`b`'); SELECT lo_from_bytea(0, 'large');
CREATE VIEW v AS SELECT s, m FROM t; CREATE MATERIALIZED VIEW shop.counted AS SELECT count(*) FROM t;
SQL
"#;

const OLD_MYSQL: &str = r#"
OLD="--no-defaults --datadir=/mnt/old --socket=/mnt/socket --secure-file-priv=NULL"
mysqld $OLD --initialize-insecure
mysqld $OLD --skip-networking --mysqlx=OFF --gtid-mode=ON --enforce-gtid-consistency --log-error=/mnt/log --daemonize
mysql -S /mnt/socket -u root <<'SQL'
CREATE DATABASE shop; USE shop; CREATE TABLE plain (n int) ENGINE = MyISAM;
CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, s text, m enum('ok')); CREATE VIEW v AS SELECT s, m FROM t;
CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW SET NEW.m = 'ok'; CREATE PROCEDURE p() SELECT 1;
CREATE EVENT e ON SCHEDULE EVERY 1 DAY DO DELETE FROM plain; INSERT INTO t (s) VALUES ('DEFINER=`a`@`b`');
SQL
SOURCE="-S /mnt/socket -u root shop" TARGET="--defaults-extra-file=/mnt/new.cnf app"
"#;

async fn a_dump_from_another_server_loads(engine: Engine) {
    let databases = json!([{"name": "app", "extensions": if engine == Mysql { vec![] } else { vec!["citext"] }}]);
    let db = Db::ready(engine, "dump", json!({"databases": databases, "users": users()})).await;
    let (app, secret): (_, BTreeMap<_, _>) = (App::start(&db).await, db.secret("user-web").await);
    app.sql(&secret, "SELECT 1").await;
    let (old_server, tool) = if engine == Mysql { (OLD_MYSQL, "mysqldump") } else { (OLD_POSTGRESQL, "pg_dump") };
    let steps = include_str!("../../docs/loading.md")
        .split("```")
        .find_map(|part| part.strip_prefix("sh\n").filter(|steps| steps.starts_with(tool)));
    let [uri, host, user, password] = ["uri", "host", "username", "password"].map(|key| &secret[key]);
    let file = format!("printf '[client]\\nhost={host}\\nuser={user}\\npassword={password}\\n' >/mnt/new.cnf");
    let script = format!("set -e; cd /mnt; URI='{uri}'; {file}{old_server}{}", steps.unwrap());
    try_kubectl(&["-n", &db.namespace, "exec", "app", "--", "sh", "-c", &script], "").await.unwrap();

    app.sql(&db.secret("user-next").await, "ALTER TABLE t ADD later int; INSERT INTO t (s) VALUES ('new')").await;
    let rows = app.sql(&db.secret("user-reader").await, "SELECT concat(s, ' ', m) FROM v ORDER BY s").await;
    assert_eq!(rows, "DEFINER=`a`@`b` ok\nnew ok");
}
