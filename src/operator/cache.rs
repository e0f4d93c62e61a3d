//! Watches the cluster, keeps what belongs to Databases, and queues a pass for each change.
//!
//! Each watch has its own task and backoff, so that one which fails holds up no other.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::Context;
use crate::api::Database;
use crate::api::names::{DATABASE_LABEL, MANAGED_BY_LABEL, Names, OPERATOR};
use crate::plan::{ByName, Children, NodeTrouble};
use crate::protocol::ROUTING_PAUSE;
use crate::util::{Task, backoff, describe, lock};

/// A watch is renewed this often, which bounds how long a dead connection goes unnoticed.
const WATCH_SECONDS: u32 = 55;

#[derive(Default)]
pub struct Caches {
    /// The guard keeps the watch alive past a Database that doesn't decode.
    databases: Cache<DeserializeGuard<Database>>,
    stateful_sets: Cache<StatefulSet>,
    pods: Cache<Pod>,
    claims: Cache<PersistentVolumeClaim>,
    services: Cache<Service>,
    secrets: Cache<Secret>,
    budgets: Cache<PodDisruptionBudget>,
    cron_jobs: Cache<CronJob>,
    jobs: Cache<Job>,
    nodes: Mutex<HashMap<String, NodeTrouble>>,
    /// The watches that haven't had their first list.
    unsynced: AtomicUsize,
}

/// The objects of one kind, grouped by their Database.
struct Cache<K>(Mutex<Grouped<K>>);

struct Grouped<K> {
    by_owner: BTreeMap<Names, ByName<K>>,
    owners: HashMap<Names, Names>,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self(Mutex::new(Grouped { by_owner: BTreeMap::new(), owners: HashMap::new() }))
    }
}

impl<K> Grouped<K> {
    /// Gives its owner.
    fn remove(&mut self, object: &Names) -> Option<Names> {
        let owner = self.owners.remove(object)?;
        let group = self.by_owner.get_mut(&owner)?;
        group.remove(&object.name);
        if group.is_empty() {
            self.by_owner.remove(&owner);
        }
        Some(owner)
    }
}

impl<K: Resource> Cache<K> {
    fn of(&self, owner: &Names) -> ByName<K> {
        lock(&self.0).by_owner.get(owner).cloned().unwrap_or_default()
    }

    /// Gives the Databases that this concerns.
    fn put(&self, mut object: K, owner: Option<Names>) -> Vec<Names> {
        // Of the notes on who wrote what, only other people's edits of a spec are of use.
        let mut notes = object.meta_mut().managed_fields.take().unwrap_or_default();
        notes.retain(|entry| entry.manager.as_deref() != Some(OPERATOR));
        for fields in notes.iter_mut().filter_map(|entry| entry.fields_v1.as_mut()) {
            fields.0 = fields.0.get("f:spec").map_or(serde_json::json!({}), |_| serde_json::json!({"f:spec": {}}));
        }
        object.meta_mut().managed_fields = Some(notes).filter(|notes| !notes.is_empty());

        let (key, mut grouped) = (Names::of(object.meta()), lock(&self.0));
        let former = grouped.remove(&key);
        if let Some(owner) = &owner {
            grouped.by_owner.entry(owner.clone()).or_default().insert(key.name.clone(), Arc::new(object));
            grouped.owners.insert(key, owner.clone());
        }
        former.into_iter().chain(owner).collect()
    }

    /// Removes the objects that `is_gone` picks. Gives their Databases.
    fn remove_where(&self, is_gone: impl Fn(&Names) -> bool) -> Vec<Names> {
        let mut grouped = lock(&self.0);
        let gone: Vec<_> = grouped.owners.keys().filter(|key| is_gone(key)).cloned().collect();
        gone.iter().filter_map(|key| grouped.remove(key)).collect()
    }
}

impl Caches {
    pub fn is_synced(&self) -> bool {
        self.unsynced.load(Ordering::Acquire) == 0
    }

    pub fn databases(&self) -> std::vec::IntoIter<Names> {
        lock(&self.databases.0).by_owner.keys().cloned().collect::<Vec<_>>().into_iter()
    }

