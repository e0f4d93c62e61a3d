//! The gateway as a PostgreSQL server's client: its logins, its cancels and its own queries.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::{Buf, BufMut, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

use super::messages::{self, HEAD, MALFORMED, PORT, PROTOCOL_3_0, error_field, string};
use super::session::{Parameters, Server};
use crate::gateway::conversation::{Link, Login};
use crate::gateway::ending::{Ending, Refusal, Result};
use crate::gateway::settings::Loaded;
use crate::gateway::socket::{Socket, dial};

/// Of an answer to one of our own queries.
const LONGEST_ROW: usize = 64 << 20;

/// The columns of each row, or the server's error.
pub type Answer = Result<Vec<Vec<Vec<u8>>>, String>;

async fn secured(member: IpAddr, loaded: &Loaded) -> Result<Socket, Refusal> {
    let mut socket = Socket::new(dial(member, PORT).await?, false);
    frontend::ssl_request(&mut socket.output);
    socket.receive(1).await?;
    if socket.input[0] != b'S' {
        return Err(Refusal::Closed);
    }
    socket.connect_tls(loaded).await?;
    Ok(socket)
}

pub async fn connect(login: &Login, password: &[u8], member: IpAddr, loaded: &Loaded) -> Result<Link<Server>, Refusal> {
    let (mut socket, mut server) =
        (secured(member, loaded).await?, Server { user: login.user.clone(), ..Server::default() });
    socket.output.put_u32(login.profile.len() as u32 + 9);
    socket.output.put_u32(PROTOCOL_3_0);
    socket.output.put_slice(&login.profile);
    socket.output.put_u8(0);
    let (mut scram, mut was_asked) = (sasl::ScramSha256::new(password, sasl::ChannelBinding::unsupported()), false);
    loop {
        let message = messages::receive(&mut socket, LONGEST_ROW).await?;
        let out = &mut socket.output;
        match Message::parse(&mut BytesMut::from(&message[..]))?.ok_or(MALFORMED)? {
            Message::AuthenticationMd5Password(body) => {
                frontend::password_message(md5_hash(login.user.as_bytes(), password, body.salt()).as_bytes(), out)?;
            }
            Message::AuthenticationSasl(_) => {
                frontend::sasl_initial_response(sasl::SCRAM_SHA_256, scram.message(), out)?
            }
            Message::AuthenticationSaslContinue(body) => {
                scram.update(body.data())?;
                frontend::sasl_response(scram.message(), out)?;
            }
            Message::AuthenticationSaslFinal(body) => scram.finish(body.data())?,
            Message::ParameterStatus(_) => note_parameter(&mut server.parameters, &message)?,
            Message::BackendKeyData(body) => server.cancel_key = (body.process_id(), body.secret_key()),
            Message::ReadyForQuery(_) => {
                server.welcome = Arc::clone(&server.parameters);
                return Ok(Link { socket, member, tenure: 0, is_reusable: true, server });
            }
            Message::ErrorResponse(_) => {
                return Err(match error_field(&message, b'C') {
                    b"28P01" => Refusal::WrongPassword(message),
                    // A closed member turns everybody away before it asks for a password.
                    b"28000" if !was_asked => Refusal::Closed,
                    [b'5', b'7', b'P', ..] => Refusal::Closed,
                    _ => Refusal::Other(message),
                });
            }
            _ => {}
        }
        was_asked = true;
    }
}

/// The server ends the connection once it has sent the signal.
pub async fn interrupt(server: &Server, member: IpAddr, loaded: &Loaded) -> Result<(), Refusal> {
    let mut socket = secured(member, loaded).await?;
    frontend::cancel_request(server.cancel_key.0, server.cancel_key.1, &mut socket.output);
    socket.flush().await?;
    while socket.read_more().await.is_ok() {}
    Ok(())
}

pub fn note_parameter(parameters: &mut Parameters, message: &[u8]) -> Result<()> {
    let mut body = &message[HEAD..];
    BTreeMap::insert(Arc::make_mut(parameters), string(&mut body)?.into(), string(&mut body)?.into());
    Ok(())
}

/// Like any simple query, it drops the unnamed statement.
pub fn send_query(link: &mut Link<Server>, sql: &[u8]) {
    messages::write(&mut link.socket.output, b'Q', &[sql, b"\0"]);
    link.server.statements.remove(&b""[..]);
}

/// Runs a query of ours on an idle connection. A notification that arrives meanwhile is the client's.
pub async fn query(link: &mut Link<Server>, client: &mut Socket, sql: &[u8]) -> Result<Answer> {
    send_query(link, sql);
    let (mut answer, mut has_begun) = (Ok(Vec::new()), false);
    loop {
        let message = messages::receive(&mut link.socket, LONGEST_ROW).await?;
        match message[0] {
            // After a COPY that failed early, a server may answer one Sync more than can be foreseen.
            b'Z' if has_begun => return Ok(answer),
            b'A' => client.output.put_slice(&message),
            b'S' => note_parameter(&mut link.server.parameters, &message)?,
            b'E' if error_field(&message, b'V') == b"FATAL" => return Err(Ending::ServerLost),
            b'E' => answer = Err(String::from_utf8_lossy(error_field(&message, b'M')).into()),
            b'D' => {
                let columns = columns(&message).ok_or(MALFORMED)?;
                answer.iter_mut().for_each(|rows| rows.push(columns.clone()));
            }
            _ => {}
        }
        has_begun |= matches!(message[0], b'C' | b'E' | b'I');
    }
}

fn columns(message: &[u8]) -> Option<Vec<Vec<u8>>> {
    let Message::DataRow(row) = Message::parse(&mut BytesMut::from(message)).ok()?? else { return None };
    row.ranges().map(|range| Ok(row.buffer()[range.unwrap_or(0..0)].into())).collect().ok()
}

/// The types of the columns in a RowDescription.
pub fn column_types(message: &[u8]) -> Result<Box<[u32]>> {
    let mut body = &message[HEAD..];
    let column = |body: &mut &[u8]| {
        string(body)?;
        let (fixed, rest) = body.split_at_checked(18).ok_or(MALFORMED)?;
        *body = rest;
        Ok((&fixed[6..]).get_u32())
    };
    (0..body.try_get_u16().map_err(|_| MALFORMED)?).map(|_| column(&mut body)).collect()
}
