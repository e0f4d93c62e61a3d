//! `restore`: takes a Database, and creates another like it that begins with its backups.

use chrono::{DateTime, TimeDelta, Utc};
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
    /// Stop just before this moment, such as 2026-05-01T12:00:00Z [default: replay all archived logs]
    #[arg(long, value_parser = time, conflicts_with = "backup")]
    time: Option<DateTime<Utc>>,
    /// Stop at the end of this backup: a name, or latest
    #[arg(long)]
    backup: Option<String>,
    /// The number of members [default: the source's]
    #[arg(long)]
    replicas: Option<u8>,
    /// Print the manifest, and create nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    ending: Ending,
}

fn time(text: &str) -> std::result::Result<DateTime<Utc>, &'static str> {
    text.trim().parse().map_err(|_| "write it with its zone, like 2026-05-01T12:00:00Z")
}

pub fn run(kubectl: &Kubectl, options: &Options) -> Result {
    let source = kubectl.database(&options.name)?;
    backups::check_wanted(&source)?;
    if source.status.backups.is_empty() {
        return Err(Failure::new(format!("{} has no backup yet", options.name), source.command("backup", "")));
    }
    if options.time.is_some() && source.database.spec.backup.as_ref().is_some_and(|backup| backup.s3.is_none()) {
        let message = format!("--time needs archived logs, and {} keeps its backups on a claim", options.name);
        return Err(Failure::new(message, "name a backup with --backup"));
    }
    let manifest = manifest(&source, options);
    if options.dry_run {
        let text = yaml(&manifest)?;
        return options.ending.output.print(&manifest, || text.trim_end().into());
    }
    let created = kubectl.feed(&["create", "--filename=-"], manifest.to_string().as_bytes());
    created.map_err(|failure| {
        let is_taken = failure.message.contains("already exists");
        let hint = if is_taken {
            "a restore makes a new Database; choose another name"
        } else {
            "--dry-run shows its manifest"
        };
        Failure { hint: failure.hint.or(Some(hint.into())), ..failure }
    })?;
    // The archive may need a minute to reach a recent moment.
    let is_recent = options.time.is_some_and(|time| (Utc::now() - time).abs() < TimeDelta::minutes(2));
    let grace = if is_recent { STALL_GRACE * 12 } else { STALL_GRACE };
    let name = &options.new_name;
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

/// The source's spec, without what only one Database can have and what would stop the new one.
fn manifest(source: &Found, options: &Options) -> Value {
    let mut spec = source.database.spec.clone();
    (spec.hibernate, spec.paused, spec.services) = (false, false, None);
    spec.users.iter_mut().for_each(|user| user.secret_name = None);
    if let Some(tls) = &mut spec.tls {
        (tls.dns_names, tls.secret_name) = (Vec::new(), None);
    }
    spec.replicas = options.replicas.map_or(spec.replicas, i32::from);
    // The data may need all that the source's volumes have grown to, and a limit below the size would be refused.
    if let Some(real) = &source.status.storage_size {
        let limit = spec.storage_auto_grow.as_mut().map(|growth| &mut growth.limit);
        for size in limit.into_iter().chain([&mut spec.storage_size]) {
            if quantity::bytes(&size.text()) < quantity::bytes(real) {
                *size = Amount::Text(real.clone());
            }
        }
    }
    let mut spec = json!(spec);
    spec["restore"] = json!({"database": options.name});
    for (key, value) in [("time", json!(options.time)), ("backup", json!(options.backup))] {
        if !value.is_null() {
            spec["restore"][key] = value;
        }
    }
    // The labels may decide which operator manages it. A tool that deployed the source would prune the copy.
    let is_claim =
        |key: &str| DEPLOYERS.iter().any(|domain| key.split('/').next().is_some_and(|prefix| prefix.ends_with(domain)));
    let labels = source.database.metadata.labels.iter().flatten().filter(|(key, _)| !is_claim(key));
    let mut metadata = json!({"name": options.new_name, "namespace": source.names.namespace});
    labels.for_each(|(key, value)| metadata["labels"][key] = json!(value));
    json!({"apiVersion": "db.example.com/v1", "kind": "Database", "metadata": metadata, "spec": spec})
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use database_operator::api::Database;
    use database_operator::api::names::Names;

    use super::*;

    #[test]
    fn a_copy_is_as_large_as_its_source_has_grown() {
        let matches = Options::augment_args(Command::new("restore")).get_matches_from(["restore", "db", "copy"]);
        let options = Options::from_arg_matches(&matches).unwrap();
        for (real, size, limit) in [("1Gi", "2Gi", "4Gi"), ("3Gi", "3Gi", "4Gi"), ("5Gi", "5Gi", "5Gi")] {
            let spec =
                json!({"engine": "mysql", "version": "8.4", "storageSize": "2Gi", "storageAutoGrow": {"limit": "4Gi"}});
            let source = json!({"metadata": {"name": "db"}, "spec": spec, "status": {"storageSize": real}});
            let database: Database = serde_json::from_value(source).unwrap();
            let (names, status) = (Names::of(&database.metadata), database.status.clone().unwrap());
            let copy = manifest(&Found { names, database, status }, &options);
            assert_eq!([&copy["spec"]["storageSize"], &copy["spec"]["storageAutoGrow"]["limit"]], [size, limit]);
        }
    }
}
