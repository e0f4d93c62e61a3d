//! Privileges hold for more than plain tables, and through changes of users and of the server.

mod definers;
mod drift;
mod dumps;
mod foreign_objects;
mod migrations;
mod networks;
mod reach;
mod row_security;
mod runtime;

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

/// What applications, their tools and their teams do.
pub async fn applications_fit(engine: Engine, version: &str) {
    let group = Group::start(engine, version, if engine == Engine::Mysql { 2 } else { 1 }).await;
    runtime::it_changes_rows_but_not_the_schema(&group).await;
    networks::only_its_own_admit_a_user(&group).await;
    migrations::one_user_may_create_a_test_database(&group).await;
    crate::creation::init_sql_runs_once_as_the_owner(&group).await;
    if engine == Engine::Postgresql {
        foreign_objects::they_are_shared_whenever_they_were_made(&group).await;
        foreign_objects::their_row_security_binds_the_writers(&group).await;
        foreign_objects::a_private_schema_and_a_monitors_helpers_are_left_alone(&group).await;
        foreign_objects::no_routine_of_theirs_lends_its_rights_to_a_writer(&group).await;
        foreign_objects::a_table_of_theirs_can_be_migrated(&group).await;
        foreign_objects::large_objects_outlast_their_maker(&group).await;
        migrations::a_databases_settings_reach_neither_durability_nor_us(&group).await;
        migrations::extensions_are_shared_and_follow_the_spec(&group).await;
        migrations::an_update_meets_no_planted_function(&group).await;
        migrations::one_user_may_load_fixtures(&group).await;
        dumps::pg_dump_has_every_row_and_large_object(&group).await;
    } else {
        migrations::a_memory_table_works_and_loses_nothing(&group).await;
        migrations::an_admin_finds_a_slow_query_and_a_lock(&group).await;
        dumps::mysqldump_has_every_trigger_and_routine(&group).await;
        dumps::a_reader_calls_only_routines_that_read(&group).await;
        dumps::a_global_read_lock_is_not_kept(&group).await;
        migrations::a_prepared_transaction_is_found_and_ended(&group).await;
    }
}

/// A database with the writer `other`, the reader `reader`, and `maker` with these privileges.
fn team(database: &str, maker: Privileges) -> Accounts {
    let users = [("maker", maker), ("other", Readwrite), ("reader", Readonly)];
    Accounts {
        databases: ["app", database].map(|name| LogicalDatabase { name: name.into(), ..Default::default() }).into(),
        logins: users.map(|(name, privileges)| login(name, privileges, &[])).into(),
        ..Accounts::default()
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
