//! Plays what the bare control plane lacks: the StatefulSet controller, the provisioner, the kubelets and kube-proxy.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use database_operator::api::names::{AGENT_PORT, Names};
use database_operator::api::{Database, Phase};
use database_operator::plan::secret_text;
use database_operator::tls::Identity;
use database_operator::util::lock;
use futures::{StreamExt, stream};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount};
use kube::api::Patch;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::members::{Group, Shared};
use crate::ports;

const NAMESPACES: usize = 20;
const FIRST_ADDRESS: u32 = Ipv4Addr::new(10, 244, 0, 1).to_bits();
const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";

trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + 'static
{
}
impl<K> Object for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + 'static
{
}

pub struct Cluster {
    /// How many syncs of users the operator has begun.
    pub syncs: AtomicUsize,
    client: Client,
    size: AtomicUsize,
    groups: Mutex<HashMap<usize, Shared>>,
    /// The Databases whose status says that all is well.
    whole: Mutex<HashSet<usize>>,
}

fn names(number: usize) -> Names {
    Names { namespace: format!("fleet-{}", number % NAMESPACES), name: format!("db{number}") }
}

/// Takes the name of a Database or of a child.
fn number_of(name: &str) -> usize {
    name.split('-').next().unwrap().trim_start_matches("db").parse().unwrap()
}

impl Cluster {
    pub async fn start() -> Arc<Self> {
        let client = Client::try_default().await.unwrap();
        let this = Arc::new(Self {
            syncs: 0.into(),
            client,
            size: 0.into(),
            groups: Mutex::default(),
            whole: Mutex::default(),
        });
        for Names { namespace, .. } in (0..NAMESPACES).map(names) {
            let object = serde_json::from_value(json!({"metadata": {"name": namespace}})).unwrap();
            Api::<Namespace>::all(this.client.clone()).create(&Default::default(), &object).await.unwrap();
            this.create::<ServiceAccount>(&namespace, json!({"metadata": {"name": "default"}})).await;
        }
        for port in [AGENT_PORT, ports::DATABASE_PORT] {
            tokio::spawn(ports::serve(Arc::clone(&this), port));
        }
        this.follow("", Self::note_status);
        this.follow("app.kubernetes.io/managed-by=database-operator", Self::bind);
        this.follow("app.kubernetes.io/managed-by=database-operator", Self::run_pods);
        this.follow("app.kubernetes.io/managed-by=database-operator", Self::route);
        this
    }

