//! A group's backups: the real Job and the real restore, run by hand.

use std::fs;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use database_operator::backup::access::{ARCHIVE_FILE, Destination, Keys, RestoreSource, StoreAddress, Target};
use database_operator::backup::catalog::Catalog;
use database_operator::backup::report::Report;
use database_operator::backup::store::Store;
use database_operator::protocol::{ArchiveState, RestoreState};
use database_operator::tls::Holder;
use database_operator::util::write_atomically;
use serde_json::json;
use tokio::process::Command;

use super::group::Group;
use super::{eventually, local};

/// What `age-keygen` writes.
pub async fn new_identity() -> String {
    keygen(&[]).await
}

pub async fn keygen(flags: &[&str]) -> String {
    String::from_utf8(Command::new(local::store_tools().join("age-keygen")).args(flags).output().await.unwrap().stdout)
        .unwrap()
}

#[derive(Clone)]
pub struct Vault(pub Destination);

impl Vault {
    pub fn new(place: StoreAddress, keys: Keys) -> Self {
        Self(Destination {
            place,
            database: "test/m".into(),
            archive: "archive".into(),
            keys,
            parameters: Default::default(),
        })
    }

    /// In a directory that lasts as long as the group.
    pub fn beside(group: &Group, keys: Keys) -> Self {
        Self::new(StoreAddress::Directory(group.workspace.path().join("claim")), keys)
    }

    pub fn store(&self) -> Store {
        Store::open(&self.0.place, format!("test/m/{}", self.0.archive), "unused".as_ref()).unwrap()
    }

    pub async fn catalog(&self) -> Catalog {
        Catalog::load(&self.store()).await.unwrap()
    }

    pub fn origin(&self, target: Target) -> RestoreSource {
        let Destination { place, database, keys, parameters, .. } = self.0.clone();
        RestoreSource { place, database, archive: None, keys, target, parameters }
    }

    /// Has the group's primaries archive here.
    pub fn attach(&self, group: &Group) {
        let keys = Keys { identities: Vec::new(), ..self.0.keys.clone() };
        publish(&group.store_dir().join(ARCHIVE_FILE), json!(Destination { keys, ..self.0.clone() }));
    }

    pub fn job(&self, group: &Group) -> (Command, PathBuf) {
        let (access, report) = (group.workspace.path().join("job.json"), group.workspace.path().join("report"));
        publish(&access, json!(self.0));
        let hosts: Vec<_> = group.addresses.values().map(ToString::to_string).collect();
        let mut command = group.command("backup", "job", Holder::Backup);
        command.args(["--hosts", &hosts.join(","), "--retention-days", "7", "--archive-seconds", "0"]);
        command.arg("--access").arg(access).arg("--report").arg(&report);
        (command, report)
    }

    pub async fn try_back_up(&self, group: &Group) -> Report {
        let (mut command, file) = self.job(group);
        let succeeded = command.status().await.unwrap().success();
        let report: Report = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        assert_eq!(succeeded, report.error.is_none());
        report
    }

    /// Gives its name.
    pub async fn back_up(&self, group: &Group) -> String {
        let report = self.try_back_up(group).await;
        assert!(
            report.error.is_none() && report.unsound_logs.is_none() && report.backups[0].verified,
            "{report:?}\n{}",
            group.log("job")
        );
        report.backups[0].name.clone()
    }
}

pub fn publish(file: &Path, contents: serde_json::Value) {
    write_atomically(file, contents.to_string()).unwrap();
    local::hand_over(file);
}

pub fn restore_command(group: &Group, origin: &RestoreSource) -> Command {
    let access = group.workspace.path().join("origin.json");
    publish(&access, json!(origin));
    let mut command = group.command("restore", "restore", Holder::Member);
    command.arg("--access").arg(access);
    command
}

/// Restores on the group's engine, without starting a member on it. Gives the backup's name, or the problem.
pub async fn try_restore(group: &Group, origin: &RestoreSource) -> Result<String, String> {
    let mut command = restore_command(group, origin);
    let output = command.stdout(std::process::Stdio::piped()).spawn().unwrap().wait_with_output().await.unwrap();
    let state: RestoreState =
        serde_json::from_str(str::from_utf8(&output.stdout).unwrap().lines().last().unwrap()).unwrap();
    assert_eq!(output.status.success(), state.problem.is_none());
    state.problem.map_or_else(|| Ok(state.backup.unwrap()), Err)
}

/// Waits for the primary to say so. Each new record has it archive at once, which spares the test its interval.
pub async fn await_archive(group: &Group, what: &str, check: impl Fn(&ArchiveState) -> bool) -> ArchiveState {
    let mut nudged = None::<std::time::Instant>;
    eventually(what, 90, async || {
        if nudged.is_none_or(|at| at.elapsed().as_secs() >= 3) {
            group.cluster.lock().unwrap().record.as_mut().unwrap().size = 0;
            nudged = Some(std::time::Instant::now());
        }
        let state = group.state(group.primary()).archive;
        state.clone().filter(&check).ok_or(state)
    })
    .await
}

pub async fn await_window_past(group: &Group, time: DateTime<Utc>) -> ArchiveState {
    let covers = |state: &ArchiveState| state.window.is_some_and(|window| window.to > time);
    await_archive(group, "the window covers it", covers).await
}
