//! The parts of each protocol that are more than one question and one answer.

use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, try_join_all};
use futures::{SinkExt, StreamExt, TryStreamExt};
use mysql_async::prelude::Queryable;
use tokio::net::TcpStream;
use tokio_postgres::tls::MakeTlsConnect;

use super::Site;
use crate::common::refused;
use crate::common::sql::{Session, Target};

/// More than fits into one of MySQL's packets.
const LARGE: usize = 17 << 20;

pub async fn large_messages_pipelines_and_cancels_pass(site: &Site) {
    let mut session = site.user.connect().await.unwrap();
    session.run("DROP TABLE IF EXISTS loaded; CREATE TABLE loaded (n int PRIMARY KEY)").await.unwrap();
    match &mut session {
        Session::Postgres(client) => of_postgresql(client).await,
        Session::MySql(connection) => of_mysql(site, connection).await,
    }
    assert_eq!(session.run("SELECT count(*) FROM loaded").await.unwrap(), "2");

    let (cancel, sleep) = (cancel_of(&site.user.at(site.gateways.addresses[1]), &session).await, site.sleep(30.0));
    let cancelling = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        cancel.await;
    };
    match tokio::join!(session.run(&sleep), cancelling).0 {
        Ok(was_interrupted) => assert_eq!(was_interrupted, "1"),
        error => refused(error, &["canceling statement due to user request"]).unwrap(),
    }
}

/// The result cancels the session's statement by way of `gateway`.
pub async fn cancel_of(gateway: &Target, session: &Session) -> BoxFuture<'static, ()> {
    let gateway = gateway.clone();
    match session {
        Session::MySql(connection) => {
            let kill = format!("KILL QUERY {}", connection.id());
            let mut killer = gateway.connect().await.unwrap();
            Box::pin(async move { drop(killer.run(&kill).await.unwrap()) })
        }
        Session::Postgres(client) => {
            let token = client.cancel_token();
            Box::pin(async move {
                let socket = TcpStream::connect((&*gateway.host, 5432)).await.unwrap();
                let tls = MakeTlsConnect::<TcpStream>::make_tls_connect(
                    &mut gateway.postgres_tls(),
                    gateway.holder.dns_name(),
                );
                token.cancel_query_raw(socket, tls.unwrap()).await.unwrap();
            })
        }
    }
}

async fn of_postgresql(client: &tokio_postgres::Client) {
    let large = "x".repeat(LARGE);
    assert!(client.query_one("SELECT $1::text", &[&large]).await.unwrap().get::<_, &str>(0) == large);

    let copy = async |rows: &'static str| {
        let mut sink = Box::pin(client.copy_in("COPY loaded FROM STDIN").await?);
        sink.send(Bytes::from(rows)).await?;
        sink.as_mut().finish().await
    };
    assert!(copy("1\nx\n").await.is_err());
    assert_eq!(copy("1\n2\n").await.unwrap(), 2);
    let out: Vec<_> = client.copy_out("COPY loaded TO STDOUT").await.unwrap().try_collect().await.unwrap();
    assert_eq!(out.concat(), b"1\n2\n");

    let statement = client.prepare("SELECT 100 / $1::int").await.unwrap();
    let divide =
        async |by: i32| Ok::<_, ()>(client.query_one(&statement, &[&by]).await.ok().map(|row| row.get::<_, i32>(0)));
    let answers = try_join_all((0..200).map(|n| divide(n % 3))).await.unwrap();
    assert!(answers.chunks_exact(3).all(|three| three == [None, Some(100), Some(50)]), "{answers:?}");
}

async fn of_mysql(site: &Site, connection: &mut mysql_async::Conn) {
    let large = "x".repeat(LARGE);
    assert!(connection.exec_first::<String, _, _>("SELECT ?", (&large,)).await.unwrap().unwrap() == large);
    assert!(connection.query_first::<String, _>(format!("SELECT '{large}'")).await.unwrap().unwrap() == large);
    let barely = format!("SELECT length('{}')", &large[..16 << 20]);
    assert_eq!(connection.query_first(barely).await.unwrap(), Some(16 << 20));

    site.group.superuser(site.group.primary()).run("SET GLOBAL local_infile = ON").await.unwrap();
    connection.set_infile_handler(async { Ok(futures::stream::iter([Ok(Bytes::from("1\n2\n"))]).boxed()) });
    connection.query_drop("LOAD DATA LOCAL INFILE 'any' INTO TABLE loaded").await.unwrap();

    let mut results = connection.query_iter("SELECT 1; DO 0; SELECT 2 UNION SELECT 3").await.unwrap();
    let mut all: Vec<u8> = Vec::new();
    while !results.is_empty() {
        all.extend(results.collect::<u8>().await.unwrap());
    }
    assert_eq!(all, [1, 2, 3]);
    assert!(connection.reset().await.unwrap());
    connection.ping().await.unwrap();

    // A command without an answer and the next arrive together.
    connection.query_drop("BEGIN").await.unwrap();
    for _ in 0..20 {
        let statement = connection.prep("DO ?").await.unwrap();
        connection.close(statement).await.unwrap();
    }
    connection.query_drop("COMMIT").await.unwrap();
    let stranger = Target { user: "other".into(), password: "new".into(), ..site.user.clone() };
    refused(stranger.run(&format!("KILL {}", connection.id())).await, &["Unknown thread id"]).unwrap();
}
