//! Takes what goes into a report, and gives it without secrets, and without what users' statements and rows say.

use std::collections::BTreeSet;

use database_operator::plan::{referenced_secrets, secret_text};
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use crate::Result;
use crate::kubectl::{Found, Kubectl};

const HIDDEN: &str = "[hidden]";
/// The keys of an account's Secret that are in the Database's status too.
const PUBLIC: [&str; 7] = ["type", "host", "read-host", "port", "database", "username", "ca.crt"];

/// PostgreSQL's processes that run no statement of a user.
const OWN_PROCESSES: [&str; 6] =
    ["postmaster", "startup", "checkpointer", "background writer", "walwriter", "walreceiver"];

/// The texts that must appear nowhere.
#[derive(Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Those of the Database's own Secrets, and of those that it refers to.
    pub fn read(kubectl: &Kubectl, found: &Found) -> Result<Self> {
        let mut secrets: Vec<Secret> = kubectl.list("secrets", &found.names.selector())?;
        let mut texts = BTreeSet::new();
        for source in found.database.spec.users.iter().filter_map(|user| user.password_secret_ref.as_ref()) {
            let secret = kubectl.get::<Secret>("secrets", &source.name)?;
            texts.extend(
                secret.as_ref().and_then(|secret| secret_text(secret, &source.key)).map(|text| text.trim().into()),
            );
        }
        for name in referenced_secrets(&found.database, None) {
            secrets.extend(kubectl.get("secrets", name)?);
        }
        for (key, value) in secrets.iter().flat_map(|secret| secret.data.iter().flatten()) {
            let lines =
                str::from_utf8(&value.0).ok().filter(|_| !PUBLIC.contains(&key.as_str())).unwrap_or_default().lines();
            // A shorter line is the end of a key, or some setting, and would hide parts of other words.
            texts.extend(lines.map(str::trim).filter(|line| line.len() >= 8 || key == "password").map(String::from));
        }
        // Neither a password that is about to be published nor the former one has a key of its own.
        let rotations = secrets.iter().filter(|secret| secret.metadata.name == Some(found.names.rotation_secret()));
        for (_, pair) in rotations.flat_map(|secret| secret.data.iter().flatten()) {
            let pair: Value = serde_json::from_slice(&pair.0).unwrap_or_default();
            texts.extend([&pair["old"], &pair["new"]].into_iter().filter_map(Value::as_str).map(String::from));
        }
        texts.remove("");
        Ok(Self(texts))
    }

    pub fn hide(&self, text: &str) -> String {
        let mut longest_first: Vec<_> = self.0.iter().collect();
        longest_first.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        longest_first.into_iter().fold(text.into(), |text, secret| text.replace(secret, HIDDEN))
    }
}

/// Hides a Secret's values, and what people and other tools may have put a secret in: annotations and variables.
pub fn object(value: &mut Value) {
    let hide = |value: &mut Value| *value = HIDDEN.into();
    match value {
        Value::Array(items) => items.iter_mut().for_each(object),
        Value::Object(fields) => {
            for (key, value) in fields {
                match (key.as_str(), value) {
                    ("data", Value::Object(data)) => data.values_mut().for_each(hide),
                    ("annotations", Value::Object(all)) => {
                        all.iter_mut()
                            .filter(|(key, _)| !key.starts_with("db.example.com/"))
                            .for_each(|(_, value)| hide(value));
                    }
                    // It is the end of the container's log.
                    ("terminated", Value::Object(end)) => end.get_mut("message").into_iter().for_each(hide),
                    ("env", Value::Array(all)) => {
                        all.iter_mut().filter_map(|variable| variable.get_mut("value")).for_each(hide)
                    }
                    ("parameters" | "appliedParameters", Value::Object(all)) => {
                        let is_secret = |name: &str| {
                            ["pass", "secret", "token", "credential", "key", "conninfo"]
                                .iter()
                                .any(|word| name.to_lowercase().contains(word))
                        };
                        all.iter_mut().filter(|(name, _)| is_secret(name)).for_each(|(_, value)| hide(value));
                    }
                    (_, value) => object(value),
                }
            }
        }
        _ => {}
    }
}

/// Keeps the lines of the agent and of the server's own processes. Of a session's line it keeps only the start.
pub fn log(log: &str) -> String {
    let kept = |line: &str| {
        let is_dated =
            line.get(..11).is_some_and(|start| start.trim_end_matches(['T', ' ']).parse::<chrono::NaiveDate>().is_ok());
        let is_postgresql = line.as_bytes().get(10) == Some(&b' ');
        let process = line.split_once("] ").and_then(|(_, rest)| rest.split_once(": ")).map(|(name, _)| name);
        let marks: &[&str] = match is_postgresql {
            true if process.is_some_and(|name| OWN_PROCESSES.contains(&name)) => {
                &["STATEMENT:  ", "DETAIL:  ", "CONTEXT:  "]
            }
            true => &[":  "],
            // MySQL quotes statements and rows in the errors of replication and of scheduled events.
            false => &["[Repl] ", "Event Scheduler: ", "\t", "Error '", "Query:"],
        };
        let cut = marks.iter().filter_map(|mark| Some(line.find(mark)? + mark.len())).min();
        // Without a date it goes on with an earlier line, or is from MySQL's query logs.
        is_dated.then(|| cut.map_or(format!("{line}\n"), |end| format!("{}{HIDDEN}\n", &line[..end])))
    };
    log.lines().filter_map(kept).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_keeps_what_the_servers_say_and_nothing_that_users_typed() {
        let log = "2026-05-01T12:00:00.1Z  INFO Fence\n\
                   2026-05-01 12:00:00.100 UTC [7] checkpointer: LOG:  checkpoint starting\n\
                   2026-05-01 12:00:00.100 UTC [9] client backend: a@app ERROR:  invalid input \"typed\"\n\
                   \ttyped\n\
                   2026-05-01 12:00:00.100 UTC [6] autovacuum worker: ERROR:  invalid input \"typed\"\n\
                   2026-05-01 12:00:00.100 UTC [8] startup: DETAIL:  typed\n\
                   2026-05-01T12:00:00.1Z\t   12 Query\tSELECT 'typed'\n\
                   2026-05-01T12:00:00.1Z 8 [ERROR] [MY-010584] [Repl] Worker 1 failed; Error 'typed' on query\n\
                   # Query_time: 3\nSELECT 'typed';\néééééé typed";
        let kept = super::log(log);
        assert!(
            !kept.contains("typed") && kept.contains("Fence\n") && kept.contains("checkpoint starting\n"),
            "{kept}"
        );
        assert_eq!(kept.matches("[hidden]").count(), 5);
        let mut pod = serde_json::json!({"lastState": {"terminated": {"exitCode": 1, "message": "typed"}}});
        super::object(&mut pod);
        assert_eq!(pod["lastState"]["terminated"], serde_json::json!({"exitCode": 1, "message": "[hidden]"}));
    }
}
