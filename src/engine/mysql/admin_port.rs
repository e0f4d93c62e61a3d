//! The port on which MySQL admits our own accounts, however many clients it has.
//!
//! On its main port and its socket the server keeps one connection spare, and any client that is still logging in can
//! hold that. We go there first all the same, since a network policy may not know the other port.

use std::net::IpAddr;
use std::path::Path;

use mysql_async::prelude::Queryable;

use super::client::{self, AGENT_USER, BACKUP_USER, CLONE_USER, OPERATOR_USER, account, subject};
use crate::engine::Result;
use crate::tls::{Holder, Identity};
use crate::util::write_atomically;

pub const MAIN_PORT: u16 = 3306;
pub const ADMIN_PORT: u16 = 3307;
/// The variable of the environment that has the pod's address.
pub const POD_ADDRESS_VARIABLE: &str = "POD_IP";
pub const TOO_MANY_CONNECTIONS: u16 = 1040;

/// Gives the options that open the port, and notes its address beside `socket`. The server takes no wildcard for it.
pub fn prepare(socket: &Path, listen: Option<IpAddr>) -> Result<String> {
    let of_pod = || std::env::var(POD_ADDRESS_VARIABLE).ok()?.parse().ok();
    let Some(address) = listen.or_else(of_pod) else { return Ok(String::new()) };
    write_atomically(&socket.with_added_extension("admin"), address.to_string())?;
    Ok(format!("admin_address = {address}\nadmin_port = {ADMIN_PORT}\ncreate_admin_listener_thread = ON\n"))
}

/// Where the server at `socket` has the port, if it does.
pub fn address(socket: &Path) -> Option<IpAddr> {
    std::fs::read_to_string(socket.with_added_extension("admin")).ok()?.parse().ok()
}

/// Whether a receiver that dials `port` and has `error` should try the other port.
pub fn is_turned_away(port: u16, error: u32) -> bool {
    error == u32::from(TOO_MANY_CONNECTIONS) || (port == ADMIN_PORT && error != 0)
}

/// The port for a receiver whose last try ended with `error`.
pub fn after(error: Option<u32>) -> u16 {
    if error == Some(TOO_MANY_CONNECTIONS.into()) { ADMIN_PORT } else { MAIN_PORT }
}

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
