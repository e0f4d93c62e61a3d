//! PostgreSQL's row security binds as on a plain server, although the writers share their tables.

use database_operator::api::Privileges::{Readonly, Readwrite};

use super::{apply, gives, team};
use crate::accounts::{login, may, may_not};
use crate::common::group::Group;
use crate::common::refused;

/// In the order of a dump, which turns row security on last.
const NOTES: &str = "\
    CREATE TABLE notes (id serial PRIMARY KEY, who text DEFAULT current_user); \
    CREATE FUNCTION total() RETURNS bigint LANGUAGE sql SECURITY DEFINER AS 'SELECT count(*) FROM notes'; \
    CREATE VIEW all_notes AS SELECT id FROM notes; \
    INSERT INTO notes (who) VALUES ('other'), ('reader'), ('nobody'); \
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY; \
    CREATE POLICY own ON notes USING (who = current_user)";
const COUNT: &str = "SELECT count(*) FROM notes";

pub async fn a_policy_binds_all_but_the_maker(group: &Group) {
    let [maker, other, reader] = apply(group, &team("rows", Readwrite)).await;
    may(&maker, &[NOTES]).await;
    for (user, rows) in [(&other, "1"), (&reader, "1"), (&maker, "3")] {
        gives(user, COUNT, rows).await;
    }
    refused(other.run("INSERT INTO notes (who) VALUES ('maker')").await, &["row-level security"]).unwrap();
    gives(&other, "DELETE FROM notes WHERE who <> 'other' RETURNING id", "").await;
    // A view or a routine reads as the user who made it.
    gives(&other, "SELECT count(*), total() FROM all_notes", "3|3").await;
    gives(&other, "CREATE VIEW mine AS SELECT id FROM notes; SELECT count(*) FROM mine", "1").await;
    gives(&other, "CREATE TABLE copied AS SELECT id FROM notes; SELECT count(*) FROM copied", "1").await;

    let migration = [
        "CREATE INDEX CONCURRENTLY by_who ON notes (who)",
        "DO $$ BEGIN EXECUTE 'ALTER TABLE no' || 'tes ADD dynamic int'; END $$",
        "CREATE OR REPLACE VIEW all_notes AS SELECT id, who FROM notes",
        "CREATE TEMP TABLE scratch AS SELECT id FROM notes; CREATE INDEX ON scratch (id); SELECT * FROM scratch",
        "CREATE POLICY narrow ON notes AS RESTRICTIVE USING (who <> 'nobody')",
        "COMMENT ON TABLE notes IS 'altered'",
        "DROP INDEX CONCURRENTLY by_who",
    ];
    may(&other, &migration).await;
    let altered =
        "ALTER TABLE notes ADD n serial; INSERT INTO notes DEFAULT VALUES; SELECT current_user, count(*) FROM notes";
    gives(&other, altered, "other|2").await;
    let mut session = other.connect().await.unwrap();
    refused(session.run("ALTER TABLE notes ADD n int").await, &["already exists"]).unwrap();
    assert_eq!(session.run(COUNT).await.unwrap(), "2", "a failed statement must give the role back");
    may_not(&reader, &["ALTER TABLE notes DISABLE ROW LEVEL SECURITY", "SET ROLE dbop_alter_rows"]).await;
    // As pg_dump reads.
    gives(&other, &format!("SET ROLE dbop_alter_rows; SET row_security = off; {COUNT}"), "4").await;
    gives(&maker, &format!("SET row_security = off; {COUNT}"), "4").await;
    gives(&maker, &format!("BEGIN; ALTER TABLE notes FORCE ROW LEVEL SECURITY; {COUNT}; ROLLBACK"), "0").await;

    // It is the table's maker that counts, not who turns row security on.
    may(&maker, &["CREATE TABLE jobs AS SELECT 1 AS n"]).await;
    may(&other, &["ALTER TABLE jobs ENABLE ROW LEVEL SECURITY"]).await;
    gives(&other, "TABLE jobs", "").await;
    gives(&maker, "TABLE jobs", "1").await;

    apply(group, &team("rows", Readonly)).await;
    may_not(&maker, &["DELETE FROM notes", "ALTER TABLE notes ADD late int"]).await;
    gives(&maker, COUNT, "0").await;
    gives(&other, "SELECT count(*), total() FROM notes", "2|4").await;
    apply(group, &team("rows", Readwrite)).await;
    gives(&maker, COUNT, "4").await;

    may_not(&reader, &["SELECT dbop_take_over('maker')"]).await;
    may(&other, &["SELECT dbop_take_over('maker')"]).await;
    gives(&other, COUNT, "4").await;
    gives(&maker, COUNT, "0").await;
    gives(&maker, &format!("ALTER TABLE notes OWNER TO CURRENT_USER; {COUNT}"), "4").await;
    may(&other, &["DROP TABLE notes CASCADE"]).await;
}

