//! MySQL's parameters: those that follow from the resources, their check, and setting them on a running server.

use std::path::PathBuf;

use tokio::process::Command;

use super::client::{literal, server_code};
use super::{MySql, config, memory};
use crate::api::{is_older, size_in_bytes};
use crate::engine::tuning::{MIB, blame, objection, output_of};
use crate::engine::{Paths, Result, Tuned, Tuning};
use crate::protocol::{Objection, Parameters};
use crate::util::{random_id, remove_path, write_atomically};

/// A wrong value, and an unknown character set, collation, storage engine, time zone or locale.
const WRONG_VALUE: [u16; 6] = [1231, 1115, 1273, 1286, 1298, 1649];
const POOL_IS_RESIZING: u16 = 3174;
/// No parameter can have this value, since it has a line end.
const OVERRIDDEN: &str = "\n";
/// In MiB: what the server needs whatever its cache and its sessions take, with the agent and the archiver.
const BASE_MEMORY: u64 = 384;
/// In MiB. The server rounds its cache up to a multiple of this for each instance.
const CHUNK: u64 = 128;

/// The user's parameters, over our defaults.
pub fn wanted(tuning: &Tuning, version: &str) -> Parameters {
    let mut derived = vec![
        // Builds of the server differ in their default.
        ("character_set_server", "utf8mb4".into()),
        ("host_cache_size", "0".into()),
        // The server's own default, less NO_ENGINE_SUBSTITUTION: applications ask for temporary MEMORY tables.
        (
            "sql_mode",
            "ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO".into(),
        ),
        // Migrations create triggers and functions without SUPER. Row-based logs make that safe.
        ("log_bin_trust_function_creators", "ON".into()),
        // A replica syncs its relay log after each event, and commits wait meanwhile.
        ("binlog_row_event_max_size", "1M".into()),
        ("binlog_expire_logs_seconds", "604800".into()),
        ("max_binlog_size", format!("{}M", tuning.share(32, 4, 256))),
        ("require_secure_transport", if tuning.requires_tls { "ON" } else { "OFF" }.into()),
    ];
    if !tuning.parameters.contains_key("character_set_server") {
        derived.push(("collation_server", "utf8mb4_0900_ai_ci".into()));
    }
    if tuning.has_streams {
        // Consumers then find the columns' names in the log itself.
        derived.push(("binlog_row_metadata", "FULL".into()));
    }
    if !is_older(version, "8.0.30") {
        derived.push(("innodb_redo_log_capacity", format!("{}M", tuning.share(64, 16, 2048))));
    }
    if let Some(memory) = tuning.memory_bytes.map(|bytes| bytes / MIB) {
        // Of what the base leaves, two thirds are for the cache, and the rest for sessions and temporary tables.
        let spare = memory.saturating_sub(BASE_MEMORY);
        let (cache, instances) = (spare * 2 / 3, (spare / 4096).clamp(1, 8));
        let cache = if cache < CHUNK { cache.max(32) } else { cache - cache % (CHUNK * instances) };
        derived.extend([
            ("innodb_buffer_pool_size", format!("{cache}M")),
            ("innodb_buffer_pool_instances", instances.to_string()),
            ("innodb_log_buffer_size", format!("{}M", (memory / 128).clamp(8, 64))),
            ("max_connections", (spare / 6).min(151).max(spare / 16).clamp(40, 2000).to_string()),
            ("temptable_max_ram", format!("{}M", (spare / 10).max(8))),
        ]);
        if memory < 2048 {
            derived.extend(SMALL_STATISTICS.map(|(name, value)| (name, value.into())));
        }
    }
    derived.extend(memory::cap(tuning, &tuning.over(derived.clone()), version));
    tuning.over(derived)
}

/// By default these tables take over 150 MiB.
const SMALL_STATISTICS: [(&str, &str); 8] = [
    ("performance_schema_digests_size", "500"),
    ("performance_schema_error_size", "0"),
    ("performance_schema_events_statements_history_long_size", "100"),
    ("performance_schema_events_statements_history_size", "2"),
    ("performance_schema_events_transactions_history_long_size", "100"),
    ("performance_schema_accounts_size", "0"),
    ("performance_schema_hosts_size", "0"),
    ("performance_schema_users_size", "0"),
];

/// The running server's name for an option.
fn variable(name: &str) -> &str {
    if name == "default_time_zone" { "time_zone" } else { name }
}

/// As an option file has it, a value is also a size or a boolean in spellings that SET doesn't take.
fn assignment(name: &str, value: Option<&String>) -> String {
    let value = value.map_or("DEFAULT".into(), |text| match text.trim().to_lowercase().as_str() {
        "true" => "ON".into(),
        "false" => "OFF".into(),
        number
            if number.chars().all(|c| c.is_ascii_digit() || c == '.' || c == '-') && number.parse::<f64>().is_ok() =>
        {
            number.into()
        }
        size => size_in_bytes(size, 1).map_or_else(|| literal(text), |bytes| bytes.to_string()),
    });
    let name = variable(name).split('.').map(super::client::identifier).collect::<Vec<_>>().join(".");
    format!("SET GLOBAL {name} = {value}")
}

