//! A replication connection to the source, which our driver can't open.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio_postgres::types::PgLsn;

use super::source::{self, CONNECT_TIMEOUT, OWN_PATH, TEXT_FORM};
use crate::engine::import::{Job, Source, SourceTls};
use crate::engine::postgres::client::{identifier, literal};
use crate::engine::{Error, Result, within};

/// The answer to START_REPLICATION, which the protocol's crate doesn't know.
const COPY_BOTH: u8 = b'W';

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

pub struct Sender {
    incoming: Incoming,
    outgoing: Outgoing,
}

pub struct Incoming {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

pub struct Outgoing(WriteHalf<Box<dyn Socket>>);

pub enum Streamed {
    /// A message of pgoutput.
    Change(Bytes),
    /// Every transaction that ended before here has been sent.
    Reached(u64),
}

/// Where a new slot begins, and the snapshot that has all that came before. It lasts until the sender's next command.
pub struct SlotStart {
    pub position: u64,
    pub snapshot: String,
}

impl Sender {
    pub async fn connect(job: &Job, database: &str) -> Result<Self> {
        within(CONNECT_TIMEOUT, async {
            let (socket, outgoing) = tokio::io::split(dial(&job.source).await?);
            let mut sender =
                Self { incoming: Incoming { socket, buffer: BytesMut::new() }, outgoing: Outgoing(outgoing) };
            let parameters = [
                ("user", job.source.user.as_str()),
                ("database", database),
                ("replication", "database"),
                ("application_name", &job.orders.name),
                ("client_encoding", "UTF8"),
            ];
            sender.outgoing.send(|out| frontend::startup_message(parameters, out)).await?;
            sender.log_in(&job.source).await?;
            sender.run(&format!("{OWN_PATH}; {TEXT_FORM}")).await?;
            Ok::<_, Error>(sender)
        })
        .await
    }

    async fn log_in(&mut self, source: &Source) -> Result<()> {
        let password = source.password.as_bytes();
        let mut scram = sasl::ScramSha256::new(password, sasl::ChannelBinding::unsupported());
        loop {
            match self.incoming.message().await? {
                Some(Message::ReadyForQuery(_)) => return Ok(()),
                Some(Message::AuthenticationCleartextPassword) => {
                    self.outgoing.send(|out| frontend::password_message(password, out)).await?;
                }
                Some(Message::AuthenticationMd5Password(body)) => {
                    let hash = md5_hash(source.user.as_bytes(), password, body.salt());
                    self.outgoing.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                Some(Message::AuthenticationSasl(_)) => {
                    self.outgoing
                        .send(|out| frontend::sasl_initial_response(sasl::SCRAM_SHA_256, scram.message(), out))
                        .await?;
                }
                Some(Message::AuthenticationSaslContinue(body)) => {
                    scram.update(body.data())?;
                    self.outgoing.send(|out| frontend::sasl_response(scram.message(), out)).await?;
                }
                Some(Message::AuthenticationSaslFinal(body)) => scram.finish(body.data())?,
                _ => {}
            }
        }
    }

    /// Gives the columns of the last row.
    async fn run(&mut self, command: &str) -> Result<Vec<String>> {
        self.outgoing.send(|out| frontend::query(command, out)).await?;
        let mut columns = Vec::new();
        loop {
            match self.incoming.message().await? {
                None | Some(Message::ReadyForQuery(_)) => return Ok(columns),
                Some(Message::DataRow(row)) => {
                    let text =
                        |range: Option<_>| Ok(String::from_utf8_lossy(&row.buffer()[range.unwrap_or(0..0)]).into());
                    columns = row.ranges().map(text).collect()?;
                }
                Some(_) => {}
            }
        }
    }

    /// It waits for the transactions that are open at the source.
    pub async fn create_slot(&mut self, name: &str, is_temporary: bool) -> Result<SlotStart> {
        let kind = if is_temporary { "TEMPORARY LOGICAL" } else { "LOGICAL" };
        let row =
            self.run(&format!("CREATE_REPLICATION_SLOT {} {kind} pgoutput EXPORT_SNAPSHOT", identifier(name))).await?;
        let position = row.get(1).and_then(|text| text.parse::<PgLsn>().ok());
        let start =
            position.zip(row.get(2)).map(|(at, name)| SlotStart { position: at.into(), snapshot: name.clone() });
        start.ok_or_else(|| Error::Unexpected("the source didn't say where the slot begins".into()))
    }

    pub async fn stream(mut self, slot: &str, publication: &str, from: u64) -> Result<(Incoming, Outgoing)> {
        let (slot, from, publication) = (identifier(slot), PgLsn::from(from), literal(publication));
        let start = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names {publication})"
        );
        within(CONNECT_TIMEOUT, self.run(&start)).await?;
        Ok((self.incoming, self.outgoing))
    }
}

