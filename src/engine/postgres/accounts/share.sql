-- Gives what a writer makes to the role of the database's writers, and lets its readers read it.
--
-- These scripts are installed together in each managed database, with dbop_role(kind), which names its roles. All
-- goes into pg_catalog, which pg_dump leaves out, so that dumps load anywhere.

-- Who made each object, since its owner no longer tells. The writers' own role stands for a maker who isn't known.
CREATE TABLE IF NOT EXISTS pg_catalog.dbop_made (
    classid oid,
    objid oid,
    maker oid NOT NULL,
    -- dbop_guard_definers() has been here, so whoever may run this routine was granted that on purpose.
    is_guarded boolean NOT NULL DEFAULT false,
    PRIMARY KEY (classid, objid)
);

-- The writers, whether managed or given the role by hand. A membership through another role of ours doesn't count,
-- since those are given to the writers.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_writers() RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE members (oid) AS (
        SELECT to_regrole(quote_ident(dbop_role('write')))::oid
        UNION SELECT member FROM members JOIN pg_auth_members ON roleid = members.oid
              WHERE NOT starts_with(pg_get_userbyid(member), 'dbop_')
    )
    SELECT oid FROM members JOIN pg_roles USING (oid) WHERE NOT rolsuper AND NOT starts_with(rolname, 'dbop_')
$$;

-- Lets the runtime users, if there are any, change a table's rows or draw from a sequence.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_grant_changes(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    changers regrole := to_regrole(quote_ident(dbop_role('change')));
BEGIN
    IF changers IS NULL THEN
        RETURN;
    ELSIF (SELECT relkind FROM pg_class WHERE oid = relation) = 'S' THEN
        EXECUTE format('GRANT USAGE, UPDATE ON SEQUENCE %s TO %s', relation, changers);
    ELSE
        EXECUTE format('GRANT INSERT, UPDATE, DELETE ON %s TO %s', relation, changers);
    END IF;
END $$;

-- Such a sequence changes owner with its table.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_is_column_sequence(class oid, object oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_class c JOIN pg_depend ON (classid, objid) = (c.tableoid, c.oid)
                   WHERE (c.tableoid, c.oid) = (class, object) AND relkind = 'S' AND deptype IN ('a', 'i'))
$$;

