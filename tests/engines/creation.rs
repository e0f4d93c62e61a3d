//! What can be chosen only for a new server or a new database.

use database_operator::api::Privileges::{Readonly, Readwrite};
use database_operator::api::{Engine, LOWER_CASE_NAMES, LocaleProvider, LogicalDatabase, Problem, Reason};
use database_operator::backup::access::{Keys, RestoreSource, Target};
use database_operator::engine::accounts::Accounts;
use database_operator::protocol::Parameters;
use serde_json::json;

use crate::accounts::{basic, login, may};
use crate::common::group::{Group, Setup};
use crate::common::vault::{Vault, try_restore};
use crate::common::{eventually, refused, same};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn lower_case_table_names_hold_on_every_member_backup_and_restore() {
    let parameters: Parameters = [(LOWER_CASE_NAMES, "1"), ("default_time_zone", "Europe/Paris")]
        .map(|(name, value)| (name.into(), value.into()))
        .into();
    let group = Group::launch(Engine::Mysql, "8.4.2", 2, Setup { parameters: parameters.clone(), ..Setup::default() });
    group.await_whole().await;
    let mut accounts = basic();
    accounts.databases.push(LogicalDatabase { name: "Shop".into(), ..LogicalDatabase::default() });
    accounts.logins[0] = login("AppUser", Readwrite, &["Shop"]);
    for _ in 0..2 {
        assert_eq!(group.sync(&accounts).await, [""; 0]);
    }
    let user = group.user("AppUser").in_database("Shop");
    may(&user, &["CREATE TABLE Orders (n int PRIMARY KEY); INSERT INTO ORDERS VALUES (1)"]).await;
    let query = "SELECT n, @@time_zone, convert_tz('2026-07-01 12:00', 'UTC', 'Asia/Tokyo') FROM SHOP.oRdErS";
    let row = "1|Europe/Paris|2026-07-01 21:00:00";
    for (ordinal, address) in &group.addresses {
        eventually("the member has it", 30, async || same(user.at(*address).run(query).await?, row)).await;
        assert_eq!(group.state(*ordinal).configuration.unwrap().creation_parameters[LOWER_CASE_NAMES], "1");
    }

    let mut vault = Vault::beside(&group, Keys::default());
    vault.0.parameters = parameters.clone();
    vault.back_up(&group).await;
    let origin = vault.origin(Target::LatestBackup);
    let without = RestoreSource { parameters: Parameters::new(), ..origin.clone() };
    refused(try_restore(&group, &without).await, &["opens only with 1; set spec.parameters.lower_case_table_names"])
        .unwrap();
    let restored =
        Group::launch(Engine::Mysql, "8.4.2", 1, Setup { origin: Some(origin), parameters, ..Setup::default() });
    restored.await_whole().await;
    assert_eq!(restored.user("AppUser").in_database("Shop").run(query).await.unwrap(), row);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_database_sorts_by_its_locale_provider() {
    let group = Group::start(Engine::Postgresql, "18.6", 1).await;
    let declare = async |name: &str, provider, locale: Option<&str>| {
        let mut accounts = Accounts { logins: vec![login("AppUser", Readwrite, &[])], ..basic() };
        let (name, locale) = (name.into(), locale.map(String::from));
        accounts.databases.push(LogicalDatabase {
            name,
            locale,
            locale_provider: Some(provider),
            ..LogicalDatabase::default()
        });
        group.sync(&accounts).await.concat()
    };
    for (name, provider, locale, order) in [
        ("swedish", LocaleProvider::Icu, Some("sv_SE"), "aZä"),
        ("neutral", LocaleProvider::Icu, None, "aäZ"),
        ("quick", LocaleProvider::Builtin, None, "Zaä"),
    ] {
        assert_eq!(declare(name, provider, locale).await, "");
        let sorted = "SELECT string_agg(s, '' ORDER BY s) FROM unnest(ARRAY['ä', 'Z', 'a']) s";
        assert_eq!(group.user("AppUser").in_database(name).run(sorted).await.unwrap(), order);
    }
    let refusal = declare("swedish", LocaleProvider::Libc, None).await;
    assert!(refusal.starts_with("spec.databases[swedish].localeProvider: the database exists with icu"), "{refusal}");
}

pub async fn init_sql_runs_once_as_the_owner(group: &Group) {
    let source = serde_json::from_value(json!({"secretKeyRef": {"name": "s", "key": "k"}})).unwrap();
    let sync = async |name: &str, script: Result<&str, Problem>| {
        let database =
            LogicalDatabase { name: name.into(), init_sql: Some(Clone::clone(&source)), ..LogicalDatabase::default() };
        let accounts = Accounts {
            databases: vec![database],
            logins: vec![login("database_owner", Readwrite, &[]), login("reader", Readonly, &[])],
            scripts: [(name.into(), script.map(String::from))].into(),
            ..Accounts::default()
        };
        group.sync(&accounts).await.concat()
    };
    let routine = match group.engine {
        Engine::Postgresql => {
            "CREATE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN\r\nINSERT INTO t VALUES ('é;');\r\nEND $$;"
        }
        Engine::Mysql => {
            "DELIMITER $$\r\nCREATE PROCEDURE p() BEGIN\r\nINSERT INTO t VALUES ('é;');\r\nEND$$\r\nDELIMITER ;"
        }
    };
    let script = format!(
        "-- Seeds\r\nCREATE TABLE IF NOT EXISTS t (s text);\r\nSELECT 1;\r\n{routine}\r\nCALL p();\r\n-- The end\r\n"
    );
    let rows = async || group.user("reader").in_database("seeded").run("SELECT s FROM t").await.unwrap();

    assert_eq!(sync("seeded", Err(Problem::new(Reason::SecretMissing, "missing"))).await, "missing");
    for wrong in
        ["CREATE TABLE t (s text);\nSELECT 1;\nCREATE USER hunter2;\nSELECT 2", "SELECT 1;\nSELECT 2;\nhunter2;"]
    {
        let refusal = sync("seeded", Ok(wrong)).await;
        assert!(
            refusal.starts_with("spec.databases[seeded].initSQL: it failed with the error")
                && !refusal.contains("hunter2"),
            "{refusal}"
        );
        assert_eq!(sync("seeded", Ok(wrong)).await, refusal, "a second run would fail on the table that MySQL keeps");
    }
    for script in
        [Ok(script.as_str()), Ok("INSERT INTO t VALUES ('again')"), Err(Problem::new(Reason::SecretMissing, "gone"))]
    {
        assert_eq!(sync("seeded", script).await, "");
        assert_eq!(rows().await, "é;");
    }
    let superuser = group.superuser(group.primary()).in_database("app");
    may(
        &superuser,
        &[if group.engine == Engine::Mysql { "DROP DATABASE seeded" } else { "DROP DATABASE seeded WITH (FORCE)" }],
    )
    .await;
    assert_eq!((sync("seeded", Ok(&script)).await, rows().await), ("".into(), "é;".into()));
    // A database that was put to use without its script is no longer new.
    assert_ne!(sync("unseeded", Ok("wrong")).await, "");
    group.sync(&basic()).await;
    assert!(sync("unseeded", Ok(&script)).await.contains("this runs only in a new one"));
    assert!(sync("app", Ok(&script)).await.contains("this runs only in a new one"));
}
