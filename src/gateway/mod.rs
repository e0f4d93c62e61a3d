//! The gateway: carries clients' sessions to the members, and from one member to another. See docs/gateway.md.
//!
//! It rests on one mechanism. A session that is between transactions is *detached* from its server connection, and
//! *attached* to another when its client next speaks. Switchovers and pooling both do that.

mod admission;
mod conversation;
mod ending;
mod knowledge;
mod lexer;
mod members;
mod metrics;
mod mysql;
mod options;
mod peers;
mod pool;
mod postgres;
mod registry;
mod routes;
mod session;
mod settings;
mod shared;
mod socket;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::time::sleep;

pub use self::options::Options;
use self::pool::Pools;
use self::routes::Wanted;
use self::settings::Loaded;
use self::shared::Gateway;
use crate::api::Engine;
use crate::api::names::{AGENT_PORT, GATEWAY_FAREWELL, METRICS_PORT};
use crate::util::{Task, listen, lock, termination};

/// For so long after its pod was told to stop, kube-proxy may still send it new clients.
const STILL_ROUTED: Duration = Duration::from_secs(5);
const LAST_TRANSACTIONS: Duration = Duration::from_secs(20);

/// Runs until it is told to stop, and its clients have left.
pub async fn run(options: Options) -> io::Result<()> {
    let terminated = termination()?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let (address, profile) = (options.listen, options.engine.profile());
    let gateway = Arc::new(Gateway::new(Loaded::read(&options.secret_dir)?, options));
    let (for_writes, for_reads) = (listen(address, profile.port).await?, listen(address, profile.read_port()).await?);
    let _tasks = [
        Task::spawn(follow_settings(Arc::clone(&gateway))),
        Task::spawn(members::follow(Arc::clone(&gateway))),
        Task::spawn(peers::serve(listen(address, AGENT_PORT).await?, Arc::clone(&gateway))),
        Task::spawn(metrics::serve(listen(address, METRICS_PORT).await?, Arc::clone(&gateway))),
        Task::spawn(serve_clients([for_writes, for_reads], Arc::clone(&gateway))),
    ];
    tracing::info!("gateway started");
    terminated.await;
    tracing::info!("told to stop");
    sleep(STILL_ROUTED).await;
    await_clients(&gateway, GATEWAY_FAREWELL).await;
    gateway.is_stopping.store(true, Ordering::Relaxed);
    gateway.sessions.wake_all();
    await_clients(&gateway, LAST_TRANSACTIONS).await;
    Ok(())
}

/// With no member left, as when the Database is deleted, nothing is gained by staying.
async fn await_clients(gateway: &Gateway, patience: Duration) {
    let began = Instant::now();
    while began.elapsed() < patience && gateway.sessions.count() > 0 && !lock(&gateway.routes).is_deserted() {
        sleep(Duration::from_millis(100)).await;
    }
}

async fn follow_settings(gateway: Arc<Gateway>) {
    loop {
        sleep(Duration::from_millis(250)).await;
        match gateway.settings().successor(&gateway.options.secret_dir) {
            Ok(Some(loaded)) => gateway.take_up(loaded),
            Ok(None) => {}
            Err(error) => tracing::debug!("can't load the settings: {error}"),
        }
    }
}

async fn serve_clients([for_writes, for_reads]: [TcpListener; 2], gateway: Arc<Gateway>) {
    let (postgres, mysql) = (Arc::new(Pools::default()), Arc::new(Pools::default()));
    let accepting = async {
        loop {
            let (accepted, wanted) = tokio::select! {
                accepted = for_writes.accept() => (accepted, Wanted::Primary),
                accepted = for_reads.accept() => (accepted, Wanted::Replica),
            };
            let Ok((socket, _)) = accepted else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let gateway = Arc::clone(&gateway);
            match gateway.options.engine {
                Engine::Postgresql => {
                    tokio::spawn(admission::serve::<postgres::Postgres>(socket, wanted, gateway, Arc::clone(&postgres)))
                }
                Engine::Mysql => {
                    tokio::spawn(admission::serve::<mysql::MySql>(socket, wanted, gateway, Arc::clone(&mysql)))
                }
            };
        }
    };
    tokio::join!(accepting, postgres.keep_tidy(&gateway), mysql.keep_tidy(&gateway));
}

#[cfg(test)]
mod properties;
