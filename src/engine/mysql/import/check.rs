//! Finds what would make an import fail, or leave something behind unsaid.

use std::collections::{BTreeMap, BTreeSet};

use mysql_async::Conn;

use super::source::listed;
use super::target;
use crate::api::is_older;
use crate::engine::Result;
use crate::engine::import::{Findings, Job, no_such_database};
use crate::engine::mysql::client::{identifier, literal, one, query};
use crate::util::some_of;

pub const USERS_DATABASES: &str = "SELECT schema_name FROM information_schema.schemata \
                                   WHERE schema_name NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";
const LEAST_RETENTION: u64 = 86400;

/// What following needs, and how to get it.
const SETTINGS: [(&str, &str, &str); 4] = [
    ("log_bin", "ON", "turn the source's binary log on"),
    ("binlog_format", "ROW", "run SET PERSIST binlog_format = ROW, and have its applications connect again"),
    ("binlog_row_image", "FULL", "run SET PERSIST binlog_row_image = FULL"),
    (
        "gtid_mode",
        "ON",
        "run SET PERSIST enforce_gtid_consistency = ON, and SET PERSIST gtid_mode = OFF_PERMISSIVE, then ON_PERMISSIVE, then ON",
    ),
];

/// What the user's privileges are, with those of its roles.
pub struct Grants(Vec<String>);

impl Grants {
    pub async fn of(there: &mut Conn) -> Result<Self> {
        Ok(Self(query(there, "SHOW GRANTS").await?))
    }

    /// `database` is `None` for the whole server.
    pub fn has(&self, privilege: &str, database: Option<&str>) -> bool {
        let names = |verb: &str, scope: &str| {
            // A grant may escape the wildcards in a name.
            self.0.iter().map(|line| line.replace('\\', "")).any(|line| {
                let listed = line.strip_prefix(verb).and_then(|rest| rest.split_once(&format!(" ON {scope}.* ")));
                listed.is_some_and(|(listed, _)| {
                    listed.split(',').any(|one| [privilege, "ALL PRIVILEGES"].contains(&one.trim()))
                })
            })
        };
        let scope = database.map(identifier);
        let in_database = |verb| scope.as_ref().is_some_and(|scope| names(verb, scope));
        (names("GRANT ", "*") && !in_database("REVOKE ")) || in_database("GRANT ")
    }
}

async fn variables(connection: &mut Conn) -> Result<BTreeMap<String, String>> {
    let all: Vec<(String, Option<Vec<u8>>)> = query(connection, "SHOW GLOBAL VARIABLES").await?;
    Ok(all
        .into_iter()
        .map(|(name, value)| (name, String::from_utf8_lossy(&value.unwrap_or_default()).into()))
        .collect())
}

pub async fn check(job: &Job, there: &mut Conn) -> Result<Findings> {
    let mut found = Findings::default();
    let (theirs, ours) = (variables(there).await?, variables(&mut target::loader(&job.paths).await?).await?);
    let value = |all: &BTreeMap<String, String>, name: &str| all.get(name).cloned().unwrap_or_default();
    let series = |all| value(all, "version").split('.').take(2).collect::<Vec<_>>().join(".");
    if value(&theirs, "version").contains("MariaDB")
        || is_older(&series(&theirs), "5.7")
        || is_older(&series(&ours), &series(&theirs))
    {
        let cure = "it must be MySQL 5.7 or later, and spec.version must be no older";
        found.refusals.push(format!("the source is {}; {cure}", value(&theirs, "version")));
        return Ok(found);
    }
    let case = value(&theirs, "lower_case_table_names");
    if case != value(&ours, "lower_case_table_names") {
        found.refusals.push(format!(
            "make this Database again with spec.parameters.lower_case_table_names: {case}, as the source has"
        ));
    }
    for name in ["sql_mode", "time_zone", "transaction_isolation", "max_allowed_packet"] {
        let plain = |all| value(all, name).replace(",NO_ENGINE_SUBSTITUTION", "");
        if plain(&theirs) != plain(&ours) {
            found.attention.push(format!("the source has {name} = '{}'; see spec.parameters", value(&theirs, name)));
        }
    }
    if !job.orders.is_offline {
        // RDS heeds only its own setting, and by default keeps no log. Other servers have no such procedure.
        let of_rds: Vec<(String, Option<String>, String)> =
            query(there, "CALL mysql.rds_show_configuration").await.unwrap_or_default();
        if of_rds.iter().any(|(name, hours, _)| name == "binlog retention hours" && hours.is_none()) {
            found.refusals.push(
                "its log must outlast the copy; run CALL mysql.rds_set_configuration('binlog retention hours', 24)"
                    .into(),
            );
        }
        let wrong = SETTINGS.iter().filter(|(name, needed, _)| value(&theirs, name) != *needed);
        found
            .refusals
            .extend(wrong.map(|(_, _, cure)| format!("the source can't be followed; use mode: Offline, or {cure}")));
        if value(&theirs, "binlog_expire_logs_seconds")
            .parse()
            .is_ok_and(|seconds| (1..LEAST_RETENTION).contains(&seconds))
        {
            found.refusals.push(format!(
                "its log must outlast the copy; run SET PERSIST binlog_expire_logs_seconds = {LEAST_RETENTION}"
            ));
        }
    }
    found.refusals.extend(missing_privileges(job, there, &series(&theirs)).await?);
    check_contents(job, there, case != "0", &mut found).await?;
    found.attention.push(format!(
        "accounts and grants aren't copied, and every definer becomes {}",
        crate::api::names::DEFAULT_USER
    ));
    Ok(found)
}

