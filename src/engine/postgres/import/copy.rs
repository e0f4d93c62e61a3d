//! Copies one database as it is in one snapshot.

use std::cell::RefCell;
use std::pin::pin;

use bytes::{Bytes, BytesMut};
use futures::future::try_join_all;
use futures::{SinkExt, TryStreamExt};
use tokio_postgres::Client;
use tokio_postgres::types::PgLsn;

use super::schema::{self, Dump};
use super::sender::SlotStart;
use super::tables::{self, IS_USERS, Table, texts};
use super::target::{self, PROGRESS};
use super::{apply, source};
use crate::engine;
use crate::engine::import::{Job, Result, TableMeter, workers};
use crate::engine::postgres::client::{self, literal};

const CHUNK: usize = 128 << 10;

/// A session of the source that sees what the snapshot does.
pub async fn enter(job: &Job, database: &str, snapshot: &str) -> engine::Result<Client> {
    let there = source::connect(job, database).await?;
    let begin =
        format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {}", literal(snapshot));
    there.batch_execute(&begin).await?;
    Ok(there)
}

/// `schema` is the fingerprint from before the tables were published.
pub async fn database(job: &Job, name: &str, start: &SlotStart, schema: &str) -> Result<()> {
    let there = enter(job, name, &start.snapshot).await?;
    let (dump, tables) = (Dump::take(job, name, &start.snapshot).await?, tables::list(&there).await?);
    target::prepare(job, name).await?;
    schema::copy_settings(&there, job, name).await?;
    dump.load("pre-data").await?;
    let queue = RefCell::new(tables.iter());
    let worker = async || {
        let (there, here) = (enter(job, name, &start.snapshot).await?, target::loader(job, name).await?);
        here.batch_execute("SET synchronous_commit = off").await?;
        while let Some(table) = { queue.borrow_mut().next() } {
            let copied = rows(&there, &here, table, job.meter.table(table.bytes)).await;
            copied.map_err(|error| apply::judge(error, &table.name))?;
        }
        Result::Ok(())
    };
    try_join_all((0..workers()).map(|_| worker())).await?;
    large_objects(&there, job, name).await?;
    dump.load("post-data").await?;
    schema::refresh_views(&there, job, name).await?;
    // The source's vacuum needn't wait for the rest.
    drop(there);
    let here = target::loader(job, name).await?;
    here.batch_execute("SET client_min_messages = error; ANALYZE").await?;
    here.execute(&format!("INSERT INTO {PROGRESS} VALUES ($1, $2)"), &[&PgLsn::from(start.position), &schema]).await?;
    Ok(())
}

async fn rows(
    there: &Client,
    here: &Client,
    table: &Table,
    mut meter: TableMeter<'_>,
) -> std::result::Result<(), tokio_postgres::Error> {
    let (name, columns) =
        (&table.name, if table.columns.is_empty() { String::new() } else { format!("({})", table.columns) });
    let mut read = pin!(there.copy_out(&format!("COPY {name} {columns} TO STDOUT")).await?);
    let mut written = pin!(here.copy_in::<_, Bytes>(&format!("COPY {name} {columns} FROM STDIN")).await?);
    let mut chunk = BytesMut::new();
    while let Some(row) = read.try_next().await? {
        chunk.extend_from_slice(&row);
        if chunk.len() >= CHUNK {
            meter.add(chunk.len());
            written.send(chunk.split().freeze()).await?;
        }
    }
    written.send(chunk.freeze()).await?;
    written.finish().await?;
    meter.finish();
    Ok(())
}

/// Only a source that isn't followed may have any.
async fn large_objects(there: &Client, job: &Job, database: &str) -> engine::Result<()> {
    let here = client::local_to(&job.paths, database).await?;
    here.batch_execute("SET synchronous_commit = off").await?;
    let (read, write) =
        (there.prepare("SELECT lo_get($1, $2, 1048576)").await?, here.prepare("SELECT lo_put($1, $2, $3)").await?);
    let next = there.prepare("SELECT oid FROM pg_largeobject_metadata WHERE oid > $1 ORDER BY 1 LIMIT 1").await?;
    let mut object = 0_u32;
    while let Some(row) = there.query_opt(&next, &[&object]).await? {
        object = row.try_get(0)?;
        here.execute("SELECT lo_create($1)", &[&object]).await?;
        for offset in (0_i64..).step_by(1 << 20) {
            let piece: Vec<u8> = there.query_one(&read, &[&object, &offset]).await?.try_get(0)?;
            here.execute(&write, &[&object, &offset, &piece]).await?;
            if piece.len() < 1 << 20 {
                break;
            }
        }
    }
    Ok(())
}

/// No log has them, and no snapshot holds them still.
pub async fn sequences(there: &Client, here: &Client) -> engine::Result<()> {
    let names =
        texts(there, &format!("SELECT c.oid::regclass::text FROM pg_class c WHERE relkind = 'S' AND {IS_USERS}"))
            .await?;
    for some in names.chunks(200) {
        let read = |name: &String| {
            format!(
                "SELECT format('pg_catalog.setval(%L, %s, %L)', {}, last_value, is_called) FROM {name}",
                literal(name)
            )
        };
        let calls = texts(there, &some.iter().map(read).collect::<Vec<_>>().join(" UNION ALL ")).await?;
        here.batch_execute(&format!("SET LOCAL synchronous_commit = off; SELECT {}", calls.join(", "))).await?;
    }
    Ok(())
}
