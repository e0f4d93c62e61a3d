-- Each use of a collation in this database, with its index if it is one's.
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
)
