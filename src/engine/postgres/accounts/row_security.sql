-- Makes row security bind every user but the table's maker, although all writers may alter the table.
--
-- A policy doesn't bind those who inherit the rights of the table's owner. So such a table goes from the writers' role
-- to a role of its maker's own. The maker's views and SECURITY DEFINER routines go too, since they read as their owner.
--
-- Other writers borrow the role dbop_alter_DATABASE for one statement at a time, which inherits from all those roles.
-- They are members of it through dbop_enter_DATABASE, which inherits nothing and so passes nothing on.

-- A name from numbers can be neither too long nor another's.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_own_role(maker oid) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('dbop_own_%s_%s', quote_ident(dbop_role('write'))::regrole::oid, maker)::name
$$;

-- Those that exist.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_own_roles() RETURNS TABLE (own oid, maker oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT roleid, substring(pg_get_userbyid(roleid) FROM '[0-9]+$')::oid FROM pg_auth_members
    WHERE member = (SELECT to_regrole(quote_ident(dbop_role('alter'))))
      AND starts_with(pg_get_userbyid(roleid), 'dbop_own_')
$$;

-- Lets the writers borrow, and gives each its own role.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_seat_writers() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seat record;
BEGIN
    FOR seat IN
        SELECT writer::regrole, role FROM dbop_writers() writer, unnest(ARRAY[dbop_role('enter'), dbop_own_role(writer)]) role
        WHERE NOT pg_has_role(writer, to_regrole(quote_ident(role)), 'MEMBER')
           OR (starts_with(role, 'dbop_own_') AND NOT pg_has_role(writer, to_regrole(role), 'USAGE'))
    LOOP
        EXECUTE format('GRANT %I TO %s', seat.role, seat.writer);
    END LOOP;
END $$;

-- Takes both from a role that is no writer any more. They are members of the writers' role, so it could still write.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_unseat_former_writers() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seats oid[] := ARRAY(SELECT own FROM dbop_own_roles()) || to_regrole(quote_ident(dbop_role('enter')))::oid;
    seat record;
BEGIN
    FOR seat IN
        SELECT roleid::regrole AS role, member::regrole FROM pg_auth_members
        WHERE roleid = ANY (seats) AND NOT starts_with(pg_get_userbyid(member), 'dbop_')
          AND member NOT IN (SELECT dbop_writers())
    LOOP
        EXECUTE format('REVOKE %s FROM %s', seat.role, seat.member);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pg_catalog.dbop_create_own_role(maker oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    writers name := dbop_role('write');
    own name := dbop_own_role(maker);
    writer regrole;
BEGIN
    -- Two sessions must not create one role. This lock holds up nothing else.
    LOCK dbop_made IN SHARE UPDATE EXCLUSIVE MODE;
    IF to_regrole(quote_ident(dbop_role('alter'))) IS NULL THEN
        EXECUTE format('CREATE ROLE %I IN ROLE %I', dbop_role('alter'), writers);
        EXECUTE format('CREATE ROLE %I NOINHERIT IN ROLE %I', dbop_role('enter'), dbop_role('alter'));
    END IF;
    IF to_regrole(own) IS NULL THEN
        EXECUTE format('CREATE ROLE %I IN ROLE %I ROLE %I', own, writers, dbop_role('alter'));
        -- Any of today's writers may be the unknown maker, whose application must not lose sight of its rows.
        FOR writer IN SELECT dbop_writers() WHERE pg_get_userbyid(maker) = writers LOOP
            EXECUTE format('GRANT %I TO %s', own, writer);
        END LOOP;
    END IF;
    PERFORM dbop_seat_writers();
END $$;

-- The shared objects that a maker's own role has, or may have to get.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_placeable(holders oid[], writers oid)
RETURNS TABLE (classid oid, objid oid, holder oid, has_row_security boolean, reads_as_owner boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT tableoid, oid, relowner, relrowsecurity, relkind IN ('v', 'm') FROM pg_class c
    WHERE relowner = ANY (holders) AND relpersistence <> 't'
      AND (relrowsecurity OR relkind IN ('v', 'm') OR (relkind IN ('r', 'p') AND relowner <> writers)
           -- A column's sequence changes owner with its table.
           OR (relkind = 'S' AND relowner <> writers AND NOT EXISTS (
               SELECT FROM pg_depend WHERE (classid, objid) = (c.tableoid, c.oid) AND deptype IN ('a', 'i'))))
    UNION ALL
    SELECT tableoid, oid, proowner, false, prosecdef FROM pg_proc
    WHERE proowner = ANY (holders) AND (prosecdef OR proowner <> writers) AND NOT pg_is_other_temp_schema(pronamespace)
$$;

-- A writer who may be the unknown maker sees all rows of that one's tables, and so must its views and routines.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_pass_on_unknown_maker(holders oid[], writers oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unknown_own regrole := to_regrole(dbop_own_role(writers));
    heir regrole;
BEGIN
    IF unknown_own IS NULL THEN
        RETURN;
    END IF;
    PERFORM dbop_create_own_role(maker)
    FROM (SELECT DISTINCT maker FROM dbop_placeable(holders, writers) JOIN dbop_made USING (classid, objid)
          WHERE reads_as_owner AND maker NOT IN (SELECT maker FROM dbop_own_roles())
            AND pg_has_role(maker, unknown_own, 'USAGE')) lacking;
    FOR heir IN
        SELECT own FROM dbop_own_roles()
        WHERE pg_has_role(maker, unknown_own, 'USAGE') AND NOT pg_has_role(own, unknown_own, 'USAGE')
    LOOP
        EXECUTE format('GRANT %s TO %s', unknown_own, heir);
    END LOOP;
END $$;

-- Gives each shared object its right owner. `actor`, if there is one, counts as the maker where none is noted.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_place(actor oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    writers regrole := quote_ident(dbop_role('write'));
    holders oid[] := ARRAY(SELECT own FROM dbop_own_roles()) || writers::oid;
    misplaced record;
BEGIN
    INSERT INTO dbop_made
    SELECT classid, objid, coalesce(actor, writers) FROM dbop_placeable(holders, writers) ON CONFLICT DO NOTHING;
    PERFORM dbop_create_own_role(maker)
    FROM (SELECT DISTINCT maker FROM dbop_placeable(holders, writers) JOIN dbop_made USING (classid, objid)
          WHERE has_row_security AND maker NOT IN (SELECT maker FROM dbop_own_roles())) lacking;
    PERFORM dbop_pass_on_unknown_maker(holders, writers);

    FOR misplaced IN
        SELECT classid, objid, rightful::regrole, (pg_identify_object(classid, objid, 0)).identity,
               CASE classid WHEN 'pg_class'::regclass THEN 'TABLE' ELSE 'ROUTINE' END AS type
        FROM dbop_placeable(holders, writers) JOIN dbop_made USING (classid, objid)
             LEFT JOIN dbop_own_roles() USING (maker),
             coalesce(CASE WHEN has_row_security OR reads_as_owner THEN own END, writers) rightful
        WHERE holder <> rightful
    LOOP
        EXECUTE format('ALTER %s %s OWNER TO %s', misplaced.type, misplaced.identity, misplaced.rightful);
        EXECUTE format('GRANT ALL ON %s %s TO %s', misplaced.type, misplaced.identity, writers);
        PERFORM dbop_grant_sequences(misplaced.classid, misplaced.objid, dbop_role('write'));
    END LOOP;
    PERFORM dbop_guard_definers(coalesce(actor, writers));
END $$;

-- For users: makes the calling writer the maker of all that `former` made, or with NULL of all whose maker isn't known.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_take_over(former name) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF dbop_actor() IS NULL THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied: call dbop_take_over as a readwrite user';
    END IF;
    PERFORM set_config('dbop.is_sharing', 'on', true);
    UPDATE dbop_made SET maker = dbop_actor() WHERE maker = quote_ident(coalesce(former, dbop_role('write')))::regrole;
    PERFORM dbop_place(dbop_actor());
    PERFORM set_config('dbop.is_sharing', '', true);
END $$;

-- Runs before a statement that only an owner may run, and that shows no rows. PostgreSQL doesn't tell yet which object
-- it is about, so the role is borrowed if the text names one of another maker's.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_borrow_role() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    others oid[];
    statement text;
    temporary regclass;
BEGIN
    IF current_setting('dbop.is_sharing', true) = 'on' THEN
        RETURN;
    END IF;
    others := ARRAY(SELECT own FROM dbop_own_roles() WHERE NOT pg_has_role(own, 'USAGE'));
    -- With another role, "$user" in the search path would no longer find the user's schema.
    IF others = '{}' OR to_regnamespace(quote_ident(current_user)) IS NOT NULL THEN
        RETURN;
    END IF;
    -- The context has the statement if a function runs it.
    GET DIAGNOSTICS statement = PG_CONTEXT;
    statement := lower(current_query() || ' ' || statement);
    IF tg_tag IN ('CREATE TABLE', 'CREATE VIEW', 'CREATE FUNCTION', 'CREATE PROCEDURE')
       AND statement !~ '\m(or\s+replace|partition\s+of|inherits)\M' THEN
        RETURN;
    END IF;
    IF statement ~ '\min\s+schema\M' OR EXISTS (
        SELECT FROM (SELECT lower(relname) FROM pg_class WHERE relowner = ANY (others)
                     UNION ALL SELECT lower(proname) FROM pg_proc WHERE proowner = ANY (others)) theirs (name)
        WHERE CASE WHEN strpos(statement, name) > 0
                   THEN statement ~ format('(?<!\w)%s(?!\w)', regexp_replace(name, '\W', '.', 'g')) END
    ) THEN
        -- The statement may be about one of these after all.
        PERFORM set_config('dbop.is_sharing', 'on', true);
        FOR temporary IN
            SELECT oid FROM pg_class
            WHERE relnamespace = pg_my_temp_schema() AND relkind = 'r' AND pg_get_userbyid(relowner) = current_user
        LOOP
            EXECUTE format('ALTER TABLE %s OWNER TO %I', temporary, dbop_role('write'));
        END LOOP;
        PERFORM set_config('dbop.is_sharing', '', true);
        PERFORM set_config('dbop.borrower', current_setting('role'), true);
        PERFORM set_config('role', dbop_role('alter'), true);
    END IF;
EXCEPTION WHEN insufficient_privilege OR object_in_use THEN
    -- The user is no writer, or the role can't change just here. The statement runs with the user's own rights.
    NULL;
END $$;

-- If the statement fails, the rollback does this.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_return_role() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('dbop.borrower', true) <> '' THEN
        PERFORM set_config('role', current_setting('dbop.borrower'), true);
        PERFORM set_config('dbop.borrower', '', true);
    END IF;
END $$;
