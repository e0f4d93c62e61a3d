//! Gives a fresh clone its donor's binary logs. A clone has none, and a consumer may be anywhere in them.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use futures::StreamExt;
use mysql_async::BinlogStreamRequest;
use mysql_async::binlog::events::EventData;
use mysql_async::binlog::{BinlogVersion, EventType};

use super::client::{self, CLONE_USER, one};
use super::server::gtids;
use super::{MySql, binlog};
use crate::engine::{Error, Result, STATEMENT_TIMEOUT, resolve};
use crate::protocol::{GtidSet, Parameters};
use crate::tls::Identity;
use crate::util::{remove_path, write_atomically};

impl MySql {
    /// Without the logs the clone is still a sound member, which reports that it covers no stream.
    pub(super) async fn add_earlier_logs(&mut self, host: &str, clone: &Path, parameters: &Parameters) -> Result<()> {
        // Only a server can tell which transactions a clone has.
        let server = self.recover(clone, parameters).await?;
        let held = self.executed().await?;
        self.shut_down(server).await?;
        let mut files = Vec::new();
        match self.fetch_logs(host, &held, clone, &mut files).await {
            Ok(()) => {
                let index: String = files
                    .iter()
                    .flat_map(|file| file.file_name())
                    .map(|name| format!("./{}\n", name.display()))
                    .collect();
                write_atomically(&clone.join("binlog.index"), index)?;
            }
            Err(error) => {
                tracing::warn!("the clone goes without the logs that change streams may need: {error}");
                files.iter().try_for_each(|file| remove_path(file))?;
            }
        }
        Ok(())
    }

    /// The server counts whatever its logs have as executed, so they must end exactly with the last of `held`.
    async fn fetch_logs(&self, host: &str, held: &GtidSet, clone: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
        let mut donor =
            client::remote(resolve(host).await?, CLONE_USER, &Identity::read(&self.paths.private_tls())?).await?;
        let mut accounted = gtids(&one::<String>(&mut donor, "SELECT @@global.gtid_purged").await?)?;
        let request = BinlogStreamRequest::new(rand::random::<u32>() | 1).with_pos(4).with_non_blocking();
        let (mut events, mut file) = (donor.get_binlog_stream(request).await?, None::<BufWriter<File>>);
        while let Some(event) =
            tokio::time::timeout(STATEMENT_TIMEOUT, events.next()).await.map_err(|_| Error::Stuck)?
        {
            let event = event?;
            match event.header().event_type() {
                // It names a file of the donor's. A server goes by its index.
                Ok(EventType::ROTATE_EVENT) => continue,
                Ok(EventType::FORMAT_DESCRIPTION_EVENT) => {
                    file.as_mut().map(Write::flush).transpose()?;
                    let path = clone.join(format!("binlog.{:06}", files.len() + 1));
                    files.push(path.clone());
                    file.insert(BufWriter::new(File::create(path)?)).write_all(binlog::MAGIC)?;
                }
                Ok(EventType::GTID_EVENT | EventType::GTID_TAGGED_LOG_EVENT) => match event.read_data()? {
                    Some(EventData::GtidEvent(id)) if held.contains(&binlog::id_of(&id)) => {
                        accounted.insert(&binlog::id_of(&id))
                    }
                    _ => break,
                },
                _ => {}
            }
            file.as_mut().map(|file| event.write(BinlogVersion::Version4, file)).transpose()?;
        }
        file.as_mut().map(Write::flush).transpose()?;
        if held.is_subset_of(&accounted) {
            Ok(())
        } else {
            Err(Error::Unexpected("the donor's logs have a gap".into()))
        }
    }
}
