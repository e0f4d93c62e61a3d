//! The operator: watches Databases, and runs a pass for one whenever anything about it changes.

mod accounts;
mod apply;
mod cache;
mod certificates;
mod client;
mod events;
mod http;
mod leader;
mod links;
mod metrics;
mod observe;
mod pace;
mod queue;
mod reconcile;
mod references;
mod watches;

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::Instrument;

use crate::api::Engine;
use crate::util::{Task, describe, listen, termination};
use accounts::AccountSyncs;
use cache::Cache;
use certificates::CheckedCertificates;
use client::Clients;
use events::Events;
use leader::Leadership;
use links::Links;
use metrics::Metrics;
use pace::Pace;
use queue::{Lane, Pass, Queue};
use references::References;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("found no cluster to talk to; run in a pod, or set KUBECONFIG: {0}")]
    Config(#[from] kube::config::InferConfigError),
    #[error("{}", match .0 { kube::Error::Api(status) => status.message.clone(), other => describe(other) })]
    Kube(#[from] kube::Error),
    #[error("{0}")]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Tls(#[from] crate::tls::Error),
    #[error("the API server didn't answer in time")]
    Timeout,
    /// What the pass saw is out of date. It runs again.
    #[error("an object changed meanwhile")]
    Conflict,
    /// The rest of the pass is left to a later one.
    #[error("more urgent work came first")]
    Deferred,
    #[error("{}", .0.message)]
    Refused(crate::api::Refusal),
    #[error("{0}")]
    Step(String),
}

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The operator's own image, from which database pods copy the agent
    #[arg(long)]
    pub agent_image: String,
    /// The pull policy for that image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub agent_image_pull_policy: String,
    /// The repository of the PostgreSQL images
    #[arg(long, default_value = "docker.io/library/postgres")]
    pub postgresql_repository: String,
    /// The repository of the MySQL images
    #[arg(long, default_value = "docker.io/library/mysql")]
    pub mysql_repository: String,
    /// Watch only these namespaces, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Manage only the Databases that match this label selector, such as tier=gold
    #[arg(long)]
    pub selector: Option<String>,
    /// How many Databases are reconciled at once. As many again may be failing over
    #[arg(long, default_value = "16")]
    pub concurrency: NonZeroU16,
    /// How often each Database is checked although nothing changed. This also undoes changes made in SQL
    #[arg(long, default_value = "300")]
    pub resync_seconds: NonZeroU32,
    /// The most requests a second to the API server, apart from those for the Lease
    #[arg(long, default_value = "100")]
    pub api_requests_per_second: NonZeroU32,
    /// Read neither Nodes nor StorageClasses. A primary then doesn't leave a node that is only cordoned
    #[arg(long)]
    pub no_watch_nodes: bool,
    /// Set no user or group on database pods, since OpenShift assigns them
    #[arg(long)]
    pub openshift: bool,
    /// The Lease in the operator's own namespace by which its pods elect a leader
    #[arg(long, default_value = "database-operator")]
    pub lease_name: String,
    /// This process's name in the Lease
    #[arg(long, env = "POD_NAME", default_value = "database-operator")]
    pub identity: String,
    /// The port of /healthz, /readyz and /metrics
    #[arg(long, default_value = "8080")]
    pub http_port: u16,
}

impl Options {
    fn repository(&self, engine: Engine) -> &str {
        match engine {
            Engine::Postgresql => &self.postgresql_repository,
            Engine::Mysql => &self.mysql_repository,
        }
    }

    fn resync(&self) -> Duration {
        Duration::from_secs(self.resync_seconds.get().into())
    }
}

/// All that the passes share.
struct Context {
    options: Options,
    clients: Clients,
    pace: Arc<Pace>,
    queue: Arc<Queue>,
    cache: Cache,
    /// The watches that haven't had their first list.
    unsynced: AtomicUsize,
    events: Events,
    certificates: CheckedCertificates,
    references: References,
    links: Links,
    accounts: AccountSyncs,
    leadership: Leadership,
    metrics: Metrics,
}

impl Context {
    fn is_synced(&self) -> bool {
        self.unsynced.load(Ordering::Acquire) == 0
    }
}

const TICK: Duration = Duration::from_millis(50);
/// How long running passes get to finish before the Lease is given up.
const DRAIN: Duration = Duration::from_secs(3);
const AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// Runs until it is told to stop.
pub async fn run(options: Options) -> Result<(), Error> {
    let terminated = termination()?;
    // There is a connection to each agent, and some runtimes allow only 1,024 files unless asked.
    if let Err(error) =
        getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
    {
        tracing::warn!("can't raise the limit on open files: {error}");
    }
    let (metrics, pace) = (Metrics::new(), Arc::new(Pace::new(options.api_requests_per_second)));
    let clients = client::connect(Arc::clone(&pace), metrics.api_requests.clone()).await?;
    let queue = Arc::new(Queue::default());
    let context = Arc::new(Context {
        cache: Cache::new(options.selector.is_some()),
        unsynced: AtomicUsize::default(),
        events: Events::new(clients.writer.clone(), Arc::clone(&pace)),
        certificates: CheckedCertificates::default(),
        references: References::default(),
        links: Links::new(Arc::clone(&queue)),
        accounts: AccountSyncs::new(Arc::clone(&queue), options.resync()),
        leadership: Leadership::new(clients.lease.clone(), &options.lease_name, &options.identity),
        clients,
        pace,
        metrics,
        queue,
        options,
    });
    let port = listen(None, context.options.http_port).await?;
    let _watches = watches::watch_all(&context);
    let _http = Task::spawn(http::serve(port, Arc::clone(&context)));
    tokio::select! {
        () = work(&context) => {}
        () = terminated => tracing::info!("stopping"),
    }
    let _ = tokio::time::timeout(DRAIN, context.queue.drained()).await;
    context.leadership.release().await;
    Ok(())
}

async fn work(context: &Arc<Context>) {
    // A pod that can't see the cluster must neither lead nor take a missing object for a deleted one.
    while !context.is_synced() {
        tokio::time::sleep(TICK).await;
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "watching");
    let electing = context.leadership.campaign(|| {
        context.links.recall_silences();
        context.queue.add_all(context.cache.databases());
    });
    let ticking = async {
        loop {
            tokio::time::sleep(TICK).await;
            context.queue.release_due();
            context.links.notice_silence();
        }
    };
    let dispatching = async {
        loop {
            let pass = context.queue.next(context.options.concurrency.get().into()).await;
            let span = tracing::info_span!("pass", database = %pass.names);
            tokio::spawn(run_pass(Arc::clone(context), pass).instrument(span));
        }
    };
    tokio::join!(electing, ticking, dispatching);
}

async fn run_pass(context: Arc<Context>, pass: Pass) {
    let started = Instant::now();
    let result = reconcile::reconcile(&context, &pass).await;
    context.metrics.record_pass(&pass, &result, started.elapsed());
    if let Some(error) = result.as_ref().err().filter(|error| !matches!(error, Error::Conflict | Error::Deferred)) {
        tracing::warn!("{error}");
    }
    let outcome = match result {
        Ok(again) => Some(again),
        Err(Error::Deferred) => Some(Some((Duration::ZERO, Lane::Routine))),
        // A backoff would also slow down all the rest of that Database's work.
        Err(Error::Refused(_)) => Some(Some((AFTER_REFUSAL, Lane::Routine))),
        Err(_) => None,
    };
    context.queue.finish(pass, outcome);
}
