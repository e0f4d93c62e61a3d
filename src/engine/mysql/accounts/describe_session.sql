CREATE DEFINER = dbop_describer@localhost PROCEDURE database_operator.describe_session(with_code BOOL)
COMMENT 'Tells a gateway what its own session holds'
BEGIN
    DECLARE has_temporary BOOL DEFAULT FALSE;
    DECLARE own BIGINT UNSIGNED DEFAULT PS_CURRENT_THREAD_ID();
    -- No table lists a session's temporary tables, but the server refuses this while there is one.
    BEGIN
        DECLARE CONTINUE HANDLER FOR 3745 SET has_temporary = TRUE;
        SET SESSION binlog_format = 'ROW';
    END;
    SELECT CAST(kind AS BINARY), CAST(name AS BINARY) FROM (
        SELECT 'temporary' AS kind, '' AS name FROM DUAL WHERE has_temporary
        UNION ALL SELECT 'unobserved', '' FROM DUAL WHERE own IS NULL OR NOT EXISTS (
            SELECT 1 FROM performance_schema.metadata_locks WHERE owner_thread_id = own)
        UNION ALL SELECT 'lock', '' FROM performance_schema.metadata_locks WHERE owner_thread_id = own
            AND (object_type NOT IN ('TABLE', 'SCHEMA', 'PROCEDURE', 'FUNCTION', 'COLUMN STATISTICS')
                OR (object_type = 'TABLE' AND object_schema NOT IN ('performance_schema', 'information_schema', 'mysql')))
        UNION ALL SELECT 'prepared', '' FROM performance_schema.prepared_statements_instances
            WHERE owner_thread_id = own AND statement_name IS NOT NULL
        UNION ALL SELECT 'variable', variable_name FROM performance_schema.user_variables_by_thread WHERE thread_id = own
    ) facts LIMIT 100000;
    -- A procedure is run only by a CALL, which a gateway sees, or by one of these.
    IF with_code THEN
        SELECT CAST('code' AS BINARY), '' FROM (
            SELECT routine_definition AS body FROM information_schema.routines
                WHERE routine_type = 'FUNCTION' AND routine_schema <> 'sys'
            UNION ALL SELECT action_statement FROM information_schema.triggers WHERE trigger_schema <> 'sys'
            UNION ALL SELECT view_definition FROM information_schema.views WHERE table_schema <> 'sys'
        ) stored_code
        WHERE body IS NULL OR LOWER(body) REGEXP CONCAT(
            '@|get_lock|temporary|last_insert_id[(][^)]|call[[:space:]]|(session|local)[[:space:].]|',
            '(set|,)[[:space:]]+(names|character|transaction|time_zone|timestamp|insert_id|[a-z_]+_(checks|timeout|size|len|depth)|',
            '(sql|max|lc|collation|optimizer|auto_increment|innodb|default|div|block|windowing|explicit)_)')
        LIMIT 1;
    END IF;
END
