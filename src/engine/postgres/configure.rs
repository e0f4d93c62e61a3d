//! Gives a running PostgreSQL server its parameters and its certificate.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::client::literal;
use super::parameters::{self, Floor};
use super::{Postgres, libraries};
use crate::engine::{Configure, Result, Tuned, Tuning};
use crate::protocol::Objection;

impl Configure for Postgres {
    fn check(&self, tuning: Tuning) -> BoxFuture<'static, Result<Option<Objection>>> {
        self.another_connection().check_parameters(tuning).boxed()
    }

    async fn tune(&mut self, tuning: &Tuning) -> Result<Tuned> {
        let tuning = &libraries::with_preloads(tuning, &self.programs);
        let paused = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END";
        let paused: Option<bool> = self.row(paused).await?.try_get(0)?;
        let floor = match paused {
            None => Floor::new(),
            Some(false) if *tuning == self.config.tuning && !self.is_held_back() => self.config.floor.clone(),
            Some(_) => self.control(&self.paths.data())?.floor(),
        };
        // Replay pauses where the primary raised a setting above ours. Going on ends the server, which starts higher.
        if paused == Some(true) && !parameters::raised(&self.booted, &floor).is_empty() {
            self.query("SELECT pg_wal_replay_resume()").await?;
        }
        self.configure(|config| (config.tuning, config.floor) = (tuning.clone(), floor)).await?;
        if self.undo_overrides()?.any_removed {
            self.config.is_loaded = false;
            self.configure(|_| {}).await?;
        }
        // The server's flag stays set when a parameter is added and removed again.
        let wanted = self.config.parameters();
        let changed =
            wanted.keys().chain(self.booted.keys()).filter(|name| wanted.get(*name) != self.booted.get(*name));
        let changed = changed.map(|name| literal(name)).collect::<Vec<_>>().join(", ");
        let pending = format!("EXISTS (SELECT FROM pg_settings WHERE pending_restart AND lower(name) IN ({changed}))");
        if !changed.is_empty() && self.holds(&pending).await? {
            return Ok(Tuned::NeedsRestart);
        }
        Ok(if self.is_held_back() { Tuned::AwaitsPrimary } else { Tuned::InForce })
    }

    fn is_held_back(&self) -> bool {
        !parameters::raised(&parameters::wanted(&self.config.tuning), &self.config.floor).is_empty()
    }

    async fn reload_certificate(&mut self) -> Result<()> {
        self.query("SELECT pg_reload_conf()").await.map(drop)
    }
}
