//! The engine code against real servers, over every supported major version.

mod accounts;
mod backup;
mod buckets;
mod cancels;
mod collations;
#[path = "../common/mod.rs"]
mod common;
mod crashes;
mod creation;
mod crowding;
mod databases;
mod escalation;
mod events;
mod gateway;
mod guards;
mod halves;
mod imports;
mod keeping;
mod metrics;
mod overrides;
mod parameters;
mod patience;
mod readers;
mod replay;
mod replication;
mod rights;
mod s3;
mod standby;
mod strays;
mod streams;
mod text;
mod upgrades;

use common::group::Group;
use database_operator::api::Engine::{self, Mysql, Postgresql};

/// Servers are slow to set up, so one group goes through all the checks.
async fn works(engine: Engine, version: &str) {
    let mut group = Group::start(engine, version, 3).await;
    assert_eq!(group.state(0).version, version);
    parameters::the_server_judges_them_and_takes_up_what_it_can(&group).await;
    accounts::privileges_are_those_of_the_table(&group).await;
    overrides::the_spec_and_durability_win(&group).await;
    accounts::changes_take_effect_and_drop_nothing(&group).await;
    escalation::every_way_up_is_closed(&group).await;
    metrics::they_show_what_sessions_do(&group).await;
    let vault = backup::begin_archiving(&group).await;
    replication::a_commit_waits_for_a_replica(&mut group).await;
    cancels::a_cancelled_commit_is_no_success(&mut group).await;
    replication::no_change_of_primary_loses_a_commit(&mut group).await;
    backup::a_dropped_table_comes_back_across_failovers(group, vault, version).await;
}

macro_rules! tests {
    ($check:path: $($name:ident = $engine:ident $version:expr),* $(,)?) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            $check($engine, $version).await;
        }
    )*};
}

