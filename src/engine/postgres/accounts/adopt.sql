-- Shares what the superuser, or a role made by hand, has made in a managed database.
--
-- The superuser's objects go to the writers. If its SECURITY DEFINER routines didn't go too, they would run a writer's
-- triggers as the superuser. Another role's objects go to a joint role, which has that role and the writers as its
-- members, so that the role goes on working.

-- The operator replaces this when the spec changes.
DO $$
BEGIN
    IF to_regproc('pg_catalog.dbop_private_schemas') IS NULL THEN
        CREATE FUNCTION pg_catalog.dbop_private_schemas() RETURNS name[] LANGUAGE sql STABLE AS 'SELECT ''{}''::name[]';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pg_catalog.dbop_is_shared_schema(schema oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    found record;
BEGIN
    SELECT nspname, rolsuper INTO found FROM pg_namespace n JOIN pg_roles r ON r.oid = nspowner WHERE n.oid = schema;
    IF found.nspname ~ '^(pg_|information_schema$)' OR found.nspname = ANY (dbop_private_schemas()) THEN
        RETURN false;
    END IF;
    RETURN NOT found.rolsuper OR found.nspname = 'public' OR NOT (
        -- An extension trusts what is in a schema of its own.
        EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_namespace'::regclass, schema, 'e'))
        OR EXISTS (SELECT FROM pg_extension WHERE extnamespace = schema AND NOT extrelocatable)
        -- A monitor or a pooler keeps helpers in such a schema, which need the superuser's rights and change nothing.
        OR ((SELECT coalesce(bool_and(prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
                                      AND pg_get_functiondef(oid) !~* '\m(insert|update|delete|merge|truncate)\M'), false)
             FROM pg_proc WHERE pronamespace = schema AND prosecdef AND oid >= 16384)
            AND NOT EXISTS (SELECT FROM pg_class WHERE relnamespace = schema AND relkind IN ('r', 'p'))));
END $$;

-- The objects that aren't shared yet. One that would show or do more under another owner keeps a hand-made one.
-- It has no search path of its own, so that a caller's condition on one object reaches the catalogs' indexes.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_unshared()
RETURNS TABLE (classid oid, objid oid, holder oid, keeps_holder boolean, is_joint boolean) LANGUAGE sql STABLE AS $$
    SELECT classid, objid, holder, is_bound OR NOT rolinherit, starts_with(rolname, 'dbop_joint_')
    FROM (
        SELECT tableoid, oid, nspowner, oid, false FROM pg_namespace
        UNION ALL SELECT tableoid, oid, relowner, relnamespace, relrowsecurity OR relkind IN ('v', 'm', 'f')
                  FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
        -- The owner of a routine in an untrusted language, or of one that our own statements fire, could act as the superuser.
        UNION ALL SELECT tableoid, oid, proowner, pronamespace, prosecdef FROM pg_proc
                  WHERE (prorettype <> 'event_trigger'::regtype OR prosecdef)
                    AND (prokind = 'a' OR prolang IN (SELECT oid FROM pg_language WHERE lanpltrusted))
        UNION ALL SELECT tableoid, oid, typowner, typnamespace, false FROM pg_type WHERE typtype IN ('c', 'd', 'e', 'r')
        UNION ALL SELECT tableoid, oid, collowner, collnamespace, false FROM pg_collation
        UNION ALL SELECT tableoid, oid, conowner, connamespace, false FROM pg_conversion
        UNION ALL SELECT tableoid, oid, oprowner, oprnamespace, false FROM pg_operator
        UNION ALL SELECT tableoid, oid, stxowner, stxnamespace, false FROM pg_statistic_ext
        UNION ALL SELECT tableoid, oid, cfgowner, cfgnamespace, false FROM pg_ts_config
        UNION ALL SELECT tableoid, oid, dictowner, dictnamespace, false FROM pg_ts_dict
    ) made (classid, objid, holder, schema, is_bound) JOIN pg_roles r ON r.oid = holder
    WHERE objid >= 16384 AND CASE
        WHEN starts_with(rolname, 'dbop_') AND NOT starts_with(rolname, 'dbop_joint_') THEN false
        -- A joint role's table can gain a sequence, or row security.
        WHEN starts_with(rolname, 'dbop_joint_') THEN classid = 'pg_class'::regclass
             AND (is_bound OR NOT EXISTS (SELECT FROM dbop_made m WHERE (m.classid, m.objid) = (made.classid, made.objid)))
        -- An extension's member, or a part of another object, such as a table's row type.
        WHEN EXISTS (SELECT FROM pg_depend d WHERE (d.classid, d.objid, d.objsubid) = (made.classid, made.objid, 0)
                       AND (deptype = 'e' OR (deptype = 'i' AND d.classid <> 'pg_class'::regclass))) THEN false
        WHEN NOT rolsuper AND EXISTS (SELECT FROM dbop_made m WHERE (m.classid, m.objid, maker) = (made.classid, made.objid, holder))
             AND (is_bound OR NOT rolinherit OR dbop_is_column_sequence(classid, objid)) THEN false
        ELSE dbop_is_shared_schema(schema) END
$$;

-- Gives `role`, after creating it with these options unless it exists.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_ensure_role(role name, options text) RETURNS name
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regrole(role) IS NULL THEN
        -- Two sessions must not create one role.
        LOCK dbop_made IN SHARE UPDATE EXCLUSIVE MODE;
    END IF;
    IF to_regrole(role) IS NULL THEN
        EXECUTE format('CREATE ROLE %I %s', role, options);
    END IF;
    RETURN role;
END $$;

-- Whether a writer who got its own code run as `holder` would gain more than that role's objects.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_is_powerful(holder oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT rolcreaterole OR rolcreatedb OR rolreplication OR rolbypassrls OR EXISTS (
        SELECT FROM pg_auth_members WHERE member = holder AND NOT starts_with(pg_get_userbyid(roleid), 'dbop_joint_'))
    FROM pg_roles WHERE oid = holder
