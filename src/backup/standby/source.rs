//! The source's store, and what is known of the archive in it that is followed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::relation;
use crate::api::Engine;
use crate::backup::access::RestoreSource;
use crate::backup::catalog::{Catalog, Manifest, archives_with_backups};
use crate::backup::history::History;
use crate::backup::store::Store;
use crate::backup::swaps::Swaps;
use crate::backup::unpack::Unpacker;
use crate::backup::{Error, Options, Result};
use crate::protocol::{Handover, Lineage, Position, StandbyOrders};

/// While the logs go on, the backups only show the source's version.
const LIST_BACKUPS_EVERY: Duration = Duration::from_mins(1);

pub const UNRELATED: &str = "its archive doesn't go on from this Database's data; correct it, or to give that data \
                             up, delete this Database and its claims and apply it again";

pub struct Source {
    pub access: RestoreSource,
    database: Store,
    with_backups: BTreeSet<String>,
    backups_listed: Option<Instant>,
    pub lineage: Lineage,
    pub catalog: Catalog,
    pub handover: Option<Handover>,
}

impl Source {
    pub fn open(access: RestoreSource, options: &Options) -> Result<Self> {
        Ok(Self {
            database: Store::open(&access.place, access.database.clone(), &options.paths.tls_dir)?,
            access,
            with_backups: BTreeSet::new(),
            backups_listed: None,
            lineage: Lineage::default(),
            catalog: Catalog::default(),
            handover: None,
        })
    }

    /// Lists what is new, and leaves out pieces that end before `applied`. Gives whether there is an archive.
    pub async fn survey(&mut self, held: Option<&Lineage>, applied: Position) -> Result<bool> {
        // The logs are listed after this, so they are complete if there is a handover.
        let swaps = Swaps::load(&self.database).await?;
        let named = self.access.archive.as_deref();
        // This lists every log too. A promotion shows in the swaps, so once is enough.
        if self.with_backups.is_empty() && self.lineage.archive.is_empty() {
            self.with_backups = archives_with_backups(&self.database, named).await?;
        }
        let current = relation::current(&self.with_backups, &swaps, named, held).map_err(|several| {
            let (source, several) = (&self.access.database, several.join(", "));
            Error::Refused(format!("{source} has several archives; set standby.source.archiveID to one of {several}"))
        })?;
        let Some(current) = current else { return Ok(false) };
        if current.archive != self.lineage.archive {
            (self.catalog, self.backups_listed, self.handover) = Default::default();
        }
        self.lineage = current;
        // A new primary archives the last piece again, so the listing goes back to its beginning.
        let done = self.catalog.pieces.iter().filter(|piece| piece.to <= applied);
        let (from, archive) = (done.map(|piece| piece.from).max().unwrap_or_default(), self.archive());
        self.catalog.load_logs_from(&archive, from).await?;
        if self.backups_listed.is_none_or(|at| at.elapsed() >= LIST_BACKUPS_EVERY) {
            self.list_backups().await?;
        }
        if self.handover.is_none() {
            self.handover = swaps.handover(&self.database, &self.lineage.archive).await?;
        }
        Ok(true)
    }

    pub fn is_spent(&self, held: Option<&Lineage>, orders: &StandbyOrders) -> bool {
        relation::is_spent(&self.lineage, self.handover.as_ref(), held, orders.closed_at)
    }

    pub async fn list_backups(&mut self) -> Result<()> {
        self.catalog.load_backups(&self.archive()).await?;
        self.backups_listed = Some(Instant::now());
        Ok(())
    }

    /// The newest that the logs go on from. MySQL's must name its strays, or the members would count them.
    pub fn backup(&self) -> Option<&Manifest> {
        let history = History::of(&self.catalog);
        let is_exact = |backup: &Manifest| backup.engine != Engine::Mysql || backup.strays.is_some();
        self.catalog.backups.iter().find(|backup| history.includes(backup) && is_exact(backup))
    }

    fn archive(&self) -> Store {
        self.database.within(&self.lineage.archive)
    }

    pub fn unpacker(&self) -> Unpacker {
        Unpacker { store: self.archive(), keys: self.access.keys.clone(), progress: Default::default() }
    }
}
