//! Starts the watches and the election, and hands out passes until it is told to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::Instrument;

use super::accounts::AccountSyncs;
use super::cache::Cache;
use super::certificates::CheckedCertificates;
use super::events::Events;
use super::leader::Leadership;
use super::links::Links;
use super::metrics::Metrics;
use super::queue::{Lane, Pass, Queue};
use super::rate_limiter::RateLimiter;
use super::references::References;
use super::{Context, Error, Options, client, http, reconcile, watches};
use crate::util::{Task, listen, termination};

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
    let (metrics, rate_limiter) = (Metrics::new(), Arc::new(RateLimiter::new(options.api_requests_per_second)));
    let clients = client::connect(Arc::clone(&rate_limiter), metrics.api_requests.clone()).await?;
    let queue = Arc::new(Queue::default());
    let context = Arc::new(Context {
        cache: Cache::new(options.selector.is_some()),
        unsynced: AtomicUsize::default(),
        events: Events::new(clients.writer.clone(), Arc::clone(&rate_limiter)),
        certificates: CheckedCertificates::default(),
        references: References::default(),
        links: Links::new(Arc::clone(&queue))?,
        accounts: AccountSyncs::new(clients.reader.clone(), Arc::clone(&queue), options.resync()),
        leadership: Leadership::new(clients.lease.clone(), &options.lease_name, &options.identity),
        clients,
        rate_limiter,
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
