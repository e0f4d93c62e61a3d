//! What we need of a database engine, named by intent, and its implementation for each.

pub mod accounts;
mod cgroup;
mod mysql;
mod postgres;
pub(crate) mod process;
pub(crate) mod recovery;
pub(crate) mod statistics;
mod tuning;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::BoxFuture;

pub(crate) use mysql::MySql;
pub(crate) use mysql::admin_port::{ADMIN_PORT as MYSQL_ADMIN_PORT, POD_ADDRESS_VARIABLE};
pub(crate) use postgres::Postgres;
use process::Process;
pub(crate) use tuning::{Tuned, Tuning};

use crate::api::{Engine, Refusal};
use crate::protocol::{Beat, GtidSet, MemberId, Objection, Position, Quorum, Record, Stamp};
use crate::tls::{self, Identity};
use crate::util::describe;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{}", describe(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("{0}")]
    MySql(#[from] mysql_async::Error),
    #[error("{0}")]
    Tls(#[from] tls::Error),
    #[error("{program} failed: {output}")]
    Program { program: String, output: String },
    #[error("{0} is not on the image's PATH; check spec.image")]
    NotInstalled(&'static str),
    /// The statement may still take effect later, so nothing can be assumed about the server.
    #[error("the server didn't answer in time")]
    Stuck,
    #[error("{0}")]
    Unexpected(String),
}

pub type Result<T> = std::result::Result<T, Error>;

const PRIVATE_TLS: &str = "tls";

/// The directories of an agent or a backup.
#[derive(Clone, Debug, clap::Args)]
pub struct Paths {
    /// The volume: a member's data, or a backup's scratch space
    #[arg(long)]
    pub volume: PathBuf,
    /// A private directory for sockets and generated configuration
    #[arg(long)]
    pub run_dir: PathBuf,
    /// The directory with ca.crt, tls.crt and tls.key
    #[arg(long)]
    pub tls_dir: PathBuf,
}

impl Paths {
    pub fn data(&self) -> PathBuf {
        self.volume.join("data")
    }

    /// Where new data is built. It becomes `data` by one rename, so `data` is never half made.
    pub fn staging(&self) -> PathBuf {
        self.volume.join("staging")
    }

    pub fn scratch(&self) -> PathBuf {
        self.volume.join("scratch")
    }

    /// The private copy of `tls_dir` that the engines' programs read.
    pub fn private_tls(&self) -> PathBuf {
        self.run_dir.join(PRIVATE_TLS)
    }
}

/// What a running server shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub marker: Option<Stamp>,
    /// The marker's time, and the present on the same scale.
    pub beat: Beat,
    pub clock: Beat,
    pub streaming: bool,
    /// It was told to follow, and has stopped trying.
    pub gave_up: bool,
    /// It can't go on from its own data: the logs that it needs are gone, or they don't apply.
    pub broken: bool,
    /// It changes while log arrives. Only if one large transaction can hold up the commits behind it.
    pub received: u64,
    /// How many replicas are connected that may acknowledge. Only if waiting commits block replicas.
    pub acknowledgers: u8,
    /// It is applying log that it has received. Only if that can keep it from receiving more.
    pub has_backlog: bool,
}

/// Where the data of a server ends that has stopped receiving.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fence {
    pub position: Position,
    /// What it has logged by itself as a replica. The position leaves that out.
    pub strays: GtidSet,
}

/// Why a primary's marker is late.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delay {
    /// A client's lock or a large transaction holds it up, which a failover wouldn't cure.
    pub will_pass: bool,
    /// A clone or a login waits behind commits that wait.
    pub keeps_replicas_out: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Archiving {
    Off,
    /// With how far it has got, if that is known.
    On(Option<Position>),
}

/// One member's server, driven by its agent. Each call can be repeated.
pub(crate) trait Server {
    /// Whether a commit that waits for acknowledgements can keep replicas from cloning or logging in.
    const WAITING_COMMITS_BLOCK_REPLICAS: bool;
    const CAN_REWIND: bool;

    fn version(&self) -> &str;

    /// Creates an empty database in `into`, with the marker and our own accounts.
    async fn initialise(&mut self, into: &Path) -> Result<()>;
    /// Copies the primary at `host` into `into`.
    async fn clone_from(&mut self, host: &str, into: &Path) -> Result<()>;
    /// Takes the stopped server's data back to where it left the primary's history, and makes it consistent.
    async fn rewind(&mut self, host: &str, tuning: &Tuning) -> Result<()>;