-- Lets a table's former owner go on drawing from its columns' sequences.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_grant_sequences(class oid, object oid, grantee name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sequence regclass;
BEGIN
    FOR sequence IN
        SELECT oid FROM pg_depend d JOIN pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
        WHERE (refclassid, refobjid) = (class, object) AND relkind = 'S'
    LOOP
        EXECUTE format('GRANT ALL ON SEQUENCE %s TO %I', sequence, grantee);
    END LOOP;
END $$;

-- Gives one object to `heir`, and each kind of user its privileges on it.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_share_object(class oid, object oid, heir name, made_by oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    writers name := dbop_role('write');
    made record := pg_identify_object(class, object, 0);
    kind text := CASE class WHEN 'pg_proc'::regclass THEN 'routine' WHEN 'pg_statistic_ext'::regclass THEN 'statistics'
                            ELSE made.type END;
    follows_table boolean := kind = 'sequence' AND dbop_is_column_sequence(class, object);
BEGIN
    IF kind = 'schema' THEN
        EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', made.identity, dbop_role('read'));
    ELSIF class = 'pg_class'::regclass THEN
        EXECUTE format('GRANT SELECT ON %s TO %I', made.identity, dbop_role('read'));
        PERFORM dbop_grant_changes(object);
    END IF;
    IF NOT follows_table THEN
        EXECUTE format('ALTER %s %s OWNER TO %I', kind, made.identity, heir);
    END IF;
    IF follows_table OR (NOT starts_with(heir, 'dbop_') AND class IN ('pg_class'::regclass, 'pg_namespace'::regclass)) THEN
        EXECUTE format('GRANT ALL ON %s %s TO %I', CASE WHEN kind IN ('schema', 'sequence') THEN kind END, made.identity, writers);
    END IF;
    IF NOT starts_with(heir, 'dbop_') THEN
        PERFORM dbop_grant_sequences(class, object, writers);
    END IF;
    INSERT INTO dbop_made VALUES (class, object, made_by) ON CONFLICT (classid, objid) DO UPDATE SET maker = made_by;
EXCEPTION WHEN insufficient_privilege OR wrong_object_type OR feature_not_supported THEN
    -- The user's own statement must not fail for it.
    NULL;
END $$;

-- Shares what `holder` owns, as made by `made_by`. Unless `anywhere`, that leaves out schemas which are not yet
-- the writers'.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_share(holder oid, made_by oid, anywhere boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    writers name := dbop_role('write');
    made record;
BEGIN
    FOR made IN
        WITH owned AS MATERIALIZED (
            SELECT classid, objid FROM pg_shdepend d
            WHERE refclassid = 'pg_authid'::regclass AND refobjid = holder AND deptype = 'o'
              AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
              AND classid = ANY ('{pg_namespace, pg_class, pg_type, pg_proc, pg_collation, pg_conversion, pg_operator,
                                   pg_statistic_ext, pg_ts_config, pg_ts_dict, pg_publication}'::regclass[])
              -- A maker's own role keeps what dbop_place() gave it.
              AND (holder = made_by OR NOT EXISTS (SELECT FROM dbop_made WHERE (classid, objid) = (d.classid, d.objid)))
              AND NOT (classid = 'pg_class'::regclass
                       AND EXISTS (SELECT FROM pg_class WHERE oid = objid AND relpersistence = 't'))
        )
        SELECT owned.*, to_regnamespace(object.schema) AS schema
        FROM owned, pg_identify_object(owned.classid, owned.objid, 0) object
        WHERE NOT starts_with(coalesce(object.schema, ''), 'pg_')
        ORDER BY object.type <> 'schema', object.type <> 'sequence'
    LOOP
        CONTINUE WHEN NOT has_schema_privilege(writers, made.schema, 'CREATE')
                      AND NOT (anywhere AND dbop_is_shared_schema(made.schema));
        PERFORM dbop_share_object(made.classid, made.objid, writers, made_by);
    END LOOP;
END $$;

-- Everybody may run a new routine, and one with SECURITY DEFINER would let a reader write. So each of those is closed
-- to all but the writers and the runtime users, once.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_guard_definers(actor oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    writers name := dbop_role('write');
    callers text := concat_ws(', ', quote_ident(writers), to_regrole(quote_ident(dbop_role('change'))));
    routine regprocedure;
BEGIN
    FOR routine IN
        SELECT p.oid FROM pg_proc p JOIN pg_roles r ON r.oid = proowner
        WHERE prosecdef AND NOT rolsuper AND NOT pg_is_other_temp_schema(pronamespace)
          AND (pg_has_role(proowner, writers, 'MEMBER') OR EXISTS (SELECT FROM dbop_made WHERE (classid, objid) = (p.tableoid, p.oid)))
          AND NOT EXISTS (SELECT FROM dbop_made WHERE (classid, objid) = (p.tableoid, p.oid) AND is_guarded)
    LOOP
        EXECUTE format('REVOKE EXECUTE ON ROUTINE %s FROM PUBLIC', routine);
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', routine, callers);
        INSERT INTO dbop_made VALUES ('pg_proc'::regclass, routine, actor, true)
        ON CONFLICT (classid, objid) DO UPDATE SET is_guarded = true;
    END LOOP;
END $$;

-- It acts as the superuser, so it takes nothing from its caller but the names of objects, and those quoted.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_share_new() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    actor oid;
    borrowed name := dbop_role('alter');
BEGIN
    -- Our own statements come here too.
    IF current_setting('dbop.is_sharing', true) = 'on' THEN
        RETURN;
    END IF;
    IF tg_tag = 'DROP EXTENSION' THEN
        PERFORM dbop_tell_of_missing_extensions();
    END IF;
    IF tg_tag !~ '^(CREATE|ALTER|SELECT INTO)' THEN
        RETURN;
    END IF;
    PERFORM set_config('dbop.is_sharing', 'on', true);
    actor := dbop_actor();
    IF actor IS NOT NULL THEN
        IF EXISTS (SELECT FROM pg_shdepend WHERE refclassid = 'pg_authid'::regclass AND deptype = 'o'
                                             AND refobjid = to_regrole(quote_ident(borrowed))) THEN
            EXECUTE format('REASSIGN OWNED BY %I TO %s', borrowed, actor::regrole);
        END IF;
        PERFORM dbop_share(actor, actor, false);
    END IF;
    IF actor IS NULL OR EXISTS (SELECT FROM pg_auth_members WHERE member = to_regrole(quote_ident(dbop_role('write')))) THEN
        PERFORM dbop_adopt(classid, objid, actor) FROM pg_event_trigger_ddl_commands() WHERE NOT in_extension;
    END IF;
    IF tg_tag = 'CREATE EXTENSION' THEN
        PERFORM dbop_share_extensions();
    END IF;
    -- What a maker's SECURITY DEFINER routine creates belongs to the maker's own role at first.
    PERFORM dbop_share(own, maker, false) FROM dbop_own_roles();
    -- This reads whole catalogs, which the plain tables and indexes of a large dump must not wait for.
    IF EXISTS (
        SELECT FROM pg_event_trigger_ddl_commands()
             LEFT JOIN LATERAL (SELECT * FROM pg_class WHERE (tableoid, oid) = (classid, objid) LIMIT 1) relation ON true
        WHERE classid = 'pg_proc'::regclass OR relrowsecurity OR relkind IN ('v', 'm')
           OR (relkind IN ('r', 'p', 'S') AND starts_with(pg_get_userbyid(relowner), 'dbop_own_'))
    -- What dbop_lend_tables() lent must come back, even if the statement found no sequence and did nothing.
    ) OR (tg_tag = 'ALTER SEQUENCE' AND EXISTS (SELECT FROM dbop_own_roles())) THEN
        PERFORM dbop_place(actor);
    END IF;
    IF tg_tag = 'CREATE SCHEMA' AND EXISTS (
        SELECT FROM pg_event_trigger_ddl_commands() WHERE object_type = 'schema' AND object_identity = 'public'
    ) THEN
        PERFORM dbop_furnish_public();
    END IF;
    PERFORM set_config('dbop.is_sharing', '', true);
END $$;

-- The writer whose session this is, if it is a writer's. Within SECURITY DEFINER, current_user doesn't tell.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_actor() RETURNS oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid FROM pg_roles
    WHERE rolname = CASE WHEN current_setting('role') ~ '^(none$|dbop_)' THEN session_user
                         ELSE current_setting('role')::name END
      AND NOT rolsuper AND pg_has_role(oid, dbop_role('write'), 'MEMBER')
$$;
