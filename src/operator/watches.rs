//! Watches the cluster, fills the cache, and queues a pass for each change.
//!
//! Each watch has its own task and backoff, so that one which fails holds up no other.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Node, Secret};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DynamicObject, ListParams, PartialObjectMeta, WatchEvent, WatchParams};
use kube::core::NamespaceResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::cache::{Guarded, SeenIn};
use super::client::{call, resource};
use super::queue::Lane;
use super::{Context, Error};
use crate::api::names::{DATABASE_LABEL, MANAGED_BY_LABEL, Names, OPERATOR};
use crate::plan::{ByName, Kind, NodeTrouble, utc};
use crate::protocol::ROUTING_PAUSE;
use crate::util::{Task, backoff, describe};

/// A watch is renewed this often, which bounds how long a dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 55;
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A page of each kind is in memory at once.
const PAGE: u32 = 100;

/// A namespace, or all.
type Scope = Option<String>;

/// The watches run until the tasks are dropped.
pub fn watch_all(context: &Arc<Context>) -> Vec<Task> {
    let options = &context.options;
    let named = options.namespaces.iter().cloned().map(Some);
    let scopes: HashSet<Scope> = if options.namespaces.is_empty() { [None].into() } else { named.collect() };
    let mut tasks = Vec::new();
    for scope in scopes {
        context.unsynced.fetch_add(1 + Kind::ALL.len(), Ordering::Release);
        let listed = watch::Sender::new(false);
        for kind in Kind::ALL {
            tasks.push(Task::spawn(children(Arc::clone(context), scope.clone(), kind, listed.subscribe())));
        }
        tasks.push(Task::spawn(databases(Arc::clone(context), scope.clone(), listed)));
        tasks.push(Task::spawn(other_secrets(Arc::clone(context), scope)));
    }
    if !options.no_watch_nodes {
        tasks.push(Task::spawn(nodes(Arc::clone(context))));
        tasks.push(Task::spawn(storage_classes(Arc::clone(context))));
    }
    tasks
}

fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(context: &Context, scope: &Scope) -> Api<K> {
    let client = || context.clients.reader.clone();
    scope.as_ref().map_or_else(|| Api::all(client()), |namespace| Api::namespaced(client(), namespace))
}

fn api_of(context: &Context, scope: &Scope, kind: Kind) -> Api<DynamicObject> {
    let (client, resource) = (context.clients.reader.clone(), resource(kind));
    match scope {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    }
}

/// Runs for ever.
async fn follow<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static>(
    api: Api<K>,
    labels: Option<String>,
    mut handle: impl FnMut(Event<K>),
) {
    let (config, path) =
        (watcher::Config { label_selector: labels, ..Default::default() }, api.resource_url().to_owned());
    let (mut events, mut failures) = (watcher::watcher(api, config.timeout(WATCH_SECONDS).page_size(PAGE)).boxed(), 0);
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                if !matches!(event, Event::Init) {
                    failures = 0;
                }
                handle(event);
            }
            Err(error) => {
                tracing::warn!("the watch of {path} failed: {}", describe(&error));
                sleep(backoff(failures, LONGEST_PAUSE)).await;
                failures += 1;
            }
        }
    }
}

/// Notes what a list brings, so that what it lacks can be removed at its end.
struct Listing {
    scope: Scope,
    seen: HashSet<Names>,
    is_first: bool,
}

impl Listing {
    fn new(scope: Scope) -> Self {
        Self { scope, seen: HashSet::new(), is_first: true }
    }

    fn note<K: Resource>(&mut self, event: &Event<K>, context: &Context) {
        match event {
            Event::InitApply(object) => drop(self.seen.insert(Names::of(object.meta()))),
            Event::InitDone if std::mem::take(&mut self.is_first) => {
                context.unsynced.fetch_sub(1, Ordering::Release);
            }
            _ => {}
        }
        if matches!(event, Event::Init | Event::InitDone) {
            self.seen = HashSet::new();
        }
    }

    fn lacks(&self, key: &Names) -> bool {
        self.scope.as_ref().is_none_or(|scope| *scope == key.namespace) && !self.seen.contains(key)
    }
}

/// Whether clients are waiting for it to come back.
fn is_out(database: &Guarded) -> bool {
    let status =
        database.0.as_ref().ok().filter(|decoded| !decoded.spec.hibernate).and_then(|decoded| decoded.status.as_ref());
    status.is_some_and(|status| status.is_established() && !status.is("Available"))
}

async fn databases(context: Arc<Context>, scope: Scope, listed: watch::Sender<bool>) {
    let (api, mut listing, cache) = (api::<Guarded>(&context, &scope), Listing::new(scope), &context.cache);
    follow(api, context.options.selector.clone(), |event| {
        if matches!(event, Event::InitDone) {
            context.queue.add_all(cache.remove_databases(|names| listing.lacks(names)));
            listed.send_replace(true);
        }
        listing.note(&event, &context);
        context.queue.add_all(match event {
            Event::InitApply(new) if listing.is_first => vec![cache.put_database(new, SeenIn::FirstList)],
            Event::InitApply(new) => vec![cache.put_database(new, SeenIn::List)],
            Event::Apply(new) => {
                let known = cache.database(&Names::of(new.meta()));
                let is_request = known.is_some_and(|known| known.meta().annotations != new.meta().annotations);
                let lane = Lane::of(is_request && is_out(&new));
                return context.queue.add(cache.put_database(new, SeenIn::Watch), lane);
            }
            Event::Delete(gone) => {
                let gone = Names::of(gone.meta());
                cache.remove_databases(|names| *names == gone)
            }
            Event::Init | Event::InitDone => Vec::new(),
        });
    })
    .await;
}

