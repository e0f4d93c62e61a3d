//! Finds what would make an import fail, harm the source, or leave something behind unsaid.

use tokio_postgres::Client;

use super::sender::Sender;
use super::source;
use super::tables::{IS_USERS, text, texts};
use crate::engine::Result;
use crate::engine::import::{Findings, Job, no_such_database};
use crate::engine::postgres::client::{self, identifier};
use crate::protocol::ImportedDatabase;
use crate::util::some_of;

const OLDEST: i32 = 12;
const MAJOR: &str = "SELECT (current_setting('server_version_num')::int / 10000)::text";
const ENCODING: &str = "SELECT current_setting('server_encoding')";
/// The catalog's columns differ between versions.
const LOCALE: &str = "\
    SELECT coalesce(row->>'datlocale', row->>'daticulocale', datcollate::text) || CASE row->>'datlocprovider' \
    WHEN 'i' THEN ' of icu' WHEN 'b' THEN ' of builtin' ELSE '' END \
    FROM pg_database d, to_jsonb(d) AS row WHERE datname = current_database()";
const NOT_OF_EXTENSION: &str =
    "NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (o.tableoid, o.oid, 'e'))";

/// Each row is a refusal.
const OF_SERVER: &str = "\
    SELECT 'it is a standby; name its primary' WHERE pg_is_in_recovery() \
    UNION ALL SELECT 'run ALTER SYSTEM SET wal_level = logical at the source, and restart it' WHERE current_setting('wal_level') <> 'logical' \
    UNION ALL SELECT format('run ALTER SYSTEM SET %s = %s at the source, and restart it', name, used + needed) \
    FROM (VALUES ('max_replication_slots', (SELECT count(*) FROM pg_replication_slots)), \
                 ('max_wal_senders', (SELECT count(*) FROM pg_stat_replication))) limits (name, used), \
         (SELECT $1::bigint + 1) wanted (needed) WHERE current_setting(name)::int < used + needed \
    UNION ALL SELECT format('a cutover ends the other sessions; run GRANT pg_signal_backend TO %I', current_user) \
    WHERE NOT pg_has_role('pg_signal_backend', 'USAGE') \
    UNION ALL SELECT 'its disk would fill while this Database is down; run ALTER SYSTEM SET max_slot_wal_keep_size = ''20GB'' \
    or what it can spare, and SELECT pg_reload_conf(), or else set spec.import.allowUnboundedSlot' \
    WHERE NOT $2 AND coalesce(current_setting('max_slot_wal_keep_size', true), '-1') = '-1'";

/// What is wrong, and a query whose rows are the cures or the things concerned.
fn of_any_import() -> Vec<(&'static str, String)> {
    let relations = format!("FROM pg_class c WHERE {IS_USERS}");
    vec![
        (
            "the user can't read everything; run",
            format!(
                "SELECT DISTINCT format('GRANT USAGE ON SCHEMA %s TO %I; GRANT SELECT ON ALL %s IN SCHEMA %1$s TO %2$I', \
                 relnamespace::regnamespace, current_user, CASE relkind WHEN 'S' THEN 'SEQUENCES' ELSE 'TABLES' END) {relations} \
                 AND relkind IN ('r', 'p', 'S') AND NOT (has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'))"
            ),
        ),
        (
            "row security hides rows from the user; run",
            format!(
                "SELECT DISTINCT format('ALTER ROLE %I BYPASSRLS', current_user) {relations} AND row_security_active(c.oid)"
            ),
        ),
        (
            "only a superuser could make these here, so drop them or import another way:",
            format!(
                "SELECT 'the event trigger ' || evtname FROM pg_event_trigger o WHERE {NOT_OF_EXTENSION} \
                 UNION ALL SELECT 'the foreign server ' || srvname FROM pg_foreign_server o WHERE {NOT_OF_EXTENSION} \
                 UNION ALL SELECT 'the function ' || o.oid::regprocedure FROM pg_proc o JOIN pg_language l ON l.oid = prolang \
                 WHERE o.oid >= 16384 AND NOT lanpltrusted AND prokind <> 'a' AND NOT EXISTS (\
                 SELECT FROM pg_depend WHERE (classid, objid) = (o.tableoid, o.oid) AND deptype IN ('e', 'i'))"
            ),
        ),
        (
            "these would fire a second time on the copy; run",
            format!(
                "SELECT format('ALTER TABLE %s ENABLE %s %I', c.oid::regclass, kind, name) FROM pg_class c JOIN (\
                 SELECT tgrelid, 'TRIGGER', tgname FROM pg_trigger WHERE tgenabled IN ('A', 'R') AND NOT tgisinternal UNION ALL \
                 SELECT ev_class, 'RULE', rulename FROM pg_rewrite WHERE ev_enabled IN ('A', 'R')) firing (owner, kind, name) \
                 ON owner = c.oid WHERE {IS_USERS}"
            ),
        ),
    ]
}

