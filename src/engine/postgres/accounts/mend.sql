-- Brings back what a managed database must have, after a user's tool or a person took it away.

-- It writes only if something is missing.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_mend_privileges() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    writers regrole := quote_ident(dbop_role('write'));
    readers regrole := quote_ident(dbop_role('read'));
BEGIN
    IF (SELECT datdba FROM pg_database WHERE datname = current_database()) <> writers THEN
        EXECUTE format('ALTER DATABASE %I OWNER TO %s', current_database(), writers);
    END IF;
    IF to_regnamespace('public') IS NULL THEN
        CREATE SCHEMA public;
        GRANT USAGE ON SCHEMA public TO PUBLIC;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'public' AND nspowner = writers
                     AND has_schema_privilege(writers, oid, 'CREATE') AND has_schema_privilege(writers, oid, 'USAGE')
                     AND has_schema_privilege(readers, oid, 'USAGE')) THEN
        EXECUTE format('ALTER SCHEMA public OWNER TO %s', writers);
        EXECUTE format('GRANT ALL ON SCHEMA public TO %s', writers);
        EXECUTE format('GRANT USAGE ON SCHEMA public TO %s', readers);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_default_acl WHERE defaclrole = writers AND defaclnamespace = 0) THEN
        EXECUTE format('ALTER DEFAULT PRIVILEGES FOR ROLE %s GRANT USAGE ON SCHEMAS TO %s', writers, readers);
        EXECUTE format('ALTER DEFAULT PRIVILEGES FOR ROLE %s GRANT SELECT ON TABLES TO %s', writers, readers);
        EXECUTE format('ALTER DEFAULT PRIVILEGES FOR ROLE %s GRANT SELECT ON SEQUENCES TO %s', writers, readers);
    END IF;
    IF NOT (has_database_privilege(writers, current_database(), 'CONNECT')
            AND has_database_privilege(writers, current_database(), 'CREATE')
            AND has_database_privilege(writers, current_database(), 'TEMPORARY')
            AND has_database_privilege(readers, current_database(), 'CONNECT')) THEN
        EXECUTE format('GRANT ALL ON DATABASE %I TO %s', current_database(), writers);
        EXECUTE format('GRANT CONNECT ON DATABASE %I TO %s', current_database(), readers);
    END IF;
    PERFORM dbop_share_large_objects();
END $$;

-- Gives the runtime users what is there already, when the database gets its first. They inherit from the readers.
-- They get no temporary tables: a SECURITY DEFINER routine would find those first, and run their triggers as a writer.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_admit_changers() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    writers regrole := quote_ident(dbop_role('write'));
    changers regrole := to_regrole(quote_ident(dbop_role('change')));
    routine regprocedure;
BEGIN
    IF changers IS NULL OR EXISTS (SELECT FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclrole = writers AND grantee = changers) THEN
        RETURN;
    END IF;
    EXECUTE format('ALTER DEFAULT PRIVILEGES FOR ROLE %s GRANT INSERT, UPDATE, DELETE ON TABLES TO %s', writers, changers);
    EXECUTE format('ALTER DEFAULT PRIVILEGES FOR ROLE %s GRANT USAGE, UPDATE ON SEQUENCES TO %s', writers, changers);
    PERFORM dbop_grant_changes(oid) FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'f', 'S') AND relpersistence <> 't'
      AND has_table_privilege(writers, oid, 'UPDATE') AND has_table_privilege(changers, oid, 'SELECT');
    FOR routine IN
        SELECT oid FROM pg_proc p JOIN dbop_made ON (classid, objid) = (p.tableoid, p.oid)
        WHERE is_guarded AND has_function_privilege(writers, oid, 'EXECUTE')
    LOOP
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', routine, changers);
    END LOOP;
END $$;

-- Runs within CREATE SCHEMA public. A tool that resets a database so goes on to its migrations at once.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_furnish_public() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    extension name;
BEGIN
    GRANT USAGE ON SCHEMA public TO PUBLIC;
    PERFORM dbop_mend_privileges();
    -- A script could meet the session's temporary objects, so then the extensions are left to the operator.
    IF EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()) THEN
        RETURN;
    END IF;
    FOR extension IN SELECT name FROM dbop_extensions LOOP
        BEGIN
            PERFORM dbop_create_extension(extension, NULL);
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING 'the declared extension % could not be created: %', extension, SQLERRM;
        END;
    END LOOP;
END $$;

-- The agent watches only the catalogs that all databases share. This grant changes nothing but a row's version there.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_tell_of_missing_extensions() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT name FROM dbop_extensions EXCEPT SELECT extname FROM pg_extension) THEN
        EXECUTE format('GRANT CONNECT ON DATABASE %I TO %I', current_database(), dbop_role('read'));
    END IF;
END $$;

-- The operator calls this at each sync, once the users have their rights. It writes only if something is amiss.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_mend(extensions jsonb, private name[], users name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM dbop_mend_privileges();
    PERFORM dbop_unseat_former_writers();
    DELETE FROM dbop_extensions e WHERE NOT extensions @> jsonb_build_array(e);
    INSERT INTO dbop_extensions SELECT * FROM jsonb_populate_recordset(NULL::dbop_extensions, extensions) ON CONFLICT DO NOTHING;
    IF private <> dbop_private_schemas() THEN
        EXECUTE format('CREATE OR REPLACE FUNCTION pg_catalog.dbop_private_schemas() RETURNS name[] LANGUAGE sql STABLE AS %L',
                       format('SELECT %L::pg_catalog.name[]', private));
    END IF;
    PERFORM dbop_share_extensions();
    PERFORM dbop_admit_changers();
    DELETE FROM dbop_made m WHERE NOT EXISTS (
        SELECT FROM pg_shdepend WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                                  AND (classid, objid) = (m.classid, m.objid));
    PERFORM dbop_share(writer, writer, false) FROM dbop_writers() writer
    WHERE EXISTS (SELECT FROM pg_shdepend WHERE refclassid = 'pg_authid'::regclass AND refobjid = writer AND deptype = 'o');
    -- A role that was made by hand and then declared must not keep an owner's rights.
    PERFORM dbop_share(owner, owner, true)
    FROM (SELECT DISTINCT refobjid FROM pg_shdepend
          WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND deptype = 'o') owners (owner)
    WHERE pg_get_userbyid(owner) = ANY (users);
    PERFORM dbop_place(NULL);
    PERFORM dbop_seat_writers();
END $$;
