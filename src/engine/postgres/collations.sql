-- The collations that this database uses. Its rows are a name, the locale if it is the C library's, the recorded version,
-- the image's version, and some of the indexes concerned. It follows `own`, which has the database's default.
--
-- pg_depend leaves out the collations that come with the server, such as "unicode", so the catalogs are read as well.
expressions (index, tree) AS (
    SELECT indexrelid, concat(indexprs, indpred) FROM pg_index WHERE indexprs IS NOT NULL OR indpred IS NOT NULL
    UNION ALL SELECT NULL, partexprs::text FROM pg_partitioned_table
    UNION ALL SELECT NULL, conbin::text FROM pg_constraint WHERE conbin IS NOT NULL
    UNION ALL SELECT NULL, adbin::text FROM pg_attrdef
),
uses (index, used) AS (
    SELECT indexrelid, unnest(indcollation::oid[]) FROM pg_index
    UNION SELECT index, (regexp_matches(tree, ':inputcollid ([0-9]+)', 'g'))[1]::oid FROM expressions
    UNION SELECT NULL, unnest(partcollation::oid[]) FROM pg_partitioned_table
    UNION SELECT NULL, attcollation FROM pg_attribute
    UNION SELECT NULL, typcollation FROM pg_type
    UNION SELECT NULL, rngcollation FROM pg_range
    UNION SELECT NULL, refobjid FROM pg_depend WHERE refclassid = 'pg_collation'::regclass
),
collations (oid, name, locale, recorded, actual) AS (
    SELECT oid, collname::text, CASE collprovider WHEN 'c' THEN collcollate::text END, collversion,
           pg_collation_actual_version(oid)
    FROM pg_collation WHERE collprovider <> 'd' AND oid IN (SELECT used FROM uses)
    -- The default always counts, since even an index on jsonb sorts by it.
    UNION ALL SELECT oid, 'default', locale, recorded, actual FROM own, pg_collation WHERE collprovider = 'd'
)
SELECT name, coalesce(lower(replace(locale, '-', '')), ''), coalesce(recorded, 'unversioned'), coalesce(actual, 'unversioned'),
       coalesce((
           SELECT ' (indexes: ' || array_to_string((array_agg(index::regclass::text ORDER BY index))[:3], ', ')
                  || CASE WHEN count(*) > 3 THEN format(' and %s more', count(*) - 3) ELSE '' END || ')'
           FROM uses WHERE used = collations.oid AND index >= 16384 HAVING count(*) > 0
       ), '')
FROM collations
