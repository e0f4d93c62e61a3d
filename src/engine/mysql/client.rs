//! Connections to MySQL, and the ways in which text enters its SQL.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{ClientIdentity, Conn, OptsBuilder, Row, SslOpts, Value};

use super::admin_port::{self, ADMIN_PORT, MAIN_PORT, TOO_MANY_CONNECTIONS};
use crate::engine::accounts::Login;
use crate::engine::{Error, PRIVATE_TLS, Result, within};
use crate::tls::{Holder, Identity};

pub const OPERATOR_USER: &str = "dbop_operator";
pub const AGENT_USER: &str = "dbop_agent";
pub const CLONE_USER: &str = "dbop_clone";
pub const BACKUP_USER: &str = "dbop_backup";

const NO_SUCH_THREAD: u16 = 1094;
const ADMIN_PORT_PATIENCE: Duration = Duration::from_secs(3);

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// It relies on backslash escapes, which `options` keeps switched on.
pub fn literal(text: &str) -> String {
    Value::from(text).as_sql(false)
}

pub fn account(user: &str) -> String {
    format!("{}@'%'", literal(user))
}

/// How `REQUIRE SUBJECT` names a holder's certificate.
pub fn subject(holder: Holder) -> String {
    literal(&format!("/CN={}", holder.common_name()))
}

pub fn server_code(error: &Error) -> Option<u16> {
    match error {
        Error::MySql(mysql_async::Error::Server(error)) => Some(error.code),
        _ => None,
    }
}

fn options(user: &str, logged: bool) -> OptsBuilder {
    let unlogged = if logged { "" } else { ", sql_log_bin = 0" };
    let session = format!(
        "SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES', autocommit = 1, sql_safe_updates = 0, \
         sql_select_limit = 18446744073709551615, max_execution_time = 0, sql_big_selects = 1{unlogged}"
    );
    // With the last two given, the driver has nothing to ask the server at each login.
    let options = OptsBuilder::default().user(Some(user)).prefer_socket(false).init(vec![session]);
    options.max_allowed_packet(Some(64 << 20)).wait_timeout(Some(28800))
}

/// Unless `logged`, what the session changes stays on this server, and needs no acknowledgement.
pub async fn local(socket: &Path, logged: bool) -> Result<Conn> {
    let connected =
        Conn::new(options("root", logged).socket(Some(socket.to_string_lossy()))).await.map_err(Error::from);
    match is_full(&connected).then(|| admin_port::address(socket)).flatten() {
        Some(address) => {
            let identity = Identity::read(&socket.with_file_name(PRIVATE_TLS))?;
            with_certificate(options(AGENT_USER, logged), (address, ADMIN_PORT), &identity).await
        }
        None => connected,
    }
}

pub async fn remote(address: IpAddr, user: &str, identity: &Identity) -> Result<Conn> {
    let connected = at_port((address, MAIN_PORT), user, identity).await;
    // If the other port is closed to us too, the first error says more.
    if is_full(&connected) { at_port((address, ADMIN_PORT), user, identity).await.or(connected) } else { connected }
}

pub async fn at_port(place: (IpAddr, u16), user: &str, identity: &Identity) -> Result<Conn> {
    with_certificate(options(user, true), place, identity).await
}

/// Logs in by password, with the settings that an application would have.
pub async fn as_user(address: IpAddr, login: &Login, database: &str, identity: &Identity) -> Result<Conn> {
    let options =
        OptsBuilder::default().user(Some(&login.user.name)).pass(Some(&login.password)).db_name(Some(database));
    with_certificate(options.prefer_socket(false), (address, MAIN_PORT), identity).await
}

fn is_full(connected: &Result<Conn>) -> bool {
    connected.as_ref().is_err_and(|error| server_code(error) == Some(TOO_MANY_CONNECTIONS))
}

async fn with_certificate(options: OptsBuilder, (address, port): (IpAddr, u16), identity: &Identity) -> Result<Conn> {
    let pem = |text: &str| text.as_bytes().to_vec().into();
    let tls = SslOpts::default()
        .with_disable_built_in_roots(true)
        .with_root_certs(vec![pem(&identity.server_ca())])
        .with_client_identity(Some(ClientIdentity::new(pem(&identity.certificate), pem(&identity.key))))
        .with_danger_tls_hostname_override(Some(identity.server_host()?));
    let connecting = Conn::new(options.ip_or_hostname(address.to_string()).tcp_port(port).ssl_opts(tls));
    // A network policy that doesn't know the port drops what we send.
    if port == ADMIN_PORT { within(ADMIN_PORT_PATIENCE, connecting).await } else { Ok(connecting.await?) }
}

/// Unlike the driver's own, it doesn't panic on a row of another shape.
pub async fn query<T: FromRow>(connection: &mut Conn, sql: &str) -> Result<Vec<T>> {
    let rows: Vec<Row> = connection.query(sql).await?;
    let convert =
        |row| T::from_row_opt(row).map_err(|_| Error::Unexpected("the server gave a row of another shape".into()));
    rows.into_iter().map(convert).collect()
}

pub async fn one<T: FromRow>(connection: &mut Conn, sql: &str) -> Result<T> {
    query(connection, sql).await?.pop().ok_or_else(|| Error::Unexpected("a query that gives one row gave none".into()))
}

/// Runs several statements, and fails if any does.
pub async fn run_all(connection: &mut Conn, statements: &str) -> Result<()> {
    let mut results = connection.query_iter(statements).await?;
    loop {
        results.for_each(drop).await?;
        if results.is_empty() {
            return Ok(results.drop_result().await?);
        }
    }
}

/// Ends the sessions that match, and gives their number.
pub async fn kill(connection: &mut Conn, condition: &str) -> Result<usize> {
    let ids: Vec<u64> =
        query(connection, &format!("SELECT id FROM performance_schema.processlist WHERE {condition}")).await?;
    for id in &ids {
        match connection.query_drop(format!("KILL {id}")).await.map_err(Error::from) {
            Err(error) if server_code(&error) != Some(NO_SUCH_THREAD) => return Err(error),
            _ => {}
        }
    }
    Ok(ids.len())
}
