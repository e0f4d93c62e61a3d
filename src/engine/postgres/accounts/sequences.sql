-- Lets ALTER SEQUENCE with OWNED BY attach a sequence to a table with row security, or take it from one.
--
-- PostgreSQL wants the two to have one owner. So the tables that the statement names go to the writers' role, and
-- dbop_share_new() gives them back at its end. No query can get past a policy meanwhile, because the statement runs no
-- user's code and other sessions never see the change.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_lend_tables() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owners oid[] := ARRAY(SELECT own FROM dbop_own_roles());
    context text;
    statements text;
    lent regclass;
BEGIN
    IF owners = '{}' OR current_setting('dbop.is_sharing', true) = 'on'
       OR NOT pg_has_role(session_user, dbop_role('write'), 'MEMBER') THEN
        RETURN;
    END IF;
    -- The context has the statement if a function runs it.
    GET DIAGNOSTICS context = PG_CONTEXT;
    SELECT string_agg(part, ' ') INTO statements
    FROM regexp_split_to_table(lower(current_query() || ';' || context), ';') part WHERE part ~ '\mowned\s+by\M';

    PERFORM set_config('dbop.is_sharing', 'on', true);
    FOR lent IN
        -- A sequence stands for the table that has it now.
        SELECT DISTINCT coalesce(refobjid, c.oid) FROM pg_class c
             LEFT JOIN pg_depend ON relkind = 'S' AND (classid, objid, deptype) = (c.tableoid, c.oid, 'a')
        WHERE relowner = ANY (owners) AND (relrowsecurity OR refobjid IS NOT NULL)
          AND CASE WHEN strpos(statements, lower(relname)) > 0
                   THEN statements ~ format('(?<!\w)%s(?!\w)', regexp_replace(lower(relname), '\W', '.', 'g')) END
    LOOP
        EXECUTE format('ALTER TABLE %s OWNER TO %I', lent, dbop_role('write'));
    END LOOP;
    PERFORM set_config('dbop.is_sharing', '', true);
EXCEPTION WHEN object_in_use THEN
    -- This session has a cursor or a deferred check on the table. The statement runs with the owners as they are.
    NULL;
END $$;
