-- Creates an extension so that its script, which runs as the superuser, can't meet anything that a user made.
--
-- The script looks for functions and types in its own schema and in those of the extensions that it needs. For the
-- length of the transaction each of those schemas is renamed, and an empty one that no other session can see stands in.

-- The extensions that the spec declares for this database.
CREATE TABLE IF NOT EXISTS pg_catalog.dbop_extensions (name name PRIMARY KEY);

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

-- Also creates those that it needs. They go into public, unless they name another schema.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_create_extension(extension name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    control record;
    needed oid[];
    schemas name[];
    originals regnamespace[];
    stand_in regnamespace;
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = extension) THEN
        RETURN;
    END IF;
    SELECT v.schema, v.requires INTO control
    FROM pg_available_extensions e JOIN pg_available_extension_versions v ON (v.name, v.version) = (e.name, default_version)
    WHERE e.name = extension;
    PERFORM dbop_create_extension(required) FROM unnest(control.requires) required;
    needed := ARRAY(
        WITH RECURSIVE needs AS (
            SELECT oid FROM pg_extension WHERE extname = ANY (control.requires)
            UNION SELECT refobjid FROM needs JOIN pg_depend ON objid = needs.oid
                  WHERE classid = 'pg_extension'::regclass AND refclassid = classid
        ) TABLE needs);
    -- Its owner must not move one of them to another schema meanwhile.
    PERFORM FROM pg_extension WHERE oid = ANY (needed) FOR UPDATE;
    schemas := ARRAY(
        SELECT nspname FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace WHERE e.oid = ANY (needed)
        UNION VALUES ('public'::name), (coalesce(control.schema, 'public')) EXCEPT VALUES ('pg_catalog'::name));

    FOR i IN 1 .. cardinality(schemas) LOOP
        originals[i] := to_regnamespace(quote_ident(schemas[i]));
        IF originals[i] IS NOT NULL THEN
            EXECUTE format('ALTER SCHEMA %I RENAME TO %I', schemas[i], 'dbop_' || gen_random_uuid());
        END IF;
        EXECUTE format('CREATE SCHEMA %I', schemas[i]);
        PERFORM dbop_move(originals[i], quote_ident(schemas[i])::regnamespace, needed);
    END LOOP;

    EXECUTE format('CREATE EXTENSION %I SCHEMA %I', extension, coalesce(control.schema, 'public'));

    FOR i IN 1 .. cardinality(schemas) LOOP
        CONTINUE WHEN originals[i] IS NULL;
        stand_in := quote_ident(schemas[i]);
        PERFORM dbop_move(stand_in, originals[i], NULL);
        EXECUTE format('DROP SCHEMA %s', stand_in);
        EXECUTE format('ALTER SCHEMA %s RENAME TO %I', originals[i], schemas[i]);
    END LOOP;
END $$;
