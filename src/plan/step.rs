//! The things that a pass can do. Whoever carries them out makes no choices.

use std::fmt;
use std::net::IpAddr;

use kube::api::ObjectMeta;
use serde_json::Value;

use crate::engine::accounts::Accounts;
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
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::StatefulSet,
        Self::Pod,
        Self::PersistentVolumeClaim,
        Self::Service,
        Self::Secret,
        Self::PodDisruptionBudget,
        Self::CronJob,
        Self::Job,
    ];
}

#[derive(Clone, PartialEq)]
pub enum Step {
    /// Gives every agent its assignment.
    Send(Box<Orders>),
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
    /// Whether it moves the primary Service. Every other change of a Service replaces it.
    pub fn routes(&self) -> bool {
        matches!(self, Self::Patch { kind: Kind::Service, .. })
    }

    pub(super) fn delete(kind: Kind, metadata: &ObjectMeta) -> Option<Self> {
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
            Self::Create(kind, object) => write!(f, "create {kind:?} {}", name(object)),
            Self::Replace(kind, object) => write!(f, "update {kind:?} {}", name(object)),
            Self::Patch { kind, name, .. } => write!(f, "patch {kind:?} {name}"),
            Self::Delete { kind, name, .. } => write!(f, "delete {kind:?} {name}"),
            Self::SyncAccounts { .. } => write!(f, "sync accounts"),
        }
    }
}
