-- The event triggers. Those of one event run in the order of their names. pg_dump leaves out members of an extension.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'dbop_share') THEN
        CREATE EVENT TRIGGER dbop_share ON ddl_command_end EXECUTE FUNCTION dbop_share_new();
        ALTER EXTENSION plpgsql ADD EVENT TRIGGER dbop_share;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'dbop_borrow') THEN
        -- Dropping a table or a routine is not among these, since the schema's owner may do that.
        CREATE EVENT TRIGGER dbop_borrow ON ddl_command_start WHEN TAG IN (
            'ALTER TABLE', 'ALTER INDEX', 'ALTER SEQUENCE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW', 'ALTER FUNCTION',
            'ALTER PROCEDURE', 'ALTER ROUTINE', 'ALTER POLICY', 'ALTER TRIGGER', 'ALTER RULE', 'ALTER PUBLICATION',
            'CREATE TABLE', 'CREATE INDEX', 'CREATE VIEW', 'CREATE FUNCTION', 'CREATE PROCEDURE', 'CREATE POLICY',
            'CREATE TRIGGER', 'CREATE RULE', 'CREATE STATISTICS', 'CREATE PUBLICATION', 'DROP POLICY', 'DROP TRIGGER',
            'DROP RULE', 'REFRESH MATERIALIZED VIEW', 'COMMENT', 'GRANT', 'REVOKE'
        ) EXECUTE FUNCTION dbop_borrow_role();
        CREATE EVENT TRIGGER dbop_return ON ddl_command_end EXECUTE FUNCTION dbop_return_role();
        ALTER EXTENSION plpgsql ADD EVENT TRIGGER dbop_borrow;
        ALTER EXTENSION plpgsql ADD EVENT TRIGGER dbop_return;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'dbop_attach') THEN
        CREATE EVENT TRIGGER dbop_attach ON ddl_command_start WHEN TAG IN ('ALTER SEQUENCE')
        EXECUTE FUNCTION dbop_lend_tables();
        ALTER EXTENSION plpgsql ADD EVENT TRIGGER dbop_attach;
    END IF;
END $$;

-- The first release's trigger called this, up to the statement that replaced it.
DROP FUNCTION IF EXISTS pg_catalog.dbop_share(oid, name, name);
