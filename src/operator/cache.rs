//! Takes what the watches bring, keeps what belongs to Databases, and gives the Databases that a change concerns.
//!
//! Children are kept as JSON and decoded for each pass. As structures they would take several times the memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::storage::v1::StorageClass;
use kube::Resource;
use kube::api::{DynamicObject, ObjectMeta};
use kube::core::DeserializeGuard;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::api::names::{Names, OPERATOR};
use crate::api::{Database, is_autoscaler};
use crate::plan::{ByName, Children, Kind, NodeTrouble};
use crate::util::lock;

/// The guard keeps the watch alive past a Database that doesn't decode.
pub type Guarded = DeserializeGuard<Database>;

pub struct Cache(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    /// Other operators have the other Databases, whose children are then not kept.
    is_shard: bool,
    databases: HashMap<Names, Arc<Guarded>>,
    children: HashMap<Names, BTreeMap<(Kind, String), Packed>>,
    owners: HashMap<(Kind, Names), Names>,
    /// The Databases that came into the shard later, each with a count of the changes to its children since.
    unlisted: HashMap<Names, u64>,
    nodes: HashMap<String, NodeTrouble>,
    storage_classes: ByName<StorageClass>,
}

#[derive(Clone)]
pub struct Packed {
    json: Arc<str>,
    /// A pod's.
    node: Option<Arc<str>>,
}

impl Packed {
    pub fn of(mut object: DynamicObject) -> Self {
        // Of the notes on who wrote what, only other people's edits of a spec are of use.
        let mut notes = object.metadata.managed_fields.take().unwrap_or_default();
        notes.retain_mut(|entry| {
            let edit = entry.fields_v1.as_mut().filter(|fields| fields.0.get("f:spec").is_some());
            edit.map(|fields| fields.0 = json!({"f:spec": {}})).is_some() && entry.manager.as_deref() != Some(OPERATOR)
        });
        object.metadata.managed_fields = Some(notes).filter(|notes| !notes.is_empty());
        let node = object.data["spec"]["nodeName"].as_str().map(Arc::from);
        Self { json: serde_json::to_string(&object).unwrap_or_default().into(), node }
    }
}

/// Why a Database's children aren't known. `set_children` needs it back.
#[derive(Clone, Copy, PartialEq)]
pub struct Unlisted(Option<u64>);

impl Contents {
    /// Gives its owner.
    fn remove_child(&mut self, key: &(Kind, Names)) -> Option<Names> {
        let owner = self.owners.remove(key)?;
        let group = self.children.get_mut(&owner)?;
        group.remove(&(key.0, key.1.name.clone()));
        if group.is_empty() {
            self.children.remove(&owner);
        }
        Some(owner)
    }

    fn insert_child(&mut self, key: (Kind, Names), owner: &Names, packed: Packed) {
        self.children.entry(owner.clone()).or_default().insert((key.0, key.1.name.clone()), packed);
        self.owners.insert(key, owner.clone());
    }

    fn remove_children(&mut self, owner: &Names) {
        for (kind, name) in self.children.remove(owner).into_iter().flat_map(BTreeMap::into_keys) {
            self.owners.remove(&(kind, Names { namespace: owner.namespace.clone(), name }));
        }
    }

    fn keeps_children_of(&self, owner: &Names) -> bool {
        !self.is_shard || (self.databases.contains_key(owner) && !self.unlisted.contains_key(owner))
    }
}

/// The versions of one object are numbers that grow.
fn is_older(object: &ObjectMeta, than: &ObjectMeta) -> bool {
    let version = |metadata: &ObjectMeta| metadata.resource_version.as_ref()?.parse::<u64>().ok();
    object.uid == than.uid && version(object).zip(version(than)).is_some_and(|(this, other)| this < other)
}

/// Where a version of a Database comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum SeenIn {
    /// The list that comes before any child's.
    FirstList,
    List,
    /// It may bring an earlier write of ours after the answer to a later one.
    Watch,
    OwnWrite,
}

impl Cache {
    pub fn new(is_shard: bool) -> Self {
        Self(Mutex::new(Contents { is_shard, ..Contents::default() }))
    }

    pub fn databases(&self) -> Vec<Names> {
        lock(&self.0).databases.keys().cloned().collect()
    }

    pub fn database(&self, names: &Names) -> Option<Arc<Guarded>> {
        lock(&self.0).databases.get(names).cloned()
    }

