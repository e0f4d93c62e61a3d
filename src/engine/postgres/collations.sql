-- The collations that this database uses. Its rows are a name, the locale if it is the C library's, the recorded version,
-- the image's version, and some of the indexes concerned. It follows `own`, which has the database's default, and
-- collation_uses.sql.
collations (oid, name, locale, recorded, actual) AS (
    SELECT oid, collname::text, CASE collprovider WHEN 'c' THEN collcollate::text END, collversion,
           pg_collation_actual_version(oid)
    FROM pg_collation WHERE collprovider <> 'd' AND oid IN (SELECT used FROM uses)
    -- The default always counts, since even an index on jsonb sorts by it.
    UNION ALL SELECT oid, 'default', locale, recorded, actual FROM own, pg_collation WHERE collprovider = 'd'
)
SELECT name, coalesce(lower(replace(locale, '-', '')), ''), recorded, actual,
       coalesce((
           SELECT ' (indexes: ' || array_to_string((array_agg(index::regclass::text ORDER BY index))[:3], ', ')
                  || CASE WHEN count(*) > 3 THEN format(' and %s more', count(*) - 3) ELSE '' END || ')'
           FROM uses WHERE used = collations.oid AND index >= 16384 HAVING count(*) > 0
       ), '')
FROM collations
