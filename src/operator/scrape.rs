//! Gives the page of metrics: those that were counted, and those of each Database, which are read just now.

use std::time::UNIX_EPOCH;

use axum::response::Response;

use super::Context;
use super::metrics::PREFIX;
use crate::api::{Database, Reason};
use crate::metrics::{Metric, Samples};
use crate::util::lock;

const PHASE: Metric = Metric("database_phase", "1 for the Database's phase");
const CONDITION: Metric = Metric("database_condition", "1 for each condition's status and reason");
const MEMBERS: Metric = Metric("database_members", "The members that the spec asks for");
const READY_MEMBERS: Metric = Metric("database_ready_members", "The members that serve in their role");
const LAST_BACKUP: Metric = Metric("database_last_backup_timestamp_seconds", "When the last good backup ended");
const LAST_BACKUP_SIZE: Metric = Metric("database_last_backup_size_bytes", "Its size as stored");
const UPGRADE_STEP: Metric = Metric("database_upgrade_step", "1 for the step of the latest major upgrade");
const REHEARSAL: Metric =
    Metric("database_upgrade_rehearsal_seconds", "How long its rehearsal took to convert the data");
const IMPORT_STEP: Metric = Metric("database_import_step", "1 for the step of the import");
const IMPORT_LAG: Metric = Metric("database_import_lag_seconds", "How far the import is behind its source");
const STREAM_STATE: Metric = Metric("database_stream_state", "1 for each change stream's state");
const EXPIRY: Metric = Metric("database_certificate_expiry_timestamp_seconds", "When each certificate in use ends");
const FAILOVERS: Metric = Metric("database_failovers_total", "Failovers and forced promotions that this pod finished");
const SWITCHOVERS: Metric = Metric("database_switchovers_total", "Switchovers that this pod finished");

pub fn page(context: &Context) -> Response {
    let (metrics, leads, all) = (&context.metrics, context.leadership.holds(), context.cache.databases());
    let values =
        [leads.into(), all.len(), context.queue.depth(), context.cache.child_count(), context.links.connected()];
    for (gauge, value) in metrics.gauges.iter().zip(values) {
        gauge.set(value.try_into().unwrap_or_default());
    }
    let mut samples = Samples::default();
    for names in all {
        samples.label_with(&[("namespace", &names.namespace), ("database", &names.name)]);
        // The standby has these too, so that the first failover after it takes over shows as an increase.
        let (failovers, switchovers) = lock(&metrics.changes).get(&names).copied().unwrap_or_default();
        samples.add(FAILOVERS, &[], failovers);
        samples.add(SWITCHOVERS, &[], switchovers);
        let Some(cached) = context.cache.database(&names).filter(|_| leads) else { continue };
        match &cached.0 {
            Ok(database) => add_status(&mut samples, database),
            Err(_) => samples.add(
                CONDITION,
                &[("type", "Stalled"), ("status", "True"), ("reason", &Reason::Undecodable.to_string())],
                1,
            ),
        }
        for (certificate, end) in context.certificates.expiries(&names) {
            let seconds = end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
            samples.add(EXPIRY, &[("certificate", certificate)], seconds);
        }
    }
    samples.page(PREFIX, &metrics.registry)
}

fn add_status(samples: &mut Samples, database: &Database) {
    samples.add(MEMBERS, &[], database.spec.replicas);
    let Some(status) = &database.status else { return };
    samples.add(READY_MEMBERS, &[], status.ready_replicas);
    samples.add(PHASE, &[("phase", &format!("{:?}", status.phase))], 1);
    for condition in &status.conditions {
        let truth = format!("{:?}", condition.status);
        samples.add(CONDITION, &[("type", &condition.kind), ("status", &truth), ("reason", &condition.reason)], 1);
    }
    if let Some(upgrade) = &status.upgrade {
        samples.add(
            UPGRADE_STEP,
            &[("step", &format!("{:?}", upgrade.step)), ("from", &upgrade.from), ("to", &upgrade.to)],
            1,
        );
        upgrade.rehearsal.iter().for_each(|rehearsal| samples.add(REHEARSAL, &[], rehearsal.seconds));
    }
    if let Some(import) = &status.import {
        samples.add(IMPORT_STEP, &[("step", &format!("{:?}", import.step))], 1);
        import.lag_seconds.iter().for_each(|lag| samples.add(IMPORT_LAG, &[], *lag as f64));
    }
    for stream in &status.change_streams {
        samples.add(STREAM_STATE, &[("stream", &stream.name), ("state", &format!("{:?}", stream.state))], 1);
    }
    if let Some(backup) = status.backups.first() {
        samples.add(LAST_BACKUP, &[], backup.time.timestamp() as f64);
        samples.add(LAST_BACKUP_SIZE, &[], backup.size as f64);
    }
}
