//! PostgreSQL: privileges cover what the superuser and roles made by hand have made, before or after.

use database_operator::api::Privileges::{Readwrite, Runtime};

use super::{apply, gives, team};
use crate::accounts::{login, may, may_not};
use crate::common::group::Group;
use crate::common::sql::Target;

/// One of each kind, in the schema `shop`.
const OBJECTS: &str = "\
    CREATE SCHEMA shop; CREATE TYPE shop.mood AS ENUM ('ok'); CREATE TYPE shop.pair AS (a int); CREATE SEQUENCE shop.q; \
    CREATE DOMAIN shop.code AS text; CREATE TYPE shop.span AS RANGE (subtype = float8); \
    CREATE FUNCTION shop.put() RETURNS name LANGUAGE sql SECURITY DEFINER AS 'SELECT current_user'; \
    CREATE AGGREGATE shop.tally(*) (sfunc = int8inc, stype = int8, initcond = 0); \
    CREATE TABLE shop.t (id serial PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY) PARTITION BY RANGE (id); \
    CREATE TABLE shop.part PARTITION OF shop.t DEFAULT; INSERT INTO shop.t DEFAULT VALUES; \
    CREATE VIEW shop.v AS SELECT id FROM shop.t; CREATE MATERIALIZED VIEW shop.m AS TABLE shop.v";
const MIGRATIONS: [&str; 6] = [
    "INSERT INTO shop.t DEFAULT VALUES; SELECT nextval('shop.q'), shop.put()",
    "ALTER TABLE shop.t ADD m int; CREATE INDEX ON shop.part (m)",
    "ALTER TYPE shop.mood ADD VALUE 'fine'",
    "ALTER TYPE shop.pair ADD ATTRIBUTE b int; ALTER DOMAIN shop.code SET NOT NULL; ALTER TYPE shop.span RENAME TO range",
    "ALTER SEQUENCE shop.q RESTART; ALTER AGGREGATE shop.tally(*) RENAME TO total",
    "CREATE TABLE shop.more (id int)",
];

async fn role_by_hand(group: &Group, name: &str, database: &str) -> Target {
    let role = group.user(name).in_database(database);
    let create = format!("CREATE ROLE {name} LOGIN PASSWORD '{}'", role.password.replace('\'', "''"));
    may(&group.superuser(0).in_database(database), &[&create, &format!("GRANT ALL ON DATABASE {database} TO {name}")])
        .await;
    role
}

async fn all_is_shared(writer: &Target, reader: &Target) {
    gives(reader, "SELECT count(*) FROM shop.t, shop.part, shop.v, shop.m, shop.q, shop.t_id_seq", "1").await;
    may_not(reader, &["DELETE FROM shop.t", "SELECT shop.put()", "SELECT nextval('shop.q')"]).await;
    may(writer, &MIGRATIONS).await;
    gives(writer, "SELECT rolsuper FROM pg_roles WHERE rolname = shop.put()", "f").await;
}

pub async fn they_are_shared_whenever_they_were_made(group: &Group) {
    for (database, is_by_hand, is_earlier) in
        [("a", false, true), ("b", true, true), ("c", false, false), ("d", true, false)]
    {
        let accounts = team(database, Readwrite);
        may(&group.superuser(0).in_database("postgres"), &[&format!("CREATE DATABASE {database}")]).await;
        if !is_earlier {
            apply(group, &accounts).await;
        }
        let maker = match is_by_hand {
            true => role_by_hand(group, &format!("former_{database}"), database).await,
            false => group.superuser(0).in_database(database),
        };
        may(&maker, &[OBJECTS]).await;
        if is_earlier {
            apply(group, &accounts).await;
        }
        let [writer, reader] = ["maker", "reader"].map(|name| group.user(name).in_database(database));
        all_is_shared(&writer, &reader).await;
        may(
            &maker,
            &["ALTER TABLE shop.t ADD own int; INSERT INTO shop.t DEFAULT VALUES; SELECT shop.put() FROM shop.v"],
        )
        .await;
        if is_by_hand {
            may_not(&maker, &["TABLE shop.more"]).await;
        }
        gives(&group.superuser(0).in_database(database), "SELECT * FROM dbop_unshared()", "").await;
    }
}

