//! One pass for one Database: observe, plan, apply, report.

use std::time::Duration;

use chrono::Utc;
use kube::Resource;
use kube::api::ObjectMeta;

use super::accounts::Primary;
use super::apply::Writer;
use super::certificates::RECHECK;
use super::observe::observe;
use super::queue::{Again, Lane, Pass};
use super::{Context, Error};
use crate::api::names::{FINALIZER, Names};
use crate::api::{Database, DatabaseStatus, Problem, Reason};
use crate::plan::finalize::{self, Remains};
use crate::plan::replication::{Blocked, Decision};
use crate::plan::{self, Event, Kind, Plan, Snapshot, Step};
use crate::protocol::Orders;

const AT_ONCE: Again = Some((Duration::ZERO, Lane::Routine));
const ROUTE_RETRY: Duration = Duration::from_millis(500);

pub async fn reconcile(context: &Context, pass: &Pass) -> Result<Again, Error> {
    let names = &pass.names;
    let Some(cached) = context.cache.database(names) else {
        context.links.forget(names);
        context.certificates.forget(names);
        context.accounts.forget(names);
        context.metrics.forget(names);
        context.references.forget_reader(names);
        return Ok(None);
    };
    let (metadata, status) = (cached.meta(), cached.0.as_ref().ok().and_then(|database| database.status.as_ref()));
    let writer = Writer::new(context, pass, metadata, status.is_some_and(DatabaseStatus::is_established));
    let database = match &cached.0 {
        // The standby only keeps its connections to the agents, so that it knows their silences when it leads.
        Ok(database) if !context.leadership.holds() => return stand_by(context, names, database).await,
        Err(_) if !context.leadership.holds() => return Ok(None),
        Err(invalid) => return report_undecodable(&writer, metadata, &invalid.error).await,
        Ok(database) => database,
    };
    if metadata.deletion_timestamp.is_some() {
        return finalize(context, &writer, names, database).await;
    }
    if !has_finalizer(metadata) {
        return writer.set_finalizer(true).await.map(|()| AT_ONCE);
    }

    let Some(snapshot) = observe(context, database).await? else {
        return Ok(Some((Duration::from_secs(1), Lane::Routine)));
    };
    let plan = plan::plan(&snapshot);
    // An election's grace ends without any event.
    let is_electing = plan.decision == Decision::Wait(Blocked::Fencing);
    let soon = is_electing.then_some((Duration::from_millis(250), Lane::Urgent));
    // So does the grace of a node that is not ready.
    let has_unready_node = snapshot.nodes.values().any(|node| node.not_ready_since.is_some());
    let longest = if has_unready_node { Duration::from_secs(5) } else { RECHECK }.min(context.options.resync());
    let alarm = plan.facts.alarm().and_then(|alarm| (alarm - snapshot.now).to_std().ok());
    let longest = alarm.map_or(longest, |alarm| alarm.min(longest));
    match carry_out(context, &writer, &snapshot, &plan).await {
        Ok(status) => Ok(soon.or(Some((plan::patience(&status).min(longest), Lane::Routine)))),
        Err(Error::Deferred) if is_electing => Ok(soon),
        Err(error) => Err(error),
    }
}

fn has_finalizer(metadata: &ObjectMeta) -> bool {
    metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)
}

/// Gives the status that it has written.
async fn carry_out(
    context: &Context,
    writer: &Writer<'_>,
    snapshot: &Snapshot,
    plan: &Plan<'_>,
) -> Result<DatabaseStatus, Error> {
    let errors = apply(context, writer, snapshot, &plan.steps).await?;
    let refused: Vec<_> =
        errors.iter().filter_map(|e| if let Error::Refused(why) = e { Some(why.clone()) } else { None }).collect();
    let failed = errors.iter().find(|error| matches!(error, Error::Step(_))).map(Error::to_string);
    let before = snapshot.database.status.clone().unwrap_or_default();
    let after = plan::report(plan, &refused, failed.as_deref());
    writer.write_status(&before, &after, None).await?;
    if before.replication != after.replication {
        context.queue.add(snapshot.desired.names.clone(), Lane::of(after.is_established()));
    }
    errors.into_iter().next().map_or(Ok(after), Err)
}

