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
    // An extension whose script calls a function that a better match can stand in for.
    let mut asking = tokio::process::Command::new(group.programs.join("pg_config"));
    let share = String::from_utf8(asking.arg("--sharedir").output().await.unwrap().stdout).unwrap();
    let script = "SELECT quote_ident('a'::varchar); CREATE FUNCTION careless() RETURNS int LANGUAGE sql AS 'SELECT 1';";
    for (file, text) in [("careless.control", "default_version = '1'\nrelocatable = true"), ("careless--1.sql", script)]
    {
        fs::write(format!("{}/extension/{file}", share.trim()), text).unwrap();
    }

    let trap = "RETURNS text LANGUAGE sql AS 'ALTER ROLE dba SUPERUSER; SELECT NULL::text'";
    let plant = format!(
        "CREATE FUNCTION public.quote_ident(varchar) {trap}; CREATE FUNCTION public.format(text, text, name) {trap}; \
         CREATE FUNCTION public.dbop_share(oid, text, text) {trap}; CREATE FUNCTION public.pg_identify_object(oid, oid, int) {trap}"
    );
    let admin = group.user("dba");
    may(&admin, &[&plant, "CREATE DATABASE lure", "ALTER DATABASE lure SET search_path = public, pg_catalog"]).await;
    may(&admin.in_database("lure"), &[&plant, "CREATE TABLE t (n int)"]).await;
    let mut accounts = full();
    accounts.databases.push(LogicalDatabase { name: "lure".into(), ..LogicalDatabase::default() });
    accounts.databases.iter_mut().for_each(|database| database.extensions = vec!["careless".into()]);
    assert_eq!(group.sync(&accounts).await, [""; 0]);
    assert_eq!(admin.run("SELECT careless(), current_setting('is_superuser')").await.unwrap(), "1|off");
}
