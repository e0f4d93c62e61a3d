-- A published table without a key refuses updates and deletes. So each such table is identified by its whole row.
CREATE OR REPLACE FUNCTION pg_catalog.dbop_identify_rows(tables oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was_sharing text := coalesce(current_setting('dbop.is_sharing', true), '');
    found record;
BEGIN
    PERFORM set_config('dbop.is_sharing', 'on', true);
    FOR found IN
        SELECT c.oid::regclass AS name, relreplident = 'f' AS is_whole, EXISTS (
                   SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
                      AND CASE relreplident WHEN 'n' THEN false WHEN 'i' THEN indisreplident ELSE indisprimary END) AS has_key,
               EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped) AS has_virtual
        FROM pg_class c
        WHERE relkind = 'r' AND relpersistence = 'p' AND c.oid >= 16384 AND (tables IS NULL OR c.oid = ANY (tables))
    LOOP
        -- A virtual column can't be published, so a whole row won't do.
        IF found.has_virtual AND NOT found.has_key THEN
            RAISE WARNING '% has a virtual column, so under a change stream it needs a primary key to be updated', found.name;
        ELSIF found.has_virtual AND found.is_whole THEN
            EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY DEFAULT', found.name);
        ELSIF NOT found.has_key AND NOT found.is_whole THEN
            EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', found.name);
        END IF;
    END LOOP;
    PERFORM set_config('dbop.is_sharing', was_sharing, true);
END $$;

CREATE OR REPLACE FUNCTION pg_catalog.dbop_identify_new_rows() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('dbop.is_sharing', true) = 'on' THEN
        RETURN;
    END IF;
    -- A dropped index or column may have been any table's key, and a change of a parent reaches its children.
    PERFORM dbop_identify_rows(CASE WHEN tg_tag LIKE 'DROP %' THEN NULL ELSE ARRAY(
        WITH RECURSIVE changed (id) AS (
            SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass
            UNION SELECT inhrelid FROM pg_inherits JOIN changed ON inhparent = id
        ) TABLE changed) END);
END $$;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'dbop_stream_keys') THEN
        CREATE EVENT TRIGGER dbop_stream_keys ON ddl_command_end
        WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE SCHEMA', 'CREATE EXTENSION', 'ALTER TABLE',
                     'DROP INDEX', 'DROP TYPE', 'DROP DOMAIN', 'DROP FUNCTION')
        EXECUTE FUNCTION pg_catalog.dbop_identify_new_rows();
        ALTER EVENT TRIGGER dbop_stream_keys ENABLE ALWAYS;
        -- pg_dump leaves out the members of an extension.
        ALTER EXTENSION plpgsql ADD EVENT TRIGGER dbop_stream_keys;
    END IF;
END $$;
