//! The port on which MySQL admits our own accounts, however many clients it has.
//!
//! On its main port and its socket the server keeps one connection spare, and any client that is still logging in can
//! hold that. We go there first all the same, since a network policy may not know the other port.

use std::net::IpAddr;
use std::path::Path;

use crate::engine::Result;
use crate::util::write_atomically;

pub const MAIN_PORT: u16 = 3306;
pub const ADMIN_PORT: u16 = crate::api::MYSQL_ADMIN_PORT;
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