    pub fn put_database(&self, mut database: Guarded, origin: SeenIn) -> Names {
        let notes = database.meta_mut().managed_fields.take().unwrap_or_default();
        let autoscaler = notes.into_iter().find(is_autoscaler);
        database.meta_mut().managed_fields = autoscaler.map(|entry| vec![entry]);
        let (names, mut contents) = (Names::of(database.meta()), lock(&self.0));
        let is_news = match (origin, contents.databases.get(&names)) {
            (SeenIn::OwnWrite, known) => known.is_some_and(|known| is_older(known.meta(), database.meta())),
            (SeenIn::Watch, Some(known)) => !is_older(database.meta(), known.meta()),
            _ => true,
        };
        let is_new = is_news && contents.databases.insert(names.clone(), Arc::new(database)).is_none();
        if is_new && contents.is_shard && origin != SeenIn::FirstList {
            contents.unlisted.insert(names.clone(), rand::random::<u32>().into());
        }
        names
    }

    pub fn remove_databases(&self, is_gone: impl Fn(&Names) -> bool) -> Vec<Names> {
        let mut contents = lock(&self.0);
        let gone: Vec<_> = contents.databases.extract_if(|names, _| is_gone(names)).map(|(names, _)| names).collect();
        if contents.is_shard {
            for names in &gone {
                contents.unlisted.remove(names);
                contents.remove_children(names);
            }
        }
        gone
    }

    pub fn put_child(&self, kind: Kind, object: DynamicObject, is_deleted: bool) -> Vec<Names> {
        let (key, owner) = ((kind, Names::of(&object.metadata)), Names::owning(&object.metadata));
        let packed = (!is_deleted).then(|| Packed::of(object));
        let mut contents = lock(&self.0);
        let former = contents.remove_child(&key);
        if let Some(changes) = owner.as_ref().and_then(|owner| contents.unlisted.get_mut(owner)) {
            *changes += 1;
        }
        let kept = owner.zip(packed).filter(|(owner, _)| contents.keeps_children_of(owner));
        let owner = kept.map(|(owner, packed)| {
            contents.insert_child(key, &owner, packed);
            owner
        });
        former.into_iter().chain(owner).collect()
    }

    pub fn remove_children(&self, kind: Kind, is_gone: impl Fn(&Names) -> bool) -> Vec<Names> {
        let mut contents = lock(&self.0);
        contents.unlisted.values_mut().for_each(|changes| *changes += 1);
        let gone: Vec<_> = contents.owners.keys().filter(|key| key.0 == kind && is_gone(&key.1)).cloned().collect();
        gone.iter().filter_map(|key| contents.remove_child(key)).collect()
    }

    /// `Some` if its children have to be listed before a pass.
    pub fn unlisted(&self, owner: &Names) -> Option<Unlisted> {
        let contents = lock(&self.0);
        (!contents.keeps_children_of(owner)).then(|| Unlisted(contents.unlisted.get(owner).copied()))
    }

    /// Takes a list that was begun `after`, unless a watch has brought something meanwhile that it may lack.
    pub fn set_children(&self, owner: &Names, after: Unlisted, listed: Vec<(Kind, DynamicObject)>) {
        let mut contents = lock(&self.0);
        if after.0.is_some() && contents.unlisted.get(owner).copied() == after.0 {
            contents.unlisted.remove(owner);
            for (kind, object) in listed {
                let key = (kind, Names::of(&object.metadata));
                contents.remove_child(&key);
                contents.insert_child(key, owner, Packed::of(object));
            }
        }
    }

    /// `None` while they aren't known.
    pub fn children(&self, owner: &Names) -> Option<serde_json::Result<Children>> {
        let packed = {
            let contents = lock(&self.0);
            contents.keeps_children_of(owner).then(|| contents.children.get(owner).cloned().unwrap_or_default())?
        };
        fn unpack<K: DeserializeOwned>(into: &mut ByName<K>, name: String, json: &str) -> serde_json::Result<()> {
            serde_json::from_str(json).map(|object| drop(into.insert(name, Arc::new(object))))
        }
        let mut all = Children::none(owner.clone());
        let unpacked = packed.into_iter().try_for_each(|((kind, name), Packed { json, .. })| match kind {
            Kind::StatefulSet => unpack(&mut all.stateful_sets, name, &json),
            Kind::Pod => unpack(&mut all.pods, name, &json),
            Kind::PersistentVolumeClaim => unpack(&mut all.claims, name, &json),
            Kind::Service => unpack(&mut all.services, name, &json),
            Kind::Secret => unpack(&mut all.secrets, name, &json),
            Kind::PodDisruptionBudget => unpack(&mut all.budgets, name, &json),
            Kind::CronJob => unpack(&mut all.cron_jobs, name, &json),
            Kind::Job => unpack(&mut all.jobs, name, &json),
            Kind::Deployment => unpack(&mut all.deployments, name, &json),
        });
        Some(unpacked.map(|()| all))
    }

