//! Leader election by a Lease, conditional writes and this process's monotonic clock.
//!
//! No clocks are compared across machines. Two leaders would only waste work, since the record is written
//! conditionally too.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

use crate::util::{describe, lock, random_id};

/// A standby takes over once the Lease has stayed the same for this long.
const LEASE: Duration = Duration::from_secs(5);
/// A leader stops writing this long after it began its last good renewal.
const TRUSTED: Duration = Duration::from_secs(4);
const RENEW: Duration = Duration::from_secs(1);
const LOOK: Duration = Duration::from_millis(400);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Leadership {
    api: Api<Lease>,
    name: String,
    identity: String,
    leads_until: Mutex<Option<Instant>>,
}

impl Leadership {
    pub fn new(client: Client, name: &str, identity: &str) -> Self {
        let identity = format!("{identity}_{}", random_id());
        Self { api: Api::default_namespaced(client), name: name.into(), identity, leads_until: Mutex::default() }
    }

    pub fn holds(&self) -> bool {
        lock(&self.leads_until).is_some_and(|until| Instant::now() < until)
    }

    /// Runs for ever. Calls `changed` when this process begins or ceases to lead.
    pub async fn campaign(&self, changed: impl Fn()) {
        let (mut seen, mut led) = (None, false);
        loop {
            let began = Instant::now();
            let attempt = timeout(CALL_TIMEOUT, self.attempt(&mut seen)).await;
            // Passes may have been skipped in a lapse that this renewal is about to hide.
            let lapsed = !self.holds();
            match attempt {
                Ok(Ok(won)) => *lock(&self.leads_until) = won.then(|| began + TRUSTED),
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                Ok(Err(error)) => tracing::warn!("can't use the Lease {}: {}", self.name, describe(&error)),
                Err(_) => tracing::warn!("can't use the Lease {}: the API server didn't answer in time", self.name),
            }
            let leads = self.holds();
            if std::mem::replace(&mut led, leads) != leads || (leads && lapsed) {
                tracing::info!("{}", if leads { "leading" } else { "no longer leading" });
                changed();
            }
            sleep(if leads { RENEW } else { LOOK }).await;
        }
    }

    /// `seen` is the Lease's version, and since when it has been that.
    async fn attempt(&self, seen: &mut Option<(Option<String>, Instant)>) -> kube::Result<bool> {
        let Some(mut lease) = self.api.get_opt(&self.name).await? else {
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
            let lease = Lease { metadata, spec: Some(self.claim(LeaseSpec::default())) };
            return self.api.create(&PostParams::default(), &lease).await.map(|_| true);
        };
        let version = &lease.metadata.resource_version;
        seen.take_if(|(known, _)| known != version);
        let (_, since) = seen.get_or_insert_with(|| (version.clone(), Instant::now()));
        let spec = lease.spec.take().unwrap_or_default();
        let is_taken =
            spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty() && *holder != self.identity);
        if is_taken && since.elapsed() < LEASE {
            return Ok(false);
        }
        lease.spec = Some(self.claim(spec));
        self.api.replace(&self.name, &PostParams::default(), &lease).await.map(|_| true)
    }

    fn claim(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        LeaseSpec { renew_time: now, lease_duration_seconds: LEASE.as_secs().try_into().ok(), ..spec }
    }

    /// Lets the standby take over at once.
    pub async fn release(&self) {
        *lock(&self.leads_until) = None;
        let releasing = async {
            let mut lease = self.api.get(&self.name).await?;
            let holder = lease.spec.as_mut().and_then(|spec| spec.holder_identity.take());
            if holder.as_ref() == Some(&self.identity) {
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
                tracing::info!("released the Lease");
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(CALL_TIMEOUT, releasing).await, Ok(Ok(()))) {
            tracing::warn!("can't release the Lease, which will expire instead");
        }
    }
}