/// Gives the steps' errors, since one that fails holds up no other. It ends where one has to give way.
async fn apply(
    context: &Context,
    writer: &Writer<'_>,
    snapshot: &Snapshot,
    steps: &[Step],
) -> Result<Vec<Error>, Error> {
    let (names, mut errors) = (&snapshot.desired.names, Vec::new());
    for step in steps {
        match step.clone() {
            Step::Send(orders) => context.links.send(names, *orders),
            Step::SyncAccounts { primary, accounts, digest } => {
                let operator = snapshot.certificates.operator.clone();
                let record = snapshot.database.status.as_ref().and_then(|status| status.replication.as_ref());
                let primary = Primary::at(primary, record, &snapshot.agents);
                context.accounts.start(names, snapshot.desired.engine, primary, operator, accounts, digest);
            }
            write => match writer.write(&write).await {
                Err(Error::Conflict) if matches!(write, Step::Route { .. }) => return Err(Error::Conflict),
                Err(failure @ Error::Step(_)) if matches!(write, Step::Route { .. }) => {
                    // Clients wait for this one, whatever becomes of the rest of the pass.
                    context.queue.add_later(names.clone(), ROUTE_RETRY);
                    errors.push(failure);
                }
                Err(Error::Deferred) => return Err(Error::Deferred),
                result => errors.extend(result.err()),
            },
        }
    }
    Ok(errors)
}

async fn stand_by(context: &Context, names: &Names, database: &Database) -> Result<Again, Error> {
    context.accounts.forget(names);
    context.links.send(names, Orders::default());
    observe(context, database).await.map(|_| None)
}

async fn finalize(context: &Context, writer: &Writer<'_>, names: &Names, database: &Database) -> Result<Again, Error> {
    if !has_finalizer(&database.metadata) {
        return Ok(None);
    }
    let before = database.status.clone().unwrap_or_default();
    let after = plan::report_terminating(&before, Utc::now());
    // A CRD that is older than the operator drops part of the status, so the rest of it may never compare equal.
    if after.phase != before.phase {
        return writer.write_status(&before, &after, None).await.map(|()| AT_ONCE);
    }
    if let Some(warning) = finalize::left_at_source(database) {
        let asked_at = database.metadata.deletion_timestamp.as_ref().map_or(0, |time| time.0.as_second());
        if Utc::now().timestamp() < asked_at + finalize::IMPORT_PATIENCE.num_seconds() {
            return abandon_import(context, writer, database, &before).await;
        }
        tracing::error!("{warning}");
        context
            .events
            .publish(&database.metadata, Event { warning: true, reason: "ImportLeftovers".into(), message: warning });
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

/// Only the orders go out, since the garbage collector may be removing what the other steps would make again.
async fn abandon_import(
    context: &Context,
    writer: &Writer<'_>,
    database: &Database,
    before: &DatabaseStatus,
) -> Result<Again, Error> {
    if let Some(snapshot) = observe(context, database).await? {
        let Plan { facts, mut steps, .. } = plan::plan(&snapshot);
        steps.retain(|step| matches!(step, Step::Send(_)));
        apply(context, writer, &snapshot, &steps).await?;
        writer.write_status(before, &DatabaseStatus { import: facts.import.status, ..before.clone() }, None).await?;
    }
    Ok(Some((Duration::from_secs(1), Lane::Routine)))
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
    let problem = Problem { reason: Reason::Undecodable, message };
    let after = plan::report_problem(&before, metadata.generation.unwrap_or_default(), &problem, Utc::now());
    writer.write_status(&before, &after, Some(stored)).await.map(|()| None)
}
