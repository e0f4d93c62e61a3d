//! What the driver does regularly for a server that answers: its configuration, its certificate and its archive.

use std::sync::Arc;

use tokio::time::timeout;

use super::{Driver, OBSERVE_TIMEOUT};
use crate::agent::Error;
use crate::agent::errands::{self, Archiver};
use crate::engine::{Archiving, Server};
use crate::tls::Identity;

impl<S: Server> Driver<S> {
    /// A configuration that isn't taken up holds up no other chore.
    pub(super) async fn tend(&mut self) -> Result<(), Error> {
        if self.mind.should_end_readers(self.shared.now()) {
            self.server.end_readers_in_the_way().await?;
        }
        let tuning = self.tuning();
        let tuned = self.server.tune(&tuning).await.map(|outcome| self.tuner.tuned(tuning, outcome));
        let configured = self.reload_certificate().await.and(tuned.map_err(Error::from));
        self.tuner.configuration.problem = configured.as_ref().err().map(Error::to_string);
        let archiving = self.tend_archiver();
        self.server.keep_log(archiving).await?;
        self.server.tend().await?;
        self.look_for_drift().await?;
        configured
    }

    async fn look_for_drift(&mut self) -> Result<(), Error> {
        let (own, now) = (self.shared.state.borrow().clone(), self.shared.now());
        if !own.open || !self.mind.record().is_some_and(|record| own.leads(record)) {
            self.tuner.configuration.accounts = None;
        } else if self.drift.is_due(now)
            && let Some(digest) = self.drift.saw(self.server.accounts_digest().await?, now)
        {
            self.tuner.configuration.accounts = Some(digest);
        }
        Ok(())
    }

    async fn reload_certificate(&mut self) -> Result<(), Error> {
        let identity = Identity::read(&self.options.paths.tls_dir)?;
        if identity != self.identity {
            identity.write(&self.options.paths.private_tls())?;
            self.server.reload_certificate().await?;
            self.tuner.configuration.certificates = identity.digest();
            self.identity = identity;
            tracing::info!("loaded a new certificate");
        }
        Ok(())
    }

    /// Only a primary that has had a commit acknowledged archives: until then, its epoch may lead nowhere.
    fn tend_archiver(&mut self) -> Archiving {
        let Some(record) = self.mind.record() else { return Archiving::Off };
        let (destination, own) = (errands::destination(&self.options, record), self.shared.state.borrow().clone());
        // The last commits before a hibernation are archived when the agent stops.
        let goes_on = self.archiver.is_some() && self.mind.is_hibernating();
        let is_ours = errands::is_confirmed(&self.options.paths, record.archive_id());
        let wanted = destination.clone().filter(|_| is_ours && own.leads(record) && (own.open || goes_on));
        self.archiver.take_if(|archiver| Some(&archiver.destination) != wanted.as_ref());
        if let Some(wanted) = wanted {
            let start = || Archiver::start(Arc::clone(&self.shared), self.options.clone(), wanted, record.clone());
            let sent = &self.archiver.get_or_insert_with(start).record;
            sent.send_if_modified(|sent| std::mem::replace(sent, record.clone()) != *sent);
        }
        let primary = self.source().map_or(own, |(_, state)| state);
        destination.map_or(Archiving::Off, |_| Archiving::On(primary.archive.and_then(|archive| archive.position)))
    }

    pub(super) async fn archive_the_rest(&mut self) {
        let Some(archiver) = self.archiver.take() else { return };
        if !matches!(timeout(OBSERVE_TIMEOUT * 3, self.server.close()).await, Ok(Ok(()))) {
            tracing::warn!("clients may commit after the last of the log is archived");
        }
        archiver.finish().await;
    }
}
