//! The backup Job: copies a member into the store, verifies the copy, prunes what has expired, and reports.

use std::path::PathBuf;
use std::time::Duration;

use chrono::{NaiveDateTime, SubsecRound, TimeDelta, Utc};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::access::{self, Destination};
use super::catalog::{BACKUPS, Catalog, FORMAT, Manifest};
use super::codec::{self, Encoder};
use super::log_check::{self, LogCheck};
use super::output::tell;
use super::report::{self, Report, Stage};
use super::store::Store;
use super::unpack::Unpacker;
use super::{Error, Result, blocking, retention, watchdog};
use crate::api::{BackupStatus, Engine, LOWER_CASE_NAMES};
use crate::engine::process::kill_strays;
use crate::engine::recovery::{Probe, Recoverable};
use crate::engine::{self, Paths, on_engine};
use crate::tls::Identity;
use crate::util::{random_id, remove_path, termination, truncate};

/// Ends a Job whose hang the watchdog can't see, which under `Forbid` would hold up all later ones.
pub const DEADLINE: TimeDelta = TimeDelta::hours(20);
const NAME_TIME: &str = "%Y%m%d-%H%M%S";
/// How long a replica gets to catch up with the moment at which the backup began.
const CATCH_UP: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The engine on this image
    #[arg(long)]
    pub engine: Engine,
    /// The members, separated by commas. A replica that has caught up is copied, else the primary
    #[arg(long, required = true, value_delimiter = ',')]
    pub hosts: Vec<String>,
    /// The file that says where the store is, with its credentials and keys
    #[arg(long)]
    pub access: PathBuf,
    /// Keep so many days restorable
    #[arg(long)]
    pub retention_days: u16,
    /// The size of a member's volume
    #[arg(long, default_value = "0")]
    pub volume_bytes: u64,
    /// Don't start a server on the backup to check it
    #[arg(long)]
    pub no_verify: bool,
    /// The archive is known to have a gap, so don't try to replay the logs since the previous backup
    #[arg(long)]
    pub after_gap: bool,
    /// Before those logs are replayed, wait at most so long for the last of them to be archived
    #[arg(long, default_value = "60")]
    pub archive_seconds: u32,
    /// Give up when no data has moved for so long
    #[arg(long, default_value = "900")]
    pub stall_seconds: u32,
    /// The name of this image, which a restore into a later major version begins with
    #[arg(long)]
    pub image: Option<String>,
    /// The file that gets the outcome, as JSON
    #[arg(long)]
    pub report: PathBuf,
    #[command(flatten)]
    pub paths: Paths,
}

pub async fn run(options: Options) -> Result<()> {
    run_to(&options, access::require(&options.access).map_err(Error::from), None).await
}

/// With `keep_as`, the verified copy stays in that directory.
pub(super) async fn run_to(
    options: &Options,
    destination: Result<Destination>,
    keep_as: Option<PathBuf>,
) -> Result<()> {
    let mut report = Report::default();
    let result = async { run_and_list(options, destination?, keep_as, &mut report).await }.await;
    if let Err(error) = clear_scratch(&options.paths) {
        tracing::warn!("can't remove the copy of the data from the scratch volume: {error}");
    }
    report.error = result.as_ref().err().map(|error| truncate(&error.to_string(), report::LONGEST_ERROR).into());
    std::fs::write(&options.report, serde_json::json!(report).to_string())?;
    result
}

/// The copies there are not encrypted, and the volume outlasts this program.
fn clear_scratch(paths: &Paths) -> std::io::Result<()> {
    [paths.staging(), paths.scratch()].iter().try_for_each(|directory| {
        kill_strays(directory);
        remove_path(directory)
    })
}

async fn run_and_list(
    options: &Options,
    destination: Destination,
    keep_as: Option<PathBuf>,
    report: &mut Report,
) -> Result<()> {
    report.location = destination.location();
    let store = Store::open(&destination.place, destination.root(), &options.paths.tls_dir)?;
    let lock = store.lock()?;
    let job = Job { options, store, destination, keep_as };
    // Pruning first as well lets a lower retention cure a full claim. Only earlier backups count for it.
    if let Err(error) = job.prune(lock.is_some(), report).await {
        report.listed.ok_or(error)?;
        tracing::warn!("taking the backup although old ones can't be removed");
    }

    let name = format!("{}-{}", Utc::now().format(NAME_TIME), truncate(&random_id(), 4));
    let backing_up = async { on_engine!(options.engine, &options.paths, |server| job.back_up(server, &name).await) };
    let manifest = match watched(options, backing_up).await {
        Ok(manifest) => manifest,
        Err(error) => {
            job.store.settle().await;
            if let Err(error) = job.discard(&name).await {
                tracing::warn!("a later run will remove what this one leaves: {error}");
            }
            return Err(error);
        }
    };
    // The backup counts already. Bad logs before it make it all the more needed.
    if !options.no_verify
        && !options.after_gap
        && let Err(error) = watched(options, job.verify_logs(&manifest)).await
    {
        tracing::warn!("the logs before this backup can't be replayed: {error}");
        if log_check::is_damage(&error) {
            report.unsound_logs = Some(truncate(&error.to_string(), report::LONGEST_ERROR).into());
            job.store.put(&manifest.damage_file(), Vec::new()).await?;
        }
    }
    job.prune(lock.is_some(), report).await
}

