//! What a member's agent does about accounts, because it can't wait for the operator's next sync.

/// PostgreSQL lets everybody into a new database, and has no trigger for CREATE DATABASE. This closes those that a
/// managed user made, and ends the sessions that got in meanwhile. It knows the default by its two privileges, so a
/// later `GRANT CONNECT` or `GRANT ALL` to PUBLIC stays.
///
/// It also takes `synchronous_commit` out of a managed database's settings, where any writer can put it, and stops
/// it being a template, which whoever may create databases could copy.
///
/// It waits for no standby, since the agent must not block. A successor that lacks the change makes it again.
pub const UNDO_UNSAFE_CHANGES: &str = "DO $$
DECLARE
    made record;
BEGIN
    FOR made IN
        SELECT d.oid, datname, has_database_privilege('public', d.oid, 'CONNECT')
                               AND has_database_privilege('public', d.oid, 'TEMPORARY')
                               AND NOT has_database_privilege('public', d.oid, 'CREATE') AS is_open
        FROM pg_database d JOIN database_operator.managed ON kind = 'user' AND name = pg_get_userbyid(datdba)
    LOOP
        IF made.is_open AND NOT current_setting('transaction_read_only')::boolean THEN
            SET LOCAL synchronous_commit = local;
            SET LOCAL lock_timeout = '100ms';
            EXECUTE format('REVOKE ALL ON DATABASE %I FROM PUBLIC', made.datname);
        END IF;
        PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datid = made.oid AND NOT has_database_privilege(usesysid, datid, 'CONNECT');
    END LOOP;
    FOR made IN
        SELECT datname FROM pg_database d
        WHERE starts_with(pg_get_userbyid(datdba), 'dbop_write_') AND NOT current_setting('transaction_read_only')::boolean
          AND (datistemplate OR EXISTS (SELECT FROM pg_db_role_setting, unnest(setconfig) setting
                                        WHERE (setdatabase, setrole) = (d.oid, 0) AND starts_with(setting, 'synchronous_commit=')))
    LOOP
        SET LOCAL synchronous_commit = local;
        SET LOCAL lock_timeout = '100ms';
        EXECUTE format('ALTER DATABASE %I RESET synchronous_commit', made.datname);
        EXECUTE format('ALTER DATABASE %I IS_TEMPLATE false', made.datname);
    END LOOP;
EXCEPTION WHEN lock_not_available OR internal_error THEN
    -- Its owner is changing the database just now, and the next call tries again.
    NULL;
END $$";

/// Changes with the managed databases, their schemas and writers, the managed users and their roles. It reads only
/// catalogs that all databases share, and of a row only its version, so it holds no trace of a password.
pub const DIGEST: &str = "
WITH databases AS (
    SELECT d.oid, d.xmin FROM pg_database d JOIN database_operator.managed ON kind = 'database' AND name = datname
), users AS (
    SELECT a.oid, a.xmin FROM pg_authid a JOIN database_operator.managed ON kind = 'user' AND name = rolname
)
SELECT concat(count(*), '-', sum(hashtext(version))) FROM (
    SELECT concat(oid, ' ', xmin) FROM databases
    UNION ALL SELECT concat(oid, ' ', xmin) FROM users
    UNION ALL SELECT concat(member, ' ', roleid) FROM users JOIN pg_auth_members ON member = users.oid
    UNION ALL SELECT concat(roleid, ' ', member) FROM pg_auth_members
              WHERE roleid IN (SELECT oid FROM pg_roles WHERE starts_with(rolname, 'dbop_write_'))
    UNION ALL SELECT concat(objid, ' ', refobjid) FROM pg_shdepend
              WHERE dbid = ANY (ARRAY(SELECT oid FROM databases)) AND classid = 'pg_namespace'::regclass
) versions (version)";
