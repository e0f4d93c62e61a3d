//! `import`: shows a Database's import until it needs a person, and cuts over when told to.

use std::io::{BufRead, IsTerminal};

use chrono::{TimeDelta, Utc};
use database_operator::api::ConditionType;
use database_operator::api::names::RETRY_IMPORT_ANNOTATION;
use database_operator::protocol::{ImportState, ImportStep};
use serde_json::json;

use crate::kubectl::{Found, Kubectl};
use crate::screen::{DOUBTFUL, bytes, paint, span};
use crate::waiting::{Progress, STALL_GRACE, readiness};
use crate::{Change, Failure, Result};

const BAR_WIDTH: i64 = 24;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    change: Change,
    /// Once the copy is proven, close the source for good and open this Database [default: ask, on a terminal]
    #[arg(long)]
    cutover: bool,
    /// Throw the copy away, and make it again
    #[arg(long)]
    retry: bool,
}

pub fn run(kubectl: &Kubectl, options: &Options) -> Result {
    let Change { name, ending } = &options.change;
    let before = kubectl.database(name)?;
    if before.database.spec.import.is_none() {
        let hint =
            "create a new Database with spec.import.secretRef, whose Secret has the source's URI under the key uri";
        return Err(Failure::new(format!("{name} imports nothing"), hint));
    }
    if options.retry {
        kubectl.patch(name, &json!({"metadata": {"annotations": {RETRY_IMPORT_ANNOTATION: Utc::now()}}}))?;
    }
    let follow = || ending.wait(kubectl, name, STALL_GRACE * 2, |found| Ok(progress(found)));
    let cut_over = || kubectl.patch(name, &json!({"spec": {"import": {"cutover": true}}}));
    if options.cutover {
        cut_over()?;
    }
    let mut found = follow()?;
    for note in found.status.import.iter().flat_map(|import| &import.attention) {
        anstream::eprintln!("{} {note}", paint(DOUBTFUL, "note:"));
    }
    if awaits_cutover(&found) && !ending.no_wait && is_confirmed()? {
        cut_over()?;
        found = follow()?;
    }
    let done = match awaits_cutover(&found) {
        true => {
            format!("the copy is proven, and follows; when you are ready, run {}", found.command("import", "--cutover"))
        }
        false => format!("{name} has the data; give your applications the Secret {}", found.names.credentials_secret()),
    };
    ending.conclude(&found, &done)
}

fn awaits_cutover(found: &Found) -> bool {
    found.status.import.as_ref().is_some_and(|import| import.step == ImportStep::Following)
        && found.database.spec.import.as_ref().is_some_and(|import| !import.cutover)
}

fn is_confirmed() -> Result<bool> {
    let input = std::io::stdin();
    if !input.is_terminal() {
        return Ok(false);
    }
    anstream::eprint!("The copy is proven. A cutover closes the source for good. Type yes to cut over now: ");
    Ok(input.lock().lines().next().transpose()?.is_some_and(|answer| answer.trim().eq_ignore_ascii_case("yes")))
}

fn progress(found: &Found) -> Progress {
    match found.status.import.as_ref().filter(|_| found.is_current() && !found.status.is(ConditionType::Stalled)) {
        _ if awaits_cutover(found) => Progress::Done,
        Some(import) if import.step != ImportStep::Completed => Progress::Doing(line(import)),
        _ => readiness(found),
    }
}

pub fn line(import: &ImportState) -> String {
    let ImportState { step, message, tables, tables_copied, .. } = import;
    if *step == ImportStep::Copying && import.bytes > 0 {
        let filled = import.bytes_copied * BAR_WIDTH / import.bytes;
        let bar: String = (0..BAR_WIDTH).map(|cell| if cell < filled { '#' } else { '-' }).collect();
        let left = import
            .seconds_left
            .map(|seconds| format!(", {} left", span(TimeDelta::seconds(seconds))))
            .unwrap_or_default();
        let (done, all) = (bytes(import.bytes_copied as f64), bytes(import.bytes as f64));
        return format!("Copying [{bar}] {tables_copied} of {tables} tables, {done} of {all}{left}");
    }
    let lag = import.lag_seconds.map(|seconds| format!(" ({} behind)", span(TimeDelta::seconds(seconds))));
    format!("{step:?}{}: {message}", lag.unwrap_or_default())
}
