//! Carries our objects in a managed database through a major upgrade. pg_upgrade drops all that is in pg_catalog.

use tokio_postgres::Client;

use super::inside::Inside;
use crate::engine::Result;
use crate::engine::postgres::client::literal;

/// What the scripts alone can't make again.
pub struct Sharing {
    /// The definitions of the functions that stand for the database's own values.
    functions: String,
    /// The rows of `dbop_made` and `dbop_extensions`, in JSON.
    made: String,
    extensions: String,
}

/// The owned objects, each with what names it in the old data and the new. Only a relation is sure to keep its OID.
const OWNED: &str = "\
    owned AS MATERIALIZED (SELECT classid, objid, CASE classid WHEN 'pg_class'::regclass THEN objid::text \
    ELSE (pg_identify_object(classid, objid, 0)).identity END AS identity FROM pg_shdepend \
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND deptype = 'o' \
    AND classid <> 'pg_largeobject'::regclass)";

impl Sharing {
    /// `None` if the client's database isn't managed.
    pub async fn read(client: &Client) -> Result<Option<Self>> {
        if client.query_opt("SELECT WHERE to_regclass('pg_catalog.dbop_made') IS NOT NULL", &[]).await?.is_none() {
            return Ok(None);
        }
        let sql = format!(
            "WITH {OWNED} SELECT \
             concat(pg_get_functiondef('dbop_role'::regproc), ';', pg_get_functiondef('dbop_private_schemas'::regproc)), \
             (SELECT coalesce(jsonb_agg(made), '[]')::text FROM (\
                SELECT classid, identity, maker, is_guarded FROM dbop_made JOIN owned USING (classid, objid)) made), \
             (SELECT coalesce(jsonb_agg(declared), '[]')::text FROM dbop_extensions declared)"
        );
        let row = client.query_one(&sql, &[]).await?;
        Ok(Some(Self { functions: row.try_get(0)?, made: row.try_get(1)?, extensions: row.try_get(2)? }))
    }

    pub async fn put_back(self, client: Client, database: &str) -> Result<()> {
        let (functions, made, extensions) = (self.functions, literal(&self.made), literal(&self.extensions));
        // Without its last statement, every reader could write large objects.
        let rest = format!(
            "{functions};
             WITH {OWNED} INSERT INTO dbop_made SELECT classid, objid, maker, is_guarded
             FROM jsonb_to_recordset({made}) made (classid oid, identity text, maker oid, is_guarded boolean)
             JOIN owned USING (classid, identity) ON CONFLICT DO NOTHING;
             INSERT INTO dbop_extensions SELECT * FROM jsonb_populate_recordset(NULL::dbop_extensions, {extensions});
             SELECT dbop_share_large_objects()"
        );
        Inside::new(client, database).await?.install(&rest).await
    }
}
