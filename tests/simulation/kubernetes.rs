//! The API server, the StatefulSet's controller and the kubelets. Takes the planner's steps, and gives the objects.

use std::rc::Rc;
use std::sync::Arc;

use database_operator::api::names::Names;
use database_operator::api::{Database, DatabaseStatus};
use database_operator::plan::replication::Request;
use database_operator::plan::{Children, Kind, Step};
use database_operator::protocol::{Assignment, Ordinal, Record, ServerState};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::objects::{merge, write_child};
use crate::scenario::{PODS, Setup};
use crate::world::{World, note};

/// No node can pull an image whose name begins so.
pub const BAD_IMAGE: &str = "bad";
pub const FIRST_IMAGE: &str = "good:0";

#[derive(Clone)]
pub struct Api {
    pub database: Arc<Database>,
    pub most_voters: u8,
    /// The Database's resourceVersion.
    pub version: u64,
    pub children: Children,
    /// It grows with every change of a child.
    pub children_version: u64,
    pub refuses_until: u32,
    /// The rounds in which a person takes these back.
    pub hibernate_until: Option<u32>,
    pub paused_until: Option<u32>,
    /// Every record, including those that were lost since.
    pub written: Vec<Rc<Record>>,
    /// Every assignment that an operator has sent, any of which may still arrive.
    pub sent: Vec<Arc<Assignment>>,
}

impl Api {
    pub fn new(Setup { engine, replicas, durability, most_voters }: Setup) -> Self {
        let database: Database = serde_json::from_value(json!({
            "metadata": {"name": "db", "namespace": "simulation", "uid": "uid-1", "generation": 1},
            "spec": {
                "engine": engine, "version": "17", "image": FIRST_IMAGE, "storageSize": "1Gi", "replicas": replicas,
                "replication": {"durability": durability},
            },
        }))
        .unwrap();
        Self {
            children: Children::none(Names::of(&database.metadata)),
            database: Arc::new(database),
            most_voters,
            version: 1,
            children_version: 0,
            refuses_until: 0,
            hibernate_until: None,
            paused_until: None,
            written: Vec::new(),
            sent: Vec::new(),
        }
    }

    pub fn edit(&mut self) -> &mut Database {
        self.version += 1;
        Arc::make_mut(&mut self.database)
    }

    pub fn ask(&mut self, annotation: &str, Request { ordinal, epoch }: Request) {
        let request = format!("{}@{epoch}", self.children.names.pod(ordinal));
        self.edit().metadata.annotations.get_or_insert_default().insert(annotation.into(), request);
    }

    pub fn status(&self) -> Option<&DatabaseStatus> {
        self.database.status.as_ref()
    }

    pub fn record(&self) -> Option<&Record> {
        self.status()?.replication.as_ref()
    }

    pub fn latest(&self) -> Option<&Rc<Record>> {
        self.written.last()
    }

    pub fn replicas(&self) -> u8 {
        self.database.spec.replicas.try_into().unwrap()
    }

    /// How many pods the StatefulSet asks for.
    fn set_size(&self) -> usize {
        let size = self.children.stateful_set().and_then(|set| set.spec.as_ref()?.replicas);
        size.unwrap_or_default().try_into().unwrap()
    }

    /// Merges `patch` into a child, or into nothing if it is to be `whole`.
    pub fn put(&mut self, kind: Kind, name: &str, patch: &Value, is_whole: bool) {
        assert_ne!(kind, Kind::CronJob, "the Database has no backups");
        self.children_version += 1;
        write_child(&mut self.children, kind, name, is_whole.then(|| json!({})), patch);
    }
}

impl World {
    fn time(&self) -> Time {
        Time(Timestamp::from_second(self.now.as_secs().cast_signed()).unwrap())
    }

    /// `is_current` says whether the writer has seen the Database as it is, which a deletion demands.
    pub fn write_child(&mut self, step: &Step, is_current: bool) {
        let names = self.api.children.names.clone();
        match step {
            Step::Create(kind, object) | Step::Replace(kind, object) => {
                let (name, size) = (object["metadata"]["name"].as_str().unwrap(), self.api.set_size());
                self.api.put(*kind, name, object, true);
                self.counts.add("hibernations", u64::from(size > 0 && self.api.set_size() == 0));
                names.ordinal_of_claim(name).into_iter().for_each(|ordinal| self.create_volume(ordinal.into()));
            }
            Step::Patch { kind, name, patch } => self.api.put(*kind, name, patch, false),
            Step::Route { service, pod, .. } => {
                self.api.put(Kind::Service, service, &Step::route_patch(None, pod), false)
            }
            Step::SetImage { pod, image, settings_hash } => {
                self.api.put(Kind::Pod, pod, &Step::image_patch(image, settings_hash), false);
                let number = usize::from(names.ordinal_of_pod(pod).unwrap());
                note!(self, "pod {number} gets the image {image}");
                let pod = &mut self.pods[number];
                (pod.image, pod.restarts) = (Some(image.clone()), pod.agent.is_some());
            }
            Step::Delete { .. } if !is_current => {}
            Step::Delete { kind: Kind::Pod, name, .. } => self.replace_pod(names.ordinal_of_pod(name).unwrap().into()),
            Step::Delete { kind: Kind::PersistentVolumeClaim, name, .. } => {
                note!(self, "the operator deletes the claim {name}");
                self.counts.add("claims scaled away", 1);
                self.delete_claim(names.ordinal_of_claim(name).unwrap().into());
            }
            Step::Delete { kind: Kind::Job, name, .. } => {
                self.api.children.jobs.remove(name);
                self.api.children.pods.remove(name);
                self.api.children_version += 1;
            }
            Step::Delete { .. } | Step::Send(_) | Step::SyncAccounts { .. } => unreachable!("{step:?}"),
        }
    }