fn of_following() -> Vec<(&'static str, String)> {
    let tables = format!("FROM pg_class c WHERE relkind = 'r' AND {IS_USERS}");
    let identity = "FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate \
                    AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END";
    let generated = "FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped";
    vec![
        (
            "only their owner can publish its tables and close it; run",
            format!(
                "SELECT DISTINCT format('GRANT %s TO %I', owner::regrole, current_user) FROM (SELECT relowner {tables} \
                 UNION SELECT datdba FROM pg_database WHERE datname = current_database()) owners (owner) \
                 WHERE NOT pg_has_role(owner, 'USAGE')"
            ),
        ),
        (
            "tables without a key would refuse updates once they are published; run",
            format!(
                "SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', c.oid::regclass) {tables} \
                 AND relreplident <> 'f' AND NOT EXISTS (SELECT {identity})"
            ),
        ),
        (
            "give these a primary key without generated columns, and REPLICA IDENTITY DEFAULT:",
            format!(
                "SELECT c.oid::regclass::text {tables} AND EXISTS (SELECT {generated} AND CASE relreplident \
                 WHEN 'f' THEN current_setting('server_version_num')::int >= 180000 \
                 ELSE EXISTS (SELECT {identity} AND attnum = ANY (indkey)) END)"
            ),
        ),
        (
            "unlogged tables can't be followed; use mode: Offline, or run",
            format!("SELECT format('ALTER TABLE %s SET LOGGED', c.oid::regclass) {tables} AND relpersistence = 'u'"),
        ),
        (
            "large objects can't be followed; use mode: Offline. It has",
            "SELECT count(*)::text FROM pg_largeobject_metadata HAVING count(*) > 0".into(),
        ),
    ]
}

pub async fn check(job: &Job, control: &Client) -> Result<Findings> {
    let (mut found, here) = (Findings::default(), client::local(&job.paths).await?);
    let [theirs, ours] =
        [text(control, MAJOR).await?, text(&here, MAJOR).await?].map(|major| major.parse().unwrap_or(0));
    if !(OLDEST..=ours).contains(&theirs) {
        let cure = "it must be 12 or later, and spec.version must be no older";
        found.refusals.push(format!("the source is PostgreSQL {theirs}; {cure}"));
        return Ok(found);
    }
    if !job.orders.is_offline {
        let databases = i64::try_from(job.orders.databases.len()).unwrap_or_default();
        for row in control.query(OF_SERVER, &[&databases, &job.orders.allows_unbounded_slot]).await? {
            found.refusals.push(row.try_get(0)?);
        }
    }
    let present = "SELECT datname::text FROM pg_database WHERE NOT datistemplate AND datname <> 'postgres' ORDER BY 1";
    let present = texts(control, present).await?;
    for database in &job.orders.databases {
        match present.contains(&database.name) {
            true => check_database(job, database, &mut found).await?,
            false => found.refusals.push(no_such_database(&database.name, &present)),
        }
    }
    let others = present.into_iter().filter(|name| job.databases().all(|ours| ours != name));
    found.attention.extend(some_of(others).map(|names| format!("these databases aren't copied: {names}")));
    let has_tables = format!(
        "SELECT FROM pg_class c WHERE current_database() = 'postgres' AND relkind = 'r' AND {IS_USERS} LIMIT 1"
    );
    if control.query_typed_opt(&has_tables, &[]).await?.is_some() {
        found.attention.push("the database postgres has tables, which aren't copied".into());
    }
    found.attention.push("roles, owners and grants aren't copied; spec.users says who may do what".into());
    Ok(found)
}

