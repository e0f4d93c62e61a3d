//! What runs with the rights of the user who made it.

use database_operator::api::Privileges::{Admin, Readonly, Readwrite};
use database_operator::engine::accounts::Accounts;

use super::{apply, gives, team};
use crate::accounts::{login, may, may_not};
use crate::common::group::Group;
use crate::common::{LOGIN_REFUSED, eventually, refused, same};

pub async fn a_reader_runs_one_only_when_granted(group: &Group) {
    let [maker, other, reader] = apply(group, &team("routines", Readwrite)).await;
    let body = "LANGUAGE sql AS 'INSERT INTO t VALUES (1)'";
    let function = format!("CREATE OR REPLACE FUNCTION f() RETURNS void SECURITY DEFINER {body}");
    let others = format!(
        "CREATE PROCEDURE p() SECURITY DEFINER {body}; CREATE FUNCTION late() RETURNS void {body}; \
         GRANT EXECUTE ON FUNCTION late TO other; ALTER FUNCTION late SECURITY DEFINER; \
         CREATE FUNCTION plain() RETURNS int LANGUAGE sql AS 'SELECT 1'"
    );
    may(&maker, &["CREATE TABLE t (n int)", &function, &others]).await;
    let calls = ["SELECT f()", "CALL p()", "SELECT late()"];
    may_not(&reader, &calls).await;
    may(&reader, &["SELECT plain()"]).await;
    may(&other, &calls).await;

    may(&maker, &["GRANT EXECUTE ON FUNCTION f TO PUBLIC", "GRANT EXECUTE ON PROCEDURE p TO reader", &function]).await;
    apply(group, &team("routines", Readwrite)).await;
    may(&reader, &calls[..2]).await;
}

const MADE: [&str; 8] = [
    "CREATE TABLE t (n int, s varbinary(9)); CREATE TABLE ticks (n int); CREATE TABLE app.audit (n int)",
    "CREATE FUNCTION twice(n int) RETURNS int RETURN 2 * n",
    "CREATE TRIGGER second BEFORE INSERT ON t FOR EACH ROW SET NEW.n = twice(NEW.n)",
    // The same text means something else under other settings.
    "SET NAMES latin1, sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT'; \
     CREATE TRIGGER first BEFORE INSERT ON t FOR EACH ROW PRECEDES second SET NEW.n = NEW.\"n\" + 1, NEW.s = 'é' || 1",
    "CREATE TRIGGER audited AFTER INSERT ON t FOR EACH ROW INSERT INTO app.audit VALUES (NEW.n)",
    "CREATE PROCEDURE put(n int) INSERT INTO t (n) VALUES (n)",
    "CREATE VIEW v AS SELECT n, twice(n) AS m, hex(s) AS s FROM t",
    "CREATE EVENT tick ON SCHEDULE EVERY 1 SECOND DO INSERT INTO ticks VALUES (1); \
     CREATE EVENT off ON SCHEDULE EVERY 1 SECOND DISABLE DO DELETE FROM ticks",
];

pub async fn what_a_user_made_outlasts_its_rights(group: &Group) {
    let mut accounts = team("made", Readwrite);
    let [maker, other, reader] = apply(group, &accounts).await;
    may(&maker, &MADE).await;
    may(&other, &["CREATE TRIGGER third BEFORE INSERT ON t FOR EACH ROW SET NEW.n = NEW.n + 100"]).await;
    may(&group.superuser(group.primary()), &["GRANT EXECUTE ON FUNCTION made.twice TO reader"]).await;
    may(&other, &["ALTER DATABASE made COLLATE latin1_bin"]).await;
    let all_works = async || {
        gives(&other, "DELETE FROM v; DELETE FROM ticks; CALL put(1); SELECT * FROM v", "104|208|C3A931").await;
        gives(&reader, "SELECT twice(m) FROM v", "416").await;
        eventually("the event runs", 15, async || same(reader.run("SELECT count(*) > 0 FROM ticks").await?, "1")).await;
        gives(&other, "SELECT status FROM information_schema.events WHERE event_name = 'off'", "DISABLED").await;
    };
    all_works().await;

    accounts.logins[0] = login("maker", Readwrite, &["made"]);
    apply(group, &accounts).await;
    all_works().await;
    may_not(&maker, &["SELECT * FROM app.audit"]).await;

    apply(group, &team("made", Readonly)).await;
    all_works().await;
    may_not(&maker, &["CALL put(1)", "DELETE FROM v", "DELETE FROM t"]).await;

    let replica = group.superuser(group.replicas()[0]).in_database("made");
    let kept = "SELECT definer, database_collation, @@collation_database FROM information_schema.routines WHERE routine_name = 'twice'";
    let handed_over = "dbop_of_maker@localhost|utf8mb4_0900_ai_ci|latin1_bin";
    eventually("the replica has the same", 30, async || same(replica.run(kept).await?, handed_over)).await;

    // An admin's rights are global, and a removed user keeps its own.
    apply(group, &team("made", Admin)).await;
    may(&maker, &["DROP PROCEDURE put", MADE[5]]).await;
    accounts.logins.remove(0);
    apply(group, &accounts).await;
    all_works().await;
    apply(group, &team("made", Readonly)).await;
    all_works().await;

    // As the release left what a demoted user had made.
    let broken = "DROP PROCEDURE put; CREATE DEFINER = maker PROCEDURE put(n int) INSERT INTO t (n) VALUES (n)";
    for maker in [login("maker", Readonly, &[]), login("maker", Admin, &["app"])] {
        let accounts = Accounts { logins: [&[maker], &accounts.logins[..]].concat(), ..accounts.clone() };
        apply(group, &accounts).await;
        may(&group.superuser(group.primary()).in_database("made"), &[broken]).await;
        apply(group, &accounts).await;
        all_works().await;
    }

    group.switch_over(group.replicas()[0]).await;
    let other = group.user("other").in_database("made");
    gives(&other, "DELETE FROM v; DELETE FROM ticks; CALL put(1); SELECT * FROM v", "104|208|C3A931").await;
    eventually("the event runs", 15, async || same(other.run("SELECT count(*) > 0 FROM ticks").await?, "1")).await;
    may(&other, &["DROP DATABASE made"]).await;
}

