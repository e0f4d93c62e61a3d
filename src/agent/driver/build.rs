//! Makes a member's data: by initialising, restoring, rewinding or cloning. The server is stopped.

use std::net::IpAddr;

use super::executor::{Context, Executor};
use crate::agent::machine::Outcome;
use crate::agent::{Error, children};
use crate::engine::{CloneOrigin, Server};
use crate::protocol::Ordinal;
use crate::util::lock;

impl<S: Server> Executor<S> {
    pub(super) async fn initialise(&mut self, context: &Context) -> Result<(), Error> {
        self.server.initialise(&self.options.paths.staging(), &context.tuning).await?;
        self.adopt_staged()
    }

    pub(super) async fn restore(&mut self) -> Result<(), Error> {
        children::restore(&self.shared, &self.options, None).await?;
        self.adopt_staged()
    }

    pub(super) async fn copy_source(&mut self, context: &Context) -> Result<Outcome, Error> {
        if self.lacks_room_for_copy()? {
            return Ok(Outcome::NoRoom);
        }
        let orders = context.standby.as_ref().ok_or(Error::Unassigned)?;
        children::restore(&self.shared, &self.options, Some(orders)).await?;
        self.adopt_staged().map(|()| Outcome::Done)
    }

    fn lacks_room_for_copy(&self) -> Result<bool, Error> {
        Ok(self.volume.has_data() && !self.volume.fits_second_copy()?)
    }

    pub(super) async fn clone_member(
        &mut self,
        from: IpAddr,
        donor: Option<Ordinal>,
        context: &Context,
    ) -> Result<Outcome, Error> {
        let primary = self.check_source(from, context)?;
        if self.lacks_room_for_copy()? {
            return Ok(Outcome::NoRoom);
        }
        // How an earlier copy from a store went says nothing of the data that comes now.
        self.shared.state.send_if_modified(|state| state.restore.take().is_some());
        let donor = donor.and_then(|ordinal| Some(self.host(ordinal, *lock(&self.shared.addresses).get(&ordinal)?)));
        let origin = CloneOrigin { primary: &primary, donor: donor.as_deref() };
        self.server.clone_from(origin, &self.options.paths.staging(), &context.tuning).await?;
        self.adopt_staged().map(|()| Outcome::Done)
    }

    pub(super) async fn rewind(&mut self, from: IpAddr, context: &Context) -> Result<(), Error> {
        let host = self.check_source(from, context)?;
        let rewind = self.server.rewind(&host, &context.tuning).ok_or(Error::CannotRewind)?;
        // Data that is half rewound is worth nothing, so it is marked as such before the first page changes.
        self.volume.spoil()?;
        rewind.await?;
        Ok(self.volume.save(|stored| stored.spoiled = false)?)
    }

    fn adopt_staged(&mut self) -> Result<(), Error> {
        let series = self.series_of(self.server.version());
        Ok(self.volume.adopt_staged(series)?)
    }

    /// Fails unless this image can run on a copy of the primary. Gives the primary's host.
    fn check_source(&self, address: IpAddr, context: &Context) -> Result<String, Error> {
        if let Some(version) = &context.source_version {
            self.check_series(self.series_of(version))?;
        }
        let ordinal = context.assignment.as_ref().and_then(|assignment| assignment.record.primary_ordinal());
        Ok(ordinal.map_or(address.to_string(), |ordinal| self.host(ordinal, address)))
    }

    /// MySQL clones from no IPv6 address, only from a name.
    fn host(&self, ordinal: Ordinal, address: IpAddr) -> String {
        if address.is_ipv6() { self.options.host_of(ordinal) } else { address.to_string() }
    }
}
