-- The stored code that a client's statement can run, one row for each function: its name, its kind, whether something
-- other than a call in SQL's text can run it, and its body. It takes no lock on a table.
SELECT encode(convert_to(proname, getdatabaseencoding()), 'hex'),
       CASE WHEN lanname IN ('sql', 'plpgsql') THEN 'sql' WHEN lanname IN ('c', 'internal') THEN 'compiled' ELSE 'script' END,
       EXISTS (SELECT FROM pg_catalog.pg_depend
               WHERE (refclassid, refobjid, deptype) = ('pg_catalog.pg_proc'::regclass, p.oid, 'n')
                 AND classid <> 'pg_catalog.pg_event_trigger'::regclass),
       encode(convert_to(CASE WHEN prosrc = '' THEN pg_get_functiondef(p.oid) ELSE prosrc END, getdatabaseencoding()), 'hex')
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang
WHERE p.oid >= 16384 AND pronamespace <> 'pg_catalog'::regnamespace AND prokind <> 'a'
  AND (lanname NOT IN ('c', 'internal') OR provolatile = 'v')
UNION ALL
-- Views, defaults and policies are kept as trees, which name a function by its number and hide its arguments.
SELECT '', 'sql', true, encode(convert_to(proname || '()', 'UTF8'), 'hex')
FROM pg_catalog.pg_proc
WHERE pronamespace = 'pg_catalog'::regnamespace AND proname ~ '^(set_config|pg_(try_)?advisory_lock.*)$' AND oid::text IN (
    SELECT (regexp_matches(tree, ':funcid ([0-9]+)', 'g'))[1] FROM (
        SELECT ev_action::text FROM pg_catalog.pg_rewrite WHERE oid >= 16384
        UNION ALL SELECT adbin::text FROM pg_catalog.pg_attrdef
        UNION ALL SELECT concat(polqual, polwithcheck) FROM pg_catalog.pg_policy
    ) trees (tree))