    pub fn database(&self, names: &Names) -> Option<Arc<DeserializeGuard<Database>>> {
        self.databases.of(names).into_values().next()
    }

    /// Takes in the answer to our own write, so that the next pass needn't wait for the watch.
    pub fn wrote(&self, replaced_version: Option<&String>, database: Database) {
        let names = Names::of(&database.metadata);
        let mut grouped = lock(&self.databases.0);
        let cached = grouped.by_owner.get_mut(&names).and_then(|group| group.get_mut(&names.name));
        if let Some(cached) = cached.filter(|cached| cached.meta().resource_version.as_ref() == replaced_version) {
            let metadata = ObjectMeta { managed_fields: None, ..database.metadata };
            *cached = Arc::new(DeserializeGuard(Ok(Database { metadata, ..database })));
        }
    }

    pub fn children(&self, names: &Names) -> Children {
        Children {
            stateful_sets: self.stateful_sets.of(names),
            pods: self.pods.of(names),
            claims: self.claims.of(names),
            services: self.services.of(names),
            secrets: self.secrets.of(names),
            budgets: self.budgets.of(names),
            cron_jobs: self.cron_jobs.of(names),
            jobs: self.jobs.of(names),
        }
    }

    pub fn troubled_nodes(&self, children: &Children) -> BTreeMap<String, NodeTrouble> {
        let nodes = lock(&self.nodes);
        let names = children.pods.values().filter_map(|pod| node_of(pod));
        names.filter_map(|name| Some((name.clone(), *nodes.get(name)?))).collect()
    }

    fn set_node(&self, name: &str, trouble: Option<NodeTrouble>) -> Vec<Names> {
        let former = match trouble {
            Some(trouble) => lock(&self.nodes).insert(name.into(), trouble),
            None => lock(&self.nodes).remove(name),
        };
        if former == trouble {
            return Vec::new();
        }
        let is_there = |pods: &ByName<Pod>| pods.values().any(|pod| node_of(pod).is_some_and(|node| node == name));
        lock(&self.pods.0).by_owner.iter().filter(|(_, pods)| is_there(pods)).map(|(owner, _)| owner.clone()).collect()
    }
}

fn node_of(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

fn node_trouble(node: &Node) -> Option<NodeTrouble> {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True") {
        return Some(NodeTrouble::NotReady);
    }
    node.spec.as_ref()?.unschedulable?.then_some(NodeTrouble::Cordoned)
}

trait Watched: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watched for K {}

/// `handle` gives the Databases that an event concerns.
fn watch<K: Watched>(
    context: &Arc<Context>,
    api: Api<K>,
    labels: Option<&str>,
    mut handle: impl FnMut(&Context, Event<K>) -> Vec<Names> + Send + 'static,
) -> Task {
    let config = watcher::Config { label_selector: labels.map(String::from), ..Default::default() };
    let mut events = watcher::watcher(api, config.timeout(WATCH_SECONDS).page_size(200)).boxed();
    let context = Arc::clone(context);
    Task::spawn(async move {
        let mut failures = 0;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    if !matches!(event, Event::Init) {
                        failures = 0;
                    }
                    handle(&context, event).into_iter().for_each(|names| context.queue.add(names));
                }
                Err(error) => {
                    tracing::warn!("the watch of {} failed: {}", K::plural(&()), describe(&error));
                    tokio::time::sleep(backoff(failures, Duration::from_secs(3))).await;
                    failures += 1;
                }
            }
        }
    })
}

fn api<K: Watched + Resource<Scope = NamespaceResourceScope>>(context: &Context, namespace: Option<&str>) -> Api<K> {
    let client = context.client.clone();
    match namespace {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    }
}

