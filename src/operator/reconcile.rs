//! One pass for one Database: observe, plan, apply, report.

use std::time::Duration;

use chrono::Utc;
use kube::Resource;
use kube::api::ObjectMeta;

use super::apply::Writer;
use super::certificates::RECHECK;
use super::observe::observe;
use super::{Context, Error};
use crate::api::names::{FINALIZER, Names};
use crate::api::{Database, DatabaseStatus, Phase, Refusal};
use crate::plan::finalize::{self, Remains};
use crate::plan::{self, Kind, Snapshot, Step};
use crate::protocol::Orders;

/// When to look again even if nothing changes.
type Again = Option<Duration>;

const AT_ONCE: Again = Some(Duration::ZERO);

pub async fn reconcile(context: &Context, names: &Names) -> Result<Again, Error> {
    let Some(cached) = context.caches.database(names) else {
        context.links.forget(names);
        context.certificates.forget(names);
        context.accounts.forget(names);
        context.references.forget_reader(names);
        return Ok(None);
    };
    let (metadata, writer) = (cached.meta(), Writer::new(context, cached.meta()));
    let database = match &cached.0 {
        // The standby only keeps its connections to the agents, so that it knows their silences when it leads.
        Ok(database) if !context.leadership.holds() => return stand_by(context, names, database).await,
        Err(_) if !context.leadership.holds() => return Ok(None),
        Err(invalid) => return report_undecodable(&writer, metadata, &invalid.error).await,
        Ok(database) => database,
    };
    if metadata.deletion_timestamp.is_some() {
        return finalize(&writer, names, database).await;
    }
    if !has_finalizer(metadata) {
        return writer.set_finalizer(true).await.map(|()| AT_ONCE);
    }

    let Some(snapshot) = observe(context, database).await? else { return Ok(Some(Duration::from_secs(1))) };
    let plan = plan::plan(&snapshot);
    let errors = apply(context, &writer, &snapshot, &plan.steps).await;
    let refused: Vec<_> =
        errors.iter().filter_map(|e| if let Error::Refused(why) = e { Some(why.clone()) } else { None }).collect();
    let failed = errors.iter().find(|error| matches!(error, Error::Step(_))).map(Error::to_string);
    let (before, after) =
        (database.status.clone().unwrap_or_default(), plan::report(&snapshot, &plan, &refused, failed.as_deref()));
    writer.write_status(&before, &after, None).await?;
    if before.replication != after.replication {
        context.queue.add(names.clone());
    }
    errors.into_iter().next().map_or(Ok(Some(patience(&after).min(context.options.resync()).min(RECHECK))), Err)
}

fn has_finalizer(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)
}

/// One step that fails holds up no other.
async fn apply(context: &Context, writer: &Writer<'_>, snapshot: &Snapshot, steps: &[Step]) -> Vec<Error> {
    let (names, mut errors) = (&snapshot.desired.names, Vec::new());
    for step in steps {
        match step.clone() {
            Step::Send(orders) => context.links.send(names, *orders),
            Step::SyncAccounts { primary, accounts, digest } => {
                let operator = snapshot.certificates.operator.clone();
                context.accounts.start(names, snapshot.desired.engine, primary, operator, accounts, digest);
            }
            write => errors.extend(writer.write(&write).await.err()),
        }
    }
    errors
}

/// Grace periods and retries end without any event, so a Database that isn't at rest is looked at often.
fn patience(status: &DatabaseStatus) -> Duration {
    match status.phase {
        Phase::FailingOver => Duration::from_millis(250),
        _ if status.is("Reconciling") => Duration::from_secs(1),
        // An archiver that hangs says nothing.
        Phase::Running if status.is("Ready") && status.is("ArchivingHealthy") => Duration::from_secs(35),
        Phase::Running | Phase::Hibernated if status.is("Ready") => Duration::MAX,
        _ => Duration::from_secs(5),
    }
}

async fn stand_by(context: &Context, names: &Names, database: &Database) -> Result<Again, Error> {
    context.accounts.forget(names);
    context.links.send(names, Orders::default());
    observe(context, database).await.map(|_| None)
}

async fn finalize(writer: &Writer<'_>, names: &Names, database: &Database) -> Result<Again, Error> {
    if !has_finalizer(&database.metadata) {
        return Ok(None);
    }
    let before = database.status.clone().unwrap_or_default();
    if before.phase != Phase::Terminating {
        let after = plan::report_terminating(&before, Utc::now());
        return writer.write_status(&before, &after, None).await.map(|()| AT_ONCE);
    }
    let remains = Remains {
        stateful_sets: writer.list(Kind::StatefulSet).await?,
        claims: writer.list(Kind::PersistentVolumeClaim).await?,
        secrets: writer.list(Kind::Secret).await?,
    };
    let steps = finalize::plan(names, database.spec.deletion_policy, &remains);
    for step in &steps {
        writer.write(step).await?;
    }
    if steps.is_empty() { writer.set_finalizer(false).await.map(|()| None) } else { Ok(AT_ONCE) }
}

/// Without a spec there is no `deletionPolicy` either, so a deletion keeps the data.
async fn report_undecodable(writer: &Writer<'_>, metadata: &ObjectMeta, error: &str) -> Result<Again, Error> {
    if metadata.deletion_timestamp.is_some() && has_finalizer(metadata) {
        return writer.set_finalizer(false).await.map(|()| None);
    }
    let stored = writer.read_database().await?.data["status"].take();
    let before = DatabaseStatus {
        observed_generation: stored["observedGeneration"].as_i64().unwrap_or_default(),
        conditions: serde_json::from_value(stored["conditions"].clone()).unwrap_or_default(),
        ..DatabaseStatus::default()
    };
    let message =
        format!("this Database can't be read, so nothing is done for it; correct it or upgrade the operator: {error}");
    let refusal = Refusal { reason: "Undecodable", message };
    let after = plan::report_refusal(&before, metadata.generation.unwrap_or_default(), &refusal, Utc::now());
    writer.write_status(&before, &after, Some(stored)).await.map(|()| None)
}
