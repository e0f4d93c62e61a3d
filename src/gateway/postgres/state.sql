-- A session's state, as rows of a kind, a name and a value. $names stands for the custom settings to ask for.
SELECT kind, encode(convert_to(name, getdatabaseencoding()), 'hex'),
       encode(convert_to(value, CASE kind WHEN 'prepare' THEN pg_client_encoding() ELSE getdatabaseencoding() END), 'hex')
FROM (
    WITH listed AS MATERIALIZED (SELECT name, source FROM pg_catalog.pg_settings)
    SELECT 'setting', name, current_setting(name) FROM listed WHERE source = 'session'
        AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')
    UNION ALL SELECT 'setting', name, current_setting(name, true) FROM unnest($names::text[]) name
        WHERE name NOT IN (SELECT lower(name) FROM listed)
    UNION ALL SELECT 'identity', session_user::text, current_setting('role')
    UNION ALL SELECT 'prepare', name, statement FROM pg_catalog.pg_prepared_statements WHERE from_sql
    UNION ALL SELECT 'listening', '', '' FROM pg_listening_channels()
    UNION ALL SELECT 'cursor', '', '' FROM pg_catalog.pg_cursor() WHERE is_holdable
    UNION ALL SELECT 'lock', '', '' FROM pg_lock_status() WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'temporary', '', '' WHERE pg_my_temp_schema() <> 0 AND EXISTS (
        SELECT FROM pg_catalog.pg_depend
        WHERE refclassid = 'pg_catalog.pg_namespace'::regclass AND refobjid = pg_my_temp_schema())
) state (kind, name, value)
WHERE value IS NOT NULL LIMIT 100000
