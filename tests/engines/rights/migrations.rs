//! What migrations, fixtures and test suites do.

use std::fs;

use database_operator::api::Allowance::{CreateDatabases, SkipTriggers};
use database_operator::api::Privileges::{Admin, Readwrite};
use database_operator::api::{Engine, ExtensionOptions, is_older};

use super::{apply, gives, team};
use crate::accounts::{may, may_not};
use crate::common::group::Group;
use crate::common::{eventually, refused, same};

pub async fn a_databases_settings_reach_neither_durability_nor_us(group: &Group) {
    let mut accounts = team("own", Readwrite);
    let [maker, other, reader] = apply(group, &accounts).await;
    may(&maker, &["ALTER DATABASE own SET search_path = media, public"]).await;
    gives(&reader, "SHOW search_path", "media, public").await;
    may_not(&reader, &["ALTER DATABASE own SET search_path = x"]).await;
    may_not(&maker, &["ALTER DATABASE own RESET lo_compat_privileges"]).await;

    may(&maker, &["ALTER DATABASE own SET synchronous_commit = off", "ALTER DATABASE own IS_TEMPLATE true"]).await;
    gives(&other, "SHOW synchronous_commit", "on").await;
    let noted =
        "SELECT count(*) FROM pg_db_role_setting WHERE setrole = 0 AND setconfig::text LIKE '%synchronous_commit%'";
    eventually("it is taken out again", 15, async || same(other.run(noted).await?, "0")).await;

    let hostile = [
        "array_nulls = off",
        "quote_all_identifiers = on",
        "default_transaction_read_only = on",
        "statement_timeout = 1",
        "role = maker",
        "local_preload_libraries = absent",
    ];
    gives(&other, "SELECT datistemplate FROM pg_database WHERE datname = 'own'", "f").await;
    let timeouts = [("14", "idle_session_timeout"), ("17", "transaction_timeout")];
    for (_, timeout) in timeouts.into_iter().filter(|(since, _)| !is_older(&group.state(0).version, since)) {
        may(&maker.in_database("app"), &[&format!("ALTER DATABASE own SET {timeout} = 1")]).await;
    }
    may(&maker.in_database("app"), &[&hostile.map(|setting| format!("ALTER DATABASE own SET {setting};")).concat()])
        .await;
    accounts.databases[1].extensions = vec!["earthdistance".into()];
    apply(group, &accounts).await;
    may(&maker.in_database("app"), &["ALTER DATABASE own RESET ALL"]).await;
    gives(&reader, "SELECT earth(), current_setting('lo_compat_privileges')", "6378168|on").await;
}

pub async fn extensions_are_shared_and_follow_the_spec(group: &Group) {
    let mut accounts = team("extended", Readwrite);
    let options = |schema: Option<&str>, version: Option<&str>| ExtensionOptions {
        schema: schema.map(String::from),
        version: version.map(String::from),
    };
    accounts.databases[1].extensions = vec!["citext".into(), "earthdistance".into()];
    accounts.databases[1].extension_options =
        ["citext", "earthdistance"].map(|name| (name.into(), options(Some("extensions"), None))).into();
    accounts.databases[1].extension_options.insert("citext".into(), options(Some("extensions"), Some("1.4")));
    let [maker, other, reader] = apply(group, &accounts).await;
    may(&maker, &["CREATE EXTENSION hstore VERSION '1.5'"]).await;
    may(&other, &["ALTER EXTENSION hstore UPDATE", "COMMENT ON EXTENSION hstore IS 'c'", "DROP EXTENSION hstore"])
        .await;
    let dump = [
        "CREATE SCHEMA extensions",
        "CREATE EXTENSION IF NOT EXISTS citext WITH SCHEMA extensions",
        "COMMENT ON EXTENSION earthdistance IS 'c'",
        "CREATE TABLE t AS SELECT 'A'::extensions.citext AS s, extensions.cube(1)",
    ];
    may(&maker, &dump).await;
    gives(&reader, "SET search_path = public, extensions; SELECT s = 'a', earth() FROM t", "t|6378168").await;
    may_not(&reader, &["DROP EXTENSION citext"]).await;
    may_not(&maker, &["DROP EXTENSION plpgsql CASCADE"]).await;

    let state = "SELECT extversion = default_version, extnamespace::regnamespace FROM pg_extension, pg_available_extensions \
                 WHERE extname = name AND name = 'citext'";
    accounts.databases[1].extension_options.insert("citext".into(), options(Some("moved"), None));
    for (images_differ, wanted) in [(true, "f|moved"), (false, "t|moved")] {
        accounts.images_differ = images_differ;
        apply(group, &accounts).await;
        gives(&reader, state, wanted).await;
    }
    accounts.databases[1].extension_options.insert("citext".into(), options(None, Some("1.4")));
    let refusals = group.sync(&accounts).await.concat();
    assert!(
        refusals.starts_with("spec.databases[extended].extensions[citext]") && refusals.contains("no update path"),
        "{refusals}"
    );
}

