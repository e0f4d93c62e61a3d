//! Closes the source to writers. MySQL can do that only for a whole server.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use super::check::{Grants, USERS_DATABASES};
use super::source::listed;
use crate::api::is_older;
use crate::engine::import::Job;
use crate::engine::mysql::client::{one, query};
use crate::engine::{Error, Result};
use crate::util::some_of;

pub async fn may_set(there: &mut Conn) -> Result<bool> {
    let grants = Grants::of(there).await?;
    Ok(grants.has("SUPER", None) || grants.has("SYSTEM_VARIABLES_ADMIN", None))
}

pub async fn is_closed(there: &mut Conn) -> Result<bool> {
    one(there, "SELECT @@global.read_only").await
}

pub async fn obstacle(job: &Job, there: &mut Conn, version: &str) -> Result<Option<String>> {
    let status = if is_older(version, "8.0.22") { "SHOW SLAVE STATUS" } else { "SHOW REPLICA STATUS" };
    let in_group = "SHOW GLOBAL VARIABLES WHERE (variable_name = 'wsrep_on' AND value = 'ON') \
                    OR (variable_name = 'group_replication_group_name' AND value <> '')";
    if !query::<Row>(there, status).await?.is_empty() || !query::<Row>(there, in_group).await?.is_empty() {
        return Ok(Some(
            "the source is a replica or one of a group, and the others would go on; make it stand alone".into(),
        ));
    }
    let (grants, may_set) = (Grants::of(there).await?, may_set(there).await?);
    if is_closed(there).await? {
        let is_firm = may_set || one(there, "SELECT @@global.super_read_only").await?;
        let writers = if is_firm { None } else { some_of(administrators(job, there, &grants).await?) };
        return Ok(
            writers.map(|names| format!("read_only doesn't stop {names}, who have sessions at the source; stop them"))
        );
    }
    let others = format!("{USERS_DATABASES} AND CAST(schema_name AS BINARY) NOT IN {}", listed(job));
    let why = match some_of(query(there, &others).await?) {
        _ if !may_set => "this user can't close the source".into(),
        _ if !grants.has("SELECT", None) && !grants.has("SHOW DATABASES", None) => {
            "this user can't see what else the source has".into()
        }
        Some(others) => format!("closing the source would also stop {others}"),
        None => return Ok(None),
    };
    Ok(Some(format!(
        "{why}; set its read_only to ON yourself, so that it outlasts a restart, and the cutover follows at once"
    )))
}

/// Those in the imported databases whom plain `read_only` lets write, as far as this user can see them.
async fn administrators(job: &Job, there: &mut Conn, grants: &Grants) -> Result<Vec<String>> {
    let sessions =
        format!("SELECT DISTINCT user FROM information_schema.processlist WHERE CAST(db AS BINARY) IN {}", listed(job));
    let mut present: Vec<String> = query(there, &sessions).await?;
    let granted = "SELECT user FROM mysql.user WHERE super_priv = 'Y' UNION SELECT user FROM mysql.global_grants WHERE priv = 'CONNECTION_ADMIN'";
    let granted: Vec<String> = query(there, granted).await.unwrap_or_default();
    present.retain(|user| granted.contains(user) || (*user == job.source.user && grants.has("CONNECTION_ADMIN", None)));
    Ok(present)
}

/// Version 5.7 can't keep a setting over a restart.
fn can_persist(version: &str) -> bool {
    !is_older(version, "8.0")
}

pub async fn close(there: &mut Conn, version: &str) -> Result<()> {
    if may_set(there).await? {
        there
            .query_drop(format!("SET {} super_read_only = ON", if can_persist(version) { "PERSIST" } else { "GLOBAL" }))
            .await?;
    }
    if is_closed(there).await? { Ok(()) } else { Err(Error::Unexpected("the source was opened again".into())) }
}

/// Unless `was_open`, a person has set `read_only`, and it stays.
pub async fn undo(there: &mut Conn, version: &str, was_open: bool) -> Result<()> {
    if may_set(there).await? {
        if can_persist(version) {
            there.query_drop("RESET PERSIST IF EXISTS super_read_only").await?;
        }
        there
            .query_drop(format!("SET GLOBAL {} = OFF", if was_open { "read_only" } else { "super_read_only" }))
            .await?;
    }
    Ok(())
}