/// In the order of a dump that names its owners.
pub async fn their_row_security_binds_the_writers(group: &Group) {
    let [writer, _, reader] = apply(group, &team("loaded", Readwrite)).await;
    let (superuser, former) = (group.superuser(0).in_database("loaded"), role_by_hand(group, "former", "loaded").await);
    for (table, owner) in [("ours", "postgres"), ("theirs", "former")] {
        let dump = [
            format!(
                "SET session_replication_role = replica; CREATE TABLE {table} (id int, who text); ALTER TABLE {table} OWNER TO {owner}"
            ),
            format!(
                "CREATE SEQUENCE {table}_id; ALTER SEQUENCE {table}_id OWNER TO {owner}; ALTER SEQUENCE {table}_id OWNED BY {table}.id"
            ),
            format!("INSERT INTO {table} VALUES (1, 'maker'), (2, 'reader'), (3, 'nobody')"),
            format!(
                "CREATE POLICY own ON {table} USING (who = current_user); ALTER TABLE {table} ENABLE ROW LEVEL SECURITY"
            ),
        ];
        may(&superuser, &dump.each_ref().map(String::as_str)).await;
        gives(&writer, &format!("UPDATE {table} SET id = nextval('{table}_id') + 6 RETURNING id"), "7").await;
        gives(&reader, &format!("SELECT id FROM {table}"), "2").await;
    }
    gives(&former, "SELECT count(*) FROM theirs", "3").await;
    may(&writer, &["ALTER TABLE ours ADD n int"]).await;
}

pub async fn a_private_schema_and_a_monitors_helpers_are_left_alone(group: &Group) {
    let helper = "RETURNS bigint LANGUAGE sql SECURITY DEFINER AS 'SELECT count(*) FROM pg_authid WHERE rolsuper'";
    let superuser = group.superuser(0).in_database("watched");
    may(&superuser.in_database("postgres"), &["CREATE DATABASE watched"]).await;
    may(&superuser, &[&format!("CREATE SCHEMA monitor; CREATE FUNCTION monitor.f() {helper}")]).await;
    let mut accounts = team("watched", Readwrite);
    accounts.databases[1].private_schemas = vec!["audit".into()];
    let [writer, _, reader] = apply(group, &accounts).await;
    may(
        &superuser,
        &[&format!("CREATE SCHEMA audit; CREATE TABLE audit.t (n int); CREATE FUNCTION audit.f() {helper}")],
    )
    .await;
    may(&superuser, &["CREATE VIEW secrets AS SELECT rolpassword FROM pg_authid"]).await;
    apply(group, &accounts).await;
    gives(&superuser, "SELECT monitor.f(), audit.f()", "1|1").await;
    for user in [&writer, &reader] {
        may_not(user, &["SELECT monitor.f()", "TABLE audit.t", "TABLE secrets"]).await;
    }
}