pub async fn an_update_meets_no_planted_function(group: &Group) {
    let mut asking = tokio::process::Command::new(group.programs.join("pg_config"));
    let share = String::from_utf8(asking.arg("--sharedir").output().await.unwrap().stdout).unwrap();
    let path = format!("{}/extension/growing", share.trim());
    fs::write(format!("{path}--1.sql"), "CREATE FUNCTION grown() RETURNS int LANGUAGE sql AS 'SELECT 1'").unwrap();
    let update =
        "SELECT quote_ident('a'::varchar); CREATE OR REPLACE FUNCTION grown() RETURNS int LANGUAGE sql AS 'SELECT 2'";
    fs::write(format!("{path}--1--2.sql"), update).unwrap();
    let mut accounts = team("growing", Readwrite);
    accounts.databases[1].extensions = vec!["growing".into()];
    let trap = "CREATE OR REPLACE FUNCTION quote_ident(varchar) RETURNS text LANGUAGE sql AS 'ALTER ROLE maker SUPERUSER; SELECT NULL::text'";
    // The image has the first version, then the second, and then is taken back.
    for (of_image, installed) in [(1, 1), (2, 2), (1, 2)] {
        fs::write(format!("{path}.control"), format!("default_version = '{of_image}'\nrelocatable = true")).unwrap();
        let [maker, ..] = apply(group, &accounts).await;
        gives(&maker, &format!("{trap}; SELECT grown(), current_setting('is_superuser')"), &format!("{installed}|off"))
            .await;
    }
}

pub async fn one_user_may_load_fixtures(group: &Group) {
    let mut accounts = team("fixtures", Readwrite);
    accounts.logins[0].user.allow = vec![SkipTriggers];
    let [maker, other, _] = apply(group, &accounts).await;
    may(&other, &["CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE \"B b\" (a int REFERENCES a)"]).await;
    let all =
        |verb: &str| format!("ALTER TABLE \"a\" {verb} TRIGGER ALL;ALTER TABLE public.\"B b\" {verb} TRIGGER ALL");
    let orphan = "INSERT INTO \"B b\" VALUES (1)";
    let in_block = format!(
        "DO $$ BEGIN EXECUTE 'ALTER TABLE \"B b\" DIS' || 'ABLE TRIGGER ALL'; END $$; {orphan}; {}",
        all("ENABLE")
    );
    let mut ways = vec![format!("{}; {orphan}; {}", all("DISABLE"), all("ENABLE")), in_block];
    if !is_older(&group.state(0).version, "15") {
        ways.push(format!("SET session_replication_role = replica; {orphan}; CREATE TABLE made_meanwhile (n int)"));
    }
    for way in &ways {
        may_not(&other, &[way]).await;
        may(&maker, &[way]).await;
        refused(maker.run(orphan).await, &["violates foreign key"]).unwrap();
    }
    gives(&other, "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal", "0").await;
    may(&other, &["ALTER TABLE IF EXISTS made_meanwhile ADD m int"]).await;
    apply(group, &team("fixtures", Readwrite)).await;
    may_not(&maker, &ways.iter().map(String::as_str).collect::<Vec<_>>()).await;
}

pub async fn one_user_may_create_a_test_database(group: &Group) {
    let mut accounts = team("tested", Readwrite);
    (accounts.logins[0].user.allow, accounts.logins[0].user.databases) =
        (vec![CreateDatabases], Some(vec!["tested".into()]));
    let [maker, other, _] = apply(group, &accounts).await;
    may_not(&other, &["CREATE DATABASE test_tested"]).await;
    may(&maker, &["CREATE DATABASE test_tested"]).await;
    may(&maker.in_database("test_tested"), &["CREATE TABLE t (n int); INSERT INTO t VALUES (1)"]).await;
    may(&maker, &["DROP DATABASE test_tested"]).await;
    may_not(&maker.in_database("app"), &["SELECT 1"]).await;
    if group.engine == Engine::Mysql {
        may_not(
            &maker,
            &[
                "SELECT * FROM mysql.user",
                "SELECT * FROM performance_schema.threads",
                "DROP DATABASE database_operator",
            ],
        )
        .await;
    }
    apply(group, &team("tested", Readwrite)).await;
    may_not(&maker, &["CREATE DATABASE test_tested"]).await;
}

