-- Creates or updates an extension so that its script, which runs as the superuser, can't meet anything that a user made.
--
-- The script looks for functions and types in its own schema and in those of the extensions that it needs. For the
-- length of the transaction each of those schemas is renamed, and an empty one that no other session can see stands in.

-- The extensions that the spec declares for this database.
CREATE TABLE IF NOT EXISTS pg_catalog.dbop_extensions (name name PRIMARY KEY);
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'pg_catalog.dbop_extensions'::regclass AND attname = 'schema') THEN
        ALTER TABLE pg_catalog.dbop_extensions ADD schema name, ADD version name;
    END IF;
END $$;

-- Moves the `extensions` that are in the schema `source` to `target`. With NULL it moves all that is there.
-- ALTER EXTENSION would refuse, since a script may have written its schema's name into what it made. But here every
-- object ends up in a schema of the name that the script saw.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_move(source regnamespace, target regnamespace, extensions oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    content record;
    object record;
BEGIN
    FOR content IN
        SELECT classid, objid FROM pg_depend d
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = source AND deptype = 'n'
          AND classid <> 'pg_extension'::regclass
          -- A column's sequence moves with its table.
          AND NOT EXISTS (SELECT FROM pg_class c JOIN pg_depend s ON (s.classid, s.objid) = (c.tableoid, c.oid)
                          WHERE (c.tableoid, c.oid) = (d.classid, d.objid) AND relkind = 'S' AND s.deptype IN ('a', 'i'))
          AND (extensions IS NULL OR (
              EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (d.classid, d.objid) AND deptype = 'e'
                                              AND refobjid = ANY (extensions))
              -- A user who created a trusted extension can add functions of their own to it.
              AND NOT EXISTS (SELECT FROM pg_shdepend JOIN pg_roles r ON r.oid = refobjid
                              WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                                AND (classid, objid) = (d.classid, d.objid) AND deptype = 'o' AND NOT rolsuper)))
    LOOP
        -- Only now, since a function's name includes its types, which may have moved.
        object := pg_identify_object(content.classid, content.objid, 0);
        EXECUTE format('ALTER %s %s SET SCHEMA %s',
                       CASE content.classid WHEN 'pg_proc'::regclass THEN 'routine'
                                            WHEN 'pg_statistic_ext'::regclass THEN 'statistics' ELSE object.type END,
                       object.identity, target);
    END LOOP;
    WITH moved AS (
        UPDATE pg_extension SET extnamespace = target
        WHERE extnamespace = source AND (extensions IS NULL OR oid = ANY (extensions)) RETURNING tableoid, oid
    )
    UPDATE pg_depend SET refobjid = target FROM moved
    WHERE (classid, objid) = (moved.tableoid, moved.oid) AND refclassid = 'pg_namespace'::regclass;
END $$;

