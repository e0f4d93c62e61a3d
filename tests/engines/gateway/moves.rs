//! What becomes of sessions when the primary changes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use mysql_async::prelude::Queryable;
use tokio::time::sleep;

use super::Site;
use crate::common::sql::Session;
use crate::common::{eventually, refused, same};

/// What a session does, and what then shows it.
pub const POSTGRESQL_STATE: &[(&str, &str)] = &[
    (
        "SET work_mem = '7MB'; SET TimeZone = 'Asia/Tokyo'; SET search_path = \"it's\", public",
        "SHOW work_mem; SHOW TimeZone; SHOW search_path",
    ),
    ("SET app.tenant = 'é''1'", "SELECT secret FROM guarded"),
    ("SELECT enter('b')", "SELECT coalesce(current_setting('app.by_function', true), '')"),
    ("INSERT INTO visits VALUES (1)", "SELECT coalesce(current_setting('app.by_trigger', true), '')"),
    (
        "SELECT set_config('role', min(rolname), false) FROM pg_roles WHERE rolname LIKE 'dbop_write%'",
        "SELECT current_user",
    ),
    (
        "INSERT INTO once VALUES (1); PREPARE twice (int) AS SELECT $1 * 2; SELECT ';'",
        "EXECUTE twice(4); SELECT count(*) FROM once",
    ),
    ("SET default_transaction_read_only = on", "SHOW transaction_read_only"),
];
pub const MYSQL_STATE: &[(&str, &str)] = &[
    (
        "SET time_zone = '+09:00', sql_mode = 'ANSI', sql_select_limit = 1, long_query_time = 0.5",
        "SELECT @@time_zone, @@sql_mode, @@sql_select_limit, @@long_query_time",
    ),
    (
        "SET NAMES latin1 COLLATE latin1_bin; SET character_set_results = NULL",
        "SELECT @@collation_connection, @@character_set_client, @@character_set_results",
    ),
    (
        "SET @a = -1, @b = 18446744073709551615, @c = 1.50, @d = 0.1e0 / 3, @e = _latin1 X'E9' COLLATE latin1_bin, @f = X'00FF'",
        "SELECT @a / 2, @b - 1, @c, @d * 3, hex(@e), collation(@e), hex(@f), collation(@f)",
    ),
    ("SELECT enter('b')", "SELECT @by_function"),
    ("INSERT INTO visits VALUES (1)", "SELECT @by_trigger"),
    ("INSERT INTO once (n) VALUES (1)", "SELECT last_insert_id()"),
    ("USE information_schema", "SELECT database()"),
    (
        "SET autocommit = 0, SESSION transaction_isolation = 'SERIALIZABLE'",
        "SELECT @@autocommit, @@transaction_isolation",
    ),
];

/// What binds a session to its server, and what its client is told.
pub const POSTGRESQL_BONDS: &[(&str, &str)] = &[
    ("CREATE TEMP TABLE t (n int)", "temporary"),
    ("SELECT pg_advisory_lock(1)", "holds a lock"),
    ("DECLARE c CURSOR WITH HOLD FOR SELECT 1", "open cursor"),
    ("LISTEN news", "listens"),
    ("SELECT set_any('app.' || 'hidden')", "name the gateway can't tell"),
];
pub const MYSQL_BONDS: &[(&str, &str)] = &[
    ("CALL make_temporary()", "temporary"),
    ("SELECT get_lock('a', 0)", "holds a lock"),
    ("LOCK TABLES loaded READ", "is being replaced"),
    ("HANDLER loaded OPEN", "holds a lock"),
    ("PREPARE s FROM 'SELECT 1'", "only its server knows"),
    ("SET timestamp = 1", "only its server knows"),
];

const POSTGRESQL_SCHEMA: &[&str] = &[
    "CREATE TABLE once (n int); CREATE TABLE visits (n int); CREATE TABLE guarded (tenant text, secret text)",
    "INSERT INTO guarded VALUES ('é''1', 'mine'), ('2', 'theirs')",
    "ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    "CREATE POLICY own ON guarded USING (tenant = current_setting('app.tenant', true))",
    "CREATE FUNCTION enter(v text) RETURNS text LANGUAGE sql AS $$SELECT set_config('app.by_function', v, false)$$",
    "CREATE FUNCTION set_any(name text) RETURNS text LANGUAGE sql AS $$SELECT set_config(name, 'x', false)$$",
    "CREATE FUNCTION visit() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN SET app.by_trigger = 'c';RETURN NEW;END$$",
    "CREATE TRIGGER visit BEFORE INSERT ON visits FOR EACH ROW EXECUTE FUNCTION visit()",
];
const MYSQL_SCHEMA: &[&str] = &[
    "CREATE TABLE once (id serial PRIMARY KEY, n int); CREATE TABLE visits (n int)",
    "CREATE FUNCTION enter(v text) RETURNS text RETURN @by_function := v",
    "CREATE PROCEDURE make_temporary() CREATE TEMPORARY TABLE t (n int)",
    "CREATE TRIGGER visit BEFORE INSERT ON visits FOR EACH ROW SET @by_trigger = 'c'",
];

