//! Every write to the API server but the Lease's. It makes no choices, and stops when the Lease is lost.

use chrono::{SecondsFormat, Utc};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Event as KubeEvent, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Api;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use serde_json::{Value, json};

use super::client::call;
use super::{Context, Error};
use crate::api::names::{DATABASE_LABEL, FINALIZER, MANAGED_BY_LABEL, Names, OPERATOR};
use crate::api::{Database, DatabaseStatus, Refusal};
use crate::plan::{self, Kind, Step};

/// Writes on behalf of one Database, as a pass saw it.
pub struct Writer<'a> {
    context: &'a Context,
    seen: &'a ObjectMeta,
    names: Names,
}

fn post() -> PostParams {
    PostParams { field_manager: Some(OPERATOR.into()), ..PostParams::default() }
}

fn patch() -> PatchParams {
    PatchParams { field_manager: Some(OPERATOR.into()), ..PatchParams::default() }
}

impl<'a> Writer<'a> {
    pub fn new(context: &'a Context, seen: &'a ObjectMeta) -> Self {
        Self { context, seen, names: Names::of(seen) }
    }

    fn api<K: kube::Resource<DynamicType = ()>>(&self) -> Result<Api<DynamicObject>, Error> {
        let api =
            Api::namespaced_with(self.context.client.clone(), &self.names.namespace, &ApiResource::erase::<K>(&()));
        if self.context.leadership.holds() { Ok(api) } else { Err(Error::Conflict) }
    }

    fn api_of(&self, kind: Kind) -> Result<Api<DynamicObject>, Error> {
        match kind {
            Kind::StatefulSet => self.api::<StatefulSet>(),
            Kind::Pod => self.api::<Pod>(),
            Kind::PersistentVolumeClaim => self.api::<PersistentVolumeClaim>(),
            Kind::Service => self.api::<Service>(),
            Kind::Secret => self.api::<Secret>(),
            Kind::PodDisruptionBudget => self.api::<PodDisruptionBudget>(),
            Kind::CronJob => self.api::<CronJob>(),
            Kind::Job => self.api::<Job>(),
        }
    }

    /// Carries out a step that writes a child.
    pub async fn write(&self, step: &Step) -> Result<(), Error> {
        let result = match step {
            Step::Create(kind, object) => self.create(*kind, object).await,
            Step::Replace(kind, object) => {
                let object: DynamicObject = serde_json::from_value(object.clone())?;
                let name = object.metadata.name.as_deref().unwrap_or_default();
                call(self.api_of(*kind)?.replace(name, &post(), &object)).await.map(drop)
            }
            Step::Patch { kind, name, patch: body } => {
                call(self.api_of(*kind)?.patch(name, &patch(), &Patch::Merge(body))).await.map(drop)
            }
            Step::Delete { kind, name, uid } => self.delete(*kind, name, uid.clone()).await,
            Step::Send(_) | Step::SyncAccounts { .. } => return Ok(()),
        };
        match result {
            Ok(()) => {
                tracing::info!("{step:?}");
                Ok(())
            }
            Err(Error::Kube(kube::Error::Api(status))) if status.is_not_found() || is_namespace_going(&status) => {
                Err(Error::Conflict)
            }
            Err(Error::Kube(kube::Error::Api(status))) if status.is_invalid() || status.is_forbidden() => {
                Err(Error::Refused(rejection(step, &status.message)))
            }
            Err(error @ (Error::Conflict | Error::Refused(_))) => Err(error),
            Err(error) => Err(Error::Step(format!("can't {step:?}: {error}"))),
        }
    }

