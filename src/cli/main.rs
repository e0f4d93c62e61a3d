//! `kubectl db`: the command line, and how a failure is shown.

mod backups;
mod complete;
mod connect;
mod dump;
mod failure;
mod import;
mod interrupt;
mod kubectl;
mod logs;
mod power;
mod primary;
mod redact;
mod report;
mod restore;
mod screen;
mod status;
mod waiting;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use failure::{Failure, Result};
use kubectl::Kubectl;
use screen::{BAD, DIM, paint};
use waiting::Change;

/// See and run replicated PostgreSQL and MySQL databases.
#[derive(Parser)]
#[command(name = "kubectl-db", bin_name = "kubectl db", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    kubectl: Kubectl,
}

#[derive(Subcommand)]
enum Command {
    /// Show the members, roles, lag, disks and backups, and what to do next
    Status(status::Options),
    /// Open the engine's own client
    Connect(connect::Options),
    /// Take a backup now
    Backup(Change),
    /// List the latest backups, and the moments that can be restored
    Backups(backups::Options),
    /// Restore a Database's backups into a new Database
    Restore(restore::Options),
    /// Dump one database or table as it was at some moment, by way of a temporary restore
    Dump(dump::Options),
    /// Follow a Database's import, and cut over
    Import(import::Options),
    /// Make a replica the primary, losing nothing
    Switchover(primary::Switchover),
    /// Make a member the primary when no safe failover is possible. This can lose commits
    Promote(primary::Promote),
    /// Replace the pods one at a time
    Restart(Change),
    /// Open a maintenance window now, for the changes that wait
    Maintain(Change),
    /// Stop all members, and keep the data
    Hibernate(Change),
    /// Wake a Database that hibernates
    Resume(Change),
    /// Print the members' logs
    Logs(logs::Options),
    /// Write an archive for support, with no secret in it
    Report(report::Options),
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    if let Some(("__complete", words)) = words.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        complete::run(Cli::command(), words);
        return ExitCode::SUCCESS;
    }
    let (failure, code) = match Cli::try_parse().map(run) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(failure)) => (failure, 1),
        Err(error) if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            error.exit()
        }
        Err(error) => (misuse(&error, &words), 2),
    };
    anstream::eprintln!(
        "{} {}",
        paint(BAD, "error:"),
        failure.message.split_whitespace().collect::<Vec<_>>().join(" ")
    );
    if let Some(hint) = failure.hint {
        anstream::eprintln!("{} {hint}", paint(DIM, "hint:"));
    }
    ExitCode::from(code)
}

/// Shortens the parser's own report.
fn misuse(error: &clap::Error, words: &[String]) -> Failure {
    let text = error.to_string();
    let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    let tip = text.lines().filter_map(|line| line.trim().strip_prefix("tip: ")).find(|tip| tip.contains("similar"));
    let command = words.iter().find(|word| Command::has_subcommand(word)).map(|word| format!("{word} "));
    Failure::new(message, tip.map_or(format!("see kubectl db {}--help", command.unwrap_or_default()), String::from))
}

fn run(Cli { command, kubectl }: Cli) -> Result {
    match command {
        Command::Status(options) => status::run(&kubectl, &options),
        Command::Connect(options) => connect::run(&kubectl, &options),
        Command::Backup(change) => backups::take(&kubectl, &change),
        Command::Backups(options) => backups::list(&kubectl, &options),
        Command::Restore(options) => restore::run(&kubectl, &options),
        Command::Dump(options) => dump::run(&kubectl, &options),
        Command::Import(options) => import::run(&kubectl, &options),
        Command::Switchover(options) => primary::switch_over(&kubectl, &options),
        Command::Promote(options) => primary::promote(&kubectl, &options),
        Command::Restart(change) => power::restart(&kubectl, &change),
        Command::Maintain(change) => power::maintain(&kubectl, &change),
        Command::Hibernate(change) => power::hibernate(&kubectl, &change, true),
        Command::Resume(change) => power::hibernate(&kubectl, &change, false),
        Command::Logs(options) => logs::run(&kubectl, &options),
        Command::Report(options) => report::run(&kubectl, &options),
    }
}