/// Ends `work` if it hangs, or if the pod is told to stop.
pub(super) async fn watched<T>(options: &Options, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        result = work => result,
        () = termination()? => Err(Error::Interrupted),
        () = watchdog::stalled(Duration::from_secs(options.stall_seconds.into())) => Err(Error::Hung(options.stall_seconds)),
    }
}

struct Job<'a> {
    options: &'a Options,
    store: Store,
    destination: Destination,
    keep_as: Option<PathBuf>,
}

impl Job<'_> {
    async fn back_up(&self, mut server: impl Recoverable, name: &str) -> Result<Manifest> {
        Identity::read(&self.options.paths.tls_dir)?.write(&self.options.paths.private_tls())?;
        let mut manifest = self.copy(&server, name).await.map_err(|error| match error {
            Error::Engine(_) | Error::Io(_) => Error::Copy(error.into()),
            error => error,
        })?;
        if !self.options.no_verify {
            self.verify(&mut server, &manifest).await.map_err(|error| Error::Verification(error.into()))?;
            manifest.verified = true;
        }
        self.store.put(&manifest.own_file(), format!("{:#}\n", serde_json::json!(manifest)).into()).await?;
        tracing::info!("the backup {name} holds {} bytes", manifest.size);
        Ok(manifest)
    }

    async fn copy(&self, server: &impl Recoverable, name: &str) -> Result<Manifest> {
        let started = Utc::now();
        let (host, primary, before) = choose_member(server, &self.options.hosts).await?;
        tell(&Stage { doing: format!("taking the backup {name} from {host}") });
        let keys = self.destination.keys.clone();
        let file = format!("data.{}", codec::extension(&keys));
        let upload = self.store.create(&format!("{BACKUPS}/{name}/{file}"), self.options.volume_bytes)?;
        let encoder = server.write_backup(host, blocking(move || Encoder::new(upload, &keys, 2)).await?).await?;
        let (after, ended) = (server.probe(host, primary).await?, Utc::now());
        if after.epoch != before.epoch {
            return Err(engine::Error::Unexpected("the primary changed meanwhile".into()).into());
        }
        let (size, sha256) = blocking(move || encoder.finish()).await?;
        Ok(Manifest {
            format: FORMAT,
            name: name.into(),
            engine: self.options.engine,
            version: server.version().into(),
            image: self.options.image.clone(),
            member: host.into(),
            started,
            ended,
            epoch: before.epoch,
            from: before.applied,
            to: after.received,
            file,
            size,
            sha256,
            verified: false,
            lower_case_names: self.destination.parameters.contains_key(LOWER_CASE_NAMES),
            strays: after.strays,
        })
    }

    async fn verify(&self, server: &mut impl Recoverable, manifest: &Manifest) -> Result<()> {
        tell(&Stage { doing: "verifying it".into() });
        let copy = self.options.paths.staging();
        remove_path(&copy)?;
        self.unpacker().backup(manifest, &copy).await?;
        server.verify(&copy, manifest.from, &self.destination.parameters).await?;
        Ok(self.keep_as.as_ref().map_or_else(|| remove_path(&copy), |kept| std::fs::rename(&copy, kept))?)
    }

    async fn verify_logs(&self, manifest: &Manifest) -> Result<()> {
        let (options, parameters) = (self.options, &self.destination.parameters);
        let patience = Duration::from_secs(options.archive_seconds.into());
        let check = LogCheck { unpacker: self.unpacker(), parameters, paths: &options.paths, patience };
        on_engine!(options.engine, &options.paths, |server| check.run(&mut { server }, manifest).await)
    }

    fn unpacker(&self) -> Unpacker {
        Unpacker { store: self.store.clone(), keys: self.destination.keys.clone(), progress: Default::default() }
    }

    /// The manifest goes first: writing it may have succeeded without our hearing so.
    async fn discard(&self, name: &str) -> Result<()> {
        let files = self.store.list(&format!("{BACKUPS}/{name}")).await?.into_keys();
        let (manifest, rest): (Vec<_>, Vec<_>) = files.partition(|file| file.ends_with(super::catalog::MANIFEST_FILE));
        self.store.remove(manifest).await?;
        self.store.remove(rest).await
    }

    /// Reports the latest backups that stay, and then removes the rest.
    async fn prune(&self, is_alone: bool, report: &mut Report) -> Result<()> {
        let (now, catalog) = (Utc::now(), Catalog::load(&self.store).await?);
        let expired = retention::expired(&catalog, self.options.retention_days, now);
        let kept = catalog.backups.iter().filter(|backup| !expired.backups.contains(backup));
        (report.listed, report.backups) = (Some(now), kept.take(report::BACKUPS_LISTED).map(summary).collect());
        for (name, files) in &catalog.unfinished {
            let began = NaiveDateTime::parse_and_remainder(name, NAME_TIME).map(|(time, _)| time.and_utc());
            if began.is_ok_and(|began| is_alone || began + DEADLINE + TimeDelta::hours(4) < now) {
                tracing::info!("removing what is left of {name}");
                self.remove_unless_locked(files.clone()).await?;
            }
        }
        let mut locked = Vec::new();
        for backup in &expired.backups {
            tracing::info!("removing the expired backup {}", backup.name);
            if self.remove_unless_locked([backup.own_file()]).await? {
                let damage = catalog.after_damage.contains(&backup.name).then(|| backup.damage_file());
                self.remove_unless_locked(damage.into_iter().chain([backup.data_file()])).await?;
            } else {
                locked.push(backup.from);
            }
        }
        // A backup that the store keeps stays restorable, with its logs.
        let unneeded = expired.pieces.iter().filter(|piece| locked.iter().all(|from| piece.to < *from));
        self.remove_unless_locked(unneeded.map(|piece| piece.file())).await.map(drop)
    }

    /// Gives whether they are all gone. A later run removes the rest.
    async fn remove_unless_locked(&self, files: impl IntoIterator<Item = String>) -> Result<bool> {
        match self.store.remove(files).await {
            Err(locked @ Error::Locked(_)) => {
                tracing::info!("{locked}, so they stay for now");
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }
}

fn summary(manifest: &Manifest) -> BackupStatus {
    BackupStatus {
        name: manifest.name.clone(),
        time: manifest.ended.trunc_subsecs(0),
        size: manifest.size.cast_signed(),
        verified: manifest.verified,
    }
}

/// A member that holds all that was committed before now: a replica if one does, and otherwise the primary.
/// With a replica comes its primary.
async fn choose_member<'a>(
    server: &impl Recoverable,
    hosts: &'a [String],
) -> engine::Result<(&'a str, Option<&'a str>, Probe)> {
    let probe = async |host: &'a str, primary| {
        let answer = timeout(Duration::from_secs(10), server.probe(host, primary)).await;
        (host, answer.unwrap_or(Err(engine::Error::Stuck)))
    };
    let answers = join_all(hosts.iter().map(|host| probe(host, None))).await;
    let answering = || answers.iter().filter_map(|(host, answer)| Some((*host, answer.as_ref().ok()?.clone())));
    let newest = answering().map(|(_, probe)| probe.epoch).max();
    let current = || answering().filter(|(_, probe)| Some(probe.epoch) == newest);
    let Some((host, primary)) = current().find(|(_, probe)| probe.is_primary) else {
        let failure = answers.iter().find_map(|(host, answer)| Some(format!(" ({host}: {})", answer.as_ref().err()?)));
        return Err(engine::Error::Unexpected(format!("no primary answers{}", failure.unwrap_or_default())));
    };
    let deadline = Instant::now() + CATCH_UP;
    let replicas = current().filter(|(_, probe)| !probe.is_primary && probe.is_of_our_series);
    let mut replicas: Vec<_> = replicas.map(|(replica, _)| replica).collect();
    while !replicas.is_empty() && Instant::now() < deadline {
        for replica in std::mem::take(&mut replicas) {
            let (_, Ok(now)) = probe(replica, Some(host)).await else { continue };
            if now.epoch == primary.epoch && now.applied >= primary.applied {
                return Ok((replica, Some(host), now));
            }
            replicas.push(replica);
        }
        sleep(Duration::from_millis(100)).await;
    }
    if !primary.is_of_our_series {
        return Err(engine::Error::Unexpected("no member of this image's major version has caught up".into()));
    }
    Ok((host, None, primary))
}
