//! The operator: watches Databases, and runs a pass for one whenever anything about it changes.

mod accounts;
mod apply;
mod cache;
mod certificates;
mod client;
mod leader;
mod links;
mod metrics;
mod observe;
mod queue;
mod reconcile;
mod references;

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Instrument;

use crate::api::Engine;
use crate::util::{Task, describe, listen, termination};
use accounts::AccountSyncs;
use cache::Caches;
use certificates::CheckedCertificates;
use leader::Leadership;
use links::Links;
use metrics::Metrics;
use queue::Queue;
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
    #[arg(long, default_value = "postgres")]
    pub postgresql_repository: String,
    /// The repository of the MySQL images
    #[arg(long, default_value = "mysql")]
    pub mysql_repository: String,
    /// Watch only these namespaces, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Manage only the Databases that match this label selector, such as tier=gold
    #[arg(long)]
    pub selector: Option<String>,
    /// How many Databases are reconciled at once
    #[arg(long, default_value = "16")]
    pub concurrency: NonZeroU16,
    /// How often each Database is checked although nothing changed. This also undoes changes made in SQL
    #[arg(long, default_value = "300")]
    pub resync_seconds: NonZeroU32,
    /// The most requests a second to the API server, apart from those for the Lease
    #[arg(long, default_value = "100")]
    pub api_requests_per_second: NonZeroU32,
    /// Don't read Nodes. A primary then doesn't leave a node that is only cordoned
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
    client: kube::Client,
    queue: Arc<Queue>,
    caches: Caches,
    certificates: CheckedCertificates,
    references: References,
    links: Links,
    accounts: AccountSyncs,
    leadership: Leadership,
    metrics: Metrics,
}

const TICK: Duration = Duration::from_millis(50);
/// How long running passes get to finish before the Lease is given up.
const DRAIN: Duration = Duration::from_secs(3);
const AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// Runs until it is told to stop.
pub async fn run(options: Options) -> Result<(), Error> {
    let terminated = termination()?;
    let metrics = Metrics::new();
    let (client, lease_client) = client::connect(options.api_requests_per_second, metrics.api_requests.clone()).await?;
    let queue = Arc::new(Queue::default());
    let context = Arc::new(Context {
        client,
        caches: Caches::default(),
        certificates: CheckedCertificates::default(),
        references: References::default(),
        links: Links::new(Arc::clone(&queue)),
        accounts: AccountSyncs::new(Arc::clone(&queue), options.resync()),
        leadership: Leadership::new(lease_client, &options.lease_name, &options.identity),
        metrics,
        queue,
        options,
    });
    let http = listen(None, context.options.http_port).await?;
    let _http = Task::spawn(metrics::serve(http, Arc::clone(&context)));
    let _watches = cache::watch_all(&context);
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
    while !context.caches.is_synced() {
        tokio::time::sleep(TICK).await;
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "watching");
    let electing =
        context.leadership.campaign(|| context.caches.databases().for_each(|names| context.queue.add(names)));
    let ticking = async {
        loop {
            tokio::time::sleep(TICK).await;
            context.queue.release_due();
            context.links.notice_silence();
        }
    };
    let dispatching = async {
        loop {
            let names = context.queue.next(context.options.concurrency.get().into()).await;
            let (context, span) = (Arc::clone(context), tracing::info_span!("pass", database = %names));
            let pass = async move {
                let started = Instant::now();
                let result = reconcile::reconcile(&context, &names).await;
                context.metrics.record_pass(&result, started.elapsed());
                match &result {
                    Ok(_) | Err(Error::Conflict) => {}
                    Err(error) => tracing::warn!("{error}"),
                }
                // A backoff would also slow down all the rest of that Database's work.
                let is_refused = matches!(result, Err(Error::Refused(_)));
                context.queue.finish(names, result.ok().or(is_refused.then_some(Some(AFTER_REFUSAL))));
            };
            tokio::spawn(pass.instrument(span));
        }
    };
    tokio::join!(electing, ticking, dispatching);
}
