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

    may(&maker, &["SELECT dbop_take_over(NULL)"]).await;
    for (user, rows) in [(&maker, "3|3"), (&other, "1|3")] {
        gives(user, "SELECT count(*), total() FROM notes", rows).await;
    }
    gives(&reader, "SELECT count(*) FROM all_notes", "3").await;
}