    pub fn delete_claim(&mut self, number: usize) {
        self.volume(number).is_deleted = true;
        let (name, patch) =
            (self.api.children.names.claim(number as Ordinal), json!({"metadata": {"deletionTimestamp": self.time()}}));
        self.api.put(Kind::PersistentVolumeClaim, &name, &patch, false);
    }

    fn replace_pod(&mut self, number: usize) {
        note!(self, "the operator deletes pod {number}");
        self.counts.add("pods replaced", 1);
        let is_away =
            |other: &crate::world::Pod| other.volume.is_some() && (other.agent.is_none() || other.told_to_stop);
        if self.pods[number].agent.is_some() && self.pods.iter().any(is_away) {
            self.counts.add("pods replaced while another was away", 1);
        }
        self.stop_pod(number);
    }

    pub fn stop_pod(&mut self, number: usize) {
        if self.pods[number].image.is_none() || std::mem::replace(&mut self.pods[number].told_to_stop, true) {
            return;
        }
        let (name, time) = (self.api.children.names.pod(number as Ordinal), self.time());
        Arc::make_mut(self.api.children.pods.get_mut(&name).unwrap()).metadata.deletion_timestamp = Some(time);
        self.api.children_version += 1;
        if self.pods[number].agent.is_none() {
            self.end_container(number);
        }
    }

    /// The container ends. If the pod was told to stop, it is gone, and the next one has another address.
    pub fn end_container(&mut self, number: usize) {
        self.pods.iter_mut().filter_map(|other| other.agent.as_mut()).for_each(|agent| agent.lose_listener(number));
        let pod = &mut self.pods[number];
        (pod.agent, pod.server, pod.restarts) = (None, None, false);
        if std::mem::take(&mut pod.told_to_stop) {
            (pod.generation, pod.image, pod.is_ready) = (pod.generation.wrapping_add(1), None, false);
            self.api.children.pods.remove(&self.api.children.names.pod(number as Ordinal));
            self.api.children_version += 1;
        }
    }

    pub fn run_kubernetes(&mut self) {
        if let Some(set) = self.api.children.stateful_sets.values_mut().find(|set| set.status.is_none()) {
            Arc::make_mut(set).status = Some(Default::default());
            self.api.children_version += 1;
        }
        self.run_jobs();
        let size = self.api.set_size();
        for number in 0..PODS {
            let pod = &self.pods[number];
            let Some(volume) = &pod.volume else { continue };
            match &pod.image {
                Some(_) if number >= size => self.stop_pod(number),
                None if volume.is_deleted => self.remove_claim(number),
                None if number < size => self.create_pod(number),
                Some(image) if pod.agent.is_none() && pod.until.down <= self.round && !image.starts_with(BAD_IMAGE) => {
                    self.start_agent(number);
                }
                _ => {}
            }
            self.probe(number);
        }
    }

    fn remove_claim(&mut self, number: usize) {
        // The Database may have been scaled up again while the claim was on its way out.
        let id = self.volume(number).id;
        self.lost_volumes += usize::from(self.api.latest().is_some_and(|last| last.voters.contains_key(&id)));
        self.destroy_volume(number);
        self.api.children.claims.remove(&self.api.children.names.claim(number as Ordinal));
        self.api.children_version += 1;
    }

    fn create_pod(&mut self, number: usize) {
        let template = &self.api.children.stateful_set().unwrap().spec.as_ref().unwrap().template;
        let image = template.spec.as_ref().unwrap().containers[0].image.clone().unwrap();
        let name = self.api.children.names.pod(number as Ordinal);
        let mut pod = json!({
            "metadata": template.metadata,
            "spec": {"nodeName": node(number), "containers": [{"name": "database", "image": image}]},
            "status": {"podIP": self.address(number)},
        });
        merge(&mut pod, &json!({"metadata": {"name": name, "creationTimestamp": self.time()}}));
        if image.starts_with(BAD_IMAGE) {
            pod["status"]["containerStatuses"] = json!([{"state": {"waiting": {"reason": "ErrImagePull"}}}]);
        }
        self.api.put(Kind::Pod, &name, &pod, true);
        self.pods[number].image = Some(image);
    }

    fn probe(&mut self, number: usize) {
        let pod = &mut self.pods[number];
        let state = pod.agent.as_ref().map(|agent| &agent.published);
        let is_ready = state.is_some_and(|state| state.open && state.server == ServerState::Running);
        if std::mem::replace(&mut pod.is_ready, is_ready) != is_ready {
            let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": self.time()});
            let name = self.api.children.names.pod(number as Ordinal);
            self.api.put(Kind::Pod, &name, &json!({"status": {"conditions": [ready]}}), false);
        }
    }
}

pub fn node(pod: usize) -> String {
    format!("node-{pod}")
}
