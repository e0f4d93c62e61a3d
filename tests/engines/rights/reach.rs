//! A user gets into the databases that it is given, and no others.

use database_operator::api::Privileges::{Admin, Readwrite};
use serde_json::json;

use super::{apply, team};
use crate::accounts::{may, may_not};
use crate::common::group::Group;
use crate::common::{eventually, refused, same};

pub async fn an_empty_list_gives_no_database(group: &Group) {
    let mut accounts = team("listed", Readwrite);
    let [maker, other, _] = apply(group, &accounts).await;
    accounts.logins[0].user =
        serde_json::from_value(json!({"name": "maker", "privileges": "readwrite", "databases": []})).unwrap();
    assert_eq!(json!(accounts.logins[0].user)["databases"], json!([]), "a copy of the spec must mean the same");
    apply(group, &accounts).await;
    for database in ["app", "listed"] {
        may_not(&maker.in_database(database), &["SELECT 1"]).await;
        may(&other.in_database(database), &["SELECT 1"]).await;
    }
}

pub async fn an_admins_database_is_closed_to_others(group: &Group) {
    let [admin, other, reader] = apply(group, &team("beside", Admin)).await;
    may(&admin, &["CREATE DATABASE private", "CREATE DATABASE bare TEMPLATE template0"]).await;
    let early = other.in_database("private").connect().await;
    may(&admin, &["GRANT CONNECT ON DATABASE private TO reader"]).await;
    for database in ["private", "bare"] {
        let outsider = other.in_database(database);
        eventually("it is closed", 15, async || refused(outsider.run("SELECT 1").await, &["permission denied"])).await;
        may(&admin.in_database(database), &["CREATE TABLE t (n int)"]).await;
    }
    if let Ok(mut session) = early {
        eventually("an early session ends", 15, async || same(session.run("SELECT 1").await.is_err(), true)).await;
    }
    may(&admin, &["GRANT CONNECT ON DATABASE bare TO PUBLIC"]).await;
    apply(group, &team("beside", Admin)).await;
    may(&reader.in_database("private"), &["SELECT 1"]).await;
    may(&other.in_database("bare"), &["SELECT 1"]).await;
}
