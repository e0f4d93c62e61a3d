//! What we need of a database engine, named by intent, and its implementation for each.

pub mod accounts;
mod cgroup;
mod error;
pub mod import;
mod mysql;
mod observation;
mod paths;
mod postgres;
pub(crate) mod process;
pub(crate) mod recovery;
mod server;
pub(crate) mod standby;
pub(crate) mod statistics;
pub(crate) mod streams;
mod tuning;
pub(crate) mod upgrade;
mod waiting;

use std::net::IpAddr;

pub use self::error::{Error, Result};
pub(crate) use self::mysql::MySql;
pub(crate) use self::mysql::admin_port::POD_ADDRESS_VARIABLE;
pub(crate) use self::mysql::import::{MySqlTarget, MySqlTransfer};
pub(crate) use self::observation::Archiving;
use self::observation::clock;
pub use self::observation::{Delay, Fence, Observation};
use self::paths::PRIVATE_TLS;
pub use self::paths::Paths;
pub(crate) use self::postgres::import::{PostgresTarget, PostgresTransfer};
pub(crate) use self::postgres::{OWN_POSTGRES_USERS, Postgres};
use self::server::replica_name;
pub(crate) use self::server::{Admit, CloneOrigin, Configure, Provision, Replicate, Server, Supervise};
pub(crate) use self::tuning::{Tuned, Tuning};
use self::waiting::{POLL, STATEMENT_TIMEOUT, poll, resolve, within};
use crate::api::Engine;
use crate::protocol::Stream;
use crate::tls::Identity;

/// Brings users and databases into force on the primary. Gives what the server refused.
pub async fn sync_accounts(
    engine: Engine,
    primary: IpAddr,
    operator: &Identity,
    wanted: &accounts::Accounts,
) -> Result<accounts::Refused> {
    match engine {
        Engine::Postgresql => {
            accounts::sync(postgres::accounts::Session::connect(primary, operator).await?, wanted).await
        }
        Engine::Mysql => {
            let mut session = mysql::accounts::Session::connect(primary, operator).await?;
            let wanted = &session.with_stored_names(wanted).await?;
            mysql::admin_accounts::admit_our_accounts(primary, operator).await?;
            accounts::sync(session, wanted).await
        }
    }
}

/// Whether a backup that isn't verified needs scratch space as large as the data.
pub fn backup_needs_scratch(engine: Engine) -> bool {
    engine == Engine::Mysql
}

/// Evaluates `$body` with `$server` bound to the engine on this image.
macro_rules! on_engine {
    ($engine:expr, $paths:expr, |$server:ident| $body:expr) => {
        match $engine {
            $crate::api::Engine::Postgresql => {
                let $server = $crate::engine::Postgres::find($paths.clone(), None).await?;
                $body
            }
            $crate::api::Engine::Mysql => {
                let $server = $crate::engine::MySql::find($paths.clone(), None).await?;
                $body
            }
        }
    };
}
pub(crate) use on_engine;

pub(crate) fn stream_keeper(engine: Engine, paths: Paths) -> Box<dyn streams::Keeper> {
    match engine {
        Engine::Postgresql => Box::new(postgres::streams::SlotKeeper::new(paths)),
        Engine::Mysql => Box::new(mysql::streams::LogKeeper::new(paths)),
    }
}

/// Before a replica's server starts: gets from the primary what its change streams need, and it can't take up while it runs.
pub(crate) async fn prepare_streams(
    engine: Engine,
    paths: &Paths,
    streams: &[Stream],
    primary: impl Future<Output = String>,
) -> Result<()> {
    match engine {
        Engine::Postgresql => postgres::streams::fetch_missing(paths, streams, primary).await,
        Engine::Mysql => Ok(()),
    }
}
