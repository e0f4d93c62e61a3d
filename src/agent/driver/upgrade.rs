//! Carries out a member's part in a major upgrade.

use std::net::IpAddr;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::executor::{Context, Executor};
use crate::agent::Error;
use crate::agent::machine::{Conversion, Outcome};
use crate::agent::volume::Space;
use crate::engine::process::kill_strays;
use crate::engine::{self, Server};
use crate::protocol::{Attempt, Position, wire};
use crate::tls::Identity;

impl<S: Server> Executor<S> {
    pub(super) fn prepare_upgrade(&self, context: &Context) -> Result<BoxFuture<'static, engine::Result<()>>, Error> {
        let upgrade = context.assignment.as_ref().and_then(|assignment| assignment.record.upgrade.as_ref());
        let (needed, free) = (upgrade.ok_or(Error::Unassigned)?.needs_bytes, Space::of(&self.options.paths)?.free);
        if free >= needed {
            return Ok(self.server.prepare_conversion());
        }
        let (needed, free) = (needed.div_ceil(1 << 20), free >> 20);
        let problem = format!("its volume has {free} MiB free, and needs {needed}; raise spec.storageSize");
        Ok(std::future::ready(Err(engine::Error::Unexpected(problem))).boxed())
    }

    pub(super) async fn stop_for_upgrade(&mut self, as_primary: bool) -> Result<Outcome, Error> {
        self.shut_down(as_primary).await;
        Ok(Outcome::StoppedAt(self.server.checkpoint().await?))
    }

    pub(super) async fn convert(
        &mut self,
        attempt: Attempt,
        checkpoint: Position,
        like: Option<IpAddr>,
        context: &Context,
    ) -> Result<(), Error> {
        self.volume.begin_conversion(attempt)?;
        self.refresh_certificate()?;
        match like {
            None => self.server.convert(checkpoint, &context.tuning).await?,
            Some(primary) => {
                self.fetch_parcel(primary).await?;
                self.server.convert_from_parcel(checkpoint).await?;
            }
        }
        let (conversion, series) = (Conversion { attempt, is_whole: true }, self.series_of(self.server.version()));
        Ok(self
            .volume
            .save(|stored| (stored.conversion, stored.converted_series) = (Some(conversion), Some(series)))?)
    }

    async fn fetch_parcel(&self, primary: IpAddr) -> Result<(), Error> {
        let tls = Identity::read(&self.options.paths.tls_dir)?.client_config()?;
        let stream = wire::connect_for_conversion(primary, tls).await?;
        let mut file = tokio::fs::File::create(self.options.paths.parcel()).await?;
        tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(1 << 18, stream), &mut file).await?;
        Ok(tokio::io::AsyncWriteExt::flush(&mut file).await?)
    }

    pub(super) fn adopt_converted(&mut self) -> Result<(), Error> {
        self.volume.adopt_converted()?;
        Ok(self.server.forget_old_image()?)
    }

    /// pg_upgrade starts its servers apart from itself, so they outlive it.
    pub(super) fn drop_converted(&mut self) -> Result<(), Error> {
        let paths = &self.options.paths;
        [paths.upgrade().join("work"), paths.data(), paths.converted()].iter().for_each(|path| kill_strays(path));
        self.server.undo_conversion()?;
        self.volume.drop_converted()?;
        Ok(self.server.forget_old_image()?)
    }

    /// From here on the data counts as the new series', since its server may have begun to convert it.
    pub(super) fn allow_conversion(&mut self) -> Result<(), Error> {
        let series = self.series_of(self.server.version());
        Ok(self.volume.save(|stored| stored.series = Some(series))?)
    }
}