    fn follow<K: Object, F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        labels: &str,
        act: fn(Arc<Self>, K) -> F,
    ) {
        let (this, config) = (Arc::clone(self), watcher::Config::default().labels(labels));
        let objects = watcher(Api::<K>::all(self.client.clone()), config).default_backoff().applied_objects();
        let objects = objects.filter_map(|object| std::future::ready(object.ok()));
        tokio::spawn(objects.for_each_concurrent(8, move |object| act(Arc::clone(&this), object)));
    }

    fn api<K: Object>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    async fn create<K: Object>(&self, namespace: &str, object: Value) -> K {
        self.api(namespace).create(&Default::default(), &serde_json::from_value::<K>(object).unwrap()).await.unwrap()
    }

    async fn set_status<K: Object>(&self, object: &K, status: Value) {
        let (api, patch) = (self.api::<K>(&object.namespace().unwrap()), Patch::Merge(json!({"status": status})));
        api.patch_status(&object.name_any(), &Default::default(), &patch).await.unwrap();
    }

    async fn note_status(self: Arc<Self>, database: Database) {
        let (number, status) = (number_of(&database.name_any()), database.status.unwrap_or_default());
        let is_whole = status.is("Ready") && status.phase == Phase::Running && status.ready_replicas == 3;
        let _ = if is_whole { lock(&self.whole).insert(number) } else { lock(&self.whole).remove(&number) };
    }

    async fn bind(self: Arc<Self>, claim: PersistentVolumeClaim) {
        if claim.status.as_ref().is_none_or(|status| status.capacity.is_none()) {
            let size = json!(claim.spec)["resources"]["requests"].take();
            self.set_status(&claim, json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": size}))
                .await;
        }
    }

    async fn route(self: Arc<Self>, service: Service) {
        let Some(pod) = service.spec.as_ref().and_then(|spec| spec.selector.as_ref()?.get(POD_NAME)) else { return };
        let number = number_of(&service.name_any());
        if let Some(group) = lock(&self.groups).get(&number).filter(|_| service.name_any().ends_with("-primary")) {
            lock(group).routed = names(number).ordinal_of_pod(pod).map(usize::from);
        }
    }

    async fn run_pods(self: Arc<Self>, set: StatefulSet) {
        let number = number_of(&set.name_any());
        let names = names(number);
        let secret = self.api::<Secret>(&names.namespace).get(&names.member_tls_secret()).await.unwrap();
        let identity = Identity::gather(|key| secret_text(&secret, key).map(String::from).ok_or(())).unwrap();
        let addresses = [0, 1, 2].map(|ordinal| IpAddr::V4((FIRST_ADDRESS + number as u32 * 3 + ordinal).into()));
        match lock(&self.groups).entry(number) {
            std::collections::hash_map::Entry::Vacant(place) => place.insert(Group::start(addresses, &identity)),
            std::collections::hash_map::Entry::Occupied(_) => return,
        };
        for (ordinal, address) in (0..).zip(addresses) {
            let (mut pod, name) = (json!(set.spec)["template"].take(), names.pod(ordinal));
            pod["metadata"]["name"] = json!(name);
            pod["metadata"]["labels"][POD_NAME] = json!(name);
            pod["metadata"]["ownerReferences"] = json!([set.controller_owner_ref(&())]);
            pod["spec"]["nodeName"] = json!(format!("node-{ordinal}"));
            let data = json!({"name": "data", "persistentVolumeClaim": {"claimName": names.claim(ordinal)}});
            pod["spec"]["volumes"].as_array_mut().unwrap().push(data);
            let pod: Pod = self.create(&names.namespace, pod).await;
            self.set_status(&pod, running(&pod, address)).await;
        }
    }

    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    pub fn group(&self, number: usize) -> Shared {
        Arc::clone(&lock(&self.groups)[&number])
    }

    pub fn member_at(&self, address: IpAddr) -> (Shared, usize) {
        let IpAddr::V4(address) = address else { unreachable!() };
        let offset = (address.to_bits() - FIRST_ADDRESS) as usize;
        (self.group(offset / 3), offset % 3)
    }

    pub fn is_one_whole(&self, number: usize) -> bool {
        let is_reported = lock(&self.whole).contains(&number);
        is_reported && lock(&self.group(number)).is_whole()
    }

    pub fn is_whole(&self) -> bool {
        (0..self.size()).rev().all(|number| self.is_one_whole(number))
    }

    /// Applies the README's manifest under new names.
    pub async fn grow(&self, count: usize) {
        let first = self.size.fetch_add(count, Ordering::Relaxed);
        let create = async |Names { namespace, name }| {
            let spec = json!({
                "engine": "postgresql", "version": "17.6", "storageSize": "10Gi", "replicas": 3,
                "users": [{"name": "app", "privileges": "readwrite"}], "backup": {"schedule": "@yearly", "suspend": true},
            });
            self.create::<Database>(&namespace, json!({"metadata": {"name": name}, "spec": spec})).await;
        };
        stream::iter(first..first + count).map(names).for_each_concurrent(4, create).await;
    }

    /// Gives their size in MB.
    pub async fn add_strangers(&self) -> usize {
        let (count, text) = (100, "x".repeat(250_000));
        for number in 0..count {
            let metadata = json!({"name": format!("stranger-{number}"), "annotations": {"note": text}});
            self.create::<Secret>("fleet-0", json!({"metadata": metadata, "stringData": {"a": text, "b": text}})).await;
            let spec = json!({"containers": [{"name": "main", "image": "none"}]});
            self.create::<Pod>("fleet-0", json!({"metadata": metadata, "spec": spec})).await;
        }
        count * 4 * text.len() / 1_000_000
    }
}

/// About as much as a kubelet writes.
fn running(pod: &Pod, address: IpAddr) -> Value {
    let (time, id) = (pod.creation_timestamp(), "0123456789abcdef".repeat(4));
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let container = |own: &k8s_openapi::api::core::v1::Container, state: Value| {
        let mounts =
            own.volume_mounts.iter().flatten().map(|mount| json!({"name": mount.name, "mountPath": mount.mount_path}));
        json!([{
            "name": own.name, "image": own.image, "imageID": format!("sha256:{id}"), "containerID": format!("containerd://{id}"),
            "ready": true, "restartCount": 0, "state": state, "volumeMounts": mounts.collect::<Value>(),
        }])
    };
    let (spec, ended) =
        (pod.spec.as_ref().unwrap(), json!({"terminated": {"exitCode": 0, "startedAt": time, "finishedAt": time}}));
    json!({
        "phase": "Running", "startTime": time, "podIP": address, "podIPs": [{"ip": address}],
        "conditions": conditions.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": time})),
        "initContainerStatuses": container(&spec.init_containers.as_ref().unwrap()[0], ended),
        "containerStatuses": container(&spec.containers[0], json!({"running": {"startedAt": time}})),
    })
}
