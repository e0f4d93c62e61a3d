//! Takes a source and a target, and gives a stopped server's data in the staging directory.
//!
//! Its agent starts it, hears how it is doing, and renames the data into place.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;

use super::access::{self, RestoreSource, Target};
use super::catalog::{Catalog, Manifest, archives_with_backups};
use super::history::{History, Run};
use super::output::tell;
use super::store::Store;
use super::unpack::Unpacker;
use super::{Error, Options, Result};
use crate::api::{Engine, LOWER_CASE_NAMES};
use crate::engine::recovery::{Recoverable, Replay};
use crate::engine::{Paths, on_engine};
use crate::protocol::{Parameters, RestoreState};
use crate::util::{remove_path, sync_file_system};

pub async fn run(options: Options) -> Result<()> {
    let mut state = RestoreState::default();
    let result =
        async { on_engine!(options.engine, &options.paths, |server| restore(server, &options, &mut state).await) };
    conclude(result.await, state)
}

pub(super) fn conclude(result: Result<()>, mut state: RestoreState) -> Result<()> {
    match &result {
        Ok(()) => state.percent = 100,
        Err(error) => state.problem = Some(error.to_string()),
    }
    tell(&state);
    result
}

async fn restore(mut server: impl Recoverable, options: &Options, state: &mut RestoreState) -> Result<()> {
    let origin: RestoreSource = access::require(&options.access)?;
    let store =
        find_archive(&Store::open(&origin.place, origin.database.clone(), &options.paths.tls_dir)?, &origin).await?;
    let catalog = Catalog::load(&store).await?;
    let run = History::of(&catalog).choose(&origin.target).map_err(Error::Refused)?;
    // The operator learns from these that a backup of an earlier version needs another image.
    if run.backup.engine == options.engine {
        (state.version, state.image) = (Some(run.backup.version.clone()), run.backup.image.clone());
    }
    check_engine(run.backup, options.engine, server.version())?;
    check_creation_parameters(run.backup, &origin.parameters)?;
    state.backup = Some(run.backup.name.clone());
    state.target = Some(match (&origin.target, run.pieces.is_empty()) {
        (Target::Time(time), _) => format!("the commits before {}", time.to_rfc3339()),
        (_, true) => "the backup alone".into(),
        (_, false) => "the backup and all the logs after it".into(),
    });

    let unpacker = Unpacker { store, keys: origin.keys, progress: Default::default() };
    let before = if let Target::Time(time) = origin.target { Some(time) } else { None };
    let needed = run.pieces.iter().filter(|piece| before.is_none_or(|time| piece.time < time));
    let total = run.backup.size + needed.map(|piece| piece.size).sum::<u64>();
    let building = build(&mut server, &unpacker, &run, before, &origin.parameters, &options.paths);
    with_progress(building, &unpacker, total, state).await?;
    // Nothing so far was synced, which is quicker. The agent's rename must not reach the disk before the data.
    Ok(sync_file_system(&options.paths.staging())?)
}

/// Tells how much of `total` bytes the `work` has read.
pub(super) async fn with_progress(
    work: impl Future<Output = Result<()>>,
    unpacker: &Unpacker,
    total: u64,
    state: &mut RestoreState,
) -> Result<()> {
    // Each change is a write to the API server.
    let percent =
        || u8::try_from(unpacker.progress.load(Ordering::Relaxed) * 20 / total.max(1)).unwrap_or(19).min(19) * 5;
    let reporting = async {
        loop {
            tell(&RestoreState { percent: percent(), ..state.clone() });
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let result = tokio::select! {
        result = work => result,
        never = reporting => never,
    };
    state.percent = percent();
    result
}

/// Leaves the data in the staging directory.
pub(super) async fn build(
    server: &mut impl Recoverable,
    unpacker: &Unpacker,
    run: &Run<'_>,
    before: Option<chrono::DateTime<chrono::Utc>>,
    parameters: &Parameters,
    paths: &Paths,
) -> Result<()> {
    let data = paths.staging();
    remove_path(&data)?;
    tracing::info!("unpacking the backup {}", run.backup.name);
    unpacker.backup(run.backup, &data).await?;
    tracing::info!("recovering, with {} pieces of log", run.pieces.len());
    let pieces = &[&run.earlier[..], &run.pieces].concat();
    let fetch = |index: usize| {
        async move {
            remove_path(&paths.scratch())?;
            unpacker.file(&pieces[index].file(), &paths.scratch()).await?;
            Ok(paths.scratch())
        }
        .boxed_local()
    };
    let spans = pieces.iter().map(|piece| piece.from..piece.to).collect();
    let first = run.earlier.len();
    let with_target = before.and_then(|time| run.pieces.iter().position(|piece| piece.time >= time));
    let last = with_target.map_or(pieces.len().saturating_sub(1), |index| first + index);
    let replay = Replay { spans, first, last, from: run.backup.from, before, fetch: &fetch };
    server.restore(&data, (!run.pieces.is_empty()).then_some(replay), parameters).await?;
    remove_path(&paths.scratch())?;
    Ok(())
}

async fn find_archive(database: &Store, origin: &RestoreSource) -> Result<Store> {
    let source = &origin.database;
    let archives = archives_with_backups(database, origin.archive.as_deref()).await?;
    match (Vec::from_iter(archives).as_slice(), &origin.archive) {
        ([archive], _) => Ok(database.within(archive)),
        ([], archive) => Err(Error::Refused(format!(
            "the store has no backup under {source}/{}; take one, or check restore.source and the prefix",
            archive.as_deref().unwrap_or_default()
        ))),
        (all, _) => Err(Error::Refused(format!(
            "{source} has several archives; set restore.source.archiveID to one of {}",
            all.join(", ")
        ))),
    }
}

pub(super) fn check_engine(backup: &Manifest, engine: Engine, version: &str) -> Result<()> {
    let series = |engine: Engine, version: &str| format!("{} {}", engine.profile().name, engine.series(version));
    let (stored, image) = (series(backup.engine, &backup.version), series(engine, version));
    if stored == image {
        return Ok(());
    }
    let cure = "give the Database that engine and version";
    Err(Error::Refused(format!("the backup {} is of {stored}, and the image is {image}; {cure}", backup.name)))
}

pub(super) fn check_creation_parameters(backup: &Manifest, parameters: &Parameters) -> Result<()> {
    if backup.lower_case_names == parameters.contains_key(LOWER_CASE_NAMES) {
        return Ok(());
    }
    let (name, value) = (&backup.name, u8::from(backup.lower_case_names));
    Err(Error::Refused(format!(
        "the backup {name} opens only with {value}; set spec.parameters.{LOWER_CASE_NAMES} to that"
    )))
}