tests!(works:
    postgresql_13_works = Postgresql "13.23",
    postgresql_14_works = Postgresql "14.23",
    postgresql_15_works = Postgresql "15.18",
    postgresql_16_works = Postgresql "16.14",
    postgresql_17_works = Postgresql "17.10",
    postgresql_18_works = Postgresql "18.6",
    mysql_8_0_works = Mysql "8.0.33",
    mysql_8_4_works = Mysql "8.4.2",
    mysql_9_works = Mysql "9.6.0",
);
tests!(replication::a_replica_that_fell_off_the_log_is_cloned:
    postgresql_clones_a_replica_that_fell_off_the_log = Postgresql "17.10",
    mysql_clones_a_replica_that_fell_off_the_log = Mysql "8.4.2",
);
tests!(crashes::a_primary_killed_before_its_first_checkpoint_starts:
    postgresql_13_starts_after_an_early_kill = Postgresql "13.23",
    postgresql_14_starts_after_an_early_kill = Postgresql "14.23",
    postgresql_15_starts_after_an_early_kill = Postgresql "15.18",
    postgresql_16_starts_after_an_early_kill = Postgresql "16.14",
    postgresql_17_starts_after_an_early_kill = Postgresql "17.10",
    postgresql_18_starts_after_an_early_kill = Postgresql "18.6",
);
tests!(crashes::a_damaged_member_keeps_its_files_and_says_why:
    postgresql_keeps_a_damaged_member = Postgresql "17.10",
    mysql_keeps_a_damaged_member = Mysql "8.4.2",
);
tests!(replication::a_diverged_member_is_the_only_one_to_acknowledge:
    postgresql_opens_with_only_a_diverged_replica = Postgresql "18.6",
    mysql_opens_with_only_a_diverged_replica = Mysql "8.4.2",
);
tests!(halves::a_stalled_replica_goes_on:
    mysql_goes_on_after_half_a_transaction = Mysql ("8.4.2", halves::TOO_LARGE_TO_FIT),
    mysql_applies_a_backlog_behind_half_a_transaction = Mysql ("8.4.2", halves::WITH_A_BACKLOG),
);
tests!(halves::a_failover_does_not_wait_for_the_other_half:
    mysql_fails_over_with_half_a_transaction = Mysql "8.4.2",
);
tests!(replication::a_lone_replica_is_replaced_while_commits_wait:
    postgresql_replaces_a_lone_replica_while_commits_wait = Postgresql "17.10",
    mysql_replaces_a_lone_replica_while_commits_wait = Mysql "8.4.2",
);
tests!(keeping::a_primary_whose_volume_was_rolled_back_never_serves:
    postgresql_keeps_the_rows_that_a_rolled_back_primary_lacks = Postgresql "18.6",
    mysql_keeps_the_rows_that_a_rolled_back_primary_lacks = Mysql "8.4.2",
);
tests!(keeping::a_reader_in_the_way_is_ended_and_nobody_is_cloned:
    postgresql_ends_a_reader_in_the_way = Postgresql "17.10",
    mysql_ends_a_reader_in_the_way = Mysql "8.4.2",
);
tests!(patience::lag_holds_up_a_switchover_and_ends_reads:
    postgresql_waits_for_replicas_that_lag = Postgresql "17.10",
    mysql_waits_for_replicas_that_lag = Mysql "8.4.2",
);
tests!(patience::a_long_lock_moves_no_primary:
    postgresql_keeps_its_primary_under_a_long_lock = Postgresql "17.10",
    mysql_keeps_its_primary_under_a_long_lock = Mysql "8.4.2",
);
tests!(patience::a_primary_whose_volume_hangs_is_replaced:
    postgresql_replaces_a_primary_whose_volume_hangs = Postgresql "17.10",
    mysql_replaces_a_primary_whose_volume_hangs = Mysql "8.4.2",
);
tests!(backup::only_a_sound_backup_counts_and_prunes:
    postgresql_counts_only_a_sound_backup = Postgresql "17.10",
    mysql_counts_only_a_sound_backup = Mysql "8.4.2",
);
tests!(backup::a_failover_fails_a_backup_at_worst:
    postgresql_fails_over_during_a_backup = Postgresql "17.10",
    mysql_fails_over_during_a_backup = Mysql "8.4.2",
);
tests!(backup::a_released_archive_becomes_a_database_that_fails_over:
    postgresql_restores_a_released_archive = Postgresql "17.10",
    mysql_restores_a_released_archive = Mysql "8.4.2",
);
tests!(databases::nothing_fails_in_silence:
    postgresql_tells_of_another_locale_and_a_broken_dump = Postgresql "17.10",
    mysql_tells_of_another_locale_and_a_broken_dump = Mysql "8.4.2",
);
tests!(rights::hold:
    postgresql_13_rights_hold = Postgresql "13.23",
    postgresql_18_rights_hold = Postgresql "18.6",
    mysql_rights_hold = Mysql "8.4.2",
);
tests!(rights::applications_fit:
    postgresql_13_fits_applications = Postgresql "13.23",
    postgresql_18_fits_applications = Postgresql "18.6",
    mysql_8_0_fits_applications = Mysql "8.0.33",
    mysql_8_4_fits_applications = Mysql "8.4.2",
    mysql_9_fits_applications = Mysql "9.6.0",
);
tests!(crowding::clients_keep_out_none_of_ours:
    postgresql_admits_ours_when_full = Postgresql "17.10",
    mysql_admits_ours_when_full = Mysql "8.4.2",
);
tests!(text::stays_text:
    postgresql_keeps_text_as_text = Postgresql "17.10",
    mysql_keeps_text_as_text = Mysql "8.4.2",
);
tests!(s3::works:
    postgresql_works_with_s3 = Postgresql "17.10",
    mysql_works_with_s3 = Mysql "8.4.2",
);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_never_restores_half_a_dropped_database() {
    backup::a_restore_never_holds_half_a_dropped_database("17.10").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it makes the fixture of a new format, and checks nothing"]
async fn write_fixtures() {
    tokio::join!(backup::write_fixture(Postgresql, "17.10"), backup::write_fixture(Mysql, "8.4.2"));
}

tests!(patience::replicas_keep_up_with_a_table_without_a_key:
    mysql_8_0_keeps_up_with_a_table_without_a_key = Mysql "8.0.33",
    mysql_9_keeps_up_with_a_table_without_a_key = Mysql "9.6.0",
);
tests!(upgrades::it_keeps_rows_rights_and_backups:
    postgresql_13_upgrades_to_18 = Postgresql ["13.23", "18.6"],
    postgresql_13_upgrades_to_14 = Postgresql ["13.23", "14.23"],
    postgresql_15_upgrades_to_17 = Postgresql ["15.18", "17.10"],
    mysql_8_0_upgrades_to_8_4 = Mysql ["8.0.33", "8.4.2"],
    mysql_8_4_upgrades_to_9 = Mysql ["8.4.2", "9.6.0"],
);
tests!(upgrades::a_lone_member_is_refused_goes_back_and_goes_on:
    postgresql_upgrades_a_lone_member = Postgresql ["13.23", "18.6"],
    mysql_upgrades_a_lone_member = Mysql ["8.0.33", "8.4.2"],
);
tests!(imports::a_live_source_moves_in:
    postgresql_imports_from_13 = Postgresql ["13.23", "18.6"],
    postgresql_imports_from_18 = Postgresql ["18.6", "18.6"],
    mysql_imports_from_8_0 = Mysql ["8.0.33", "8.4.2"],
    mysql_imports_from_8_4 = Mysql ["8.4.2", "9.6.0"],
);
tests!(imports::what_cannot_work_is_said_and_the_source_is_left_alone:
    postgresql_refuses_and_reports_imports = Postgresql "17.10",
    mysql_refuses_and_reports_imports = Mysql "8.4.2",
);
tests!(streams::no_event_is_missing_or_discarded:
    postgresql_13_streams = Postgresql "13.23",
    postgresql_18_streams = Postgresql "18.6",
    mysql_streams = Mysql "8.4.2",
);
tests!(gateway::carries_sessions:
    postgresql_13_gateway = Postgresql "13.23",
    postgresql_18_gateway = Postgresql "18.6",
    mysql_8_0_gateway = Mysql "8.0.33",
    mysql_8_4_gateway = Mysql "8.4.2",
    mysql_9_gateway = Mysql "9.6.0",
);
tests!(readers::they_acknowledge_nothing_until_they_take_a_seat:
    postgresql_has_readers = Postgresql "17.10",
    mysql_has_readers = Mysql "8.4.2",
);
tests!(standby::it_follows_takes_over_and_hands_back:
    postgresql_13_stands_by = Postgresql "13.23",
    postgresql_18_stands_by = Postgresql "18.6",
    mysql_8_0_stands_by = Mysql "8.0.33",
    mysql_8_4_stands_by = Mysql "8.4.2",
    mysql_9_stands_by = Mysql "9.6.0",
);
tests!(sessions_outlast_an_upgrade:
    postgresql_sessions_outlast_an_upgrade = Postgresql ["13.23", "18.6"],
    mysql_sessions_outlast_an_upgrade = Mysql ["8.0.33", "8.4.2"],
);

async fn sessions_outlast_an_upgrade(engine: Engine, versions: [&str; 2]) {
    upgrades::a_gateways_sessions_outlast_it(engine, versions, 3).await;
    upgrades::a_gateways_sessions_outlast_it(engine, versions, 1).await;
}
