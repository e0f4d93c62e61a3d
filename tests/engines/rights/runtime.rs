//! A runtime user changes rows, and nothing else.

use database_operator::api::Engine;
use database_operator::api::Privileges::{Readonly, Readwrite, Runtime};

use super::{apply, gives, team};
use crate::accounts::{may, may_not};
use crate::common::group::Group;

pub async fn it_changes_rows_but_not_the_schema(group: &Group) {
    let is_postgresql = group.engine == Engine::Postgresql;
    let make = |name: &str| {
        let body = if is_postgresql {
            format!("LANGUAGE sql SECURITY DEFINER AS 'DELETE FROM {name}'")
        } else {
            format!("DELETE FROM {name}")
        };
        format!("CREATE TABLE {name} (id serial PRIMARY KEY, n int); CREATE PROCEDURE clear_{name}() {body}")
    };
    let [_, other, _] = apply(group, &team("run", Readwrite)).await;
    may(&other, &[&make("early")]).await;
    let [runtime, _, reader] = apply(group, &team("run", Runtime)).await;
    may(&other, &[&make("late")]).await;
    may(&group.superuser(group.primary()).in_database("run"), &[&make("loaded")]).await;
    for table in ["early", "late", "loaded"] {
        let changes = format!(
            "INSERT INTO {table} (n) VALUES (1), (2); UPDATE {table} SET n = 5; DELETE FROM {table} WHERE id = 1"
        );
        gives(&runtime, &format!("{changes}; SELECT n FROM {table} FOR UPDATE; CALL clear_{table}()"), "5").await;
        let ddl = [
            "ALTER TABLE {} ADD m int",
            "DROP TABLE {}",
            "TRUNCATE {}",
            "CREATE INDEX i ON {} (n)",
            "DROP PROCEDURE clear_{}",
        ];
        may_not(&runtime, &ddl.map(|statement| statement.replace("{}", table)).each_ref().map(String::as_str)).await;
        may_not(&reader, &[&format!("CALL clear_{table}()")]).await;
    }
    let temporary = ["CREATE TEMPORARY TABLE scratch (n int)"];
    may_not(&runtime, &["CREATE TABLE mine (n int)", "CREATE SCHEMA mine"]).await;
    if is_postgresql {
        may(&runtime, &["SELECT lo_unlink(lo_from_bytea(0, 'large'))"]).await;
        may_not(&runtime, &["ALTER DATABASE run SET work_mem = '1MB'"]).await;
        may_not(&runtime, &temporary).await;
        may(&other, &["GRANT TEMPORARY ON DATABASE run TO dbop_change_run"]).await;
    } else {
        may_not(&runtime, &["CREATE TRIGGER g BEFORE INSERT ON late FOR EACH ROW DO 1"]).await;
    }
    may(&runtime, &temporary).await;

    apply(group, &team("run", Readonly)).await;
    may(&runtime, &["SELECT * FROM late"]).await;
    may_not(&runtime, &["DELETE FROM late"]).await;
}
