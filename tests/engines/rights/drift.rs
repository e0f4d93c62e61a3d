//! What the spec declares comes back after it is taken away in SQL.

use database_operator::api::Engine;
use database_operator::api::Privileges::Readwrite;

use super::{apply, gives, team};
use crate::accounts::{may, may_not};
use crate::common::group::Group;

pub async fn a_reset_schema_is_whole_at_once(group: &Group) {
    let mut accounts = team("reset", Readwrite);
    accounts.databases[1].extensions = vec!["earthdistance".into()];
    let [maker, other, reader] = apply(group, &accounts).await;
    for resetter in [&maker, &group.superuser(group.primary()).in_database("reset")] {
        may(resetter, &["DROP SCHEMA public CASCADE; CREATE SCHEMA public"]).await;
        may(&other, &["CREATE EXTENSION IF NOT EXISTS earthdistance; CREATE TABLE t AS SELECT earth()"]).await;
        gives(&reader, "TABLE t", "6378168").await;
        may_not(&reader, &["CREATE TABLE r (n int)"]).await;
    }
}

pub async fn what_is_taken_away_comes_back(group: &Group) {
    let mut accounts = team("drift", Readwrite);
    let (damages, use_of_it): (&[&str], _) = if group.engine == Engine::Postgresql {
        accounts.databases[1].extensions = vec!["earthdistance".into()];
        let damages = &[
            "DROP EXTENSION earthdistance",
            "DROP SCHEMA public CASCADE; REVOKE dbop_write_drift FROM maker; REVOKE ALL ON DATABASE drift FROM dbop_read_drift",
        ];
        (damages, "CREATE TABLE IF NOT EXISTS t AS SELECT earth()")
    } else {
        (&["REVOKE CREATE ON drift.* FROM maker; DROP DATABASE drift"], "CREATE TABLE t (n int)")
    };
    let [maker, _, reader] = apply(group, &accounts).await;
    for damage in damages {
        may(&group.superuser(group.primary()).in_database("drift"), &[damage]).await;
        apply(group, &accounts).await;
        may(&maker, &[use_of_it]).await;
        may(&reader, &["SELECT * FROM t"]).await;
    }
}