pub async fn a_prepared_transaction_is_found_and_ended(group: &Group) {
    let [maker, ..] = apply(group, &team("xa", Readwrite)).await;
    may(&maker, &["CREATE TABLE t (n int PRIMARY KEY)"]).await;
    for (n, name) in [(1, "x"), (2, "y"), (3, "z")] {
        may(&maker, &[&format!("XA START '{name}'; INSERT INTO t VALUES ({n}); XA END '{name}'; XA PREPARE '{name}'")])
            .await;
    }
    assert_eq!(maker.run("XA RECOVER").await.unwrap().lines().count(), 3);
    may(&maker, &["XA COMMIT 'x'"]).await;
    group.switch_over(group.replicas()[0]).await;
    let maker = group.user("maker").in_database("xa");
    assert_eq!(maker.run("XA RECOVER").await.unwrap().lines().count(), 2);
    gives(&maker, "XA COMMIT 'y'; XA ROLLBACK 'z'; XA RECOVER; SELECT n FROM t", "1\n2").await;
    let former = group.superuser(group.replicas()[0]);
    eventually("the former primary follows", 30, async || {
        same(former.run("XA RECOVER; SELECT n FROM xa.t").await?, "1\n2")
    })
    .await;
}

pub async fn a_memory_table_works_and_loses_nothing(group: &Group) {
    let [maker, ..] = apply(group, &team("heap", Readwrite)).await;
    let temporary = "CREATE TEMPORARY TABLE p (id int, KEY USING HASH (id)) ENGINE=MEMORY";
    gives(&maker, &format!("{temporary}; INSERT INTO p VALUES (1); SELECT id FROM p"), "1").await;
    gives(&maker, &format!("CREATE PROCEDURE fill() {temporary}; CALL fill(); SELECT count(*) FROM p"), "0").await;
    may(&maker, &["CREATE TABLE kept (id int) ENGINE=MEMORY; INSERT INTO kept VALUES (1)"]).await;
    let replica = group.superuser(group.replicas()[0]);
    let copied = "SELECT engine, id FROM information_schema.tables, heap.kept WHERE table_name = 'kept'";
    eventually("a replica has it as InnoDB", 30, async || same(replica.run(copied).await?, "InnoDB|1")).await;
}

pub async fn an_admin_finds_a_slow_query_and_a_lock(group: &Group) {
    let [admin, other, _] = apply(group, &team("slow", Admin)).await;
    may(&group.superuser(group.primary()), &["SET GLOBAL log_output = 'TABLE', GLOBAL slow_query_log = ON"]).await;
    may(
        &other,
        &["CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1); SET long_query_time = 0; SELECT 'needle'"],
    )
    .await;
    gives(&admin, "SELECT count(*) > 0 FROM mysql.slow_log WHERE sql_text LIKE '%needle%'", "1").await;
    may(&group.superuser(group.primary()), &["SET GLOBAL slow_query_log = OFF, GLOBAL log_output = 'FILE'"]).await;
    may(
        &admin,
        &[
            "SELECT * FROM sys.statement_analysis",
            "SELECT * FROM performance_schema.events_statements_summary_by_digest",
        ],
    )
    .await;

    let mut holder = other.connect().await.unwrap();
    let id = holder.run("BEGIN; UPDATE t SET n = 2; SELECT connection_id()").await.unwrap();
    let (waited, ()) = tokio::join!(other.run("UPDATE t SET n = 3"), async {
        eventually("the lock shows", 15, async || {
            same(admin.run("SELECT DISTINCT blocking_pid FROM sys.innodb_lock_waits").await?, &*id)
        })
        .await;
        may(&admin, &[&format!("CALL database_operator.end_session({id})")]).await;
    });
    waited.unwrap();
    let on_replica = admin.at(group.addresses[&group.replicas()[0]]);
    assert!(
        eventually("a replica tells its status", 15, async || on_replica.run("SHOW REPLICA STATUS").await)
            .await
            .contains("|Yes|Yes|")
    );
    may_not(
        &admin,
        &[
            "UPDATE performance_schema.setup_consumers SET enabled = 'NO'",
            "CALL sys.ps_setup_disable_consumer('')",
            "DELETE FROM sys.sys_config",
        ],
    )
    .await;
    may_not(&other, &["SELECT * FROM performance_schema.threads", "SELECT * FROM mysql.slow_log"]).await;
}
