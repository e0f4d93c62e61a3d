//! Users, databases and privileges.

use database_operator::api::Privileges::{self, Admin, Readonly, Readwrite};
use database_operator::api::{Engine, LogicalDatabase, User};
use database_operator::engine::accounts::{Accounts, Login};

use crate::common::group::{Group, password};
use crate::common::sql::Target;
use crate::common::{LOGIN_REFUSED, eventually, refused, same};

const DENIED: &[&str] = &[
    "denied",
    "must be owner",
    "must be superuser",
    "must be a superuser",
    "must have",
    "must be a member",
    "not owner",
];

/// With no `databases`, the list is left out.
pub fn login(name: &str, privileges: Privileges, databases: &[&str]) -> Login {
    let databases = (!databases.is_empty()).then(|| databases.iter().map(|name| name.to_string()).collect());
    Login {
        old_password: None,
        user: User { name: name.into(), privileges, databases, ..User::default() },
        password: password(name),
    }
}

fn database(name: &str) -> LogicalDatabase {
    LogicalDatabase { name: name.into(), ..LogicalDatabase::default() }
}

/// One writer, `AppUser`.
pub fn basic() -> Accounts {
    Accounts {
        databases: vec![database("app")],
        logins: vec![login("AppUser", Readwrite, &["app"])],
        ..Accounts::default()
    }
}

pub fn full() -> Accounts {
    let mut accounts = basic();
    accounts.databases.push(database("my-db"));
    accounts.logins.extend([
        login("order", Readwrite, &[]),
        login("my-app", Readonly, &[]),
        login("dba", Admin, &["app"]),
    ]);
    accounts
}

pub async fn may(user: &Target, statements: &[&str]) {
    for statement in statements {
        user.run(statement).await.unwrap_or_else(|error| panic!("{} must be able to {statement}: {error}", user.user));
    }
}

pub async fn may_not(user: &Target, statements: &[&str]) {
    for statement in statements {
        refused(user.run(statement).await, DENIED)
            .unwrap_or_else(|error| panic!("{} must not {statement}: {error}", user.user));
    }
}

fn pick<T>(group: &Group, postgresql: T, mysql: T) -> T {
    if group.engine == Engine::Postgresql { postgresql } else { mysql }
}

