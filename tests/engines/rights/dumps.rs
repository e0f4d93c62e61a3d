//! The engines' own tools make a whole dump with a managed user's login, or fail.

use database_operator::api::Allowance::Dump;
use database_operator::api::Privileges::{Admin, Readonly, Readwrite};

use super::{apply, gives, team};
use crate::accounts::{login, may, may_not};
use crate::common::group::Group;
use crate::common::sql::Target;
use crate::common::{eventually, refused, same};

/// Runs the block of docs/dumps.md that begins with `tool`, or else `tool` itself, in `directory`.
async fn run(group: &Group, user: &Target, directory: &tempfile::TempDir, tool: &str) -> Result<String, String> {
    let mut blocks = include_str!("../../../docs/dumps.md").split("```").filter_map(|part| part.strip_prefix("sh\n"));
    let script = blocks.find(|block| block.starts_with(tool)).unwrap_or(tool);
    let Target { host, user, password, database, .. } = user;
    std::fs::write(directory.path().join("login.cnf"), format!("[client]\nhost={host}\nuser={user}\n")).unwrap();
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", script]).current_dir(directory.path()).envs([
        ("PATH", &format!("{}:/usr/bin:/bin", group.programs.display())),
        ("PGPASSWORD", password),
        ("MYSQL_PWD", password),
        ("URI", &format!("postgresql://{user}@{host}/{database}")),
        ("DATABASE", database),
    ]);
    let output = shell.output().await.unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() && errors.is_empty() { Ok(out) } else { Err(errors) }
}

pub async fn pg_dump_has_every_row_and_large_object(group: &Group) {
    let mut accounts = team("dumped", Readwrite);
    accounts.databases.iter_mut().for_each(|database| database.extensions = vec!["earthdistance".into()]);
    accounts.logins.push(login("exporter", Readonly, &[]));
    accounts.logins[3].user.allow = vec![Dump];
    let [maker, other, reader] = apply(group, &accounts).await;
    let (exporter, directory) = (group.user("exporter").in_database("dumped"), tempfile::tempdir().unwrap());
    let made = "CREATE EXTENSION citext; CREATE SCHEMA jobs; CREATE TABLE jobs.t (id serial, s citext); \
                INSERT INTO jobs.t (s) VALUES ('a'); SELECT lo_from_bytea(9, 'hello')";
    may(&maker, &[made]).await;
    let plain = run(group, &reader, &directory, "pg_dump --format=plain \"$URI\"").await.unwrap();
    assert!(plain.contains(&hex::encode("hello")) && !plain.contains("FUNCTION pg_catalog"), "{plain}");

    may(&maker, &["ALTER TABLE jobs.t ENABLE ROW LEVEL SECURITY"]).await;
    refused(run(group, &reader, &directory, "pg_dump").await, &["row-level security"]).unwrap();
    run(group, &exporter, &directory, "pg_dump").await.unwrap();
    may_not(&exporter, &["DELETE FROM jobs.t"]).await;
    let loader = other.in_database("app");
    run(group, &loader, &directory, "pg_restore").await.unwrap();
    gives(
        &loader,
        "SELECT s = 'A', nextval('jobs.t_id_seq'), convert_from(lo_get(9), 'UTF8') FROM jobs.t",
        "t|2|hello",
    )
    .await;

    accounts.logins[3].user.allow.clear();
    apply(group, &accounts).await;
    gives(&exporter, "TABLE jobs.t", "").await;
}

const MADE: [&str; 5] = [
    "CREATE TABLE t (n int PRIMARY KEY, m int); CREATE VIEW v AS SELECT n FROM t",
    "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.m = 7; INSERT INTO t (n) VALUES (1)",
    "CREATE FUNCTION total() RETURNS int READS SQL DATA RETURN (SELECT sum(m) FROM t)",
    "CREATE PROCEDURE clear() READS SQL DATA DELETE FROM t; CREATE PROCEDURE tidy() CALL clear()",
    "CREATE EVENT e ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM t",
];

