//! Gives a running MySQL server its parameters and its certificate.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::{MySql, config, parameters};
use crate::engine::{Configure, Result, Tuned, Tuning};
use crate::protocol::{Objection, Parameters};

impl Configure for MySql {
    fn check(&self, tuning: Tuning) -> BoxFuture<'static, Result<Option<Objection>>> {
        let (server, version, paths) = (self.server.clone(), self.version.clone(), self.paths.clone());
        parameters::Checker { server, version, paths }.check(tuning).boxed()
    }

    async fn tune(&mut self, tuning: &Tuning) -> Result<Tuned> {
        self.set_parameters(tuning).await
    }

    fn creation_parameters(&self) -> Parameters {
        config::for_creation(&self.in_force)
    }

    async fn reload_certificate(&mut self) -> Result<()> {
        self.execute("ALTER INSTANCE RELOAD TLS").await
    }
}
