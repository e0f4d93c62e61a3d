//! Takes a write, and changes a Database's children as the API server would.

use std::sync::Arc;

use database_operator::plan::{ByName, Children, Kind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// As in a merge patch, null removes a key.
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    fields.iter().for_each(|(key, value)| merge(&mut target[key], value));
    target.as_object_mut().unwrap().retain(|_, value| !value.is_null());
}

/// Merges `patch` into `base`, or without one into the object of that name, if that exists.
pub fn write<K: Serialize + DeserializeOwned>(all: &mut ByName<K>, name: &str, base: Option<Value>, patch: &Value) {
    let Some(mut object) = base.or_else(|| all.get(name).map(|live| json!(**live))) else { return };
    merge(&mut object, patch);
    all.insert(name.into(), Arc::new(serde_json::from_value(object).unwrap()));
}

pub fn write_child(children: &mut Children, kind: Kind, name: &str, base: Option<Value>, patch: &Value) {
    match kind {
        Kind::StatefulSet => write(&mut children.stateful_sets, name, base, patch),
        Kind::Pod => write(&mut children.pods, name, base, patch),
        Kind::PersistentVolumeClaim => write(&mut children.claims, name, base, patch),
        Kind::Service => write(&mut children.services, name, base, patch),
        Kind::Secret => write(&mut children.secrets, name, base, patch),
        Kind::PodDisruptionBudget => write(&mut children.budgets, name, base, patch),
        Kind::CronJob => write(&mut children.cron_jobs, name, base, patch),
        Kind::Job => write(&mut children.jobs, name, base, patch),
        Kind::Deployment => write(&mut children.deployments, name, base, patch),
    }
}