pub async fn mysqldump_has_every_trigger_and_routine(group: &Group) {
    let mut accounts = team("dumped", Readwrite);
    accounts.logins.extend([login("exporter", Readonly, &["dumped"]), login("dba", Admin, &[])]);
    accounts.logins[3].user.allow = vec![Dump];
    let ([maker, other, reader], directory) = (apply(group, &accounts).await, tempfile::tempdir().unwrap());
    may(&maker, &MADE).await;
    let usual =
        "mysqldump --defaults-extra-file=login.cnf --single-transaction --routines --triggers --events dumped 2>errors";
    for user in ["exporter", "dba", "other"] {
        let dump = run(group, &group.user(user), &directory, usual).await;
        let dump =
            dump.unwrap_or_else(|_| panic!("{user}: {:?}", std::fs::read_to_string(directory.path().join("errors"))));
        for part in ["TRIGGER `g`", "FUNCTION `total`", "PROCEDURE `clear`", "EVENT `e`", "VIEW `v`", "VALUES (1,7)"] {
            assert!(dump.contains(part), "{user}'s dump lacks {part}: {dump}");
        }
    }
    assert!(run(group, &reader, &directory, usual).await.is_err(), "a dump that lacks the triggers must fail");
    refused(run(group, &reader, &directory, "mysqldump").await, &["denied"]).unwrap();

    let exporter = group.user("exporter").in_database("dumped");
    run(group, &exporter, &directory, "mysqldump").await.unwrap();
    run(group, &other.in_database("app"), &directory, "LC_ALL=C sed").await.unwrap();
    gives(&other.in_database("app"), "INSERT INTO t (n) VALUES (2); SELECT total(); CALL tidy(); TABLE v", "14").await;
    may_not(&exporter, &["DELETE FROM t", "SELECT * FROM app.t"]).await;

    // What it plants never gets a writer's rights.
    may(&exporter, &["CREATE EVENT planted ON SCHEDULE EVERY 1 DAY DO DELETE FROM t"]).await;
    accounts.logins[3].user.allow.clear();
    for _ in 0..2 {
        apply(group, &accounts).await;
    }
    gives(&other, "SELECT definer FROM information_schema.events WHERE event_name = 'planted'", "exporter@%").await;
}

pub async fn a_reader_calls_only_routines_that_read(group: &Group) {
    let accounts = team("called", Readwrite);
    let [maker, _, reader] = apply(group, &accounts).await;
    may(&maker, &MADE).await;
    may(&maker, &["CREATE PROCEDURE show_all() SELECT n FROM t; CREATE PROCEDURE report() CALL show_all()"]).await;
    may(&group.superuser(group.primary()), &["CREATE PROCEDURE called.of_root() SET GLOBAL max_connections = 99"])
        .await;
    may(&maker, &["CREATE PROCEDURE run(q text) CALL sys.execute_prepared_stmt(q)"]).await;
    apply(group, &accounts).await;
    may_not(&reader, &["CALL of_root()"]).await;
    refused(reader.run("CALL run('DO 1')").await, &["for routine 'called.run'"]).unwrap();
    gives(&reader, "SELECT total(); CALL report()", "7\n1").await;
    may_not(&reader, &["CALL clear()", "CALL tidy()", "DROP TRIGGER g"]).await;
    may(&maker, &["DROP PROCEDURE show_all; CREATE PROCEDURE show_all() DELETE FROM t"]).await;
    apply(group, &accounts).await;
    may_not(&reader, &["CALL report()", "CALL show_all()"]).await;
}

pub async fn a_global_read_lock_is_not_kept(group: &Group) {
    let [maker, other, reader] = apply(group, &team("frozen", Readwrite)).await;
    may_not(&reader, &["FLUSH TABLES WITH READ LOCK"]).await;
    let mut holder = maker.connect().await.unwrap();
    holder.run("FLUSH TABLES WITH READ LOCK").await.unwrap();
    may(&other, &["CREATE TABLE t (n int)"]).await;
    eventually("its session is ended", 5, async || same(holder.run("SELECT 1").await.is_err(), true)).await;
}