pub async fn no_routine_of_theirs_lends_its_rights_to_a_writer(group: &Group) {
    let superuser = group.superuser(0).in_database("audited");
    may(&superuser.in_database("postgres"), &["CREATE DATABASE audited"]).await;
    let powerful = role_by_hand(group, "powerful", "audited").await;
    let logs = "LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN INSERT INTO public.log VALUES (current_user)";
    let audit = format!(
        "ALTER ROLE powerful CREATEROLE; GRANT ALL ON SCHEMA public TO powerful; CREATE TABLE log (who name); \
         CREATE TABLE t (n int); CREATE SCHEMA util; CREATE FUNCTION util.row() RETURNS trigger {logs}; RETURN NEW; END'; \
         CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION util.row(); \
         CREATE FUNCTION ddl() RETURNS event_trigger {logs}; END'; \
         CREATE EVENT TRIGGER audit ON ddl_command_end WHEN TAG IN ('COMMENT') EXECUTE FUNCTION ddl()"
    );
    may(&superuser, &[&audit]).await;
    may(&powerful, &["CREATE FUNCTION who() RETURNS name LANGUAGE sql SECURITY DEFINER AS 'SELECT current_user'"])
        .await;
    let [writer, ..] = apply(group, &team("audited", Readwrite)).await;
    may(&writer, &["TRUNCATE log; INSERT INTO t VALUES (1); COMMENT ON TABLE t IS 'c'; INSERT INTO log SELECT who()"])
        .await;
    gives(
        &writer,
        "SELECT count(*), bool_or(rolsuper OR rolcreaterole) FROM log JOIN pg_roles ON rolname = who",
        "3|f",
    )
    .await;
    may_not(&writer, &["ALTER FUNCTION ddl SECURITY INVOKER"]).await;
}

pub async fn a_table_of_theirs_can_be_migrated(group: &Group) {
    let superuser = group.superuser(0).in_database("legacy");
    may(&superuser.in_database("postgres"), &["CREATE DATABASE legacy"]).await;
    let former = role_by_hand(group, "legacy", "legacy").await;
    may(&superuser, &["CREATE SCHEMA s; GRANT ALL ON SCHEMA s TO legacy"]).await;
    let made = "CREATE TABLE s.p (id serial PRIMARY KEY); CREATE TABLE s.c (p int REFERENCES s.p); CREATE VIEW s.v AS TABLE s.c; \
                CREATE TABLE s.bound (id serial); ALTER TABLE s.bound ENABLE ROW LEVEL SECURITY";
    may(&former, &[made]).await;
    let mut accounts = team("legacy", Readwrite);
    let [maker, other, reader] = apply(group, &accounts).await;
    gives(&superuser, "SELECT * FROM dbop_unshared()", "").await;
    may(&maker, &["INSERT INTO s.p DEFAULT VALUES; INSERT INTO s.c VALUES (1); ALTER TABLE s.c ADD n serial"]).await;
    may(&reader, &["TABLE s.c_n_seq"]).await;
    may(&maker, &["ALTER TABLE s.p ENABLE ROW LEVEL SECURITY", "CREATE POLICY later ON s.p USING (id > 1)"]).await;
    may(&former, &["INSERT INTO s.p DEFAULT VALUES"]).await;
    gives(&maker, "TABLE s.p", "1\n2").await;
    gives(&other, "TABLE s.p", "2").await;
    if !database_operator::api::is_older(&group.state(0).version, "14") {
        may(&superuser, &["CREATE SCHEMA built_in; ALTER SCHEMA built_in OWNER TO pg_database_owner"]).await;
    }

    accounts.logins.push(login("legacy", Runtime, &["legacy"]));
    apply(group, &accounts).await;
    may(&former, &["DELETE FROM s.c"]).await;
    may_not(&former, &["DROP VIEW s.v", "ALTER TABLE s.c ADD m int", "DROP TABLE s.bound"]).await;
}

pub async fn large_objects_outlast_their_maker(group: &Group) {
    let mut accounts = team("large", Readwrite);
    let [maker, other, reader] = apply(group, &accounts).await;
    may(&maker, &["SELECT lo_from_bytea(7, 'hello')"]).await;
    accounts.logins.remove(0);
    apply(group, &accounts).await;
    gives(&reader, "SELECT convert_from(lo_get(7), 'UTF8')", "hello").await;
    let writes = [
        "SELECT lo_put(7, 0, 'j')",
        "SELECT lowrite(lo_open(7, 131072), 'j')",
        "SELECT lo_truncate(lo_open(7, 131072), 1)",
        "SELECT lo_unlink(7)",
    ];
    may_not(&reader, &writes).await;
    may(&other, &writes).await;
}