-- Runs `statement` with empty schemas in place of public, `home` and those of the `extensions` and all that they need.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_run_apart(statement text, home name, extensions name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    needed oid[];
    schemas name[];
    originals regnamespace[];
    stand_in regnamespace;
BEGIN
    needed := ARRAY(
        WITH RECURSIVE needs AS (
            SELECT oid FROM pg_extension WHERE extname = ANY (extensions)
            UNION SELECT refobjid FROM needs JOIN pg_depend ON objid = needs.oid
                  WHERE classid = 'pg_extension'::regclass AND refclassid = classid
        ) TABLE needs);
    -- Its owner must not move one of them to another schema meanwhile.
    PERFORM FROM pg_extension WHERE oid = ANY (needed) FOR UPDATE;
    schemas := ARRAY(
        SELECT nspname FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace WHERE e.oid = ANY (needed)
        UNION VALUES ('public'::name), (home) EXCEPT VALUES ('pg_catalog'::name));

    FOR i IN 1 .. cardinality(schemas) LOOP
        originals[i] := to_regnamespace(quote_ident(schemas[i]));
        IF originals[i] IS NOT NULL THEN
            EXECUTE format('ALTER SCHEMA %I RENAME TO %I', schemas[i], 'dbop_' || gen_random_uuid());
        END IF;
        EXECUTE format('CREATE SCHEMA %I', schemas[i]);
        PERFORM dbop_move(originals[i], quote_ident(schemas[i])::regnamespace, needed);
    END LOOP;

    EXECUTE statement;

    FOR i IN 1 .. cardinality(schemas) LOOP
        CONTINUE WHEN originals[i] IS NULL;
        stand_in := quote_ident(schemas[i]);
        PERFORM dbop_move(stand_in, originals[i], NULL);
        EXECUTE format('DROP SCHEMA %s', stand_in);
        EXECUTE format('ALTER SCHEMA %s RENAME TO %I', originals[i], schemas[i]);
    END LOOP;
END $$;

-- Creates a declared extension's schema unless it exists. One that the extension itself names stays the superuser's.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_create_schema(schema name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF schema IS NOT NULL AND to_regnamespace(quote_ident(schema)) IS NULL THEN
        EXECUTE format('CREATE SCHEMA %I AUTHORIZATION %I', schema, dbop_role('write'));
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO %I', schema, dbop_role('read'));
    END IF;
END $$;

-- Also creates those that it needs. They go where it goes, unless they or the spec name another schema.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_create_extension(extension name, beside name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    declared dbop_extensions := (SELECT e FROM dbop_extensions e WHERE name = extension);
    control record;
    home name;
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = extension) THEN
        RETURN;
    END IF;
    SELECT v.schema, v.requires INTO control
    FROM pg_available_extensions e JOIN pg_available_extension_versions v
         ON (v.name, v.version) = (e.name, coalesce(declared.version::text, default_version))
    WHERE e.name = extension;
    home := coalesce(declared.schema, control.schema, CASE WHEN declared.name IS NULL THEN beside END, 'public');
    PERFORM dbop_create_schema(declared.schema) WHERE control.schema IS NULL;
    PERFORM dbop_create_extension(required, CASE WHEN control.schema IS NULL THEN home END) FROM unnest(control.requires) required;
    PERFORM dbop_run_apart(concat(format('CREATE EXTENSION %I SCHEMA %I', extension, home),
                                  ' VERSION ' || quote_literal(declared.version)), home, control.requires);
    PERFORM dbop_share_extensions();
END $$;

-- An image whose version is older than the installed one has no way there, which is an error only if the spec asks for it.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_converge_extension(extension name, may_update boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    declared dbop_extensions := (SELECT e FROM dbop_extensions e WHERE name = extension);
    installed record;
    wanted text;
    requires name[];
BEGIN
    PERFORM dbop_create_extension(extension, NULL);
    SELECT extversion AS version, nspname AS schema INTO installed
    FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = extension;
    IF declared.schema <> installed.schema THEN
        PERFORM dbop_create_schema(declared.schema);
        EXECUTE format('ALTER EXTENSION %I SET SCHEMA %I', extension, declared.schema);
    END IF;
    wanted := coalesce(declared.version::text, (SELECT default_version FROM pg_available_extensions WHERE name = extension));
    IF NOT may_update OR wanted IS NULL OR wanted = installed.version THEN
        RETURN;
    END IF;
    IF declared.version IS NOT NULL OR EXISTS (
        SELECT FROM pg_extension_update_paths(extension) WHERE (source, target) = (installed.version, wanted) AND path IS NOT NULL
    ) THEN
        requires := (SELECT v.requires FROM pg_available_extension_versions v WHERE (name, version) = (extension, wanted));
        PERFORM dbop_create_extension(required, NULL) FROM unnest(requires) required;
        PERFORM dbop_run_apart(format('ALTER EXTENSION %I UPDATE TO %L', extension, wanted), 'public', requires || extension);
    END IF;
END $$;

-- A dump creates the schema of its extensions, which the spec has made already. So that schema steps aside for the
-- statement, and then takes the place of the new, empty one.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_step_aside() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was_sharing text := coalesce(current_setting('dbop.is_sharing', true), '');
    home name;
    aside name;
BEGIN
    IF was_sharing = 'on' THEN
        RETURN;
    END IF;
    PERFORM set_config('dbop.is_sharing', 'on', true);
    FOR home, aside IN SELECT DISTINCT schema, 'dbop_aside_' || md5(schema) FROM dbop_extensions WHERE schema !~ '^(public$|pg_)' LOOP
        IF tg_event = 'ddl_command_end' AND to_regnamespace(aside) IS NOT NULL THEN
            IF to_regnamespace(quote_ident(home)) IS NOT NULL THEN
                EXECUTE format('DROP SCHEMA %I', home);
            END IF;
            EXECUTE format('ALTER SCHEMA %I RENAME TO %I', aside, home);
        ELSIF tg_event = 'ddl_command_start' AND to_regnamespace(quote_ident(home)) IS NOT NULL
              AND current_query() ~* format('create\s+schema\s+"?%s"?\s*(;|$)', regexp_replace(home, '\W', '.', 'g')) THEN
            EXECUTE format('ALTER SCHEMA %I RENAME TO %I', home, aside);
        END IF;
    END LOOP;
    PERFORM set_config('dbop.is_sharing', was_sharing, true);
END $$;