async fn check_database(job: &Job, database: &ImportedDatabase, found: &mut Findings) -> Result<()> {
    let name = &database.name;
    let (there, here) = (source::connect(job, name).await?, client::local_to(&job.paths, name).await?);
    let mut refusals = differences(database, &there, &here).await?;
    let following = if job.orders.is_offline { Vec::new() } else { of_following() };
    for (what, sql) in of_any_import().into_iter().chain(following) {
        let rows = texts(&there, &sql).await?;
        let more = if rows.len() > 20 { format!(", and {} more like them", rows.len() - 20) } else { String::new() };
        refusals.extend((!rows.is_empty()).then(|| format!("{what} {}{more}", rows[..rows.len().min(20)].join("; "))));
    }
    refusals.extend(rows_of_extensions(&there).await?);
    if !job.orders.is_offline
        && let Err(error) = Sender::connect(job, name).await
    {
        let user = identifier(&job.source.user);
        refusals.push(format!("{error}; run ALTER ROLE {user} REPLICATION, or on RDS GRANT rds_replication TO {user}"));
    }
    found.refusals.extend(refusals.into_iter().map(|refusal| format!("in {name}, {refusal}")));

    let settings = "SELECT split_part(setting, '=', 1) FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, \
                    unnest(setconfig) setting WHERE datname = current_database() AND (setrole <> 0 OR lower(split_part(setting, '=', 1)) \
                    NOT IN (SELECT lower(name) FROM pg_settings WHERE context = 'user' AND name <> 'synchronous_commit'))";
    let notes = [
        ("these settings of the database or its roles may need spec.parameters", settings.into()),
        ("materialized views are refreshed after the copy, and not again", format!("SELECT c.oid::regclass::text FROM pg_class c WHERE relkind = 'm' AND {IS_USERS}")),
        ("publications aren't copied", "SELECT pubname::text FROM pg_publication WHERE NOT starts_with(pubname, 'dbop_')".into()),
        ("subscriptions aren't copied", "SELECT subname::text FROM pg_subscription JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database()".into()),
        ("invalid indexes aren't copied", "SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid".into()),
    ];
    for (what, sql) in notes {
        found.attention.extend(some_of(texts(&there, &sql).await?).map(|names| format!("in {name}, {what}: {names}")));
    }
    let size = format!(
        "SELECT coalesce(sum(pg_total_relation_size(c.oid)), 0)::text FROM pg_class c WHERE relkind IN ('r', 'm') AND {IS_USERS}"
    );
    found.bytes += text(&there, &size).await?.parse().unwrap_or(0);
    Ok(())
}

/// Where the spec must be made to fit the source.
async fn differences(database: &ImportedDatabase, there: &Client, here: &Client) -> Result<Vec<String>> {
    let (field, mut refusals) = (format!("spec.databases[{}]", database.name), Vec::new());
    let encoding = text(there, ENCODING).await?;
    if encoding != text(here, ENCODING).await? {
        refusals.push(format!("the encoding is {encoding}; set {field}.encoding to that"));
    }
    let (theirs, ours) = (text(there, LOCALE).await?, text(here, LOCALE).await?);
    let plain = |locale: &str| locale.to_lowercase().replace('-', "");
    if !database.has_own_locale && plain(&theirs) != plain(&ours) {
        refusals.push(format!(
            "text is sorted as {theirs}; set {field}.locale to that, or to {ours} if its order may change"
        ));
    }
    let usable = "SELECT extname::text FROM pg_extension UNION SELECT name::text FROM pg_available_extension_versions WHERE trusted";
    let usable = texts(here, usable).await?;
    let lacking =
        texts(there, "SELECT extname::text FROM pg_extension").await?.into_iter().filter(|name| !usable.contains(name));
    refusals.extend(
        some_of(lacking).map(|names| format!("there are the extensions {names}; add them to {field}.extensions")),
    );
    let placed = "SELECT format('%s.schema to %s', extname, nspname) FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace";
    let (ours, installed) = (texts(here, placed).await?, texts(here, "SELECT extname || '.' FROM pg_extension").await?);
    let is_elsewhere = |place: &String| !ours.contains(place) && installed.iter().any(|name| place.starts_with(name));
    let elsewhere = texts(there, placed).await?.into_iter().filter(is_elsewhere);
    refusals.extend(
        elsewhere.map(|place| format!("an extension is in another schema; set {field}.extensionOptions.{place}")),
    );
    let roles = texts(here, "SELECT rolname::text FROM pg_roles").await?;
    let named = "SELECT DISTINCT rolname::text FROM pg_policy JOIN pg_roles r ON r.oid = ANY (polroles)";
    let lacking = texts(there, named).await?.into_iter().filter(|name| !roles.contains(name));
    refusals.extend(some_of(lacking).map(|names| format!("policies name the roles {names}; add them to spec.users")));
    Ok(refusals)
}

/// Some extensions keep an application's rows in tables of their own.
async fn rows_of_extensions(there: &Client) -> Result<Option<String>> {
    let sql = "SELECT c.oid::regclass::text, condition FROM pg_extension, unnest(extconfig, extcondition) kept (id, condition) \
               JOIN pg_class c ON c.oid = id WHERE relkind = 'r'";
    let mut filled = Vec::new();
    for row in there.query_typed(sql, &[]).await? {
        let (table, condition): (String, String) = (row.try_get(0)?, row.try_get(1)?);
        filled.extend(
            there.query_typed_opt(&format!("SELECT FROM {table} {condition} LIMIT 1"), &[]).await?.map(|_| table),
        );
    }
    Ok(some_of(filled).map(|tables| {
        format!("extensions have rows of yours that wouldn't be copied, in {tables}; save and delete them")
    }))
}
