//! The things that a pass can do. Whoever carries them out makes no choices.

use std::fmt;
use std::net::IpAddr;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::Problem;
use crate::api::names::{POD_SETTINGS_ANNOTATION, SERVER_CONTAINER};
use crate::engine::accounts::Accounts;
use crate::manifests::services::POD_NAME_LABEL;
use crate::protocol::Orders;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    StatefulSet,
    Pod,
    PersistentVolumeClaim,
    Service,
    Secret,
    PodDisruptionBudget,
    CronJob,
    Job,
    Deployment,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::StatefulSet,
        Self::Pod,
        Self::PersistentVolumeClaim,
        Self::Service,
        Self::Secret,
        Self::PodDisruptionBudget,
        Self::CronJob,
        Self::Job,
        Self::Deployment,
    ];
}

/// A type of object that a Database can own.
pub trait Child: Resource + Serialize {
    const KIND: Kind;
    /// Whether the two are equal, apart from their metadata and their status.
    fn has_content_of(&self, other: &Self) -> bool;
}

macro_rules! children {
    ($($kind:ident { $($field:ident),* }),*) => { $(
        impl Child for $kind {
            const KIND: Kind = Kind::$kind;
            fn has_content_of(&self, other: &Self) -> bool {
                $(self.$field == other.$field)&&*
            }
        }
    )* };
}
children!(
    StatefulSet { spec },
    Pod { spec },
    PersistentVolumeClaim { spec },
    Service { spec },
    Secret { data, immutable, string_data, type_ },
    PodDisruptionBudget { spec },
    CronJob { spec },
    Job { spec },
    Deployment { spec }
);

/// Objects are held as the JSON that is sent.
#[derive(Clone, PartialEq)]
pub enum Step {
    /// Gives every agent its assignment.
    Send(Box<Orders>),
    /// Points the primary Service at a pod. Clients wait for this, so it goes before any other Database's writes.
    Route {
        service: String,
        resource_version: Option<String>,
        pod: String,
    },
    /// Restarts a member's container with another image. Clients may be waiting for this too.
    SetImage {
        pod: String,
        image: String,
        settings_hash: String,
    },
    Create(Kind, Value),
    /// Conditional on the resourceVersion in the object.
    Replace(Kind, Value),
    Patch {
        kind: Kind,
        name: String,
        patch: Value,
    },
    /// Conditional on the UID, and on the Database being as it was seen.
    Delete {
        kind: Kind,
        name: String,
        uid: Option<String>,
    },
    /// Starts bringing users and databases into force on the primary. It runs outside the pass.
    SyncAccounts {
        primary: IpAddr,
        accounts: Accounts,
        digest: String,
    },
}

impl Step {
    pub(super) fn create<K: Child>(object: &K) -> Self {
        Self::Create(K::KIND, json!(object))
    }

    pub(super) fn patch<K: Child>(live: &K, patch: Value) -> Self {
        Self::Patch { kind: K::KIND, name: live.name_any(), patch }
    }

    /// `None` if it is being deleted already.
    pub(super) fn delete<K: Child>(live: &K) -> Option<Self> {
        Self::delete_by_metadata(K::KIND, live.meta())
    }

    /// The merge patch that carries out a `Route`.
    pub fn route_patch(resource_version: Option<&str>, pod: &str) -> Value {
        json!({"metadata": {"resourceVersion": resource_version}, "spec": {"selector": {POD_NAME_LABEL: pod}}})
    }

    /// The strategic merge patch that carries out a `SetImage`.
    pub fn image_patch(image: &str, settings_hash: &str) -> Value {
        json!({
            "metadata": {"annotations": {POD_SETTINGS_ANNOTATION: settings_hash}},
            "spec": {"containers": [{"name": SERVER_CONTAINER, "image": image}]},
        })
    }

    pub(super) fn delete_by_metadata(kind: Kind, metadata: &ObjectMeta) -> Option<Self> {
        let (name, uid) = (metadata.name.clone()?, metadata.uid.clone());
        metadata.deletion_timestamp.is_none().then_some(Self::Delete { kind, name, uid })
    }
}

/// Names the step and leaves out its contents, which may be secret.
impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |object: &Value| object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        match self {
            Self::Send(_) => write!(f, "send assignments"),
            Self::Route { service, .. } => write!(f, "patch Service {service}"),
            Self::SetImage { pod, image, .. } => write!(f, "give Pod {pod} the image {image}"),
            Self::Create(kind, object) => write!(f, "create {kind:?} {}", name(object)),
            Self::Replace(kind, object) => write!(f, "update {kind:?} {}", name(object)),
            Self::Patch { kind, name, .. } => write!(f, "patch {kind:?} {name}"),
            Self::Delete { kind, name, .. } => write!(f, "delete {kind:?} {name}"),
            Self::SyncAccounts { .. } => write!(f, "sync accounts"),
        }
    }
}

/// What one feature adds to a plan.
#[derive(Default)]
pub struct Contribution {
    pub steps: Vec<Step>,
    pub problems: Vec<Problem>,
}

impl Contribution {
    pub fn of_steps(steps: impl IntoIterator<Item = Option<Step>>) -> Self {
        Self { steps: steps.into_iter().flatten().collect(), problems: Vec::new() }
    }
}

impl FromIterator<Contribution> for Contribution {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.steps.extend(part.steps);
            all.problems.extend(part.problems);
        }
        all
    }
}
