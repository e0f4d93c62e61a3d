//! Rehearses a major upgrade on a fresh backup, in two containers of one pod.
//!
//! The first has the old image. It takes the backup, verifies it, and keeps the copy. The second has the new image,
//! upgrades that copy, and tells the operator what it found.

use std::path::PathBuf;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::access::{self, Destination, Keys, StoreAddress};
use super::{Error, Result, job};
use crate::api::{Engine, Rehearsal, VersionChange};
use crate::engine::process::kill_strays;
use crate::engine::upgrade::{Defaults, Rehearse};
use crate::engine::{Paths, Server, Tuning, on_engine};
use crate::protocol::{Objection, Parameters};
use crate::util::{remove_path, some_of, truncate};

/// The variable of the environment that has the `Script`.
pub const SCRIPT_VARIABLE: &str = "REHEARSAL";
/// For the logs that a member writes until its first checkpoint.
const SPARE_BYTES: u64 = 64 << 20;
/// Kubernetes keeps 4 KiB of a termination message.
const LONGEST_NOTE: usize = 550;
const LONGEST_REFUSAL: usize = 900;

/// What the members' servers would be given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Script {
    /// The old server's version.
    pub from: String,
    pub storage_bytes: u64,
    pub memory_bytes: Option<u64>,
    pub libraries: Vec<String>,
    /// Those that the new servers start with, and those that the spec has for them.
    pub parameters: Parameters,
    pub later_parameters: Parameters,
}

/// The second container's termination message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Passed {
        version: String,
        rehearsal: Rehearsal,
    },
    /// With the cause and the cure.
    Refused(String),
}

#[derive(Clone, Debug, clap::Args)]
pub struct CopyOptions {
    /// What the members' servers would be given, as JSON
    #[arg(long, env = SCRIPT_VARIABLE, value_parser = parse)]
    script: Script,
    /// The Database has no store, so the backup is kept nowhere
    #[arg(long)]
    no_store: bool,
    #[command(flatten)]
    backup: job::Options,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The engine on this image
    #[arg(long)]
    engine: Engine,
    /// What the members' servers would be given, as JSON
    #[arg(long, env = SCRIPT_VARIABLE, value_parser = parse)]
    script: Script,
    /// The file that gets the verdict, as JSON
    #[arg(long)]
    report: PathBuf,
    #[command(flatten)]
    paths: Paths,
}

fn parse(json: &str) -> serde_json::Result<Script> {
    serde_json::from_str(json)
}

impl Script {
    fn tuning(&self, parameters: &Parameters) -> Tuning {
        let (parameters, libraries) = (parameters.clone(), self.libraries.clone());
        Tuning {
            storage_bytes: self.storage_bytes,
            memory_bytes: self.memory_bytes,
            parameters,
            libraries,
            ..Tuning::default()
        }
    }
}

fn defaults_file(paths: &Paths) -> PathBuf {
    paths.volume.join("defaults.json")
}

pub async fn prepare(CopyOptions { script, no_store, backup }: CopyOptions) -> Result<()> {
    let (paths, tuning) = (&backup.paths, script.tuning(&script.parameters));
    let own_store = paths.volume.join("store");
    let destination = match no_store {
        false => access::require(&backup.access).map_err(Error::from),
        true => Ok(Destination {
            place: StoreAddress::Directory(own_store.clone()),
            database: "rehearsal".into(),
            archive: "copy".into(),
            keys: Keys::default(),
            parameters: script.parameters.clone(),
        }),
    };
    let preparing = async {
        job::run_to(&backup, destination, Some(paths.data())).await?;
        let defaults = on_engine!(backup.engine, paths, |server| { server }.prepare_rehearsal(&tuning).await?);
        Ok(std::fs::write(defaults_file(paths), serde_json::json!(defaults).to_string())?)
    };
    let result: Result<()> = preparing.await;
    remove_path(&own_store)?;
    if result.is_err() {
        clear(paths)?;
    }
    result
}

/// A refusal is no failure of this program, since another try would end in the same way.
pub async fn run(options: Options) -> Result<()> {
    let verdict = on_engine!(options.engine, &options.paths, |server| rehearse(server, &options).await);
    clear(&options.paths)?;
    let verdict =
        verdict.unwrap_or_else(|error| Verdict::Refused(truncate(&error.to_string(), LONGEST_REFUSAL).into()));
    tracing::info!("{verdict:?}");
    Ok(std::fs::write(&options.report, serde_json::json!(verdict).to_string())?)
}

/// The copy is not encrypted, and the volume outlasts this program.
fn clear(paths: &Paths) -> std::io::Result<()> {
    [paths.converted(), paths.data(), paths.upgrade()].iter().try_for_each(|directory| {
        kill_strays(directory);
        remove_path(directory)
    })
}

async fn rehearse(
    mut server: impl Server + Rehearse,
    Options { engine, script, paths, .. }: &Options,
) -> Result<Verdict> {
    let version = server.version().to_owned();
    match engine.version_change(&version, &script.from) {
        VersionChange::Upgrade => {}
        VersionChange::Skips(series) => {
            return Ok(Verdict::Refused(format!("the image has {version}; upgrade to {series} first")));
        }
        _ => return Ok(Verdict::Refused(format!("the image has {version}; set spec.image to one of the new version"))),
    }
    if let Some(objection) = server.check(script.tuning(&script.later_parameters)).await? {
        return Ok(refuse_parameter(objection, "correct or remove it"));
    }
    if script.parameters != script.later_parameters
        && let Some(objection) = server.check(script.tuning(&script.parameters)).await?
    {
        return Ok(refuse_parameter(objection, "first change it in an edit that the old version accepts"));
    }

    let began = Instant::now();
    let mut findings = server.rehearse(&script.tuning(&script.parameters)).await?;
    let seconds = i32::try_from(began.elapsed().as_secs() + 1).unwrap_or(i32::MAX);
    let old: Defaults = serde_json::from_slice(&std::fs::read(defaults_file(paths))?).map_err(std::io::Error::other)?;
    findings.attention.extend(notes_on_parameters(script, &old, &findings.defaults));
    let attention = findings.attention.iter().map(|note| truncate(note, LONGEST_NOTE).into()).collect();
    let needs_bytes = (findings.written_bytes + SPARE_BYTES).cast_signed();
    Ok(Verdict::Passed { version, rehearsal: Rehearsal { seconds, needs_bytes, attention } })
}

fn refuse_parameter(Objection { name, problem }: Objection, cure: &str) -> Verdict {
    let field = name.map_or("spec.parameters".into(), |name| format!("spec.parameters.{name}"));
    Verdict::Refused(format!("{field} doesn't suit the new version ({problem}); {cure}"))
}

fn notes_on_parameters(script: &Script, old: &Defaults, new: &Defaults) -> impl Iterator<Item = String> {
    let is_new = |(name, value): &(&String, &String)| script.parameters.get(*name) != Some(value);
    let later = some_of(script.later_parameters.iter().filter(is_new).map(|(name, _)| name.clone()));
    let changed = old.iter().filter(|(name, _)| !script.later_parameters.contains_key(*name));
    let changed = changed.filter(|(name, before)| new.get(*name).is_some_and(|after| after != *before));
    let changed: Vec<_> = changed.map(|(name, _)| name.as_str()).collect();
    let later = later.map(|names| format!("these parameters take effect after the upgrade: {names}"));
    let changed =
        (!changed.is_empty()).then(|| format!("these parameters have other defaults: {}", changed.join(", ")));
    later.into_iter().chain(changed)
}