pub async fn a_sequence_can_be_attached(group: &Group) {
    let [maker, other, reader] = apply(group, &team("serials", Readwrite)).await;
    may(&maker, &[NOTES, "ALTER TABLE notes ADD n int; CREATE TABLE plain (n int)"]).await;
    let moves = [
        "CREATE SEQUENCE s; ALTER SEQUENCE s OWNED BY notes.n",
        "ALTER SEQUENCE s OWNED BY plain.n",
        "DO $$ BEGIN EXECUTE 'ALTER SEQUENCE s OWNED BY no' || 'tes.n'; END $$",
        "ALTER SEQUENCE s OWNED BY NONE",
        "ALTER SEQUENCE IF EXISTS missing OWNED BY notes.n",
    ];
    for user in [&maker, &other] {
        for statement in moves {
            gives(user, &format!("{statement}; {COUNT}"), if user.user == "maker" { "3" } else { "1" }).await;
            may(&other, &["SELECT nextval('s')"]).await;
        }
        may(user, &["DROP SEQUENCE s"]).await;
    }
    may_not(&reader, &["ALTER SEQUENCE notes_id_seq OWNED BY notes.n"]).await;

    let directory = tempfile::tempdir().unwrap();
    for command in ["pg_dump -Fc -f dump", "pg_restore --clean --exit-on-error -d serials dump"] {
        let (program, arguments) = command.split_once(' ').unwrap();
        let mut tool = tokio::process::Command::new(group.programs.join(program));
        tool.args(arguments.split(' ')).current_dir(directory.path());
        tool.envs([("PGHOST", &maker.host), ("PGUSER", &maker.user), ("PGPASSWORD", &maker.password)]);
        let output = tool.env("PGDATABASE", "serials").output().await.unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    }
    gives(&other, "INSERT INTO notes DEFAULT VALUES; SELECT count(*), max(id), total() FROM notes", "2|4|4").await;
    gives(&maker, COUNT, "4").await;
}

pub async fn a_writer_by_hand_can_be_taken_off(group: &Group) {
    let accounts = team("hand", Readwrite);
    let [maker, other, _] = apply(group, &accounts).await;
    let (superuser, etl) = (group.superuser(0), group.user("etl").in_database("hand"));
    let role = format!("CREATE ROLE etl LOGIN PASSWORD '{}' IN ROLE dbop_write_hand", etl.password.replace('\'', "''"));
    may(&superuser, &[&role, "GRANT CONNECT ON DATABASE hand TO etl"]).await;
    may(&maker, &[NOTES]).await;
    may(&etl, &["CREATE TABLE loads (n int); ALTER TABLE loads ENABLE ROW LEVEL SECURITY"]).await;
    apply(group, &accounts).await;
    let writes = ["INSERT INTO notes DEFAULT VALUES", "INSERT INTO loads VALUES (1)", "COMMENT ON TABLE notes IS 'x'"];
    may(&etl, &writes).await;

    may(&superuser, &["REVOKE dbop_write_hand FROM etl"]).await;
    apply(group, &accounts).await;
    may_not(&etl, &writes).await;
    may(&other, &["ALTER TABLE loads ADD m int"]).await;
}

/// The release kept no note of who made a table, so none of the writers of that time may lose sight of its rows.
pub async fn a_released_database_comes_over(group: &Group) {
    let superuser = group.superuser(0).in_database("postgres");
    let roles = "CREATE ROLE dbop_write_old ROLE maker, other; CREATE ROLE dbop_read_old ROLE reader; \
                 REVOKE ALL ON DATABASE old FROM PUBLIC; GRANT ALL ON DATABASE old TO dbop_write_old; \
                 GRANT CONNECT ON DATABASE old TO dbop_read_old; \
                 INSERT INTO database_operator.managed SELECT 'database', datname, oid FROM pg_database WHERE datname = 'old'";
    may(&superuser, &["CREATE DATABASE old", roles]).await;
    may(&superuser.in_database("old"), &[include_str!("../../fixtures/sharing-1.sql")]).await;
    may(&group.user("maker").in_database("old"), &[NOTES]).await;

    let mut accounts = team("old", Readwrite);
    let [maker, other, reader] = apply(group, &accounts).await;
    may_not(&reader, &["SELECT total()"]).await;
    accounts.logins.push(login("later", Readwrite, &[]));
    apply(group, &accounts).await;
    let later = group.user("later").in_database("old");
    for (user, rows) in [(&maker, "3|3"), (&other, "3|3"), (&later, "0|3")] {
        gives(user, "SELECT count(*), total() FROM notes", rows).await;
    }
    may(&later, &["ALTER TABLE notes ADD n int"]).await;
    // What a writer makes from now on sees what that writer sees.
    for (user, rows) in [(&maker, "3|3|3"), (&other, "3|3|3"), (&later, "0|0|0")] {
        let name = &user.user;
        let made = format!(
            "CREATE VIEW v_{name} AS {COUNT}; CREATE MATERIALIZED VIEW m_{name} AS {COUNT}; REFRESH MATERIALIZED VIEW m_{name}; \
             CREATE FUNCTION f_{name}() RETURNS bigint LANGUAGE sql SECURITY DEFINER AS '{COUNT}'"
        );
        may(user, &[&made]).await;
        gives(user, &format!("SELECT * FROM v_{name}, m_{name}, f_{name}()"), rows).await;
    }

    may(&maker, &["SELECT dbop_take_over(NULL)"]).await;
    gives(&other, "SELECT * FROM v_maker, v_other", "3|1").await;
    for (user, rows) in [(&maker, "3|3"), (&other, "1|3")] {
        gives(user, "SELECT count(*), total() FROM notes", rows).await;
    }
    gives(&reader, "SELECT count(*) FROM all_notes", "3").await;
}
