//! The command line.

use std::error::Error;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use database_operator::protocol::ExitReport;
use database_operator::{agent, api, backup, gateway, import, operator};
use tokio::runtime::{Builder, Runtime};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The form of the log
    #[arg(long, global = true, default_value = "text")]
    log_format: LogFormat,
    /// The least important messages to log: error, warn, info or debug
    #[arg(long, global = true, default_value = "info")]
    log_level: LevelFilter,
    /// If the program fails, it also writes why to this file, as JSON
    #[arg(long, global = true)]
    exit_report: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    Operator(operator::Options),
    /// Run one member's server (in a database pod)
    Agent(agent::Options),
    /// Carry clients' sessions to the members (in a gateway's pod)
    Gateway(gateway::Options),
    /// Take one backup (in a backup Job)
    Backup(backup::job::Options),
    /// Take a backup, and keep its copy for a rehearsal (in an upgrade's Job, on the old image)
    PrepareRehearsal(backup::rehearsal::CopyOptions),
    /// Upgrade that copy (in the same Job, on the new image)
    Rehearse(backup::rehearsal::Options),
    /// Copy a primary's log into the store (started by its agent)
    Archive(backup::Options),
    /// Build a first member's data from a backup (started by its agent)
    Restore(backup::Options),
    /// Build a standby's data from its source's backup (started by its agent)
    CopySource(backup::Options),
    /// Apply the source's archived log to a standby (started by its agent)
    FollowSource(backup::Options),
    /// Copy and follow another server (started by the primary's agent)
    Import(backup::Options),
    /// Let members read a backup claim (in a restore Job)
    ServeClaim(backup::store::served::Options),
    /// Copy this program into a pod's shared directory (in an init container)
    Install {
        /// The shared directory
        directory: PathBuf,
    },
    /// Print the CustomResourceDefinition
    Crd,
    /// Print every field of a Database, as Markdown
    Reference,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // Libraries log requests and statements at the lower levels, and those may hold secrets.
    let filter = Targets::new()
        .with_default(LevelFilter::WARN.min(cli.log_level))
        .with_target("database_operator", cli.log_level);
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let log = match cli.log_format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(log).with(filter).init();
    run(cli.command).unwrap_or_else(|error| {
        tracing::error!("{error}");
        let report = ExitReport { error: error.to_string() };
        if let Some(Err(error)) = cli.exit_report.map(|path| report.write(&path)) {
            tracing::warn!("can't write the exit report: {error}");
        }
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    if matches!(command, Command::Agent(_)) {
        if std::process::id() == 1 {
            return Ok(agent::reaper::supervise()?);
        }
        agent::reaper::unblock_signals()?;
    }
    let runtime = match command {
        // Handing a message from one thread to another would cost more than relaying it. More pods take more cores.
        Command::Gateway(_) => Builder::new_current_thread().enable_all().build()?,
        // Two workers are enough, and keep the memory the same on any node. One may wait for the disk.
        _ => Builder::new_multi_thread().worker_threads(2).enable_all().build()?,
    };
    let result = run_on(&runtime, command);
    // Dropping it would wait for a thread that is stuck on a store.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

fn run_on(runtime: &Runtime, command: Command) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Operator(options) => runtime.block_on(operator::run(options))?,
        Command::Agent(options) => runtime.block_on(agent::run(options))?,
        Command::Gateway(options) => runtime.block_on(gateway::run(options))?,
        Command::Backup(options) => runtime.block_on(backup::job::run(options))?,
        Command::PrepareRehearsal(options) => runtime.block_on(backup::rehearsal::prepare(options))?,
        Command::Rehearse(options) => runtime.block_on(backup::rehearsal::run(options))?,
        Command::Archive(options) => runtime.block_on(backup::archiver::run(options))?,
        Command::Restore(options) => runtime.block_on(backup::restore::run(options))?,
        Command::CopySource(options) => runtime.block_on(backup::standby::copy::run(options))?,
        Command::FollowSource(options) => runtime.block_on(backup::standby::follow::run(options))?,
        Command::Import(options) => runtime.block_on(import::run(options))?,
        Command::ServeClaim(options) => runtime.block_on(backup::store::served::run(options))?,
        Command::Install { directory } => agent::install(&directory)?,
        Command::Crd => print!("{}", api::crd::yaml()?),
        Command::Reference => print!("{}", api::reference::markdown()),
    }
    Ok(())
}
