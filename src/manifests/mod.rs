//! Takes a validated Database and gives its Kubernetes objects, one file for each kind.

pub mod budget;
pub mod claims;
pub mod cron_job;
mod pod;
pub mod restore_job;
pub mod secrets;
pub mod services;
pub mod stateful_set;

use serde_json::{Value, json};

pub use pod::{AgentImage, PodSettings, RUN};

use crate::api::Desired;
use crate::api::names::{COMPONENT_LABEL, DATABASE_LABEL, MANAGED_BY_LABEL, MEMBER, OPERATOR};

fn labels(desired: &Desired, component: &str) -> Value {
    json!({DATABASE_LABEL: desired.names.name, MANAGED_BY_LABEL: OPERATOR, COMPONENT_LABEL: component})
}

fn member_selector(desired: &Desired) -> Value {
    json!({DATABASE_LABEL: desired.names.name, COMPONENT_LABEL: MEMBER})
}

/// For what must outlive the Database. With an ownerReference, a foreground deletion would take it.
fn retained_metadata(desired: &Desired, name: &str, component: &str) -> Value {
    json!({"name": name, "namespace": desired.names.namespace, "labels": labels(desired, component)})
}

/// For what goes with the Database.
fn owned_metadata(desired: &Desired, name: &str, component: &str) -> Value {
    let mut metadata = retained_metadata(desired, name, component);
    metadata["ownerReferences"] = json!([{
        "apiVersion": "db.example.com/v1",
        "kind": "Database",
        "name": desired.names.name,
        "uid": desired.uid,
        "controller": true,
    }]);
    metadata
}