impl MySql {
    pub(super) async fn set_parameters(&mut self, tuning: &Tuning) -> Result<Tuned> {
        self.log_budget = tuning.storage_bytes / 4;
        let wanted = wanted(tuning, &self.version);
        let shown = self.set_since_start().await?;
        self.restore_durability(&shown).await?;
        self.count_large_values().await?;
        // A value that was set by hand is no longer ours, and so is set again.
        let is_spec = |name: &String| tuning.parameters.contains_key(name) || name == "require_secure_transport";
        let is_overridden = |name: &String| shown.get(variable(name)) != self.shown.get(variable(name));
        self.in_force.iter_mut().filter(|(name, _)| is_spec(name) && is_overridden(name)).for_each(|(_, value)| {
            *value = OVERRIDDEN.into();
        });
        // Those that go come first, since setting a collation or a character set also sets the other.
        let gone = self.in_force.keys().filter(|name| !wanted.contains_key(*name));
        let changed = wanted.keys().filter(|name| wanted.get(*name) != self.in_force.get(*name));
        let mut outcome = Tuned::InForce;
        let mut any_set = false;
        for name in gone.chain(changed).cloned().collect::<Vec<_>>() {
            let value = wanted.get(&name);
            if self.fixed.contains(&name) {
                outcome = Tuned::NeedsRestart;
                continue;
            }
            any_set = true;
            match self.execute(&assignment(&name, value)).await {
                Ok(()) => drop(match value {
                    Some(value) => self.in_force.insert(name, value.clone()),
                    None => self.in_force.remove(&name),
                }),
                Err(error) => match server_code(&error) {
                    Some(POOL_IS_RESIZING) if self.in_force.get(&name).is_some_and(|value| value == OVERRIDDEN) => {}
                    None | Some(POOL_IS_RESIZING) => return Err(error),
                    Some(code) if WRONG_VALUE.contains(&code) && value.is_some() => {
                        return Ok(Tuned::Refused(objection(&name, &error.to_string(), &[])));
                    }
                    Some(_) => {
                        self.fixed.insert(name);
                        outcome = Tuned::NeedsRestart;
                    }
                },
            }
        }
        if any_set {
            // Someone may have set a value right after us. It is surely ours only once setting it has changed nothing.
            let mut after = self.set_since_start().await?;
            after.retain(|name, value| shown.get(name) == Some(value));
            after.retain(|name, _| wanted.keys().any(|parameter| is_spec(parameter) && variable(parameter) == name));
            self.shown = after;
        }
        Ok(outcome)
    }
}

/// Has the server's program read option files, and do nothing else.
pub struct Checker {
    pub server: PathBuf,
    pub version: String,
    pub paths: Paths,
}

impl Checker {
    pub async fn check(self, tuning: Tuning) -> Result<Option<Objection>> {
        let complaint = |parameters| self.complaint(Tuning { parameters, ..tuning.clone() });
        blame(&tuning.parameters, complaint, self.known_names()).await
    }

    async fn run(&self, parameters: &Parameters, flags: &[&str]) -> Result<(bool, String, String)> {
        let file = self.paths.run_dir.join(format!("check-{}.cnf", random_id()));
        write_atomically(&file, config::check(&self.paths, parameters))?;
        let output =
            output_of(Command::new(&self.server).arg(format!("--defaults-file={}", file.display())).args(flags)).await;
        remove_path(&file)?;
        output
    }

    async fn complaint(&self, tuning: Tuning) -> Result<Option<String>> {
        let flags = ["--validate-config", "--log-error-verbosity=2"];
        let (passed, _, log) = self.run(&wanted(&tuning, &self.version), &flags).await?;
        // The server only warns of a value that it replaces by another, also where the machine's limits are the cause.
        let is_ours =
            |line: &str| tuning.parameters.keys().any(|name| line.replace('-', "_").contains(&format!("'{name}'")));
        let is_replaced =
            |line: &str| (line.contains(" adjusted to ") || line.contains("not recognized")) && is_ours(line);
        let mut said = log.lines().filter(|line| if passed { is_replaced(line) } else { !line.contains("[Warning]") });
        let said = said.next().map(|line| line.split_once("[Server] ").map_or(line, |(_, message)| message));
        let program = format!("{}: ", self.server.display());
        Ok(said.map(|said| said.trim_start_matches(&program).into()).or((!passed).then(|| "it gives no reason".into())))
    }

    async fn known_names(&self) -> Result<Vec<String>> {
        let (_, help, _) = self.run(&Parameters::new(), &["--verbose", "--help"]).await?;
        let table =
            help.lines().skip_while(|line| !line.starts_with("-----")).skip(1).take_while(|line| !line.is_empty());
        Ok(table.filter_map(|line| Some(line.split(' ').next()?.replace('-', "_"))).collect())
    }
}