pub async fn nothing_is_dropped_that_cant_be_made_again(group: &Group) {
    let [maker, other, _] = apply(group, &team("stale", Readwrite)).await;
    let stale = "CREATE TABLE t (n int, gone int); CREATE TRIGGER g BEFORE DELETE ON t FOR EACH ROW SET @a = OLD.gone; \
                 CREATE TABLE was (n int); CREATE VIEW v AS SELECT n FROM was; DROP TABLE was; ALTER TABLE t DROP gone";
    may(&maker, &[stale]).await;
    let is_held_up = async |cause: &str| {
        let refusals = group.sync(&team("stale", Readonly)).await.concat();
        assert!(refusals.contains("the trigger stale.g of maker") && refusals.contains(cause), "{refusals}");
        gives(&other, "SELECT definer FROM information_schema.triggers WHERE trigger_name = 'g'", "maker@%").await;
        refused(maker.run("SELECT 1").await, LOGIN_REFUSED).unwrap();
    };
    is_held_up("Unknown column").await;

    may(&other, &["ALTER TABLE t ADD gone int"]).await;
    let mut busy = other.connect().await.unwrap();
    busy.run("BEGIN; INSERT INTO t VALUES (1, 1)").await.unwrap();
    is_held_up("Lock wait timeout").await;
    busy.run("COMMIT").await.unwrap();

    // A sync that is cut short between the drop and the creation leaves its note, from which the next one goes on.
    let superuser = group.superuser(group.primary()).in_database("database_operator");
    let keep = "CREATE TABLE kept LIKE managed; \
                CREATE TRIGGER keep AFTER DELETE ON managed FOR EACH ROW REPLACE INTO kept VALUES (OLD.kind, OLD.name, OLD.note)";
    may(&superuser, &[keep]).await;
    apply(group, &team("stale", Readonly)).await;
    let cut_short = "DROP TRIGGER keep; INSERT INTO managed SELECT * FROM kept WHERE kind = 'definers'; DROP TABLE kept; \
                     DROP TRIGGER stale.g";
    may(&superuser, &[cut_short]).await;
    apply(group, &team("stale", Readonly)).await;
    gives(&other, "DELETE FROM t; SELECT @a", "1").await;
    may(&maker, &["SELECT * FROM t"]).await;
}

pub async fn an_open_transaction_holds_up_only_the_maker(group: &Group) {
    let [maker, other, _] = apply(group, &team("busy", Readwrite)).await;
    let superuser = group.superuser(group.primary()).in_database("database_operator");
    let mut busy = other.connect().await.unwrap();
    let is_held_up = async |object: &str| {
        let refusals = group.sync(&team("busy", Readonly)).await.concat();
        assert!(refusals.contains(object) && refusals.contains("Lock wait timeout"), "{refusals}");
        gives(&superuser, "SELECT kind FROM managed WHERE kind IN ('definers', 'collation')", "").await;
    };
    may(&maker, &["CREATE TABLE t (n int); CREATE FUNCTION f() RETURNS int RETURN 1"]).await;
    may(&maker, &["CREATE EVENT e ON SCHEDULE EVERY 1 DAY DO DELETE FROM t"]).await;
    may(&superuser, &["ALTER DEFINER = other EVENT busy.e ENABLE"]).await;
    busy.run("BEGIN; SELECT f() FROM (SELECT count(*) FROM t) counted").await.unwrap();
    is_held_up("the function busy.f of maker").await;
    busy.run("COMMIT").await.unwrap();

    // The database gets its earlier collation for a moment, which waits for all its tables.
    let changes =
        "DROP FUNCTION busy.f; ALTER DEFINER = maker EVENT busy.e ENABLE; ALTER DATABASE busy COLLATE latin1_bin";
    may(&superuser, &[changes]).await;
    busy.run("BEGIN; INSERT INTO t VALUES (1)").await.unwrap();
    is_held_up("the event busy.e of maker").await;
    busy.run("COMMIT").await.unwrap();

    // A sync that is cut short in that moment leaves its note.
    let keep = "CREATE TABLE kept LIKE managed; \
                CREATE TRIGGER keep AFTER DELETE ON managed FOR EACH ROW REPLACE INTO kept VALUES (OLD.kind, OLD.name, OLD.note)";
    may(&superuser, &[keep]).await;
    apply(group, &team("busy", Readonly)).await;
    gives(&other, "SELECT @@collation_database", "latin1_bin").await;
    let cut_short = "DROP TRIGGER keep; INSERT INTO managed SELECT * FROM kept WHERE kind = 'collation'; DROP TABLE kept; \
                     ALTER DATABASE busy COLLATE utf8mb4_0900_ai_ci";
    may(&superuser, &[cut_short]).await;
    apply(group, &team("busy", Readonly)).await;
    gives(&other, "SELECT @@collation_database", "latin1_bin").await;
}