    pub fn child_count(&self) -> usize {
        lock(&self.0).owners.len()
    }

    pub fn troubled_nodes(&self, children: &Children) -> BTreeMap<String, NodeTrouble> {
        let contents = lock(&self.0);
        let names = children.pods.values().filter_map(|pod| pod.spec.as_ref()?.node_name.as_ref());
        names.filter_map(|name| Some((name.clone(), *contents.nodes.get(name)?))).collect()
    }

    pub fn storage_classes(&self) -> ByName<StorageClass> {
        lock(&self.0).storage_classes.clone()
    }

    pub fn set_storage_classes(&self, classes: &ByName<StorageClass>) -> Vec<Names> {
        let mut contents = lock(&self.0);
        if contents.storage_classes == *classes {
            return Vec::new();
        }
        contents.storage_classes = classes.clone();
        contents.databases.keys().cloned().collect()
    }

    pub fn set_node(&self, name: &str, trouble: Option<NodeTrouble>) -> Vec<Names> {
        let mut contents = lock(&self.0);
        let former = match trouble {
            Some(trouble) => contents.nodes.insert(name.into(), trouble),
            None => contents.nodes.remove(name),
        };
        if former == trouble {
            return Vec::new();
        }
        let is_there = |child: &Packed| child.node.as_deref() == Some(name);
        contents.children.iter().filter(|(_, all)| all.values().any(is_there)).map(|(owner, _)| owner.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names::{DATABASE_LABEL, MANAGED_BY_LABEL};

    fn database(version: &str) -> Guarded {
        let metadata = json!({"namespace": "ns", "name": "db", "resourceVersion": version});
        let spec = json!({"engine": "mysql", "version": "8.4", "storageSize": "1Gi"});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn pod(name: &str) -> DynamicObject {
        let labels = json!({DATABASE_LABEL: "db", MANAGED_BY_LABEL: OPERATOR});
        serde_json::from_value(json!({"metadata": {"namespace": "ns", "name": name, "labels": labels}})).unwrap()
    }

    #[test]
    fn the_watch_never_takes_back_a_write_of_ours_but_a_list_may() {
        let cache = Cache::new(false);
        for (version, origin, kept) in [
            ("9", SeenIn::FirstList, "9"),
            ("11", SeenIn::OwnWrite, "11"),
            ("10", SeenIn::Watch, "11"),
            ("13", SeenIn::Watch, "13"),
            ("12", SeenIn::OwnWrite, "13"),
            ("2", SeenIn::List, "2"),
        ] {
            let names = cache.put_database(database(version), origin);
            assert_eq!(cache.database(&names).unwrap().meta().resource_version.as_deref(), Some(kept));
        }
    }

    #[test]
    fn a_shard_keeps_only_its_own_children_and_trusts_no_list_that_a_change_overtook() {
        let cache = Cache::new(true);
        cache.put_child(Kind::Pod, pod("db-0"), false);
        let names = cache.put_database(database("1"), SeenIn::Watch);
        let both = || vec![(Kind::Pod, pod("db-0")), (Kind::Pod, pod("db-1"))];
        let before = cache.unlisted(&names).unwrap();
        cache.put_child(Kind::Pod, pod("db-2"), true);
        cache.set_children(&names, before, both());
        assert!(cache.children(&names).is_none() && cache.child_count() == 0);

        cache.set_children(&names, cache.unlisted(&names).unwrap(), both());
        assert_eq!(cache.put_child(Kind::Pod, pod("db-1"), true), std::slice::from_ref(&names));
        assert_eq!(cache.children(&names).unwrap().unwrap().pods.into_keys().collect::<Vec<_>>(), ["db-0"]);
        cache.remove_databases(|_| true);
        assert!(cache.children(&names).is_none() && cache.child_count() == 0);
    }
}
