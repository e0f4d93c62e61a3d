//! Runs the archiver, the restore, the importer and a standby's programs, and puts what they say into the member's state.
//!
//! Each is a process of its own, so that its memory, its waits and its faults are not the agent's.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Options, Shared};
use crate::backup::access::{self, ARCHIVE_FILE, Destination, RESTORE_FILE};
use crate::engine::import::IMPORT_FILE;
use crate::engine::process::{Meaning, Process, kill_strays};
use crate::engine::{self, Paths, Result};
use crate::protocol::{
    ArchiveState, ExitReport, ImportOrders, ImportState, MemberState, Record, RestoreState, StandbyOrders,
    StandbyState, StandbyStep,
};
use crate::util::{Task, lock, remove_path, write_atomically};

const CONFIRMED_FILE: &str = "archive-id";
const LOOK_EVERY: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);
/// How long a pod that is stopping waits for the last of its log to be archived.
const LAST_ROUND: Duration = Duration::from_secs(10);

fn access_file(options: &Options, name: &str) -> PathBuf {
    options.store_dir.join(name)
}

/// Where this record's logs go, if anywhere.
pub fn destination(options: &Options, record: &Record) -> Option<Destination> {
    let destination = access::read::<Destination>(&access_file(options, ARCHIVE_FILE)).ok().flatten();
    destination.filter(|destination| destination.archive == record.archive_id())
}

/// Notes which archive the operator has named to this pod. The note outlasts a restart of the container.
pub fn confirm_archive(paths: &Paths, archive_id: &str) {
    if !is_confirmed(paths, archive_id)
        && let Err(error) = write_atomically(&paths.run_dir.join(CONFIRMED_FILE), archive_id)
    {
        tracing::warn!("can't note which archive is ours: {error}");
    }
}

/// A copy of the volumes and the Secrets starts up just like its original, and would write to the original's
/// archive. Only the operator can tell the two apart, so a new pod archives once it has heard from it.
pub fn is_confirmed(paths: &Paths, archive_id: &str) -> bool {
    std::fs::read_to_string(paths.run_dir.join(CONFIRMED_FILE)).is_ok_and(|noted| noted == archive_id)
}

/// Runs one of our subcommands to its end. `feed` gets its input, and `hear` each line of its output.
async fn run<T: DeserializeOwned>(
    options: &Options,
    subcommand: &str,
    access: &Path,
    feed: impl AsyncFnOnce(ChildStdin),
    mut hear: impl FnMut(T),
) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([subcommand, "--engine", options.engine.profile().name]).arg("--access").arg(access);
    let paths = &options.paths;
    command
        .arg("--volume")
        .arg(&paths.volume)
        .arg("--run-dir")
        .arg(&paths.run_dir)
        .arg("--tls-dir")
        .arg(&paths.tls_dir);
    let report = paths.run_dir.join(format!("{subcommand}-exit.json"));
    remove_path(&report)?;
    command.arg("--exit-report").arg(&report);
    let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()), |_| Meaning::Nothing)?;
    let (input, output) = process.take_pipes()?;
    let hearing = async {
        let mut lines = BufReader::new(output).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            serde_json::from_str(&line).into_iter().for_each(&mut hear);
        }
    };
    let feeding = async {
        feed(input).await;
        std::future::pending().await
    };
    tokio::select! {
        () = hearing => {}
        () = feeding => {}
    }
    let reported = || ExitReport::parse(&std::fs::read_to_string(&report).ok()?);
    process.finish().await.map_err(|exit| reported().map_or(exit, |report| engine::Error::Unexpected(report.error)))
}

fn set<T: PartialEq>(shared: &Shared, field: fn(&mut MemberState) -> &mut Option<T>, value: Option<T>) {
    shared.state.send_if_modified(|state| {
        let differs = *field(state) != value;
        *field(state) = value;
        differs
    });
}

/// Writes each new value as a line of JSON.
async fn feed(mut input: ChildStdin, mut values: watch::Receiver<impl serde::Serialize>) {
    loop {
        let line = format!("{}\n", serde_json::json!(*values.borrow_and_update()));
        if input.write_all(line.as_bytes()).await.is_err() || values.changed().await.is_err() {
            break;
        }
    }
}

/// Imports until it is dropped.
pub struct Importer {
    orders: watch::Sender<ImportOrders>,
    _task: Task,
}

impl Importer {
    pub fn start(shared: Arc<Shared>, options: Options, orders: ImportOrders) -> Self {
        let (orders, received) = watch::channel(orders);
        let task = Task::spawn(async move {
            let tell = |state: ImportState| {
                if state.step.is_open() {
                    lock(&shared.inbox).hear_of_cutover();
                    shared.wake.notify_one();
                }
                set(&shared, |member| &mut member.import, Some(state));
            };
            loop {
                let (file, orders) = (access_file(&options, IMPORT_FILE), received.clone());
                if let Err(error) =
                    run(&options, "import", &file, async move |input| feed(input, orders).await, tell).await
                {
                    tracing::warn!("the importer stopped: {error}");
                }
                sleep(RETRY).await;
            }
        });
        Self { orders, _task: task }
    }

