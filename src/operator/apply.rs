//! Every write to the API server but the Lease's. It makes no choices, and stops when the Lease is lost.

use std::time::Duration;

use futures::FutureExt;
use kube::Api;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use serde_json::{Value, json};

use super::cache::SeenIn;
use super::client::{call, resource};
use super::queue::{Lane, Pass};
use super::{Context, Error};
use crate::api::names::{DATABASE_LABEL, FINALIZER, MANAGED_BY_LABEL, Names, OPERATOR};
use crate::api::{Database, DatabaseStatus, Problem, Reason};
use crate::plan::{self, Kind, Step};

const FOLLOW_UP_PATIENCE: Duration = Duration::from_millis(300);

/// Writes on behalf of one Database, as a pass saw it.
pub struct Writer<'a> {
    context: &'a Context,
    pass: &'a Pass,
    seen: &'a ObjectMeta,
    is_established: bool,
}

fn post() -> PostParams {
    PostParams { field_manager: Some(OPERATOR.into()), ..PostParams::default() }
}

fn patch() -> PatchParams {
    PatchParams { field_manager: Some(OPERATOR.into()), ..PatchParams::default() }
}

impl<'a> Writer<'a> {
    pub fn new(context: &'a Context, pass: &'a Pass, seen: &'a ObjectMeta, is_established: bool) -> Self {
        Self { context, pass, seen, is_established }
    }

