//! `logs`.

use database_operator::api::names::{BACKUP, COMPONENT_LABEL, SERVER_CONTAINER};

use crate::kubectl::Kubectl;
use crate::{Failure, Result};

#[derive(clap::Args)]
pub struct Options {
    /// The Database
    name: String,
    /// A pod, or its number [default: every member]
    member: Option<String>,
    /// Print the backup Jobs' logs instead
    #[arg(long, conflicts_with = "member")]
    backups: bool,
    /// Go on printing
    #[arg(long, short)]
    follow: bool,
    /// Those of the container before its last restart
    #[arg(long, short)]
    previous: bool,
    /// Only this many lines of each pod
    #[arg(long)]
    tail: Option<u32>,
    /// Only the last stretch, such as 10m
    #[arg(long, value_parser = crate::waiting::duration)]
    since: Option<std::time::Duration>,
}

pub fn run(kubectl: &Kubectl, options: &Options) -> Result {
    let found = kubectl.database(&options.name)?;
    let (selector, container) = if options.backups {
        (format!("{},{COMPONENT_LABEL}={BACKUP}", found.names.selector()), BACKUP)
    } else {
        (found.names.member_selector(), SERVER_CONTAINER)
    };
    let mut words = vec![
        format!("--container={container}"),
        format!("--follow={}", options.follow),
        format!("--previous={}", options.previous),
        format!("--tail={}", options.tail.map_or(-1, i64::from)),
    ];
    words.extend(options.since.map(|since| format!("--since={}s", since.as_secs())));
    match &options.member {
        Some(member) => words.push(found.member(member)?),
        None if kubectl.text(&["get", "pods", "--selector", &selector, "--output=name"])?.is_empty() => {
            let hint = if options.backups {
                "a backup's pod stays for an hour after its end".into()
            } else {
                found.command("status", "")
            };
            return Err(Failure::new(format!("{} has no such pod just now", options.name), hint));
        }
        // A member that is down must not hide the others.
        None => words.extend([
            format!("--selector={selector}"),
            "--prefix".into(),
            "--ignore-errors".into(),
            "--max-log-requests=10".into(),
        ]),
    }
    kubectl.hand_over(&["logs"].into_iter().chain(words.iter().map(String::as_str)).collect::<Vec<_>>())
}
