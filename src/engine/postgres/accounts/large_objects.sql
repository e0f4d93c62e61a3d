-- Lets large objects follow the users' privileges, as tables do.
--
-- No trigger fires for a new one, and only its owner may unlink it. So the database checks no single object's
-- privileges, and what a user may do with all of them follows from the functions that it may call.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_share_large_objects() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reading regprocedure[] := '{"lo_open(oid, integer)", lo_get(oid), "lo_get(oid, bigint, integer)"}';
    writing regprocedure[] := '{lo_create(oid), lo_creat(integer), "lo_from_bytea(oid, bytea)", "lo_put(oid, bigint, bytea)",
        "lowrite(integer, bytea)", "lo_truncate(integer, integer)", "lo_truncate64(integer, bigint)", lo_unlink(oid)}';
    functions text := array_to_string(reading || writing, ', ');
    changers regrole := to_regrole(quote_ident(dbop_role('change')));
    holder regrole;
BEGIN
    IF EXISTS (SELECT FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase
               WHERE datname = current_database() AND setrole = 0 AND 'lo_compat_privileges=on' = ANY (setconfig))
       AND NOT has_function_privilege('public', 'lo_unlink(oid)', 'EXECUTE')
       AND has_function_privilege(changers, 'lo_unlink(oid)', 'EXECUTE') IS NOT false THEN
        RETURN;
    END IF;
    EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', functions);
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %I', array_to_string(reading, ', '), dbop_role('read'));
    FOR holder IN
        SELECT quote_ident(dbop_role('write'))::regrole UNION SELECT changers WHERE changers IS NOT NULL
        -- A role made by hand goes on using its own. A managed user may have been a writer once.
        UNION SELECT lomowner FROM (SELECT DISTINCT lomowner FROM pg_largeobject_metadata) owners
              WHERE NOT pg_has_role(lomowner, dbop_role('write'), 'MEMBER') AND NOT pg_has_role(lomowner, dbop_role('read'), 'MEMBER')
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', functions, holder);
    END LOOP;
    EXECUTE format('ALTER DATABASE %I SET lo_compat_privileges = on', current_database());
    -- pg_dump leaves out what the server began with. Another server must not get these privileges.
    DELETE FROM pg_init_privs WHERE classoid = 'pg_proc'::regclass AND objoid = ANY ((reading || writing)::oid[]);
    INSERT INTO pg_init_privs SELECT oid, tableoid, 0, 'i', proacl FROM pg_proc WHERE oid = ANY ((reading || writing)::oid[]);
END $$;
