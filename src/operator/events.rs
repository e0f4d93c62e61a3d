//! Takes the events of a Database, and records them when no pass needs the API server. Nothing waits for one.

use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use k8s_openapi::api::core::v1::Event as KubeEvent;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, PostParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::mpsc;

use super::Error;
use super::client::call;
use super::rate_limiter::RateLimiter;
use crate::api::names::{Names, OPERATOR};
use crate::plan::Event;
use crate::util::Task;

/// More than the loss of a zone leaves in a fleet. Further ones are only logged.
const BACKLOG: usize = 10_000;

pub struct Events {
    backlog: mpsc::Sender<Pending>,
    _task: Task,
}

struct Pending {
    names: Names,
    uid: Option<String>,
    time: DateTime<Utc>,
    event: Event,
}

impl Events {
    pub fn new(client: Client, rate_limiter: Arc<RateLimiter>) -> Self {
        let (backlog, mut pending) = mpsc::channel(BACKLOG);
        let task = Task::spawn(async move {
            while let Some(next) = pending.recv().await {
                rate_limiter.take_last().await;
                if let Err(error) = record(client.clone(), next).await {
                    tracing::debug!("can't record an event: {error}");
                }
            }
        });
        Self { backlog, _task: task }
    }

    /// The status that it tells of is written, so it goes out even if the Lease lapses meanwhile.
    pub fn publish(&self, database: &ObjectMeta, event: Event) {
        tracing::info!(reason = event.reason, "{}", event.message);
        let _ = self.backlog.try_send(Pending {
            names: Names::of(database),
            uid: database.uid.clone(),
            time: Utc::now(),
            event,
        });
    }
}

async fn record(client: Client, Pending { names, uid, time, event }: Pending) -> Result<(), Error> {
    let second = time.to_rfc3339_opts(SecondsFormat::Secs, true);
    let object: DynamicObject = serde_json::from_value(json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{}.{:x}", names.name, time.timestamp_nanos_opt().unwrap_or_default())},
        "involvedObject": {
            "apiVersion": "db.example.com/v1",
            "kind": "Database",
            "namespace": names.namespace,
            "name": names.name,
            "uid": uid,
        },
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": OPERATOR},
        "firstTimestamp": second,
        "lastTimestamp": second,
        "count": 1,
    }))?;
    let api = Api::<DynamicObject>::namespaced_with(client, &names.namespace, &ApiResource::erase::<KubeEvent>(&()));
    call(api.create(&PostParams::default(), &object)).await.map(drop)
}
