//! One end of a session: a connection with what has arrived and what is still to be sent.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::ending::{Ending, Result};
use super::settings::Loaded;

/// No more is read while this much waits, so a slow reader holds up the writer and not our memory.
const BACKLOG: usize = 64 << 10;
/// What a session at rest may keep of each buffer.
const KEPT: usize = 1 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const LAST_WORDS: Duration = Duration::from_secs(2);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub struct Socket {
    stream: Box<dyn Stream>,
    is_client: bool,
    pub input: BytesMut,
    pub output: BytesMut,
    /// What is still to come of a message that is passed on unread.
    pub passing: usize,
    /// The size of a message that is needed whole.
    awaited: usize,
    is_unflushed: bool,
    has_grown: bool,
}

pub async fn dial(member: IpAddr, port: u16) -> std::io::Result<TcpStream> {
    let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect((member, port))).await??;
    socket.set_nodelay(true)?;
    crate::util::keep_alive(&socket)?;
    Ok(socket)
}

impl Socket {
    pub fn new(stream: impl Stream + 'static, is_client: bool) -> Self {
        let (stream, input, output) = (Box::new(stream), BytesMut::new(), BytesMut::new());
        Self { stream, is_client, input, output, passing: 0, awaited: 0, is_unflushed: false, has_grown: false }
    }

    /// Begins TLS. What has been read already counts as its beginning, so that nothing sent in the clear can pass
    /// for the client's own words.
    pub async fn accept_tls(&mut self, loaded: &Loaded) -> Result<()> {
        let mut stream = self.take_stream();
        if !self.input.is_empty() {
            let ((read, write), early) = (tokio::io::split(stream), std::io::Cursor::new(self.input.split()));
            stream = Box::new(tokio::io::join(tokio::io::AsyncReadExt::chain(early, read), write));
        }
        let accepted = TlsAcceptor::from(Arc::clone(&loaded.for_clients)).accept(stream).await;
        self.stream = Box::new(accepted.map_err(|_| self.lost())?);
        Ok(())
    }

    pub async fn connect_tls(&mut self, loaded: &Loaded) -> Result<()> {
        self.input.clear();
        let connector = TlsConnector::from(Arc::clone(&loaded.for_servers));
        let connected = connector.connect(loaded.server_name.clone(), self.take_stream()).await;
        let connected = connected.inspect_err(|error| tracing::warn!("no TLS with a server: {error}"));
        self.stream = Box::new(connected.map_err(|_| self.lost())?);
        Ok(())
    }

    fn take_stream(&mut self) -> Box<dyn Stream> {
        std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()))
    }

    fn lost(&self) -> Ending {
        if self.is_client { Ending::ClientLeft } else { Ending::ServerLost }
    }

    /// Whether so many bytes have arrived. If not, they will be read however much waits already.
    pub fn has(&mut self, length: usize) -> bool {
        self.awaited = if self.input.len() < length { length } else { 0 };
        self.awaited == 0
    }

    /// Hands on what there is of the message that is passing. Gives whether that was all of it.
    pub fn pass(&mut self, to: &mut Self) -> bool {
        let length = self.passing.min(self.input.len());
        to.output.extend_from_slice(&self.input[..length]);
        self.input.advance(length);
        self.passing -= length;
        self.passing == 0
    }

    pub fn is_backed_up(&self) -> bool {
        self.output.len() >= BACKLOG
    }

    pub fn poll_read(&mut self, context: &mut Context) -> Poll<Result<()>> {
        if self.input.len() >= BACKLOG.max(self.awaited) {
            return Poll::Pending;
        }
        let mut space = [MaybeUninit::uninit(); 16 << 10];
        let mut read = ReadBuf::uninit(&mut space);
        let result = ready!(Pin::new(&mut self.stream).poll_read(context, &mut read));
        if result.is_err() || read.filled().is_empty() {
            return Poll::Ready(Err(self.lost()));
        }
        self.input.extend_from_slice(read.filled());
        self.has_grown |= self.input.len() > KEPT;
        Poll::Ready(Ok(()))
    }

    pub fn poll_flush(&mut self, context: &mut Context) -> Poll<Result<()>> {
        self.has_grown |= self.output.len() > KEPT;
        while !self.output.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(context, &self.output));
            self.output.advance(written.ok().filter(|length| *length > 0).ok_or_else(|| self.lost())?);
            self.is_unflushed = true;
        }
        if self.is_unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(context)).map_err(|_| self.lost())?;
            self.is_unflushed = false;
        }
        if self.has_grown && self.input.is_empty() {
            (self.input, self.output, self.has_grown) = (BytesMut::new(), BytesMut::new(), false);
        }
        Poll::Ready(Ok(()))
    }

    pub async fn flush(&mut self) -> Result<()> {
        poll_fn(|context| self.poll_flush(context)).await
    }

    /// Sends what is to be sent, and waits until so many bytes have arrived.
    pub async fn receive(&mut self, length: usize) -> Result<()> {
        while !self.has(length) {
            self.read_more().await?;
        }
        Ok(())
    }

    /// It goes on sending meanwhile, since the other end may not read before it has written.
    pub async fn read_more(&mut self) -> Result<()> {
        poll_fn(|context| {
            let _ = self.poll_flush(context)?;
            self.poll_read(context)
        })
        .await
    }

    /// Whether the other end has said nothing, as a server does before it ends a connection.
    pub fn is_quiet(&mut self) -> bool {
        self.input.is_empty() && self.poll_read(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    pub async fn close(&mut self) {
        let closing = async {
            self.flush().await.ok()?;
            self.stream.shutdown().await.ok()
        };
        // The other end may be gone.
        let _ = timeout(LAST_WORDS, closing).await;
    }
}
