//! Every version answers the statements behind the metrics.

use std::net::IpAddr;

use database_operator::api::Engine;
use database_operator::api::names::METRICS_PORT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::common::group::Group;
use crate::common::{eventually, same};

pub async fn scrape(address: IpAddr) -> String {
    let mut socket = tokio::net::TcpStream::connect((address, METRICS_PORT)).await.unwrap();
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    let mut page = String::new();
    socket.read_to_string(&mut page).await.unwrap();
    page
}

fn value(page: &str, name: &str, label: &str) -> Result<f64, String> {
    let line = page.lines().find(|line| line.starts_with(&format!("database_{name}{{")) && line.contains(label));
    Ok(line.ok_or(format!("no {name} {label} in {page}"))?.rsplit(' ').next().unwrap().parse().unwrap())
}

pub async fn they_show_what_sessions_do(group: &Group) {
    let user = group.user("AppUser");
    let (mut holder, mut waiter) = (user.connect().await.unwrap(), user.connect().await.unwrap());
    holder.run("BEGIN; UPDATE t SET n = n + 1").await.unwrap();
    let waiting = tokio::spawn(async move { waiter.run("UPDATE t SET m = 0").await });
    eventually("the primary shows them", 30, async || {
        let page = scrape(group.addresses[&group.primary()]).await;
        for (name, label) in
            [("lock_waits", ""), ("connections", "\"active\""), ("connections", "idle_in"), ("primary", "")]
        {
            same((name, value(&page, name, label)?), (name, 1.0))?;
        }
        let positive = "longest_transaction_seconds transactions_total cache_hits_total cache_misses_total \
                        retained_log_bytes max_connections disk_free_bytes";
        for name in positive.split(' ').chain((group.engine == Engine::Postgresql).then_some("transaction_id_age")) {
            same((name, value(&page, name, "")? > 0.0), (name, true))?;
        }
        value(&page, "deadlocks_total", "").and(value(&page, "rollbacks_total", ""))?;
        same(value(&page, "size_bytes", "\"my-db\"")? > 0.0, true)
    })
    .await;
    holder.run("ROLLBACK").await.unwrap();
    waiting.await.unwrap().unwrap();
    eventually("a replica shows its lag", 30, async || {
        let page = scrape(group.addresses[&group.replicas()[0]]).await;
        same(
            (value(&page, "replication_streaming", "")?, value(&page, "replication_lag_seconds", "")? < 2.0),
            (1.0, true),
        )
    })
    .await;
}