pub async fn privileges_are_those_of_the_table(group: &Group) {
    assert_eq!(group.sync(&full()).await, [""; 0]);
    let [writer, other, reader, admin] = ["AppUser", "order", "my-app", "dba"].map(|name| group.user(name));
    assert!(writer.run("SELECT current_user").await.unwrap().starts_with("AppUser"));
    let encoding = pick(group, "SHOW server_encoding", "SELECT @@character_set_database");
    assert_eq!(writer.run(encoding).await.unwrap(), pick(group, "UTF8", "utf8mb4"));

    may(
        &writer,
        &[
            "CREATE TABLE t (id serial PRIMARY KEY, n int)",
            "INSERT INTO t (n) VALUES (1)",
            "CREATE VIEW v AS SELECT n FROM t",
        ],
    )
    .await;
    may(
        &other,
        &["ALTER TABLE t ADD COLUMN m int", "CREATE INDEX i ON t (n)", "INSERT INTO t (n) VALUES (2)", "DROP VIEW v"],
    )
    .await;
    may(
        &admin,
        &["CREATE VIEW v AS SELECT n FROM t", "CREATE TABLE by_admin (n int)", "CREATE DATABASE made_by_admin"],
    )
    .await;
    may(&admin.in_database("made_by_admin"), &["CREATE TABLE own (n int)"]).await;
    may(&other.in_database("my-db"), &["CREATE TABLE elsewhere (n int)"]).await;
    may(&reader, &["SELECT * FROM by_admin"]).await;
    may(&reader.in_database("my-db"), &["SELECT * FROM elsewhere"]).await;
    may(&writer, &["DROP TABLE by_admin"]).await;
    assert_eq!(reader.run("SELECT sum(n) FROM v").await.unwrap(), "3");
    if group.engine == Engine::Postgresql {
        let made = "CREATE SCHEMA s; CREATE TYPE s.e AS ENUM ('a'); CREATE SEQUENCE s.q; SELECT 1 AS n INTO s.x; \
                    CREATE MATERIALIZED VIEW s.m AS SELECT 1; CREATE FUNCTION s.f(int) RETURNS int LANGUAGE sql AS 'SELECT 1'; \
                    CREATE TEMP TABLE scratch (n serial)";
        may(&writer, &[made]).await;
        may(&reader, &["SELECT * FROM s.x, s.m, s.q, t_id_seq"]).await;
        may(
            &other,
            &[
                "ALTER TYPE s.e ADD VALUE 'b'",
                "ALTER FUNCTION s.f RENAME TO g",
                "REFRESH MATERIALIZED VIEW s.m",
                "DROP SCHEMA s CASCADE",
            ],
        )
        .await;
        may_not(&reader, &["CREATE SCHEMA s", "SELECT lo_create(0)", "SELECT nextval('t_id_seq')"]).await;
    } else {
        may(
            &writer,
            &[
                "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.m = 1",
                "CREATE FUNCTION f() RETURNS int RETURN 1",
            ],
        )
        .await;
        may(&other, &["DROP TRIGGER g", "DROP FUNCTION f", "SET time_zone = 'Europe/Berlin'"]).await;
        let uncloned = "CREATE TABLE uncloned (n int) ENGINE = MyISAM";
        refused(writer.run(&format!("SET sql_mode = TRADITIONAL; {uncloned}")).await, &["is disabled"]).unwrap();
        assert!(
            writer.run(&format!("{uncloned}; SHOW CREATE TABLE uncloned")).await.unwrap().contains("ENGINE=InnoDB")
        );
    }

    let writes = [
        "INSERT INTO t (n) VALUES (3)",
        "DELETE FROM t",
        "DROP TABLE t",
        "CREATE TABLE r (n int)",
        "CREATE TEMPORARY TABLE r (n int)",
    ];
    may_not(&reader, &writes).await;
    may_not(&writer, &["CREATE USER someone", "CREATE DATABASE other"]).await;
    for outsider in [&writer, &admin] {
        may_not(&outsider.in_database("my-db"), &["SELECT 1"]).await;
    }
    let forbidden: [&[&str]; 2] = [
        &[
            "ALTER SYSTEM SET synchronous_standby_names = ''",
            "ALTER DATABASE app SET session_replication_role = replica",
            "SELECT pg_read_file('PG_VERSION')",
            "SELECT * FROM pg_authid",
            "ALTER ROLE postgres NOLOGIN",
            "SELECT pg_terminate_backend(pid) FROM pg_stat_replication",
            "DROP EVENT TRIGGER dbop_share",
        ],
        &[
            "SET GLOBAL rpl_semi_sync_source_enabled = OFF",
            "SET sql_log_bin = 0",
            "LOAD DATA INFILE 'auto.cnf' INTO TABLE t",
            "SELECT * FROM mysql.user",
            "DROP USER dbop_operator",
            "DELETE FROM database_operator.marker",
            "DROP DATABASE database_operator",
        ],
    ];
    may_not(&admin, pick(group, forbidden[0], forbidden[1])).await;
    for name in pick(group, ["postgres", "dbop_backup"], ["root", "dbop_operator"]) {
        let without_certificate = Target { password: String::new(), ..group.user(name) };
        // MySQL hides that an account doesn't exist behind a random method, which the driver may not know.
        refused(
            without_certificate.run("SELECT 1").await,
            &["certificate", "Access denied", "sha256_password", "is not loaded"],
        )
        .unwrap();
    }

    let mut session = writer.connect().await.unwrap();
    let id = session.run(pick(group, "SELECT pg_backend_pid()", "SELECT connection_id()")).await.unwrap();
    let who = pick(
        group,
        "SELECT usename FROM pg_stat_activity WHERE state IS NOT NULL AND pid",
        "SELECT user FROM information_schema.processlist WHERE id",
    );
    assert_eq!(admin.run(&format!("{who} = {id}")).await.unwrap(), "AppUser");
    let end =
        pick(group, format!("SELECT pg_terminate_backend({id})"), format!("CALL database_operator.end_session({id})"));
    may_not(&other, &[&end]).await;
    may(&admin, &[&end]).await;
    eventually("the session is ended", 10, async || same(session.run("SELECT 1").await.is_err(), true)).await;
}

