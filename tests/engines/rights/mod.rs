//! Privileges hold for more than plain tables, and through changes of users and of the server.

mod definers;
mod drift;
mod reach;
mod row_security;

use database_operator::api::Privileges::{self, Readonly, Readwrite};
use database_operator::api::{Engine, LogicalDatabase};
use database_operator::engine::accounts::Accounts;

use crate::accounts::login;
use crate::common::group::Group;
use crate::common::sql::Target;

/// The checks share one group, and each has a database of its own.
pub async fn hold(engine: Engine, version: &str) {
    let group = Group::start(engine, version, if engine == Engine::Mysql { 2 } else { 1 }).await;
    reach::an_empty_list_gives_no_database(&group).await;
    if engine == Engine::Postgresql {
        reach::an_admins_database_is_closed_to_others(&group).await;
        row_security::a_policy_binds_all_but_the_maker(&group).await;
        row_security::a_sequence_can_be_attached(&group).await;
        row_security::a_writer_by_hand_can_be_taken_off(&group).await;
        row_security::a_released_database_comes_over(&group).await;
        definers::a_reader_runs_one_only_when_granted(&group).await;
        drift::a_reset_schema_is_whole_at_once(&group).await;
    } else {
        definers::what_a_user_made_outlasts_its_rights(&group).await;
        definers::nothing_is_dropped_that_cant_be_made_again(&group).await;
        definers::an_open_transaction_holds_up_only_the_maker(&group).await;
    }
    drift::what_is_taken_away_comes_back(&group).await;
}

/// A database with the writer `other`, the reader `reader`, and `maker` with these privileges.
fn team(database: &str, maker: Privileges) -> Accounts {
    let users = [("maker", maker), ("other", Readwrite), ("reader", Readonly)];
    Accounts {
        databases: ["app", database].map(|name| LogicalDatabase { name: name.into(), ..Default::default() }).into(),
        logins: users.map(|(name, privileges)| login(name, privileges, &[])).into(),
        untouched: Vec::new(),
    }
}

/// Gives the maker, the other writer and the reader.
async fn apply(group: &Group, accounts: &Accounts) -> [Target; 3] {
    assert_eq!(group.sync(accounts).await, [""; 0]);
    ["maker", "other", "reader"].map(|name| group.user(name).in_database(&accounts.databases[1].name))
}

async fn gives(user: &Target, query: &str, rows: &str) {
    assert_eq!(user.run(query).await.as_deref(), Ok(rows), "{query} as {}", user.user);
}