    pub fn order(&self, new: &ImportOrders) {
        if *self.orders.borrow() != *new {
            self.orders.send_replace(new.clone());
        }
    }
}

/// Applies the source's log until it is stopped.
pub struct Follower {
    orders: watch::Sender<StandbyOrders>,
    task: Task,
}

impl Follower {
    pub fn start(shared: Arc<Shared>, options: Options, orders: StandbyOrders) -> Self {
        let (orders, received) = watch::channel(orders);
        let task = Task::spawn(async move {
            let tell = |state: StandbyState| {
                lock(&shared.inbox).hear_of_source(state.step);
                set(&shared, |member| &mut member.standby, Some(state));
                shared.wake.notify_one();
            };
            loop {
                let (file, orders) = (access_file(&options, RESTORE_FILE), received.clone());
                let feed = async move |input| feed(input, orders).await;
                if let Err(error) = run(&options, "follow-source", &file, feed, tell).await {
                    tell(StandbyState {
                        step: StandbyStep::Failing,
                        message: Some(error.to_string()),
                        ..Default::default()
                    });
                }
                sleep(RETRY).await;
            }
        });
        Self { orders, task }
    }

    pub fn order(&self, new: StandbyOrders) {
        self.orders.send_if_modified(|sent| std::mem::replace(sent, new) != *sent);
    }

    /// Returns once its process has been killed, so that the server gets no more log after a fence.
    pub async fn stop(mut self) {
        self.task.0.abort();
        let _ = (&mut self.task.0).await;
    }
}

/// Archives until it is dropped.
pub struct Archiver {
    pub destination: Destination,
    pub record: watch::Sender<Record>,
    task: Task,
}

impl Archiver {
    pub fn start(shared: Arc<Shared>, options: Options, destination: Destination, record: Record) -> Self {
        let (record, records) = watch::channel(record);
        let location = destination.location();
        let task = Task::spawn(async move {
            let tell = |state: ArchiveState| set(&shared, |member| &mut member.archive, Some(state));
            while records.has_changed().is_ok() {
                let (records, file) = (records.clone(), access_file(&options, ARCHIVE_FILE));
                let feed = async move |input| feed(input, records).await;
                if let Err(error) = run(&options, "archive", &file, feed, tell).await {
                    tell(ArchiveState {
                        location: location.clone(),
                        problem: Some(error.to_string()),
                        ..ArchiveState::default()
                    });
                    sleep(RETRY).await;
                }
            }
        });
        Self { destination, record, task }
    }

    /// Has it archive what is left.
    pub async fn finish(mut self) {
        drop(self.record);
        if timeout(LAST_ROUND, &mut self.task.0).await.is_err() {
            tracing::warn!("stopping before the last of the log is archived");
        }
    }
}

/// Returns once restored data is staged. It starts again from nothing after a failure, and when its orders change.
/// With `standby`, the data is that of a standby's member. One that has older data gives up instead, to serve that.
pub async fn restore(shared: &Shared, options: &Options, standby: Option<&StandbyOrders>) -> Result<()> {
    let subcommand = if standby.is_some() { "copy-source" } else { "restore" };
    let file = access_file(options, RESTORE_FILE);
    let read_orders = || std::fs::read(&file).unwrap_or_default();
    let tell = |state: RestoreState| set(shared, |member| &mut member.restore, Some(state));
    loop {
        let orders = read_orders();
        let changed = async {
            while read_orders() == orders {
                sleep(LOOK_EVERY).await;
            }
        };
        let attempts = async {
            let mut failed: Option<RestoreState> = None;
            while !orders.is_empty() {
                kill_strays(&options.paths.staging());
                remove_path(&options.paths.staging())?;
                let (began, mut last) = (Instant::now(), RestoreState::default());
                // A failure stays in sight until an attempt gets further.
                let hear = |state: RestoreState| {
                    last = state;
                    let progress = |state: &RestoreState| (state.backup.is_some(), state.percent);
                    tell(failed.clone().filter(|failed| progress(&last) <= progress(failed)).unwrap_or(last.clone()));
                };
                let feed = async |input| feed(input, watch::channel(standby.cloned()).1).await;
                let Err(error) = run(options, subcommand, &file, feed, hear).await else {
                    tell(last);
                    return Ok::<_, engine::Error>(());
                };
                last.problem.get_or_insert(error.to_string());
                tell(last.clone());
                if standby.is_some() && options.paths.data().exists() {
                    return Err(error);
                }
                failed = Some(last);
                // Each attempt reads the whole backup, which may be paid for by the byte.
                sleep(RETRY.max(began.elapsed() * 4)).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            staged = attempts => return staged,
            () = changed => tell(RestoreState::default()),
        }
    }
}
