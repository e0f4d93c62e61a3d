//! The gateway as a MySQL server's client: its logins and its own commands.

use std::net::IpAddr;

use bytes::Bytes;
use mysql_common::constants::{CapabilityFlags as Flags, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, Column, HandshakePacket, HandshakeResponse};
use mysql_common::proto::MySerialize;
use mysql_common::scramble::{scramble_native, scramble_sha256};

use super::packets::{self, EOF, ERROR, FULL, MALFORMED, MORE_DATA, OK, PORT, QUERY, SEND_PASSWORD, error_code};
use super::session::{Profile, Server};
use crate::gateway::conversation::{Link, Login};
use crate::gateway::ending::{Refusal, Result};
use crate::gateway::settings::Loaded;
use crate::gateway::socket::{Socket, dial};

const ACCESS_DENIED: u16 = 1045;
/// It is shutting down, or is in offline mode.
const CLOSED: [u16; 2] = [1053, 3032];
const NULL: u8 = 0xfb;
/// Where the collation is in a login, which the protocol's crate always fills in alike.
const COLLATION_AT: usize = 8;

#[derive(Default)]
pub struct Rows {
    pub columns: Vec<Column>,
    /// Those of all results, with NULL as `None`.
    pub values: Vec<Vec<Option<Vec<u8>>>>,
    pub status: Option<StatusFlags>,
}

/// The rows, or the server's packet with its error.
pub type Answer = Result<Rows, Bytes>;

fn refusal(error: Bytes) -> Refusal {
    match error_code(&error) {
        Some(ACCESS_DENIED) => Refusal::WrongPassword(error),
        Some(code) if CLOSED.contains(&code) => Refusal::Closed,
        _ => Refusal::Other(error),
    }
}

fn proof(plugin: &AuthPlugin, nonce: &[u8], password: &[u8]) -> Vec<u8> {
    let nonce = &nonce[..nonce.len().min(20)];
    match plugin {
        AuthPlugin::CachingSha2Password => scramble_sha256(nonce, password).map(Vec::from).unwrap_or_default(),
        AuthPlugin::MysqlNativePassword => scramble_native(nonce, password).map(Vec::from).unwrap_or_default(),
        _ => [password, b"\0"].concat(),
    }
}

pub async fn connect(login: &Login, password: &[u8], member: IpAddr, loaded: &Loaded) -> Result<Link<Server>, Refusal> {
    let mut socket = Socket::new(dial(member, PORT).await?, false);
    let (greeting, _) = packets::receive(&mut socket, FULL - 1).await?;
    if greeting.first() == Some(&ERROR) {
        return Err(refusal(greeting));
    }
    let greeting: HandshakePacket = ParseBuf(&greeting).parse(())?;
    let profile @ Profile { flags, collation, database } = Profile::from_bytes(&login.profile).ok_or(MALFORMED)?;
    let (plugin, mut response) = (AuthPlugin::CachingSha2Password, Vec::new());
    let (user, schema) = (Some(login.user.as_bytes()), Some(database).filter(|name| !name.is_empty()));
    // Our own procedure gives its rows only to a client that takes several results.
    let all = flags | Profile::ALWAYS | Flags::CLIENT_MULTI_RESULTS;
    HandshakeResponse::new(
        Some(proof(&plugin, &greeting.nonce(), password)),
        (8, 0, 0),
        user,
        schema,
        Some(plugin),
        all,
        None,
        1 << 30,
    )
    .serialize(&mut response);
    response[COLLATION_AT] = collation;
    packets::write(&mut socket.output, 1, &[&response[..32]]);
    socket.flush().await?;
    socket.connect_tls(loaded).await?;
    packets::write(&mut socket.output, 2, &[&response]);
    loop {
        let (packet, sequence) = packets::receive(&mut socket, FULL - 1).await?;
        match packet[..] {
            [OK, ..] => {
                let welcome = packets::ok(&packet).ok_or(MALFORMED)?.status - StatusFlags::SERVER_SESSION_STATE_CHANGED;
                let server = Server::new(greeting.connection_id(), welcome, &profile);
                return Ok(Link { socket, member, tenure: 0, is_reusable: true, server });
            }
            [EOF, ..] => {
                let switch: AuthSwitchRequest = ParseBuf(&packet).parse(())?;
                packets::write(
                    &mut socket.output,
                    sequence,
                    &[&proof(&switch.auth_plugin(), switch.plugin_data(), password)],
                );
            }
            [MORE_DATA, SEND_PASSWORD] => packets::write(&mut socket.output, sequence, &[password, b"\0"]),
            [MORE_DATA, ..] => {}
            _ => return Err(refusal(packet)),
        }
    }
}

/// A user may interrupt its own sessions.
pub async fn interrupt(
    server: &Server,
    login: &Login,
    password: &[u8],
    member: IpAddr,
    loaded: &Loaded,
) -> Result<(), Refusal> {
    let mut link = connect(login, password, member, loaded).await?;
    let answer = query(&mut link.socket, &format!("KILL QUERY {}", server.id)).await?;
    packets::write(&mut link.socket.output, 0, &[&[packets::QUIT]]);
    link.socket.close().await;
    answer.map(drop).map_err(Refusal::Other)
}

pub async fn query(socket: &mut Socket, sql: &str) -> Result<Answer> {
    command(socket, QUERY, sql.as_bytes()).await
}

/// Runs a command of ours on an idle connection.
pub async fn command(socket: &mut Socket, command: u8, argument: &[u8]) -> Result<Answer> {
    packets::write(&mut socket.output, 0, &[&[command], argument]);
    let mut rows = Rows::default();
    while rows.status.is_none_or(|status| status.contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS)) {
        let (mut packet, mut ends) = (next(socket).await?, 0);
        if let Some(outcome) = packets::ok(&packet).or_else(|| packets::eof(&packet, packet.len())) {
            rows.status = Some(outcome.status);
            continue;
        }
        // The columns end in an EOF, and so do the rows.
        while ends < 2 {
            if packet.first() != Some(&ERROR) {
                packet = next(socket).await?;
            }
            match packets::eof(&packet, packet.len()) {
                _ if packet.first() == Some(&ERROR) => return Ok(Err(packet)),
                Some(outcome) => (ends, rows.status) = (ends + 1, Some(outcome.status)),
                None if ends == 0 => rows.columns.push(ParseBuf(&packet).parse(()).map_err(|_| MALFORMED)?),
                None => rows.values.push(row(&packet).ok_or(MALFORMED)?),
            }
        }
    }
    Ok(Ok(rows))
}

pub async fn next(socket: &mut Socket) -> Result<Bytes> {
    Ok(packets::receive(socket, FULL - 1).await?.0)
}

fn row(packet: &[u8]) -> Option<Vec<Option<Vec<u8>>>> {
    let (mut fields, mut values) = (ParseBuf(packet), Vec::new());
    while let Some(first) = fields.0.first() {
        values.push(if *first == NULL {
            fields.checked_eat_u8().map(|_| None)?
        } else {
            Some(fields.checked_eat_lenenc_str()?.into())
        });
    }
    Some(values)
}