    fn api(&self, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.context.clients.writer.clone(), &self.pass.names.namespace, resource)
    }

    fn api_of(&self, kind: Kind) -> Api<DynamicObject> {
        self.api(&resource(kind))
    }

    fn databases(&self) -> Api<DynamicObject> {
        self.api(&ApiResource::erase::<Database>(&()))
    }

    /// A write that an outage may be waiting for goes first. Any other gives way: it is left to a later pass.
    async fn take_turn(&self, is_vital: bool) -> Result<(), Error> {
        let (Context { rate_limiter, queue, leadership, .. }, overtaken) =
            (self.context, self.pass.overtaken.notified());
        let has_turn = match self.pass.lane {
            _ if is_vital && self.is_established => rate_limiter.take_first().map(|()| true).await,
            Lane::Urgent => overtaken.now_or_never().is_none() && !queue.has_urgent() && rate_limiter.try_follow_up(),
            Lane::Routine => tokio::select! {
                biased;
                () = overtaken => false,
                () = rate_limiter.take_routine() => true,
            },
        };
        match has_turn {
            false => Err(Error::Deferred),
            true if leadership.holds() => Ok(()),
            true => Err(Error::Conflict),
        }
    }

    /// For what no outage waits for. It is given up rather than hold up a failover, as a slow webhook might.
    async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        self.take_turn(false).await?;
        self.call_now(request).await
    }

    async fn call_now<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        if !self.context.leadership.holds() {
            return Err(Error::Conflict);
        }
        tokio::select! {
            biased;
            result = call(request) => result,
            () = self.pass.overtaken.notified() => Err(Error::Deferred),
            () = tokio::time::sleep(FOLLOW_UP_PATIENCE), if self.pass.lane == Lane::Urgent => Err(Error::Deferred),
        }
    }

    async fn call_to_end<T>(&self, is_vital: bool, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        self.take_turn(is_vital).await?;
        call(request).await
    }

    /// Carries out a step that writes a child.
    pub async fn write(&self, step: &Step) -> Result<(), Error> {
        let result = match step {
            Step::Create(kind, object) => self.create(*kind, object).await,
            Step::Replace(kind, object) => {
                let object: DynamicObject = serde_json::from_value(object.clone())?;
                let name = object.metadata.name.as_deref().unwrap_or_default();
                self.call(self.api_of(*kind).replace(name, &post(), &object)).await.map(drop)
            }
            Step::Patch { kind, name, patch: body } => {
                self.call(self.api_of(*kind).patch(name, &patch(), &Patch::Merge(body))).await.map(drop)
            }
            Step::Route { service, resource_version, pod } => {
                let body = Patch::Merge(Step::route_patch(resource_version.as_deref(), pod));
                self.call_to_end(true, self.api_of(Kind::Service).patch(service, &patch(), &body)).await.map(drop)
            }
            Step::SetImage { pod, image, settings_hash } => {
                let body = Patch::Strategic(Step::image_patch(image, settings_hash));
                self.call_to_end(true, self.api_of(Kind::Pod).patch(pod, &patch(), &body)).await.map(drop)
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
            Err(error @ (Error::Conflict | Error::Deferred | Error::Refused(_))) => Err(error),
            Err(error) => Err(Error::Step(format!("can't {step:?}: {error}"))),
        }
    }

    async fn create(&self, kind: Kind, object: &Value) -> Result<(), Error> {
        let (api, object) = (self.api_of(kind), serde_json::from_value::<DynamicObject>(object.clone())?);
        match self.call(api.create(&post(), &object)).await {
            Err(Error::Kube(kube::Error::Api(status))) if status.is_already_exists() => {}
            result => return result.map(drop),
        }
        let name = object.metadata.name.unwrap_or_default();
        let live = self.call(api.get(&name)).await?.metadata;
        if Names::owning(&live).as_ref() == Some(&self.pass.names) {
            // The watch hasn't brought it yet.
            return Err(Error::Conflict);
        }
        if live.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == self.seen.uid.as_ref()) {
            let labels = json!({"metadata": {"labels": object.metadata.labels}});
            return self.call(api.patch(&name, &patch(), &Patch::Merge(labels))).await.map(drop);
        }
        let labels = format!("{DATABASE_LABEL}={} and {MANAGED_BY_LABEL}={OPERATOR}", self.pass.names.name);
        let message = format!(
            "the {kind:?} {name} exists and isn't this Database's; use another name, or hand it over by labelling it {labels}"
        );
        Err(Error::Refused(Problem { reason: Reason::NameTaken, message }))
    }

    async fn delete(&self, kind: Kind, name: &str, uid: Option<String>) -> Result<(), Error> {
        // The cache may be behind, and a deletion can't be taken back. So nothing is waited for after the check.
        self.take_turn(false).await?;
        if self.read_database().await?.metadata.resource_version != self.seen.resource_version {
            return Err(Error::Conflict);
        }
        let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        self.call_now(self.api_of(kind).delete(name, &params)).await.map(drop)
    }

    pub async fn read_database(&self) -> Result<DynamicObject, Error> {
        self.call(self.databases().get_opt(&self.pass.names.name)).await?.ok_or(Error::Conflict)
    }

    /// The Database's children of one kind, read live.
    pub async fn list(&self, kind: Kind) -> Result<Vec<ObjectMeta>, Error> {
        let ours = self.pass.names.selector();
        let list = self.call(self.api_of(kind).list(&ListParams::default().labels(&ours))).await?;
        Ok(list.items.into_iter().map(|object| object.metadata).collect())
    }

    /// The next pass needn't wait for the watch.
    fn remember(&self, written: &DynamicObject) {
        if let Ok(database) = serde_json::from_value(json!(written)) {
            self.context.cache.put_database(database, SeenIn::OwnWrite);
        }
    }

    pub async fn set_finalizer(&self, present: bool) -> Result<(), Error> {
        let others = self.seen.finalizers.iter().flatten().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
        let body = json!({"metadata": {"resourceVersion": self.seen.resource_version, "finalizers": finalizers}});
        self.remember(&self.call(self.databases().patch(&self.pass.names.name, &patch(), &Patch::Merge(body))).await?);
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
        let mut object = DynamicObject::new(&self.pass.names.name, &ApiResource::erase::<Database>(&()))
            .data(json!({"status": status}));
        object.metadata.resource_version = self.seen.resource_version.clone();
        let (api, is_vital) = (self.databases(), before.replication != after.replication);
        self.remember(&self.call_to_end(is_vital, api.replace_status(&self.pass.names.name, &post(), &object)).await?);
        self.context.metrics.record_status(&self.pass.names, before, after);
        plan::events(before, after).into_iter().for_each(|event| self.context.events.publish(self.seen, event));
        Ok(())
    }
}

/// The Database is about to be deleted with it.
fn is_namespace_going(status: &kube::core::Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
}

fn rejection(step: &Step, message: &str) -> Problem {
    let cure = match step {
        Step::Patch { kind: Kind::PersistentVolumeClaim, patch, .. } if patch.get("spec").is_some() => {
            "set spec.storageSize or spec.backup.volume.size back, or let the storage class expand volumes"
        }
        _ => "change the spec, or the policy that forbids it",
    };
    Problem { reason: Reason::Rejected, message: format!("the API server refused to {step:?}; {cure}: {message}") }
}
