//! Waits for a long command's end, and shows each step of it on the standard error.

use std::time::{Duration, Instant};

use database_operator::api::ConditionType;
use database_operator::api::Truth;

use crate::kubectl::{Found, Kubectl};
use crate::screen::{DIM, Output, paint};
use crate::{Failure, Result};

const LOOK_EVERY: Duration = Duration::from_millis(700);
/// A stall that is over by then, such as a pod waiting for a new node, fails nothing.
pub const STALL_GRACE: Duration = Duration::from_secs(10);
/// The API server may be away for a moment.
const FAILED_LOOKS: u32 = 5;

/// How a long command ends.
#[derive(clap::Args)]
pub struct Ending {
    /// Return once it is asked for
    #[arg(long)]
    pub no_wait: bool,
    /// Stop waiting after this long, such as 90s, 10m or 2h [default: no limit]
    #[arg(long, value_parser = duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    pub output: Output,
}

pub fn duration(text: &str) -> std::result::Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "write it like 90s, 10m or 2h")
}

pub enum Progress {
    Done,
    Doing(String),
    /// It needs a person, if this lasts.
    Stalled(String),
    Failed(Failure),
}

/// What every command that changes a Database takes.
#[derive(clap::Args)]
pub struct Change {
    /// The Database
    pub name: String,
    #[command(flatten)]
    pub ending: Ending,
}

impl Ending {
    /// For a command that must see the end.
    pub fn within(timeout: Option<Duration>) -> Self {
        Self { no_wait: false, timeout, output: Output { output: None } }
    }

    /// Prints the Database for a program, or `done` for a person.
    pub fn conclude(&self, found: &Found, done: &str) -> Result {
        let asked = || format!("asked for; follow it with {}", found.command("status", "--watch"));
        self.output.print(&found.database, || if self.no_wait { asked() } else { done.into() })
    }

    /// Gives the Database as it is at the end.
    pub fn wait(
        &self,
        kubectl: &Kubectl,
        name: &str,
        stall_grace: Duration,
        mut judge: impl FnMut(&Found) -> Result<Progress>,
    ) -> Result<Found> {
        if self.no_wait {
            return kubectl.database(name);
        }
        let (started, mut shown, mut stalled_since, mut failed_looks) = (Instant::now(), String::new(), None, 0);
        loop {
            let looked = kubectl.database(name).and_then(|found| Ok((judge(&found)?, found)));
            failed_looks = if looked.is_ok() { 0 } else { failed_looks + 1 };
            let (doing, hint) = match looked {
                Ok((Progress::Done, found)) => return Ok(found),
                Ok((Progress::Failed(failure), _)) => return Err(failure),
                Ok((Progress::Doing(doing), found)) => {
                    stalled_since = None;
                    (doing, found.command("status", "--watch"))
                }
                Ok((Progress::Stalled(why), found)) => {
                    if stalled_since.get_or_insert_with(Instant::now).elapsed() >= stall_grace {
                        return Err(Failure::new(why, found.command("status", "")));
                    }
                    (why, found.command("status", "--watch"))
                }
                Err(failure) if failed_looks >= FAILED_LOOKS => return Err(failure),
                Err(failure) => (failure.message, "try again when the cluster answers".into()),
            };
            if self.timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
                return Err(Failure::new(format!("it isn't done in time: {doing}"), hint));
            }
            if doing != shown {
                anstream::eprintln!("{} {doing}", paint(DIM, format!("{:>4}s", started.elapsed().as_secs())));
                shown = doing;
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }
}

/// `Done` once the Database is `Ready`.
pub fn readiness(found: &Found) -> Progress {
    let status = &found.status;
    match status.condition(ConditionType::Ready).filter(|_| found.is_current()) {
        None if status.conditions.is_empty() => Progress::Stalled("no operator has taken it up".into()),
        None => Progress::Doing("waiting for the operator".into()),
        Some(ready) if ready.status == Truth::True => Progress::Done,
        Some(ready) if status.is(ConditionType::Stalled) => Progress::Stalled(ready.message.clone()),
        Some(ready) => Progress::Doing(format!("{:?}: {}", status.phase, ready.message)),
    }
}
