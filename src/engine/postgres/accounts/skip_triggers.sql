-- Lets a writer with `allow: [skipTriggers]` run ALTER TABLE with DISABLE TRIGGER ALL, as tools do around fixtures.
--
-- PostgreSQL keeps that for the superuser if a table has a foreign key, whose triggers are marked as internal. The mark
-- is taken off for the length of the statement, so no other session ever sees it missing.

CREATE OR REPLACE FUNCTION pg_catalog.dbop_may_skip_triggers() RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN to_regrole('dbop_skip_triggers') IS NULL THEN false
                ELSE coalesce(pg_has_role(dbop_actor(), 'dbop_skip_triggers', 'MEMBER'), false) END
$$;

CREATE OR REPLACE FUNCTION pg_catalog.dbop_unmark_triggers() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pattern text := 'alter\s+table\s+(?:if\s+exists\s+)?(?:only\s+)?((?:"[^"]*"|[^\s";])+)\s*((?:en|dis)able\s+trigger\s+all)?';
    message text := extract(epoch FROM statement_timestamp());
    earlier text[] := string_to_array(current_setting('dbop.tables_altered', true), ' ');
    number int := CASE WHEN earlier[1] = message THEN earlier[2]::int ELSE 0 END;
    context text;
    statement text[];
    name text[];
BEGIN
    IF current_setting('dbop.is_sharing', true) = 'on' OR NOT dbop_may_skip_triggers() THEN
        RETURN;
    END IF;
    -- The context has the statement if a function runs it. Otherwise it is one of the message's, which may have hundreds.
    GET DIAGNOSTICS context = PG_CONTEXT;
    statement := regexp_match(context, pattern, 'i');
    IF statement IS NULL THEN
        PERFORM set_config('dbop.tables_altered', message || ' ' || number + 1, false);
        -- Bodies, strings and comments don't count.
        context := regexp_replace(regexp_replace(current_query(), '(\$\w*?\$).*?\1', '', 'g'), '''[^'']*''|--[^\n]*', '', 'g');
        statement := (SELECT regexp_matches(context, pattern, 'gi') OFFSET number LIMIT 1);
    END IF;
    IF statement[2] IS NULL THEN
        RETURN;
    END IF;
    name := parse_ident(statement[1]);
    UPDATE pg_trigger SET tgisinternal = false
    WHERE tgisinternal AND tgconstraint <> 0 AND tgrelid = ANY (ARRAY(
        SELECT coalesce(relid, c.oid) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             LEFT JOIN pg_partition_tree(c.oid) ON true
        WHERE relname = name[cardinality(name)]::name AND nspname = coalesce(name[cardinality(name) - 1]::name, nspname)));
END $$;

-- If the statement fails, the rollback does this.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_mark_triggers() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF dbop_may_skip_triggers() THEN
        UPDATE pg_trigger SET tgisinternal = true
        WHERE NOT tgisinternal AND (SELECT contype FROM pg_constraint WHERE oid = tgconstraint) <> 't';
    END IF;
END $$;
