//! Takes a rendered object and the live one, and gives the write that makes them agree, if they don't.
//!
//! The write replaces the whole spec. Server-side apply would leave in place whatever someone else added to it.

use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::step::Child;
use super::{ByName, Kind, Step};
use crate::api::names::{KEYS_ANNOTATION, LABEL_KEYS_ANNOTATION, OPERATOR, RENDERED_ANNOTATION};
use crate::api::{Metadata, quantity};
use crate::manifests::{Labels, add_from_spec, annotate};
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
    let outdated = outdated_keys(live.meta(), wanted.meta());
    let is_in_line = outdated.is_empty() && agrees(&**live, &wanted) && !edited_by_others(&**live);
    if live.meta().deletion_timestamp.is_some() || is_in_line {
        return None;
    }
    let (mut wanted, current) = (json!(wanted), json!(**live));
    // Other people's labels, annotations and finalizers stay.
    let mut metadata = current["metadata"].clone();
    for (part, key) in outdated {
        metadata[part].as_object_mut().map(|entries| entries.remove(key));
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

/// For an object that is never replaced, such as a claim: the patch that gives it the spec's labels and annotations.
pub fn converge_metadata<K: Child>(live: &K, from_spec: &Metadata) -> Option<Step> {
    let mut wanted = ObjectMeta::default();
    add_from_spec(&mut wanted, from_spec);
    let outdated = outdated_keys(live.meta(), &wanted);
    if live.meta().deletion_timestamp.is_some() || (outdated.is_empty() && has_entries_of(live.meta(), &wanted)) {
        return None;
    }
    let mut patch = json!(wanted);
    outdated.into_iter().for_each(|(part, key)| patch[part][key] = Value::Null);
    Some(Step::patch(live, json!({"metadata": patch})))
}

/// The labels and annotations that came from the spec and have left it, each with its part of the metadata.
fn outdated_keys<'a>(live: &'a ObjectMeta, wanted: &ObjectMeta) -> Vec<(&'static str, &'a str)> {
    let lacks = |entries: &Option<Labels>, key: &str| entries.as_ref().is_none_or(|entries| !entries.contains_key(key));
    let mut outdated = Vec::new();
    for (part, note, entries) in
        [("labels", LABEL_KEYS_ANNOTATION, &wanted.labels), ("annotations", KEYS_ANNOTATION, &wanted.annotations)]
    {
        let Some(keys) = live.annotations.as_ref().and_then(|all| all.get(note)) else { continue };
        outdated.extend(keys.split(',').filter(|key| lacks(entries, key)).map(|key| (part, key)));
        outdated.extend(lacks(&wanted.annotations, note).then_some(("annotations", note)));
    }
    outdated
}

fn has_entries_of(live: &ObjectMeta, wanted: &ObjectMeta) -> bool {
    let has_all = |live: &Option<Labels>, wanted: &Option<Labels>| {
        wanted.iter().flatten().all(|(key, value)| live.as_ref().and_then(|live| live.get(key)) == Some(value))
    };
    has_all(&live.labels, &wanted.labels) && has_all(&live.annotations, &wanted.annotations)
}

/// An object to which the API server adds no defaults comes back as it was sent. That is far cheaper to see without JSON.
fn agrees<K: Child>(live: &K, wanted: &K) -> bool {
    let is_as_sent = live.has_content_of(wanted)
        && live.owner_references() == wanted.owner_references()
        && has_entries_of(live.meta(), wanted.meta());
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
        (Value::Null, Value::Bool(wanted)) => !wanted,
        (Value::Null, Value::Number(wanted)) => wanted.as_u64() == Some(0),
        (Value::String(live), Value::String(wanted)) => {
            live == wanted || quantity::millis(live).is_some_and(|value| Some(value) == quantity::millis(wanted))
        }
        _ => live == wanted,
    }
}
