//! Lets our own accounts use the administrative port.

use std::net::IpAddr;

use mysql_async::prelude::Queryable;

use super::client::{self, AGENT_USER, BACKUP_USER, CLONE_USER, OPERATOR_USER, account, subject};
use crate::engine::Result;
use crate::tls::{Holder, Identity};

/// Lets our accounts use the port. The agent needs one of its own there, since root has only the socket.
pub async fn admit_our_accounts(address: IpAddr, operator: &Identity) -> Result<()> {
    let mut primary = client::remote(address, OPERATOR_USER, operator).await?;
    let is_done =
        format!("SELECT 1 FROM mysql.global_grants WHERE user = '{BACKUP_USER}' AND priv = 'SERVICE_CONNECTION_ADMIN'");
    if client::query::<u8>(&mut primary, &is_done).await?.is_empty() {
        let [agent, clone, backup] = [AGENT_USER, CLONE_USER, BACKUP_USER].map(account);
        for statement in [
            format!("CREATE USER IF NOT EXISTS {agent} REQUIRE SUBJECT {}", subject(Holder::Member)),
            format!("GRANT ALL ON *.* TO {agent} WITH GRANT OPTION"),
            format!("GRANT SERVICE_CONNECTION_ADMIN ON *.* TO {clone}, {backup}"),
        ] {
            primary.query_drop(statement).await?;
        }
    }
    Ok(primary.disconnect().await?)
}
