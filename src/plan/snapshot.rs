//! All that one pass knows about one Database.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::storage::v1::StorageClass;

use super::{ByName, Children, Referenced};
use crate::api::{Database, Desired, Problem};
use crate::engine::accounts::Refused;
use crate::manifests::AgentImage;
use crate::protocol::{MemberState, Ordinal};
use crate::tls::{Authority, Identity};

#[derive(Clone)]
pub struct Snapshot {
    pub database: Arc<Database>,
    pub desired: Desired,
    pub now: DateTime<Utc>,
    pub children: Children,
    pub agents: BTreeMap<Ordinal, Contact>,
    /// The nodes of this Database's pods that are in trouble.
    pub nodes: BTreeMap<String, NodeTrouble>,
    /// Empty if the operator may read nothing outside its namespaces.
    pub storage_classes: ByName<StorageClass>,
    pub certificates: Certificates,
    pub passwords: Passwords,
    pub referenced: Referenced,
    /// The Database that `spec.restore.database` names.
    pub source: Option<Database>,
    pub accounts: AccountsProgress,
    /// A random name, used if a new history or a new archive begins.
    pub fresh_archive: String,
    /// Used if a rotation begins.
    pub fresh_password: Password,
    pub agent_image: AgentImage,
    /// The platform gives pods their user and groups, as OpenShift does.
    pub platform_assigns_user: bool,
}

impl Snapshot {
    pub(super) fn node_trouble(&self, pod: &Pod) -> NodeTrouble {
        let node = pod.spec.as_ref().and_then(|spec| self.nodes.get(spec.node_name.as_ref()?));
        node.copied().unwrap_or_default()
    }
}

/// What the operator knows of its latest attempt to sync the users and databases.
#[derive(Clone, Debug, Default)]
pub struct AccountsProgress {
    /// The digest of the latest attempt, running or ended.
    pub digest: Option<String>,
    /// How the latest attempt with that digest ended: what the server refused, or why it broke off.
    pub outcome: Option<Result<Refused, String>>,
    /// It is time to try again, or to look for changes made by hand.
    pub due: bool,
}

/// The operator's connection to one agent.
#[derive(Clone, Debug, Default)]
pub struct Contact {
    pub state: Option<MemberState>,
    pub connected: bool,
    pub silence: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeTrouble {
    pub is_cordoned: bool,
    pub not_ready_since: Option<DateTime<Utc>>,
}

impl NodeTrouble {
    pub const CORDONED: Self = Self { is_cordoned: true, not_ready_since: None };
    /// How long a working primary stays on a node that is not ready. After an outage of the API server, Kubernetes marks
    /// healthy nodes so for some seconds. It evicts their pods only after five minutes.
    pub const GRACE: Duration = Duration::from_secs(60);

    pub(super) fn has_outlasted_grace(&self, now: DateTime<Utc>) -> bool {
        self.not_ready_since.is_some_and(|since| since + Self::GRACE <= now)
    }
}

/// The stored certificates where they are good, and otherwise new ones.
#[derive(Clone)]
pub struct Certificates {
    pub authority: Authority,
    pub operator: Identity,
    pub member: Identity,
    pub backup: Identity,
    /// Only if the spec asks for one.
    pub gateway: Option<Identity>,
    /// Why the user's own certificate isn't among them.
    pub problem: Option<Problem>,
}

/// Each account's password: the referenced one, else the stored one, else a new one.
pub type Passwords = BTreeMap<String, Result<Password, Problem>>;

/// Keeps a password out of logs.
#[derive(Clone, PartialEq)]
pub struct Password(pub String);

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Password")
    }
}
