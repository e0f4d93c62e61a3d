//! Databases that exist already, and data that comes from another server.

use database_operator::api::{Engine, LogicalDatabase};

use crate::accounts::basic;
use crate::common::group::{Group, password};

pub async fn nothing_fails_in_silence(engine: Engine, version: &str) {
    let group = Group::start(engine, version, 1).await;
    another_encoding_or_locale_is_refused(&group).await;
    a_dump_that_fails_halfway_loads_nothing(&group).await;
}

async fn another_encoding_or_locale_is_refused(group: &Group) {
    let refusals = async |name: &str, encoding: Option<&str>, locale: Option<&str>| {
        let (mut accounts, [encoding, locale]) = (basic(), [encoding, locale].map(|text| text.map(String::from)));
        accounts.databases.retain(|database| database.name != name);
        accounts.databases.push(LogicalDatabase { name: name.into(), encoding, locale, ..LogicalDatabase::default() });
        group.sync(&accounts).await
    };
    // The server spells the first two in another way.
    let (encoding, locale, default_encoding) = match group.engine {
        Engine::Postgresql => ("iso-8859-1", "POSIX", "UTF8"),
        Engine::Mysql => ("UTF8", "utf8_BIN", "utf8mb4"),
    };
    assert_eq!(refusals("new", Some(encoding), Some(locale)).await, [""; 0]);
    assert_eq!(refusals("app", Some(default_encoding), None).await, [""; 0]);
    for (refused, start) in [
        (refusals("app", None, Some(locale)).await, "spec.databases[app].locale: the database exists with ".into()),
        (
            refusals("app", Some(encoding), None).await,
            format!("spec.databases[app].encoding: the database exists with {default_encoding},"),
        ),
    ] {
        assert!(refused.len() == 1 && refused[0].starts_with(&start), "{refused:?}");
    }
}

/// Runs the commands of docs/loading.md in a plain shell.
async fn a_dump_that_fails_halfway_loads_nothing(group: &Group) {
    let (superuser, writer) = (group.superuser(0), group.user("AppUser"));
    let (host, secret) = (&writer.host, password("AppUser"));
    // The dump ends at `z`, after it has written `a`.
    let (tool, source, spoil, mend) = match group.engine {
        Engine::Postgresql => (
            "pg_dump",
            format!("host={host} user=AppUser dbname=new"),
            "GRANT CONNECT ON DATABASE new TO PUBLIC; CREATE TABLE z (n int); GRANT SELECT ON a, z TO PUBLIC; \
             ALTER TABLE z ENABLE ROW LEVEL SECURITY",
            "DROP TABLE z",
        ),
        Engine::Mysql => (
            "mysqldump",
            "--defaults-extra-file=login.cnf new".into(),
            "GRANT ALL ON new.* TO AppUser; CREATE TABLE y (n int); CREATE VIEW z AS SELECT n FROM y; ALTER TABLE y RENAME COLUMN n TO m",
            "DROP VIEW z",
        ),
    };
    let old = superuser.in_database("new");
    old.run(&format!("CREATE TABLE a (n int PRIMARY KEY); INSERT INTO a VALUES (7); {spoil}")).await.unwrap();

    let directory = tempfile::tempdir().unwrap();
    let login = format!("[client]\nhost={host}\nuser=AppUser\n");
    std::fs::write(directory.path().join("login.cnf"), login).unwrap();
    let mut blocks = include_str!("../../docs/loading.md").split("```").filter_map(|part| part.strip_prefix("sh\n"));
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", blocks.find(|block| block.starts_with(tool)).unwrap()]).current_dir(directory.path()).envs([
        ("PATH", format!("{}:/usr/bin:/bin", group.programs.display())),
        ("PGPASSWORD", secret.clone()),
        ("MYSQL_PWD", secret),
        ("SOURCE", source),
        ("URI", format!("postgresql://AppUser@{host}/app")),
        ("TARGET", "--defaults-extra-file=login.cnf app".into()),
    ]);
    let failed = shell.output().await.unwrap();
    let error = String::from_utf8_lossy(&failed.stderr);
    assert!(!failed.status.success() && (error.contains("row-level") || error.contains("new.z")), "{failed:?}");
    let tables = "SELECT count(*) FROM information_schema.tables WHERE table_schema IN ('app', 'public')";
    assert_eq!(writer.run(tables).await.unwrap(), "0");

    old.run(mend).await.unwrap();
    let loaded = shell.output().await.unwrap();
    assert!(loaded.status.success(), "{loaded:?}");
    assert_eq!(writer.run("SELECT n FROM a").await.unwrap(), "7");
}