pub async fn after(site: &Site, sql: &str) -> Session {
    let mut session = site.user.connect().await.unwrap();
    session.run(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    session
}

/// Prepares a statement that adds `term`, and gives a way to run it on the same session.
pub async fn prepare_sum(session: &mut Session, term: i64) -> impl AsyncFn(&mut Session, i64) -> i64 + use<> {
    let (postgresql, mysql) = match session {
        Session::Postgres(client) => (client.prepare(&format!("SELECT $1::bigint + {term}")).await.ok(), None),
        Session::MySql(connection) => (None, connection.prep(format!("SELECT ? + {term}")).await.ok()),
    };
    async move |session, number| match session {
        Session::Postgres(client) => client.query_one(postgresql.as_ref().unwrap(), &[&number]).await.unwrap().get(0),
        Session::MySql(connection) => connection.exec_first(mysql.as_ref().unwrap(), (number,)).await.unwrap().unwrap(),
    }
}

pub async fn state_is_carried_or_its_loss_is_told(site: &mut Site) {
    site.gateways.change(&site.group, |settings| settings.drain_seconds = 3).await;
    for statement in site.either(POSTGRESQL_SCHEMA, MYSQL_SCHEMA) {
        site.user.run(statement).await.expect(statement);
    }
    let (mut carried, mut bound) = (Vec::new(), Vec::new());
    for (change, show) in site.either(POSTGRESQL_STATE, MYSQL_STATE) {
        let mut session = after(site, change).await;
        let shown = session.run(show).await.expect(show);
        assert_ne!(site.user.run(show).await.as_ref(), Ok(&shown), "{change} changes nothing");
        carried.push((session, show, shown));
    }
    for (bond, told) in site.either(POSTGRESQL_BONDS, MYSQL_BONDS) {
        bound.push((site.user.connect_for_last_words(bond).await, bond, told));
    }
    let mut prepared = site.user.connect().await.unwrap();
    let add = prepare_sum(&mut prepared, 1).await;
    assert_eq!(add(&mut prepared, 1).await, 2);
    let mut reader = site.gateways.reader(&site.group, "AppUser").connect().await.unwrap();
    let is_replica = site.either("SELECT pg_is_in_recovery()::int", "SELECT @@read_only");
    assert_eq!(reader.run(is_replica).await.unwrap(), "1");
    let mut in_time = after(site, "BEGIN; INSERT INTO visits VALUES (2)").await;
    let mut too_late = after(site, "BEGIN; INSERT INTO visits VALUES (3)").await;

    let ending = async {
        eventually("the drain begins", 30, async || same(site.gateways.metric("has_primary").await, 0.0)).await;
        in_time.run("COMMIT").await.unwrap();
        reader.run("SELECT count(*) FROM visits").await.unwrap();
    };
    tokio::join!(site.switch_over(), ending);

    for (session, show, shown) in &mut carried {
        assert_eq!(session.run(show).await.as_ref(), Ok(&*shown), "{show}");
    }
    for (last_words, bond, told) in bound {
        refused(last_words.await, &[told]).unwrap_or_else(|error| panic!("{bond}: {error}"));
    }
    assert_eq!(add(&mut prepared, 2).await, 3);
    assert!(too_late.run("COMMIT").await.is_err());
    assert_eq!(in_time.run("SELECT n FROM visits ORDER BY n").await.unwrap(), "1\n2");
    eventually("the reader is on a replica", 30, async || same(reader.run(is_replica).await.unwrap(), "1")).await;
    assert_eq!(site.gateways.metric("closed_sessions_total{reason=\"longTransaction\"}").await, 1.0);
    let told = site.group.state(site.group.primary()).gateways.into_values().filter_map(|report| report.last_move);
    let closed: i32 = told.flat_map(|last| last.closed.into_values()).sum();
    assert_eq!(closed as usize, site.either(POSTGRESQL_BONDS, MYSQL_BONDS).len() + 1);
}

/// The table has no key, so that a statement which was sent twice would show.
pub async fn nothing_is_lost_or_repeated_under_load(site: &Site) {
    site.user.run("CREATE TABLE sent (client int, n int)").await.unwrap();
    let is_over = AtomicBool::new(false);
    let client = async |client: usize| {
        let mut session = site.user.at(site.gateways.addresses[client % 2]).connect().await.unwrap();
        let (add, mut count) = (prepare_sum(&mut session, client as i64).await, 0);
        while !is_over.load(Ordering::Relaxed) {
            let insert = format!("INSERT INTO sent VALUES ({client}, {count})");
            session.run(&if count % 2 == 0 { insert } else { format!("BEGIN; {insert}; COMMIT") }).await.unwrap();
            assert_eq!(add(&mut session, count).await, count + client as i64);
            count += 1;
            sleep(Duration::from_millis(20)).await;
        }
        format!("{client}|{count}|{count}")
    };
    let switching = async {
        site.switch_over().await;
        site.switch_over().await;
        is_over.store(true, Ordering::Relaxed);
    };
    let (counts, ()) = tokio::join!(join_all((0..12).map(client)), switching);
    let stored =
        site.user.run("SELECT client, count(*), count(DISTINCT n) FROM sent GROUP BY client ORDER BY client").await;
    assert_eq!(stored.unwrap(), counts.join("\n"));
}

pub async fn a_failover_holds_logins_and_acknowledges_nothing(site: &mut Site) {
    site.gateways.change(&site.group, |settings| settings.pool_size = None).await;
    site.group.await_whole().await;
    let mut open = after(site, "BEGIN; INSERT INTO visits VALUES (4)").await;
    site.group.crash(site.group.primary());
    let mut held = site.user.connect_within(Duration::from_secs(30)).await.unwrap();
    assert!(open.run("COMMIT").await.is_err());
    assert_eq!(held.run("INSERT INTO visits VALUES (5); SELECT n FROM visits WHERE n > 3").await.unwrap(), "5");
}
