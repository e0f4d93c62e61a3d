//! The agent: runs in each member's container, starts and stops its server, and converges on its assignment.

mod children;
mod drift;
mod driver;
mod error;
mod gateways;
mod install;
mod listener;
pub mod machine;
mod metrics;
mod options;
mod primary_watch;
pub mod reaper;
mod shared;
mod streams;
mod tuner;
pub mod volume;
mod watchdog;

use std::sync::Arc;

use self::driver::Driver;
pub use self::error::Error;
pub use self::install::install;
use self::machine::{MemberMachine, Remembered, Surroundings};
pub use self::options::Options;
use self::shared::Shared;
use self::volume::{Stored, Volume};
use crate::api::Engine;
use crate::api::names::{AGENT_PORT, METRICS_PORT};
use crate::engine::{MySql, Postgres, Server};
use crate::protocol::{ROUTING_PAUSE, Role};
use crate::util::{Task, listen, lock, termination};

/// Runs until it is told to stop, and has stopped its server.
pub async fn run(options: Options) -> Result<(), Error> {
    let (paths, address) = (options.paths.clone(), options.listen);
    match options.engine {
        Engine::Postgresql => drive(Postgres::find(paths, address).await?, options).await,
        Engine::Mysql => drive(MySql::find(paths, address).await?, options).await,
    }
}

async fn drive<S: Server>(server: S, options: Options) -> Result<(), Error> {
    let terminated = termination()?;
    let volume = Volume::open(&options.paths, options.pod_parts().ok_or(Error::PodName)?.1)?;
    let (Stored { id, ordinal, assignment, gaps, set_aside, .. }, has_data) =
        (volume.stored.clone(), volume.has_data());
    tracing::info!(member = %id, has_data, version = server.version(), "agent started");
    let remembered = Remembered { id, ordinal, has_data, format: volume.format(), assignment, gaps, set_aside };
    let machine = MemberMachine::new(options.engine, server.version().into(), remembered);
    let shared = Arc::new(Shared::new(options.paths.clone(), machine.state(&Surroundings::default())));
    let signalled = Arc::clone(&shared);
    let _tasks = [
        Task::spawn(watchdog::watch(Arc::clone(&shared))),
        Task::spawn(listener::serve_peers(listen(options.listen, AGENT_PORT).await?, Arc::clone(&shared))),
        Task::spawn(listener::serve_http(
            listen(options.listen, METRICS_PORT).await?,
            Arc::clone(&shared),
            options.clone(),
        )),
        Task::spawn(async move {
            terminated.await;
            if matches!(signalled.state.borrow().role, Role::Primary { .. }) && signalled.state.borrow().open {
                tokio::time::sleep(ROUTING_PAUSE).await;
            }
            tracing::info!("told to stop");
            lock(&signalled.inbox).tell_to_stop();
            signalled.wake.notify_one();
        }),
    ];
    Driver::new(server, volume, machine, shared, options)?.run().await;
    Ok(())
}
