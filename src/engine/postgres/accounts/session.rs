//! The operator's connection to a PostgreSQL primary.

use std::net::IpAddr;

use tokio_postgres::Client;

use super::inside::Inside;
use crate::engine::Result;
use crate::engine::postgres::client::{self, SUPERUSER};
use crate::tls::Identity;

pub struct Session {
    pub(super) client: Client,
    pub(super) address: IpAddr,
    pub(super) identity: Identity,
    /// The database that was entered last.
    pub(super) inside: Option<Inside>,
}

impl Session {
    pub async fn connect(address: IpAddr, identity: &Identity) -> Result<Self> {
        let client = client::remote(address, SUPERUSER, "postgres", identity).await?;
        // An earlier session may still be running. An advisory lock won't do, since an admin could hold it.
        client.batch_execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'dbop_accounts' AND usename = current_user").await?;
        client.batch_execute("SET application_name = 'dbop_accounts'; SET lock_timeout = '10s'").await?;
        Ok(Self { client, address, identity: identity.clone(), inside: None })
    }

    pub(super) async fn enter(&mut self, database: &str) -> Result<&Inside> {
        let inside = match self.inside.take().filter(|inside| inside.database == database) {
            Some(inside) => inside,
            None => {
                let client = client::remote(self.address, SUPERUSER, database, &self.identity).await?;
                Inside::new(client, database).await?
            }
        };
        Ok(self.inside.insert(inside))
    }

    pub(super) async fn has_role(&self, name: &str) -> Result<bool> {
        Ok(self.client.query_opt("SELECT FROM pg_roles WHERE rolname = $1", &[&name]).await?.is_some())
    }

    pub(super) async fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.client.batch_execute(sql).await?)
    }
}
