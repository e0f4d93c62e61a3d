//! A real reader of a change stream: psycopg2, or mysql-replication.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use database_operator::util::{Task, lock};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::sql::Target;
use super::{eventually, local};

pub struct Consumer {
    process: Child,
    lines: Arc<Mutex<Vec<String>>>,
    _reading: Task,
}

impl Consumer {
    /// `secret` has the keys of a stream's Secret, and `hosts`. Returns once it reads.
    pub async fn start(secret: Value) -> Self {
        let applications = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/applications");
        let installing = std::fs::File::create(local::tools().join("consumers.lock")).unwrap();
        installing.lock().unwrap();
        assert!(std::process::Command::new(applications.join("install")).arg("consumers").status().unwrap().success());
        drop(installing);
        let mut command = Command::new(local::tools().join("consumers/bin/python"));
        command.arg(applications.join("consumer.py")).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let (mut process, lines) = (command.spawn().unwrap(), Arc::new(Mutex::new(Vec::new())));
        process.stdin.take().unwrap().write_all(secret.to_string().as_bytes()).await.unwrap();
        let (mut output, heard) = (BufReader::new(process.stdout.take().unwrap()).lines(), Arc::clone(&lines));
        let reading = Task::spawn(async move {
            while let Ok(Some(line)) = output.next_line().await {
                lock(&heard).push(line);
            }
        });
        let consumer = Self { process, lines, _reading: reading };
        eventually("the consumer reads", 60, async || consumer.has_said("ready")).await;
        consumer
    }

    pub fn has_said(&self, text: &str) -> Result<(), Option<String>> {
        if lock(&self.lines).iter().any(|line| line.contains(text)) { Ok(()) } else { Err(self.last_error()) }
    }

    fn last_error(&self) -> Option<String> {
        lock(&self.lines).iter().rfind(|line| line.starts_with("error")).cloned()
    }

    pub fn freeze(&self, is_frozen: bool) {
        let signal = if is_frozen { Signal::SIGSTOP } else { Signal::SIGCONT };
        kill(Pid::from_raw(self.process.id().unwrap().cast_signed()), signal).unwrap();
    }

    /// The first column of each row that was inserted into `table`.
    pub fn inserted(&self, table: &str) -> BTreeSet<String> {
        lock(&self.lines)
            .iter()
            .filter_map(|line| line.strip_prefix(table)?.strip_prefix(' ').map(String::from))
            .collect()
    }

    /// Nobody writes any more. Gives how many rows there are.
    pub async fn assert_has_exactly(&self, server: &Target, table: &str) -> usize {
        let stored: BTreeSet<_> =
            server.run(&format!("SELECT id FROM {table}")).await.unwrap().lines().map(String::from).collect();
        eventually("no event is missing", 120, async || match stored.difference(&self.inserted(table)).count() {
            0 => Ok(()),
            missing => Err((missing, stored.len(), self.last_error())),
        })
        .await;
        assert_eq!(
            self.inserted(table).difference(&stored).collect::<Vec<_>>(),
            [""; 0],
            "these commits were discarded"
        );
        stored.len()
    }
}
