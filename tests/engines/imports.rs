//! Imports from a plain server, of the values and objects that a careless copy gets wrong.

use database_operator::api::Engine::{self, Mysql, Postgresql};
use database_operator::protocol::ImportGoal;
use database_operator::protocol::ImportStep::*;

use crate::accounts::{may, may_not};
use crate::common::group::Setup;
use crate::common::importing::Importing;
use crate::common::ledger::Ledger;
use crate::common::plain::Plain;
use crate::common::sql::{Session, Target};
use crate::common::{eventually, same};

const POSTGRESQL_SCHEMA: &str = r#"
    CREATE EXTENSION citext; CREATE SCHEMA "Odd ""one"""; CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TYPE pair AS (a int, b text);
    CREATE TABLE things (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name citext UNIQUE, big text, weight real, exact numeric,
        at timestamptz, span interval, raw bytea, doc jsonb, tags text[], mood mood, pair pair, twice int GENERATED ALWAYS AS (id * 2) STORED);
    ALTER TABLE things ALTER big SET STORAGE EXTERNAL;
    CREATE TABLE "Odd ""one"""."a.b" ("select" citext PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, big text);
    CREATE TABLE keyless (doc json, spot point, n int); ALTER TABLE keyless REPLICA IDENTITY FULL;
    CREATE TABLE parts (id int, day int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
    CREATE TABLE early PARTITION OF parts FOR VALUES FROM (0) TO (10); CREATE TABLE late PARTITION OF parts DEFAULT;
    CREATE TABLE audit (id serial PRIMARY KEY, thing int REFERENCES things ON DELETE CASCADE); CREATE TABLE scratch (id int PRIMARY KEY);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audit (thing) VALUES (NEW.id); RETURN NEW; END $$;
    CREATE TRIGGER noting AFTER INSERT ON things FOR EACH ROW EXECUTE FUNCTION note();
    CREATE FUNCTION tally() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM things';
    CREATE VIEW names AS SELECT name FROM things; CREATE MATERIALIZED VIEW moods AS SELECT 1 AS one;
    CREATE TABLE secrets (id int PRIMARY KEY); INSERT INTO secrets VALUES (1); ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
    ALTER DATABASE app SET search_path = public, "Odd ""one""""#;
const POSTGRESQL_CHANGES: &str = r#"
    INSERT INTO things (name, big, weight, exact, at, span, raw, doc, tags, mood, pair) VALUES
        ('Åsa N', repeat('x', 90000), 0.1234567891, 1.500, '2020-02-29 23:59:59.999999+05', '-1 year 2 days', '\x005c27', '{"a": [1.0]}',
         '{"a,b",NULL}', 'high', '(1,"x y")'), (E'tab\t\\N N', NULL, 'NaN', NULL, 'infinity', NULL, '', 'null', '{}', NULL, NULL);
    UPDATE things SET weight = weight * 3; UPDATE things SET id = DEFAULT WHERE name = 'gone'; INSERT INTO things (name) VALUES ('brief');
    DELETE FROM things WHERE name = 'brief';
    INSERT INTO "a.b" VALUES ('Key N', DEFAULT, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n));
    UPDATE "a.b" SET n = DEFAULT; UPDATE "a.b" SET "select" = upper("select");
    INSERT INTO keyless VALUES ('{}', '(1,2)', NULL), ('{}', '(1,2)', NULL), ('{}', '(1,2)', NULL);
    UPDATE keyless SET n = N WHERE ctid = (SELECT min(ctid) FROM keyless WHERE n IS NULL);
    DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless WHERE n IS NULL);
    INSERT INTO parts VALUES (N, 1); UPDATE parts SET day = day + 5; INSERT INTO scratch VALUES (-N); TRUNCATE scratch;
    INSERT INTO scratch SELECT generate_series(1, 3000 + N); CREATE TEMP TABLE passing (id int)"#;
const POSTGRESQL_ROWS: &str = r#"SET TimeZone = UTC; SELECT md5(t::text) FROM things t ORDER BY 1; SELECT md5(t::text) FROM "a.b" t ORDER BY 1;
    SELECT t::text FROM keyless t ORDER BY 1; SELECT tableoid::regclass, * FROM parts ORDER BY 2; SELECT * FROM audit ORDER BY 1;
    SELECT count(*) FROM scratch; SELECT * FROM moods; SELECT count(*), tally() FROM names; SELECT last_value FROM audit_id_seq"#;

const MYSQL_SCHEMA: &str = "\
    CREATE TABLE things (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(40) UNIQUE, old VARCHAR(9) CHARSET latin1, big LONGBLOB, weight FLOAT, \
    exact DECIMAL(30, 9), at TIMESTAMP(6) NULL, day DATE, flags BIT(10), doc JSON, mood ENUM('2', '1'), spot POINT, wide VARCHAR(9) CHARSET utf16, \
    twice INT AS (length(name)) VIRTUAL, hidden INT INVISIBLE DEFAULT 7); \
    CREATE TABLE `a.b ``c` (`select` INT); CREATE TABLE scratch (id INT PRIMARY KEY); \
    CREATE TABLE audit (id INT AUTO_INCREMENT PRIMARY KEY, thing INT, FOREIGN KEY (thing) REFERENCES things (id) ON DELETE CASCADE); \
    CREATE TRIGGER noting AFTER INSERT ON things FOR EACH ROW INSERT INTO audit (thing) VALUES (NEW.id); \
    CREATE FUNCTION tally() RETURNS INT READS SQL DATA RETURN (SELECT count(*) FROM things); \
    CREATE VIEW z_names AS SELECT name, tally() AS n FROM things; CREATE VIEW names AS SELECT name FROM z_names; \
    CREATE TABLE ticks (id INT AUTO_INCREMENT PRIMARY KEY); CREATE EVENT ticking ON SCHEDULE EVERY 1 SECOND DO INSERT INTO ticks VALUES ()";
const MYSQL_CHANGES: &str = "\
    SET sql_mode = '', time_zone = '+05:00'; \
    INSERT INTO things (name, old, big, weight, exact, at, day, flags, doc, mood, spot, wide) VALUES \
    ('Åsa ''\\\\ N', 'é', repeat(x'00275cff', 400000), 0.1234567891, 1.5, '2020-02-29 23:59:59.999999', '0000-00-00', b'0000100111', \
     '{\"a\": [1.5, \"é\\\\n\"]}', '1', Point(1, 2), 'ü'''), ('empty N', '', '', NULL, NULL, NULL, NULL, NULL, 'null', 'none', NULL, ''); \
    UPDATE things SET weight = weight * 3, hidden = N; INSERT INTO things (name) VALUES ('brief'); DELETE FROM things WHERE name = 'brief'; \
    INSERT INTO `a.b ``c` VALUES (1), (1), (1); UPDATE `a.b ``c` SET `select` = N + 1 WHERE `select` = 1 LIMIT 1; \
    BEGIN; INSERT INTO scratch VALUES (-N); SAVEPOINT s; INSERT INTO scratch VALUES (0); ROLLBACK TO s; COMMIT; TRUNCATE scratch; \
    INSERT INTO scratch SELECT id FROM things; ANALYZE TABLE things; CREATE TEMPORARY TABLE passing (id INT)";
const MYSQL_ROWS: &str = "\
    SELECT id, name, hex(old), sha2(big, 256), weight + 0e0, exact, unix_timestamp(at), concat(day), flags + 0, doc, mood + 0, st_astext(spot), \
    hex(wide), twice, hidden FROM things ORDER BY id; SELECT * FROM `a.b ``c` ORDER BY 1; SELECT * FROM audit ORDER BY 1; \
    SELECT * FROM scratch ORDER BY 1; SELECT count(*), tally() FROM names";

async fn change(it: &Importing, round: u32) {
    let changes = if it.group.engine == Mysql { MYSQL_CHANGES } else { POSTGRESQL_CHANGES };
    let words = changes.split_inclusive(|c: char| !c.is_alphanumeric() && c != '\\');
    let numbered = words.map(|word| {
        if word.len() == 2 && word.starts_with('N') { word.replace('N', &round.to_string()) } else { word.into() }
    });
    it.source.user.run(&numbered.collect::<String>()).await.unwrap();
}

async fn rows(server: &Target) -> String {
    server.run(if server.engine == Mysql { MYSQL_ROWS } else { POSTGRESQL_ROWS }).await.unwrap()
}

pub async fn a_live_source_moves_in(engine: Engine, versions: [&str; 2]) {
    let mut it = Importing::start(engine, versions, Setup::default(), 3, true).await;
    it.source.user.run(if engine == Mysql { MYSQL_SCHEMA } else { POSTGRESQL_SCHEMA }).await.unwrap();
    change(&it, 1).await;
    let source = it.source.user.clone();
    let ledger = Ledger::start(move || source.clone()).await;
    it.order(|_| {});
    let following = it.await_step(Following, "proven").await;
    assert!(
        following.proven_at.is_some() && following.tables == following.tables_copied && following.tables > 5,
        "{following:?}"
    );
    assert!(it.group.user("writer").connect().await.is_err(), "no client may enter yet");
    change(&it, 2).await;

    let former = it.group.primary();
    it.group.crash(former);
    change(&it, 3).await;
    it.group.await_primary_other_than(former).await;
    it.group.start_agent(former);
    it.await_step(Following, "").await;
    it.source.restart().await;
    change(&it, 4).await;
    it.group.await_whole().await;
    let expected = rows(&it.source.user).await;

    it.order(|orders| orders.goal = ImportGoal::CutOver);
    if engine == Mysql {
        it.await_step(Refused, "set its read_only to ON yourself").await;
        it.source.beside().run("GRANT SYSTEM_VARIABLES_ADMIN ON *.* TO mover").await.unwrap();
    }
    let completed = it.await_step(Completed, "").await;
    assert_eq!(completed.proven_at, following.proven_at, "nothing may have been copied again");
    it.source.restart().await;
    assert!(it.source.superuser.run("INSERT INTO scratch VALUES (-9)").await.is_err(), "the source must stay closed");
    let [writer, reader] = ["writer", "reader"].map(|name| it.group.user(name));
    assert_eq!(rows(&writer).await, expected);
    let members: Vec<_> = it.group.addresses.values().map(|address| reader.at(*address)).collect();
    ledger.verify(&members).await;

    may(&writer, &["INSERT INTO things (name) VALUES ('new')", "ALTER TABLE things ADD COLUMN more INT"]).await;
    assert_eq!(
        reader.run("SELECT count(*) FROM audit JOIN things ON things.id = thing WHERE name = 'new'").await.unwrap(),
        "1"
    );
    may_not(&reader, &["DELETE FROM things"]).await;
    if engine == Postgresql {
        assert_eq!(
            reader.run("SELECT count(*) FROM secrets; SELECT to_regrole('dbop_import')").await.unwrap(),
            "0\nNULL"
        );
        it.source.beside().run("ALTER DATABASE app ALLOW_CONNECTIONS true").await.unwrap();
        assert_eq!(it.source.leftovers().await, "");
    } else {
        let ticks = reader.run("SELECT count(*) FROM ticks").await;
        eventually("the event runs here", 10, async || {
            same(reader.run("SELECT count(*) FROM ticks").await != ticks, true)
        })
        .await;
    }
}

pub async fn what_cannot_work_is_said_and_the_source_is_left_alone(engine: Engine, version: &str) {
    let mut it = Importing::start(engine, [version; 2], Setup::default(), 1, false).await;
    if engine == Mysql {
        it.source.beside().run("GRANT SYSTEM_VARIABLES_ADMIN ON *.* TO mover").await.unwrap();
    }
    let (schema, cures, unlogged): (_, &[&str], _) = match engine {
        Postgresql => (
            "CREATE TABLE t (id int); CREATE UNLOGGED TABLE u (id int PRIMARY KEY); SELECT lo_from_bytea(77, 'large')",
            &[
                "wal_level = logical",
                "max_slot_wal_keep_size",
                "ALTER TABLE public.t REPLICA IDENTITY FULL",
                "public.u SET LOGGED",
                "large objects",
            ],
            "",
        ),
        Mysql => (
            "CREATE TABLE t (id int); CREATE TABLE u (id int) ENGINE = MyISAM",
            &["gtid_mode", "ALTER TABLE `app`.`u` ENGINE = InnoDB"],
            "SET sql_log_bin = 0; ",
        ),
    };
    it.source.user.run(&format!("{schema}; INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)")).await.unwrap();
    it.order(|_| {});
    let refusal = it.await_step(Refused, cures[0]).await.message;
    assert!(cures.iter().all(|cure| refusal.contains(cure)), "{refusal}");
    assert_eq!(it.source.leftovers().await, "");

    let cure = if engine == Mysql {
        "ALTER TABLE u ENGINE = InnoDB"
    } else {
        "ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE u SET LOGGED; SELECT lo_unlink(77)"
    };
    it.source.user.run(cure).await.unwrap();
    it.source.flags = Plain::flags_for_following(engine);
    it.source.flags.extend((engine == Postgresql).then(|| "--max_prepared_transactions=1".into()));
    it.source.restart().await;
    it.await_step(Following, "").await;
    // On PostgreSQL this changes the rows past the log, and leaves the schema as it looked.
    let change =
        if engine == Mysql { "ALTER TABLE t MODIFY id BIGINT" } else { "ALTER TABLE t ALTER id TYPE int USING id * 1" };
    it.source.user.run(change).await.unwrap();
    it.await_step(Failed, "schema has changed").await;
    eventually("nothing is left at the source", 20, async || same(it.source.leftovers().await, "")).await;

    // The proof finds a difference, wherever it comes from.
    it.order(|orders| orders.attempt = "2".into());
    it.await_step(Following, "again").await;
    let here = it.group.superuser(0);
    here.run(&format!(
        "{unlogged}BEGIN{}; UPDATE t SET id = 5; COMMIT",
        if engine == Mysql { "" } else { " READ WRITE" }
    ))
    .await
    .unwrap();
    let forget =
        "UPDATE database_operator.managed SET note = replace(note, 'provenAt', 'forgotten') WHERE kind = 'import'";
    let forget = if engine == Mysql { forget.into() } else { format!("BEGIN READ WRITE; {forget}; COMMIT") };
    here.in_database(if engine == Mysql { "mysql" } else { "postgres" }).run(&forget).await.unwrap();
    it.source.restart().await;
    let failure = it.await_step(Failed, "differ").await.message;
    assert!(failure.contains(if engine == Mysql { "`app`.`t`;" } else { "app.public.t;" }), "{failure}");

    it.order(|orders| orders.attempt = "3".into());
    it.await_step(Following, "again").await;
    let obstacle = hold_up_cutover(&it).await;
    it.order(|orders| orders.goal = ImportGoal::CutOver);
    it.await_step(CuttingOver, "").await;
    it.order(|orders| orders.goal = ImportGoal::Follow);
    it.await_step(Following, "").await;
    match obstacle {
        Some(session) => drop(session),
        None => drop(it.source.user.run("ROLLBACK PREPARED 'held'").await.unwrap()),
    }
    it.source.user.run("INSERT INTO t VALUES (3)").await.expect("the source must be open again");
    assert!(it.group.user("writer").connect().await.is_err());
    it.order(|orders| orders.goal = ImportGoal::Abandon);
    it.await_step(Abandoned, "").await;
    assert_eq!(it.source.leftovers().await, "");

    it.source
        .user
        .run(if engine == Mysql {
            "ALTER TABLE u ENGINE = MyISAM"
        } else {
            "ALTER TABLE u SET UNLOGGED; SELECT lo_from_bytea(77, 'large')"
        })
        .await
        .unwrap();
    it.order(|orders| (orders.goal, orders.is_offline, orders.attempt) = (ImportGoal::Follow, true, "4".into()));
    assert!(it.await_step(Completed, "as it was").await.proven_at.is_some());
    assert_eq!(it.group.user("reader").run("SELECT sum(id) FROM t; SELECT id FROM u").await.unwrap(), "4\n2");
    if engine == Postgresql {
        assert_eq!(it.group.user("reader").run("SELECT convert_from(lo_get(77), 'UTF8')").await.unwrap(), "large");
    }
    it.source.user.run("INSERT INTO t VALUES (4)").await.unwrap();
}

/// Lets a cutover begin, and keeps it from ending. MySQL's obstacle lasts as long as its session.
async fn hold_up_cutover(it: &Importing) -> Option<Session> {
    if it.group.engine == Postgresql {
        it.source.user.run("BEGIN; INSERT INTO t VALUES (100); PREPARE TRANSACTION 'held'").await.unwrap();
        return None;
    }
    let mut holder = it.source.user.connect().await.unwrap();
    holder.run("LOCK TABLES t WRITE").await.unwrap();
    Some(holder)
}
