//! Stands between a store and its clients, and can behave as a bad network does.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Fine,
    Down,
    /// Flips one bit of the byte at this offset, in what each new connection downloads.
    Flips(usize),
    /// Each connection uploads so many bytes a second.
    Slow(u32),
    /// Connections stay open, and nothing passes.
    Still,
    /// Each connection breaks after it has downloaded so many bytes.
    Breaks(usize),
    /// Without TLS only: it refuses every deletion, and like AWS every upload that has no checksum.
    ObjectLock,
}

/// Each change of the network ends the connections that stand.
pub async fn relay(listener: TcpListener, target: (IpAddr, u16), network: watch::Receiver<Network>) {
    let mut connections = tokio::task::JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let mut network = network.clone();
        let now = *network.borrow_and_update();
        if now == Network::Down {
            continue;
        }
        connections.spawn(async move {
            tokio::select! {
                passed = pass(client, target, now) => passed,
                _ = network.changed() => Ok(()),
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn pass(mut client: TcpStream, target: (IpAddr, u16), network: Network) -> io::Result<()> {
    if network == Network::Still {
        return std::future::pending().await;
    }
    let mut server = TcpStream::connect(target).await?;
    [&client, &server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let uploading = async {
        let mut buffer = vec![0; 1 << 16];
        while let read @ 1.. = from_client.read(&mut buffer).await? {
            match network {
                Network::Slow(rate) => tokio::time::sleep(Duration::from_secs(read as u64) / rate).await,
                Network::ObjectLock if let Some(refusal) = locked_answer(&buffer[..read]) => return Ok(Some(refusal)),
                _ => {}
            }
            to_server.write_all(&buffer[..read]).await?;
        }
        io::Result::Ok(None)
    };
    let downloading = async {
        let (mut buffer, mut passed) = (vec![0; 1 << 16], 0);
        while let read @ 1.. = from_server.read(&mut buffer).await? {
            match network {
                Network::Flips(offset) if (passed..passed + read).contains(&offset) => buffer[offset - passed] ^= 1,
                Network::Breaks(after) if passed >= after => break,
                _ => {}
            }
            passed += read;
            to_client.write_all(&buffer[..read]).await?;
        }
        io::Result::Ok(None)
    };
    let refusal = tokio::select! {
        sent = uploading => sent?,
        received = downloading => received?,
    };
    to_client.write_all(refusal.unwrap_or_default().as_bytes()).await
}

/// A request's head comes in one piece.
fn locked_answer(piece: &[u8]) -> Option<String> {
    let head = String::from_utf8_lossy(piece);
    let (status, code, message) = if head.starts_with("DELETE /") && !head.contains("uploadId") {
        ("403 Forbidden", "AccessDenied", "Access Denied because object protected by object lock.")
    } else if head.starts_with("PUT /") && !head.contains("\r\nx-amz-checksum-") {
        ("400 Bad Request", "InvalidRequest", "a checksum is required")
    } else {
        return None;
    };
    let body = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    Some(format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
}
