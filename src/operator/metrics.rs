//! Counts the operator's work. `scrape` adds the metrics of each Database.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use chrono::Utc;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Error;
use super::queue::{Lane, Pass};
use crate::api::DatabaseStatus;
use crate::api::names::Names;
use crate::protocol::ChangeKind;
use crate::util::lock;

pub type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub const PREFIX: &str = "database_operator";

pub struct Metrics {
    pub registry: Registry,
    pub api_requests: Labelled<Counter>,
    passes: Labelled<Counter>,
    pass_duration: Histogram,
    queue_wait: Labelled<Histogram>,
    change_duration: Labelled<Histogram>,
    /// Each Database's failovers and switchovers.
    pub changes: Mutex<HashMap<Names, (u32, u32)>>,
    pub gauges: [Gauge; 5],
}

fn short_times() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 8))
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix(PREFIX),
            api_requests: Family::default(),
            passes: Family::default(),
            pass_duration: short_times(),
            queue_wait: Family::new_with_constructor(short_times),
            change_duration: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.125, 2.0, 11))),
            changes: Mutex::default(),
            gauges: Default::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("reconciles", "Passes of the reconciler, by result", metrics.passes.clone());
        registry.register("reconcile_duration_seconds", "How long a pass takes", metrics.pass_duration.clone());
        registry.register("queue_wait_seconds", "How long a pass waits to begin", metrics.queue_wait.clone());
        let help = "From the decision to change a primary until the new one admits clients";
        registry.register("primary_change_duration_seconds", help, metrics.change_duration.clone());
        let help = "Requests to the API server, apart from the Lease's";
        registry.register("api_requests", help, metrics.api_requests.clone());
        let gauges = [
            ("leader", "1 if this pod leads"),
            ("databases", "The Databases that this operator watches"),
            ("queue_depth", "The Databases that wait for a pass"),
            ("cached_objects", "The Databases' children that it holds in memory"),
            ("connected_agents", "The agents that it is connected to"),
        ];
        for ((name, help), gauge) in gauges.into_iter().zip(&metrics.gauges) {
            registry.register(name, help, gauge.clone());
        }
        // A series that first appears with its first count shows no increase.
        for kind in [ChangeKind::Failover, ChangeKind::Switchover, ChangeKind::ForcedPromotion, ChangeKind::Recovery] {
            drop(metrics.change_duration.get_or_create(&[("kind", format!("{kind:?}"))]));
        }
        metrics
    }

    pub fn record_pass<T>(&self, pass: &Pass, result: &Result<T, Error>, took: Duration) {
        let result = match result {
            Ok(_) => "success",
            Err(Error::Conflict) => "conflict",
            Err(Error::Deferred) => "deferred",
            Err(Error::Refused(_)) => "refused",
            Err(_) => "error",
        };
        self.passes.get_or_create(&[("result", result.into())]).inc();
        self.pass_duration.observe(took.as_secs_f64());
        let lane = if pass.lane == Lane::Urgent { "urgent" } else { "routine" };
        self.queue_wait.get_or_create(&[("lane", lane.into())]).observe(pass.waited.as_secs_f64());
    }

    /// Counts a change of primary that has ended with this write.
    pub fn record_status(&self, names: &Names, before: &DatabaseStatus, after: &DatabaseStatus) {
        let [before, after] = [before, after].map(|status| status.replication.as_ref().and_then(|r| r.change.as_ref()));
        let Some(change) = before.filter(|_| after.is_none()) else { return };
        let took = (Utc::now() - change.since).as_seconds_f64();
        self.change_duration.get_or_create(&[("kind", format!("{:?}", change.kind))]).observe(took);
        let mut changes = lock(&self.changes);
        let (failovers, switchovers) = changes.entry(names.clone()).or_default();
        match change.kind {
            ChangeKind::Failover | ChangeKind::ForcedPromotion => *failovers += 1,
            ChangeKind::Switchover => *switchovers += 1,
            ChangeKind::Recovery | ChangeKind::Demotion | ChangeKind::Promotion | ChangeKind::Unknown(_) => {}
        }
    }

    pub fn forget(&self, names: &Names) {
        lock(&self.changes).remove(names);
    }
}
