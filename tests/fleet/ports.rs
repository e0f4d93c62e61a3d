//! The simulated members' two ports, inside TLS: the agent's protocol, and enough of PostgreSQL's for the operator.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use database_operator::api::names::AGENT_PORT;
use database_operator::protocol::{Orders, wire};
use database_operator::util::lock;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::cluster::Cluster;

pub const DATABASE_PORT: u16 = 5432;
const TEXT: u32 = 25;
const TEXT_ARRAY: u32 = 1009;

/// One listener takes the connections to all the members' addresses.
pub async fn serve(cluster: Arc<Cluster>, port: u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([0; 4], port).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    loop {
        tokio::spawn(answer(Arc::clone(&cluster), listener.accept().await.unwrap().0));
    }
}

async fn answer(cluster: Arc<Cluster>, mut socket: TcpStream) -> io::Result<()> {
    let own = socket.local_addr()?;
    socket.set_nodelay(true)?;
    let (group, ordinal) = cluster.member_at(own.ip());
    let (tls, state, mut is_alive) = {
        let group = lock(&group);
        let member = &group.members[ordinal];
        (TlsAcceptor::from(Arc::clone(&group.tls)), member.state.subscribe(), member.is_alive.subscribe())
    };
    let serving = async {
        if own.port() != AGENT_PORT {
            socket.read_u64().await?;
            socket.write_u8(b'S').await?;
            return postgres(&cluster, tls.accept(&mut socket).await?).await;
        }
        let receive = |orders: Option<Orders>| {
            if let Some(assignment) = orders.and_then(|orders| orders.assignment) {
                let mut group = lock(&group);
                group.members[ordinal].offered = Some(assignment);
                group.wake.notify_one();
            }
            Ok(())
        };
        wire::exchange(tls.accept(&mut socket).await?, wire::HEARTBEAT, state, receive).await.map(drop)
    };
    tokio::select! {
        biased;
        _ = is_alive.wait_for(|is_alive| !is_alive) => {}
        ended = serving => return ended,
    }
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
}

fn message(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[kind], &(body.len() as u32 + 4).to_be_bytes()[..], &body].concat()
}

async fn read_body(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut body = vec![0; stream.read_u32().await? as usize - 4];
    stream.read_exact(&mut body).await?;
    Ok(body)
}

/// It agrees to everything and keeps nothing. So each sync makes every user anew, which is its most costly case.
async fn postgres(cluster: &Cluster, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let (mut stream, ready, done) = (BufStream::new(stream), message(b'Z', &[b"I"]), message(b'C', &[b"SELECT 1\0"]));
    read_body(&mut stream).await?;
    let (mut reply, mut sql) = ([message(b'R', &[&[0; 4]]), ready.clone()].concat(), String::new());
    loop {
        if reply.ends_with(&ready) {
            stream.write_all(&std::mem::take(&mut reply)).await?;
            stream.flush().await?;
        }
        let (kind, body) = (stream.read_u8().await?, read_body(&mut stream).await?);
        let has_row = sql.starts_with("SELECT oid::text");
        reply.extend(match kind {
            b'Q' => [&done[..], &ready].concat(),
            b'P' => {
                sql = String::from_utf8_lossy(&body).split('\0').nth(1).unwrap().into();
                cluster.syncs.fetch_add(sql.contains("FROM pg_authid").into(), Ordering::Relaxed);
                message(b'1', &[])
            }
            b'D' => {
                let count = (1..).take_while(|n| sql.contains(&format!("${n}"))).count() as u16;
                let kind_of = |n| if sql.contains(&format!("ANY (${n})")) { TEXT_ARRAY } else { TEXT };
                let types: Vec<_> = (1..=count).flat_map(|n| kind_of(n).to_be_bytes()).collect();
                let column = message(b'T', &[b"\0\x01oid\0", &[0; 6], &TEXT.to_be_bytes(), &[255; 6], &[0; 2]]);
                [message(b't', &[&count.to_be_bytes(), &types]), if has_row { column } else { message(b'n', &[]) }]
                    .concat()
            }
            b'B' => message(b'2', &[]),
            b'E' if has_row => [message(b'D', &[b"\0\x01\0\0\0\x011"]), done.clone()].concat(),
            b'E' => done.clone(),
            b'C' => message(b'3', &[]),
            b'S' => ready.clone(),
            _ => return Ok(()),
        });
    }
}
