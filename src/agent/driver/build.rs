//! Makes a member's data: by initialising, restoring, rewinding or cloning.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Driver;
use crate::agent::mind::Action;
use crate::agent::{Error, errands};
use crate::engine::{self, Server};

impl<S: Server> Driver<S> {
    /// A build takes long, so it ends early when its source is no longer the primary, or the pod is to stop.
    pub(super) async fn build(&mut self, action: &Action) -> Result<(), Error> {
        self.publish();
        let epoch = self.mind.record().map(|record| record.epoch);
        let (mut offered, mut told_to_stop) = (self.shared.offered.subscribe(), self.shared.told_to_stop.subscribe());
        let superseded = offered.wait_for(|offered| offered.as_ref().map(|offered| offered.record.epoch) > epoch);
        let (shared, record) = (Arc::clone(&self.shared), self.mind.record().cloned());
        let has_moved = || match (action, record.as_ref().and_then(|record| shared.source(record))) {
            (Action::Rebuild { from, .. }, Some((address, _))) => address != *from,
            _ => false,
        };
        let moved = async {
            while !has_moved() {
                sleep(Duration::from_millis(500)).await;
            }
        };
        let interrupted = |why: &str| Err(engine::Error::Unexpected(why.into()).into());
        let result = tokio::select! {
            result = self.make_data(action) => result,
            () = moved => interrupted("the primary moved"),
            _ = superseded => interrupted("the primary changed"),
            _ = told_to_stop.wait_for(|told| *told) => interrupted("the pod was told to stop"),
        };
        let tidied = self.volume.tidy();
        (self.mind.id, self.mind.has_data) = (self.volume.stored.id, self.volume.has_data());
        self.mind.stopped();
        result.and(Ok(tidied?))
    }

    async fn make_data(&mut self, action: &Action) -> Result<(), Error> {
        self.volume.tidy()?;
        self.refresh_certificate()?;
        let staging = self.options.paths.staging();
        if let Action::Rebuild { from, rewind } = action {
            if let Some((_, primary)) = self.source() {
                self.check_series(self.series_of(&primary.version))?;
            }
            let host = self.source_host(*from);
            if *rewind && S::CAN_REWIND {
                self.volume.spoil()?;
                match self.server.rewind(&host, &self.tuning()).await {
                    Ok(()) => return Ok(self.volume.save(|stored| stored.spoiled = false)?),
                    Err(error) => tracing::warn!("cloning instead, since the rewind failed: {error}"),
                }
            }
            // While there is room, the old data stays until the new is whole.
            if self.volume.has_data() && !self.volume.fits_second_copy()? {
                self.volume.spoil()?;
            }
            self.volume.tidy()?;
            self.server.clone_from(&host, &staging).await?;
        } else if self.mind.record().is_some_and(|record| record.from_backup) {
            errands::restore(&self.shared, &self.options).await?;
        } else {
            self.server.initialise(&staging).await?;
        }
        let series = self.series_of(self.server.version());
        Ok(self.volume.adopt_staged(series)?)
    }

    /// MySQL clones from no IPv6 address, only from a name.
    fn source_host(&self, address: IpAddr) -> String {
        let ordinal = self.mind.record().and_then(|record| record.primary_ordinal()).filter(|_| address.is_ipv6());
        ordinal.map_or(address.to_string(), |ordinal| self.options.host_of(ordinal))
    }
}
