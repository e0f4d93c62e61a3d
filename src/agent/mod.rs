//! The agent: runs in each member's container, starts and stops its server, and converges on its assignment.

mod drift;
mod driver;
mod errands;
mod freshness;
mod listener;
mod lookout;
mod metrics;
pub mod mind;
pub mod reaper;
mod tuner;
pub mod volume;
mod watchdog;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use crate::api::Engine;
use crate::api::names::{ACCEPT_COLLATION_ANNOTATION, AGENT_PORT, METRICS_PORT};
use crate::engine::{self, MySql, Paths, Postgres, Server};
use crate::protocol::{Assignment, MemberState, Orders, Ordinal, Parameters, ROUTING_PAUSE, Record, Role, Settings};
use crate::tls::Holder;
use crate::util::{Task, listen, lock, termination};
use driver::Driver;
use mind::{Mind, Surroundings};
use volume::Volume;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Engine(#[from] engine::Error),
    #[error("{0}")]
    Tls(#[from] crate::tls::Error),
    #[error("the pod's name must end in its number, as in my-db-0")]
    PodName,
    #[error("another agent is using this volume")]
    VolumeInUse,
    #[error("member.json on the volume is damaged ({0}); if other members hold the data, delete this claim and pod")]
    MemberFile(serde_json::Error),
    #[error("the volume is of format {0}, which needs a newer operator")]
    NewerFormat(u32),
    #[error("the data is of {data}, and the image is {image}; set spec.version and spec.image back")]
    OtherSeries { data: String, image: String },
    #[error("version {data} has opened the data, and {image} can't follow it; set spec.version and spec.image back")]
    Downgrade { data: String, image: String },
    #[error(
        "this image may sort text differently: {0}; set spec.version and spec.image back, or annotate the Database \
         with {ACCEPT_COLLATION_ANNOTATION}=true and then rebuild the indexes"
    )]
    Collation(String),
}

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The engine on this image
    #[arg(long)]
    pub engine: Engine,
    /// This pod's name, which ends in its number
    #[arg(long, env = "POD_NAME")]
    pub pod: String,
    /// The host name of the headless Service, under which each member's pod has its own
    #[arg(long)]
    pub members_host: String,
    /// Listen on this address only
    #[arg(long)]
    pub listen: Option<IpAddr>,
    /// The memory that the server is tuned for [default: the engine's own settings]
    #[arg(long)]
    pub memory_bytes: Option<u64>,
    /// The directory with the files that say where logs go, and what to restore
    #[arg(long)]
    pub store_dir: PathBuf,
    #[command(flatten)]
    pub paths: Paths,
}

impl Options {
    fn pod_parts(&self) -> Option<(&str, Ordinal)> {
        self.pod.rsplit_once('-').and_then(|(database, ordinal)| Some((database, ordinal.parse().ok()?)))
    }

    fn host_of(&self, ordinal: Ordinal) -> String {
        format!("{}-{ordinal}.{}", self.pod_parts().unwrap_or_default().0, self.members_host)
    }
}

/// What the driver shares with the tasks that talk to others.
struct Shared {
    paths: Paths,
    started: Instant,
    state: watch::Sender<MemberState>,
    /// The same with the time of a primary's marker, which changes too often for the operator.
    state_for_members: watch::Sender<MemberState>,
    /// When the driver or the volume last gave a sign of life.
    last_responsive: Mutex<Duration>,
    lacks_primary: Mutex<bool>,
    /// The newest assignment that has arrived. The driver stores it before it acts on it.
    offered: watch::Sender<Option<Assignment>>,
    addresses: Mutex<BTreeMap<Ordinal, IpAddr>>,
    proposal: Mutex<Option<Parameters>>,
    /// Who is connected, and when each was last heard.
    listeners: Mutex<BTreeMap<u64, (Holder, Duration)>>,
    /// When an operator pod was last heard that gives orders, as only the leading one does.
    last_led: Mutex<Duration>,
    sighting: Mutex<lookout::Sighting>,
    told_to_stop: watch::Sender<bool>,
    wake: Notify,
}

impl Shared {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn receive(&self, orders: Orders) {
        *lock(&self.addresses) = orders.addresses;
        *lock(&self.proposal) = orders.proposal;
        *lock(&self.lacks_primary) = orders.lacks_primary;
        orders.archive_id.inspect(|archive_id| errands::confirm_archive(&self.paths, archive_id));
        if let Some(new) = orders.assignment {
            // An operator that has lost its lease may still be talking.
            self.offered.send_if_modified(|offered| {
                let is_newer = offered.as_ref().is_none_or(|old| {
                    old.record.archive != new.record.archive || old.record.stamp() <= new.record.stamp()
                });
                is_newer && offered.replace(new.clone()) != Some(new)
            });
        }
        self.wake.notify_one();
    }