    async fn create(&self, kind: Kind, object: &Value) -> Result<(), Error> {
        let (api, object) = (self.api_of(kind)?, serde_json::from_value::<DynamicObject>(object.clone())?);
        match call(api.create(&post(), &object)).await {
            Err(Error::Kube(kube::Error::Api(status))) if status.is_already_exists() => {}
            result => return result.map(drop),
        }
        let name = object.metadata.name.unwrap_or_default();
        let live = call(api.get(&name)).await?.metadata;
        if Names::owning(&live).as_ref() == Some(&self.names) {
            // The watch hasn't brought it yet.
            return Err(Error::Conflict);
        }
        if live.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == self.seen.uid.as_ref()) {
            let labels = json!({"metadata": {"labels": object.metadata.labels}});
            return call(api.patch(&name, &patch(), &Patch::Merge(labels))).await.map(drop);
        }
        let labels = format!("{DATABASE_LABEL}={} and {MANAGED_BY_LABEL}={OPERATOR}", self.names.name);
        let message = format!(
            "the {kind:?} {name} exists and isn't this Database's; use another name, or hand it over by labelling it {labels}"
        );
        Err(Error::Refused(Refusal { reason: "NameTaken", message }))
    }

    async fn delete(&self, kind: Kind, name: &str, uid: Option<String>) -> Result<(), Error> {
        // The cache may be behind, and a deletion can't be taken back.
        if self.read_database().await?.metadata.resource_version != self.seen.resource_version {
            return Err(Error::Conflict);
        }
        let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        call(self.api_of(kind)?.delete(name, &params)).await.map(drop)
    }

    pub async fn read_database(&self) -> Result<DynamicObject, Error> {
        call(self.api::<Database>()?.get_opt(&self.names.name)).await?.ok_or(Error::Conflict)
    }

    /// The Database's children of one kind, read live.
    pub async fn list(&self, kind: Kind) -> Result<Vec<ObjectMeta>, Error> {
        let ours = format!("{DATABASE_LABEL}={},{MANAGED_BY_LABEL}={OPERATOR}", self.names.name);
        let list = call(self.api_of(kind)?.list(&ListParams::default().labels(&ours))).await?;
        Ok(list.items.into_iter().map(|object| object.metadata).collect())
    }

    fn remember(&self, written: &DynamicObject) {
        if let Ok(database) = serde_json::from_value(json!(written)) {
            self.context.caches.wrote(self.seen.resource_version.as_ref(), database);
        }
    }

    pub async fn set_finalizer(&self, present: bool) -> Result<(), Error> {
        let others = self.seen.finalizers.iter().flatten().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
        let body = json!({"metadata": {"resourceVersion": self.seen.resource_version, "finalizers": finalizers}});
        self.remember(&call(self.api::<Database>()?.patch(&self.names.name, &patch(), &Patch::Merge(body))).await?);
        Ok(())
    }

    /// The one place where the status, and with it the record, is written: only if the Database is as it was seen.
    /// `stored` is the status as JSON where we can't read all of it; then only the conditions are replaced.
    pub async fn write_status(
        &self,
        before: &DatabaseStatus,
        after: &DatabaseStatus,
        stored: Option<Value>,
    ) -> Result<(), Error> {
        if before == after {
            return Ok(());
        }
        let status = stored.map_or(json!(after), |mut stored| {
            stored["conditions"] = json!(after.conditions);
            stored["observedGeneration"] = json!(after.observed_generation);
            stored
        });
        let mut object =
            DynamicObject::new(&self.names.name, &ApiResource::erase::<Database>(&())).data(json!({"status": status}));
        object.metadata.resource_version = self.seen.resource_version.clone();
        self.remember(&call(self.api::<Database>()?.replace_status(&self.names.name, &post(), &object)).await?);
        plan::events(before, after).into_iter().try_for_each(|event| self.publish(event))
    }

    /// Nothing waits for an event, and a lost one is only logged.
    fn publish(&self, event: plan::Event) -> Result<(), Error> {
        tracing::info!(reason = event.reason, "{}", event.message);
        let (names, now) = (&self.names, Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true));
        let object: DynamicObject = serde_json::from_value(json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{}.{:x}", names.name, Utc::now().timestamp_nanos_opt().unwrap_or_default())},
            "involvedObject": {
                "apiVersion": "db.example.com/v1",
                "kind": "Database",
                "namespace": names.namespace,
                "name": names.name,
                "uid": self.seen.uid,
            },
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": {"component": OPERATOR},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }))?;
        // The status that it tells of is written, so it goes out even if the Lease has lapsed since.
        let resource = ApiResource::erase::<KubeEvent>(&());
        let api = Api::<DynamicObject>::namespaced_with(self.context.client.clone(), &names.namespace, &resource);
        tokio::spawn(async move {
            if let Err(error) = call(api.create(&post(), &object)).await {
                tracing::debug!("can't record an event: {error}");
            }
        });
        Ok(())
    }
}

/// The Database is about to be deleted with it.
fn is_namespace_going(status: &kube::core::Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
}

fn rejection(step: &Step, message: &str) -> Refusal {
    let cure = match step {
        Step::Patch { kind: Kind::PersistentVolumeClaim, .. } => {
            "set spec.storageSize or spec.backup.volume.size back, or let the storage class expand volumes"
        }
        _ => "change the spec, or the policy that forbids it",
    };
    Refusal { reason: "Rejected", message: format!("the API server refused to {step:?}; {cure}: {message}") }
}
