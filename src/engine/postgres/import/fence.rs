//! Closes the source's databases to everybody, superusers included, with no more than their owner's rights.

use tokio_postgres::Client;

use crate::engine::import::Job;
use crate::engine::postgres::client::identifier;
use crate::engine::{POLL, Result};

/// A sender only reads, and a vacuum changes no row. Those without a user are the latter, as a stranger sees them.
const OTHERS: &str = "\
    FROM pg_stat_activity a WHERE datname = ANY ($1::text[]) AND application_name <> $2 AND usesysid IS NOT NULL \
    AND pid NOT IN (SELECT pid FROM pg_stat_replication)";
const PREPARED: &str = "FROM pg_prepared_xacts WHERE database = ANY ($1::text[])";

pub async fn obstacle(job: &Job, control: &Client) -> Result<Option<String>> {
    let sql = format!(
        "SELECT format('the superuser %s has sessions at the source, which this user can''t end; stop them', usename) {OTHERS} \
         AND (SELECT rolsuper FROM pg_roles WHERE oid = usesysid) AND current_setting('is_superuser') = 'off' \
         UNION ALL SELECT 'the source has a prepared transaction; commit it or roll it back' {PREPARED} \
         AND prepared < now() - interval '10 s' LIMIT 1"
    );
    let row = control.query_opt(&sql, &[&job.databases().collect::<Vec<_>>(), &job.orders.name]).await?;
    Ok(row.map(|row| row.try_get(0)).transpose()?)
}

pub async fn admit<'a>(databases: impl Iterator<Item = &'a str>, control: &Client, allowed: bool) -> Result<()> {
    let alter = |name| format!("ALTER DATABASE {} ALLOW_CONNECTIONS {allowed};", identifier(name));
    Ok(control.batch_execute(&databases.map(alter).collect::<String>()).await?)
}

pub async fn close(job: &Job, control: &Client) -> Result<()> {
    admit(job.databases(), control, false).await?;
    // A session that got in just before isn't listed until it has started, and holds a lock on the database until then.
    let starting = "SELECT FROM pg_locks JOIN pg_database d ON (classid, objid) = (d.tableoid, d.oid) WHERE datname = ANY ($1::text[])";
    let (end, prepared) = (format!("SELECT pg_terminate_backend(pid) {OTHERS}"), format!("SELECT {PREPARED}"));
    let databases: Vec<_> = job.databases().collect();
    loop {
        let starting = control.execute(starting, &[&databases]).await?;
        let ending = control.execute(&end, &[&databases, &job.orders.name]).await?;
        if starting + ending + control.execute(&prepared, &[&databases]).await? == 0 {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}