async fn children(context: Arc<Context>, scope: Scope, kind: Kind, mut databases_listed: watch::Receiver<bool>) {
    // A shard must know its Databases first. The sender lasts as long as the process.
    let _ = databases_listed.wait_for(|listed| *listed).await;
    let (api, mut listing, cache) = (api_of(&context, &scope, kind), Listing::new(scope), &context.cache);
    follow(api, Some(format!("{MANAGED_BY_LABEL}={OPERATOR},{DATABASE_LABEL}")), |event| {
        if matches!(event, Event::InitDone) {
            context.queue.add_all(cache.remove_children(kind, |names| listing.lacks(names)));
        }
        listing.note(&event, &context);
        let owners = match event {
            Event::InitApply(object) | Event::Apply(object) => cache.put_child(kind, object, false),
            Event::Delete(object) => cache.put_child(kind, object, true),
            Event::Init | Event::InitDone => Vec::new(),
        };
        for names in owners {
            let lane = Lane::of(kind == Kind::Pod && cache.database(&names).is_some_and(|cached| is_out(&cached)));
            context.queue.add(names, lane);
        }
    })
    .await;
}

/// Reads the children of a Database that has come into the shard, since the watches' news of them wasn't kept.
pub async fn list_children(context: &Context, names: &Names) -> Result<(), Error> {
    let Some(unlisted) = context.cache.unlisted(names) else { return Ok(()) };
    let (scope, ours) = (Some(names.namespace.clone()), ListParams::default().labels(&names.selector()));
    let mut listed = Vec::new();
    for kind in Kind::ALL {
        let list = call(api_of(context, &scope, kind).list(&ours)).await?;
        listed.extend(list.items.into_iter().map(|object| (kind, object)));
    }
    context.cache.set_children(names, unlisted, listed);
    Ok(())
}

/// Of other people's Secrets we hear only that they changed. They are never listed, however many there are.
async fn other_secrets(context: Arc<Context>, scope: Scope) {
    let api = api::<PartialObjectMeta<Secret>>(&context, &scope);
    loop {
        let Err(error) = notice_secrets(&context, &api).await;
        if !matches!(&error, Error::Kube(kube::Error::Api(status)) if status.code == 410) {
            tracing::warn!("the watch of {} failed: {error}", api.resource_url());
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn notice_secrets(
    context: &Context,
    api: &Api<PartialObjectMeta<Secret>>,
) -> Result<std::convert::Infallible, Error> {
    let mut version =
        call(api.list(&ListParams::default().limit(1))).await?.metadata.resource_version.unwrap_or_default();
    context.queue.add_all(context.references.forget(None));
    loop {
        let watching = async {
            let mut events = api.watch(&WatchParams::default().timeout(WATCH_SECONDS), &version).await?.boxed();
            while let Some(event) = events.try_next().await? {
                version = match event {
                    WatchEvent::Added(secret) | WatchEvent::Modified(secret) | WatchEvent::Deleted(secret) => {
                        context.queue.add_all(context.references.forget(Some(&Names::of(secret.meta()))));
                        secret.resource_version().unwrap_or_default()
                    }
                    WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                };
            }
            Ok(())
        };
        timeout(Duration::from_secs((WATCH_SECONDS + 10).into()), watching).await.map_err(|_| Error::Timeout)??;
        // A server that is stopping ends each watch at once.
        sleep(Duration::from_millis(100)).await;
    }
}

/// No pass waits for these, so that a missing permission holds up no failover.
async fn storage_classes(context: Arc<Context>) {
    let mut classes = ByName::new();
    follow(Api::<StorageClass>::all(context.clients.reader.clone()), None, |event| {
        match event {
            Event::Init => return classes.clear(),
            Event::InitApply(class) => return drop(classes.insert(class.name_any(), Arc::new(class))),
            Event::Apply(class) => drop(classes.insert(class.name_any(), Arc::new(class))),
            Event::Delete(class) => drop(classes.remove(&class.name_any())),
            Event::InitDone => {}
        }
        context.queue.add_all(context.cache.set_storage_classes(&classes));
    })
    .await;
}

fn node_trouble(node: &Node) -> Option<NodeTrouble> {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let not_ready = conditions.find(|condition| condition.type_ == "Ready" && condition.status != "True");
    let trouble = NodeTrouble {
        is_cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        not_ready_since: not_ready
            .map(|condition| condition.last_transition_time.as_ref().map(utc).unwrap_or_default()),
    };
    (trouble != NodeTrouble::default()).then_some(trouble)
}

/// News of a node takes effect a little late: a drain deletes the pod straight after the cordon, and its handover
/// is the shorter one.
async fn nodes(context: Arc<Context>) {
    let (sender, mut news) = tokio::sync::mpsc::unbounded_channel();
    let watching = follow(Api::<Node>::all(context.clients.reader.clone()), None, move |event| {
        let changed = match event {
            Event::InitApply(node) | Event::Apply(node) => Some((node.name_any(), node_trouble(&node))),
            Event::Delete(node) => Some((node.name_any(), None)),
            Event::Init | Event::InitDone => None,
        };
        // The receiver ends only with this task.
        let _ = changed.map(|changed| sender.send((tokio::time::Instant::now() + ROUTING_PAUSE, changed)));
    });
    let applying = async {
        while let Some((at, (name, trouble))) = news.recv().await {
            tokio::time::sleep_until(at).await;
            context.queue.add_all(context.cache.set_node(&name, trouble));
        }
    };
    tokio::join!(watching, applying);
}
