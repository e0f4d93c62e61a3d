-- The event triggers. Those of one event run in the order of their names.
DO $$
DECLARE
    wanted record;
BEGIN
    FOR wanted IN
        SELECT * FROM (VALUES
            ('dbop_share', 'end', NULL::text[], 'dbop_share_new'),
            -- Dropping a table or a routine is not among these, since the schema's owner may do that.
            ('dbop_borrow', 'start', ARRAY[
                'ALTER TABLE', 'ALTER INDEX', 'ALTER SEQUENCE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW', 'ALTER FUNCTION',
                'ALTER PROCEDURE', 'ALTER ROUTINE', 'ALTER POLICY', 'ALTER TRIGGER', 'ALTER RULE', 'ALTER PUBLICATION',
                'CREATE TABLE', 'CREATE INDEX', 'CREATE VIEW', 'CREATE FUNCTION', 'CREATE PROCEDURE', 'CREATE POLICY',
                'CREATE TRIGGER', 'CREATE RULE', 'CREATE STATISTICS', 'CREATE PUBLICATION', 'DROP POLICY', 'DROP TRIGGER',
                'DROP RULE', 'REFRESH MATERIALIZED VIEW', 'COMMENT', 'GRANT', 'REVOKE'
            ], 'dbop_borrow_role'),
            ('dbop_return', 'end', NULL, 'dbop_return_role'),
            ('dbop_attach', 'start', '{ALTER SEQUENCE}', 'dbop_lend_tables'),
            ('dbop_unmark', 'start', '{ALTER TABLE}', 'dbop_unmark_triggers'),
            ('dbop_mark', 'end', '{ALTER TABLE}', 'dbop_mark_triggers'),
            ('dbop_step_aside', 'start', '{CREATE SCHEMA}', 'dbop_step_aside'),
            ('dbop_step_back', 'end', '{CREATE SCHEMA}', 'dbop_step_aside')
        ) triggers (name, moment, tags, function)
    LOOP
        IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = wanted.name) THEN
            EXECUTE format('CREATE EVENT TRIGGER %I ON ddl_command_%s %s EXECUTE FUNCTION %I()', wanted.name, wanted.moment,
                           'WHEN TAG IN (''' || array_to_string(wanted.tags, ''', ''') || ''')', wanted.function);
            -- pg_dump leaves out the members of an extension.
            EXECUTE format('ALTER EXTENSION plpgsql ADD EVENT TRIGGER %I', wanted.name);
        END IF;
        -- Also under the session_replication_role with which tools load data.
        EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', wanted.name);
    END LOOP;
END $$;

-- Earlier releases installed these. A trigger may have called one up to the statement that replaced its function.
DROP FUNCTION IF EXISTS pg_catalog.dbop_share(oid, name, name), pg_catalog.dbop_mend(name[]), pg_catalog.dbop_create_extension(name);