async fn dial(source: &Source) -> Result<Box<dyn Socket>> {
    let mut socket = TcpStream::connect((source.host.as_str(), source.port)).await?;
    socket.set_nodelay(true)?;
    // A new slot may keep us waiting for hours, and only this tells that from a broken network.
    crate::util::keep_alive(&socket)?;
    if source.tls == SourceTls::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    if socket.read_u8().await? != b'S' {
        return Err(Error::Unexpected("the source has no TLS".into()));
    }
    let name = source.host.clone().try_into().map_err(io::Error::other)?;
    Ok(Box::new(
        tokio_rustls::TlsConnector::from(std::sync::Arc::new(source::tls(source)?)).connect(name, socket).await?,
    ))
}

fn refusal(body: &ErrorResponseBody) -> Error {
    let text = body.fields().find(|field| Ok(field.type_() == b'M')).ok().flatten();
    let text = text.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned());
    Error::Unexpected(format!("the source says: {}", text.unwrap_or_default()))
}

impl Incoming {
    /// `None` where the stream begins.
    async fn message(&mut self) -> Result<Option<Message>> {
        loop {
            if let [COPY_BOTH, a, b, c, d, ..] = self.buffer[..] {
                let length = u32::from_be_bytes([a, b, c, d]) as usize + 1;
                if self.buffer.len() >= length {
                    self.buffer.advance(length);
                    return Ok(None);
                }
            } else {
                match Message::parse(&mut self.buffer)? {
                    Some(Message::ErrorResponse(body)) => return Err(refusal(&body)),
                    Some(message) => return Ok(Some(message)),
                    None => {}
                }
            }
            self.buffer.reserve(64 << 10);
            if self.socket.read_buf(&mut self.buffer).await? == 0 {
                return Err(Error::Unexpected("the source ended the connection".into()));
            }
        }
    }

    pub async fn next(&mut self) -> Result<Streamed> {
        loop {
            match self.message().await? {
                Some(Message::CopyData(body)) => match body.into_bytes() {
                    // Two positions and a time come first.
                    data if data.first() == Some(&b'w') && data.len() > 25 => {
                        return Ok(Streamed::Change(data.slice(25..)));
                    }
                    data if data.first() == Some(&b'k') && data.len() > 9 => {
                        return Ok(Streamed::Reached(data.slice(1..).get_u64()));
                    }
                    _ => {}
                },
                Some(Message::CopyDone | Message::CommandComplete(_)) => {
                    return Err(Error::Unexpected("the source is shutting down".into()));
                }
                _ => {}
            }
        }
    }
}

impl Outgoing {
    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.0.write_all(&message).await?;
        Ok(self.0.flush().await?)
    }

    /// Lets the source forget all before `position`, and asks how far it has got.
    pub async fn confirm(&mut self, position: u64) -> Result<()> {
        let mut status = BytesMut::from(&b"r"[..]);
        [position, position, position, 0].into_iter().for_each(|field| status.put_u64(field));
        status.put_u8(1);
        self.send(|out| frontend::CopyData::new(status).map(|message| message.write(out))).await
    }
}
