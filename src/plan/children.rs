//! The Kubernetes objects that belong to one Database, and how to find things in them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, PodCondition, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt};

use crate::api::names::{COMPONENT_LABEL, Names};
use crate::protocol::Ordinal;
use crate::tls::Identity;

pub type ByName<K> = BTreeMap<String, Arc<K>>;

/// The objects that carry the Database's labels.
#[derive(Clone, Default)]
pub struct Children {
    /// Of their Database.
    pub names: Names,
    pub stateful_sets: ByName<StatefulSet>,
    pub pods: ByName<Pod>,
    pub claims: ByName<PersistentVolumeClaim>,
    pub services: ByName<Service>,
    pub secrets: ByName<Secret>,
    pub budgets: ByName<PodDisruptionBudget>,
    pub cron_jobs: ByName<CronJob>,
    pub jobs: ByName<Job>,
    pub deployments: ByName<Deployment>,
}

impl Children {
    pub fn none(names: Names) -> Self {
        Self { names, ..Self::default() }
    }

    pub fn stateful_set(&self) -> Option<&StatefulSet> {
        self.stateful_sets.get(&self.names.name).map(|set| &**set)
    }

    pub fn pod(&self, ordinal: Ordinal) -> Option<&Pod> {
        self.pods.get(&self.names.pod(ordinal)).map(|pod| &**pod)
    }

    pub fn member_pods(&self) -> impl Iterator<Item = (Ordinal, &Pod)> {
        self.pods.iter().filter_map(|(name, pod)| Some((self.names.ordinal_of_pod(name)?, &**pod)))
    }

    pub fn data_claims(&self) -> impl Iterator<Item = (Ordinal, &PersistentVolumeClaim)> {
        self.claims.iter().filter_map(|(name, claim)| Some((self.names.ordinal_of_claim(name)?, &**claim)))
    }

    pub fn addresses(&self) -> BTreeMap<Ordinal, IpAddr> {
        self.member_pods().filter_map(|(ordinal, pod)| Some((ordinal, address(pod)?))).collect()
    }

    pub fn store_secret(&self) -> Option<&Secret> {
        self.secrets.get(&self.names.store_secret()).map(|secret| &**secret)
    }

    /// The certificate that is stored in the Secret of that name.
    pub fn identity(&self, secret: &str) -> Option<Identity> {
        let secret = self.secrets.get(secret)?;
        Identity::gather(|key| secret_text(secret, key).map(String::from).ok_or(())).ok()
    }
}

/// One key of a Secret, if it is text.
pub fn secret_text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

pub fn is_deleted(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

pub fn is_component(object: &impl Resource, component: &str) -> bool {
    object.labels().get(COMPONENT_LABEL).is_some_and(|label| label == component)
}

pub fn address(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

/// The pod's `Ready` condition, if that is true.
pub fn readiness(pod: &Pod) -> Option<&PodCondition> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn is_ready(pod: &Pod) -> bool {
    !is_deleted(pod) && readiness(pod).is_some()
}

/// Kubernetes' times are `jiff`'s.
pub fn utc(time: &Time) -> DateTime<Utc> {
    DateTime::from_timestamp(time.0.as_second(), 0).unwrap_or_default()
}

/// Whether `time` is at least `seconds` before `now`.
pub fn is_older(time: Option<&Time>, seconds: i64, now: DateTime<Utc>) -> bool {
    time.is_some_and(|time| (now - utc(time)).num_seconds() >= seconds)
}
