//! All that one pass knows about one Database.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Referenced;
use super::accounts::AccountsProgress;
use crate::api::names::Names;
use crate::api::{Database, DatabaseStatus, Desired, Refusal};
use crate::manifests::AgentImage;
use crate::protocol::{MemberState, Ordinal};
use crate::tls::{Authority, Identity};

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
    /// Each account's password: the referenced one, else the stored one, else a new one.
    pub passwords: BTreeMap<String, Result<Password, Refusal>>,
    pub referenced: Referenced,
    /// The Database that `spec.restore.database` names.
    pub source: Option<Database>,
    pub accounts: AccountsProgress,
    pub fresh_archive: String,
    pub agent_image: AgentImage,
    /// The platform gives pods their user and groups, as OpenShift does.
    pub platform_assigns_user: bool,
}

pub type ByName<K> = BTreeMap<String, Arc<K>>;

/// The objects that carry the Database's labels.
#[derive(Clone, Default)]
pub struct Children {
    pub stateful_sets: ByName<StatefulSet>,
    pub pods: ByName<Pod>,
    pub claims: ByName<PersistentVolumeClaim>,
    pub services: ByName<Service>,
    pub secrets: ByName<Secret>,
    pub budgets: ByName<PodDisruptionBudget>,
    pub cron_jobs: ByName<CronJob>,
    pub jobs: ByName<Job>,
}

/// The operator's connection to one agent.
#[derive(Clone, Debug, Default)]
pub struct Contact {
    pub state: Option<MemberState>,
    pub connected: bool,
    pub silence: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeTrouble {
    Cordoned,
    NotReady,
}

/// The stored certificates where they are good, and otherwise new ones.
#[derive(Clone)]
pub struct Certificates {
    pub authority: Authority,
    pub operator: Identity,
    pub member: Identity,
    pub backup: Identity,
    /// Why the user's own certificate isn't among them.
    pub refusal: Option<Refusal>,
}

/// Keeps a password out of logs.
#[derive(Clone, PartialEq)]
pub struct Password(pub String);

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Password")
    }
}

/// One key of a Secret, if it is text.
pub fn secret_text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

/// Kubernetes' times are `jiff`'s.
pub(super) fn utc(time: &Time) -> DateTime<Utc> {
    DateTime::from_timestamp(time.0.as_second(), 0).unwrap_or_default()
}

impl Children {
    pub fn member_pods<'a>(&'a self, names: &'a Names) -> impl Iterator<Item = (Ordinal, &'a Pod)> {
        self.pods.iter().filter_map(|(name, pod)| Some((names.ordinal_of_pod(name)?, &**pod)))
    }

    /// The certificate that is stored in the Secret of that name.
    pub fn identity(&self, secret: &str) -> Option<Identity> {
        let secret = self.secrets.get(secret)?;
        Identity::gather(|key| secret_text(secret, key).map(String::from).ok_or(())).ok()
    }

    pub fn addresses(&self, names: &Names) -> BTreeMap<Ordinal, IpAddr> {
        let address = |pod: &Pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok();
        self.member_pods(names).filter_map(|(ordinal, pod)| Some((ordinal, address(pod)?))).collect()
    }
}

impl Snapshot {
    pub(super) fn names(&self) -> &Names {
        &self.desired.names
    }

    pub(super) fn status(&self) -> Option<&DatabaseStatus> {
        self.database.status.as_ref()
    }

    pub(super) fn stateful_set(&self) -> Option<&StatefulSet> {
        self.children.stateful_sets.get(&self.names().name).map(|set| &**set)
    }

    pub(super) fn pod(&self, ordinal: Ordinal) -> Option<&Pod> {
        self.children.pods.get(&self.names().pod(ordinal)).map(|pod| &**pod)
    }

    pub(super) fn member_pods(&self) -> impl Iterator<Item = (Ordinal, &Pod)> {
        self.children.member_pods(self.names())
    }

    pub(super) fn data_claims(&self) -> impl Iterator<Item = (Ordinal, &PersistentVolumeClaim)> {
        self.children.claims.iter().filter_map(|(name, claim)| Some((self.names().ordinal_of_claim(name)?, &**claim)))
    }

    pub(super) fn addresses(&self) -> BTreeMap<Ordinal, IpAddr> {
        self.children.addresses(self.names())
    }

    pub(super) fn node_trouble(&self, pod: &Pod) -> Option<NodeTrouble> {
        self.nodes.get(pod.spec.as_ref()?.node_name.as_ref()?).copied()
    }

    /// Whether `time` is at least `seconds` ago.
    pub(super) fn is_older(&self, time: Option<&Time>, seconds: i64) -> bool {
        time.is_some_and(|time| (self.now - utc(time)).num_seconds() >= seconds)
    }
}
