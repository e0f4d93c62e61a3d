//! Gives a replica copies of the primary's slots. A server reads a slot's file only when it starts.

use std::fs;
use std::path::Path;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio_postgres::Client;

use super::keeper::IS_USABLE;
use crate::engine::postgres::client::{self, SUPERUSER};
use crate::engine::{Paths, Result, STATEMENT_TIMEOUT, resolve, within};
use crate::protocol::{STREAM_PREFIX, Stream};
use crate::tls::Identity;
use crate::util::{remove_path, rename_durably};

/// An election may be waiting for this member, and the primary may be gone.
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const PIECE: i64 = 1 << 20;

/// The server is stopped. The log that a slot needs comes too, since a fresh clone has none of it.
pub async fn fetch_missing(paths: &Paths, streams: &[Stream], host: impl Future<Output = String>) -> Result<()> {
    let (data, slots) = (paths.data(), paths.data().join("pg_replslot"));
    let missing: Vec<_> = streams.iter().map(Stream::server_name).filter(|name| !slots.join(name).exists()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let identity = Identity::read(&paths.private_tls())?;
    let primary = within(CONNECT_PATIENCE, async {
        client::remote(resolve(&host.await).await?, SUPERUSER, "postgres", &identity).await
    })
    .await?;
    for name in missing {
        let sql = format!(
            "SELECT pg_read_binary_file('pg_replslot/' || slot_name || '/state'), ARRAY(SELECT name FROM pg_ls_waldir() \
             WHERE name ~ '^[0-9A-F]{{24}}$' AND substr(name, 9) >= substr(pg_walfile_name(restart_lsn), 9) COLLATE \"C\" ORDER BY name DESC) \
             FROM pg_replication_slots s WHERE slot_name = $1 AND {IS_USABLE}"
        );
        let Some(row) = within(STATEMENT_TIMEOUT, primary.query_opt(&sql, &[&name])).await? else { continue };
        fetch_snapshots(&primary, &name, &data).await?;
        let oldest = oldest_segment(&data)?;
        for segment in row.try_get::<_, Vec<&str>>(1)?.into_iter().filter(|segment| segment[8..] < *oldest) {
            fetch_segment(&primary, segment, &data).await?;
        }
        // The server removes a directory of this name that it finds half made.
        let staging = slots.join(format!("{name}.tmp"));
        fs::create_dir_all(&staging)?;
        crate::util::write_atomically(&staging.join("state"), row.try_get::<_, &[u8]>(0)?)?;
        rename_durably(&staging, &slots.join(name))?;
    }
    Ok(())
}

/// They say which transactions were open at a place in the log. Without the one at the slot's beginning, decoding
/// would wait for those to end, and pass over every commit until then in silence.
async fn fetch_snapshots(primary: &Client, slot: &str, data: &Path) -> Result<()> {
    let sql = "SELECT file, pg_read_binary_file('pg_logical/snapshots/' || file) FROM pg_ls_dir('pg_logical/snapshots') file \
               WHERE CASE WHEN file ~ '^[0-9A-F]+-[0-9A-F]+[.]snap$' THEN replace(replace(file, '.snap', ''), '-', '/')::pg_lsn END \
               <= (SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = $1)";
    for row in within(STATEMENT_TIMEOUT, primary.query(sql, &[&slot])).await? {
        let file = data.join("pg_logical/snapshots").join(row.try_get::<_, &str>(0)?);
        crate::util::write_atomically(&file, row.try_get::<_, &[u8]>(1)?)?;
    }
    Ok(())
}

/// Without its timeline.
fn oldest_segment(data: &Path) -> Result<String> {
    let names = fs::read_dir(data.join("pg_wal"))?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let segments = names.filter(|name| name.len() == 24 && name.bytes().all(|byte| byte.is_ascii_hexdigit()));
    Ok(segments.map(|name| name[8..].to_owned()).min().unwrap_or_default())
}

async fn fetch_segment(primary: &Client, name: &str, data: &Path) -> Result<()> {
    let (staging, remote) = (data.join("pg_wal/fetched.tmp"), format!("pg_wal/{name}"));
    let mut file =
        tokio::fs::OpenOptions::new().create(true).write(true).truncate(true).mode(0o600).open(&staging).await?;
    for offset in (0_i64..).step_by(PIECE as usize) {
        let row = within(
            STATEMENT_TIMEOUT,
            primary.query_one("SELECT pg_read_binary_file($1, $2, $3)", &[&remote, &offset, &PIECE]),
        )
        .await?;
        match row.try_get::<_, &[u8]>(0)? {
            [] => break,
            piece => file.write_all(piece).await?,
        }
    }
    file.sync_all().await?;
    Ok(rename_durably(&staging, &data.join(remote))?)
}

/// Whether the data has a logical slot, such as one that a consumer made. Without logical logs the server wouldn't start.
pub fn has_logical_slot(data: &Path) -> Result<bool> {
    /// In a slot's file, after its header and its name. A physical slot has none.
    const DATABASE: std::ops::Range<usize> = 80..84;
    let states = fs::read_dir(data.join("pg_replslot"))?.flatten().flat_map(|slot| fs::read(slot.path().join("state")));
    Ok(states.into_iter().any(|state| state.get(DATABASE).is_some_and(|database| database != [0; 4])))
}

/// Those of ours.
pub fn remove_all(data: &Path) -> Result<()> {
    for slot in fs::read_dir(data.join("pg_replslot"))?.flatten() {
        if slot.file_name().to_string_lossy().starts_with(STREAM_PREFIX) {
            remove_path(&slot.path())?;
        }
    }
    Ok(())
}
