//! Reaches the cluster by running kubectl, so that its flags, its configuration and its logins all hold here too.

use std::io::Write;
use std::process::{Command, Stdio};

use database_operator::api::ConditionType;
use database_operator::api::names::Names;
use database_operator::api::{Condition, Database, DatabaseStatus};
use kube::api::ObjectList;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Failure, Result};

pub const DATABASES: &str = "databases.db.example.com";

macro_rules! flags {
    ($($field:ident $flag:literal $($short:literal)? : $help:literal),* $(,)?) => {
        #[derive(Default, clap::Args)]
        #[command(next_help_heading = "As in kubectl")]
        pub struct Kubectl {
            $(
                #[arg(long = $flag, $(short = $short,)? global = true, help = $help, hide = $help.is_empty())]
                $field: Vec<String>,
            )*
            #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
            insecure_skip_tls_verify: Option<bool>,
        }

        impl Kubectl {
            fn flags(&self) -> Vec<String> {
                let given = [$(($flag, &self.$field)),*].into_iter();
                let given = given.flat_map(|(flag, values)| values.iter().map(move |value| format!("--{flag}={value}")));
                given.chain(self.insecure_skip_tls_verify.map(|skip| format!("--insecure-skip-tls-verify={skip}"))).collect()
            }
        }
    };
}

flags! {
    namespace "namespace" 'n': "The Database's namespace",
    context "context": "The context of the kubeconfig",
    kubeconfig "kubeconfig": "The kubeconfig. kubectl's other flags for the connection work too",
    cluster "cluster": "",
    kubeconfig_user "user": "",
    server "server" 's': "",
    token "token": "",
    as_user "as": "",
    as_group "as-group": "",
    as_uid "as-uid": "",
    certificate_authority "certificate-authority": "",
    client_certificate "client-certificate": "",
    client_key "client-key": "",
    tls_server_name "tls-server-name": "",
    cache_dir "cache-dir": "",
    request_timeout "request-timeout": "",
}

impl Kubectl {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command.args(self.flags()).args(arguments);
        command
    }

    pub fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        let spawned =
            self.command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(cannot_run)?;
        // If it has ended already, its own error says why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input));
        let output = child.wait_with_output()?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Err(explain(&String::from_utf8_lossy(&output.stderr)))
    }

    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        self.feed(arguments, &[])
    }

    /// `None` if there is no such object.
    pub fn get<K: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<K>> {
        let text = self.text(&["get", kind, "--ignore-not-found", "--output=json", "--", name])?;
        Ok((!text.trim().is_empty()).then(|| serde_json::from_str(&text)).transpose()?)
    }

    pub fn list<K: DeserializeOwned + Clone>(&self, kinds: &str, selector: &str) -> Result<Vec<K>> {
        let text = self.text(&["get", kinds, "--selector", selector, "--output=json"])?;
        Ok(serde_json::from_str::<ObjectList<K>>(&text)?.items)
    }

    pub fn database_names(&self) -> Result<Vec<String>> {
        let text = self.text(&["get", DATABASES, "--output=jsonpath={.items[*].metadata.name}"])?;
        Ok(text.split_whitespace().map(String::from).collect())
    }

    pub fn database(&self, name: &str) -> Result<Found> {
        if let Some(database) = self.get::<Database>(DATABASES, name)? {
            let status = database.status.clone().unwrap_or_default();
            return Ok(Found { names: Names::of(&database.metadata), status, database });
        }
        let message = format!("there is no Database {name} in this namespace");
        Err(match self.database_names().unwrap_or_default().as_slice() {
            [] => Failure::new(message, "name its namespace with -n; kubectl get databases -A lists them all"),
            known => Failure::unknown(message, name, known),
        })
    }

    pub fn patch(&self, name: &str, patch: &Value) -> Result {
        self.text(&["patch", DATABASES, name, "--type=merge", "--patch", &patch.to_string()]).map(drop)
    }

    /// Ends this process with the exit code of kubectl, which gets the terminal.
    pub fn hand_over(&self, arguments: &[&str]) -> Result {
        Err(cannot_run(std::os::unix::process::CommandExt::exec(&mut self.command(arguments))))
    }
}

fn cannot_run(error: std::io::Error) -> Failure {
    Failure::new(format!("can't run kubectl: {error}"), "put kubectl on the PATH")
}

fn explain(said: &str) -> Failure {
    // Its log comes before its verdict.
    let is_log =
        |line: &&str| line.starts_with("Warning:") || line.get(1..5).is_some_and(|date| date.parse::<u16>().is_ok());
    let message = said.lines().filter(|line| !is_log(line)).collect::<Vec<_>>().join(" ");
    // kubectl gives its failures no code, so a hint can only go by its words.
    let unreachable = "check --context and --kubeconfig, and that the cluster is up";
    let hints = [
        ("doesn't have a resource type", "install the operator's chart, or choose another cluster with --context"),
        ("(Forbidden)", "docs/plugin.md lists the permissions that each command needs"),
        ("Unable to connect to the server", unreachable),
        ("The connection to the server", unreachable),
        ("dial tcp", unreachable),
        ("context", "kubectl config get-contexts lists them"),
    ];
    let hint = hints.iter().find(|(sign, _)| message.contains(sign)).map(|(_, hint)| hint.to_string());
    Failure { message: message.trim_start_matches("error: ").into(), hint }
}

/// A Database as it was read.
pub struct Found {
    pub names: Names,
    pub database: Database,
    pub status: DatabaseStatus,
}

impl Found {
    /// Whether the condition tells of an election that a forced promotion could end.
    pub fn is_about_blocked_election(&self, condition: &Condition) -> bool {
        let available = self.status.condition(ConditionType::Available);
        self.status.blocked.is_some() && available.is_some_and(|available| available.reason == condition.reason)
    }

    /// A condition's message, without the advice to write an annotation, which `promote` does for a person.
    pub fn message_of(&self, condition: &Condition) -> String {
        let blocked = self.status.blocked.as_ref().filter(|_| self.is_about_blocked_election(condition));
        blocked.map_or(&condition.message, |blocked| &blocked.message).clone()
    }

    /// Whether the status describes the spec as it is.
    pub fn is_current(&self) -> bool {
        Some(self.status.observed_generation) == self.database.metadata.generation
    }

    /// A command of ours for this Database, as a person would type it.
    pub fn command(&self, verb: &str, rest: &str) -> String {
        let Names { namespace, name } = &self.names;
        ["kubectl db", verb, name, rest, "-n", namespace]
            .iter()
            .filter(|word| !word.is_empty())
            .copied()
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Takes a member's pod or its number, and gives the pod.
    pub fn member(&self, given: &str) -> Result<String> {
        let known: Vec<_> = self.status.members.iter().map(|member| member.name.clone()).collect();
        let pod = given.parse().map_or(given.into(), |ordinal| self.names.pod(ordinal));
        let message = format!("{} has no member {given}", self.names.name);
        if known.contains(&pod) { Ok(pod) } else { Err(Failure::unknown(message, given, &known)) }
    }

    /// Fails if the operator would leave a request undone.
    pub fn check_awake(&self) -> Result {
        if self.database.spec.hibernate {
            return Err(Failure::new(format!("{} hibernates", self.names.name), self.command("resume", "")));
        }
        self.check_not_paused()
    }

    pub fn check_not_paused(&self) -> Result {
        let paused = || {
            Failure::new(
                format!("{} is paused, so the operator does nothing for it", self.names.name),
                "set spec.paused to false",
            )
        };
        if self.database.spec.paused { Err(paused()) } else { Ok(()) }
    }
}