/// The server hides what a user may not see, and says nothing.
async fn missing_privileges(job: &Job, there: &mut Conn, series: &str) -> Result<Vec<String>> {
    let (grants, account) = (Grants::of(there).await?, one::<String>(there, "SELECT current_user()").await?);
    let (user, host) = account.rsplit_once('@').unwrap_or_default();
    let online = |privileges: &'static [&'static str]| privileges.iter().filter(|_| !job.orders.is_offline);
    let routines = if is_older(series, "8.0") { "SELECT" } else { "SHOW_ROUTINE" };
    let global = online(&["REPLICATION SLAVE", "REPLICATION CLIENT"])
        .copied()
        .chain((!grants.has("SELECT", None)).then_some(routines));
    let mut missing = BTreeMap::<String, BTreeSet<&str>>::new();
    missing.entry("*".into()).or_default().extend(global.filter(|privilege| !grants.has(privilege, None)));
    for database in job.databases() {
        let needed = ["SELECT", "SHOW VIEW", "TRIGGER", "EVENT"].iter().chain(online(&["LOCK TABLES"]));
        missing
            .entry(identifier(database))
            .or_default()
            .extend(needed.filter(|privilege| !grants.has(privilege, Some(database))));
    }
    let cure = |(scope, privileges): (String, BTreeSet<&str>)| {
        let privileges = privileges.into_iter().collect::<Vec<_>>().join(", ");
        (!privileges.is_empty())
            .then(|| format!("run GRANT {privileges} ON {scope}.* TO {}@{}", literal(user), literal(host)))
    };
    Ok(missing.into_iter().filter_map(cure).collect())
}

async fn check_contents(job: &Job, there: &mut Conn, ignores_case: bool, found: &mut Findings) -> Result<()> {
    let present: Vec<String> = query(there, USERS_DATABASES).await?;
    let is_same = |a: &str, b: &str| a == b || (ignores_case && a.eq_ignore_ascii_case(b));
    let absent = job.databases().filter(|name| !present.iter().any(|there| is_same(name, there)));
    found.refusals.extend(absent.map(|name| no_such_database(name, &present)));
    let others = present.iter().filter(|name| !job.databases().any(|ours| is_same(ours, name))).cloned();
    found.attention.extend(some_of(others).map(|names| format!("these databases aren't copied: {names}")));

    let tables = format!("FROM information_schema.tables WHERE CAST(table_schema AS BINARY) IN {}", listed(job));
    let name = "concat('`', table_schema, '`.`', table_name, '`')";
    let other_engines =
        format!("SELECT concat('ALTER TABLE ', {name}, ' ENGINE = InnoDB') {tables} AND engine <> 'InnoDB'");
    match some_of(query(there, &other_engines).await?) {
        Some(_) if job.orders.is_offline => found.attention.push("tables of other engines become InnoDB".into()),
        cures => found
            .refusals
            .extend(cures.map(|cures| format!("only InnoDB has snapshots; use mode: Offline, or run {cures}"))),
    }
    let broken = format!("SELECT {name} {tables} AND table_type = 'VIEW' AND table_comment <> 'VIEW'");
    found.refusals.extend(
        some_of(query(there, &broken).await?)
            .map(|views| format!("these views are broken; repair or drop them: {views}")),
    );
    found.bytes =
        one(there, &format!("SELECT CAST(coalesce(sum(data_length + index_length), 0) AS UNSIGNED) {tables}")).await?;
    Ok(())
}
