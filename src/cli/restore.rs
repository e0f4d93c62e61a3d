//! `restore`: takes a Database, and creates another like it that begins with its backups.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use database_operator::api::DatabaseSpec;
use database_operator::api::quantity::{self, Amount};
use serde_json::{Value, json};

use crate::kubectl::{Found, Kubectl};
use crate::screen::yaml;
use crate::waiting::{Ending, STALL_GRACE, readiness};
use crate::{Failure, Result, backups};

/// The domains of the labels by which tools know what they have deployed.
const DEPLOYERS: [&str; 6] = ["kubernetes.io", "argoproj.io", "fluxcd.io", "helm.sh", "k14s.io", "cattle.io"];

#[derive(clap::Args)]
pub struct Options {
    /// The Database whose backups to use. It is only read
    name: String,
    /// The name of the new Database
    new_name: String,
    #[command(flatten)]
    moment: Moment,
    /// The number of members [default: the source's]
    #[arg(long)]
    replicas: Option<u8>,
    /// Print the manifest, and create nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    ending: Ending,
}

/// How far a restore goes.
#[derive(clap::Args)]
pub struct Moment {
    /// Stop just before this moment, such as 2026-05-01T12:00:00Z [default: replay all archived logs]
    #[arg(long, value_parser = time, conflicts_with = "backup")]
    time: Option<DateTime<Utc>>,
    /// Stop at the end of this backup: a name, or latest
    #[arg(long)]
    backup: Option<String>,
}

impl Moment {
    pub fn check(&self, source: &Found) -> Result {
        let name = &source.names.name;
        backups::check_wanted(source)?;
        if source.status.backups.is_empty() {
            return Err(Failure::new(format!("{name} has no backup yet"), source.command("backup", "")));
        }
        if self.time.is_some() && source.database.spec.backup.as_ref().is_some_and(|backup| backup.bucket().is_none()) {
            let message = format!("--time needs archived logs, and {name} keeps its backups on a claim");
            return Err(Failure::new(message, "name a backup with --backup"));
        }
        Ok(())
    }

    /// How long the restore may stall. The archive may need a minute to reach a recent moment.
    pub fn grace(&self) -> Duration {
        let is_recent = self.time.is_some_and(|time| (Utc::now() - time).abs() < TimeDelta::minutes(2));
        if is_recent { STALL_GRACE * 12 } else { STALL_GRACE }
    }
}

fn time(text: &str) -> std::result::Result<DateTime<Utc>, &'static str> {
    text.trim().parse().map_err(|_| "write it with its zone, like 2026-05-01T12:00:00Z")
}

pub fn run(kubectl: &Kubectl, options: &Options) -> Result {
    let source = kubectl.database(&options.name)?;
    options.moment.check(&source)?;
    let mut spec = spec_of_copy(&source);
    spec.replicas = options.replicas.map_or(spec.replicas, i32::from);
    let manifest = manifest(&source, &options.new_name, &spec, &options.moment);
    if options.dry_run {
        let text = yaml(&manifest)?;
        return options.ending.output.print(&manifest, || text.trim_end().into());
    }
    create(kubectl, &manifest)?;
    let (name, grace) = (&options.new_name, options.moment.grace());
    let restored = options.ending.wait(kubectl, name, grace, |found| Ok(readiness(found))).map_err(|failure| {
        let namespace = &source.names.namespace;
        Failure::new(
            failure.message,
            format!("{name} stays and tries again; correct it with kubectl edit database {name} -n {namespace}"),
        )
    })?;
    let done =
        format!("{name} is restored and ready; its own passwords are in {}", restored.names.credentials_secret());
    options.ending.conclude(&restored, &done)
}

pub fn create(kubectl: &Kubectl, manifest: &Value) -> Result {
    kubectl.feed(&["create", "--filename=-"], manifest.to_string().as_bytes()).map(drop).map_err(|failure| {
        let is_taken = failure.message.contains("already exists");
        let hint = if is_taken {
            "a restore makes a new Database; choose another name"
        } else {
            "kubectl db restore --dry-run shows its manifest"
        };
        Failure { hint: failure.hint.or(Some(hint.into())), ..failure }
    })
}

/// The source's spec, without what only one Database can have and what would stop the new one.
pub fn spec_of_copy(source: &Found) -> DatabaseSpec {
    let mut spec = source.database.spec.clone();
    (spec.hibernate, spec.paused, spec.services) = (false, false, None);
    (spec.import, spec.change_streams, spec.maintenance) = (None, Vec::new(), None);
    spec.standby = None;
    spec.users.iter_mut().for_each(|user| user.secret_name = None);
    if let Some(tls) = &mut spec.tls {
        (tls.dns_names, tls.secret_name) = (Vec::new(), None);
    }
    // The data may need all that the source's volumes have grown to, and a limit below the size would be refused.
    if let Some(real) = &source.status.storage_size {
        let limit = spec.storage_auto_grow.as_mut().map(|growth| &mut growth.limit);
        for size in limit.into_iter().chain([&mut spec.storage_size]) {
            if quantity::bytes(&size.text()) < quantity::bytes(real) {
                *size = Amount::Text(real.clone());
            }
        }
    }
    spec
}

pub fn manifest(source: &Found, name: &str, spec: &DatabaseSpec, moment: &Moment) -> Value {
    let mut spec = json!(spec);
    spec["restore"] = json!({"database": source.names.name});
    for (key, value) in [("time", json!(moment.time)), ("backup", json!(moment.backup))] {
        if !value.is_null() {
            spec["restore"][key] = value;
        }
    }
    // The labels may decide which operator manages it. A tool that deployed the source would prune the copy.
    let is_claim =
        |key: &str| DEPLOYERS.iter().any(|domain| key.split('/').next().is_some_and(|prefix| prefix.ends_with(domain)));
    let labels = source.database.metadata.labels.iter().flatten().filter(|(key, _)| !is_claim(key));
    let mut metadata = json!({"name": name, "namespace": source.names.namespace});
    labels.for_each(|(key, value)| metadata["labels"][key] = json!(value));
    json!({"apiVersion": "db.example.com/v1", "kind": "Database", "metadata": metadata, "spec": spec})
}

#[cfg(test)]
mod tests {
    use database_operator::api::Database;
    use database_operator::api::names::Names;

    use super::*;

    #[test]
    fn a_copy_is_as_large_as_its_source_has_grown() {
        for (real, size, limit) in [("1Gi", "2Gi", "4Gi"), ("3Gi", "3Gi", "4Gi"), ("5Gi", "5Gi", "5Gi")] {
            let spec =
                json!({"engine": "mysql", "version": "8.4", "storageSize": "2Gi", "storageAutoGrow": {"limit": "4Gi"}});
            let source = json!({"metadata": {"name": "db"}, "spec": spec, "status": {"storageSize": real}});
            let database: Database = serde_json::from_value(source).unwrap();
            let (names, status) = (Names::of(&database.metadata), database.status.clone().unwrap());
            let copy = json!(spec_of_copy(&Found { names, database, status }));
            assert_eq!([&copy["storageSize"], &copy["storageAutoGrow"]["limit"]], [size, limit]);
        }
    }
}