    /// Starts the server closed to clients, receiving nothing, and unable to acknowledge a commit by itself.
    fn start(&mut self, id: MemberId, as_primary: bool, tuning: &Tuning) -> Result<Process>;
    /// Lets a replica that has run out of log before it could answer read more from the primary at `host`. It
    /// acknowledges nothing.
    fn feed_start(&mut self, _process: &Process, _host: &str) -> Result<()> {
        Ok(())
    }
    async fn observe(&mut self) -> Result<Observation>;
    /// Stops receiving. Gives the position once all that is on disk has been applied.
    async fn fence(&mut self, record: &Record) -> Result<Option<Fence>>;
    async fn follow(&mut self, host: &str, id: MemberId, record: &Record) -> Result<()>;
    /// Ends the users' sessions for whose locks a replica's replay waits.
    async fn end_readers_in_the_way(&mut self) -> Result<()>;
    /// Ends every client session, and then makes the server writable for us alone.
    async fn promote(&mut self, record: &Record) -> Result<()>;
    /// Returns once no commit can be acknowledged in any other way.
    async fn enforce(&mut self, quorum: &Quorum) -> Result<()>;
    /// Commits the marker. It may wait for replicas without end, so it runs beside the other calls.
    fn mark(&self, stamp: Stamp) -> BoxFuture<'static, Result<()>>;
    /// It is asked again and again while the marker is late, and may compare with the time before.
    async fn delay(&mut self) -> Result<Delay>;
    /// Names the collations in use by which this image may sort differently than the data's last image did.
    /// `collator` is what `keep_collations` last gave on this volume.
    async fn changed_collations(&mut self, _collator: Option<&str>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    /// Makes this image the data's last, and gives a name for how it sorts. `None` if the engine brings its own collations.
    async fn keep_collations(&mut self) -> Result<Option<String>> {
        Ok(None)
    }
    async fn open(&mut self, writable: bool) -> Result<()>;
    /// Admits no more clients, and ends their sessions.
    async fn close(&mut self) -> Result<()>;
    /// Stops being a primary, and tells no waiting client that it succeeded. It may stop the server.
    /// If `gently`, it first lets the replicas receive everything.
    async fn step_down(&mut self, process: &mut Process, gently: bool);
    /// Stops a server that is no primary.
    async fn stop(&mut self, process: &mut Process);
    /// Has the server's program judge the parameters. It touches neither the data nor the running server.
    fn check(&self, tuning: Tuning) -> BoxFuture<'static, Result<Option<Objection>>>;
    /// Brings into force what the running server can take up.
    async fn tune(&mut self, tuning: &Tuning) -> Result<Tuned>;
    /// Whether it started as a replica with settings that had to match its primary's, and not those wanted.
    fn is_held_back(&self) -> bool {
        false
    }
    /// Regular chores: bounds the logs, and ends the sessions of users who were removed.
    async fn tend(&mut self) -> Result<()>;
    /// Changes with what `sync_accounts` looks after.
    async fn accounts_digest(&mut self) -> Result<String>;
    /// Keeps, within those bounds, the log that isn't archived yet.
    async fn keep_log(&mut self, _archiving: Archiving) -> Result<()> {
        Ok(())
    }
    async fn reload_certificate(&mut self) -> Result<()>;
}

/// The name by which a primary knows a member.
fn replica_name(id: MemberId) -> String {
    format!("dbop_m_{id}")
}

/// The server runs on this machine, and so on this clock.
fn clock() -> Beat {
    Beat(chrono::Utc::now().timestamp_micros())
}

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(5);

async fn within<T, E: Into<Error>>(
    limit: Duration,
    call: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    tokio::time::timeout(limit, call).await.map_err(|_| Error::Stuck)?.map_err(Into::into)
}

async fn resolve(host: &str) -> Result<IpAddr> {
    let found = tokio::net::lookup_host((host, 0)).await?.next();
    Ok(found.ok_or_else(|| Error::Unexpected(format!("{host} has no address")))?.ip())
}

/// Asks `done` until it says yes.
async fn poll(limit: Duration, mut done: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    within(limit, async {
        while !done().await? {
            tokio::time::sleep(POLL).await;
        }
        Ok::<_, Error>(())
    })
    .await
}

/// Brings users and databases into force on the primary. Gives what the server refused.
pub async fn sync_accounts(
    engine: Engine,
    primary: IpAddr,
    operator: &Identity,
    wanted: &accounts::Accounts,
) -> Result<Vec<Refusal>> {
    match engine {
        Engine::Postgresql => {
            accounts::sync(postgres::accounts::Session::connect(primary, operator).await?, wanted).await
        }
        Engine::Mysql => {
            let session = mysql::accounts::Session::connect(primary, operator).await?;
            mysql::admin_port::admit_our_accounts(primary, operator).await?;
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
