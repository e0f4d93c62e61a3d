-- Makes our two tables anew, unless that has been done. They were created in the single-user mode, and so have OIDs
-- by which pg_upgrade takes them for the server's own, and leaves their rows behind.
--
-- It waits for no standby, since the marker couldn't be read meanwhile.
DO $$
DECLARE
    own name;
BEGIN
    IF pg_is_in_recovery() OR 'database_operator.marker'::regclass::oid >= 16384 THEN
        RETURN;
    END IF;
    SET LOCAL synchronous_commit = local;
    LOCK database_operator.marker, database_operator.managed;
    FOREACH own IN ARRAY '{marker, managed}'::name[] LOOP
        EXECUTE format('CREATE TABLE database_operator.successor (LIKE database_operator.%1$I);
                        INSERT INTO database_operator.successor TABLE database_operator.%1$I;
                        DROP TABLE database_operator.%1$I;
                        ALTER TABLE database_operator.successor RENAME TO %1$I', own);
    END LOOP;
    ALTER TABLE database_operator.managed ADD PRIMARY KEY (kind, name);
    GRANT SELECT ON database_operator.marker TO dbop_backup;
END $$