$$;

-- Does nothing for an object that is shared, or isn't to be. `actor` is the writer whose statement this is, if it is
-- one's. dbop_place() must follow in the same transaction.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_adopt(class oid, object oid, actor oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    writers regrole := quote_ident(dbop_role('write'));
    made record;
    heir name := dbop_role('write');
    maker oid;
    former regrole;
BEGIN
    SELECT *, pg_get_userbyid(holder) AS name INTO made FROM dbop_unshared() WHERE (classid, objid) = (class, object);
    IF NOT FOUND OR (actor IS NOT NULL AND NOT made.is_joint) THEN
        RETURN;
    END IF;
    maker := made.holder;
    IF class = 'pg_proc'::regclass AND (SELECT prorettype FROM pg_proc WHERE oid = object) = 'event_trigger'::regtype THEN
        -- It gets the writers' rights, and no writer can alter it.
        heir := dbop_ensure_role('dbop_kept_' || writers::oid, 'IN ROLE ' || writers);
    ELSIF made.is_joint AND NOT made.keeps_holder THEN
        heir := made.name;
    ELSIF made.is_joint THEN
        -- The table has got row security, which binds nobody who inherits from its owner. A dump turns it on last.
        former := (SELECT oid FROM pg_roles WHERE oid::text = substring(made.name FROM '[0-9]+$'));
        maker := coalesce(actor, former::oid, made.holder);
        IF actor IS NULL AND former IS NOT NULL THEN
            heir := pg_get_userbyid(former);
        END IF;
    -- A superuser counts as a member of every role, and a built-in role can't be a member of any.
    ELSIF pg_has_role(made.holder, writers, 'MEMBER') OR starts_with(made.name, 'pg_') THEN
        NULL;
    ELSIF made.keeps_holder AND NOT (class = 'pg_proc'::regclass AND dbop_is_powerful(made.holder)) THEN
        heir := made.name;
    ELSE
        heir := dbop_ensure_role(format('dbop_joint_%s_%s', writers::oid, made.holder),
                                 format('ROLE %s, %s', made.holder::regrole, writers));
        -- A foreign key is checked as the table's owner.
        IF class IN ('pg_class'::regclass, 'pg_proc'::regclass) THEN
            EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', (pg_identify_object(class, object, 0)).schema, heir);
        END IF;
    END IF;
    PERFORM dbop_share_object(class, object, heir, maker);
    IF actor IS NOT NULL AND former IS NOT NULL THEN
        EXECUTE format('GRANT ALL ON %s TO %s', object::regclass, former);
        PERFORM dbop_grant_sequences(class, object, pg_get_userbyid(former));
    END IF;
END $$;

-- Lets every writer update, comment on and drop an extension. Its members stay the superuser's, and no statement changes
-- an extension's owner alone. plpgsql holds our event triggers.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_share_extensions() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    writers regrole := quote_ident(dbop_role('write'));
    here oid := (SELECT oid FROM pg_database WHERE datname = current_database());
    extension oid;
BEGIN
    FOR extension IN
        SELECT e.oid FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace
        WHERE extname <> 'plpgsql' AND extowner <> writers AND nspname <> ALL (dbop_private_schemas())
    LOOP
        UPDATE pg_extension SET extowner = writers WHERE oid = extension;
        DELETE FROM pg_shdepend WHERE (dbid, classid, objid, deptype) = (here, 'pg_extension'::regclass, extension, 'o');
        INSERT INTO pg_shdepend VALUES (here, 'pg_extension'::regclass, extension, 0, 'pg_authid'::regclass, writers, 'o');
    END LOOP;
END $$;
