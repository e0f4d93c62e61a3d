//! Takes a rendered object and the live one, and gives the write that makes them agree, if they don't.
//!
//! The write replaces the whole spec. Server-side apply would leave in place whatever someone else added to it.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::step::Child;
use super::{ByName, Kind, Step};
use crate::api::names::{KEYS_ANNOTATION, OPERATOR, RENDERED_ANNOTATION};
use crate::api::quantity;
use crate::manifests::{Labels, annotate};
use crate::util::short_hash;

/// Notes a hash of the object on it. A change of the hash shows a field that is no longer rendered.
pub fn with_hash<K: Child>(mut object: K) -> K {
    let hash = short_hash(serde_json::to_vec(&object).unwrap_or_default());
    annotate(object.meta_mut(), RENDERED_ANNOTATION, hash);
    object
}

pub fn converge<K: Child>(wanted: K, live: &ByName<K>) -> Option<Step> {
    // A Secret's hash would be a hash of a password.
    let wanted = if K::KIND == Kind::Secret { wanted } else { with_hash(wanted) };
    let Some(live) = wanted.meta().name.as_ref().and_then(|name| live.get(name)) else {
        return Some(Step::create(&wanted));
    };
    if live.meta().deletion_timestamp.is_some() || (agrees(&**live, &wanted) && !edited_by_others(&**live)) {
        return None;
    }
    let (mut wanted, current) = (json!(wanted), json!(**live));
    // Other people's labels, annotations and finalizers stay.
    let mut metadata = current["metadata"].clone();
    if let Some(annotations) = metadata["annotations"].as_object_mut() {
        let from_spec = annotations.remove(KEYS_ANNOTATION).unwrap_or_default();
        annotations.retain(|key, _| !from_spec.as_str().unwrap_or_default().split(',').any(|listed| listed == key));
    }
    for (key, value) in wanted["metadata"].as_object().into_iter().flatten() {
        match value.as_object() {
            Some(entries) => entries.iter().for_each(|(name, value)| metadata[key][name] = value.clone()),
            None => metadata[key] = value.clone(),
        }
    }
    // This forgets the other editors. It can't be empty, or the API server would stop noting them.
    metadata["managedFields"] = json!([{
        "manager": OPERATOR,
        "operation": "Update",
        "apiVersion": wanted["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:labels": {}}},
    }]);
    wanted["metadata"] = metadata;
    // A cloud's webhook sets this, and it can't be changed.
    if wanted["spec"]["type"] == "LoadBalancer" {
        wanted["spec"]["loadBalancerClass"] = current["spec"]["loadBalancerClass"].clone();
    }
    Some(Step::Replace(K::KIND, wanted))
}

/// An object to which the API server adds no defaults comes back as it was sent. That is far cheaper to see without JSON.
fn agrees<K: Child>(live: &K, wanted: &K) -> bool {
    let has_all = |live: &Labels, wanted: &Labels| wanted.iter().all(|(key, value)| live.get(key) == Some(value));
    let is_as_sent = live.has_content_of(wanted)
        && live.owner_references() == wanted.owner_references()
        && has_all(live.labels(), wanted.labels())
        && has_all(live.annotations(), wanted.annotations());
    is_as_sent || contains(&json!(live), &json!(wanted))
}

/// Finds a field that was added, which `contains` can't tell from a default.
fn edited_by_others(live: &impl Resource) -> bool {
    live.meta().managed_fields.iter().flatten().any(|entry| {
        entry.manager.as_deref() != Some(OPERATOR)
            && entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get("f:spec").is_some())
    })
}

/// Whether `live` has all of `wanted`. The API server adds defaults, drops empty values and respells quantities.
fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, value)| contains(&live[key], value)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| contains(live, wanted))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Null, Value::String(wanted)) => wanted.is_empty(),
        (Value::String(live), Value::String(wanted)) => {
            live == wanted || quantity::millis(live).is_some_and(|value| Some(value) == quantity::millis(wanted))
        }
        _ => live == wanted,
    }
}
