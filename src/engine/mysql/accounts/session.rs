//! The operator's connection to a MySQL primary.

use std::collections::BTreeSet;
use std::net::IpAddr;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::engine::Result;
use crate::engine::accounts::Accounts;
use crate::engine::mysql::client::{self, OPERATOR_USER};
use crate::tls::Identity;

pub(super) const SYSTEM_DATABASES: [&str; 3] = ["mysql", "sys", "database_operator"];

/// Applications queue behind a statement that waits for a table, so ours soon gives up and comes again later.
pub(super) const GIVE_UP_SOON: &str = "SET lock_wait_timeout = 2";
pub(super) const LOCK_WAIT_TIMEOUT: u16 = 1205;

pub struct Session {
    pub(super) connection: Conn,
    pub(super) address: IpAddr,
    pub(super) identity: Identity,
}

impl Session {
    pub async fn connect(address: IpAddr, identity: &Identity) -> Result<Self> {
        let mut connection = client::remote(address, OPERATOR_USER, identity).await?;
        // An earlier session may still be running. Waiting for a named lock won't do, since any user can take one.
        client::kill(&mut connection, &format!("user = '{OPERATOR_USER}' AND id < CONNECTION_ID()")).await?;
        Ok(Self { connection, address, identity: identity.clone() })
    }

    /// With `lower_case_table_names`, the server keeps and shows a database's name in lower case.
    pub async fn with_stored_names(&mut self, wanted: &Accounts) -> Result<Accounts> {
        let mut stored = wanted.clone();
        if client::one::<u8>(&mut self.connection, "SELECT @@lower_case_table_names").await? != 0 {
            let given = stored.logins.iter_mut().flat_map(|login| login.user.databases.iter_mut().flatten());
            given
                .chain(stored.databases.iter_mut().map(|database| &mut database.name))
                .for_each(|name| name.make_ascii_lowercase());
            stored.scripts =
                stored.scripts.into_iter().map(|(name, script)| (name.to_ascii_lowercase(), script)).collect();
            // Two entries may now be one database.
            let mut seen = BTreeSet::new();
            stored.databases.retain(|database| seen.insert(database.name.clone()));
        }
        Ok(stored)
    }

    pub(super) async fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.query_drop(sql).await?)
    }
}
