//! Runs an engine's programs: finds them, passes on their logs, and makes sure that they end.

use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{Error, Result};
use crate::util::{lock, truncate};

const LINES_KEPT: usize = 3;
const LONGEST_LINE: u64 = 16 << 10;

/// What a line of a program's log means to us.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Nothing,
    /// It may explain an exit. Only such lines reach the status, so never one that a session caused.
    Failure,
    /// The server says that it can't go on from its own data. Sessions that log at once can splice such a line.
    Broken,
    /// The server has recovered, and should answer at once.
    Recovered,
}

#[derive(Default)]
struct Log {
    failures: VecDeque<String>,
    broken: bool,
    recovered: Option<Instant>,
}

/// A running program. Dropping it kills the program.
pub struct Process {
    name: String,
    child: Child,
    log: Arc<Mutex<Log>>,
    reader: JoinHandle<()>,
}

/// The real file of a program on the PATH, and the version that it reports.
pub async fn find(program: &'static str) -> Result<(PathBuf, String)> {
    let directories = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&directories).map(|directory| directory.join(program)).find(|path| path.is_file());
    let path = found.ok_or(Error::NotInstalled(program))?.canonicalize()?;
    let output = Command::new(&path).arg("--version").output().await?;
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let failed = || Error::Program { program: program.into(), output: String::from_utf8_lossy(&output.stderr).into() };
    Ok((path, version.ok_or_else(failed)?.into()))
}

/// Runs a tool to its end.
pub async fn run(command: &mut Command) -> Result<()> {
    Process::spawn(command.stdout(Stdio::null()), |_| Meaning::Failure)?.finish().await
}

/// Kills whatever still works in `directory`. PostgreSQL's children leave their process group, and a busy one
/// outlives its parent.
pub fn kill_strays(directory: &Path) {
    for pid in working_in(directory) {
        // It may have ended meanwhile.
        let _ = kill(pid, Signal::SIGKILL);
    }
}

/// The processes whose working directory is `directory`.
pub fn working_in(directory: &Path) -> Vec<Pid> {
    let Ok(directory) = directory.canonicalize() else { return Vec::new() };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let inside = entries.filter(|entry| entry.path().join("cwd").read_link().is_ok_and(|cwd| cwd == directory));
    inside.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect()
}

impl Process {
    pub fn spawn(command: &mut Command, meaning: fn(&str) -> Meaning) -> Result<Self> {
        let name = Path::new(command.as_std().get_program()).file_name().unwrap_or_default().to_string_lossy().into();
        let mut child = command.stderr(Stdio::piped()).process_group(0).kill_on_drop(true).spawn()?;
        let log = Arc::default();
        let reader = tokio::spawn(read_log(child.stderr.take(), Arc::clone(&log), meaning));
        Ok(Self { name, child, log, reader })
    }

    /// Its standard output, as a file that blocks.
    pub fn take_output(&mut self) -> Result<std::fs::File> {
        let pipe = self.child.stdout.take().ok_or_else(|| Error::Unexpected(format!("{} has no output", self.name)))?;
        Ok(pipe.into_owned_fd()?.into())
    }

    pub fn take_pipes(&mut self) -> Result<(ChildStdin, ChildStdout)> {
        let pipes = self.child.stdin.take().zip(self.child.stdout.take());
        pipes.ok_or_else(|| Error::Unexpected(format!("{} has no pipes", self.name)))
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub async fn exit(&mut self) {
        // An error means that there is nothing left to wait for.
        let _ = self.child.wait().await;
    }

    pub fn is_broken(&self) -> bool {
        lock(&self.log).broken
    }

    /// Whether it has said so since the last call.
    pub fn take_broken(&self) -> bool {
        std::mem::take(&mut lock(&self.log).broken)
    }

    pub fn time_since_recovery(&self) -> Option<Duration> {
        lock(&self.log).recovered.map(|at| at.elapsed())
    }

    /// Gives whether it was still there.
    pub fn signal(&self, signal: Signal) -> bool {
        self.pid().is_some_and(|pid| kill(pid, signal).is_ok())
    }

    /// Waits for its end. An error holds its last complaints.
    pub async fn finish(&mut self) -> Result<()> {
        let status = self.child.wait().await?;
        if status.success() {
            return Ok(());
        }
        if !self.reader.is_finished() {
            let _ = timeout(Duration::from_millis(50), &mut self.reader).await;
        }
        let complaints = lock(&self.log).failures.iter().map(|line| format!("; {line}")).collect::<String>();
        Err(Error::Program { program: self.name.clone(), output: format!("{status}{complaints}") })
    }

    fn pid(&self) -> Option<Pid> {
        self.child.id().map(|id| Pid::from_raw(id.cast_signed()))
    }

    /// Sends `signal`, and kills the program if it hasn't ended after `patience`.
    pub async fn stop(&mut self, signal: Signal, patience: Duration) {
        if self.signal(signal) && timeout(patience, self.exit()).await.is_err() {
            tracing::warn!("{} didn't stop within {patience:?}, and is killed", self.name);
        }
        self.kill().await;
    }

    pub async fn kill(&mut self) {
        self.kill_group();
        self.exit().await;
    }

    fn kill_group(&self) {
        if let Some(pid) = self.pid() {
            let _ = killpg(pid, Signal::SIGKILL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_group();
    }
}

async fn read_log(pipe: Option<ChildStderr>, log: Arc<Mutex<Log>>, meaning: fn(&str) -> Meaning) {
    let Some(mut pipe) = pipe.map(BufReader::new) else { return };
    let (mut line, mut at_line_start) = (Vec::new(), true);
    while (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
        let _ = std::io::stderr().write_all(&line);
        let text = String::from_utf8_lossy(&line);
        let meaning = if at_line_start { meaning(&text) } else { Meaning::Nothing };
        if meaning == Meaning::Recovered {
            lock(&log).recovered = Some(Instant::now());
        } else if meaning != Meaning::Nothing && !text.trim().is_empty() {
            let mut log = lock(&log);
            log.broken |= meaning == Meaning::Broken;
            if log.failures.len() == LINES_KEPT {
                log.failures.pop_front();
            }
            log.failures.push_back(truncate(text.trim(), 300).into());
        }
        at_line_start = line.ends_with(b"\n");
        line.clear();
    }
}
