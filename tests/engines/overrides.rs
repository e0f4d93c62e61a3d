//! What a superuser sets by hand gives way to the spec, and to what durability rests on.

use database_operator::api::Engine;
use database_operator::protocol::Parameters;

use crate::common::group::Group;
use crate::common::{eventually, same};
use crate::parameters::{parameters, take_up};

async fn set(group: &Group, member: u8, name: &str, value: &str) {
    let mut superuser = group.superuser(member).connect().await.unwrap();
    if group.engine == Engine::Mysql {
        superuser.run(&format!("SET PERSIST {name} = {value}")).await.unwrap();
    } else {
        superuser.run(&format!("ALTER SYSTEM SET {name} = {value}")).await.unwrap();
        superuser.run("SELECT pg_reload_conf()").await.unwrap();
    }
}

async fn show(group: &Group, member: u8, name: &str) -> Result<String, String> {
    // A new session of PostgreSQL could still have the value from before a reload, but this view reads the files.
    let sql = match group.engine {
        Engine::Mysql => format!("SELECT @@global.{name}"),
        Engine::Postgresql => format!(
            "SELECT current_setting(name) FROM pg_file_settings WHERE name = '{name}' AND applied \
             AND setting = current_setting(name)"
        ),
    };
    group.superuser(member).run(&sql).await
}

pub async fn the_spec_and_durability_win(group: &Group) {
    let (primary, replica) = (group.primary(), group.replicas()[0]);
    let (size, by_hand, wanted, free, guarded): (_, _, _, _, &[_]) = match group.engine {
        Engine::Postgresql => (
            "work_mem",
            "'3MB'",
            "16MB",
            "from_collapse_limit",
            &[
                (primary, "synchronous_standby_names", "''"),
                (primary, "synchronous_commit", "off"),
                (replica, "wal_receiver_timeout", "0"),
            ],
        ),
        Engine::Mysql => (
            "innodb_lock_wait_timeout",
            "3",
            "16",
            "net_retry_count",
            &[
                (primary, "rpl_semi_sync_source_enabled", "OFF"),
                (primary, "rpl_semi_sync_source_timeout", "1"),
                (primary, "innodb_flush_log_at_trx_commit", "0"),
                (primary, "require_secure_transport", "ON"),
                (replica, "sync_relay_log", "0"),
                (replica, "read_only", "OFF"),
            ],
        ),
    };
    let mut expected = vec![(primary, free, "7".to_string())];
    set(group, primary, free, "7").await;
    set(group, primary, size, by_hand).await;
    take_up(group, &parameters(&[(size, wanted)])).await;
    eventually("the replica has it", 20, async || same(show(group, replica, size).await?, wanted)).await;
    set(group, replica, size, by_hand).await;
    expected.extend(group.addresses.keys().map(|member| (*member, size, wanted.into())));
    for &(member, name, value) in guarded {
        expected.push((member, name, show(group, member, name).await.unwrap()));
        set(group, member, name, value).await;
    }
    for (member, name, value) in expected {
        assert_ne!(value, "", "{name}");
        eventually(&format!("{name} on member {member}"), 20, async || same(&show(group, member, name).await?, &value))
            .await;
    }
    take_up(group, &Parameters::new()).await;
}