pub async fn changes_take_effect_and_drop_nothing(group: &Group) {
    let superuser = group.superuser(group.primary());
    let by_hand = pick(
        group,
        "CREATE USER by_hand PASSWORD 'p'; GRANT CONNECT ON DATABASE app TO by_hand",
        "CREATE USER by_hand IDENTIFIED BY 'p'; GRANT SELECT ON app.* TO by_hand",
    );
    superuser.run(by_hand).await.unwrap();
    superuser
        .run(pick(group, "ALTER USER \"AppUser\" PASSWORD 'x'", "ALTER USER AppUser IDENTIFIED BY 'x'"))
        .await
        .unwrap();
    let mut sessions = Vec::new();
    for address in group.addresses.values() {
        sessions.push(
            eventually("the reader logs in", 10, async || group.user("my-app").at(*address).connect().await).await,
        );
    }

    let mut accounts = full();
    accounts.databases[1] = LogicalDatabase { encoding: Some("no'such".into()), ..database("bad") };
    accounts.databases.push(LogicalDatabase { encoding: Some("latin1".into()), ..database(&"long".repeat(15)) });
    accounts.logins.truncate(1);
    accounts.logins.push(Login { old_password: None, password: "new".into(), ..login("order", Readonly, &[]) });
    accounts.logins[1].user.connection_limit = Some(1);
    accounts.untouched.push("dba".into());
    let mut refused_fields = vec!["spec.databases[bad]"];
    if group.engine == Engine::Postgresql {
        accounts.databases[0].extensions = vec!["no\"such".into(), "earthdistance".into()];
        refused_fields.push("spec.databases[app].extensions[no\"such]");
    }
    let refusals = group.sync(&accounts).await;
    assert_eq!(refusals.iter().map(|message| message.split(':').next().unwrap()).collect::<Vec<_>>(), refused_fields);

    may(&group.user("AppUser"), &[pick(group, "SELECT earth()", "SELECT 1")]).await;
    may(&group.user("dba"), &["SELECT * FROM t"]).await;
    may(&Target { password: "p".into(), ..group.user("by_hand") }, &["SELECT 1"]).await;
    for gone in ["my-app", "order"] {
        refused(group.user(gone).run("SELECT 1").await, LOGIN_REFUSED).unwrap();
    }
    for session in &mut sessions {
        eventually("a removed user's session ends", 15, async || same(session.run("SELECT 1").await.is_err(), true))
            .await;
    }
    let demoted = Target { password: "new".into(), ..group.user("order") };
    for (database, query) in [("my-db", "SELECT * FROM elsewhere"), (&"long".repeat(15), "SELECT 1")] {
        eventually("every database is open to it", 10, async || demoted.in_database(database).run(query).await).await;
    }
    let mut only = eventually("its earlier session is gone", 10, async || demoted.connect().await).await;
    refused(only.run("DELETE FROM t").await, DENIED).unwrap();
    refused(demoted.run("SELECT 1").await, &["too many connections", "max_user_connections"]).unwrap();

    assert_eq!(group.sync(&full()).await, [""; 0]);
    assert_eq!(group.user("my-app").run("SELECT sum(n) FROM t").await.unwrap(), "3");
    let changes = pick(
        group,
        "SELECT max(xmin::text::bigint) FROM (SELECT xmin FROM database_operator.managed \
         UNION ALL SELECT xmin FROM pg_authid UNION ALL SELECT xmin FROM pg_database) versions",
        "CHECKSUM TABLE mysql.user",
    );
    let maintenance = superuser.in_database(pick(group, "postgres", "mysql"));
    let before = maintenance.run(changes).await.unwrap();
    group.sync(&full()).await;
    assert_eq!(maintenance.run(changes).await.unwrap(), before, "a second sync must change nothing");
    assert!(!group.log(&format!("m-{}", group.primary())).contains("@/%"), "a password is in the log");
}