    fn source(&self, record: &Record) -> Option<(IpAddr, MemberState)> {
        lock(&self.sighting).answer.clone().filter(|(_, state)| state.leads(record))
    }

    fn surroundings(&self, mind: &Mind) -> Surroundings {
        let now = self.now();
        let settings = mind.assignment.as_ref().map(|assignment| &assignment.settings);
        let timeout = settings.map_or(Duration::MAX, Settings::failover_timeout);
        // A standby counts only while it may be about to lead. Otherwise one that is cut off together with a primary
        // would keep that open after it was replaced. A member that is leaving waits for any pod, since a new leader
        // of many Databases may not have come to this one yet.
        let takeover = settings.map_or(Duration::MAX, Settings::stall_timeout);
        let is_led = mind.leaving.is_some() || now.saturating_sub(*lock(&self.last_led)) < takeover;
        let (listeners, sighting) = (lock(&self.listeners), lock(&self.sighting));
        let heard =
            |holder| listeners.values().filter(|(own, at)| *own == holder && now.saturating_sub(*at) < timeout).count();
        Surroundings {
            now,
            primary: sighting.answer.clone(),
            primary_silence: now.saturating_sub(sighting.last_working),
            hears_operator: is_led && heard(Holder::Operator) > 0,
            lacks_primary: *lock(&self.lacks_primary),
            listeners: heard(Holder::Member).try_into().unwrap_or(u8::MAX),
        }
    }
}

/// Runs until it is told to stop, and has stopped its server.
pub async fn run(options: Options) -> Result<(), Error> {
    let (paths, address) = (options.paths.clone(), options.listen);
    match options.engine {
        Engine::Postgresql => drive(Postgres::find(paths, address).await?, options).await,
        Engine::Mysql => drive(MySql::find(paths, address).await?, options).await,
    }
}

async fn drive<S: Server>(server: S, options: Options) -> Result<(), Error> {
    let terminated = termination()?;
    let volume = Volume::open(&options.paths, options.pod_parts().ok_or(Error::PodName)?.1)?;
    let stored = volume.stored.clone();
    let mut mind = Mind::new(stored.id, volume.has_data(), stored.assignment, S::WAITING_COMMITS_BLOCK_REPLICAS);
    (mind.gaps, mind.set_aside) = (stored.gaps, stored.set_aside);
    tracing::info!(member = %mind.id, has_data = mind.has_data, version = server.version(), "agent started");
    let shared = Arc::new(Shared {
        paths: options.paths.clone(),
        started: Instant::now(),
        state: watch::Sender::new(mind.state(&Surroundings::default())),
        state_for_members: watch::Sender::new(mind.state(&Surroundings::default())),
        last_responsive: Mutex::default(),
        lacks_primary: Mutex::default(),
        offered: watch::Sender::new(None),
        addresses: Mutex::default(),
        proposal: Mutex::default(),
        listeners: Mutex::default(),
        last_led: Mutex::default(),
        sighting: Mutex::default(),
        told_to_stop: watch::Sender::new(false),
        wake: Notify::new(),
    });
    let signalled = Arc::clone(&shared);
    let _tasks = [
        Task::spawn(watchdog::watch(Arc::clone(&shared))),
        Task::spawn(listener::serve_peers(listen(options.listen, AGENT_PORT).await?, Arc::clone(&shared))),
        Task::spawn(listener::serve_http(
            listen(options.listen, METRICS_PORT).await?,
            Arc::clone(&shared),
            options.clone(),
        )),
        Task::spawn(async move {
            terminated.await;
            if matches!(signalled.state.borrow().role, Role::Primary { .. }) && signalled.state.borrow().open {
                tokio::time::sleep(ROUTING_PAUSE).await;
            }
            signalled.told_to_stop.send_replace(true);
            signalled.wake.notify_one();
        }),
    ];
    Driver::new(server, volume, mind, shared, options)?.run().await;
    Ok(())
}

/// Copies this program into a pod's shared directory, with the two files that go over the image's in /etc.
pub fn install(directory: &Path) -> std::io::Result<()> {
    let (draft, binary) = (directory.join("draft"), directory.join("database-operator"));
    std::fs::copy(std::env::current_exe()?, &draft)?;
    std::fs::set_permissions(&draft, std::fs::Permissions::from_mode(0o755))?;
    std::fs::rename(draft, binary)?;
    // A static program crashes on any other module that the image's own file might name.
    std::fs::write(directory.join("nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files dns\n")?;
    let (user, group) = (nix::unistd::getuid(), nix::unistd::getgid());
    std::fs::write(
        directory.join("passwd"),
        format!("root:x:0:0::/root:/bin/sh\ndatabase:x:{user}:{group}::/tmp:/bin/sh\n"),
    )
}