fn fill<K: Watched + Resource<Scope = NamespaceResourceScope>>(
    context: &Arc<Context>,
    namespace: Option<&str>,
    labels: Option<&str>,
    cache: fn(&Caches) -> &Cache<K>,
    owner: fn(&ObjectMeta) -> Option<Names>,
) -> Task {
    context.caches.unsynced.fetch_add(1, Ordering::Release);
    let (scope, mut listed, mut is_first) = (namespace.map(String::from), HashSet::new(), true);
    watch(context, api(context, namespace), labels, move |context, event: Event<K>| {
        let cache = cache(&context.caches);
        if let Event::InitApply(object) = &event {
            listed.insert(Names::of(object.meta()));
        }
        match event {
            Event::Init => {
                listed.clear();
                Vec::new()
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let owner = owner(object.meta());
                cache.put(object, owner)
            }
            Event::Delete(object) => cache.put(object, None),
            Event::InitDone => {
                let listed = std::mem::take(&mut listed);
                let in_scope = |key: &Names| scope.as_ref().is_none_or(|scope| *scope == key.namespace);
                let owners = cache.remove_where(|key| in_scope(key) && !listed.contains(key));
                if std::mem::take(&mut is_first) {
                    context.caches.unsynced.fetch_sub(1, Ordering::Release);
                }
                owners
            }
        }
    })
}

/// The watches run until the tasks are dropped.
pub fn watch_all(context: &Arc<Context>) -> Vec<Task> {
    let options = &context.options;
    let ours = format!("{MANAGED_BY_LABEL}={OPERATOR},{DATABASE_LABEL}");
    let named = options.namespaces.iter().map(|namespace| Some(namespace.as_str()));
    let scopes: HashSet<_> = if options.namespaces.is_empty() { [None].into() } else { named.collect() };
    let mut tasks = Vec::new();
    for scope in scopes {
        let ours = Some(ours.as_str());
        tasks.extend([
            fill(context, scope, options.selector.as_deref(), |all| &all.databases, |own| Some(Names::of(own))),
            fill(context, scope, ours, |all| &all.stateful_sets, Names::owning),
            fill(context, scope, ours, |all| &all.pods, Names::owning),
            fill(context, scope, ours, |all| &all.claims, Names::owning),
            fill(context, scope, ours, |all| &all.services, Names::owning),
            fill(context, scope, ours, |all| &all.secrets, Names::owning),
            fill(context, scope, ours, |all| &all.budgets, Names::owning),
            fill(context, scope, ours, |all| &all.cron_jobs, Names::owning),
            fill(context, scope, ours, |all| &all.jobs, Names::owning),
            // Of other people's Secrets we hear only that they changed, and keep nothing.
            watch(context, api::<PartialObjectMeta<Secret>>(context, scope), None, |context, event| match event {
                Event::Apply(secret) | Event::Delete(secret) => {
                    context.references.forget(Some(&Names::of(secret.meta())))
                }
                Event::InitDone => context.references.forget(None),
                Event::Init | Event::InitApply(_) => Vec::new(),
            }),
        ]);
    }
    if !options.no_watch_nodes {
        tasks.extend(watch_nodes(context));
    }
    tasks
}

/// News of a node takes effect a little late: a drain deletes the pod straight after the cordon, and its handover
/// is the shorter one.
fn watch_nodes(context: &Arc<Context>) -> [Task; 2] {
    let (sender, mut news) = tokio::sync::mpsc::unbounded_channel();
    let watching = watch(context, Api::<Node>::all(context.client.clone()), None, move |_, event| {
        let changed = match event {
            Event::InitApply(node) | Event::Apply(node) => Some((node.name_any(), node_trouble(&node))),
            Event::Delete(node) => Some((node.name_any(), None)),
            Event::Init | Event::InitDone => None,
        };
        // The receiver ends only with the process.
        let _ = changed.map(|changed| sender.send((tokio::time::Instant::now() + ROUTING_PAUSE, changed)));
        Vec::new()
    });
    let context = Arc::clone(context);
    let applying = Task::spawn(async move {
        while let Some((at, (name, trouble))) = news.recv().await {
            tokio::time::sleep_until(at).await;
            context.caches.set_node(&name, trouble).into_iter().for_each(|names| context.queue.add(names));
        }
    });
    [watching, applying]
}
