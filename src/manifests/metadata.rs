//! The labels, selectors and owners that all of a Database's objects share.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::Resource;
use kube::api::ObjectMeta;

use crate::api::names::{
    COMPONENT_LABEL, DATABASE_LABEL, KEYS_ANNOTATION, LABEL_KEYS_ANNOTATION, MANAGED_BY_LABEL, MEMBER, OPERATOR,
};
use crate::api::{Database, Desired, Metadata};

pub type Labels = BTreeMap<String, String>;

/// Selects one component of this Database.
pub fn selector(desired: &Desired, component: &str) -> Labels {
    [(DATABASE_LABEL.into(), desired.names.name.clone()), (COMPONENT_LABEL.into(), component.into())].into()
}

pub fn labels(desired: &Desired, component: &str) -> Labels {
    let mut labels = selector(desired, component);
    labels.insert(MANAGED_BY_LABEL.into(), OPERATOR.into());
    labels
}

pub fn matching(labels: Labels) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), ..Default::default() }
}

pub fn matching_members(desired: &Desired) -> LabelSelector {
    matching(selector(desired, MEMBER))
}

/// For what must outlive the Database. With an ownerReference, a foreground deletion would take it.
pub fn retained(desired: &Desired, name: &str, component: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        namespace: Some(desired.names.namespace.clone()),
        labels: Some(labels(desired, component)),
        ..Default::default()
    }
}

/// For what goes with the Database.
pub fn owned(desired: &Desired, name: &str, component: &str) -> ObjectMeta {
    let owner = OwnerReference {
        api_version: Database::api_version(&()).into(),
        kind: Database::kind(&()).into(),
        name: desired.names.name.clone(),
        uid: desired.uid.clone(),
        controller: Some(true),
        ..Default::default()
    };
    ObjectMeta { owner_references: Some(vec![owner]), ..retained(desired, name, component) }
}

pub fn annotate(metadata: &mut ObjectMeta, key: &str, value: impl Into<String>) {
    metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
}

/// Adds a user's labels and annotations, and notes their keys, so that they go when they leave the spec.
pub fn add_from_spec(metadata: &mut ObjectMeta, added: &Metadata) {
    for (note, entries) in [(LABEL_KEYS_ANNOTATION, &added.labels), (KEYS_ANNOTATION, &added.annotations)] {
        if !entries.is_empty() {
            annotate(metadata, note, entries.keys().map(String::as_str).collect::<Vec<_>>().join(","));
        }
    }
    metadata.labels.get_or_insert_default().extend(added.labels.clone());
    added.annotations.iter().for_each(|(key, value)| annotate(metadata, key, value));
}
