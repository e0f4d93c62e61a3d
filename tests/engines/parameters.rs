//! What each version of the servers makes of parameters.

use database_operator::api::Engine;
use database_operator::protocol::{Objection, Parameters, digest};

use crate::common::group::Group;
use crate::common::{eventually, same};

pub fn parameters(pairs: &[(&str, &str)]) -> Parameters {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

async fn verdict(group: &Group, proposal: &Parameters) -> String {
    *group.proposal.lock().unwrap() = Some(proposal.clone());
    let given = async || {
        group.state(0).configuration.and_then(|own| own.verdict).filter(|v| v.of == digest(proposal)).ok_or("none")
    };
    let said = |Objection { name, problem }| format!("{}: {problem}", name.unwrap_or_default());
    eventually("there is a verdict", 60, given).await.objection.map_or("passed".into(), said)
}

/// Gives whether a restart is needed.
pub async fn take_up(group: &Group, wanted: &Parameters) -> bool {
    group.cluster.lock().unwrap().settings.parameters = wanted.clone();
    let taken = async || same(group.state(0).configuration.unwrap().parameters, Some(digest(wanted)));
    eventually("the server has taken them up", 30, taken).await;
    group.state(0).configuration.unwrap().needs_restart
}

pub async fn the_server_judges_them_and_takes_up_what_it_can(group: &Group) {
    const TEXT: &str = "it's \"a\" \\ # b";
    let is_mysql = group.engine == Engine::Mysql;
    let (size, text, fixed) = if is_mysql {
        ("tmp_table_size", "report_host", ("innodb_purge_threads", "2"))
    } else {
        ("work_mem", "app.text", ("max_files_per_process", "900"))
    };
    let mut cases = vec![
        (("max_conections", "200"), "max_conections: the server has no such parameter; the nearest is max_connections"),
        (("max_connections", "many"), "max_connections: the server refuses the value"),
        (("max_connections", "999999999"), "max_connections: the server refuses the value"),
    ];
    cases.extend(if is_mysql {
        vec![
            (("slow_query_log", "maybe"), "slow_query_log: the server refuses"),
            (("innodb_io_capacity", "1"), "innodb_io_capacity: the server refuses"),
        ]
    } else {
        vec![
            (("pg_stat_statement.max", "200"), "the nearest is pg_stat_statements.max"),
            (("pg_stat_statements.maxx", "200"), "the nearest is pg_stat_statements.max"),
            (("shared_preload_libraries", "nothing"), "shared_preload_libraries: the server can't load them"),
            (("log_statement", "x"), "none, ddl, mod, all"),
        ]
    });
    for (bad, expected) in cases {
        let said = verdict(group, &parameters(&[bad, (size, "32MB")])).await;
        assert!(said.contains(expected), "{bad:?}: {said}");
    }

    // These would stop our own statements, if they applied to them.
    let strict = if is_mysql { ("autocommit", "off") } else { ("default_transaction_isolation", "serializable") };
    let good = parameters(&[(size, "32MB"), strict]);
    assert_eq!(verdict(group, &parameters(&[(text, TEXT)])).await, "passed");
    assert_eq!((&*verdict(group, &good).await, take_up(group, &good).await), ("passed", false));
    let admin = group.superuser(0).in_database(if is_mysql { "mysql" } else { "postgres" });
    let show = async |name: &str| {
        admin.run(&if is_mysql { format!("SELECT @@global.{name}") } else { format!("SHOW {name}") }).await.unwrap()
    };
    let raised = show(size).await;
    assert_eq!(raised, if is_mysql { "33554432" } else { "32MB" });
    assert!(take_up(group, &parameters(&[fixed])).await);
    assert_ne!(show(size).await, raised);
    assert!(!take_up(group, &Parameters::new()).await);
    *group.proposal.lock().unwrap() = None;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_preloads_the_libraries_of_declared_extensions_that_its_image_has() {
    let mut group = Group::start(Engine::Postgresql, "17.10", 1).await;
    let mut accounts = crate::accounts::basic();
    accounts.databases[0].extensions = vec!["pg_stat_statements".into()];
    assert_eq!(group.sync(&accounts).await, [""; 0]);
    group.cluster.lock().unwrap().settings.libraries = vec!["timescaledb".into(), "pg_stat_statements".into()];
    let own = parameters(&[("shared_preload_libraries", "auto_explain"), ("pg_stat_statements.max", "200")]);
    assert_eq!(verdict(&group, &own).await, "passed");
    assert!(take_up(&group, &own).await);

    // What ALTER SYSTEM has left in the data doesn't count at a start either.
    let by_hand = "ALTER SYSTEM SET shared_preload_libraries = 'nothing'";
    group.superuser(0).run(by_hand).await.unwrap();
    group.stop(0).await;
    group.start_agent(0);
    let sql = "SELECT current_setting('pg_stat_statements.max'), count(*) >= 0 FROM pg_stat_statements";
    eventually("the view can be read", 60, async || same(group.user("AppUser").run(sql).await?, "200|t")).await;
    let loaded = group.superuser(0).run("SHOW shared_preload_libraries").await.unwrap();
    assert_eq!((&*loaded, take_up(&group, &own).await), ("auto_explain,pg_stat_statements", false));
}
