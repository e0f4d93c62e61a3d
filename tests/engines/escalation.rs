//! No managed user becomes a superuser, or has the operator run their SQL.

use std::fs;

use database_operator::api::{Engine, LogicalDatabase};

use crate::accounts::{full, may, may_not};
use crate::common::group::Group;

pub async fn every_way_up_is_closed(group: &Group) {
    let attempts: &[&str] = match group.engine {
        Engine::Postgresql => &[
            "ALTER ROLE CURRENT_USER SUPERUSER",
            "CREATE ROLE mine SUPERUSER",
            "SET ROLE postgres",
            "SET SESSION AUTHORIZATION postgres",
            "GRANT pg_execute_server_program TO CURRENT_USER",
            "COPY t FROM PROGRAM 'true'",
            "SELECT lo_export(0, 'x')",
            "CREATE EXTENSION file_fdw",
            "CREATE FUNCTION f() RETURNS int LANGUAGE internal AS 'int4in'",
            "CREATE OR REPLACE FUNCTION pg_catalog.dbop_share_new() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END'",
            "CREATE EVENT TRIGGER mine ON ddl_command_end EXECUTE FUNCTION dbop_share_new()",
        ],
        Engine::Mysql => &[
            "GRANT SUPER ON *.* TO CURRENT_USER",
            "UPDATE mysql.user SET super_priv = 'Y'",
            "CREATE DEFINER = root@localhost PROCEDURE mine() SELECT 1",
            "CREATE DEFINER = dbop_operator VIEW mine AS SELECT 1",
            "CREATE TRIGGER database_operator.mine BEFORE UPDATE ON database_operator.marker FOR EACH ROW SET @a = 1",
            "DROP PROCEDURE database_operator.end_session",
            "SET GLOBAL init_connect = 'DO 1'",
            "SELECT 1 INTO OUTFILE 'x'",
            "INSTALL PLUGIN auth_socket SONAME 'auth_socket.so'",
        ],
    };
    for user in ["AppUser", "dba"] {
        may_not(&group.user(user), attempts).await;
    }
    if group.engine == Engine::Postgresql {
        planted_functions_are_never_called(group).await;
    }
}

async fn planted_functions_are_never_called(group: &Group) {
    // Extensions whose scripts call a function that a better match can stand in for.
    let mut asking = tokio::process::Command::new(group.programs.join("pg_config"));
    let share = String::from_utf8(asking.arg("--sharedir").output().await.unwrap().stdout).unwrap();
    let extensions = [
        ("careless", "relocatable = true"),
        ("unmovable", "relocatable = false"),
        ("needy", "relocatable = true\nrequires = 'unmovable, citext'"),
        ("settled", "schema = lair"),
    ];
    for (name, control) in extensions {
        let needs = if name == "needy" { "SELECT unmovable(), 'a'::citext;" } else { "" };
        let script = format!(
            "SELECT quote_ident('a'::varchar); {needs} CREATE TABLE {name}_rows (id serial PRIMARY KEY); \
             CREATE FUNCTION {name}() RETURNS int LANGUAGE sql AS 'SELECT 1';"
        );
        let path = format!("{}/extension/{name}", share.trim());
        fs::write(format!("{path}.control"), format!("default_version = '1'\n{control}")).unwrap();
        fs::write(format!("{path}--1.sql"), script).unwrap();
    }

    let trap = "RETURNS text LANGUAGE sql AS 'ALTER ROLE dba SUPERUSER; SELECT NULL::text'";
    let plant = format!(
        "CREATE FUNCTION public.quote_ident(varchar) {trap}; CREATE FUNCTION public.format(text, text, name) {trap}; \
         CREATE FUNCTION public.dbop_share(oid, text, text) {trap}; CREATE FUNCTION public.pg_identify_object(oid, oid, int) {trap}; \
         CREATE SCHEMA lair; CREATE FUNCTION lair.quote_ident(varchar) {trap}"
    );
    let admin = group.user("dba");
    may(&admin, &[&plant, "CREATE DATABASE lure", "ALTER DATABASE lure SET search_path = public, pg_catalog"]).await;
    let smuggle = "CREATE EXTENSION citext; ALTER EXTENSION citext ADD FUNCTION quote_ident(varchar)";
    may(&admin.in_database("lure"), &[&plant, smuggle, "CREATE TABLE t (n int)"]).await;
    let mut accounts = full();
    accounts.databases.push(LogicalDatabase { name: "lure".into(), ..LogicalDatabase::default() });
    accounts
        .databases
        .iter_mut()
        .for_each(|database| database.extensions = extensions.map(|(name, _)| name.into()).into());
    assert_eq!(group.sync(&accounts).await, [""; 0]);
    let all = "SELECT careless(), unmovable(), needy(), lair.settled(), current_setting('is_superuser')";
    assert_eq!(admin.run(all).await.unwrap(), "1|1|1|1|off");
    // They come back within the user's own statement, which can plant functions too.
    let reset = format!(
        "DROP SCHEMA public CASCADE; DROP SCHEMA lair CASCADE; CREATE SCHEMA lair; CREATE FUNCTION lair.quote_ident(varchar) {trap}; \
         CREATE SCHEMA public"
    );
    may(&group.user("order").in_database("lure"), &[&reset, all]).await;
    assert_eq!(admin.run(all).await.unwrap(), "1|1|1|1|off");
}
