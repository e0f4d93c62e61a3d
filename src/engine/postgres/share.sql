-- The body of dbop_share(maker): gives what `maker` owns in this database to the role of its writers, and lets its
-- readers read it. The function's other two arguments name those roles.
DECLARE
    made record;
BEGIN
    FOR made IN
        WITH owned AS MATERIALIZED (
            SELECT classid, objid FROM pg_shdepend
            WHERE refclassid = 'pg_authid'::regclass AND refobjid = maker AND deptype = 'o'
              AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
              AND classid = ANY ('{pg_namespace, pg_class, pg_type, pg_proc, pg_collation, pg_conversion, pg_operator,
                                   pg_statistic_ext, pg_ts_config, pg_ts_dict, pg_publication}'::regclass[])
              AND NOT (classid = 'pg_class'::regclass
                       AND EXISTS (SELECT FROM pg_class WHERE oid = objid AND relpersistence = 't'))
        )
        SELECT replace(object.type, 'statistics object', 'statistics') AS type, object.identity,
               owned.classid = 'pg_class'::regclass AS is_relation,
               -- A column's sequence changes owner with its table.
               object.type = 'sequence' AND EXISTS (
                   SELECT FROM pg_depend
                   WHERE classid = owned.classid AND objid = owned.objid AND deptype IN ('a', 'i')
               ) AS follows_table
        FROM owned, pg_identify_object(owned.classid, owned.objid, 0) object
        WHERE NOT starts_with(coalesce(object.schema, ''), 'pg_')
        ORDER BY object.type <> 'schema', object.type <> 'sequence'
    LOOP
        BEGIN
            IF made.type = 'schema' THEN
                EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', made.identity, readers);
            ELSIF made.is_relation THEN
                EXECUTE format('GRANT SELECT ON %s TO %I', made.identity, readers);
            END IF;
            IF NOT made.follows_table THEN
                EXECUTE format('ALTER %s %s OWNER TO %I', made.type, made.identity, writers);
            END IF;
        EXCEPTION WHEN insufficient_privilege OR wrong_object_type OR feature_not_supported THEN
            -- Such as in a schema that was granted by hand. The user's own statement must not fail for it.
            NULL;
        END;
    END LOOP;
END
